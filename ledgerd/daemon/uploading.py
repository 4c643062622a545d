"""One upload to the bucket, as a child of the daemon."""

import sys

from ledgerd.actions.uploads import Uploaded, upload
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import clip, count
from ledgerd.daemon import children
from ledgerd.daemon.chores import Exchanged
from ledgerd.daemon.logs import log
from ledgerd.host import state_files
from ledgerd.ledger import LocalLedger


def main(ledger: LocalLedger, _: list[str]) -> None:
    try:
        done = upload(ledger) or Uploaded()
    except (Problem, Refusal, OSError) as error:
        done = Uploaded(trouble=str(error))
    if done.files:
        log.info("sent the bucket %s", count(done.files, "file"))
    told = Exchanged(done.unsent, done.trouble and clip(done.trouble, 1000))
    sys.stdout.buffer.write(state_files.encode(told))


if __name__ == "__main__":
    children.as_child(main)
