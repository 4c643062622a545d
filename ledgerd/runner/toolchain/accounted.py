"""The paths that are no toolchain, since the subject, the source or ledgerd accounts for them."""

import os
import re
from functools import cached_property

from ledgerd.project.config import FILE_NAME
from ledgerd.project.procedure import path_patterns
from ledgerd.project.source_repo import SUBMODULE, SourceRepo
from ledgerd.runner.inputs import is_private
from ledgerd.runner.plan import Plan
from ledgerd.system import files
from ledgerd.system.files import above, is_inside


class Accounted:
    """Its paths are absolute, with no link on the way. Git is asked only when that matters."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._export = plan, plan.procedure.origin.commit_folder
        self._roots = {f"{plan.procedure.root}/", f"{plan.procedure.project}/"}
        self._outputs = path_patterns(*plan.outputs.values())

    def is_tracked(self, path: str) -> bool:
        """Whether Git tracks this file, or any in this folder."""
        export = self._export
        if export and is_inside(path, str(export.top)):
            name, entries = export.name_of(path) or "", export.commit.entries
            holders = (entries[one].mode for one in above(name) if one in entries)
            return name in entries or (SUBMODULE in holders and not export.is_borrowed(name))
        return path.startswith(self._checkout) and path[len(self._checkout) :] in self._tracked

    def is_input(self, path: str) -> bool:
        return path in self._inputs

    def is_output(self, path: str, wholly: bool = False) -> bool:
        """Whether a path in the project is in an output or, unless `wholly`, holds one."""
        name = self._name_of(path)
        if not name:
            return False
        holds_one = not wholly and any(one.startswith(f"{name}/") for one in self._outputs)
        return holds_one or any(files.matches(n, one) for n in above(name) for one in self._outputs)

    def is_ledgerds(self, path: str) -> bool:
        export = self._export
        is_beside = export and is_inside(path, str(export.top.parent)) and not export.name_of(path)
        return bool(is_beside or self._ledgerds.match(path))

    def is_unlisted(self, path: str) -> bool:
        """Whether a folder's listing leaves this path out, whether or not Git tracks it."""
        name = os.path.basename(path)
        if is_private(name) or name.endswith(".pyc") or self._name_of(path) == FILE_NAME:
            return True
        return self.is_input(path) or self.is_output(path) or self.is_ledgerds(path)

    def is_in_project(self, path: str) -> bool:
        """Whether it is in the project or in its repository."""
        return f"{path}/".startswith((*self._roots, self._checkout)) or bool(
            self._export and self._export.name_of(path)
        )

    def _name_of(self, path: str) -> str:
        return next((path[len(root) :] for root in self._roots if path.startswith(root)), "")

    @cached_property
    def _repository(self) -> SourceRepo | None:
        export = self._export
        return export.repository if export else SourceRepo.checkout_at(self._plan.procedure.root)

    @cached_property
    def _checkout(self) -> str:
        """With a slash at its end. No path starts with it if there is none."""
        return f"{self._repository.work_tree}/" if self._repository else "\0"

    @cached_property
    def _tracked(self) -> set[str]:
        names = self._repository.tracked if self._repository else {}
        folders = {name.rpartition("/")[0] for name in names} - {""}
        return {*names, *(one for folder in folders for one in above(folder))}

    @cached_property
    def _inputs(self) -> set[str]:
        places = {found.where for found in self._plan.input_files.values()}
        real = {one: os.path.realpath(one) for one in {*map(os.path.dirname, places)}}
        within = {f"{real[folder]}/{name}" for folder, name in map(os.path.split, places)}
        return within | {os.path.realpath(one) for one in within if os.path.islink(one)}

    @cached_property
    def _ledgerds(self) -> re.Pattern[str]:
        own = [os.path.realpath(path) for path in self._plan.secrets]
        # A project may lie in a folder that holds keys too.
        own = [one for one in own if not any(is_inside(root, one) for root in self._roots)]
        own += [f"{root}{name}" for root in self._roots for name in (FILE_NAME, ".ledger")]
        return re.compile(f"({'|'.join(map(re.escape, own))})(/|$)")
