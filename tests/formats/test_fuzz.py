"""Seeded fuzzing. `--fuzz N` makes it longer."""

import base64
import gzip
import random
from contextlib import suppress

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from hypothesis import given, settings
from hypothesis import strategies as st
from judging import agree, judged
from specimens import SAVE, TEMPLATES, mutated

from ledgerd.formats import paths
from ledgerd.formats.decoders import ini
from ledgerd.formats.nodes import Undecodable
from ledgerd.formats.select import select
from ledgerd.records import sshsig
from ledgerd.records.codec import Malformed


def test_ini_tables_give_back_what_was_written(rounds):
    rng = random.Random(1)

    def cell():
        text = "".join(rng.choices('ab1 ,"\\\n{}[]=;#$é', k=rng.randrange(5)))
        quoted = text.replace("\\", "\\\\").replace('"', '\\"')
        raw, number = text.replace("$", ""), str(rng.randrange(-9, 99))
        return rng.choice([(f'"{quoted}"', quoted), (f"${raw}$", raw), (number, number)])

    for _ in rounds:
        columns = [f"c{n}" for n in range(rng.randrange(1, 4))]
        rows = [[cell() for _ in columns] for _ in range(rng.randrange(1, 4))]
        lines = [",".join(f'"{c}"' for c in columns), *(",".join(w for w, _ in r) for r in rows)]
        text = "[s]\nt={" + rng.choice(["\n", "\r\n", " \n"]).join([*lines, "}", "after=1"])
        assert {at: leaf.text for at, leaf in select(ini.parse(text), "/**")} == {
            f"/s/t/{n}/{column}": value
            for n, row in enumerate(rows)
            for column, (_, value) in zip(columns, row, strict=True)
        } | {"/s/after": "1"}, text


def test_damaged_ini_is_refused_or_loses_only_spacing(rounds):
    rng, seen = random.Random(2), {}
    for _ in rounds:
        text = mutated(rng, SAVE, b'"$\\{}[],=;#\n\r\t a1').decode()
        with suppress(Undecodable):
            assert (
                seen.setdefault(ini.parse(text), squeezed := "".join(text.split())) == squeezed
            ), text
    assert len(seen) > len(rounds) // 50


def test_paths_match_as_a_plain_search_does():
    def fits(text, key):
        if not text:
            return not key
        if text[0] == "*":
            return any(fits(text[1:], key[n:]) for n in range(len(key) + 1))
        char = {"~0": "~", "~1": "/", "~2": "*"}.get(text[:2])
        return key[:1] == (char or text[0]) and fits(text[2 if char else 1 :], key[1:])

    def covers(segments, keys):
        if not segments:
            return True
        if segments[0] == "**":
            return any(covers(segments[1:], keys[n:]) for n in range(len(keys) + 1))
        return bool(keys) and fits(segments[0], keys[0]) and covers(segments[1:], keys[1:])

    def some(parts, most):
        segments = st.lists(st.sampled_from(parts), max_size=3).map("".join)
        return st.lists(segments, min_size=1, max_size=most)

    mask = some(["a", "a", "*", "*", "**", ".", "[", "~0", "~1", "~2"], 3)
    place = some("aaa.[~/*\n", 4)
    matches = []

    @settings(max_examples=5 * settings().max_examples)
    @given(st.tuples(*[mask] * 5), st.tuples(*[place] * 6))
    def check(masks, places):
        matcher = paths.Matcher(["/" + "/".join(mask) for mask in masks])
        for keys in places:
            position, own = matcher.start(range(5)), paths.Matcher([paths.pointer(keys)]).start([0])
            for key in keys:
                position, own = position.step(key), own.step(key)
            assert position.matched == [n for n in range(5) if covers(masks[n], keys)]
            assert own.matched == [0]
            matches.extend(position.matched)

    check()
    assert len(matches) > 750


def test_many_wildcards_do_not_backtrack():
    assert not paths.wildcard("*a" * 50 + "b").fullmatch("a" * 5000)


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_a_changed_signature_is_refused_and_never_crashes(kind, rounds):
    rng = random.Random(4)
    key = {
        "ed25519": lambda: ed25519.Ed25519PrivateKey.from_private_bytes(bytes(32)),
        "ecdsa": lambda: ec.derive_private_key(12345, ec.SECP256R1()),
        "rsa": lambda: rsa.generate_private_key(65537, 2048),
    }[kind]()
    armoured = sshsig.sign(key, b"commit").encode()
    begin, *lines, end = armoured.split(b"\n")
    body = base64.b64decode(b"".join(lines))
    assert sshsig.verify(armoured, b"commit") == sshsig.public_line(key.public_key())
    for _ in rounds:
        if (other := mutated(rng, body)) != body:
            with pytest.raises(Malformed):
                sshsig.verify(b"\n".join([begin, base64.b64encode(other), end]), b"commit")
        with suppress(Malformed):
            sshsig.verify(other := mutated(rng, armoured, b"\n=-A \0"), b"commit")
            assert other.replace(b"\n", b"") == armoured.replace(b"\n", b"")


def test_no_damaged_file_crashes_a_decoder(rounds):
    rng = random.Random(5)
    samples = [(make(1, 5), mask) for _, make, mask in TEMPLATES]
    for _ in rounds:
        data, mask = rng.choice(samples)
        # Most of a tar or a database is empty.
        cut = min(len(data), rng.choice([200, 1024, 10**6]))
        other = mutated(rng, data[:cut], rng.choice([None, b"\n\"',:<>[]{}&#-\t1"])) + data[cut:]
        agree(data, other, [mask])
        assert judged(gzip.compress(other, 1), ["/**/x"])[0].decoder
