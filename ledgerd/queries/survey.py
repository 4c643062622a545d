"""All that a verified ledger says, as `table` and `report` show it. It reads nothing else."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.base.text import count
from ledgerd.ledger import LocalLedger
from ledgerd.queries import lookup, stretches
from ledgerd.queries.claims import RowStatus, SetStatus, claims_on, waiting_of
from ledgerd.queries.stretches import ChainInfo
from ledgerd.queries.subjects import FAILED, ONCE, UNREPEATED, lone_run, unrepeated
from ledgerd.queries.view import backlog
from ledgerd.records.model import Claim, Run
from ledgerd.repo.uncommitted import uncommitted
from ledgerd.rules import dissent
from ledgerd.rules.standing import Standing, as_judged
from ledgerd.rules.state import Dossier, State, commits_since

STANDINGS = (*map(str, Standing), UNREPEATED, FAILED, ONCE)


class Item(Struct, frozen=True):
    """A row, an outcome set, or a subject that has neither: it failed, differed or ran once."""

    id: str
    standing: str
    record: Claim | Run
    dossier: Dossier
    runs: list[str]
    """Those that it cites, or else the controls."""
    status: RowStatus | SetStatus | None = None

    def judged(self, key: str) -> Run:
        """Return one of the subject's runs, as the claim's masks have judged it."""
        run = self.dossier.runs[key]
        return as_judged(self.dossier, key, self.record.masks) if self.status else run

    @property
    def labels(self) -> list[Claim | Run]:
        """A row speaks under its own name. What did not repeat does so under each that it had."""
        if self.standing == Standing.CERTIFIED:
            return [self.record]
        return [self.record, *self.dossier.runs.values()]


class Filter(Struct, frozen=True):
    """Which items are wanted. Each field that is not empty must match one of its names."""

    procedures: Sequence[str] = ()
    routes: Sequence[str] = ()
    standings: Sequence[str] = ()
    hosts: Sequence[str] = ()

    def takes(self, item: Item) -> bool:
        runs = item.dossier.runs.values()
        hosts = (n for r in runs for n in (r.signer, *map(r.conditions.get, ("host", "node"))))
        return all(
            not wanted or any(name in wanted for name in names)
            for wanted, names in [
                (self.procedures, (one.procedure for one in item.labels)),
                (self.routes, (one.route for one in item.labels)),
                (self.standings, [item.standing]),
                (self.hosts, hosts),
            ]
        )


class Survey(Struct, dict=True):
    state: State
    root: str
    tip: str
    """What was verified. The state may be an earlier one."""
    line: list[str]
    """The commits, from the root to that state."""
    wanted: Filter
    subjects: Container[str] | None = None
    """If given, no other is wanted."""

    def items_of(self, dossier: Dossier) -> Iterator[Item]:
        is_wanted = self.subjects is None or dossier.subject in self.subjects
        return filter(self.wanted.takes, items_of(dossier) if is_wanted else ())

    @property
    def items(self) -> list[Item]:
        """Those that are wanted, oldest first. In a large ledger their records take much memory."""
        return self._read[0]

    @property
    def chains(self) -> dict[str, list[ChainInfo]]:
        """By subject."""
        return self._read[1]

    @cached_property
    def _read(self) -> tuple[list[Item], dict[str, list[ChainInfo]]]:
        every, replays = list[Item](), []
        for dossier in self.state.dossiers():
            every += self.items_of(dossier)
            replays += stretches.replays_in(dossier)
        every.sort(key=lambda item: (item.record.at, item.id))
        return every, stretches.by_subject(replays)


def survey(ledger: LocalLedger, at: str | None = None, wanted: Filter | None = None) -> Survey:
    """Verify the ledger, and return it as of `at`. Raises Problem if that is not one commit."""
    state = ledger.audited_state()
    tip, line = state.commit, commits_since(state.objects, None, state.commit) or []
    if at is not None:
        line = line[: _place(ledger, line, at) + 1]
        state = State(state.objects, line[-1])
    else:
        _note_what_is_left_out(ledger, state)
    return Survey(state, line[0], tip, line, wanted or Filter())


def _note_what_is_left_out(ledger: LocalLedger, state: State) -> None:
    status = ledger.command("status")
    waiting = len(list(uncommitted(ledger.home.spool, state)))
    if waiting:
        records = count(waiting, "record")
        ledger.progress.note(f"this leaves out {records} in the spool: see `{status}`")
    hub = backlog(ledger, state)
    if hub and (hub.unpushed or hub.fetched or hub.contact.stopped):
        ledger.progress.note(f"this copy is not level with its hub: see `{status}`")


def _place(ledger: LocalLedger, line: list[str], at: str) -> int:
    wanted = at.lower() if lookup.looks_like_id(at) else ledger.git.resolve(at)
    found = [index for index, oid in enumerate(line) if wanted and oid.startswith(wanted)]
    if len(found) != 1:
        raise Problem(f"--at {at!r} is not one commit of main. `git log --oneline` lists them.")
    return found[0]


def items_of(dossier: Dossier) -> Iterator[Item]:
    """Yield a subject's claims, or the subject itself if it has none and did not repeat."""
    for one in claims_on(dossier):
        yield Item(one.id, str(one.standing), one.record, dossier, one.record.evidence, one)
    found = unclaimed(dossier)
    if found:
        yield found


def unclaimed(dossier: Dossier) -> Item | None:
    """Return the subject as an item if it has no claim, and failed, differed or ran once."""
    if dossier.live_claims:
        return None
    standing = unrepeated(dossier)
    if not standing:
        key = lone_run(dossier)
        if key and any(waiting_of(dossier)):  # It is listed as waiting for another signer.
            return None
        return Item(dossier.subject, ONCE, dossier.runs[key], dossier, [key]) if key else None
    runs = dissent.counted_runs(dossier)
    return Item(dossier.subject, standing, next(iter(runs.values())), dossier, list(runs))


def tally(standings: Iterable[str]) -> dict[str, int]:
    """Return how often each standing occurs, with `certified` first."""
    counted = Counter(standings)
    return {str(name): counted[name] for name in (Standing.CERTIFIED, *STANDINGS) if counted[name]}
