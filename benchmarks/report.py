"""A report of a ledger with many rows: the time to write it, and to open and search it.

usage: report.py [ROWS]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from msgspec import structs
from playwright.sync_api import sync_playwright

from ledgerd import Ledger
from ledgerd.ledger import LocalLedger, Paths
from ledgerd.records import codec, ids, messages

_BATCH = 100


def fill(project, rows):
    """One real row, and copies of it under other parameters. Each passes the rules."""
    declared = '[procedures.p]\nrun = "echo {n}"\nroute = "fresh"\ntrace = false\n'
    (project / "ledgerd.toml").write_text(declared)
    ledger = Ledger.init(project, name="bench")
    ledger.certify("p", {"n": "first"}, gap=0)
    writer = LocalLedger(Paths(ledger.path)).writer
    (dossier,) = writer.state().dossiers()
    (row,) = dossier.rows.values()

    def add(batch, number):
        subject = structs.replace(row.definition, params={"n": f"case-{number}."})
        where = {"definition": subject, "subject": ids.subject_id(subject)}

        def commit(record, **more):
            return batch.add(
                codec.dump(messages.summarised(structs.replace(record, **where, **more)))
            )

        commit(row, evidence=[commit(run) for run in dossier.runs.values()])

    for start in range(1, rows, _BATCH):
        numbers = range(start, min(start + _BATCH, rows))
        writer.append(lambda batch, numbers=numbers: [add(batch, number) for number in numbers])


def timed(action):
    began = time.monotonic()
    action()
    return time.monotonic() - began


def main(rows):
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        project = Path(folder)
        os.environ["XDG_STATE_HOME"] = str(project / "state")
        fill(project, rows)
        words = [sys.executable, "-m", "ledgerd", "report", "site"]
        seconds = timed(lambda: subprocess.run(words, cwd=project, check=True, capture_output=True))
        print(f"{rows} rows: written in {seconds:.1f} s")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        opening, searching = [], []
        for _ in range(5):
            page = browser.new_page()
            opening.append(
                timed(lambda page=page: page.goto((project / "site/index.html").as_uri()))
            )
            searching.append(timed(lambda page=page: page.fill("#search", "case-7")))
            assert f"of {rows}" in page.inner_text("#found")
        print(f"medians: opened in {median(opening):.2f} s, searched in {median(searching):.2f} s")
        browser.close()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
