"""Fetches and pushes with the `git` command, which knows the user's ssh and credential settings."""

import os
import re
import signal
import tempfile
from contextlib import suppress
from subprocess import DEVNULL, Popen, TimeoutExpired
from typing import Any

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import clip, visible
from ledgerd.records.text import is_unicode
from ledgerd.repo.git import SHA_256, Git
from ledgerd.repo.upstream import OWN_REFS, TIP, without_password
from ledgerd.rules import ancestry
from ledgerd.rules.history import MAIN
from ledgerd.system.git_environment import NO_GIT, git_environment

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
_REFUSED = re.compile(r"ledgerd: refused \(([a-z-]+)\): (.*)\n(?:.*commit: (\w+)\n)?.*next: (.*)")


class Unreachable(Problem):
    """Git could not finish. It may go better in a moment."""


class Outrun(Exception):
    """Another host's push came first."""


def located(url: str) -> str:
    """The URL, with a path made absolute so that it means the same from any folder."""
    if not url or url.startswith("-") or visible(url) != url or not is_unicode(url):
        raise Problem(f"{url!r} is not a hub's address. Give an ssh or https URL, or a path.")
    is_remote = ":" in url.partition("/")[0]
    return url if is_remote else os.path.abspath(os.path.expanduser(url))


class Remote:
    def __init__(self, git: Git, url: str, attended: bool = True) -> None:
        self._git, self._url, self._attended = git, url, attended
        self.shown = without_password(url)

    def fetch(self) -> str | None:
        """The hub's main, not yet verified. None if it has none."""
        self._git.point(FETCHED, None)
        options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]
        status, said = self._run("fetch", *options, "--", self._url, f"+{MAIN}:{FETCHED}")
        if status and "couldn't find remote ref" in said:
            return None
        if status or not (tip := self._git.target(FETCHED)):
            raise self._failed("fetch from", said)
        return tip

    def look(self) -> None:
        """Raises Problem unless it answers, and can be a hub. It changes nothing."""
        status, said = self._run("ls-remote", "--", self._url, TIP, seconds=_GLANCE_SECONDS)
        if status:
            raise self._failed("fetch from", said)
        # Its unsent commits will be made again, which would look like a rewritten history.
        if f"\t{TIP}" in said:
            raise Problem(
                f"{self.shown} is a host's copy, which has a hub of its own. Name that hub: "
                f"`ledgerd status` there shows it. If this is a backup, delete its ref {TIP}."
            )

    def push(self, oid: str) -> None:
        # No pre-push hook: each of these commits has passed the rules here already.
        options = ["--porcelain", "--no-verify", "--no-signed", "--no-follow-tags"]
        options += ["--recurse-submodules=no"]
        status, said = self._run("push", *options, "--", self._url, f"{oid}:{MAIN}")
        if not status:
            self._confirm(oid)
            return
        if (found := _REFUSED.search(said)) and found[1] in list(Rule):
            refusal = Refusal(Rule(found[1]), f"the hub says: {found[2]}", found[4])
            refusal.commit = found[3]
            raise refusal
        if re.search(r"\[rejected\]|cannot lock ref|incorrect old value", said):
            raise Outrun
        raise self._failed("push to", said)

    def _confirm(self, oid: str) -> None:
        """Git's settings, or the hub's hooks, can make a push succeed and change nothing."""
        tip = self.fetch()
        if not tip or ancestry.fork(self._git.objects, tip, oid).theirs:
            raise Problem(
                f"Git says that it pushed, but {self.shown} has not got {oid[:12]}. See whether "
                "`git config --show-origin --get-regexp 'pushinsteadof|pushurl'` sends pushes "
                "elsewhere, or a hook on the hub moves main"
            )

    def _failed(self, doing: str, said: str) -> Problem:
        if re.search("hash algorithm|mismatched algorithms", said):
            return Problem(f"{self.shown} is {SHA_256}")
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
