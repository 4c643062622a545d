"""Each quick way gives what the plain way gives. `--fuzz N` makes it longer."""

import hashlib
import json
import os
import random
import re
import sys
import threading
import tomllib

import pytest
import rfc8785
import tomli_w
from box import wait_for
from memory import Memory
from test_fuzz import mutated

from ledgerd import cores
from ledgerd.outputs import hashing
from ledgerd.records import codec, ids, plain_toml
from ledgerd.records.codec import Malformed
from ledgerd.records.model import OutputSpec
from ledgerd.records.reading import uses_toml_1_1
from ledgerd.records.trees import EMPTY_TREE, Tree, TreeEntry
from ledgerd.runner.collect import Collector
from ledgerd.runner.files import BadFile
from ledgerd.runner.novelty import Before


@pytest.fixture
def rounds(request):
    return range(request.config.getoption("--fuzz"))


def is_read_alike(text):
    """False if the short cut gave up. `repr` tells 1 from true, and shows the order of keys."""
    if (quick := plain_toml.loads(text)) is not None:
        assert repr(quick) == repr(tomllib.loads(text)), text
        assert not uses_toml_1_1(text), text
    return quick is not None


def test_damaged_records_are_read_as_tomllib_reads_them(rounds):
    memory, rng = Memory(), random.Random(1)
    records = [codec.dump(r) for r in (memory.first, memory.run(), memory.row(memory.pair()))]
    assert all(is_read_alike(data.decode()) for data in records)
    texts = (mutated(rng, rng.choice(records), b"\"\\[]{}.,=#'\n\r\t \x7f\0a01e") for _ in rounds)
    assert len(rounds) > sum(is_read_alike(text.decode()) for text in texts) > len(rounds) // 20


def test_tables_in_any_order_are_read_as_tomllib_reads_them(rounds):
    rng, keys = random.Random(2), ["a", "a", "b", '"a"', '"a.b"', '""', '"]"']
    values = ["1", "0", "01", "true", '""', '"\\\\"', '"\\e"', "[]", '[\n    ",",\n    "]",\n]']

    def pairs():
        return "".join(
            f"{rng.choice(keys)} = {rng.choice(values)}\n" for _ in range(rng.randrange(2))
        )

    def section():
        path = ".".join(rng.choices(keys, k=rng.randrange(1, 3)))
        return "\n" + rng.choice(["[%s]", "[%s]", "[[%s]]", "[[%s]]", "[[%s]"]) % path + "\n"

    texts = (
        "z = 1\n" + pairs() + "".join(section() + pairs() for _ in range(rng.randrange(4)))
        for _ in range(10 * len(rounds))
    )
    assert sum(map(is_read_alike, texts)) > len(rounds)


def test_any_text_is_read_back_and_has_its_rfc_8785_form(rounds):
    rng = random.Random(3)
    letters = [*map(chr, range(128)), *'"\\\n ,]' * 40, "é", "\u2028", "\uffff", "\U0001f600"]

    def text():
        return "".join(rng.choices(letters, k=rng.randrange(4)))

    quick = 0
    for _ in rounds:
        table = {"k": text(), text(): [text(), text()], "t": {text(): True, text(): {}}}
        assert ids.canonical(table) == rfc8785.dumps(table)
        quick += is_read_alike(tomli_w.dumps(table))
        quick += is_read_alike(tomli_w.dumps({"a": text(), "b": [text(), text()]}))
    assert quick > len(rounds) // 4


def test_a_table_that_two_records_share_is_not_changed_by_either():
    assert is_read_alike("z = 1\n\n[a]\nb = 1\n\n[a.c]\nd = 1\n")
    assert is_read_alike("z = 1\n\n[a]\nb = 1\n\n[e]\nd = 1\n")


def written(entries):
    names = sorted(entries, key=lambda name: name + "/" * (entries[name].mode == b"40000"))
    return b"".join(
        b"%b %b\0%b" % (entries[n].mode, n.encode("latin-1"), bytes.fromhex(entries[n].oid))
        for n in names
    )


