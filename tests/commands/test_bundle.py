"""Bundles: what goes in, a reviewer's run, and files that are damaged or hostile."""

import json
import os
import random
import re
import zipfile

import pytest
from box import need
from sources import change

from ledgerd.base.errors import Problem
from ledgerd.commands.reproduce.bundle import Bundle
from ledgerd.formats import parts
from ledgerd.store import bundle_file
from ledgerd.store.kept import Kept


def export(box, row, *words, **options):
    return box.json("export", row, "--bundle", box.top / "b.zip", *words, **options)


@pytest.fixture
def sent(box):
    """A lineage of two steps, and a reviewer who has nothing."""
    box.write("raw/a", "3\n1\n")
    box.write("raw/sub/b", "2\n")
    box.write("sum", "#!/bin/sh\ncat $1; cat *.cfg\n", 0o755)
    box.write("x.cfg", "cfg\n")
    box.declare(
        "sort raw/a raw/sub/b > sorted.txt",
        "prepare",
        inputs=["raw"],
        outputs={"out": "sorted.txt"},
    )
    run = f"./sum {{f}}; touch {box.outside}/ran; {box.steer('same')}"
    box.declare(run, inputs=["sum", "*.cfg", "{f}"], params={"f": "@prepare:out"})
    box.row = box.certify("--all")["procedures"][1]["row"]
    (box.outside / "ran").unlink()
    box.listing, box.file, box.reviewer = (
        export(box, box.row),
        box.top / "b.zip",
        box.another("reviewer"),
    )
    return box


def reproduce(box, *words, file=None, **options):
    return box.reviewer.cli("reproduce", file or box.file, *words, **options)


def refusal(box, *words, file=None):
    done = reproduce(box, "--yes", "--json", *words, file=file, code=1)
    return json.loads(done.stdout)["refusal"]


def rewritten(box, edit):
    with zipfile.ZipFile(box.file) as old:
        members = {name: old.read(name) for name in old.namelist()}
    edit(members)
    with zipfile.ZipFile(path := box.top / "edited.zip", "w", zipfile.ZIP_DEFLATED) as new:
        for name, data in members.items():
            new.writestr(name, data)
    return path


def test_a_reviewer_with_nothing_reruns_the_lineage(sent):
    held = [(p["procedure"], p["kind"], p["name"]) for p in sent.listing["holds"]]
    assert held[:2] == [("prepare", "input", "raw"), ("prepare", "output", "out")]
    assert (len(held), sent.listing["left_out"], sent.listing["tip"]) == (6, [], sent.tip())
    said = reproduce(sent, code=2).text
    assert "sort raw/a" in said and "./sum f.txt" in said and sent.tip() in said and "--yes" in said
    assert not (sent.outside / "ran").exists()
    done = json.loads(reproduce(sent, "--yes", "--json", "--root", sent.listing["root"]).stdout)
    assert (done["agrees"], [step["agrees"] for step in done["steps"]], len(done["runs"])) == (
        True,
        [True] * 2,
        2,
    )
    assert not [
        *sent.reviewer.path.iterdir(),
        *sent.reviewer.scratch.iterdir(),
        *(sent.reviewer.top / "home").iterdir(),
    ]
    sent.steer("other")
    said = reproduce(sent, "--yes", code=1).stdout
    assert "same against other" in said and "not reproduced" in said
    said = refusal(sent, "--root", "0" * 40)
    assert (said["rule"], "first commit" in said["message"]) == ("history", True)


def test_its_page_checks_it_with_stock_git(sent):
    need("unzip", "ssh-keygen")
    reviewer, env = sent.reviewer, {"PATH": f"{sent.top}/bin:/usr/bin:/bin"}
    reviewer.sh("unzip", "-q", sent.file)
    with_ledgerd, stock = re.findall(
        "```sh\n(.*?)```", (reviewer.path / "README.md").read_text(), re.DOTALL
    )
    assert "certified p " in reviewer.sh("sh", "-ec", stock, env=env).stdout
    reviewer.sh("sh", "-ec", with_ledgerd.replace("BUNDLE", f"{sent.file} --yes"))
    next(reviewer.path.glob("files/*")).write_text("edited")
    reviewer.sh("sh", "-ec", f"rm -rf ledger; {stock}", env=env, code=1)


