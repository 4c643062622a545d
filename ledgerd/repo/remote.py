"""Fetches and pushes with the `git` command, which knows the user's ssh and credential settings.

A ledger's whole history as one file of Git's own, which `git clone` reads.
"""

import os
import re
import resource
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, Popen, TimeoutExpired
from typing import Any

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import clip, visible
from ledgerd.records.ids import POLICY_FILE, SIGNERS_FILE
from ledgerd.records.model import is_unicode
from ledgerd.repo import hub
from ledgerd.repo.git import SHA_256, Git, is_branch_name
from ledgerd.repo.hub import HUB_TIP, OWN_REFS, HubAddress, without_password
from ledgerd.rules.history import MAIN
from ledgerd.system import disk
from ledgerd.system.git import NO_GIT, git_environment

FETCHED = f"{OWN_REFS}fetched"
# Only for the daemon: a person can see a stall, and may be typing a password.
_UNATTENDED_SECONDS = 900
_GLANCE_SECONDS = 20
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
    """The URL, with a path made absolute so that it means the same from any folder."""
    if not url or url.startswith("-") or visible(url) != url or not is_unicode(url):
        raise Problem(f"{url!r} is not a hub's address. Give an ssh or https URL, or a path.")
    is_remote = ":" in url.partition("/")[0]
    return url if is_remote else os.path.abspath(os.path.expanduser(url))


def branch_named(text: str) -> str:
    name = text.removeprefix("refs/heads/")
    if visible(name) != name or not (is_unicode(name) and is_branch_name(name)):
        raise Problem(f"{text!r} cannot be the name of a branch. {_OWN_BRANCH}.")
    return name


class Remote:
    def __init__(self, git: Git, address: HubAddress, attended: bool = True) -> None:
        self._git, self.address, self._attended = git, address, attended
        self._url, self._ref, self.shown = address.url, address.ref, str(address)

    def fetch(self, *more: str) -> str | None:
        """The hub's tip, not yet verified. None if it has none."""
        self._git.point(FETCHED, None)
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]
        refspec = f"+{self._ref}:{FETCHED}"
        status, said = self._run("fetch", *options, *more, "--", self._url, refspec)
        if status and "couldn't find remote ref" in said:
            return None
        if status or not (tip := self._git.target(FETCHED)):
            raise self._failed("fetch from", said)
        return tip

    def look(self) -> None:
        """Raises Problem unless it answers, and can be a hub. It changes nothing."""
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
        may_be_source = self.address.is_guest or self._git.target(MAIN)
        if tip and may_be_source and not self._git.resolve(tip[1]) and self._holds_other_files():
            cause = f"branch {self.address.branch} of {without_password(self._url)} holds no ledger"
            advice = "check the URL. A ledger beside a project needs a --branch of its own"
            raise Refusal(Rule.HISTORY, cause, advice)

    def _holds_other_files(self) -> bool:
        """From its newest commit alone, so that a slip does not fetch a project's history."""
        # Some servers cannot send so little, and then the rules decide.
        with disk.scratch_folder() as folder, suppress(Problem):
            trial = Remote(Git.create(folder / "tip"), self.address, self._attended)
            if tip := trial.fetch("--depth=1", "--filter=blob:none"):
                names = trial._run("ls-tree", "--name-only", tip, POLICY_FILE, SIGNERS_FILE)[1]
                return not {POLICY_FILE, SIGNERS_FILE} & set(names.split())
        return False

    def push(self, oid: str) -> None:
        # No pre-push hook: each of these commits has passed the rules here already.
        options = ["--porcelain", "--no-verify", "--no-signed", "--no-follow-tags"]
        options += ["--recurse-submodules=no"]
        status, said = self._run("push", *options, "--", self._url, f"{oid}:{self._ref}")
        if not status:
            self._confirm(oid)
            return
        if (found := _REFUSED.search(said)) and found[1] in list(Rule):
            refusal = Refusal(Rule(found[1]), f"the hub says: {found[2]}", found[4])
            refusal.commit = found[3]
            if self.address.is_guest and "a ledger has only" in found[2]:
                refusal.advice = "that hub is for a ledger alone: sync with it without --branch"
            raise refusal
        for sign, reason in _CANNOT_HOLD.items():
            if re.search(sign, said, re.IGNORECASE):
                raise Problem(f"{self.shown} cannot hold the ledger: {_brief(said)}. {reason}.")
        if re.search(r"\[rejected\]|cannot lock ref|incorrect old value", said):
            raise LostRace
        raise self._failed("push to", said)

    def _confirm(self, oid: str) -> None:
        """Git's settings, or the hub's hooks, can make a push succeed and change nothing."""
        tip = self.fetch()
        if not tip or hub.find_fork(self._git.objects, tip, oid).theirs:
            raise Problem(
                f"Git says that it pushed, but {self.shown} has not got {oid[:12]}. See whether "
                "`git config --show-origin --get-regexp 'pushinsteadof|pushurl'` sends pushes "
                f"elsewhere, or a hook on the hub moves {self.address.branch}"
            )

    def _of_another_hash(self) -> Problem:
        cause = f"{self.shown} is a SHA-256 Git repository, and a ledger uses SHA-1"
        cure = "Give the ledger a repository of its own, with `ledgerd hub PATH`"
        return Problem(
            f"{cause}. {cure}." if self.address.is_guest else f"{self.shown} is {SHA_256}"
        )

    def _failed(self, doing: str, said: str) -> Problem:
        if re.search("hash algorithm|mismatched algorithms", said):
            return self._of_another_hash()
        kind = Problem if "hook declined" in said else Unreachable
        return kind(f"cannot {doing} {self.shown}: {_brief(said)}")

    def _run(self, *words: str, seconds: int = _UNATTENDED_SECONDS) -> tuple[int, str]:
        env = git_environment()
        env |= {} if self._attended else {"GIT_TERMINAL_PROMPT": "0"}
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        line = ["git", f"--git-dir={self._git.path}", *settings, *words]
        how: dict[str, Any] = {"cwd": "/", "env": env, "start_new_session": not self._attended}
        # A file, since an ssh that stays on as a control master would hold a pipe open.
        with tempfile.TemporaryFile() as log:
            try:
                child = Popen(line, stdin=DEVNULL, stdout=log, stderr=log, **how)
            except FileNotFoundError as error:
                raise Problem(NO_GIT) from error
            try:
                child.wait(None if self._attended else seconds)
            except TimeoutExpired:
                return 1, f"no answer in {seconds} s"
            finally:
                self._end(child)
            log.seek(0)
            lines = log.read(1 << 16).decode(errors="replace").splitlines()
        said = "\n".join(line.rstrip() for line in lines)
        return child.returncode, without_password(said) or f"git ended with {child.returncode}"

    def _end(self, child: Popen[bytes]) -> None:
        if child.poll() is None:
            with suppress(ProcessLookupError):
                (os.kill if self._attended else os.killpg)(child.pid, signal.SIGTERM)
            child.wait()


