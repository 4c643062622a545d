from collections import Counter

from ledgerd.base.text import count
from ledgerd.cli import options
from ledgerd.report.lines import Line, green
from ledgerd.report.parts.names import tally_text
from ledgerd.report.refusals import RefusalJson, coloured_refusal
from ledgerd.report.reply import Json, Reply
from ledgerd.workflows.inspecting.verify import verify


class DeepJson(Json):
    recomputed: int
    not_kept: int
    timed_out: int


class VerifyJson(Json):
    ok: bool
    commits: int
    refusal: RefusalJson | None
    root: str | None
    tip: str | None
    standings: dict[str, int]
    deep: DeepJson | None


@options.value("--root COMMIT", "Require this first commit.")
@options.value("--extends COMMIT", "Require that main still holds this commit.")
@options.flag("--deep", "Also recompute outcomes from the bytes kept here.")
def command(root: str | None, extends: str | None, deep: bool) -> Reply:
    """Replay every rule over the whole history, in any clone.

    Example: ledgerd verify --ledger audit-clone --root 1f0c2d9
    """
    done = verify(options.session(), root, extends, deep)
    tally = Counter(done.standings.pop("rows", []))
    ends = {"root": done.root or None, "tip": done.tip or None}
    depth = done.deep if deep else None
    data = VerifyJson.of(
        done,
        ok=not done.refusal,
        standings=tally,
        deep=depth,
        **ends,
    )
    if done.refusal:
        return Reply(1, data, coloured_refusal(done.refusal))
    lines: list[Line] = [
        green(f"verified: every rule holds in {count(done.commits, 'commit')}"),
        f"  root: {done.root}",
        f"  tip:  {done.tip}",
        f"  rows: {tally_text(tally) or 'none'}",
    ]
    others = {noun: Counter(found) for noun, found in done.standings.items() if found}
    lines += [f"  {noun}: {tally_text(counts)}" for noun, counts in others.items()]
    if deep:
        recomputed = count(done.deep.recomputed, "outcome")
        lines += [
            f"  deep: {recomputed} recomputed; {done.deep.not_kept} not kept here, so unchecked"
        ]
        if slow := done.deep.timed_out:
            lines += [f"  deep: {slow} checked only in part, since a pattern ran out of time"]
    return Reply(0, data, lines)