def plainly_read(data):
    found = re.findall(rb"([0-7]{5,6}) ([^\0/]+)\0(.{20})", data, re.DOTALL)
    entries = {name.decode("latin-1"): TreeEntry(mode, oid.hex()) for mode, name, oid in found}
    return entries if written(entries) == data else None


def test_trees_are_built_compared_and_refused_as_by_a_plain_reader(rounds):
    rng, refused = random.Random(4), 0

    def entry():
        oid = rng.choice([b"40000 a\0".ljust(20), bytes(19) + rng.randbytes(1), rng.randbytes(20)])
        name = "".join(rng.choices("a0. \xff", k=rng.randrange(1, 3)))
        return name, TreeEntry(rng.choice([b"40000", b"40000", b"100644"]), oid.hex())

    for _ in range(4 * len(rounds)):
        old, tree = dict(entry() for _ in range(rng.randrange(9))), EMPTY_TREE
        for name, one in old.items():
            tree = tree.with_entry(name, one)
        assert tree.data == written(old)
        kept = {name: one for name, one in old.items() if rng.random() > 0.05}
        data = written(kept | dict(entry() for _ in range(rng.randrange(3))))
        data = rng.choice([data, mutated(rng, data), mutated(rng, tree.data)])
        if (new := plainly_read(data)) is None:
            refused += 1
            for read in (tree.compare, Tree):
                with pytest.raises(Malformed):
                    read(data)
        else:
            after, names = tree.compare(data)
            assert after.entries() == list(new.items())
            assert names == sorted({name for name, _ in old.items() ^ new.items()})
    assert len(rounds) < refused < 3 * len(rounds)


@pytest.mark.parametrize("size", [0, 1, 32767, 32768, 32769, 32770, 300_000, 600_000])
def test_files_of_any_size_are_hashed_whole(tmp_path, size):
    (tmp_path / "file").write_bytes(data := random.Random(5).randbytes(size))
    path = str(tmp_path / "file")
    (found,) = hashing.hash_together([path, path + "-missing"]).values()
    assert found == (hashlib.sha256(data).hexdigest(), size)


def test_large_outputs_and_inputs_get_their_own_hashes(box):
    contents = {name: name.encode() * hashing.LARGE for name in ("a", "b")}
    for name, data in contents.items():
        box.write(f"in/{name}", data)
    box.declare("cp in/* .; cp -r in out", inputs=["in"], outputs=["a", "b", "out"])
    run = box.run()
    assert [box.kept(run, name).encode() for name in contents] == list(contents.values())
    for name, data in contents.items():
        digest = hashlib.sha256(data).hexdigest()
        assert run["outputs"][name]["raw"] == digest
        assert f"{digest} file {len(data)} {name}\n" in box.kept(run, "out")
    assert (
        box.record(run["id"])["definition"]["inputs"][0]["sha256"] == run["outputs"]["out"]["raw"]
    )


SPREAD = """
import os
from ledgerd import cores
cores.available, parent = lambda: 3, os.getpid()
def work(n):
    if n == 4 and os.getpid() != parent:
        os.kill(os.getpid(), 9)
    return 60 // (9 - n), os.getpid() == parent
try:
    with cores.spread(work, range(12)) as results:
        for result in results:
            print(*result)
except ZeroDivisionError:
    print("raised")
"""


def test_work_that_a_fork_does_not_deliver_is_done_by_its_parent(empty):
    lines = empty.sh(sys.executable, "-c", SPREAD).stdout.splitlines()
    assert lines == [*(f"{60 // (9 - n)} {n == 4}" for n in range(9)), "raised"]
    assert not empty.processes()


