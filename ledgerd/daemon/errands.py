"""The child that syncs, uploads or repacks once, and prints how it went."""

import sys
import time

from ledgerd.actions import sync, uploads
from ledgerd.base.errors import Problem, Refusal
from ledgerd.base.text import clip, count
from ledgerd.daemon import children
from ledgerd.daemon.children import log
from ledgerd.daemon.chores import ErrandReport
from ledgerd.host import state_files
from ledgerd.ledger import LocalLedger
from ledgerd.repo import storage
from ledgerd.system import process_control


def main(ledger: LocalLedger, words: list[str]) -> None:
    try:
        done = {"sync": _sync, "upload": _upload, "repack": _repack}[words[0]](ledger)
    except (Problem, Refusal, OSError) as error:
        done = ErrandReport(trouble=str(error))
    trouble, held = (clip(text, 1000) if text else None for text in (done.trouble, done.held))
    sys.stdout.buffer.write(state_files.encode(ErrandReport(done.pending, trouble, held)))


def _sync(ledger: LocalLedger) -> ErrandReport:
    done = sync.sync(ledger, attended=False)
    counts = (done.traffic.pushed, done.traffic.fetched, done.traffic.restored)
    if any(counts):
        log.info("synced: pushed %d, fetched %d, restored %d", *counts)
    for one in done.rebaser.refused:
        log.error("parked %s: refused (%s). Next: %s", one.id, one.refusal, one.refusal.advice)
    refusal = f"{done.refusal.message}. `ledgerd sync` says what to do" if done.refusal else None
    held = next((f"a record waits: {why}" for why in done.held.values()), None)
    return ErrandReport(done.traffic.pending, done.problem or refusal, held)


def _upload(ledger: LocalLedger) -> ErrandReport:
    done = uploads.upload(ledger) or uploads.UploadInfo()
    if done.files:
        log.info("sent the bucket %s", count(done.files, "file"))
    return ErrandReport(done.unsent, done.trouble)


def _repack(ledger: LocalLedger) -> ErrandReport:
    began = time.monotonic()
    process_control.give_way()
    storage.repack_now(ledger.home.path)
    log.info("repacked in %.1f s", time.monotonic() - began)
    return ErrandReport()


if __name__ == "__main__":
    children.as_child(main)
