"""Why the user's own run differs from a clean one, and whose files the checkout has."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Literal

from ledgerd.base.text import listed
from ledgerd.formats import parts
from ledgerd.formats.parts import Member
from ledgerd.learning import products
from ledgerd.learning.usage import Usage
from ledgerd.project import known_tools
from ledgerd.records.model import Run
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept, NotKept
from ledgerd.system import CAN_TRACE, files

OwnResult = Literal["certified", "folder", "differs"]

HOLDS_FOLDER, SKIPPED_WORK = "its product holds its folder's path", "it built on earlier work"
HOME_UNSEEN = "what it wrote in your home cannot be seen without a tracer"
_MOST_SEARCHED = 2000


def own_folders(use: Usage) -> list[str]:
    return [str(use.top), use.home]


def holds_own_path(use: Usage, own: Run, kept: Kept) -> list[str]:
    """Return products that hold the path of its folder or home: its own, or earlier ones."""
    made = products.products_of(own, kept, own.mask_set).values()
    found = products.holding_path(made, kept, own_folders(use))
    for name in [] if found else earlier_files(use)[:_MOST_SEARCHED]:
        with suppress(OSError):
            if products.holds_path(name, Blob.of(use.path_of(name)), own_folders(use)):
                return [name]
    return found


def earlier_files(use: Usage) -> list[str]:
    """Return the untracked files that it only looked at, as make does with what is up to date."""
    looked = (name for name in use.looked - use.written if not name.startswith("~/"))
    return sorted(name for name in looked if use.is_loose(name))


class Comparison:
    """The user's own run beside a clean one. Both are complete, and under the same masks."""

    def __init__(
        self, use: Usage, own: Run, clean: Run, kept: Kept, sizes: Mapping[str, int]
    ) -> None:
        """`sizes` are those of the files that were in the project before."""
        self._use, self._own, self._clean, self._kept, self._sizes = use, own, clean, kept, sizes
        self._ours, self._theirs = (
            products.products_of(r, kept, clean.mask_set) for r in (own, clean)
        )
        self._made = products.files_of(clean, kept).keys()
        self.agrees = own.outcome == clean.outcome

    @cached_property
    def leaned_on(self) -> list[str]:
        """The earlier products and the caches that the user's run read."""
        use = self._use
        earlier = (
            name for name in (use.opened & self._made) - use.tracked if known_tools.is_product(name)
        )
        return sorted({*earlier, *use.caches})

    @cached_property
    def only_it_read(self) -> list[str]:
        use = self._use
        return sorted({*self.leaned_on, *filter(use.is_loose, use.opened - use.written)})

    @cached_property
    def _added_to(self) -> set[str]:
        """The files that were there before, and to which it seems to have appended."""
        own, theirs = (products.files_of(run, self._kept) for run in (self._own, self._clean))
        sizes = ((name, one.size, self._sizes.get(name, 0)) for name, one in own.items())
        return {n for n, now, was in sizes if n in theirs and 0 < was < now > 1.3 * theirs[n].size}

    @property
    def excuse(self) -> str | None:
        """Why the user's run is void, and no dissent, although it differs."""
        use, pairs = self._use, ((one, self._theirs.get(name)) for name, one in self._ours.items())
        differing = [one for one, other in pairs if not products.is_alike(one, other)]
        differing = [one for one in differing if one.path not in self._added_to]
        if self._clean.definition.workdir == "fixed":
            holding = products.holding_path(differing, self._kept, own_folders(use))
            if holding and not self._has_other_text(differing, holding):
                return f"{HOLDS_FOLDER}: {listed(holding, 2)}"
        skipped = [one.path for name, one in self._theirs.items() if name not in self._ours]
        home = self._clean.outputs.get("home")
        is_unseen = home and home.size and not (CAN_TRACE or differing)
        prints_alike = self._agrees_in("stdout") and self._agrees_in("stderr")
        if is_unseen and prints_alike and all(name.startswith("~/") for name in skipped):
            return HOME_UNSEEN
        there = use.looked | use.opened
        has_skipped = skipped and not there.isdisjoint(self._made)
        earlier = [*(skipped if has_skipped else ()), *self.leaned_on, *sorted(self._added_to)]
        # Python warns of a module only while it has no bytecode for it.
        if use.reads_bytecode and self._agrees_in("stdout"):
            earlier.append("Python's bytecode")
        downloads = use.written | {name for name in use.opened if name.startswith("~/.cache/")}
        if use.is_online and any(map(use.store_of, downloads)):
            earlier.append("a download")
        is_sound = earlier and not differing and (has_skipped or not skipped)
        return f"{SKIPPED_WORK}: {listed([*dict.fromkeys(earlier)], 2)}" if is_sound else None

    def _has_other_text(self, differing: list[Member], holding: list[str]) -> bool:
        """Whether a text differs in a way that neither a path nor a hash of one would explain."""
        paths = {one.path for one in differing} - {*holding}
        for name, ours in self._ours.items():
            theirs = self._theirs.get(name)
            if theirs and ours.path in paths:
                with suppress(NotKept):
                    is_text = b"\0" not in self._kept.fetch(ours.sha256).read(0, 8192)
                    if is_text and ours.size != theirs.size:
                        return True
        return False

    def _agrees_in(self, output: str) -> bool:
        return (
            len({r.outputs[output].digest for r in (self._own, self._clean) if output in r.outputs})
            < 2
        )

    def own_result(self) -> tuple[OwnResult, list[str]]:
        """Say whether the user's files are the clean run's, and name those that are not."""
        unlike = [] if self.agrees else [*filter(None, map(self._if_unlike, self._theirs))]
        blobs = {
            name: Blob.of(path) for name in unlike if (path := self._use.path_of(name)).is_file()
        }
        folders = own_folders(self._use)
        holding = [name for name, blob in blobs.items() if products.holds_path(name, blob, folders)]
        # A program may hold only a hash of the path, as in its build ID.
        binary = [name for name, blob in blobs.items() if holding and b"\0" in blob.read(0, 8192)]
        others = sorted({*unlike} - {*holding, *binary})
        if self._clean.definition.workdir == "fixed" and not self._is_all_there:
            holding += products.holding_path(self._ours.values(), self._kept, folders)
            others = [name for name in others if name in blobs or not holding]
        return (
            ("differs", others) if others else ("folder", holding) if unlike else ("certified", [])
        )

    @property
    def _is_all_there(self) -> bool:
        """False if a name differs, as one that is made from the folder's path does."""
        return self._ours.keys() <= self._theirs.keys()

    def _if_unlike(self, name: str) -> str | None:
        theirs = self._theirs[name]
        ours: Member | None = self._ours.get(name)
        with suppress(files.BadFile):
            found = files.look(self._use.path_of(theirs.path), name, follow=False)
            ours = ours or parts.member_for(found, theirs.path)
        return None if products.is_alike(ours, theirs) else (ours or theirs).path
