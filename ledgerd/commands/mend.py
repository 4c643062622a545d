"""`mend`: gets back every tip that this host has seen, or says why it cannot."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path

import pygit2
from msgspec import Struct

from ledgerd.actions import advice
from ledgerd.actions.session import Session
from ledgerd.actions.sync import hub_address
from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.commands.clone import SalvagedJson
from ledgerd.host import stamps
from ledgerd.host.home import VerifiedTip
from ledgerd.ledger import LocalLedger
from ledgerd.render.lines import Line, green, red, yellow
from ledgerd.render.result import Json, Reply, reply_of
from ledgerd.repo import audit, hooks, rebase, salvage, writer
from ledgerd.repo.git import SYNCED, Git, ask_git
from ledgerd.repo.hub import HUB_TIP, OWN_REFS, Hub, HubAddress
from ledgerd.repo.rebase import Keyring
from ledgerd.repo.remote import FETCHED, Remote
from ledgerd.repo.repair import FileRepair, HistoryRepair, Reach
from ledgerd.repo.salvage import every_object
from ledgerd.rules.history import MAIN
from ledgerd.rules.state import State
from ledgerd.system import disk


class Mended(Struct):
    steps: list[str] = []
    tip: str = ""
    salvaged: salvage.Salvaged | None = None
    given_up: list[str] = []
    """The tips that could not be had again."""
    refused: list[rebase.RefusedRecord] = []
    needs_hub: bool = False


def mend(session: Session, source: str | None, branch: str | None, accept_loss: bool) -> Mended:
    home, done = session.home, Mended()
    if home.path.name == ".git" or (home.path / "reftable").exists():
        raise Problem(f"{home.path} is a clone that ledgerd only reads. Clone it again.")
    aside = home.path / "damaged" / re.sub(r"\D", "", stamps.now())
    with disk.locked(home.path / "sync.lock"), disk.scratch_folder() as spare:
        with writer.lock(home), session.progress.working("mending the ledger"):
            done.steps += FileRepair(home.path, aside).repair()
            git = writer.open_for_writing(home)
            hub = hub_address(Hub(git), source, branch)
            donor = cache(partial(_fetched, session, hub, spare / "donor"))
            _Mending(session, git, done, donor).restore_main(accept_loss)
            _restore_settings(git, done)
        if done.salvaged:
            _commit_again(session, git, done)
    done.tip = audit.verified_state(git).commit
    done.needs_hub = bool(git.target(HUB_TIP) and not Hub(git).url)
    return done


def _fetched(ledger: LocalLedger, hub: HubAddress | None, place: Path) -> Git | None:
    """Into a repository of its own, since Git asks only for what the refs here do not claim."""
    try:
        return copy if hub and Remote(copy := Git.create(place), hub).fetch() else None
    except Problem as error:
        ledger.progress.note(str(error))
        return None


class _Mending:
    def __init__(
        self, session: Session, git: Git, done: Mended, donor: Callable[[], Git | None]
    ) -> None:
        self._session, self._git, self._done, self._donor = session, git, done, donor
        self._wrecks = sorted(git.path.glob("damaged/*/objects"))
        donors: list[Callable[[], pygit2.Odb | None]]
        donors = [partial(pygit2.Odb, str(folder)) for folder in self._wrecks]
        donors.append(lambda: pygit2.Odb(str(copy.path / "objects")) if (copy := donor()) else None)
        self._history = HistoryRepair(git, donors)

    def restore_main(self, accept_loss: bool) -> None:
        git, done, healed = self._git, self._done, self._git.heal()
        main, noted = git.target(MAIN), audit.noted_tips(git)
        noted = {tip: root for tip, root in noted.items() if not audit.was_made_again(git, tip)}
        tips = dict.fromkeys(filter(None, [*noted, main, *self._logged()]))
        found = {tip: self._history.reach(tip) for tip in tips}
        best = self._best(list(found.values()))
        assert best.last
        root = audit.first_commit(git.objects, best.last)
        owed = [tip for tip, its_root in noted.items() if its_root in (None, root)]
        done.given_up = [tip for tip in owed or filter(None, [main]) if found[tip].is_damaged]
        if done.given_up and not accept_loss:
            raise self._cannot_have(done.given_up[0], best)
        self._mend_own_refs()
        if restored := healed + self._history.restored:
            done.steps.append(f"restored {count(restored, 'object')}")
        if main and (bad := found[main].refusal):
            done.steps.append(f"left out {bad.commit}, which breaks a rule ({bad})")
        line = set(audit.line_of(git, best.last))
        if has_strays := not line.issuperset(found):
            objects = map(every_object, [git.path / "objects", *self._wrecks])
            state = State(git.objects, best.last)
            done.salvaged = salvage.respool(chain(*objects), self._session.home, state, {})
        self._move_main(main, best.last, has_strays)

    def _logged(self) -> list[str]:
        """From the file, since the ref that it belongs to may be gone."""
        log = self._git.path / "logs" / MAIN
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        last_sync = max((n for n, line in enumerate(lines) if line.endswith(SYNCED)), default=0)
        return [line[41:81] for line in lines[last_sync:] if line[41:81].strip("0")]

    def _best(self, options: list[Reach]) -> Reach:
        """Another copy's tip is taken only if the one that this host saw cannot be had."""
        if not options or options[0].is_damaged:
            copy = self._donor()
            others = [self._git.target(HUB_TIP), copy and copy.target(FETCHED)]
            options += [self._history.reach(tip) for tip in others if tip]
        best = max(options, key=lambda one: one.commits, default=Reach())
        if not best.last:
            cause = f"not even the first commit of {self._git.path} can be read"
            raise Problem(
                f"{cause}. Name a copy of the ledger: `{self._command('--from', 'URL')}`."
            )
        return best

    def _cannot_have(self, tip: str, best: Reach) -> Refusal:
        message = f"this host has seen {tip}, and its history can be had only up to {best.last}"
        advice = (
            f"name a backup or another host's copy: `{self._command('--from', 'PATH')}`. If there "
            f"is none, `{self._command('--accept-loss')}` goes on without what is lost, which may "
            "have been dissent"
        )
        return Refusal(Rule.HISTORY, message, advice)

    def _mend_own_refs(self) -> None:
        """One that leads to a gap would stop every fetch."""
        for ref in (ref for ref in self._git.refs() if ref.startswith(OWN_REFS)):
            if (tip := self._git.target(ref)) and (found := self._history.reach(tip)).is_damaged:
                self._git.point(ref, found.last)

    def _move_main(self, old: str | None, new: str, has_strays: bool) -> None:
        git = self._git
        if old != new:
            if not git.swap_main(old, new, SYNCED if has_strays else "ledgerd mend"):
                raise Problem(f"main moved in {git.path} meanwhile. Run the command again.")
            self._done.steps.append(f"moved main to {new}")
        if has_strays:  # Git's gc stops at a move to a commit that is gone.
            never = ("--expire=never", "--expire-unreachable=never")
            ask_git(git.path, "reflog", "expire", "--stale-fix", *never, "--all")
            git.log_move(SYNCED)
        VerifiedTip(git.path).forget_for_account()
        audit.remember(git, new)

    def _command(self, *words: str) -> str:
        return self._session.command("mend", *words)


