"""A ledger on a branch of the project's own repository."""

import pytest
from sources import change, git, whim


@pytest.fixture
def origin(box):
    box.traces = True
    box.declare("cat data", inputs=["data"])
    change(box, {"data": "1"})
    git(box, "branch", "-M", "main")
    git(box, "tag", "v0")
    git(box, "clone", "-q", "--bare", ".", path := box.top / "source.git")
    git(box, "remote", "add", "origin", path)
    return path


def refs(box, origin):
    return dict(line.split()[::-1] for line in git(box, "ls-remote", origin).splitlines())


def guard(box, origin, *words, **options):
    words = ("hooks", "install", "--source", "--branch", "ledger", *words)
    return box.cli(*words, cwd=origin, env={"GIT_DIR": str(origin)}, **options)


def teammate(box, origin):
    bob = box.another("bob")
    git(bob, "clone", "-q", origin, ".")
    box.sh("sh", "-c", bob.json("clone", "origin", "--branch", "ledger", "--name", "bob")["enrol"])
    box.sync()
    bob.sync()
    return bob


def test_two_hosts_share_it_and_the_source_is_left_alone(box, origin):
    before = refs(box, origin)
    box.certify()
    assert box.sync("origin", "--branch", "ledger")["branch"] == "ledger"
    bob = teammate(box, origin)
    bob.run()
    bob.sync()
    box.sync()
    assert refs(box, origin) == before | {"refs/heads/ledger": bob.tip()}
    assert box.tip() == bob.tip()
    for host in (box, bob):
        host.git("cat-file", "-e", before["HEAD"], code=1)
        host.assert_sound()
    assert "branch ledger" in bob.cli("doctor", code=None).text
    assert bob.json("gate", "HEAD")["ok"]


@pytest.mark.parametrize(
    ("prepare", "branch", "reason"),
    [
        (["branch", "work"], "work", "holds no ledger"),
        (["branch", "work"], None, "holds no ledger"),
        (["branch", "ledger/old"], "ledger", "NAME/MORE"),
        (["config", "receive.hideRefs", "refs/heads/ledger"], "ledger", "settings forbid"),
        (["branch", "work"], "a..b", "cannot be the name"),
    ],
)
def test_a_remote_that_cannot_hold_it(box, origin, prepare, branch, reason):
    box.git(*prepare, cwd=None, env={"GIT_DIR": str(origin)})
    before = refs(box, origin)
    said = box.cli("sync", origin, *["--branch", branch] * bool(branch), code=None)
    assert said.returncode
    assert reason in said.text
    assert refs(box, origin) == before
    box.git("cat-file", "-e", before["HEAD"], code=1)
    assert box.sync(origin, "--branch", "records")["ok"]


def test_a_remote_of_another_hash(box):
    git(box, "init", "-q", "--bare", "--object-format=sha256", other := box.top / "other.git")
    assert "SHA-256" in box.cli("sync", other, "--branch", "ledger", code=2).text


def test_a_hub_that_is_for_a_ledger_alone(box):
    box.cli("hub", hub := box.top / "hub.git")
    refusal = box.json("sync", hub, "--branch", "ledger", code=1)["refusal"]
    assert (refusal["rule"], "without --branch" in refusal["next"]) == ("history", True)


def test_the_hook_guards_the_branch_and_gates_the_others(box, origin):
    def push(*words, code):
        return box.sh("git", "push", "origin", *words, code=code).text

    guard(box, origin, "--ref", "*")
    git(box, "tag", "v1")
    assert "sync origin --branch ledger" in push("v1", code=1)
    assert "refused" in push("HEAD:refs/heads/ledger", code=1)
    box.sync("origin", "--branch", "ledger")
    assert "certify" in push("v1", code=1)
    box.certify()
    box.sync()
    push("v1", code=0)
    tip = box.tip()
    assert "deletes ledger" in push(":ledger", code=1)
    assert "does not extend" in push("+HEAD:ledger", code=1)
    assert refs(box, origin)["refs/heads/ledger"] == tip

    box.git("update-ref", "refs/heads/ledger", f"{tip}^", env={"GIT_DIR": str(origin)})
    git(box, "tag", "v2")
    assert "does not extend it" in push("v2", code=1)
    box.sync()
    push("v2", code=0)


def test_dissent_on_the_branch_closes_the_gate(box, origin):
    box.declare("echo $WHIM", **whim(box, "one"))
    change(box, {"data": "2"})
    guard(box, origin)
    box.certify()
    box.sync("origin", "--branch", "ledger")
    git(box, "push", "origin", "main")
    whim(box, "two")
    box.run(code=None)
    box.sync(code=None)
    git(box, "tag", "v1")
    assert "contested" in box.sh("git", "push", "origin", "v1", code=1).text


def test_the_hook_takes_only_the_named_ledger(box, origin):
    guard(box, origin, "--root", "1234567")
    refusal = box.json("sync", "origin", "--branch", "ledger", code=1)["refusal"]
    assert (refusal["rule"], "another ledger" in refusal["next"]) == ("history", True)
    box.git("branch", "ledger", env={"GIT_DIR": str(origin)})
    assert "refused" in guard(box, origin, code=None).text
