"""A large output is decoded once for the same bytes and masks."""

import pytest

MASKS = {"/*": {"pattern": "^1$", "why": "noise"}}


def notes(box):
    return sorted(box.top.glob("home/.local/state/ledgerd/judged/*"))


def decodes(box):
    """Whether a run imports the judge, and its record."""
    done = box.sh("python", "-X", "importtime", "-m", "ledgerd", "run", "p")
    record = box.record(box.records()[-1])
    return "ledgerd.formats.judge\n" in done.stderr, [record["outputs"], record["mask_hits"]]


@pytest.fixture
def large(box):
    box.declare(f"{box.steer('a')}; seq 20000 | sed 1s/^/\\\\n/", masks=MASKS)
    return box


def test_the_record_is_the_same_and_a_damaged_note_is_not_used(large):
    is_decoded, first = decodes(large)
    assert (is_decoded, first[1], decodes(large)) == (True, {"/*": 1}, (False, first))
    (note,) = notes(large)
    note.write_text(note.read_text().replace(first[0]["stdout"]["digest"], "f" * 64))
    assert decodes(large) == (True, first)
    large.cli("verify", "--deep")


def test_other_bytes_or_other_masks_are_decoded(large):
    large.run()
    large.steer("b")
    assert decodes(large)[0]
    file = large.path / "ledgerd.toml"
    file.write_text(file.read_text().replace("^1$", "^2$"))
    assert decodes(large)[0]
    large.cli("verify", "--deep")
