"""What would remove a difference at its source, which makes a stronger row than a mask does.

A cure fits what was seen: the factor, the way in which the values differ, and the tool that ran.
Where nothing fits, there is none.
"""

import re
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from ledgerd.explain.causes import FACTORS_OF, Cause
from ledgerd.explain.difference import SAME_DATA, LeafDifference
from ledgerd.explain.viewers import gzip
from ledgerd.formats.nodes import ARCHIVES


class Symptom(NamedTuple):
    cause: Cause
    tool: str
    example: LeafDifference

    @property
    def is_of_member(self) -> bool:
        """Whether it is in what an archive says of a member, and not in the member's data."""
        origin = self.example.origin
        return bool(origin and origin.format in ARCHIVES)


_TEMPORARY = "give the temporary file or folder a fixed name, or leave its name out"
_SORT = "sort before writing, or use a collection that keeps its order"
_NO_TIME = "leave the time out of the output, or have the program write a fixed one"
_FIXED_IDS = "number the IDs, or derive each from its content"
_OF_CAUSE = {
    Cause.CLOCK: _NO_TIME,
    Cause.PID: "leave the process ID out of the output",
    Cause.FOLDER: 'write relative paths, or set workdir = "fixed"',
    Cause.ADDRESS: "leave addresses out of the output, or turn ASLR off with `setarch -R`",
    Cause.ORDER: _SORT,
    Cause.IDS: f"{_FIXED_IDS}; `ledgerd diff --relabel` says if only names differ",
    Cause.FLOAT: "use one thread (OMP_NUM_THREADS=1) or deterministic kernels, or round the output",
    Cause.TEMPORARY: _TEMPORARY,
    Cause.HOST: "leave the host's name out of the output",
    Cause.USER: "leave the user's name out of the output",
    Cause.MODE: "have the archiver set the modes, or give your files those of a new clone, as "
    "`chmod -R go-w .` does under umask 022",
    Cause.UNICODE: "normalise the text to one form, such as NFC, before it is written",
}

_TIMES, _ORDER = "clock file-times", "readdir file-order"
# Each table has, by some factors or a cause, the cure.
_OF_ANY_ARCHIVER = {
    _TIMES: "have the archiver give every member one fixed time",
    _ORDER: "give the archiver its files in sorted order",
    "timezone": "have the archiver store UTC, or set TZ in env",
    "user": "have the archiver give every member one fixed owner",
    "umask file-modes": "have the archiver give the members fixed modes",
}
_SET_EPOCH = "set `SOURCE_DATE_EPOCH=315532800`"
_SORTED = "`find . -type f | LC_ALL=C sort`"
# tests/causes applies each to the real tool.
_OF_TOOL = {
    "tar": {
        _TIMES: "give tar `--mtime=@0 --format=gnu`",
        _ORDER: "give tar `--sort=name`",
        "user": "give tar `--owner=0 --group=0 --numeric-owner`",
        "umask file-modes": "give tar `--mode=u=rwX,go=rX`",
    },
    "zip": {
        _TIMES: "set the files' times with `touch -d @315532800`, then use `TZ=UTC zip -X`",
        _ORDER: f"pipe {_SORTED} to zip, with `-@`",
        "timezone": "use `TZ=UTC zip`, since it stores local times",
        "user": "use `zip -X`",
    },
    "gzip": {_TIMES: "use `gzip -n`"},
    "jar": {f"{_TIMES} timezone": "give jar `--date=2020-01-01T00:00:00Z`, from JDK 17.0.3 on"},
    "ar": {f"{_TIMES} user umask file-modes": "give ar the modifier D, as in `ar rcD`"},
    "dpkg-deb": {
        _TIMES: f"{_SET_EPOCH}, which dpkg-deb heeds",
        "user": "give dpkg-deb `--root-owner-group`",
    },
    "wheel": {_TIMES: f"{_SET_EPOCH}, which the builders of wheels heed"},
    "pyc": {
        _TIMES: f"{_SET_EPOCH}, and Python writes the source's hash instead",
        "folder": 'give compileall `-s "$PWD"`',
    },
    "gcc": {
        "folder": 'compile with `-ffile-prefix-map="$PWD"=.`, or set workdir = "fixed"',
        "clock": f"{_SET_EPOCH}, which gcc heeds for __DATE__ and __TIME__",
        "entropy": "compile with `-frandom-seed=` and the source's name",
        "temporary": "compile each file with `-c`, and then link the objects",
    },
    "rustc": {"folder": 'give rustc `--remap-path-prefix="$PWD"=.`, in RUSTFLAGS for cargo'},
    "go": {"folder": "use `go build -trimpath`"},
    "matplotlib": {
        "clock": f"{_SET_EPOCH}, which matplotlib heeds",
        "ids": "set `rcParams['svg.hashsalt']` to any text",
    },
    "numpy": {
        "cpus": "set `OPENBLAS_NUM_THREADS=1`, or MKL_NUM_THREADS if it uses MKL",
        "cpu-features": "choose OpenBLAS's kernels with `OPENBLAS_CORETYPE=Haswell`",
    },
    "torch": {
        "cpus": "call `torch.set_num_threads(1)`",
    },
    "pdftex": {"clock": f"{_SET_EPOCH}, which pdfTeX heeds"},
    "rpmbuild": {"clock": f"{_SET_EPOCH}, and use_source_date_epoch_as_buildtime to 1"},
    "notebook": {
        "clock": "give nbconvert `--ExecutePreprocessor.record_timing=False`",
        "ids": "give the notebook's cells IDs of their own",
    },
}
_COMPILERS = ("gcc", "rustc", "go")
_OF_GZIP_LAYER = {
    gzip.TIME: "leave the time out of the gzip header, as `gzip -n` and GzipFile(mtime=0) do",
    gzip.NAME: "leave the name out of the gzip header, as `gzip -n` does",
    gzip.SYSTEM: "set byte 9 of the gzip header to one value on every system",
    gzip.DEFLATE: "compress with one build of zlib, at one level",
}

