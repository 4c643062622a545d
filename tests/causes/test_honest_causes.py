"""No cause is guessed from bytes that were not read, and the examples show what differs."""

from box import need
from judging import groups, npy


def test_bytes_that_are_not_here_have_no_cause(box):
    box.declare("date +%N")
    runs = [run["id"] for run in box.certify(code=1)["runs"]]
    box.sh("git", "clone", "-q", box.ledger, audit := box.outside / "audit")
    (found,) = box.json("diff", *runs, code=1, env={"LEDGERD_LEDGER": str(audit)})["groups"]
    assert (found["cause"], found["basis"], found["cures"]) == ("unknown", "unknown", [])
    assert box.json("diff", *runs, code=1)["groups"][0]["basis"] == "guessed"


def test_a_short_binary_file_is_not_shown_as_text():
    a, b = (bytes((at * 37 + n * 11) % 255 + 1 for at in range(64)) for n in (5, 6))
    (found,) = groups(a, b)
    assert (found.cause, found.example.shown()[0][:8]) == ("unknown", "38 5d 82")


def test_a_tiny_value_in_an_array_that_grows_manyfold_is_not_noise():
    (found,) = groups(npy([1.2e-12], dtype="f4"), npy([8.7e-8], dtype="f4"))
    assert found.cause == "looks like real state"


def test_another_order_shows_both_items():
    (found,) = groups(b"a\nb\nc\nd\n", b"a\nc\nd\nb\n")
    assert (found.cause, found.example.shown()) == ("order only", ["b", "c"])


def test_two_forms_of_a_name_are_told_apart(empty):
    empty.write("a/caf\u00e9", "x")
    empty.write("b/cafe\u0301", "x")
    said = empty.cli("diff", "a", "b", code=1).stdout
    assert (said.count("Unicode form (guessed)"), said.count("cafe\\u0301")) == (2, 1)


def test_prose_is_not_said_to_be_bad_yaml(empty):
    for suffix, notes in (("txt", 0), ("yaml", 1)):
        for name in "ab":
            empty.write(f"{name}.{suffix}", f"Total: 5\nhello there.\n\nMore prose\nx: y: {name}\n")
        assert len(empty.json("diff", f"a.{suffix}", f"b.{suffix}", code=1)["notes"]) == notes


def test_the_name_of_a_temporary_object_is_the_one_cause(empty):
    need("gcc")
    empty.write("s.S", ".text\n.globl _start\n_start: nop\nhere: nop\n")
    words = ["gcc", "-nostdlib", "-static", "-Wl,--build-id=none", "s.S"]
    said = empty.json("check", "--gap=0", "-o", "a.out", "--", *words, code=1)
    assert {one["cause"] for one in said["groups"]} == {"temporary name"}
