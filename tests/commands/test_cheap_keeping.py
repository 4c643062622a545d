"""Packs of many small files, holes, and clones."""

import os

import pytest
from box import need

MANY = "mkdir d; for n in $(seq {last}); do echo $n > d/$n; done; : > d/empty"


def packs(box):
    return sorted(box.ledger.glob("kept/packs/*"))


def room(path):
    return path.stat().st_blocks * 512


@pytest.fixture
def many(box):
    box.declare(MANY, outputs=["d"], params={"last": "300"})
    return box


def test_many_small_files_are_one_pack_and_are_not_kept_twice(many):
    row = many.certify()["row"]
    (pack,) = packs(many)
    other = many.run("p", "last=301")["id"]
    assert (packs(many), len([*many.ledger.glob("kept/??/*")]) < 9) == ([pack], True)
    many.cli("get", f"{other}:d", "-o", "back")
    assert [(many.path / "back" / n).read_text() for n in ("7", "301", "empty")] == [
        "7\n",
        "301\n",
        "",
    ]
    assert "/301" in many.cli("diff", row, other, code=1).stdout
    assert many.json("verify", "--deep")["deep"]["not_kept"] == 0


@pytest.mark.parametrize(
    "damage", [lambda data: b"?" * 2000 + data[2000:], lambda data: data[:-9], lambda _: b""]
)
def test_a_damaged_pack_is_never_believed_and_the_next_run_mends_it(many, damage):
    run = many.run()["id"]
    (pack,) = packs(many)
    pack.write_bytes(damage(pack.read_bytes()))
    assert "not kept" in many.cli("get", f"{run}:d/7", code=2).stderr
    many.run()
    assert many.cli("get", f"{run}:d/7").stdout == "7\n"


def test_gc_keeps_a_pack_that_a_row_needs(many):
    row = many.certify()["row"]
    needed = packs(many)
    many.run("p", "last=700")
    assert len(packs(many)) == 2
    many.cli("gc", "--max-size", "0", code=1)
    assert (packs(many), many.cli("get", f"{row}:d/300").stdout) == (needed, "300\n")


def test_a_shared_folder_gets_a_packs_files(many):
    run = many.run()["id"]
    assert many.json("store", many.outside)["copied"] > 300
    assert (packs(many), many.cli("get", f"{run}:d/7").stdout) == ([], "7\n")


def test_a_sparse_file_stays_sparse_as_an_input_in_the_store_and_on_its_way_back(box):
    box.sh("sh", "-c", "echo a > in; truncate -s 40M in; echo b >> in; truncate -s 50M in")
    box.declare("stat -c %b in > blocks; mv in out", inputs=["in"], outputs=["out", "blocks"])
    run = box.run()
    raw = run["outputs"]["out"]["raw"]
    box.cli("get", f"{run['id']}:out", "-o", "back")
    assert (box.path / "back").read_bytes() == (box.path / "in").read_bytes()
    rooms = [room(box.path / "back"), room(box.ledger / "kept" / raw[:2] / raw)]
    assert max(*rooms, 512 * int(box.kept(run, "blocks"))) < 1 << 20
    assert box.json("gc")["before"] < 1 << 20


def test_a_kept_file_is_a_clone_where_the_file_system_can(empty):
    need("mkfs.xfs", "unshare")
    if os.geteuid():
        pytest.skip("only root can mount a disk")
    empty.declare("head -c 50M /dev/urandom > o", outputs=["o"], workdir="in-place")
    script = f"""
    truncate -s 320M ../image; mkfs.xfs -q -m reflink=1 ../image
    mount -o loop ../image {empty.outside}; cp ledgerd.toml {empty.outside}; cd {empty.outside}
    ledgerd init >&2; df -m --output=used .; ledgerd run p >&2; sync -f .; df -m --output=used .
    cmp o $(find .ledger/kept -size +1M)
    """
    _, before, _, after = empty.sh("unshare", "-m", "sh", "-ec", script).stdout.split()
    assert 45 < int(after) - int(before) < 75