_OF_FACTOR = {
    "clock": "the result is worked out from the time: leave out dates and durations, and give any "
    "generator that is seeded from the clock a fixed seed",
    "hash-seed": "sort each set or hash before it is iterated",
    "aslr": "stop ordering by address, as a set of objects does, or start it with `setarch -R`",
    "folder": 'keep the path out of the outputs, or set workdir = "fixed"',
    "timezone": "write times in UTC, or set TZ in env",
    "locale": "set LC_ALL in env",
    "umask": "set the modes that it writes, or start the command with `umask 022`",
    "cpus": 'fix the number of threads, as with env = { OMP_NUM_THREADS = "1" }',
    "file-order": "sort each listing of a folder",
    "entropy": "give each random generator a fixed seed, and sort what comes out of a hash map",
    "readdir": "sort each listing of a folder",
    "hostname": _OF_CAUSE[Cause.HOST],
    "user": _OF_CAUSE[Cause.USER],
    "file-times": "keep the times of files out of the outputs, or set them with `touch -d`",
    "file-modes": "set the modes of the files first, with `chmod -R u=rwX,go=rX`",
    "heap": "set all memory before it is read or written out, such as a struct's padding, and "
    "never order by address",
}
_BY_NAME = "order by a name or a number, and not by address"
_OF_SYMPTOM = {
    ("clock", Cause.CLOCK): f"{_NO_TIME}, or mask it",
    ("clock", Cause.ORDER): f"the clock only seeds an order: {_SORT}",
    ("clock", Cause.IDS): _FIXED_IDS,
    ("entropy", Cause.ORDER): f"{_SORT}; if the order is meant to be random, fix its seed",
    ("entropy", Cause.IDS): _FIXED_IDS,
    ("aslr", Cause.ORDER): _BY_NAME,
    ("aslr", Cause.ADDRESS): _OF_CAUSE[Cause.ADDRESS],
    ("aslr", Cause.UNKNOWN): "an address is among its bytes: set all memory before it is written "
    "out, such as a struct's padding, or start it with `setarch -R`",
    ("heap", Cause.ORDER): _BY_NAME,
    ("cpus", Cause.ORDER): "write the workers' results in a fixed order, and not as they end",
    ("cpu-features", Cause.FLOAT): "the last digits depend on the CPU: round the output, or "
    "declare a tolerance",
}
_SEED_OF = {"python": "PYTHONHASHSEED", "perl": "PERL_HASH_SEED"}
_GENERATORS = {
    "torch": ["torch.manual_seed(0)"],
    "numpy": ["np.random.default_rng(0)", "np.random.seed(0)"],
    "python": ["random.seed(0)"],
}
_OF_NUMBERS = ("cpus", "cpu-features")
# gcc's cures reach only what gcc itself has written.
_OF_GCC = {
    "clock": re.compile(r"[A-Z][a-z]{2} [ \d]\d \d{4}|\d\d:\d\d:\d\d|/header/timestamp"),
    "entropy": re.compile(r"\.gnu\.lto_|_GLOBAL_"),
}


