"""A further decoder set changes nothing that set 1 gave. These tests make one up."""

import gzip
import sys
from types import SimpleNamespace

import pytest
from judging import database, fetcher, mask_set, pattern, raw, zipped
from msgspec import structs

from ledgerd.base.errors import Problem
from ledgerd.formats import sets
from ledgerd.formats.decoders.text import TextReading
from ledgerd.formats.judge import Judge
from ledgerd.formats.nodes import Node
from ledgerd.formats.sets import SET_1, BinaryFormat, Limits
from ledgerd.project import config
from ledgerd.records import ids
from ledgerd.records.model import Mask

RELEASED_ID = "ba703222ee18d3ba819d82d0edd526a431ae0849fee96d87bc1e31c7346efdd1"
MASKS = {"/t": Mask(action="ignore"), "/**": pattern("{pid}")}
# Set 2 treats each of these differently, and for another reason.
CHANGED = {
    "a changed decoder": b"[section]\nkey=value\n",
    "a new decoder": b"NEW\0data",
    "a named pattern": b"started as pid 123\n",
    "a limit": gzip.compress(gzip.compress(b"packed twice\n")),
}
SHARED = [b'{"t": 1, "x": [2]}', zipped({"a": b"text"}), database("CREATE TABLE r (v);")]


class Tighter(Limits):
    LAYERS = 1


def add_set_2(monkeypatch):
    tree = Node("object", "", (("key", Node("string", "from set 2")),))
    module = SimpleNamespace(
        read=lambda text, _: (
            [TextReading(tree, is_certain=True)] if "[section]" in text.head else []
        ),
        decode=lambda *_: tree,
    )
    monkeypatch.setitem(sys.modules, "further_decoders", module)
    further = structs.replace(
        SET_1,
        versions=SET_1.versions | {"ini": 2, "new": 1, "patterns": 2},
        textual=SET_1.textual | {"ini": "further_decoders:read"},
        binary=SET_1.binary | {"new": BinaryFormat("further_decoders:decode", (b"NEW",))},
        patterns=SET_1.patterns | {"pid": r"pid \d+"},
        limits=Tighter(),
    )
    monkeypatch.setattr(sets, "SETS", [SET_1, further])
    return further


def judged(data, decoders):
    masks = structs.replace(mask_set(MASKS), decoders=decoders.versions)
    return Judge(masks, fetcher(data)).output("o", raw(data))


@pytest.mark.parametrize("what", CHANGED)
def test_what_set_2_changes_stays_as_it_was_in_set_1(monkeypatch, what):
    before = judged(CHANGED[what], SET_1)
    further = add_set_2(monkeypatch)
    assert judged(CHANGED[what], further).digest != before.digest
    assert judged(CHANGED[what], SET_1) == before


@pytest.mark.parametrize("data", SHARED, ids=["json", "zip", "sqlite"])
def test_set_2_shares_the_decoders_that_it_does_not_change(monkeypatch, data):
    before = judged(data, SET_1)
    assert judged(data, add_set_2(monkeypatch)) == judged(data, SET_1) == before


def test_a_procedure_keeps_its_mask_id(monkeypatch, tmp_path):
    file = tmp_path / "ledgerd.toml"
    file.write_text('[procedures.p]\nrun = "true"\nroute = "fresh"\nmasks = { "/t" = "a clock" }')
    further = add_set_2(monkeypatch)
    procedure = config.load("p", file).read_with(SET_1)
    assert ids.masks_id(procedure.judging.mask_set) == RELEASED_ID
    assert ids.masks_id(procedure.with_judging(decoder_set=further).judging.mask_set) != RELEASED_ID


def test_masks_of_a_set_that_is_not_known_here_ask_for_an_upgrade(monkeypatch):
    further = add_set_2(monkeypatch)
    monkeypatch.setattr(sets, "SETS", [SET_1])
    with pytest.raises(Problem, match=r"need decoder ini version 2\. Upgrade ledgerd"):
        judged(b"text", further)