def test_nothing_is_forked_beside_another_thread(monkeypatch):
    monkeypatch.setattr(cores, "available", lambda: 3)
    thread = threading.Thread(target=(done := threading.Event()).wait)
    thread.start()
    try:
        with cores.spread(lambda _: os.getpid(), range(3)) as results:
            assert set(results) == {os.getpid()}
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("words", [["p", "x=a b"], ["--json", "p", "x=1"], ["p"], ["q"], ["p", ""]])
def test_a_plain_run_answers_as_one_that_click_parses(box, words):
    box.declare("echo {x}", require_params=["x"])
    env = {"LEDGERD_LEDGER": str(box.ledger), "LEDGERD_CONFIG": str(box.path / "ledgerd.toml")}
    quick, parsed = (
        box.cli("run", *words, *more, cwd=box.outside, env=env | {"LEDGERD_KEY": ""}, code=None)
        for more in ([], ["-n1"])
    )
    said = [re.sub(r'(run |"id": ")[0-9a-f]+', "", done.text) for done in (quick, parsed)]
    assert (quick.returncode, said[0]) == (parsed.returncode, said[1])
    assert (quick.returncode == 0) == words[-1].startswith("x=")


def test_a_run_is_judged_the_same_where_no_thread_can_start(box):
    box.declare("truncate -s 5M a b", outputs=["a", "b"])
    limits = "ulimit -v 1500000; ulimit -s 2000000;"
    thread = f"{limits} python -c 'import threading; threading.Thread().start()' 2>&1 | tail -1"
    assert "can't start new thread" in box.sh("bash", "-c", thread).stdout
    assert box.run()["outcome"][:12] in box.sh("bash", "-c", f"{limits} ledgerd run p").stdout


def test_a_stop_does_not_wait_for_large_inputs_to_be_hashed(box):
    (box.path / "in").mkdir()
    box.sh("truncate", "-s", "2T", "in/a", "in/b")
    box.declare("true", inputs=["in"])
    with box.start("run", "p") as client:
        try:
            wait_for(lambda: len(os.listdir(f"/proc/{client.pid}/task")) > 1, "the hashing")
            client.terminate()
            assert "stopped" in client.communicate(timeout=60)[1]
        finally:
            client.kill()


def test_a_small_output_that_is_written_again_while_it_is_judged_is_noticed(tmp_path):
    collector = Collector(tmp_path, {"out": OutputSpec(path="out")}, set(), Before())
    (tmp_path / "out").write_text("half")
    raw = collector.collect("out", {}).raw
    assert collector.fetch(raw).read() == b"half"
    (tmp_path / "out").write_text("whole")
    with pytest.raises(BadFile, match="still being written"):
        collector.fetch(raw)


@pytest.mark.parametrize("large", ["", "x" * 70_000], ids=["folded", "too large to fold"])
def test_nested_json_is_relabelled(empty, large):
    for name in ("a1", "b2"):
        rest = {"meta": {"x": {"y": 1}, "z": [{"k": {"q": 2}}]}, "large": large}
        empty.write(name, json.dumps({"id": name, **rest}))
    assert "identical modulo a1→b2" in empty.cli("diff", "a1", "b2", "--id", "/id").stdout


DROPPED = """
import time
from ledgerd import interrupts
interrupts.never_drop()
class Interrupted:
    def __del__(self):
        raise KeyboardInterrupt
import signal
signal.signal(signal.SIGTERM, signal.default_int_handler)
try:
    Interrupted()
    time.sleep(60)
except KeyboardInterrupt:
    print("stopped")
"""


def test_an_interrupt_that_lands_in_a_finalizer_still_stops(empty):
    assert empty.sh(sys.executable, "-c", DROPPED).text == "stopped\n"


def test_a_closed_or_ascii_stdout_changes_no_answer(box):
    box.declare("echo é", outputs={"word": {"from": "stdout", "pattern": ".+"}})
    box.sh("sh", "-ec", "ledgerd run p >&-; ledgerd status >&- 2>&-")
    assert "word=é" in box.cli("run", "p", env={"PYTHONIOENCODING": "ascii"}).stdout
    box.assert_sound()
