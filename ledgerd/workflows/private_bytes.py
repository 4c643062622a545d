"""Which kept bytes hold a `pass_env` value, and so go to no bucket, bundle or site."""

import os
from collections.abc import Iterable

from msgspec import Struct

from ledgerd.base import secrets
from ledgerd.formats import secret_search
from ledgerd.records.ids import sha256
from ledgerd.records.model import SECRET_IN, Run
from ledgerd.rules.state import Dossier
from ledgerd.runner import environment
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept, NotKept
from ledgerd.workflows import needed_bytes


class Private(Struct):
    digests: set[str] = set()
    """By what the records say."""
    values: set[bytes] = set()
    """The caller's, for bytes that no run has searched."""

    def is_in(self, blob: Blob) -> bool:
        return secret_search.holds(blob, self.values)

    def __or__(self, other: "Private") -> "Private":
        return Private(self.digests | other.digests, self.values | other.values)


def of(dossier: Dossier, kept: Kept) -> Private:
    """A run that was passed a secret and never searched for it is taken to have written it."""
    found, doubtful, clean, unsearched = set(), set(), set(), set()
    for run in dossier.runs.values():
        if not (passed := _passed_to(run)) and not run.private:
            continue
        found |= _digests(run, run.private, kept)
        if SECRET_IN in run.conditions:
            clean |= _digests(run, {*run.files, *run.logs} - run.private.keys(), kept)
            continue
        unsearched.update(passed)
        if any(map(_may_be_secret, passed)):
            doubtful |= _digests(run, [*run.files, *run.logs], kept)
    values = secret_search.spellings(one.value for one in secrets.of_variables(unsearched))
    return Private((found | (doubtful - clean)) - {sha256(b"")}, values)


def variables_in(run: Run, output: str) -> list[str]:
    """Those whose values this output holds, or may."""
    if SECRET_IN in run.conditions:
        return run.private.get(output, "").split()
    return [*filter(_may_be_secret, _passed_to(run))]


def _may_be_secret(name: str) -> bool:
    """For a run that was not searched. A plain variable that is set here can be searched for."""
    return secrets.is_secret_name(name) or not (
        name in os.environ or environment.is_influential(name)
    )


def _passed_to(run: Run) -> list[str]:
    return str(run.conditions.get("passed", "")).split()


def _digests(run: Run, names: Iterable[str], kept: Kept) -> set[str]:
    wanted = set(names)
    outputs = (output for name, output in run.files.items() if name in wanted)
    logs = {digest for name, digest in run.logs.items() if name in wanted}
    return {*needed_bytes.of_outputs(outputs, kept), *logs} - {""}


class Public(Kept):
    """A store in which the private bytes seem not to be kept."""

    def __init__(self, kept: Kept, private: Private) -> None:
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
