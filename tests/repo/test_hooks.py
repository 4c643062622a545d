import shutil

import pytest
from box import PROJECT, need
from forge import Clone, new_key


@pytest.fixture
def clone(box):
    """A clone of a ledger that has one run, with a second, valid run ready to add."""
    box.declare("echo hello")
    run = box.record(box.run()["id"])
    made = Clone(box)
    made.good = run | {"nonce": "0" * 32}
    return made


def test_main_is_the_only_ref_and_is_never_deleted(box, clone):
    clone.assert_refused("history", "origin", "main:refs/heads/other")
    clone.assert_refused("history", "origin", "main:refs/tags/v1")
    clone.assert_refused("history", "origin", f"main~1:refs/replace/{box.tip()}")
    clone.assert_refused("history", "origin", ":main")
    clone.add(clone.good)
    clone.assert_refused("history", "origin", "main", "main:refs/heads/other")


def test_a_merge_and_a_second_root_are_refused(box, clone):
    clone.add(clone.good)
    merge = clone.git("commit-tree", "-S", "-p", "HEAD~1", "-p", "HEAD", "-m", "x", "HEAD^{tree}")
    clone.assert_refused("history", "origin", f"{merge}:main")
    box.cli("init", "--name", "alice", "--ledger", str(box.top / "other"))
    clone.git("fetch", str(box.top / "other"), "main:other")
    clone.assert_refused("history", "--force", "origin", "other:main")


def stray_file(clone):
    (clone.path / "notes.txt").write_text("x")
    clone.commit("x")


def two_records(clone):
    clone.add(clone.good)
    clone.git("reset", "--soft", "HEAD~1")
    clone.add(clone.good | {"nonce": "1" * 32})


def redone(change):
    def forge(clone):
        clone.add(clone.good)
        change(clone.path / clone.git("show", "--name-only", "--format="))
        clone.git("add", "--all")
        clone.git("commit", "--amend", "-S", "--no-edit")

    return forge


def as_link(file):
    file.unlink()
    file.symlink_to("../../../../../policy.toml")


def readme_edit(clone):
    (clone.path / "README.md").write_text("trust me")
    clone.commit("x")


def empty_folder_too(clone):
    clone.add(clone.good)
    nothing = clone.git("mktree")
    tree = clone.git("mktree", input=f"{clone.git('ls-tree', 'HEAD')}\n040000 tree {nothing}\tz\n")
    message = clone.git("log", "-1", "--format=%B")
    clone.git(
        "reset", "--soft", clone.git("commit-tree", "-S", "-p", "HEAD~1", "-m", message, tree)
    )


def other_committer(clone):
    clone.git("config", "user.name", "bob")
    clone.add(clone.good)


def self_enrolment(clone):
    key = new_key(clone.box, "stranger")
    old, new = (path.with_suffix(".pub").read_text().split()[1] for path in (clone.box.key, key))
    for name in ("policy.toml", "allowed_signers"):
        (clone.path / name).write_text((clone.path / name).read_text().replace(old, new))
    clone.git("config", "user.signingKey", str(key))
    clone.commit("policy: mine now")


@pytest.mark.parametrize(
    ("forgery", "rule"),
    [
        (lambda clone: clone.commit("nothing"), "append-only"),
        (stray_file, "append-only"),
        (two_records, "append-only"),
        (readme_edit, "append-only"),
        (empty_folder_too, "append-only"),
        (redone(lambda file: file.chmod(0o755)), "append-only"),
        (redone(as_link), "append-only"),
        (redone(lambda file: file.rename(file.with_name("0" * 64 + ".toml"))), "append-only"),
        (redone(lambda file: file.write_text("not = [toml")), "format"),
        (lambda clone: clone.add(clone.good | {"format": 4}), "format"),
        (lambda clone: clone.add(clone.good | {"signer": "bob"}), "signature"),
        (lambda clone: clone.add(clone.good, edit=lambda text: text + "Note: x\n"), "message"),
        (other_committer, "signature"),
        (self_enrolment, "signature"),
    ],
)
def test_a_commit_of_the_wrong_shape_is_refused(clone, forgery, rule):
    forgery(clone)
    clone.assert_refused(rule)