def _brief(said: str) -> str:
    noise = re.compile(r"hint:|To |Done$|Please make sure|and the repository exists|$")
    # The cause comes last, after any banner.
    lines = [line.strip() for line in said.splitlines() if not noise.match(line)]
    return "; ".join(clip(line.expandtabs(1), 300) for line in lines[-5:])


_MOST_MEMORY = 1 << 30
_BYTES_A_SECOND, _LEAST_SECONDS = 100_000, 30


def write_bundle(git: Git, tip: str, file: Path) -> None:
    """Through a repository of its own, since main may have moved on from the tip."""
    own = Git.create(file.with_name("packing"))
    (own.path / "objects/info/alternates").write_text(f"{(git.path / 'objects').resolve()}\n")
    (own.path / MAIN).write_text(f"{tip}\n")
    if said := _git(own, "bundle", "create", "--quiet", str(file), "HEAD", "main"):
        raise Problem(f"Git cannot pack {git.path}: {said}")


def read_bundle(file: Path, place: Path) -> Git:
    """Its objects, in a new repository. Nothing is verified yet, and there is no main."""
    seconds = _LEAST_SECONDS + file.stat().st_size // _BYTES_A_SECOND
    limits = {resource.RLIMIT_DATA: _MOST_MEMORY, resource.RLIMIT_CPU: seconds}
    if said := _git(
        Git.create(place), "-c", "pack.threads=1", "bundle", "unbundle", str(file), limits=limits
    ):
        raise Problem(f"Git cannot read its ledger: {said}")
    return Git.open(place, heals=False)


def _git(git: Git, *words: str, limits: dict[int, int] | None = None) -> str:
    """What went wrong, if anything."""

    def limit() -> None:
        for kind, most in (limits or {}).items():
            soft, hard = resource.getrlimit(kind)
            resource.setrlimit(kind, (most if soft < 0 else min(most, soft), hard))

    line = ["git", f"--git-dir={git.path}", *words]
    try:
        done = subprocess.run(line, env=git_environment(), capture_output=True, preexec_fn=limit)
    except FileNotFoundError:
        raise Problem(NO_GIT) from None
    said = clip(" ".join(done.stderr.decode(errors="replace").split()), 300)
    return (said or f"it ended with {done.returncode}") if done.returncode else ""