def test_what_is_left_out_is_listed_and_can_be_supplied(sent):
    sent.file.unlink()
    said = sent.cli(
        "export", sent.row, "--bundle", sent.file, "--leave-out=raw", "--dry-run"
    ).stdout
    assert re.search("input +raw +it was named", said)
    assert not sent.file.exists()
    assert (
        "names nothing"
        in sent.cli("export", sent.row, "--bundle", sent.file, "--leave-out=rwa", code=2).text
    )
    listing = export(sent, sent.row, "--leave-out=raw", "--leave-out=out")
    assert [p["name"] for p in listing["left_out"]] == ["raw", "out", "f.txt"]
    with zipfile.ZipFile(sent.file) as archive:
        assert not {b"3\n1\n", b"1\n2\n3\n"} & {archive.read(name) for name in archive.namelist()}
        assert b"## Left out" in archive.read("README.md")
    assert [
        i["name"] for i in json.loads(reproduce(sent, "--yes", "--json", code=2).stdout)["missing"]
    ] == ["raw"]
    reproduce(sent, "--yes", "--search", sent.path / "raw")


def test_it_takes_old_inputs_and_traced_files_from_history_and_no_ignored_one(box):
    box.write("secret", "hunter2")
    box.write("dump", "cat")
    outputs = {"o": {"from": "stdout", "decode": ["sh", "dump"]}}
    box.declare(
        "sh main; sh helper; cat secret >&2; true",
        inputs=["main"],
        reads=["helper"],
        workdir="in-place",
        trace=True,
        outputs=outputs,
    )
    change(box, {".gitignore": "secret\n", "main": "echo [1", "helper": "echo ,2]"})
    row = box.certify()["row"]
    change(box, {"main": "later", "helper": None})
    listing = export(box, row)
    assert [p["name"] for p in listing["holds"]] == ["main", "helper", "dump", "o"]
    assert [p["name"] for p in listing["left_out"]] == ["secret"]
    with zipfile.ZipFile(box.top / "b.zip") as archive:
        assert not any(b"hunter2" in archive.read(name) for name in archive.namelist())
    box.another("reviewer").cli("reproduce", box.top / "b.zip", "--yes")


def test_another_version_is_a_warning_and_an_environment_comes_from_the_folder(box):
    box.write(".venv/bin/tool", "#!/bin/sh\necho made\n", 0o755)
    box.declare("{root}/.venv/bin/tool", versions=[box.steer("1.0")])
    export(box, box.certify()["row"])
    box.steer("2.0")
    reviewer = box.another("reviewer")
    assert (
        "./.venv/bin/tool, which is not there"
        in reviewer.cli("reproduce", box.top / "b.zip", "-y", code=2).text
    )
    reviewer.write(".venv/bin/tool", "#!/bin/sh\necho made\n", 0o755)
    assert "1.0 → 2.0" in reviewer.cli("reproduce", box.top / "b.zip", "-y").text


def test_it_cannot_leave_dissent_out(sent):
    sent.steer("other")
    sent.run()
    assert export(sent, sent.row, code=1)["refusal"]["rule"] == "dissent"
    sent.git("bundle", "create", sent.outside / "later", "main")

    def edit(members):
        members["ledger.bundle"] = (sent.outside / "later").read_bytes()
        members["bundle.json"] = members["bundle.json"].replace(
            sent.listing["tip"].encode(), sent.tip().encode()
        )

    said = refusal(sent, file=rewritten(sent, edit))
    assert (said["rule"], "is contested" in said["message"]) == ("dissent", True)


def a_file(members):
    return next(name for name in members if name.startswith("files/"))


def index(members, **changes):
    members["bundle.json"] = json.dumps(json.loads(members["bundle.json"]) | changes)


