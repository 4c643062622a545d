"""A walker for people: it asks a viewer about the bytes that no decoder gives a meaning."""

from contextlib import suppress

from ledgerd.base.errors import Problem
from ledgerd.base.text import listed
from ledgerd.explain.causes import causes_of
from ledgerd.explain.difference import LeafOrigin, Path
from ledgerd.explain.viewers import GZIP, VIEWERS, Viewer, debug, gzip
from ledgerd.explain.walk import Walker
from ledgerd.formats.masked_file import Closed, MaskedFile, Opened
from ledgerd.formats.nodes import MissingExtra, Node, Undecodable
from ledgerd.formats.sets import Budget
from ledgerd.store.blob import Blob

MOST_VIEWED = 10
"""Pairs of files for which a process is started, since a jar may have thousands of classes."""
_UNKNOWN = "compared by bytes: ledgerd has no decoder or viewer for this format"


class ViewingWalker(Walker):
    def __init__(self) -> None:
        super().__init__()
        self._viewed = 0

    def _opened(self, path: Path, *files: MaskedFile) -> tuple[Opened, Opened]:
        before, sides = len(self.found), super()._opened(path, *files)
        assert self._origin
        if self._origin.format not in ("bytes", "text") or len(self.found) == before:
            return sides
        blobs = [side.blob or file.blob() for side, file in zip(sides, files, strict=True)]
        viewer = next((one for one in VIEWERS if all(map(one.fits, blobs))), None)
        # A difference that the bytes explain is left to them, since a mask can then be offered.
        causes = (cause for found in self.found[before:] for cause in causes_of(found))
        if viewer and not any(cause.may_be_state for cause in causes):
            return sides
        is_known = viewer and self._view(viewer, path, files[0], blobs, before)
        if not (is_known or path or files[0].choice == "bytes") and sides[0].blob:
            is_plain = sides[0].decoder.endswith(("bytes", "(it is binary)"))
            self.notes[_UNKNOWN if is_plain else f"read as {sides[0].decoder}"] = None
        return sides

    def trees(self, path: Path, a: Node | None, b: Node | None) -> None:
        # A linker compresses a section only where that makes it smaller.
        is_elf = self._origin and self._origin.format == "elf"
        if is_elf and a and b and {a.base, b.base} == {"array", "file"}:
            with suppress(Undecodable):
                x, y = map(_unpacked, (a, b))
                a, b = (a, b) if x == y else (x, y)
        super().trees(path, a, b)

    def _view(
        self, viewer: Viewer, path: Path, file: MaskedFile, blobs: list[Blob], before: int
    ) -> bool:
        """Put what the viewer finds in place of the ranges. Return whether it is of that format."""
        self._viewed += bool(viewer.library)
        if viewer.library and self._viewed > MOST_VIEWED:
            return self._left_as_bytes(viewer, f"only the first {MOST_VIEWED} files are viewed")
        assert self._origin
        ranges, bare = self.found[before:], file.unmasked()
        try:
            budgets = [Budget(blob.size, bare.masks.decoders.limits) for blob in blobs]
            a, b = (
                bare.masked(viewer.tree(blob, budget), budget)
                for blob, budget in zip(blobs, budgets, strict=True)
            )
            del self.found[before:]
            outer = self._origin.outer
            self._origin = LeafOrigin(file, len(path), viewer.name, None, outer, is_viewed=True)
            self.trees(path, a, b)
        except (Undecodable, Problem) as error:
            self.found[before:] = ranges
            is_worth_saying = viewer.is_sure or isinstance(error, MissingExtra)
            return is_worth_saying and self._left_as_bytes(viewer, str(error))
        if len(self.found) == before:
            self.found += ranges
            return self._left_as_bytes(viewer, "all that the viewer shows is the same")
        if viewer.library:
            said = (
                f"viewed as {viewer.name}, to explain the bytes: no mask or tolerance sees inside"
            )
            self.notes[said] = None
        return True

    def _left_as_bytes(self, viewer: Viewer, why: str) -> bool:
        self.notes[f"{viewer.name} is shown as bytes: {why}"] = None
        return True

    def _layers(self, *files: MaskedFile) -> str:
        blobs = [file.blob() for file in files]
        if not all(map(GZIP.fits, blobs)):
            return ""
        with suppress(Undecodable):
            limits = files[0].masks.decoders.limits
            a, b = (dict(GZIP.tree(one, Budget(one.size, limits)).children) for one in blobs)
            layers = [key for key in a if a[key] != b[key]]
            if gzip.CONTENTS in layers:  # The stream follows from it.
                layers.remove(gzip.DEFLATE)
            hashed = (gzip.DEFLATE, gzip.CONTENTS)
            values = {key: f" ({a[key].text} against {b[key].text})" for key in layers}
            return listed([key + ("" if key in hashed else values[key]) for key in layers], 8)
        return ""


def _unpacked(section: Node) -> Node:
    if not isinstance(section.children, Closed):
        return section
    blob, limits = section.children.blob(), section.children.file.masks.decoders.limits
    return debug.as_table(blob, Budget(blob.size, limits))