@pytest.mark.parametrize(
    "options",
    [["ed25519"], ["rsa", "-b", "2048"], ["ecdsa", "-b", "256"], ["ecdsa", "-b", "521"]],
    ids=" ".join,
)
def test_each_kind_of_key_signs_for_git_and_verifies_from_git(empty, options):
    empty.key = new_key(empty, "mine", "-t", *options)
    empty.cli("init", "--name", "alice", "--key", str(empty.key))
    empty.declare("echo hello")
    run = empty.record(empty.run()["id"])
    clone = Clone(empty)
    clone.add(run | {"nonce": "0" * 32})
    clone.push()
    assert empty.git("log", "--format=%G? %GS").splitlines() == ["G alice"] * 3
    empty.assert_sound()


def test_the_hook_works_with_no_path_and_a_global_hooks_path(box, clone):
    box.git("config", "--global", "core.hooksPath", str(box.outside))
    bare = f"--receive-pack={shutil.which('env')} PATH=/nowhere {shutil.which('git')} receive-pack"
    clone.commit("nothing")
    clone.assert_refused("append-only", bare, "origin", "main")
    assert "core.hooksPath" in box.cli("hooks", "install", cwd=clone.path).stdout
    assert "remote:" not in clone.assert_refused("append-only")
    clone.git("reset", "--hard", "HEAD~1")
    good = clone.add(clone.good)
    clone.push(bare, "origin", "main")
    assert box.tip() == good


def test_the_hook_works_after_the_ledger_moves_to_an_awkward_path(box, clone):
    clone.origin = box.ledger = box.ledger.rename(box.top / "a: b'c é")
    clone.git("remote", "set-url", "origin", f"file://{box.ledger}")
    clone.add(clone.good)
    clone.push()
    clone.commit("nothing")
    clone.assert_refused("append-only")


@pytest.mark.parametrize("python", ["/nowhere/python", "/bin/true", "/bin/false"])
def test_a_hook_that_cannot_run_refuses_even_a_good_commit(box, clone, python):
    hook, tip = box.ledger / "hooks/pre-receive", box.tip()
    hook.write_text(hook.read_text().replace("\n\nupdates=", f"\npython={python}\nupdates="))
    good = clone.add(clone.good)
    assert "ledgerd hooks install" in clone.push(code=1).stderr
    assert box.tip() == tip
    box.cli("hooks", "install")
    clone.push()
    assert box.tip() == good


def test_the_shim_also_works_when_copied_by_hand(box, clone):
    shutil.copy(PROJECT / "hooks/pre-receive", box.ledger / "hooks")
    clone.add(clone.good)
    clone.push()
    clone.commit("nothing")
    clone.assert_refused("append-only")


def test_someone_elses_hook_is_kept_and_still_runs(box, clone):
    theirs = clone.path / ".git/hooks/pre-push"
    script = f"#!/bin/sh\ncat > {box.outside}/seen\nexit 1\n"
    box.write(theirs, script, 0o755)
    assert "--force" in box.cli("hooks", "install", cwd=clone.path, code=2).stderr
    assert theirs.read_text() == script
    assert not theirs.with_name("pre-receive").exists()

    box.cli("hooks", "install", "--force", cwd=clone.path)
    box.cli("hooks", "install", cwd=clone.path)
    good = clone.add(clone.good)
    clone.push(code=1)
    assert good in (box.outside / "seen").read_text()


def test_a_clones_own_hooks_path_is_not_replaced_silently(box, clone):
    clone.git("config", "core.hooksPath", ".husky")
    assert ".husky" in box.cli("hooks", "install", cwd=clone.path, code=2).stderr
    assert clone.git("config", "core.hooksPath") == ".husky"


def test_an_empty_repository_takes_a_whole_ledger_and_nothing_else(box, clone):
    hub = clone.origin = box.top / "hub.git"
    box.git("init", "--bare", "--initial-branch=main", str(hub))
    box.cli("hooks", "install", "--ledger", str(hub))
    no_root = clone.git("commit-tree", "-S", "-m", "x", "HEAD^{tree}")
    clone.assert_refused("history", str(hub), f"{no_root}:refs/heads/main")
    clone.push(str(hub), "main")
    assert box.json("verify", "--ledger", str(hub))["commits"] == 2


def test_pre_push_asks_for_a_fetch_when_main_has_moved(box, clone):
    box.cli("hooks", "install", cwd=clone.path)
    box.run()
    clone.add(clone.good)
    assert "git fetch" in clone.assert_refused("history", "--force", "origin", "main")


def test_the_shims_pass_shellcheck(empty):
    need("shellcheck")
    scripts = [*PROJECT.glob("hooks/*"), *PROJECT.glob("examples/*/*.sh"), *PROJECT.glob(".ci/*")]
    words = [str(path) for path in scripts if path.suffix != ".py"]
    assert empty.sh("shellcheck", *words).stdout == ""
