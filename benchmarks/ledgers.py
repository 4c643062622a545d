"""Large ledgers. Each record is a real run's, with another case's hashes, and passes the rules."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import structs
from projects import LEDGERD, new_project, sh

from ledgerd.base.progress import Progress
from ledgerd.host import keys, stamps
from ledgerd.ledger import LocalLedger, Paths
from ledgerd.records import codec, ids, messages, model
from ledgerd.records.model import Entry, Row, Run
from ledgerd.repo import storage
from ledgerd.repo.writer import Batch

_SIGNERS = ("bench", "host-a", "host-b", "host-c")
_BATCH = 200
_CLOCK = "$(date +%s%N)"
PROCEDURES: dict[str, dict[str, Any]] = {
    "turn": {
        "run": f"""echo '{{"at": '{_CLOCK}', "gold": 12, "map": [1, 2], "seed": "{{n}}"}}' > s""",
        "inputs": ["world.txt"],
        "outputs": {"save": "s", "log": {"from": "stdout"}},
        "masks": {"/at": "the wall clock"},
    },
    "build": {
        "run": "mkdir dist; cp world.txt dist; echo {n} > dist/version",
        "inputs": ["world.txt"],
        "outputs": ["dist"],
        "versions": ["git --version"],
        "env": {"SOURCE_DATE_EPOCH": "0"},
    },
    "train": {
        "run": "echo {n} > model.bin; echo loss 0.25",
        "outputs": {"model": "model.bin", "loss": {"from": "stdout", "pattern": r"loss (\S+)"}},
    },
}


class Grower:
    def __init__(self, project: Path) -> None:
        self.project = new_project(
            project, **{name: {**one, "trace": False} for name, one in PROCEDURES.items()}
        )
        (project / "world.txt").write_text("a world\n")
        self._keys = {name: keys.load(keys.default_key(name)) for name in _SIGNERS}
        for name in _SIGNERS[1:]:
            sh(project, LEDGERD, "signer", "add", name, self._keys[name].public)
        for name in PROCEDURES:
            sh(project, LEDGERD, "certify", name, "n=0", "--gap=0")
        self._writer = LocalLedger(Paths(project / ".ledger")).writer
        self.models = [
            (*(*dossier.runs.values(),)[:1], *dossier.rows.values())
            for dossier in self._writer.state().dossiers()
        ]
        self.commits = int(sh(project, "git", "-C", ".ledger", "rev-list", "--count", "main"))
        self._dice = random.Random(1)
        self._certified: list[tuple[Run, Row, str]] = []

    def grow(self, commits: int, step: Callable[[Batch], object] | None = None) -> None:
        """In the daemon's batches, with the daemon's upkeep after each."""

        def fill(batch: Batch) -> None:
            until = min(commits, self.commits + _BATCH)
            while self.commits < until:
                (step or self._something)(batch)

        while self.commits < commits:
            self._writer.append(fill)
            storage.repack(self.project / ".ledger", Progress())

    def _something(self, batch: Batch) -> None:
        odds = {
            self._certify: 44,
            self._run_again: 40,
            self._fail_to_repeat: 6,
            self._contest: 3,
            self._compare: 3,
            self._two_outcomes: 2,
            self._interrupt: 2,
        }
        (action,) = self._dice.choices([*odds], [*odds.values()])
        (action if self._certified else self._certify)(batch)

    def _certify(self, batch: Batch, models: tuple[Run, Row] | None = None) -> None:
        run, row = self.new_subject(models)
        evidence = [self.add_run(batch, run) for _ in range(self._dice.choice([2, 2, 2, 3, 5]))]
        row = structs.replace(row, evidence=evidence, processes=len(evidence))
        self._certified.append((run, row, self.add(batch, row, "bench")))

    def _run_again(self, batch: Batch) -> None:
        self.add_run(batch, self._dice.choice(self._certified)[0])

    def _fail_to_repeat(self, batch: Batch) -> None:
        run = self.new_subject()[0]
        for _ in range(3):
            self.add_run(batch, self._other_outcome(run))

    def _contest(self, batch: Batch) -> None:
        """A third are then set aside, a third withdrawn, and a third stay contested."""
        run, _, row_id = self._certified.pop(self._dice.randrange(len(self._certified)))
        dissenter = self.add_run(batch, self._other_outcome(run))
        heading = stamps.heading("bench", run.procedure, run.subject)
        corrections = [
            model.SetAside(**heading, run=dissenter, why="the disk was full"),
            model.Withdrawal(**heading, target=row_id, target_kind="row", why="it does not repeat"),
            None,
        ]
        if correction := self._dice.choice(corrections):
            self.add(batch, correction, "bench")

    def _compare(self, batch: Batch) -> None:
        run, row, base = self._dice.choice(self._certified)
        self._certify(batch, (run, row))
        other, _, other_row = self._certified[-1]
        finding = model.Finding(
            **stamps.heading("bench", run.procedure, run.subject),
            verdict="effect",
            base=base,
            other=model.Cited(subject=other.subject, row=other_row),
            other_procedure=other.procedure,
            compared=[*run.outputs],
            differing=[name for name, out in run.outputs.items() if out.size],
        )
        self.add(batch, finding, "bench")

    def _two_outcomes(self, batch: Batch) -> None:
        run, row = self.new_subject()
        members = [
            model.SetMember(
                outcome=str(one.outcome),
                processes=2,
                evidence=[self.add_run(batch, one), self.add_run(batch, one)],
            )
            for one in (run, self._other_outcome(run))
        ]
        shared = {name: getattr(row, name) for name in model.Claim.__struct_fields__}
        self.add(batch, model.OutcomeSet(**shared, members=members), "bench")

    def _interrupt(self, batch: Batch) -> None:
        run, cause = self._dice.choice(self._certified)[0], "stopped by the operator with SIGINT"
        self.add_run(batch, structs.replace(run, end="void", cause=cause, outcome=None, outputs={}))

    def new_subject(self, models: tuple[Run, Row] | None = None) -> tuple[Run, Row]:
        run, row = models or self._dice.choice(self.models)
        inputs = [structs.replace(one, sha256=self._hash()) for one in run.definition.inputs]
        subject = structs.replace(run.definition, params={"n": self._hash()[:8]}, inputs=inputs)
        where = {"definition": subject, "subject": ids.subject_id(subject)}
        run = self._other_outcome(structs.replace(run, **where))
        return run, structs.replace(row, **where, outcome=run.outcome)

    def _other_outcome(self, run: Run) -> Run:
        outputs = {
            name: structs.replace(out, raw=(fresh := self._hash()), digest=fresh)
            for name, out in run.outputs.items()
            if out.size
        }
        outputs = run.outputs | outputs
        return structs.replace(run, outputs=outputs, outcome=ids.outcome_id(outputs))

    def new_process(self, run: Run) -> Run:
        """What a mask hides differs in every run, and so does the hash of the raw bytes."""
        assert run.process
        pid, start = self._dice.randrange(1 << 22), self._dice.randrange(1 << 32)
        noisy = {
            name: structs.replace(out, raw=self._hash())
            for name, out in run.outputs.items()
            if out.hidden
        }
        return structs.replace(
            run,
            process=structs.replace(run.process, pid=pid, start=start),
            outputs=run.outputs | noisy,
            ended=stamps.now(),
        )

    def add_run(self, batch: Batch, run: Run) -> str:
        return self.add(batch, self.new_process(run), self._dice.choice(_SIGNERS))

    def add(self, batch: Batch, record: Entry, signer: str) -> str:
        batch.sign_with(self._keys[signer])
        self.commits += 1
        return batch.add(signed_as(record, signer))

    def _hash(self) -> str:
        return self._dice.randbytes(32).hex()


def signed_as(record: Entry, signer: str) -> bytes:
    new = structs.replace(record, signer=signer, at=stamps.now(), nonce=stamps.new_nonce())
    return codec.dump(messages.summarised(new))
