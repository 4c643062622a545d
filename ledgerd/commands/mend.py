"""`mend`: gets back every tip that this host has seen, or says why it cannot."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

from ledgerd.actions.rebase import Rebaser
from ledgerd.actions.sync import hub_address
from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.text import count, short
from ledgerd.commands import options
from ledgerd.commands.clone import loss_lines
from ledgerd.host import stamps
from ledgerd.host.home import VerifiedTip
from ledgerd.ledger import LocalLedger
from ledgerd.render.lines import Line, green, red, yellow
from ledgerd.render.result import Result
from ledgerd.repo import audit, hooks, salvage, writer
from ledgerd.repo.git import SYNCED, Git, ask_git
from ledgerd.repo.hub import HUB_TIP, OWN_REFS, Hub, HubAddress
from ledgerd.repo.remote import FETCHED, Remote
from ledgerd.repo.repair import FileRepair, HistoryRepair, Reach
from ledgerd.rules.history import MAIN
from ledgerd.rules.state import State
from ledgerd.system import disk


class MendResult(Result):
    tip: str
    steps: list[str]
    salvaged: salvage.Salvaged | None
    given_up: list[str]
    """The tips that could not be had again."""
    refused: list[str]


@options.value(
    "--from URL", "A backup or another copy to take from. Default: the hub.", to="source"
)
@options.branch_option
@options.flag("--accept-loss", "Go on without the records that no copy has.")
def command(source: str | None, branch: str | None, accept_loss: bool) -> MendResult:
    """Repair a damaged ledger, and get back what main has lost.

    Damaged files go to the ledger's damaged/ folder. Exits 1 if a tip that this host has seen
    cannot be had again.

    Example: ledgerd mend --from /backup/ledger.git
    """
    ledger = options.ledger()
    home = ledger.home
    if home.path.name == ".git" or (home.path / "reftable").exists():
        raise Problem(f"{home.path} is a clone that ledgerd only reads. Clone it again.")
    aside = home.path / "damaged" / re.sub(r"\D", "", stamps.now())
    with disk.locked(home.path / "sync.lock"), disk.scratch_folder() as spare:
        with writer.lock(home), ledger.progress.working("mending the ledger"):
            steps = list(FileRepair(home.path, aside).repair())
            git = writer.open_for_writing(home)
            repair = _MainRepair(ledger, git, hub_address(Hub(git), source, branch), spare)
            given_up, saved = repair.restore(accept_loss)
            steps += repair.steps
            if not git.setting("core.hooksPath"):
                with suppress(Problem):  # `doctor` says what to do about another's hooks.
                    hooks.install(git)
                    steps.append("installed the hooks")
            audit.publish_signers(git, audit.verified_state(git), git.path)
        rebaser = Rebaser(ledger, git)
        if saved:  # What has no key waits in the spool, and still withholds a yes.
            rebaser.flush()
            rebaser.rebase(git.tip())

    tip, refused = audit.verified_state(git).commit, rebaser.refused
    lines: list[Line] = [*steps]
    if saved:
        lines.append(f"offered the rules {count(saved.records, 'record')} that main had lost")
        lines += loss_lines(saved, home)
    lines += [yellow(f"parked {short(one.id)}: refused ({one.refusal})") for one in refused]
    warning = "What is lost may have been dissent: run your rows again."
    lines += [red(f"gave up {lost}. {warning}") for lost in given_up]
    said = "mended" if steps or saved else "nothing needed mending"
    lines.append(green(f"{said}: every rule holds up to {tip}"))
    if git.target(HUB_TIP) and not Hub(git).url:
        lines.append(f"next: the hub's address was lost: `{ledger.command('sync', 'URL')}`")
    return MendResult(tip, steps, saved, given_up, [one.id for one in refused], lines=lines)


class _MainRepair:
    """Moves main to the longest sound history, with objects from damaged/ and from `source`."""

    def __init__(
        self, ledger: LocalLedger, git: Git, source: HubAddress | None, spare: Path
    ) -> None:
        self.steps: list[str] = []
        self._ledger, self._git, self._source, self._spare = ledger, git, source, spare
        self._damaged = sorted(git.path.glob("damaged/*/objects"))
        self._history = HistoryRepair(git, self._donors)

    @cached_property
    def _copy(self) -> Git | None:
        """The source, in a repository of its own: Git fetches nothing that the refs here claim."""
        if not self._source:
            return None
        try:
            copy = Git.create(self._spare / "donor")
            return copy if Remote(copy, self._source).fetch() else None
        except Problem as error:
            self._ledger.progress.note(str(error))
            return None

    def _donors(self) -> Iterator[Path]:
        yield from self._damaged
        if self._copy:
            yield self._copy.path / "objects"

    def restore(self, accept_loss: bool) -> tuple[list[str], salvage.Salvaged | None]:
        """Return the tips that were given up, and what went back into the spool.

        Raise Refusal if a tip cannot be had and that is not accepted.
        """
        git, healed = self._git, self._git.heal()
        main, noted = git.target(MAIN), audit.noted_tips(git)
        noted = {tip: root for tip, root in noted.items() if not audit.was_made_again(git, tip)}
        tips = dict.fromkeys(filter(None, [*noted, main, *self._logged_tips()]))
        found = {tip: self._history.reach(tip) for tip in tips}
        best = self._best_tip(list(found.values()))
        root = audit.first_commit(git.objects, best)
        owed = [tip for tip, its_root in noted.items() if its_root in (None, root)]
        given_up = [tip for tip in owed or filter(None, [main]) if found[tip].is_damaged]
        if given_up and not accept_loss:
            mend = partial(self._ledger.command, "mend")
            raise Refusal(
                Rule.HISTORY,
                f"this host has seen {given_up[0]}, and its history can be had only up to {best}",
                f"name a backup or another host's copy: `{mend('--from', 'PATH')}`. If there is "
                f"none, `{mend('--accept-loss')}` goes on without what is lost, which may have "
                "been dissent",
            )
        self._mend_own_refs()
        restored = healed + self._history.restored
        if restored:
            self.steps.append(f"restored {count(restored, 'object')}")
        bad = found[main].refusal if main else None
        if bad:
            self.steps.append(f"left out {bad.commit}, which breaks a rule ({bad})")
        saved = None
        if not set(audit.line_of(git, best)).issuperset(found):
            objects = chain(*map(salvage.every_object, [git.path / "objects", *self._damaged]))
            saved = salvage.respool(objects, self._ledger.home, State(git.objects, best), {})
        self._move_main(main, best, has_strays=saved is not None)
        return given_up, saved

    def _logged_tips(self) -> list[str]:
        """Read main's reflog as a file, since the ref that it belongs to may be gone."""
        log = self._git.path / "logs" / MAIN
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        last_sync = max((n for n, line in enumerate(lines) if line.endswith(SYNCED)), default=0)
        return [line[41:81] for line in lines[last_sync:] if line[41:81].strip("0")]

    def _best_tip(self, own: list[Reach]) -> str:
        """Return the end of the longest sound line. Another copy's counts only if ours is cut."""
        others = []
        if not own or own[0].is_damaged:
            tips = [self._git.target(HUB_TIP), self._copy.target(FETCHED) if self._copy else None]
            others = [self._history.reach(tip) for tip in tips if tip]
        best = max([*own, *others], key=lambda one: one.commits, default=Reach())
        if not best.last:
            cure = f"Name a copy of the ledger: `{self._ledger.command('mend', '--from', 'URL')}`"
            raise Problem(f"not even the first commit of {self._git.path} can be read. {cure}.")
        return best.last

    def _mend_own_refs(self) -> None:
        """Move back each ref that leads to a gap, which would stop every fetch."""
        for ref in self._git.refs():
            tip = self._git.target(ref) if ref.startswith(OWN_REFS) else None
            found = self._history.reach(tip) if tip else None
            if found and found.is_damaged:
                self._git.point(ref, found.last)

    def _move_main(self, old: str | None, new: str, has_strays: bool) -> None:
        git = self._git
        if old != new:
            if not git.swap_main(old, new, SYNCED if has_strays else "ledgerd mend"):
                raise Problem(f"main moved in {git.path} meanwhile. Run the command again.")
            self.steps.append(f"moved main to {new}")
        if has_strays:  # Git's gc stops at a move to a commit that is gone.
            never = ("--expire=never", "--expire-unreachable=never")
            ask_git(git.path, "reflog", "expire", "--stale-fix", *never, "--all")
            git.log_move(SYNCED)
        VerifiedTip(git.path).forget_for_account()
        audit.remember(git, new)
