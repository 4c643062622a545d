"""Makes the bare repository that hosts sync with."""

import os
import re
from pathlib import Path

from ledgerd.base.errors import Problem
from ledgerd.host import home
from ledgerd.queries import lookup
from ledgerd.repo import audit, hooks
from ledgerd.repo.hub import Hub
from ledgerd.workflows import new_ledger
from ledgerd.workflows.session import Session


def make_hub(session: Session, path: Path, root: str | None) -> tuple[Path, str]:
    """The hub, and the first commit that it requires. It is empty until a host syncs."""
    if re.match(r"[^/]*:", str(path)):
        cause = f"{path} looks like a URL"
        raise Problem(f"{cause}. Run `ledgerd hub` on the server itself, with a path there.")
    if root is not None:
        root = lookup.commit_prefix("--root", root)
    elif home.search(session.ledger):
        root = audit.first_commit(session.git.objects, session.state().commit)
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
    return path, root