DAMAGE = {
    "has other bytes than its name says": lambda m: m.update({a_file(m): b"x"}),
    "it has no files/": lambda m: m.pop(a_file(m)),
    "it has no ledger.bundle": lambda m: m.pop("ledger.bundle"),
    "is not a bundle": lambda m: m.pop("bundle.json"),
    "Git cannot read its ledger": lambda m: m.update({"ledger.bundle": m["ledger.bundle"][:-40]}),
    "'../../../escaped', which no bundle does": lambda m: m.update({"../../../escaped": b"x"}),
    "'/tmp/escaped', which no bundle does": lambda m: m.update({"/tmp/escaped": b"x"}),
    "bundle.json: ": lambda m: index(m, files=["../../x"]),
    "has not got the tip": lambda m: index(m, tip="1" * 40),
    "no record in the ledger": lambda m: index(m, row="1" * 64),
    "of format 9. Upgrade": lambda m: index(m, format=9),
    "would unpack to": lambda m: m.update({"README.md": bytes(300 << 20)}),
}


def test_damage_is_named_and_nothing_runs(sent):
    for said, edit in DAMAGE.items():
        assert said in reproduce(sent, "--yes", file=rewritten(sent, edit), code=2).text
    for data in (b"", b"text", sent.file.read_bytes()[:-30]):
        assert (
            "not a whole zip file"
            in reproduce(sent, "-y", file=sent.write("cut.zip", data), code=2).text
        )
    assert "nor a bundle's file" in reproduce(sent, file="nothing.zip", code=2).text
    assert not (sent.outside / "ran").exists()
    assert not list(sent.top.rglob("escaped"))


def test_a_changed_byte_is_named_or_changes_nothing(sent, tmp_path):
    whole, chance, refused = sent.file.read_bytes(), random.Random(1), 0

    def unpack(data):
        (file := tmp_path / "b.zip").write_bytes(data)
        found = bundle_file.unpack(file, tmp_path / "ledger", tmp_path / "kept")
        return found, (tmp_path / "ledger").read_bytes()

    wanted = unpack(whole)
    for at in [*range(len(whole) - 900, len(whole)), *chance.sample(range(len(whole)), 300)]:
        try:
            assert (
                unpack(whole[:at] + bytes([whole[at] ^ chance.randrange(1, 256)]) + whole[at + 1 :])
                == wanted
            )
        except Problem:
            refused += 1
    assert refused > 500


def test_a_forged_commit_is_refused(sent):
    who = ("-c", "user.name=x", "-c", "user.email=x@example.org")
    forged = sent.git(*who, "commit-tree", "-p", "main", "-m", "x", "main^{tree}")
    sent.git("update-ref", "refs/forged", forged)
    sent.git("bundle", "create", sent.outside / "forged", "refs/forged")

    def edit(members):
        members["ledger.bundle"] = (sent.outside / "forged").read_bytes()
        index(members, tip=forged)

    assert refusal(sent, file=rewritten(sent, edit))["rule"] == "signature"


@pytest.mark.parametrize(
    ("path", "kind", "times"),
    [
        ("../escaped", "file", 1),
        ("/escaped", "file", 1),
        ("l", "link", 1),
        ("a\0", "file", 1),
        ("big", "file", 300),
    ],
)
def test_a_signed_listing_cannot_leave_the_folder_or_fill_the_disk(tmp_path, path, kind, times):
    (root := tmp_path / "root").mkdir()
    (file := tmp_path / "b.zip").touch()
    digest = (kept := Kept(tmp_path / "kept")).add_bytes(bytes(1 << 20))
    bundle = Bundle(file, None, [], kept, tmp_path, {digest}, [], None)
    with pytest.raises(Problem):
        bundle.place(root, [parts.Member(f"{path}{n}", kind, digest) for n in range(times)])
    assert (os.listdir(root), sorted(os.listdir(tmp_path))) == ([], ["b.zip", "kept", "root"])


def test_bytes_that_pack_very_well_still_open(box):
    box.write("zeros", bytes(260 << 20))
    box.declare("wc -c < zeros", inputs=[{"path": "zeros", "link": True}])
    export(box, box.certify()["row"])
    box.another("reviewer").cli("reproduce", box.top / "b.zip", "--yes")
