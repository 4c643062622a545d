"""The options that several commands share, and what the shell offers for them at a Tab."""

import math
import os
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ledgerd.base.errors import Problem, Refusal
from ledgerd.ledger import LocalLedger, Paths
from ledgerd.project import config, params
from ledgerd.project.project import Project
from ledgerd.records.model import Filed, Finding, OutcomeSet, Row, Run
from ledgerd.render.progress import TerminalProgress

if TYPE_CHECKING:
    from ledgerd.queries.planner import Planner


def _named(option: str) -> Path | None:
    """From the line being typed, whose options have not been handed on."""
    typed = re.search(rf"--{option}[= \n](\S+)", os.environ.get("COMP_WORDS", ""))
    found = typed[1] if typed else os.environ.get(f"LEDGERD_{option.upper()}")
    return Path(found).expanduser() if found else None


def procedures(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    """Return the names that could follow. Like `claims`, it is silent if it cannot tell."""
    with suppress(Problem, OSError):
        names = config.procedures("", _named("config")).values
        # The shell inserts these unquoted.
        return [n for n in names if n.startswith(start) and re.fullmatch(r"[\w.+-]+", n)]
    return []


def claims(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    """Return the IDs that could follow: of runs only after a digit, as there may be many."""

    with suppress(Problem, Refusal, OSError):
        kinds: list[type[Filed]] = [Row, OutcomeSet, Finding, *([Run] if start else [])]
        every = LocalLedger(Paths(_named("ledger"))).state().dossiers()
        return [key[: max(12, len(start))] for d in every for k in kinds for key in d.ids(k, start)]
    return []


def either(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return procedures(context, parameter, start) + claims(context, parameter, start)


Decorator = Callable[[Any], Any]

PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, dir_okay=False)
FOLDER = click.Path(path_type=Path, file_okay=False)

_REV = "ledgerd.rev"
_PATHS = {
    "ledger": "The ledger, or a clone of it. Default: the nearest .ledger.",
    "config": "The procedures. Default: the nearest ledgerd.toml.",
    "key": "An OpenSSH private key to sign with. Default: this host's.",
}


def shared_options() -> list[click.Parameter]:
    """Return the options of every command, which may also come before its name."""

    def remember(ctx: click.Context, option: click.Parameter, given: object) -> None:
        typed = ctx.get_parameter_source(str(option.name)) is click.core.ParameterSource.COMMANDLINE
        if given and ctx.obj is not None and (typed or option.name not in ctx.obj):
            ctx.obj[option.name] = given

    option = partial(click.Option, expose_value=False, callback=remember)
    paths = (
        option([f"--{n}"], type=PATH, envvar=f"LEDGERD_{n.upper()}", show_envvar=True, help=text)
        for n, text in _PATHS.items()
    )
    return [*paths, option(["--json"], is_flag=True, help="Print one JSON object.")]


def ledger(runs_to_stderr: bool = False, runs_shown: bool = True) -> LocalLedger:
    """Return the ledger that the shared options name, with progress shown on the terminal."""
    given = click.get_current_context().obj
    progress = TerminalProgress(runs_to_stderr or wants_json(), runs_shown)
    return LocalLedger(Paths(**{name: given.get(name) for name in _PATHS}), progress)


def project() -> Project:
    """Return the project that --config names, as the commit of any --rev has it."""
    ctx = click.get_current_context()
    found, rev = Project(ctx.obj.get("config")), ctx.meta.get(_REV)
    return found if rev is None else ctx.with_resource(found.at(rev, ledger().progress))


def planner(runs_to_stderr: bool = False, runs_shown: bool = True) -> "Planner":
    from ledgerd.queries.planner import Planner  # It imports pygit2.

    return Planner(ledger(runs_to_stderr, runs_shown), project())


def wants_json() -> bool:
    return bool(click.get_current_context().obj.get("json"))


def _finite(_: click.Context, __: click.Parameter, seconds: float) -> float:
    if not math.isfinite(seconds):
        raise click.BadParameter("give a number of seconds")
    return seconds


def value(usage: str, help: str, type: Any = None, to: str = "", **more: Any) -> Decorator:
    """Return an option. `usage` reads '-i --input PATH', and `to` renames its parameter."""
    names = [word for word in usage.split() if word.startswith("-")]
    metavar = " ".join(usage.split()[len(names) :]) or None
    return click.option(*names, *to.split(), metavar=metavar, help=help, type=type, **more)


flag = partial(value, is_flag=True)
repeated = partial(value, multiple=True)


def words(name: str, usage: str, complete: Any = None, **more: Any) -> Decorator:
    """Return an argument that takes all the words that are left."""
    return click.argument(name, nargs=-1, metavar=usage, shell_complete=complete, **more)


def number(least: int, help: str, default: int | None = None) -> Decorator:
    return value("-n N", help, click.IntRange(least), to="number", default=default)


def stacked(*every: Decorator) -> Decorator:
    return lambda function: reduce(lambda inner, option: option(inner), reversed(every), function)


slurm_options = stacked(
    flag("--slurm", "Make the runs through Slurm."),
    repeated("--sbatch OPTIONS", "For sbatch, as in --sbatch='-p gpu --time=30'. Implies --slurm."),
)


def for_sbatch(slurm: bool, sbatch: Sequence[str]) -> list[str] | None:
    """Return the words that `slurm_options` give sbatch, or None if the runs are made here."""
    try:
        words = [word for text in sbatch for word in shlex.split(text)]
    except ValueError as error:
        raise click.UsageError(f"--sbatch: {str(error).lower()}.") from error
    return words if slurm or sbatch else None


def seconds_option(name: str, default: float, text: str, most: int | None = 86400) -> Decorator:
    help, kind = f"{text} Default: {default:g}.", click.FloatRange(0, most)
    return value(f"{name} SECONDS", help, kind, default=default, callback=_finite)


def id_argument(metavar: str) -> Decorator:
    return click.argument("identifier", metavar=metavar, shell_complete=claims)


def gap_option(default: float) -> Decorator:
    return seconds_option("--gap", default, "Start the last run this long after the first ended.")


def _swept(_: click.Context, __: click.Parameter, words: tuple[str, ...]) -> dict[str, list[str]]:

    found = {}
    for name, texts in params.parse(words).items():
        values = [value.strip() for text in texts for value in text.split(",")]
        if not all(values):
            raise click.BadParameter(f"{name} has an empty value. Write {name}=1,2,3")
        found[name] = list(dict.fromkeys(values))
    return found


sweep_options = stacked(
    flag("--all", "Every procedure, or those named and all that they need.", to="every"),
    repeated("--each NAME=A,B", "One subject for each of these values.", callback=_swept),
)
procedure_arguments = stacked(
    click.argument("procedure", shell_complete=procedures),
    words("params", "[NAME=VALUE]..."),
)
rev_option = value(
    "--rev REV",
    "Take the project from this commit, and leave the checkout alone.",
    expose_value=False,
    callback=lambda ctx, _, rev: ctx.meta.update({_REV: rev}),
)
search_option = repeated(
    "--search",
    "A file or folder to look for inputs in, besides the project and the kept bytes.",
    click.Path(path_type=Path, exists=True),
    to="places",
)
summary_option = value("--summary", "Also append the answer to this file, as Markdown.", FILE)
offline_option = flag("--offline", "Do not ask the hub for records that this copy lacks.")
fact_option = repeated("--fact NAME=VALUE", "Put this on the row.", to="facts")
_INSTRUMENT = "One of the procedure's. The run is then no control."
instrument_option = value("--instrument NAME", _INSTRUMENT)
branch_option = value("--branch NAME", "The ledger is this branch there. Default: main.")
at_option = value("--at COMMIT", "As the ledger stood at this commit.")
name_option = value("--name", "Whom this host signs as. Default: user@host.")
optional_why = value("--why", "A reason, for the commit's title.")
why_option = value("--why", "The reason, which is signed and shown.", required=True)


_PATTERN = "Ignore what REGEX matches in these leaves."
mask_options = stacked(
    repeated("--mask PATH", "Ignore these leaves.", to="masks"),
    repeated("--mask-pattern PATH REGEX", _PATTERN, to="patterns", nargs=2),
    repeated("--unordered PATH", "Ignore the order of what is at PATH."),
    value("--rtol X", "Let every float be off by this share of its value.", float, default=0),
    value("--atol X", "Let every float be off by this much more.", float, default=0),
)


capture_arguments = stacked(
    click.argument("capture", required=False),
    seconds_option("--wait", 10, "How long to wait for files that are still being written.", None),
)


_JOBS, _PORT = click.IntRange(1, 1024), click.IntRange(1, 65535)
daemon_options = stacked(
    value("--jobs N", "Jobs at a time. Default: 1.", _JOBS, default=1),
    flag("--poll", "For a ledger in a network folder, which sends no events."),
    flag("--no-cosign", "Leave the runs that wait for another signer to `cosign`."),
    value("--metrics-file", "Write Prometheus metrics here.", FILE),
    value("--metrics-port PORT", "Serve Prometheus metrics on 127.0.0.1.", _PORT),
    seconds_option("--sync-every", 60, "Fetch from the hub this often. 0: never sync."),
)


def trusts_of(texts: Sequence[str]) -> dict[str, str]:
    """Return what the values of --trust accept, each with its reason."""
    pairs = [text.partition("=") for text in texts]
    if not all(what and why.strip() for what, _, why in pairs):
        raise click.UsageError("--trust needs a reason, as in --trust 'network=pip fetches it'.")
    return {what: why for what, _, why in pairs}
