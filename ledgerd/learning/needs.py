"""Which files a clean run must be given, going by what the user's own run used."""

import glob
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from ledgerd.formats.sets import SETS
from ledgerd.learning.usage import Usage
from ledgerd.project import known_tools, params
from ledgerd.project.commit_folder import paths_below
from ledgerd.system.files import above

_MOST_NAMED = 10
_WORTH_LINKING = 100 << 20

InputEntry = str | dict[str, str | bool]


def _folder_of(name: str) -> str:
    return posixpath.dirname(name) or "."


def stores(use: Usage, words: Sequence[str]) -> set[str]:
    """Return the installed dependencies and downloads that it reached by their usual place."""
    used = (*use.opened, *(name for name in use.written if not known_tools.is_upkeep(name)))
    every = {top for name in used if not use.is_cache(name) and (top := use.store_of(name))}

    def is_named(top: str) -> bool:
        """PATH leads to an environment wherever the run is."""
        name = top.removeprefix("~/")
        is_active = any(one.startswith(f"{use.path_of(top)}/") for one in os.get_exec_path())
        in_files = (
            one for one in use.naming(name) if not one.endswith((".toml", "ignore", ".cfg"))
        )
        is_plain = not (is_active or top.startswith("~/"))
        return is_plain or any(name in word for word in words) or any(in_files)

    there = (top for top in every if use.path_of(top).exists())
    return {top for top in there if known_tools.find("stores", top) or is_named(top)}


def named_in_home(use: Usage, texts: Iterable[str]) -> set[str]:
    """Return what a command or a variable names in the home, and the run found there."""
    pattern = re.escape(f"{{{params.RUN_HOME}}}") + r"""(/[^\s'":;|&<>()]+)"""
    names = {posixpath.normpath(f"~{path}") for text in texts for path in re.findall(pattern, text)}
    holding = {
        one for name in use.written if not known_tools.is_upkeep(name) for one in above(name)
    }
    found = (name for name in names - holding if use.path_of(name).exists())
    return {use.store_of(name) or name for name in found}


def overwritten(use: Usage) -> list[str]:
    """Return the tracked files that it wrote without reading, or their folder if that is all."""
    names = {
        name for name in (use.written & use.tracked) - use.opened if use.path_of(name).is_file()
    }
    names = {name for name in names if use.is_new(str(use.path_of(name)))}
    mixed = {folder for name in use.tracked - names for folder in above(name)}
    tops = (
        next(one for one in above(name) if one not in mixed and one[-2:] != "..") for name in names
    )
    return sorted(set(tops))


def sources(use: Usage) -> set[str]:
    """Return the project's files that it used, for a procedure that does not get the checkout."""
    if use.tracked:
        used = (use.opened | (use.looked - use.written)) & use.tracked
        return {name for name in used if not name.startswith("../") and use.path_of(name).is_file()}
    looked = {name for name in use.looked if known_tools.is_source(name)}
    return {name for name in _givable(use, use.opened | looked, ()) if name[:2] != "~/"}


def loose_files(use: Usage, products: Collection[str]) -> set[str]:
    """Return the other files that it read, in the project and the home, and that no run wrote."""
    return _givable(use, use.opened - use.written, products)


def named_by_failure(use: Usage, stderr: str, products: Collection[str]) -> set[str]:
    """Return the first file of the user's that a failed run's error names, with those like it."""
    looked = _givable(use, use.looked - use.written, products)
    for word in re.findall(r"[\w./+-]+", re.sub(r"\\+", "/", stderr) if os.sep != "/" else stderr):
        name = posixpath.normpath(word.rpartition("/work/")[2])
        is_theirs = not name.startswith(("/", "../")) and _givable(
            use, [name], {*products, *use.written}
        )
        if is_theirs:
            kind = _folder_of(name), posixpath.splitext(name)[1]
            return {
                name,
                *(
                    n
                    for n in looked
                    if (_folder_of(n), posixpath.splitext(n)[1]) == kind and kind[1]
                ),
            }
    return set()


def _givable(use: Usage, names: Iterable[str], products: Collection[str]) -> set[str]:
    every = (name for name in names if name not in products and not name.startswith("../"))
    return {name for name in every if use.is_loose(name) and not known_tools.find("built", name)}


def folders_written_into(use: Usage, given: Collection[str], even_if_sought: bool) -> set[str]:
    """Return those that it found there, and that a clean run would lack.

    One that it looked for first, it would probably have made.
    """
    there = {".", *(folder for name in given for folder in above(name))}
    holders = {_folder_of(name) for name in use.written if known_tools.is_product(name)}
    found = (name for name in holders - there - use.written if name[0] != "~" and name[:2] != "..")
    return {
        name
        for name in found
        if use.path_of(name).is_dir() and not use.store_of(f"{name}/-")
        if not re.search(SETS[-1].patterns["stamp"], name)
        if even_if_sought or use.looked.isdisjoint(above(name))
    }


def as_inputs(use: Usage, names: Collection[str]) -> list[InputEntry]:
    """Return the entries of `inputs` for these files. A folder is named if they are all of it."""
    entries: list[InputEntry] = []
    for name, size in _folded(use, names).items():
        is_large = size > _WORTH_LINKING and use.written.isdisjoint(names)
        entries.append({"path": glob.escape(name), "link": True} if is_large else glob.escape(name))
    return entries


def _folded(use: Usage, names: Collection[str]) -> dict[str, int]:
    inside = defaultdict(list)
    for name in names:
        for folder in above(name)[:-1]:
            inside[folder].append(name)
    has_products = {folder for name in use.written for folder in above(name)}

    def is_whole(folder: str) -> bool:
        # Then a file that is added there counts.
        if folder in has_products or not (
            folder in use.listed or len(inside[folder]) > _MOST_NAMED
        ):
            return False
        others = use.names(filter(os.path.isfile, paths_below(use.path_of(folder)))) - {*names}
        return others <= use.tracked or (
            use.tracked.isdisjoint(inside[folder])
            and not any(known_tools.find("built", one) for one in others)
        )

    whole = set(filter(is_whole, inside))
    sizes = defaultdict[str, int](int)
    for name in sorted(names):
        top = next((one for one in above(name) if one in whole), name)
        sizes[top] += os.path.getsize(use.path_of(name)) if use.path_of(name).exists() else 0
    return sizes


def as_reads(use: Usage, names: Collection[str]) -> set[str]:
    """Return the entries of `reads` for files in the home: the top folders that no run writes."""
    shared = {"~", "~/.config", "~/.local", "~/.local/share", "~/.cache"}
    shared |= {
        one for name in use.written if not known_tools.is_upkeep(name) for one in above(name)
    }
    if use.top.is_relative_to(use.home):
        shared |= {*above(f"~/{use.top.relative_to(use.home).as_posix()}")}
    return {next((one for one in above(name) if one not in shared), name) for name in names}
