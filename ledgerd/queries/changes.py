"""Whether what ran for a subject is still what this host has. That is never a standing."""

import json
import os
from contextlib import suppress

from ledgerd.base.errors import Problem
from ledgerd.base.text import listed, short
from ledgerd.ledger import LocalLedger
from ledgerd.project import params
from ledgerd.records.ids import bounded
from ledgerd.records.model import Run
from ledgerd.repo.hub import Hub
from ledgerd.rules.state import Dossier
from ledgerd.runner import environment, trace_listing
from ledgerd.runner.plan import Plan
from ledgerd.runner.recorded import tools_of
from ledgerd.runner.run_record import hash_program
from ledgerd.runner.trace_listing import GONE, Stale, changes_since
from ledgerd.store.kept import NotKept


class ListingLost(Problem):
    """This host traced the subject, and cannot read what that run used."""


def own_traces(ledger: LocalLedger, dossier: Dossier) -> dict[str, Run]:
    """This host's traced runs that count and whose listings it still has, oldest first."""
    made = _made_here(ledger, dossier).items()
    return {key: run for key, run in made if ledger.home.kept.has(_listing_of(run))}


def _listing_of(run: Run) -> str:
    return (run.trace and run.trace.listing) or ""


def _made_here(ledger: LocalLedger, dossier: Dossier) -> dict[str, Run]:
    every = dossier.runs.items()
    traced = {
        k: r for k, r in every if _listing_of(r) and r.end != "void" and k not in dossier.aside
    }
    name = None
    with suppress(Problem):
        name = ledger.home.host().name if traced else None

    def is_ours(run: Run) -> bool:
        if run.signer == name:
            return True
        # With a hub, another signer on this machine may have a copy of the ledger of their own.
        is_this_copy = ledger.home.kept.has(_listing_of(run)) or not Hub(ledger.git).url
        return run.conditions.get("host") == os.uname().nodename and is_this_copy

    return {key: run for key, run in traced.items() if is_ours(run)}


def stale(ledger: LocalLedger, plan: Plan, dossier: Dossier, agreeing: list[str]) -> list[Stale]:
    """`agreeing` are the runs that gave the outcome in question. Raises ListingLost."""
    procedure = plan.procedure
    env = environment.for_run(procedure, plan.values, procedure.root)
    found = _tools(plan, env, [dossier.runs[key] for key in agreeing])
    traces = _made_here(ledger, dossier)
    own = [run for key, run in traces.items() if key in agreeing] or list(traces.values())
    # One that was made of another commit must not speak for this one.
    fitting = [
        run
        for run in own
        if run.trace and not trace_listing.changed_source_files(run.trace, procedure)
    ]
    if not own:
        return found
    kept = ledger.home.kept
    try:
        whole = trace_listing.parse_listing(kept.fetch(_listing_of((fitting or own)[-1])).read())
    except (NotKept, OSError):
        raise ListingLost(
            f"the list of what its trace read is not in {kept.shared or kept.own}, so nothing "
            "shows that those files are as they were. Bring that folder back, or certify it with "
            "--again, which traces it anew"
        ) from None
    return [
        *found,
        *changes_since(
            whole, trace_listing.Places(procedure.root, procedure.origin.commit_folder), env["PATH"]
        ),
    ]


def _tools(plan: Plan, env: dict[str, str], runs: list[Run]) -> list[Stale]:
    found = []
    for tool in plan.procedure.tools:
        known = [digest for run in runs if (digest := tools_of(run).get(bounded(tool, 200)))]
        now = hash_program(params.fill(tool, plan.values), plan.procedure.root, env)
        if known and now not in known:
            found.append(Stale(tool, short(known[-1]), short(now) or GONE))
    return found


def described(found: list[Stale]) -> str:
    return listed([f"{one.name} {one.was} \u2192 {one.now}" for one in found])


def ways_on(found: list[Stale], again: str) -> str:
    packages = [one.name for one in found if one.name.startswith("python:")]
    how = f"packages = {json.dumps(packages[:5])}" if packages else "in inputs or versions"
    return (
        f"declare what changed ({how}), which starts a new subject, or run `{again}`, which tests "
        "the row against it"
    )
