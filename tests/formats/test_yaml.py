"""YAML 1.2, as decoder set 2 reads it."""

import random

import pytest
import yaml
from set_2 import agree, judged, leaves

from ledgerd.formats.decoders.yaml_parser import YamlParser
from ledgerd.formats.sets import Limits


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("base: &b  # seed 1\n  k: v\n", "base: &b  # seed 2\n  k: v\n"),
        ("base: !t  # seed 1\n  k: v\n", "base: !t  # seed 2\n  k: v\n"),
        ("a: | # 1\n  x\n", "a: | # 2\n  x\n"),
        ("a: [1, # 1\n  2]\n", "a: [1, # 2\n  2]\n"),
        ("%YAML 1.1\n---\nflag: no\n", "%YAML 1.2\n---\nflag: no\n"),
        ("%TAG !e! tag:a,1:\n---\nk: !e!x 1\n", "%TAG !e! tag:b,1:\n---\nk: !e!x 1\n"),
        ("query: {?page: 1}\n", "query: {page: 1}\n"),
        ("a: &x:y 1\n", "a: &x :y 1\n"),
        ("a: 1\n", "a: '1'\n"),
        ("1: a\n", "'1': a\n"),
        ("a: |+\n  x\n\n", "a: |+\n  x\n"),
        ("? [0, 1]\n: 2\n", "? [0, 2]\n: 2\n"),
        ("a: [b: c]\n", "a: [b, c]\n"),
        ("a: 1\n---\nb: 2\n", "a: 1\nb: 2\n"),
    ],
)
def test_other_data_has_another_digest(a, b):
    assert (
        judged(a.encode(), decode="yaml").decoder
        == judged(b.encode(), decode="yaml").decoder
        == "yaml"
    )
    assert not agree(a.encode(), b.encode(), decode="yaml")


def test_style_is_not_data():
    block = b'a:\n- 1\n- k: "x y"\nb: >-\n  one\n  two\n'
    assert agree(block, b"a: [1, {k: 'x\n  y'}]\r\nb:   \"one\\x20two\"\r\n")


def test_paths():
    text = b"%YAML 1.2\n---\nat: 1 # now\ngrid:\n  ? !!python/tuple\n  - 0\n  : 2\n"
    assert leaves(text) == {
        "/at": "1",
        "/grid/?/key/0": "0",
        "/grid/?/value": "2",
        "/#/0": "# now",
        "/#directives/0": "%YAML 1.2",
    }


@pytest.mark.parametrize(
    "text",
    [
        "a: b: c",
        "a: 1\n b: 2",
        "a:\n\tb: 1",
        "a: [1",
        "a: 'x' y",
        "- a\nb: 1",
        'a: "\\q"',
        "a: [,]",
    ],
)
def test_what_is_not_yaml_says_where(text):
    assert "it is not YAML at line" in judged(text.encode(), decode="yaml").decoder


def test_deep_nesting_is_refused():
    assert "nests over" in judged(b"a: " + b"[" * 100_000, decode="yaml").decoder
    assert "nests over" in judged(b"- " * 100_000, decode="yaml").decoder


def plain(node):
    if node.base == "object":
        return {key: plain(child) for key, child in node.children}
    return [plain(child) for _, child in node.children] if node.base == "array" else node.text


@pytest.mark.parametrize("seed", range(10))
def test_it_reads_what_pyyaml_writes(seed):
    rng = random.Random(seed)

    def text():
        return "".join(
            rng.choices([*"ab #:-'\"\\,[]{}?&*!|>%é\t", "\n", "  ", "word "], k=rng.randint(0, 12))
        )

    def value(depth):
        kind = rng.random() if depth else 0
        if depth > 3 or kind > 0.5:
            return text()
        items = [value(depth + 1) for _ in range(rng.randint(0, 4))]
        return items if kind > 0.25 else {text(): item for item in items}

    for _ in range(60):
        options = {
            "default_flow_style": rng.choice([True, False, None]),
            "default_style": rng.choice([None, None, "'", '"', "|", ">"]),
            "width": rng.choice([10, 80]),
            "indent": rng.choice([2, 5]),
            "canonical": rng.random() < 0.1,
        }
        written = yaml.safe_dump(value(0), **options)
        assert [*map(plain, YamlParser(written, Limits()).documents())] == [yaml.safe_load(written)]
