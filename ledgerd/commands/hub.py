"""`hub`: makes the bare repository that hosts sync with. It is empty until one does."""

import os
import re
import shlex
from pathlib import Path

import click

from ledgerd.actions import new_ledger
from ledgerd.base.errors import Problem
from ledgerd.commands import options
from ledgerd.queries import lookup
from ledgerd.render.lines import Line, green
from ledgerd.render.result import Result
from ledgerd.repo import audit, hooks, remote
from ledgerd.repo.hub import Hub


class HubResult(Result):
    hub: Path
    root: str


@click.argument("path", type=options.PATH)
@options.value("--root COMMIT", "The ledger's first commit. Default: this ledger's.")
def command(path: Path, root: str | None) -> HubResult:
    """Make a bare repository that enforces the rules for many hosts.

    It takes only the ledger with this first commit.

    Example: ledgerd hub /srv/ledger.git --root 1f0c2d9
    """
    ledger = options.ledger()
    remote.require_hooks(str(path))
    if re.match(r"[^/]*:", str(path)):
        cause = f"{path} looks like a URL"
        raise Problem(f"{cause}. Run `ledgerd hub` on the server itself, with a path there.")
    if root is not None:
        root = lookup.commit_prefix("--root", root)
    elif ledger.exists():
        root = audit.first_commit(ledger.git.objects, ledger.state().commit)
    else:
        raise Problem("add --root with the ledger's first commit, which `ledgerd verify` prints")
    path = new_ledger.free_place(path, "Name another path.")
    with new_ledger.new_repository(path) as git:
        if not os.access(git.path / "hooks/pre-receive", os.X_OK):
            raise Problem(f"a hub at {path} would judge no push, since {hooks.NOT_EXECUTABLE}")
        Hub(git).root = root
        # A record that was acknowledged must outlast a power cut, and so must what finds it.
        git.configure("core.fsync", "committed,reference,pack-metadata")
        git.configure("receive.fsckObjects", "true")
        # One flush for a push, where loose objects would take one each.
        git.configure("receive.unpackLimit", "20")
    place = shlex.quote(str(path))
    lines: list[Line] = [
        green(f"new hub at {path}, for the ledger with root {root}"),
        f"  from another machine, its URL is USER@HOST:{place}",
        f"next: on the host that has the ledger, run `ledgerd sync {place}`, or give that URL;",
        f"      on each other host, run `ledgerd clone URL --root {root}`",
    ]
    return HubResult(path, root, lines=lines)
