"""Today's value of each name in a toolchain, for the runs of one plan on this host."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

from ledgerd.project import params
from ledgerd.records.model import ABSENT, as_list
from ledgerd.runner import environment, packages
from ledgerd.runner.plan import Plan
from ledgerd.runner.toolchain import listing
from ledgerd.runner.toolchain.accounted import Accounted
from ledgerd.runner.toolchain.listing import Listing
from ledgerd.runner.toolchain.memory import Memory, Worked
from ledgerd.runner.toolchain.programs import SearchPath, prefix_of
from ledgerd.runner.toolchain.states import UNREADABLE, States
from ledgerd.runner.toolchain.stores import Store, names_in
from ledgerd.runner.toolchain.stores.conda import CondaEnvironment
from ledgerd.runner.toolchain.stores.debian import Dpkg
from ledgerd.runner.toolchain.stores.python import Site, sites_of
from ledgerd.runner.toolchain.stores.unpacked import Crates, NodeModules, locked_crates
from ledgerd.runner.trace_listing import Places
from ledgerd.store.kept import Kept
from ledgerd.system import CAN_TRACE, HAS_MODES, files, machine, programs

IN = " in "
"""Between a package and its place, if that is not where the run would look first."""
_OWN_HOME = Path("/nonexistent/home")
_CODE = re.compile(
    r".*\.(so(\.\d[^/]*)?|node|a|h|hh|hpp|hxx|(?i:dll|exe)|py|js|lua|pl|rb|sh)", re.DOTALL
)
_PACKAGE = re.compile(r"(@\w[\w.~-]*/)?\w[\w.+~:@-]*", re.ASCII)


class Host:
    """It looks at each thing once, so make a new one after a run."""

    def __init__(self, plan: Plan, kept: Kept) -> None:
        self._plan, self._kept, procedure = plan, kept, plan.procedure
        self._is_capture = bool(procedure.steps)
        own = environment.for_run(procedure, plan.values, _OWN_HOME)
        self._env = dict(os.environ) if self._is_capture else own
        self.places = Places(procedure.root, procedure.origin.commit_folder)
        self.memory = Memory(kept.own / "stamps", procedure.name)
        self.accounted, self.search = Accounted(plan), SearchPath(plan, self._env)
        self.states = States(self.places, self.memory, self.accounted, self.search)
        self.dpkg = Dpkg()
        # Not `functools.cache`, whose cycle would keep all that a large listing took in memory.
        self._known_stores: dict[tuple[str, str], list[Store] | None] = {}

    def values(self, names: Iterable[str]) -> dict[str, str]:
        """Return the value of each name that this host can tell."""
        found = {name: value for name in names if (value := self.value(name))}
        self.memory.save()
        return found

    def value(self, name: str) -> str | None:
        kind, _, rest = name.partition(":")
        match kind:
            case "os":
                return machine.operating_system()
            case "gpu":
                return machine.gpus(self._env.get("CUDA_VISIBLE_DEVICES"))
            case "program" if not self._is_capture:  # A person starts a capture's from anywhere.
                return self._of_file(self.search.program(rest), rest)
            case "file":
                return self._of_file(self.places.actual(rest))
            case "trace":
                whole = listing.fetch(self._kept, rest)
                return self.of_listing(rest, whole) if whole and whole.format > 2 else None
            case "deb" | "conda" | "python" | "npm" | "crate":
                return self._of_package(kind, *rest.partition(IN)[::2])
        return None

    def first_names(self) -> Iterator[str]:
        """Yield what every run notes: the system, and the program that it starts."""
        yield from ("os", "gpu")
        run = self._plan.procedure.run
        if self._is_capture:
            return
        words = params.loose_words(run) if isinstance(run, str) else run
        first = next(iter(params.fill_each(words[0], self._plan.values)), "") if words else ""
        if not CAN_TRACE and packages.starts_python(
            self._plan.procedure, self._plan.values, self._env
        ):
            # Nothing tells which of them it imports.
            sites = (one for one in self.stores("python", "") or () if isinstance(one, Site))
            yield from (f"python:{name}" for site in sites for name in site.names)
        if not programs.is_path(first):
            is_program = isinstance(run, list) or self.search.first(first)
            yield f"program:{first if is_program else 'sh'}"
        elif os.path.isabs(first) or self._plan.procedure.workdir == "in-place":
            path = files.normal(self._plan.procedure.root / first)
            if self.places.can_name(path) and not self.accounted.is_output(path):
                yield f"file:{self.places.portable(path)}"

    def name_of(self, store: Store, package: str) -> str | None:
        """Return the name that stands for this store's package, or None if none can."""
        plain = f"{store.kind}:{package}"
        if not _PACKAGE.fullmatch(package):
            return None
        if isinstance(store, Crates):
            crate, _, version = package.partition("@")
            plain = f"crate:{crate}" if self._locked.get(crate) == version else plain
        usual = self.stores(store.kind, "") or ()
        first = next((one for one in usual if self._in_store(one, package)), None)
        if first and _is_same(first, store, package):
            return plain
        if isinstance(store, Crates | Dpkg) or not self.places.can_name(store.place):
            return None
        return f"{plain}{IN}{self.places.portable(store.place)}"

    def of_listing(self, digest: str, whole: Listing) -> str:
        """Return the value of a listing's name: the state of all that it holds, today."""

        def of_files() -> Worked:
            states = _joined(map(self.states.of, whole.file_entries()))
            return states, map(self.states.path_of, whole.file_entries())

        if self._plan.procedure.origin.commit_folder:  # Its paths are new each time.
            files = of_files()[0]
        else:
            files = self.memory.answer(f"trace {digest} {self.places.tops}", of_files)
        return _of_rest(files, map(self.states.of, whole.others))

    def _of_file(self, path: str | None, asked_as: str | None = None) -> str | None:
        if not path:
            return ABSENT
        real = os.path.realpath(path)
        if self.accounted.is_in_project(real) and (
            self.accounted.is_input(real) or self.accounted.is_tracked(real)
        ):
            return None
        # A name comes from anyone's record, and must not fetch them the hash of a private file.
        is_code = (HAS_MODES and os.access(real, os.X_OK)) or any(
            map(_CODE.fullmatch, (path, real))
        )
        if not is_code and os.path.exists(real):
            return None
        question = f"file {real} {self.places.tops[1:]}"
        state = self.memory.answer(question, lambda: (self.states.contents.state(real), [real]))
        return program_value(state, real, asked_as)

    def _of_package(self, kind: str, package: str, place: str) -> str | None:
        if kind == "crate" and "@" not in package:
            if package not in self._locked:
                return None
            package = f"{package}@{self._locked[package]}"
        stores = self.stores(kind, place)
        if stores is None or not _PACKAGE.fullmatch(package):
            return None
        return next(filter(None, (self._in_store(one, package) for one in stores)), ABSENT)

    def _in_store(self, store: Store, package: str) -> str:
        question = f"{store.kind} {package} {store.folder}"
        return self.memory.answer(question, lambda: store.value(package))

    def stores(self, kind: str, place: str) -> list[Store] | None:
        """Return where a run would look for a package, in its order, or None if not known."""
        if (kind, place) not in self._known_stores:
            self._known_stores[kind, place] = self._stores(kind, place)
        return self._known_stores[kind, place]

    def _stores(self, kind: str, place: str) -> list[Store] | None:
        place = place and self.places.actual(place)
        if kind == "python":
            return [*Site.at(place)] if place else self._sites()
        if kind == "conda":
            real = [*self._named, *map(os.path.realpath, self._named)]
            usual = [*map(prefix_of, real), *map(os.path.dirname, self.search.folders)]
            tops = dict.fromkeys(map(os.path.realpath, [place] if place else usual))
            return [CondaEnvironment(top) for top in tops if CondaEnvironment.is_at(top)]
        if kind == "npm":
            project = self._plan.procedure.project
            usual = [self.places.actual("{root}/node_modules")]
            usual += [f"{one}/node_modules" for one in (project, *project.parents)]
            folders = [f"{place}/node_modules"] if place else usual
            return [NodeModules(folder) for folder in folders if os.path.isdir(folder)]
        if kind == "crate":
            cargo = self._env.get("CARGO_HOME") or self.places.actual("~/.cargo")
            top = os.path.realpath(f"{cargo}/registry/src")
            return [Crates(f"{top}/{name}") for name in names_in(top)]
        return [self.dpkg]

    def _sites(self) -> list[Store] | None:
        pythons = packages.pythons(self._plan.procedure, self._plan.values, self._env)
        python = next(pythons, None)
        if not python:
            return []
        home = self._env.get("HOME") if self._env.get("HOME") != str(_OWN_HOME) else None
        folders = sites_of(self.search.behind(self._on_this_host(python)), self._env, home)
        return None if folders is None else [*map(Site, folders)]

    def _on_this_host(self, program: Path) -> str:
        return f"{os.path.realpath(program.parent)}/{program.name}"

    @cached_property
    def _named(self) -> list[str]:
        """The programs that the command names."""
        procedure = self._plan.procedure
        if not any(as_list(procedure.run)):
            return []
        found = packages.programs(procedure, self._plan.values, self._env)
        return [self.search.behind(self._on_this_host(one)) for one in found]

    @cached_property
    def _locked(self) -> dict[str, str]:
        with suppress(KeyError):
            return locked_crates(self._plan.input_files["Cargo.lock"].where)
        return {}


def program_value(state: str, real: str = "", asked_as: str | None = None) -> str | None:
    """Return a program's or a library's value, for the state of its file."""
    if state in (ABSENT, UNREADABLE) or state.startswith("a "):
        return ABSENT if state != UNREADABLE else None
    own = os.path.basename(real)
    is_telling = asked_as not in (None, own) and re.fullmatch(r"[\w.+-]{1,60}", own, re.ASCII)
    return f"{own} #{state[:12]}" if is_telling else f"#{state[:12]}"


def value_when_traced(whole: Listing) -> str:
    """Return the value that a listing's name has while all is as its run found it."""
    files = _joined(one.state for one in whole.file_entries())
    return _of_rest(files, (one.state for one in whole.others))


def _of_rest(files: str, others: Iterable[str]) -> str:
    return f"#{_joined(chain([files], others))[:12]}"


def _joined(states: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for state in states:
        digest.update(f"{state}\n".encode())
    return digest.hexdigest()


def _is_same(usual: Store, store: Store, package: str) -> bool:
    if isinstance(store, NodeModules):  # pnpm links each package in.
        return os.path.realpath(f"{usual.folder}/{package}") == f"{store.folder}/{package}"
    return usual.folder == store.folder
