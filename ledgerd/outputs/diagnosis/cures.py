"""What to do at the source, which makes a stronger row than a mask does."""

from collections.abc import Iterable

from ledgerd.outputs.diagnosis.causes import FACTORS_OF, Cause

_TEMPORARY = "give the temporary file or folder a fixed name, or leave its name out"
_OF_CAUSE = {
    Cause.CLOCK: "leave the time out of the output, or fix the clock with SOURCE_DATE_EPOCH if the "
    "program heeds it, or else with faketime",
    Cause.PID: "leave the process ID out of the output",
    Cause.FOLDER: 'write relative paths, or set workdir = "fixed"',
    Cause.ADDRESS: "leave addresses out of the output, or turn ASLR off with `setarch -R`",
    Cause.ORDER: "sort before writing; for Python's sets, set PYTHONHASHSEED",
    Cause.IDS: "seed or number the IDs; `ledgerd diff --relabel` says if only names differ",
    Cause.FLOAT: "use one thread (OMP_NUM_THREADS=1) or deterministic kernels, or round the output",
    Cause.TEMPORARY: _TEMPORARY,
    Cause.HOST: "leave the host's name out of the output",
    Cause.USER: "leave the user's name out of the output",
    Cause.UNICODE: "normalise the text to one form, such as NFC, before it is written",
}
_OF_FACTOR = {
    "clock": "keep the time out of the outputs, set SOURCE_DATE_EPOCH in env, or mask it",
    "hash-seed": 'sort what is iterated, or set env = { PYTHONHASHSEED = "0" }',
    "aslr": "stop ordering or printing by address, or start it with `setarch -R`",
    "folder": 'keep the path out of the outputs, or set workdir = "fixed"',
    "timezone": "write times in UTC, or set TZ in env",
    "locale": "set LC_ALL in env",
    "umask": "set the modes that it writes, or start the command with `umask 022`",
    "cpus": 'fix the number of threads, as with env = { OMP_NUM_THREADS = "1" }',
    "file-order": "sort each listing of a folder",
    "entropy": "seed each random generator, and sort what comes out of a hash map",
    "readdir": "sort each listing of a folder",
    "hostname": _OF_CAUSE[Cause.HOST],
    "user": _OF_CAUSE[Cause.USER],
    "file-times": "keep the times of files out of the outputs, or set them with `touch -d`",
    "file-modes": "set the modes of the files first, with `chmod -R u=rwX,go=rX`",
}

_TIME, _ORDER = "clock file-times", "readdir file-order"
_EPOCH = "set `SOURCE_DATE_EPOCH=315532800`"
_SORTED = "`find . -type f | LC_ALL=C sort`"
# By tool, the factors or the cause, and the cure. tests/causes applies each to the real tool.
_OF_TOOL = {
    "tar": {
        _TIME: "give tar `--mtime=@0 --format=gnu`",
        _ORDER: "give tar `--sort=name`",
        "user": "give tar `--owner=0 --group=0 --numeric-owner`",
        "umask file-modes": "give tar `--mode=u=rwX,go=rX`",
    },
    "zip": {
        _TIME: "set the files' times with `touch -d @315532800`, then use `TZ=UTC zip -X`",
        _ORDER: f"pipe {_SORTED} to zip, with `-@`",
        "timezone": "use `TZ=UTC zip`, since it stores local times",
        "user": "use `zip -X`",
    },
    "gzip": {f"{_TIME} layout": "use `gzip -n`, or in Python give GzipFile mtime=0"},
    "jar": {
        f"{_TIME} timezone": "give jar `--date=2020-01-01T00:00:00Z`, from JDK 17.0.3 on",
    },
    "ar": {f"{_TIME} user umask file-modes": "give ar the modifier D, as in `ar rcD`"},
    "dpkg-deb": {
        _TIME: f"{_EPOCH}, which dpkg-deb heeds",
        "user": "give dpkg-deb `--root-owner-group`",
    },
    "wheel": {_TIME: f"{_EPOCH}, which the builders of wheels heed"},
    "pyc": {
        _TIME: f"{_EPOCH}, and Python writes the source's hash instead",
        "folder": 'give compileall `-s "$PWD"`',
    },
    "gcc": {
        "folder": 'compile with `-ffile-prefix-map="$PWD"=.`, or set workdir = "fixed"',
        "clock": f"{_EPOCH}, which gcc heeds for __DATE__ and __TIME__",
        "entropy": "compile with `-frandom-seed=` and the source's name",
        "temporary": "compile each file with `-c`, and then link the objects",
    },
    "rustc": {"folder": 'give rustc `--remap-path-prefix="$PWD"=.`, in RUSTFLAGS for cargo'},
    "go": {"folder": "use `go build -trimpath`"},
    "matplotlib": {
        "clock": f"{_EPOCH}, which matplotlib heeds",
        "ids": "set `rcParams['svg.hashsalt']` to any text",
    },
    "numpy": {
        "entropy": "seed it, with `np.random.default_rng(0)` or `np.random.seed(0)`",
        "cpus": "set `OPENBLAS_NUM_THREADS=1`, or MKL_NUM_THREADS if it uses MKL",
    },
    "torch": {
        "entropy": "call `torch.manual_seed(0)` before the model is made",
        "cpus": "call `torch.set_num_threads(1)`",
    },
    "pdf": {"clock": f"{_EPOCH}, which pdfTeX heeds"},
    "rpm": {"clock": f"{_EPOCH}, and use_source_date_epoch_as_buildtime to 1"},
    "notebook": {
        "clock": "execute the notebook with record_timing=False",
        "ids": "give the notebook's cells IDs of their own",
    },
}
_COMPILERS = ("gcc", "rustc", "go")


def _of_tool(tool: str, *keys: str) -> str | None:
    cures = _OF_TOOL.get(tool, {})
    return next((cures[words] for key in keys for words in cures if key in words.split()), None)


def cure_for(cause: Cause, tool: str, is_temporary: bool) -> str | None:
    if cause is Cause.IDS and tool in _COMPILERS:
        return "a build ID follows the other bytes, so cure those"
    if cause is Cause.FOLDER and is_temporary:
        return _TEMPORARY
    factors = () if cause in (Cause.REAL, Cause.IDS) else FACTORS_OF.get(cause, ())
    keys = ["readdir"] if cause is Cause.ORDER else factors
    return _of_tool(tool, cause.name.lower(), *keys) or _OF_CAUSE.get(cause)


def cures_of_factor(factor: str, found: Iterable[tuple[Cause, str]], code: str) -> list[str]:
    """`found` has the cause and the tool of what it changed. `code` names its readers' files."""
    found = [*found, *((Cause.REAL, tool) for tool in ("numpy", "torch") if f"/{tool}/" in code)]
    cures = []
    for cause, tool in found:
        is_own = cause in (Cause.TEMPORARY, Cause.IDS) and factor in FACTORS_OF[cause]
        own = _of_tool(tool, cause.name.lower()) if is_own else None
        cures.append(own or (_TEMPORARY if is_own and cause is Cause.TEMPORARY else None))
    cures = cures if any(cures) else [_of_tool(tool, factor) for _, tool in found]
    return [*dict.fromkeys(filter(None, cures))] or [_OF_FACTOR[factor]]
