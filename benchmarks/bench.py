"""Measures ledgerd beside its peers, and prints the table in docs/speed.md."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import arrays
import click
import masking
import recording
import scaling
import source_history
import what_ran
from diff_cases import CASES
from projects import LEDGERD, sh
from timing import Task, heading, interleave, speedup

_PROGRAMS = ("git-annex", "openssl", "pgrep", "sqlite3", "ssh-keygen", "strace", "xxd", "zipinfo")


def diff(top: Path) -> None:
    for number, (name, (make, *goals)) in enumerate(CASES.items()):
        (folder := top / str(number)).mkdir()
        pair = make(folder)
        commands = ([LEDGERD, "diff"], ["diffoscope"])
        tasks = (Task(partial(sh, folder, *words, *pair, codes=(1,))) for words in commands)
        ours, theirs = interleave(5, *tasks)
        speedup(f"`diff` of {name}", ours, "diffoscope", theirs, *goals)


PARTS = {
    part.__name__: part
    for part in (
        *(recording.trivial, recording.large, recording.folder, masking.masked),
        *(scaling.disk, scaling.repack, scaling.verify, scaling.flat, scaling.linear),
        *(scaling.overview, scaling.crowded, scaling.drain, diff),
        *(arrays.checkpoints, arrays.small_arrays),
        *(what_ran.tracer, what_ran.torch, what_ran.tsc, what_ran.stale, what_ran.million),
        *(what_ran.sandbox, what_ran.source),
        *(source_history.pipeline, source_history.gate, source_history.bisect),
    )
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--peers", type=Path, help="Holds an environment for each peer.")
@click.option("--keep", type=Path, help="Keep the large ledgers here, and use them next time.")
def main(parts: tuple[str, ...], peers: Path | None, keep: Path | None) -> None:
    needed = _PROGRAMS if peers else ("pgrep", "strace")
    if missing := [name for name in needed if not shutil.which(name)]:
        raise click.ClickException(f"The peers need {', '.join(missing)}. Install them first.")
    with tempfile.TemporaryDirectory(prefix="bench-") as temporary:
        top = (keep or Path(temporary)).absolute()
        (home := top / "home").mkdir(parents=True, exist_ok=True)
        (home / ".gitconfig").write_text("[user]\nname = bench\nemail = bench@localhost\n")
        folders = sorted(peers.absolute().glob("*/bin")) if peers else []
        path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
        os.environ.clear()
        os.environ.update(PATH=path, HOME=str(home), LANG="C.UTF-8", DVC_NO_ANALYTICS="1")
        os.environ["LEDGERD_SCRATCH"] = str(top / "scratch")
        for folder in folders:
            ask = f"from importlib.metadata import version; print(version({folder.parent.name!r}))"
            print(folder.parent.name, sh(top, folder / "python", "-c", ask).strip())
        print(sh(top, "git", "--version"))
        heading()
        for name in parts or PARTS:
            folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=top))
            PARTS[name](folder)
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