def _of_tool(symptom: Symptom, *keys: str) -> str | None:
    if symptom.tool == "gcc":
        seen = " ".join([symptom.example.pointer, *filter(None, symptom.example.shown())])
        keys = tuple(key for key in keys if key not in _OF_GCC or _OF_GCC[key].search(seen))
    for cures in (_OF_TOOL.get(symptom.tool, {}), _OF_ANY_ARCHIVER if symptom.is_of_member else {}):
        for words in (words for key in keys for words in cures if key in words.split()):
            return cures[words]
    return None


def _of_gzip(symptom: Symptom) -> str | None:
    note = symptom.example.note if symptom.example.note.startswith(SAME_DATA) else ""
    return "; ".join(cure for layer, cure in _OF_GZIP_LAYER.items() if layer in note) or None


def cure_for(symptom: Symptom, is_temporary: bool) -> str | None:
    """Return what to do about a cause that was guessed from the values, if anything is known."""
    cause = symptom.cause
    if cause is Cause.IDS and symptom.tool in _COMPILERS:
        return "a build ID follows the other bytes, so cure those"
    if cause is Cause.FOLDER and is_temporary:
        return _TEMPORARY
    if cause is Cause.LAYOUT:
        return _of_gzip(symptom)
    factors = () if cause.may_be_state or cause is Cause.IDS else FACTORS_OF.get(cause, ())
    keys = ["readdir"] if cause is Cause.ORDER else factors
    return _of_tool(symptom, cause.name.lower(), *keys) or _OF_CAUSE.get(cause)


def cures_of_factor(factor: str, symptoms: Iterable[Symptom], ran: Set[str]) -> list[str]:
    """Return what to do about a factor of `check --vary`, from what it was seen to change."""
    fitting = [*dict.fromkeys(cure for one in symptoms for cure in _fitting(factor, one, ran))]
    cures = fitting or ([_OF_FACTOR[factor]] if factor in _OF_FACTOR else [])
    seeds = [f'{name} = "0"' for program, name in _SEED_OF.items() if program in ran]
    if factor == "hash-seed" and seeds:
        cures[-1] += f", or set env = {{ {', '.join(seeds)} }}"
    calls = [f"`{call}`" for tool, each in _GENERATORS.items() if tool in ran for call in each]
    if factor == "entropy" and calls and not fitting:
        return [f"give each random generator a fixed seed, as with {' or '.join(calls)}"]
    return cures


def _fitting(factor: str, symptom: Symptom, ran: Set[str]) -> Iterator[str]:
    cause = symptom.cause
    if cause is Cause.FOLDER and factor != "folder" and factor in FACTORS_OF[Cause.TEMPORARY]:
        cause = Cause.TEMPORARY  # Nothing else moves a path.
    if cause is Cause.TEMPORARY and factor in FACTORS_OF[cause]:
        yield _of_tool(symptom, "temporary") or _TEMPORARY
        return
    if cause is Cause.IDS and symptom.tool in _COMPILERS:
        return
    if not symptom.tool and factor in _OF_NUMBERS and cause in (Cause.REAL, Cause.FLOAT):
        symptom = symptom._replace(tool=next((t for t in ("torch", "numpy") if t in ran), ""))
    key = "ids" if cause is Cause.IDS and factor in FACTORS_OF[cause] else factor
    cure = _of_tool(symptom, key) or _of_gzip(symptom) or _OF_SYMPTOM.get((factor, cause))
    if cure:
        yield cure
