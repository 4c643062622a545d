"""Whether a row made a file: these bytes, under this name."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ledgerd.base.errors import Problem, Reason, ReasonKind
from ledgerd.base.text import listed, short
from ledgerd.formats import parts
from ledgerd.ledger import LocalLedger
from ledgerd.queries.claims import RowStatus
from ledgerd.queries.operands import Operands
from ledgerd.records.model import Output, Run
from ledgerd.rules.dissent import is_trusted
from ledgerd.store.kept import Kept, NotKept

_REMAKE = "make it with `ledgerd certify`, and take the file that `ledgerd get` writes"


class Artifact(NamedTuple):
    """A file or a folder that is about to be published. Its name has no folders."""

    name: str
    sha256: str
    size: int


def read(ledger: LocalLedger, path: str) -> Artifact:
    """Hash a file or a folder. Raise Problem if there is none."""
    if not os.path.lexists(path):
        raise Problem(f"there is no file {path!r}")
    (found,) = Operands(ledger).read(path).outputs.values()
    return Artifact(os.path.basename(os.path.abspath(path)), found.raw, found.size)


def files_in(output: Output, kept: Kept) -> dict[str, str]:
    """Return the hash of each known file of a folder or a glob, by its path in that output.

    That is all of them if its manifest is kept, and else those that the record names.
    """
    with suppress(NotKept):
        members = parts.parse_manifest(kept.fetch(output.raw).read())
        return {one.path: one.sha256 for one in members if one.kind in ("file", "exec")}
    return output.members


class Search:
    """Finds where runs wrote some bytes. It reads each folder's manifest once."""

    def __init__(self, sha256: str, kept: Kept) -> None:
        self._sha256, self._kept = sha256, kept
        self._inside: dict[str, list[str]] = {}

    def places(self, run: Run) -> Iterator[tuple[str, str | None]]:
        """Yield each output with these bytes, and any path inside it."""
        for name, out in run.files.items():
            if out.has_bytes and out.raw == self._sha256:
                yield name, None
            elif out.type in parts.TREES:
                if out.raw not in self._inside:
                    every = files_in(out, self._kept).items()
                    self._inside[out.raw] = [path for path, one in every if one == self._sha256]
                yield from ((name, path) for path in self._inside[out.raw])

    def names(self, row: RowStatus) -> set[str]:
        """Return the names under which a row's evidence wrote them. A stream has its output's."""
        dossier = row.dossier
        # The evidence of a row that does not hold counts, so that the row can give its reason.
        cited = (k for k in row.record.evidence if is_trusted(dossier, k) or not row.standing.holds)
        return {
            posixpath.basename(member or run.files[output].path or output)
            for run in map(dossier.runs.__getitem__, cited)
            for output, member in self.places(run)
            if run.files[output].type != "signal"
        }


def makers(
    ledger: LocalLedger, artifact: Artifact, rows: Sequence[RowStatus]
) -> list[RowStatus] | Reason:
    """Return those of the rows whose evidence made the artifact, or else why none did.

    Whether such a row may be relied on is the caller's question.
    """

    def no(message: str, step: str) -> Reason:
        return Reason(ReasonKind.FILES, message, step)

    if not artifact.size:  # Any row's empty output would match.
        return no("it is empty, as a build that broke may leave it", _REMAKE)
    search = Search(artifact.sha256, ledger.home.kept)
    found = [row for row in rows if artifact.name in search.names(row)]
    if found:
        return found
    holding = [row for row in rows if row.standing.holds]
    names = sorted({name for row in holding for name in search.names(row)})
    if names:
        message = f"these bytes were made as {listed(names)}, and not as {artifact.name}"
        return no(message, f"check that it is the right file, and call it {names[0]}")
    message = "the evidence of no certified row made these bytes"
    for row in holding:
        for output, _ in (at for k in row.member_of for at in search.places(row.dossier.runs[k])):
            get = ledger.paths.command("get", f"{short(row.id)}:{output}", "-o", "FILE")
            step = f"`{get}` writes that row's own, which these agree with only under its masks"
            return no(message, step)
    return Reason(ReasonKind.NO_ROW, message, _REMAKE)
