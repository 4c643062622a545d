"""What users stored with each released format still opens, and says the same."""

import json
import sys
import tomllib

import golden
import pytest
from freeze import FOLDER, answers, deep_counts, thaw
from msgspec import inspect
from tools import newest

from ledgerd.formats.sets import SET_2
from ledgerd.records.model import FORMAT, KINDS, Record, Stretch

RELEASED = ["format-1", "format-2", "format-1-to-2"]
NOT_RELEASED = {
    *("Run.toolchain", "Claim.trusts", "Claim.old_traces", "Row.untraced"),
    *(f"Trace.{name}" for name in ("left", "reused", "servers")),
    *(f"Trace.{name}" for name in ("source_paths", "given", "unlisted", "touched", "compiled")),
    *(f"Subject.{name}" for name in ("checkout", "excepted", "git")),
    *("GitState.commit", "GitState.describe", "OutputSpec.all_in", "Output.products"),
    *("Run.stretch", *(f"Stretch.{name}" for name in Stretch.__struct_fields__)),
}
"""The fields of format 3, of which no ledger is frozen."""


@pytest.fixture(params=RELEASED)
def frozen(request, empty):
    thaw(empty, request.param)
    empty.expected = json.loads((FOLDER / f"{request.param}.json").read_text())
    return empty


def test_it_verifies_and_each_digest_and_standing_is_as_it_was(frozen):
    assert answers(frozen) == frozen.expected
    assert set(frozen.git("log", "--format=%G?").split()) == {"G"}
    kinds = {kind.__struct_config__.tag for kind in KINDS}
    assert set(frozen.kinds()) == {*kinds, "policy", "observation"}


def repeated(frozen, name):
    """The procedure's row, once a new run has agreed with it."""
    (row,) = frozen.json("status", name)["rows"]
    run = frozen.run(name)
    same = ("subject", "masks", "outcome")
    assert [run[key] for key in same] == [row[key] for key in same]
    return row


def test_its_procedures_still_give_its_subjects_masks_and_outcomes(frozen):
    for name in ("shapes", "turn", "pinned"):
        row = repeated(frozen, name)
    assert frozen.cli("get", f"{row['id']}:stdout").stdout == "natural\n"
    frozen.assert_sound()


@pytest.mark.parametrize("frozen", RELEASED[:2], indirect=True)
def test_a_daemon_finishes_what_was_spooled_and_queued(frozen):
    is_raised = frozen.json("policy")["format"] < FORMAT  # For the job's run, which is new.
    frozen.daemon()
    assert [job["state"] for job in frozen.ended_jobs()] == ["cancelled", "done"]
    frozen.drained()
    assert frozen.json("verify")["commits"] == frozen.expected["commits"] + 2 + is_raised


@pytest.mark.parametrize("frozen", RELEASED[1:], indirect=True)
def test_what_format_2_added_still_gives_its_subjects_masks_and_outcomes(frozen):
    for name in ("many", "set-1", "near"):
        repeated(frozen, name)


def test_a_row_that_rests_on_a_mended_decoder_stands_and_is_made_anew(frozen):
    said = frozen.json("status", "formats", code=1)
    assert "since been mended" in said["why_not"][0]["message"]
    assert frozen.json("certify", "formats")["rejudged"]
    rows = frozen.json("status", code=1)["rows"]
    assert [row["standing"] for row in rows if row["procedure"] == "formats"] == 2 * ["certified"]
    frozen.assert_sound()


@pytest.mark.parametrize("frozen", RELEASED[1:], indirect=True)
def test_the_newest_python_reads_it_alike(frozen):
    deep = frozen.sh(newest("python"), "-m", "ledgerd", "verify", "--deep", "--json")
    assert deep_counts(json.loads(deep.stdout)) == frozen.expected["deep"]


def fields_of(kind, value, found):
    """Adds each struct's field that the value has, or with no value all that there are."""
    for one in getattr(kind, "types", ()):
        tag = getattr(one, "tag", None)
        if value is None or not tag or value.get("kind") == tag:
            fields_of(one, value, found)
    if isinstance(kind, inspect.StructType) and isinstance(value, dict | None):
        for field in kind.fields:
            if value is None or field.name in value:
                owner = next(c for c in kind.cls.__mro__ if field.name in c.__annotations__)
                found.add(f"{owner.__name__}.{field.name}")
                fields_of(field.type, value and value[field.name], found)
    elif inner := getattr(kind, "item_type", None) or getattr(kind, "value_type", None):
        items = value.values() if isinstance(value, dict) else value
        for item in [None] if value is None else items if not isinstance(items, str | int) else ():
            fields_of(inner, item, found)
    return found


@pytest.mark.parametrize("frozen", ["format-2"], indirect=True)
def test_the_newest_has_every_field_that_is_released(frozen):
    blobs = frozen.git("rev-list", "--objects", "main").splitlines()
    ids = "".join(f"{line.split()[0]}\n" for line in blobs if line.endswith(".toml"))
    texts = frozen.git("cat-file", "--batch=%(objecttype) starts here", input=ids)
    kind, used = inspect.type_info(Record), set()
    for text in texts.split("blob starts here")[1:]:
        fields_of(kind, tomllib.loads(text), used)
    assert fields_of(kind, None, set()) - used == NOT_RELEASED


@pytest.mark.parametrize("python", ["this", "newest"])
def test_decoder_set_2_gives_its_golden_digests(empty, python):
    known = {case["name"]: case["judged"] for case in golden.load()}
    read_as = {name for one in known.values() for name in one[-1].split("+")}
    assert read_as >= {*SET_2.choices, *golden.STREAMS} - {"auto", "tsv"}
    program = sys.executable if python == "this" else newest("python")
    given = json.loads(empty.sh(program, golden.__file__).stdout)
    # h5py is often not yet built for the newest Python.
    optional = {name for name, one in known.items() if python == "newest" and one[-1] == "hdf5"}
    assert given == {
        name: one for name, one in known.items() if name in given or name not in optional
    }
