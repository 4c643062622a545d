"""One run, from an empty folder to a record that is safe in the spool."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from ledgerd import __version__, stamps
from ledgerd.outputs.judge import Judge, first_failure
from ledgerd.progress import Progress
from ledgerd.records import codec, ids, messages
from ledgerd.records.model import EXIT_OUTPUT, Run
from ledgerd.records.text import bounded, clip
from ledgerd.repo.kept import Kept
from ledgerd.repo.spool import Spool
from ledgerd.runner import environment, files, linux, placeholders
from ledgerd.runner.collect import Blobs, Collector, unmasked
from ledgerd.runner.files import BadFile
from ledgerd.runner.launch import Ending, Stop, deferred_stop, launch
from ledgerd.runner.plan import Plan
from ledgerd.runner.signals import read_text
from ledgerd.runner.workdir import Workspace, workspace

_TAIL_BYTES = 8192
_NOT_RUN = (126, 127)


@dataclass
class Result:
    """A run's record, and what is said of the run on this terminal only."""

    run: Run
    spooled: bool
    stopped: bool = False
    stderr_tail: bytes = b""
    stderr_size: int = 0
    failing_line: str = ""
    also_wrote: list[str] = field(default_factory=list)

    @property
    def id(self) -> str:
        return ids.sha256(codec.dump(self.run))


def execute(plan: Plan, signer: str, kept: Kept, spool: Spool | None, progress: Progress) -> Result:
    linux.boot_and_namespace()
    with workspace(
        plan, lambda: progress.note("waiting for another run to leave the folder")
    ) as space:
        attempt = _Attempt(plan, space, kept, progress)
        result = Result(attempt.opening_record(signer), spooled=spool is not None)
        with deferred_stop() as stop:
            noting = (
                spool.note(result.run.nonce, codec.dump(result.run)) if spool else nullcontext()
            )
            with noting as note:
                attempt.make(result, stop)
                result.run = messages.summarised(result.run)
                if note:
                    note.finish(codec.dump(result.run))
        result.stopped = stop.signal is not None
    return result


