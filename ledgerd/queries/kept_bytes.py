"""Which kept bytes a run has, which must last, and which must stay on this host.

Those that hold a `pass_env` value go to no bucket, bundle or site.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from ledgerd.base import secrets
from ledgerd.formats import parts, secret_search
from ledgerd.formats.parts import TREES
from ledgerd.records.ids import sha256
from ledgerd.records.model import SECRET_IN, Output, Run
from ledgerd.rules import dissent
from ledgerd.rules.state import Dossier
from ledgerd.runner import environment
from ledgerd.runner.run_record import why_unjudged
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept, NotKept


def worth_sharing(dossier: Dossier) -> set[str]:
    """Return the runs that dissent or are dissented from, first evidence, and references."""
    runs = dossier.runs
    keys = {key for key, run in runs.items() if run.end == "failed"}
    keys |= {row.evidence[0] for row in dossier.rows.values()}
    near = {run.masks: key for key, run in reversed(runs.items()) if run.mask_set.reference}
    keys.update(near.values())
    for row in dossier.rows.values():
        said = dissent.verdicts(dossier, row.masks, row.outcome)
        keys |= {key for key in said if said[key] is not dissent.Verdict.AGREES}
    complete = {key: (run.masks, run.outcome) for key, run in runs.items() if run.outcome}
    if not dossier.live_rows and len(set(complete.values())) > 1:
        keys |= complete.keys()
    return keys


def worth_keeping(dossier: Dossier) -> set[str]:
    """Return the runs worth sharing, and those that are unjudged or rejudged."""
    runs = dossier.runs
    keys = worth_sharing(dossier) | {key for key, run in runs.items() if why_unjudged(run)}
    return keys | {record.run for record in dossier.rejudgements.values()}


def listings(dossier: Dossier) -> set[str]:
    """Return the listings of its traces. Without one, a host cannot value that trace's rest."""
    traces = (run.trace for run in dossier.runs.values() if run.end != "void")
    return {trace.listing for trace in traces if trace and trace.listing}


def may_be_cited_first(dossier: Dossier) -> set[str]:
    """Return the runs that could be the first evidence of a row that another host makes."""
    runs = reversed(dossier.runs.items())
    firsts = {(run.route, run.masks, run.outcome, run.signer): key for key, run in runs}
    return {key for key in firsts.values() if dossier.runs[key].outcome}


def for_others(run: Run, kept: Kept) -> Iterator[str]:
    """Yield the digests to share: logs, outputs, and only the inputs that it is judged by."""
    yield from run.logs.values()
    yield from of_outputs(run.files.values(), kept)
    judged_by = {rule.input for rule in run.mask_set.against.values()}
    for item in run.definition.inputs:
        staged = run.staged.get(item.name)
        if item.name in judged_by or (staged and staged.param in judged_by):
            yield item.sha256


def of_run(run: Run, kept: Kept) -> Iterator[str]:
    """Yield the digest of all that may be kept of a run."""
    yield from run.logs.values()
    yield from filter(None, [run.trace and run.trace.listing])
    yield from (item.sha256 for item in run.definition.inputs)
    yield from of_outputs(run.files.values(), kept)


def of_outputs(outputs: Iterable[Output], kept: Kept) -> Iterator[str]:
    """Yield the digests of these outputs, of their members, and of what decoders printed."""
    for output in outputs:
        yield from (output.raw, *output.sidecars.values(), output.decoded or "")
        with suppress(NotKept):
            if output.type in TREES:
                yield from (m.sha256 for m in parts.parse_manifest(kept.fetch(output.raw).read()))
        with suppress(NotKept):
            if output.decoded:
                from ledgerd.formats.masked_file import printed_index  # It imports the decoders.

                yield from (e.get("json", "") for e in printed_index(output, kept.fetch).values())


class PrivateBytes(Struct):
    digests: set[str] = set()
    """By what the records say."""
    values: set[bytes] = set()
    """The caller's, for bytes that no run has searched."""

    def is_in(self, blob: Blob) -> bool:
        return secret_search.holds(blob, self.values)

    def __or__(self, other: "PrivateBytes") -> "PrivateBytes":
        return PrivateBytes(self.digests | other.digests, self.values | other.values)


def private_in(dossier: Dossier, kept: Kept) -> PrivateBytes:
    """Return a subject's private bytes. A run not searched for its secret may have written it."""
    found, doubtful, clean, unsearched = set(), set(), set(), set()
    for run in dossier.runs.values():
        passed = _passed_to(run)
        if not (passed or run.private):
            continue
        found |= _digests(run, run.private, kept)
        if SECRET_IN in run.conditions:
            clean |= _digests(run, {*run.files, *run.logs} - run.private.keys(), kept)
            continue
        unsearched.update(passed)
        if any(map(_may_be_secret, passed)):
            doubtful |= _digests(run, [*run.files, *run.logs], kept)
    values = secret_search.spellings(one.value for one in secrets.of_variables(unsearched))
    return PrivateBytes((found | (doubtful - clean)) - {sha256(b"")}, values)


def variables_in(run: Run, output: str) -> list[str]:
    """Return the variables whose values this output holds, or may hold."""
    if SECRET_IN in run.conditions:
        return run.private.get(output, "").split()
    return [*filter(_may_be_secret, _passed_to(run))]


def _may_be_secret(name: str) -> bool:
    """Return False only for a plain variable that is harmless, or can be searched for here."""
    return secrets.is_secret_name(name) or not (
        name in os.environ or environment.is_influential(name)
    )


def _passed_to(run: Run) -> list[str]:
    return str(run.conditions.get("passed", "")).split()


def _digests(run: Run, names: Iterable[str], kept: Kept) -> set[str]:
    wanted = set(names)
    outputs = (output for name, output in run.files.items() if name in wanted)
    logs = {digest for name, digest in run.logs.items() if name in wanted}
    return {*of_outputs(outputs, kept), *logs} - {""}


class PublicKept(Kept):
    """A store in which the private bytes seem not to be kept."""

    def __init__(self, kept: Kept, private: PrivateBytes) -> None:
        super().__init__(kept.own, kept.shared, kept.hold)
        self._kept, self._private = kept, private

    def prefetch(self, digests: Iterable[str]) -> None:
        self._kept.prefetch(digests)

    def _find(self, digest: str) -> Blob | None:
        if digest in self._private.digests:
            return None
        try:
            blob = self._kept.fetch(digest)
        except NotKept:
            return None
        return None if self._private.is_in(blob) else blob
