"""`sync`: one exchange with the hub at a time, and the upkeep after it."""

import time
from functools import partial

from ledgerd.base.errors import Problem, Refusal
from ledgerd.host import state_files
from ledgerd.queries import lookup
from ledgerd.repo import audit, storage, writer
from ledgerd.system import disk
from ledgerd.workflows import uploads
from ledgerd.workflows.session import Session
from ledgerd.workflows.sharing.exchange import Exchange, Synced

DEFAULT_WAIT = 300.0


def sync(
    session: Session,
    url: str | None = None,
    branch: str | None = None,
    accept: str | None = None,
    wait: float = DEFAULT_WAIT,
    attended: bool = True,
) -> Synced:
    accept = None if accept is None else lookup.commit_prefix("--accept", accept)
    writer.open_for_writing(session.home)
    on_wait = partial(session.progress.note, "waiting for another sync to end")
    with disk.locked(session.home.path / "sync.lock", on_wait):
        # Only now, since the sync before may have changed the hub's address.
        exchange = Exchange(session, url, branch, accept, attended)
        audit.verified_state(exchange.git, session.progress.track)
        done = exchange.done
        try:
            exchange.repeat(time.monotonic() + wait)
        except Refusal as refusal:
            done.refusal = refusal
        except Problem as error:
            done.problem = str(error)
        exchange.conclude()
    if attended:  # The daemon has a chore for it, so that a long upload holds up no record.
        done.upload = uploads.upload(session)
    if not state_files.running_daemon(session.home):
        storage.repack(session.home.path, session.progress)  # Each fetch adds a pack.
    return done
