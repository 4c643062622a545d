"""Whether a traced run was fresh: it left nothing, and leaned on no earlier run or server.

`freshness_account` says what a run did. This judges that, from the record alone.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ledgerd.base.errors import Reason, ReasonKind
from ledgerd.base.text import listed
from ledgerd.project import trusts as trust_keys
from ledgerd.project.trusts import NETWORK, covers
from ledgerd.records.model import Run, Subject, Trace
from ledgerd.runner.freshness_account import IN_PLACE, account, folded
from ledgerd.system.files import overlap

__all__ = ["IN_PLACE", "Lapse", "account", "lapses", "needs_second_trace", "of_run", "of_runs"]

WHY = "your reason"
_MOST_SPELT_OUT = 3
_NAMED = (
    "the command names that place, so a product there is never compared, and it cannot be trusted. "
    "Send it to the run's own folder, by a relative path, and make it an output"
)


class Lapse(NamedTuple):
    """One way in which a run was not fresh."""

    message: str
    advice: str
    """How to make the run fresh."""
    keys: list[str]
    """What to add to `trusts` in place of that. Empty if it cannot be trusted."""
    accept: str = ""
    """How to trust every lapse of the run, ending in a whole line of ledgerd.toml."""

    @property
    def cure(self) -> str:
        return f"{self.advice}. Or {self.accept}" if self.keys else self.advice

    @property
    def reason(self) -> Reason:
        return Reason(ReasonKind.NOT_FRESH, f"a run was not fresh: {self.message}", self.cure)


def of_run(run: Run, trusts: Mapping[str, str]) -> list[Lapse]:
    """Return the lapses of a run. It has none unless it has a trace that looked for them."""
    return of_runs([run], trusts)


def of_runs(runs: Sequence[Run], trusts: Mapping[str, str]) -> list[Lapse]:
    """Return the lapses of several runs of one command, as one account with one cure."""
    traces = [run.trace for run in runs if run.trace and run.format > 2]
    if not traces:
        return []
    every = Trace(
        left=sorted({name for one in traces for name in one.left}),
        reused=sorted({name for one in traces for name in one.reused}),
        servers=sorted({name for one in traces for name in one.servers}),
        network=sorted({name for one in traces for name in one.network}),
    )
    return lapses(every, trusts, runs[0].definition)


def lapses(trace: Trace, trusts: Mapping[str, str], subject: Subject | None = None) -> list[Lapse]:
    """Return each way in which the run was not fresh, and that is not trusted.

    With its subject, no path that the command names is trusted, or offered in a cure.
    """
    named = trust_keys.named_paths(subject, subject.params) if subject else []
    found = list(_of_files(trace, trusts, named))
    servers = [name for name in trace.servers if not covers(trusts, name)]
    if servers:
        message = f"it reached a server on this host that it did not start: {listed(servers, 3)}"
        advice = "turn off the daemon or the cache that it asks, or have the command start its own"
        found.append(Lapse(message, advice, servers))
    if trace.network and NETWORK not in trusts:
        advice = "fetch what it needs beforehand, name that in `inputs` or `reads`, and run offline"
        found.append(Lapse(f"it used the network: {listed(trace.network, 3)}", advice, [NETWORK]))
    line = trust_keys.as_toml({**trusts, **{key: WHY for one in found for key in one.keys}})
    how = "make this its `trusts`" if trusts else "add this to the procedure"
    return [one._replace(accept=f"to accept that, {how}: {line}") for one in found]


def _of_files(trace: Trace, trusts: Mapping[str, str], named: list[str]) -> Iterator[Lapse]:
    def is_named(path: str) -> bool:
        return any(overlap(path, name) for name in named)

    def is_too_wide(folder: str) -> bool:
        is_shared = folder.strip("/").count("/") < 1 or folder in ("~/.cache", "/var/tmp")
        return is_shared or folder == "/dev/shm" or is_named(folder)

    left = [name for name in trace.left if not name.startswith(IN_PLACE)]
    for paths, message, advice in (
        (
            left,
            "it left files outside its folder, where the next run may find them",
            "send a product to the run's own folder. Turn a cache off, or put it in $TMPDIR",
        ),
        (
            trace.reused,
            "it used what an earlier run had left",
            "turn that cache off, or put it in $TMPDIR, so that each run does the work itself",
        ),
    ):
        products = [path for path in paths if is_named(path)]
        if products:
            yield Lapse(f"{message}: {listed(products, 3)}", _NAMED, [])
        others = [path for path in paths if not (is_named(path) or covers(trusts, path))]
        if others:
            keys = others if len(others) <= _MOST_SPELT_OUT else folded(others, 1, is_too_wide)
            yield Lapse(f"{message}: {listed(others, 3)}", advice, keys)


def needs_second_trace(traced: Iterable[Run]) -> bool:
    """Whether these traced runs of a subject, oldest first, may have left a cache unseen.

    In place, a run may leave files in the project. Only the next trace shows if they are read.
    """
    before: set[str] = set()
    is_open = False
    for run in traced:
        if run.trace and run.outcome:
            own = {name for name in run.trace.left if name.startswith(IN_PLACE)}
            is_open = bool(own) and not before
            before |= own
    return is_open
