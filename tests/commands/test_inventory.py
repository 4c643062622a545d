"""`import` and `which`."""

import hashlib

import pytest

from ledgerd.base.errors import Problem
from ledgerd.commands.import_ import parse

HASH = hashlib.sha256(b"one").hexdigest()


def pairs(data):
    return [(one.sha256, one.name) for one in parse("sums", data)]


@pytest.mark.parametrize("options", [[], ["--binary"], ["--tag"]])
def test_what_sha256sum_writes(empty, options):
    names = ["plain", "two  spaces (1) = x", "back\\slash\nnew line", "*star", "#hash", "é"]
    for name in names:
        empty.write(name, "one")
    written = empty.sh("sha256sum", *options, "--", *names).stdout
    assert pairs(written.encode()) == [(HASH, name) for name in names]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_people_keep_it(encoding):
    lines = ["# saves", "", f"  {HASH.upper()}  a", f"{HASH} b", f"SHA2-256(c)= {HASH} ", "; end"]
    assert pairs("\r\n".join(lines).encode(encoding)) == [(HASH, name) for name in "abc"]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (f"{HASH[:32]}  a", "as MD5 has"),
        (f"SHA3-256 (a) = {HASH}", "it is SHA3-256"),
        (HASH, "it is neither"),
        (f"{HASH[:16]}…  a", "it is neither"),
    ],
    ids=["md5", "sha3", "no-name", "cut"],
)
def test_a_bad_line_is_named(line, complaint):
    with pytest.raises(Problem, match=f"sums:3: .*{complaint}"):
        parse("sums", f"{HASH}  a\n\n{line}\n".encode())


def test_lists_that_end_lines_with_nul_or_were_joined():
    assert pairs(f"{HASH}  a\0{HASH}  b\0".encode()) == [(HASH, "a"), (HASH, "b")]
    assert len(pairs(b"".join(f"{HASH}  {name}\n".encode("utf-8-sig") for name in "ab"))) == 2


def test_a_large_inventory_goes_in_whole_or_not_at_all_and_reaches_other_hosts(lab):
    alice = lab.alice
    text = "".join(f"{number:064x}  {'n' * 100}{number}\n" for number in range(3000))
    alice.cli("import", alice.write("bad", text + "oops\n"), code=2)
    assert alice.tip() == lab.tip()
    said = alice.json("import", alice.write("sums", text))
    assert (said["hashes"], len(said["ids"]), said["new"]) == (3000, 3, True)
    assert alice.json("import", "sums") == said | {"new": False}
    lab.bob.run()
    lab.bob.sync()
    assert alice.sync()["pushed"] == 3
    lab.assert_level(said["ids"])
    assert lab.bob.json("which", f"{2999:064x}")["observed"][0]["name"].endswith("n2999")
    assert "ledgerd which" in alice.cli("show", said["ids"][0], code=2).stderr


def test_observations_never_certify(box):
    box.declare("printf one")
    box.cli("import", "-", input=f"{HASH}  stdout\n{HASH}  again\n")
    assert box.certify("p", "--no-run", code=1)["processes"] == 0
    assert box.json("table")["rows"] == []


def test_which_runs_made_it_and_which_rows_used_it(box):
    box.declare("mkdir d; printf one > d/inner; printf one > f", outputs=["d", "f"])
    done = box.certify()
    box.declare("cat {x}", "q", inputs=["{x}"])
    user = box.certify("q", f"x={box.write('renamed', 'one')}")["row"]
    said = box.json("which", "renamed")
    made = [(one["run"], one["output"], one["member"]) for one in said["made_by"][:2]]
    assert made == [(done["runs"][0]["id"], "d", "inner"), (done["runs"][0]["id"], "f", None)]
    role = {"id": done["row"], "standing": "certified", "counts_as": "evidence"}
    assert said["made_by"][0]["rows"] == [role]
    assert [row["id"] for one in said["used_by"] for row in one["rows"]] == [user]
    box.write("copy/inner", "one")
    assert [one["output"] for one in box.json("which", "copy")["made_by"]] == ["d", "d"]
    assert "No recorded run" in box.cli("which", box.write("other", "two"), code=1).stdout
    box.cli("which", "missing", code=2)
