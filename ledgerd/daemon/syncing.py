"""One `sync`, as a child of the daemon."""

import sys

from ledgerd.actions.session import Session
from ledgerd.actions.sync import sync
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import clip
from ledgerd.daemon import children
from ledgerd.daemon.chores import Exchanged
from ledgerd.daemon.logs import log
from ledgerd.host import state_files


def main(session: Session, _: list[str]) -> None:
    try:
        done = sync(session, attended=False)
    except (Problem, Refusal, OSError) as error:
        told = Exchanged(trouble=clip(str(error), 1000))
    else:
        if done.pushed or done.fetched or done.restored:
            counts = (done.pushed, done.fetched, done.restored)
            log.info("synced: pushed %d, fetched %d, restored %d", *counts)
        for one in done.refused:
            log.error("parked %s: refused (%s). Next: %s", one.id, one.refusal, one.refusal.advice)
        refusal = done.refusal and f"{done.refusal.message}. `ledgerd sync` says what to do"
        held = next((f"a record waits: {why}" for why in done.held.values()), None)
        texts = (clip(text, 1000) if text else None for text in (done.problem or refusal, held))
        told = Exchanged(done.pending, *texts)
    sys.stdout.buffer.write(state_files.encode(told))


if __name__ == "__main__":
    children.as_child(main)
