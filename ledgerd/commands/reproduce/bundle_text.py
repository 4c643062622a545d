"""What `reproduce FILE` shows before it asks, and its answer."""

from collections.abc import Iterator

from msgspec import structs

from ledgerd.base.text import count, short
from ledgerd.commands.reproduce.bundle import Unpacked
from ledgerd.records import sshsig
from ledgerd.records.ids import plain
from ledgerd.render import differences, replay, runs
from ledgerd.render.lines import Line, green, red, warning_lines, yellow
from ledgerd.render.replay import ReproduceJson
from ledgerd.render.result import Json, Reply, reply_of


class BundleJson(Json):
    row: str
    root: str
    tip: str
    commits: int
    steps: list[ReproduceJson]


def preview_lines(done: Unpacked) -> Iterator[Line]:
    row, state = done.row, done.row.dossier.state
    yield green(f"verified: every rule holds in {count(done.commits, 'commit')}")
    yield f"  row    {short(row.id)}  {runs.claim_of(row.record)}, certified"
    yield f"  root   {done.root}"
    yield f"  tip    {state.commit}"
    for name in dict.fromkeys([row.record.signer, *(run.signer for run in row.evidence)]):
        yield f"  signer {name}  {sshsig.fingerprint(state.policy.signers[name].key)}"
    yield "Anyone can make a valid ledger, so get its root from its owner by another channel."
    yield from warning_lines(done.not_run)
    for number, (_, one) in enumerate(done.steps, 1):
        yield from ("", f"Step {number} of {len(done.steps)}")
        yield from replay.preview_lines(one, is_recorded=False)


def bundle_reply(done: Unpacked) -> Reply:
    every = [one for _, one in done.steps]
    said = [one.agrees for one in every]
    agrees = False if False in said else None if None in said else True
    steps = [*map(replay.reproduction_json, every)]
    last = next((step for step in steps if step.agrees is False), steps[-1])
    whole = structs.replace(
        last,
        agrees=agrees,
        missing=plain(done.missing),
        runs=[run for step in steps for run in step.runs],
        warnings=[*done.not_run, *(text for step in steps for text in step.warnings)],
    )
    about = BundleJson(done.row.id, done.root, done.row.dossier.state.commit, done.commits, steps)
    return reply_of({True: 0, False: 1, None: 2}[agrees], [whole, about], _lines(done, agrees))


def _lines(done: Unpacked, agrees: bool | None) -> Iterator[Line]:
    for step, one in (pair for pair in done.steps if pair[1].runs):
        yield from runs.trouble_lines(one.rebuilt.plan, one.runs)
        verdict = {True: "agrees", False: "differs", None: "is void"}[one.agrees]
        yield f"{runs.claim_of(step.run)}: {verdict}"
        yield from differences.group_lines(one.groups)
        yield from warning_lines(text for _, text in one.differences if not one.agrees)
    if agrees:
        steps = count(len(done.steps), "step")
        yield green(f"reproduced: row {short(done.row.id)}, in {steps}. Nothing was recorded.")
    elif agrees is False:
        yield red(f"not reproduced: row {short(done.row.id)}. Nothing was recorded.")
    elif missing := done.missing:
        yield yellow(f"the bundle has not got {count(len(missing), 'input')}")
        yield from (f"  {i.name}  {count(i.size, 'byte')}  {i.sha256}" for i in missing)
        yield "next: get them from its sender, and say where they are with --search PATH"
    elif done.has_run:
        yield runs.NO_VERDICT
    else:
        yield replay.nothing_run(bool(done.obstacles))