class _Attempt:
    def __init__(self, plan: Plan, space: Workspace, kept: Kept, progress: Progress) -> None:
        self.plan, self.space, self.kept, self.progress = plan, space, kept, progress
        self.procedure = procedure = plan.procedure
        self.words = environment.command_line(procedure, "run", procedure.run, space.values)
        self.env = environment.environment(procedure, space.values, space.home)
        self.logs = {name: space.scratch / name for name in ("stdout", "stderr")}
        self.present = set(os.listdir(space.folder))
        inputs = {name for source in plan.sources for name in source.found}
        try:
            self.collector = Collector(space.folder, plan.outputs, inputs)
        except BadFile as error:
            raise procedure.problem("outputs", f"output {error}") from error

    def opening_record(self, signer: str) -> Run:
        """What stands for the run if ledgerd does not live to see it end."""
        run = Run(
            **stamps.heading(signer, self.procedure.name, self.plan.subject_id),
            masks=self.plan.masks_id,
            mask_set=self.plan.mask_set,
            reasons=self.procedure.reasons,
            route=self.procedure.route,
            end="void",
            cause="ledgerd was killed during the run",
            grade="launched",
            definition=self.plan.subject,
            sources=self.plan.origins,
            conditions=self._conditions(),
        )
        return messages.summarised(run)

    def make(self, result: Result, stop: Stop) -> None:
        def update(**fields: object) -> None:
            result.run = structs.replace(result.run, **fields)

        try:
            ending = self._launch(stop)
        except OSError as error:
            update(cause=clip(f"could not start {self.words[0]!r}: {error.strerror}", 300))
            return
        update(ended=stamps.now(), process=ending.process, exit=ending.exit)
        self._observe(result)
        if ending.strays:
            self.progress.note("the command left processes running, which were killed")
            update(conditions={**result.run.conditions, "strays": "killed"})
        if cause := self._void(ending):
            update(cause=clip(cause, 300))
            return
        # The process has ended, so whatever goes wrong from here on must not read as void.
        try:
            cause = self._failure(ending, result)
            update(**({} if cause else self._judged(ending)))
        except BadFile as error:
            cause = str(error)
        except Exception as error:
            cause = f"its outputs could not be read: {error!r}"
        update(end="failed" if cause else "complete", cause=clip(cause, 300) if cause else None)
        update(logs=self._keep(complete=not cause))

    def _launch(self, stop: Stop) -> Ending:
        stdin = None
        if self.plan.stdin:
            staged = self.space.staged / self.plan.stdin
            stdin = staged if staged.exists() else self.space.folder / self.plan.stdin
        return launch(
            self.words,
            self.space.folder,
            self.env,
            stdin,
            self.logs,
            self.procedure.timeout,
            stop,
            self.progress.output,
        )

    def _observe(self, result: Result) -> None:
        with suppress(OSError), self.logs["stderr"].open("rb") as log:
            result.stderr_size = log.seek(0, os.SEEK_END)
            log.seek(max(0, result.stderr_size - _TAIL_BYTES))
            result.stderr_tail = log.read()
            result.also_wrote = sorted(set(os.listdir(self.space.folder)) - self.present)

    def _void(self, ending: Ending) -> str | None:
        if ending.stopped_by:
            return f"stopped by the operator with {ending.stopped_by}"
        if ending.trouble:
            return f"its output could not be saved: {ending.trouble.strerror}"
        # A new file in the project is the run's own doing, and must not void a run that dissents.
        may_grow = self.procedure.workdir == "in-place"
        changed = next(filter(None, (s.changed(may_grow) for s in self.space.watched)), None)
        return f"input {changed!r} changed during the run" if changed else None

    def _failure(self, ending: Ending, result: Result) -> str | None:
        wanted = self.procedure.exit
        if ending.timed_out:
            return f"timed out after {self.procedure.timeout} s"
        if wanted != "any" and ending.status != wanted:
            how = "exit" if ending.status >= 0 else "killed by"
            return f"{how} {ending.exit}" + (f", expected {wanted}" if wanted else "")
        if wanted == "any" and ending.status in _NOT_RUN:
            return f"exit {ending.exit}, which means that a program could not be run"
        if failure := first_failure(
            self.procedure.fail_on, lambda name: read_text(self.logs[name])
        ):
            cause, result.failing_line = failure
            return cause
        return None

    def _judged(self, ending: Ending) -> dict[str, object]:
        raw = {}
        for name in self.plan.outputs:
            try:
                raw[name] = self.collector.collect(name, self.logs)
            except BadFile as error:
                raise BadFile(f"output {name}: {error}") from error
        if self.procedure.exit == "any":
            text = ending.exit.encode()
            raw[EXIT_OUTPUT] = unmasked("exit", ids.sha256(text), len(text), value=ending.exit)
        judge = Judge(self.plan.mask_set, _fetcher(self.collector))
        outputs = {name: judge.output(name, output) for name, output in raw.items()}
        hits = dict(judge.masker.hits)
        return {"outputs": outputs, "outcome": ids.outcome_id(outputs), "mask_hits": hits}

    def _keep(self, complete: bool) -> dict[str, str]:
        """Keep the outputs and logs, and return the logs' hashes. The record matters more."""
        not_kept, logs = self.procedure.not_kept, {}
        blobs: Blobs = dict(self.collector.always_kept) if complete else {}
        for name, content in self.collector.blobs.items():
            blobs |= content if complete and name not in not_kept else {}
        dropped = {self.plan.outputs[name].stream for name in not_kept}
        try:
            for name, path in self.logs.items():
                logs[name] = files.member(files.look(path, name), name).sha256
                blobs |= {} if name in dropped else {logs[name]: path}
            for digest, source in blobs.items():
                self.kept.add(digest, source)
            self.kept.sync(set(blobs))
        except (OSError, BadFile) as error:
            self.progress.note(f"the run is recorded, but its bytes could not be kept: {error}")
        return logs

    def _conditions(self) -> dict[str, str | dict[str, str]]:
        tools = {}
        for tool in self.procedure.tools:
            name = placeholders.fill(tool, self.space.values)
            if not (digest := self._hash_program(name, self.procedure.root)):
                raise self.procedure.problem("tools", f"{name!r} is not a file that can be read")
            tools[bounded(tool, 200)] = digest
        noted = {
            bounded(n, 200): bounded(self.env.get(n, os.environ.get(n, "")), 200)
            for n in self.procedure.note_env
        }
        found: Mapping[str, str | dict[str, str]] = {
            **linux.machine(),
            "ledgerd": __version__,
            "executable": self._hash_program(self.words[0], self.space.folder),
            "tools": tools,
            "env": noted,
        }
        return {key: value for key, value in found.items() if value}

    def _hash_program(self, name: str, folder: Path) -> str:
        on_path = None if "/" in name else shutil.which(name, path=self.env.get("PATH"))
        try:
            found = files.look(folder / (on_path or name), name)
            return "" if found.is_folder else files.member(found, name).sha256
        except BadFile:
            return ""


def _fetcher(collector: Collector) -> Callable[[str], bytes]:
    blobs = dict(collector.always_kept)
    for content in collector.blobs.values():
        blobs |= content

    def fetch(digest: str) -> bytes:
        source = blobs[digest]
        data = source if isinstance(source, bytes) else source.read_bytes()
        if ids.sha256(data) != digest:
            raise BadFile("an output was still being written after the run had ended")
        return data

    return fetch
