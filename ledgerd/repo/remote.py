"""Carries a history to and from a hub, or a bundle file, with the `git` command.

That command knows the user's ssh and credential settings.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import clip, visible
from ledgerd.records.ids import POLICY_FILE, SIGNERS_FILE
from ledgerd.records.model import is_unicode
from ledgerd.repo.git import SHA_256, Git, is_branch_name
from ledgerd.repo.hub import HUB_TIP, OWN_REFS, HubAddress, find_fork, without_password
from ledgerd.rules.history import MAIN
from ledgerd.system import NAME, RUNS_HOOKS, disk
from ledgerd.system.git import GitExit, run_git, run_git_remote

FETCHED = f"{OWN_REFS}fetched"
# Only for the daemon: a person can see a stall, and may be typing a password.
_UNATTENDED_SECONDS = 900
_GLANCE_SECONDS = 20
# What unpacking a stranger's bundle may take.
_MOST_MEMORY = 1 << 30
_BYTES_A_SECOND, _LEAST_SECONDS = 100_000, 30
_SETTINGS = (
    "color.remote=never",
    "color.ui=never",
    "core.fsync=all",
    "fetch.unpackLimit=1",
    "gc.auto=0",
    "maintenance.auto=false",
    "push.pushOption=",
)
_OWN_BRANCH = "Name a branch that nothing else uses, such as `--branch ledger`"
_CANNOT_HOLD = {
    "exists; cannot create|refname conflict": (
        f"Git cannot have both a branch NAME and a branch NAME/MORE. {_OWN_BRANCH}"
    ),
    "currently checked out": f"That branch is checked out there. {_OWN_BRANCH}",
    "hidden ref|protected branch|rule violations": f"Its settings forbid it. {_OWN_BRANCH}",
}
_REFUSED = re.compile(r"ledgerd: refused \(([a-z-]+)\): (.*)\n(?:.*commit: (\w+)\n)?.*next: (.*)")


class Unreachable(Problem):
    """Git could not finish. It may go better in a moment."""


class LostRace(Exception):
    """Another host's push came first."""


def hub_url(url: str) -> str:
    """Return the URL, with a path made absolute. Raise Problem if it cannot be one."""
    if not url or url.startswith("-") or visible(url) != url or not is_unicode(url):
        raise Problem(f"{url!r} is not a hub's address. Give an ssh or https URL, or a path.")
    return os.path.abspath(os.path.expanduser(url)) if _is_path(url) else url


def _is_path(url: str) -> bool:
    return ":" not in url.partition("/")[0] or bool(os.path.splitdrive(url)[0])


def require_hooks(url: str) -> None:
    """Raise Problem for a hub at a path, if this system would not run its hook on a push."""
    if not RUNS_HOOKS and (_is_path(url) or url.lower().startswith("file:")):
        raise Problem(
            f"a hub at a path cannot enforce the rules on {NAME}. Run `ledgerd hub` on a Linux or "
            "macOS server, and give its ssh or https URL."
        )


def branch_named(text: str) -> str:
    """Return the short name of a branch. Raise Problem if Git would not take it."""
    name = text.removeprefix("refs/heads/")
    if visible(name) != name or not (is_unicode(name) and is_branch_name(name)):
        raise Problem(f"{text!r} cannot be the name of a branch. {_OWN_BRANCH}.")
    return name


