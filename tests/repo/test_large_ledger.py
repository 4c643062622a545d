"""A ledger that is large enough to be verified on several cores, indexed and packed."""

import shutil
import sys
from collections import Counter

import pytest
from box import PROJECT
from forge import Clone

from ledgerd.queries import lookup
from ledgerd.repo import audit, storage
from ledgerd.repo.git import Git
from ledgerd.repo.index import subject_shares
from ledgerd.rules.state import State

pytestmark = pytest.mark.xdist_group("large")

GROW = "import ledgers, pathlib, sys; ledgers.Grower(pathlib.Path(sys.argv[1])).grow(1100)"
ON_CORES = "from ledgerd.system import cores; cores.available = lambda: %d; import ledgerd.__main__"


@pytest.fixture(scope="module")
def grown(shared):
    shared.sh(sys.executable, "-c", GROW, str(shared.top / "grown"), cwd=PROJECT / "benchmarks")
    return shared


@pytest.fixture
def large(grown, empty):
    shutil.copytree(grown.top / "grown", empty.path, dirs_exist_ok=True)
    return empty


def on_one_core_and_on_three(box, *words, **options):
    one, three = (box.sh(sys.executable, "-c", ON_CORES % n, *words, **options) for n in (1, 3))
    assert one.text == three.text
    return one.text


def test_cores_change_no_answer(large):
    assert len(subject_shares(State(Git(large.ledger).objects, large.tip()))) > 1
    verified = on_one_core_and_on_three(large, "verify")
    table = on_one_core_and_on_three(large, "table", "--format=csv")
    for standing, number in Counter(large.standings()).items():
        assert f"{number} {standing}" in verified
        assert table.count(f'"row","{standing}"') == number


@pytest.mark.parametrize("place", [399, 400, 1099])
def test_a_bad_commit_is_found_in_any_stretch_and_no_later_one_is_blamed(large, grown, place):
    """Those after it are signed again, so that each passes by itself, but for the last."""
    git = Git(large.ledger)
    line = audit.line_of(git, large.tip())[:1102]
    script = f"""
from pathlib import Path
from ledgerd.records import gitobjects
from ledgerd.host import keys
from ledgerd.repo.git import Git
git, made = Git(Path(".ledger")), []
tip = "{line[place - 1]}"
for at, oid in enumerate({line[place:]}):
    old = git.objects.commit(oid)
    text = old.message.decode() + "More: x\\n" * (at == 0 or oid == "{line[-1]}")
    unsigned = gitobjects.format_commit(old.tree, tip, old.committer, 1, text)
    signature = keys.load(keys.default_key(old.committer)).sign(unsigned)
    made.append(("commit", gitobjects.signed_commit(unsigned, signature)))
    print(tip := gitobjects.object_id(*made[-1]))
git.write(made)
"""
    made = large.sh(
        sys.executable, "-", input=script, env={"HOME": grown.env["HOME"]}
    ).stdout.split()
    large.git("update-ref", "refs/heads/main", made[-1])
    said = on_one_core_and_on_three(large, "verify", code=1)
    assert "refused (message)" in said
    assert f"commit: {made[0]}" in said
    assert f"refs/heads/main {line[place - 1]}" in said
    verified = large.json("verify", code=1)
    assert (verified["commits"], verified["refusal"]["rule"]) == (place, "message")
    refusal = large.json("clone", str(large.ledger), cwd=large.outside, code=1)["refusal"]
    assert (refusal["rule"], refusal["commit"]) == ("message", made[0])


def found_in(state, prefixes):
    return [list(lookup._matching(state, prefix)) for prefix in prefixes]


def test_the_index_changes_no_answer(large):
    git, index, records = Git(large.ledger), large.ledger / "ids", large.records()
    kinds = dict(zip(records[1:], large.kinds(), strict=True))
    filed = [key for key, kind in kinds.items() if kind not in ("policy", "observation")]
    shared = [start for start, n in Counter(key[:4] for key in filed).items() if n > 1]
    prefixes = [*shared[:3], records[-1], records[9][:5], records[500][:9], "0" * 12]
    expected = found_in(State(git.objects, git.tip()), prefixes)
    assert [len(keys) > 1 for keys in expected[:4]] == [True, True, True, False]
    assert found_in(audit.verified_state(git), prefixes) == expected
    whole = index.read_bytes()
    for damaged in (whole, whole[:-8], whole[:44], b"", whole[:44] + bytes(len(whole) - 44)):
        index.write_bytes(damaged)
        assert found_in(audit.verified_state(git), prefixes) == expected
        assert index.read_bytes() == whole
    assert "several IDs" in large.cli("show", shared[0], code=2).stderr


def test_the_index_follows_main_forward_and_back(large, grown):
    last = large.records()[-1]
    large.cli("show", last, code=None)
    run = large.run("train", "n=new", env={"HOME": grown.env["HOME"]})["id"]
    assert large.json("show", run[:8])["id"] == run
    clone = Clone(large)
    shutil.copy(large.ledger / "ids", clone.path / ".git")
    assert large.json("show", run[:8], cwd=clone.path)["id"] == run
    large.git("update-ref", "refs/heads/main", "main~2")
    large.forget_its_tips()
    assert "no record" in large.cli("show", last, code=2).stderr
    before = large.records()[-1]
    assert large.json("show", before, code=None)["id"] == before


def test_a_run_with_no_daemon_packs_the_ledger_unless_it_is_a_job(box):
    box.declare("echo hello")
    blobs = "".join(f"{box.write(f'../outside/{n}', str(n))}\n" for n in range(2000))
    box.git("hash-object", "-w", "--stdin-paths", input=blobs)
    assert storage.seems_untidy(box.ledger)
    box.run(env={"SLURM_JOB_ID": "1"})
    assert storage.needs_repack(box.ledger)
    box.run()
    assert not storage.needs_repack(box.ledger)
    assert [log.name for log in (box.ledger / "logs").rglob("*") if log.is_file()] == ["main"]
    box.assert_sound()
