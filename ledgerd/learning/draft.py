"""A procedure while it is being learnt."""

import glob
import os
import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from ledgerd.base.errors import Problem
from ledgerd.learning import needs, variables
from ledgerd.learning.usage import Usage
from ledgerd.project import known_tools, params
from ledgerd.project.config import Declaration, read_procedure
from ledgerd.project.procedure import ConfigTable, Procedure, Value
from ledgerd.project.source_repo import SourceRepo
from ledgerd.records.model import as_list
from ledgerd.system import files
from ledgerd.system.files import above, is_inside


class Wishes(Struct, frozen=True, kw_only=True):
    """What the user says beside the command."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    env: Sequence[str] = ()
    trusts: Mapping[str, str] = {}
    not_secret: Sequence[str] = ()


class Draft(Struct, kw_only=True):
    name: str
    file: Path
    run: Value
    wishes: Wishes
    old: dict[str, Any] = {}
    """The keys that it has now, if it is learnt again."""
    checkout: bool = False
    excepted: list[str] = []
    git: bool = False
    is_fixed: bool = False
    stdin: str = ""
    given: set[str] = set()
    """The files that are inputs, beside any checkout."""
    inputs: list[needs.InputEntry] = []
    old_inputs: list[needs.InputEntry] = []
    empty: set[str] = set()
    reads: set[str] = set()
    variables: set[str] = set()
    """The names of the caller's that it declares."""
    settings: dict[str, str] = {}
    """What `env` has beside those."""
    masks: dict[str, Any] = {}

    @property
    def root(self) -> Path:
        return self.file.parent.resolve()

    def procedure(self) -> Procedure:
        """Return it as ledgerd.toml would give it. Raise Problem for a fault."""
        table = ConfigTable(self.keys(), self.file, ("procedures", self.name))
        return read_procedure(self.name, Declaration(table, self.root))

    def keys(self) -> dict[str, Any]:
        old, wishes = self.old, self.wishes
        not_secret = [*dict.fromkeys([*as_list(old.get("not_secret", [])), *wishes.not_secret])]
        env, passed = variables.declared(self.variables, self.root, not_secret)
        pinned = {
            k: v for k, v in old.get("env", {}).items() if known_tools.is_variable("pinned", k)
        }
        env = env | pinned | self.settings
        wished, reads = self._wished()
        inputs: list[Any] = []
        empty = [{"path": name, "empty": True} for name in sorted(self.empty)]
        for one in (*self.old_inputs, *wished, *self.inputs, *empty):
            inputs += [] if one in inputs else [one]
        reads |= {*self.reads, *as_list(old.get("reads", []))}
        learnt = {
            "run": self.run,
            "route": old.get("route", "fresh"),
            "checkout": self.checkout,
            "except": self.excepted if self.checkout else [],
            "git": self.git and self.checkout,
            "inputs": inputs,
            "stdin": self.stdin or old.get("stdin", ""),
            "outputs": self._outputs(),
            "workdir": "fixed" if self.is_fixed or old.get("workdir") == "fixed" else "",
            "reads": sorted(one for one in reads if reads.isdisjoint(above(one)[:-1])),
            "env": dict(sorted(env.items())),
            "pass_env": sorted({*passed, *as_list(old.get("pass_env", []))} - env.keys()),
            "not_secret": not_secret,
            "trusts": {**old.get("trusts", {}), **wishes.trusts},
            "masks": self.masks | old.get("masks", {}),
        }
        kept = {key: value for key, value in old.items() if key not in learnt}
        return {key: value for key, value in learnt.items() if value} | kept

    def _wished(self) -> tuple[list[needs.InputEntry], set[str]]:
        """Return the inputs that the user has named, and those of them that are lent instead."""
        inputs: list[needs.InputEntry] = []
        reads = set()
        for text in self.wishes.inputs:
            name = self._name_of(text)
            is_store = (
                known_tools.find("stores", name) or (self.root / name / "pyvenv.cfg").exists()
            )
            if name.startswith(("~/", "/")) or is_store:
                reads.add(name)
            else:
                inputs.append(glob.escape(name) if (self.root / name).exists() else name)
        return inputs, reads

    def _name_of(self, text: str) -> str:
        name = files.with_slashes(variables.portable(os.path.normpath(text), self.root))
        name = name.replace(f"{{{params.RUN_HOME}}}", "~", 1)
        return posixpath.normpath(name.replace(f"{{{params.RUN_FOLDER}}}", ".", 1))

    def _outputs(self) -> object:
        old = self.old.get("outputs")
        if self.wishes.outputs:
            return [*map(self._name_of, self.wishes.outputs)]
        entries = old.values() if isinstance(old, dict) else ()
        is_tuned = any(isinstance(one, dict) and one.keys() - {"from", "path"} for one in entries)
        # Its masks and rules go by the names of its outputs.
        is_named = self.old.keys() & {"masks", "against", "relabel"}
        return old if is_tuned or is_named else "all"

    def keep_untracked_inputs(self, repo: SourceRepo | None) -> None:
        """Keep those of its old inputs that a checkout has not got. Any tracked are learnt anew."""
        old = self.old.get("inputs", [])
        paths = [one["path"] if isinstance(one, dict) else one for one in as_list(old)]
        top = repo.work_tree if repo and repo.tracked else None
        folders = {one for path in (repo.tracked if repo else ()) for one in above(path)}
        own = (
            p for p in paths if top and files.relative(self.root / p, top) not in {".", *folders}
        )
        there = {path for path in own if (self.root / path).exists()}
        self.old_inputs = [
            one for one, path in zip(as_list(old), paths, strict=True) if path in there
        ]

    def learn_from(self, use: Usage, lists_inputs: bool) -> None:
        """Take in all that the first run shows for certain."""
        words = as_list(self.run)
        self.git = use.reads_history
        self.checkout = self.checkout and (self.git or not lists_inputs)
        self.excepted = needs.overwritten(use)
        self.reads |= needs.stores(use, words)
        if "~/.cache/huggingface/hub" in self.reads and use.is_online:
            self.settings["HF_HUB_OFFLINE"] = "1"  # It has just fetched all that it needs.
        is_online = use.is_online and (bool(self.keys().get("trusts")) or not self.settings)
        self.variables |= {*variables.likely(use, words, is_online)}
        folders = variables.editable_folders(use)
        if folders:
            theirs = variables.declared({"PYTHONPATH"} & self.variables, self.root, ())[0]
            self.settings["PYTHONPATH"] = os.pathsep.join([*theirs.values(), *folders])
        self.lend_what_is_named(use)
        self.give(use, () if self.checkout else needs.sources(use))
        self.give_folders(use, even_if_sought=False)

    def lend_what_is_named(self, use: Usage) -> None:
        texts = [*as_list(self.run), *self.keys().get("env", {}).values()]
        self.reads |= needs.named_in_home(use, texts)

    def give(self, use: Usage, names: Iterable[str]) -> list[str]:
        """Give a clean run these files of the project or the home. Return those that are new."""
        new = sorted(name for name in names if not self._has(name))
        self.reads |= needs.as_reads(use, [name for name in new if name.startswith("~/")])
        self.given |= {name for name in new if not name.startswith("~/")}
        self.inputs = needs.as_inputs(use, self.given)
        return new

    def give_folders(self, use: Usage, even_if_sought: bool) -> list[str]:
        tracked = (n for n in use.tracked if self.checkout and not _is_in(n, self.excepted))
        found = needs.folders_written_into(use, {*tracked, *self.given}, even_if_sought)
        new = sorted(name for name in found - self.empty if not self._has(name))
        self.empty |= {*new}
        return new

    def lend_environments(self, use: Usage) -> list[str]:
        """Lend those of the project that PATH seemed to lead to. Return those that are new."""
        every = {use.store_of(name) for name in use.opened if not name.startswith("~/")}
        new = sorted(name for name in every if name and not self._has(name))
        self.reads |= {*new}
        return new

    def _has(self, name: str) -> bool:
        wished = map(self._name_of, self.wishes.inputs)
        return name in self.given or _is_in(name, [*self.reads, *wished])


def _is_in(name: str, folders: Collection[str]) -> bool:
    return any(is_inside(name, folder) for folder in folders)


def require_set(names: Iterable[str], among: Collection[str]) -> None:
    for name in (name for name in names if name not in among):
        raise Problem(f"--env {name}: it is not set. Set it, as in `{name}=VALUE ledgerd add ...`.")