def _restore_settings(git: Git, done: Mended) -> None:
    if not git.setting("core.hooksPath"):
        with suppress(Problem):  # `doctor` says what to do about another's hooks.
            hooks.install(git)
            done.steps.append("installed the hooks")
    audit.publish_signers(git, audit.verified_state(git), git.path)


def _commit_again(ledger: LocalLedger, git: Git, done: Mended) -> None:
    """What has no key here waits in the spool, where it still withholds a yes."""
    for file in ledger.key_files():
        with suppress(Problem):
            ledger.writer_with(file).flush()
    keyring = Keyring(ledger.key_files(), ledger.progress.secret)
    advise = partial(advice.after_refusal_at_hub, ledger)
    done.refused = rebase.rebase(ledger.home, git, git.tip(), keyring, advise).refused


class MendJson(Json):
    tip: str
    steps: list[str]
    salvaged: SalvagedJson | None
    given_up: list[str]
    refused: list[str]


@options.value(
    "--from URL", "A backup or another copy to take from. Default: the hub.", to="source"
)
@options.branch_option
@options.flag("--accept-loss", "Go on without the records that no copy has.")
def command(source: str | None, branch: str | None, accept_loss: bool) -> Reply:
    """Repair a damaged ledger, and get back what main has lost.

    Damaged files go to the ledger's damaged/ folder. Exits 1 if a tip that this host has seen
    cannot be had again.

    Example: ledgerd mend --from /backup/ledger.git
    """
    session = options.session()
    done = mend(session, source, branch, accept_loss)
    lines: list[Line] = list(done.steps)
    if saved := done.salvaged:
        lines.append(f"offered the rules {count(saved.records, 'record')} that main had lost")
        lines += [red(f"lost: {title}") for title in saved.lost]
        if saved.unsigned:
            runs = count(saved.unsigned, "run")
            lines.append(
                yellow(f"{runs} had no signed commit left: see {session.home.spool.parked}")
            )
    lines += [yellow(f"parked {short(one.id)}: refused ({one.refusal})") for one in done.refused]
    for tip in done.given_up:
        lines.append(
            red(f"gave up {tip}. What is lost may have been dissent: run your rows again.")
        )
    said = "mended" if done.steps or saved else "nothing needed mending"
    lines.append(green(f"{said}: every rule holds up to {done.tip}"))
    if done.needs_hub:
        lines.append(f"next: the hub's address was lost: `{session.command('sync', 'URL')}`")
    return reply_of(0, MendJson.of(done, refused=[one.id for one in done.refused]), lines)