class Remote:
    """A hub, as this repository reaches it. Unless `attended`, Git asks nothing and is timed."""

    def __init__(self, git: Git, address: HubAddress, attended: bool = True) -> None:
        require_hooks(address.url)
        self._git, self.address, self._attended = git, address, attended
        self._url, self._ref, self.shown = address.url, address.ref, str(address)

    def fetch(self, *more: str) -> str | None:
        """Return the hub's tip, which is not yet verified, or None if it has none."""
        self._git.point(FETCHED, None)
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]
        refspec = f"+{self._ref}:{FETCHED}"
        status, said = self._run("fetch", *options, *more, "--", self._url, refspec)
        if status and "couldn't find remote ref" in said:
            return None
        tip = None if status else self._git.target(FETCHED)
        if not tip:
            raise self._failed("fetch from", said)
        return tip

    def look(self) -> None:
        """Raise Problem unless it answers and can be a hub, and Refusal if it holds no ledger."""
        asked = ["--", self._url, HUB_TIP, self._ref, "HEAD"]
        status, said = self._run("ls-remote", *asked, seconds=_GLANCE_SECONDS)
        if status:
            raise self._failed("fetch from", said)
        # Its unsent commits will be made again, which would look like a rewritten history.
        if f"\t{HUB_TIP}" in said:
            raise Problem(
                f"{self.shown} is a host's copy, which has a hub of its own. Name that hub: "
                f"`ledgerd status` there shows it. If this is a backup, delete its ref {HUB_TIP}."
            )
        if re.search(r"(?m)^[0-9a-f]{64}\t", said):
            raise self._of_another_hash()
        tip = re.search(rf"(?m)^(\w+)\t{re.escape(self._ref)}$", said)
        may_be_source = self.address.is_beside_project or self._git.target(MAIN)
        if tip and may_be_source and not self._git.resolve(tip[1]) and self._holds_other_files():
            cause = f"branch {self.address.branch} of {without_password(self._url)} holds no ledger"
            advice = "check the URL. A ledger beside a project needs a --branch of its own"
            raise Refusal(Rule.HISTORY, cause, advice)

    def _holds_other_files(self) -> bool:
        """Tell from its newest commit alone, so that a slip does not fetch a project's history."""
        # Some servers cannot send so little, and then the rules decide.
        with disk.scratch_folder() as folder, suppress(Problem):
            trial = Remote(Git.create(folder / "tip"), self.address, self._attended)
            tip = trial.fetch("--depth=1", "--filter=blob:none")
            if tip:
                names = trial._run("ls-tree", "--name-only", tip, POLICY_FILE, SIGNERS_FILE)[1]
                return not {POLICY_FILE, SIGNERS_FILE} & set(names.split())
        return False

    def push(self, oid: str) -> None:
        """Move the hub's branch to `oid`. Raise LostRace, the hub's Refusal, or Problem."""
        # No pre-push hook: each of these commits has passed the rules here already.
        options = ["--porcelain", "--no-verify", "--no-signed", "--no-follow-tags"]
        options += ["--recurse-submodules=no"]
        status, said = self._run("push", *options, "--", self._url, f"{oid}:{self._ref}")
        if not status:
            self._confirm(oid)
            return
        found = _REFUSED.search(said)
        if found and found[1] in list(Rule):
            refusal = Refusal(Rule(found[1]), f"the hub says: {found[2]}", found[4])
            refusal.commit = found[3]
            if self.address.is_beside_project and "a ledger has only" in found[2]:
                refusal.advice = "that hub is for a ledger alone: sync with it without --branch"
            raise refusal
        for sign, reason in _CANNOT_HOLD.items():
            if re.search(sign, said, re.IGNORECASE):
                raise Problem(f"{self.shown} cannot hold the ledger: {_brief(said)}. {reason}.")
        if re.search(r"\[rejected\]|cannot lock ref|incorrect old value", said):
            raise LostRace
        raise self._failed("push to", said)

    def _confirm(self, oid: str) -> None:
        """Raise Problem unless the hub has it. Settings or hooks can make a push do nothing."""
        tip = self.fetch()
        if not tip or find_fork(self._git.objects, tip, oid).theirs:
            raise Problem(
                f"Git says that it pushed, but {self.shown} has not got {oid[:12]}. See whether "
                "`git config --show-origin --get-regexp 'pushinsteadof|pushurl'` sends pushes "
                f"elsewhere, or a hook on the hub moves {self.address.branch}"
            )

    def _of_another_hash(self) -> Problem:
        if not self.address.is_beside_project:
            return Problem(f"{self.shown} is {SHA_256}")
        cause = f"{self.shown} is a SHA-256 Git repository, and a ledger uses SHA-1"
        return Problem(
            f"{cause}. Give the ledger a repository of its own, with `ledgerd hub PATH`."
        )

    def _failed(self, doing: str, said: str) -> Problem:
        if re.search("hash algorithm|mismatched algorithms", said):
            return self._of_another_hash()
        kind = Problem if "hook declined" in said else Unreachable
        return kind(f"cannot {doing} {self.shown}: {_brief(said)}")

    def _run(self, *words: str, seconds: int = _UNATTENDED_SECONDS) -> tuple[int, str]:
        """Return Git's exit status, and all that it said."""
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        line = [f"--git-dir={self._git.path}", *settings, *words]
        done = run_git_remote(*line, unattended_seconds=None if self._attended else seconds)
        lines = done.stderr.decode(errors="replace").splitlines()
        said = without_password("\n".join(line.rstrip() for line in lines))
        return done.returncode, said or f"git ended with {done.returncode}"


def _brief(said: str) -> str:
    noise = re.compile(r"hint:|To |Done$|Please make sure|and the repository exists|$")
    # The cause comes last, after any banner.
    lines = [line.strip() for line in said.splitlines() if not noise.match(line)]
    return "; ".join(clip(line.expandtabs(1), 300) for line in lines[-5:])


def write_bundle(git: Git, tip: str, file: Path) -> None:
    """Write the whole history up to `tip` as one file, which `git clone` reads."""
    # Through a repository of its own, since main may have moved on from the tip.
    own = Git.create(file.with_name("packing"))
    (own.path / "objects/info/alternates").write_bytes(
        os.fsencode(f"{(git.path / 'objects').resolve()}\n")
    )
    (own.path / MAIN).write_bytes(f"{tip}\n".encode())
    done = run_git(
        f"--git-dir={own.path}", "bundle", "create", "--quiet", str(file), "HEAD", "main"
    )
    _require_success(done, f"Git cannot pack {git.path}")


def read_bundle(file: Path, place: Path) -> Git:
    """Return a new repository with a bundle's objects. Nothing is verified, and it has no main."""
    seconds = _LEAST_SECONDS + file.stat().st_size // _BYTES_A_SECOND
    there = [f"--git-dir={Git.create(place).path}", "-c", "pack.threads=1"]
    done = run_git(*there, "bundle", "unbundle", str(file), limits=(seconds, _MOST_MEMORY))
    _require_success(done, "Git cannot read its ledger")
    return Git.open(place, heals=False)


def _require_success(done: GitExit, failure: str) -> None:
    if done.returncode:
        said = clip(" ".join(done.stderr.decode(errors="replace").split()), 300)
        raise Problem(f"{failure}: {said or f'it ended with {done.returncode}'}")
