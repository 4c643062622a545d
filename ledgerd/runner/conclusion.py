"""From a process that has ended to its record: hash, keep, then judge under the masks.

Once the outputs are hashed, the run is a fact that no trouble of ledgerd's may take back. If they
cannot be judged, it is recorded under no masks, and the rules wait for a rejudgement. If ledgerd is
killed, the next command that writes keeps what the run had written.
"""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct, field, structs

from ledgerd.base.errors import Problem
from ledgerd.base.progress import Progress
from ledgerd.base.secrets import Secret
from ledgerd.explain import outcome
from ledgerd.explain.outcome import JudgedOutput, Memory
from ledgerd.formats import parts, secret_search
from ledgerd.formats.nodes import TooSlow
from ledgerd.host.home import state_folder
from ledgerd.host.spool import RunNote, directions_of
from ledgerd.records import codec, ids, messages
from ledgerd.records.ids import bounded
from ledgerd.records.model import (
    EXIT_OUTPUT,
    MAX_LISTED,
    SECRET_IN,
    Conditions,
    MaskSet,
    Output,
    Run,
)
from ledgerd.runner import run_record
from ledgerd.runner.all_written import Area
from ledgerd.runner.collector import Blobs, Collector, EarlierFiles
from ledgerd.runner.run_record import ended
from ledgerd.store.blob import Blob
from ledgerd.store.kept import Kept, NotKept
from ledgerd.system import disk, files, installed
from ledgerd.system.process_control import StoppedMidway, StopRequest

TROUBLE = (Exception, StoppedMidway)

_SLOW_TO_KEEP = 16 << 20
ROOM_FOR_MEMBERS = 300
_WORTH_REMEMBERING = 1 << 16
_SLOT_DIGITS = 3
"""So there are at most 4,096 files, and a newer entry takes an older one's place."""


def describe_trouble(error: BaseException) -> str:
    """Return words for ledgerd's own trouble, which is never signed as a program's failure."""
    if isinstance(error, StoppedMidway):
        return "ledgerd was stopped"
    if isinstance(error, NotKept):
        return "the bytes that it is held against could not be had"
    if isinstance(error, MemoryError):
        return "ledgerd ran out of memory"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    is_expected = isinstance(error, Problem | OSError | TooSlow)
    return str(error) if is_expected else f"a bug in ledgerd: {error!r}"


class Conclusion(Struct):
    """Turns one run's outputs into its record, and keeps their bytes."""

    collector: Collector
    root: Path
    """Where `decode` commands run."""
    not_kept: Collection[str]
    kept: Kept
    progress: Progress
    logs: Mapping[str, Path] = {}
    stop: StopRequest = field(default_factory=StopRequest)
    note: RunNote | None = None
    """Holds what is to stand for the run if ledgerd is killed."""
    _raw: dict[str, Output] = {}
    _hashes: dict[str, str] = {}
    _stored: set[str] = set()
    _has_complained: bool = False

    def prepare_rescue(self, note: RunNote, top: Path) -> None:
        """Leave directions for `rescue`. `top` holds the run's folder and its logs."""
        collector, names = self.collector, [one.name for one in self.collector.secrets]
        folder, stamps = collector.folder.relative_to(top).as_posix(), collector.before.stamps
        areas = dict(collector.areas)
        directions = _Directions(str(top.parent), folder, stamps, [*self.not_kept], names, areas)
        with suppress(OSError):
            # Unlike msgspec's, this encoder takes file names that are not UTF-8.
            note.leave_directions(json.dumps(msgspec.to_builtins(directions)).encode())
            disk.spare_scratch(top, note.path)

    def of(self, run: Run, failure: Callable[[], str | None]) -> Run:
        """Return the run as complete or failed. Only trouble before the hashing is raised."""
        with self.stop.cutting_short():
            plain = self._hashed(run, failure)
        if not plain.outcome:
            return self.unfinished(plain)
        with self._only_complaining():
            self._hash_logs()
        found = self._secrets_in(run, plain.outputs)
        run = plain if run_record.why_unjudged(plain) else run
        run = structs.replace(run, logs=self._hashes, conditions=run.conditions | found)
        done = structs.replace(plain, logs=self._hashes, conditions=plain.conditions | found)
        if run.mask_set.decodes or run.mask_set.against:
            self._keep(done, self.not_kept)
            # Without its bytes it could never be judged, and would hold up its row for good.
            if not (self._has_complained or done.files.keys() & set(self.not_kept)):
                self._note(run_record.left_unjudged(done, "ledgerd was killed"))
            try:
                with self.stop.cutting_short():
                    done = self._judged(run)
            except TROUBLE as error:
                done = run_record.left_unjudged(done, describe_trouble(error))
        elif sum(output.size for output in done.files.values()) > _SLOW_TO_KEEP:
            self._note(done)
        self._keep(done, () if run_record.why_unjudged(done) else self.not_kept)
        return self._with_members(done)

    def unfinished(self, run: Run) -> Run:
        """Return a void or failed run with its logs, and what it had written of its outputs."""
        self._note(run)
        written = dict(run.written)
        # Not cut short by the stop that ended it, since this may be all that is left of the work.
        with (
            suppress(StoppedMidway),
            self.progress.working("keeping what it wrote"),
            self.stop.until_asked_anew(),
        ):
            with self._only_complaining():
                self._hash_logs()
                for name, spec in run.definition.outputs.items():
                    if spec.stream or spec.pattern or name in written or name in self.not_kept:
                        continue
                    output = self.collector.collect_unfinished(name)
                    if output:
                        written[name] = output
            conditions = run.conditions | self._secrets_in(run, written)
            kept = structs.replace(run, written=written, logs=self._hashes, conditions=conditions)
            self._keep(kept, self.not_kept)
            run = kept
        return run

    def _secrets_in(self, run: Run, outputs: Mapping[str, Output]) -> Conditions:
        """Return the condition that says which outputs hold secrets, while the values are known."""
        secrets, found = self.collector.secrets, {}
        if not (secrets or run.conditions.get("passed")):
            return {}
        places: dict[str, list[str | bytes]] = {name: [str(log)] for name, log in self.logs.items()}
        for name, output in outputs.items():
            blobs = self.collector.blobs.get(name, {})
            sources = [self.collector.always_kept.get(output.raw, b""), *blobs.values()]
            places[name] = list(dict.fromkeys([*places.get(name, ()), *sources]))
        for place, sources in places.items():
            # Most files hold none, and are read once for all.
            suspects = secrets if secrets and _holds(sources, secrets) else ()
            names = " ".join(dict.fromkeys(s.name for s in suspects if _holds(sources, [s])))
            if names:
                doubt = f"{place} may hold the value of {names}"
                self.progress.note(f"{doubt}, so it stays on this host")
                found[place] = names
        return {SECRET_IN: found or "nothing"}

    def _with_members(self, run: Run) -> Run:
        """List some files of each folder, so that a clone with no kept bytes finds them."""
        outputs, room = dict(run.outputs), ROOM_FOR_MEMBERS
        for name, out in run.outputs.items():
            if out.type in parts.TREES and name not in run.private:
                every = parts.manifest_members(self._fetch(out.raw).read())
                regular = (one for one in every if one.kind in ("file", "exec"))
                first = islice(regular, min(MAX_LISTED, room))
                members = {bounded(one.path, 200): one.sha256 for one in first}
                outputs[name], room = structs.replace(out, members=members), room - len(members)
        return structs.replace(run, outputs=outputs)

    def _hashed(self, run: Run, failure: Callable[[], str | None]) -> Run:
        """Return the run as failed, or as complete under no masks."""
        raw = self._raw
        try:
            try:
                cause = failure()
                if cause:
                    return self._failed(run, cause)
            except TooSlow as error:  # A faster host might have finished.
                run = run_record.left_unjudged(_under(MaskSet(), run), f"fail_on: {error}")
            self.collector.hash_large_outputs()
            for name in run.definition.outputs:
                raw[name] = self.collector.collect(name, self.logs)
            if run.exit and run.definition.exit == "any":
                digest = ids.sha256(run.exit.encode())
                raw[EXIT_OUTPUT] = parts.unmasked("exit", digest, len(run.exit), value=run.exit)
            outputs = {name: parts.as_bytes(output, self._fetch) for name, output in raw.items()}
        except files.BadFile as error:
            return self._failed(run, str(error))
        if run.mask_set.decodes or run.mask_set.against:
            run = _under(MaskSet(fail_on=run.mask_set.fail_on), run)
        return _complete(run, outcome.Judgement(outputs))

    def _judged(self, run: Run) -> Run:
        judging, memory = (run.mask_set, run.definition), JudgedBefore(run.mask_set)
        try:
            add = self.collector.add
            self._raw = outcome.with_decoded(self._raw, *judging, self.root, self._fetch, keep=add)
            done = outcome.judge(self._raw, *judging, self._fetch, memory=memory)
        except files.BadFile as error:
            return self._failed(run, str(error))
        if run.mask_set.lacks_reference and not done.cause:
            own = structs.replace(run.mask_set, reference=ids.reference_of(done.outputs))
            run = structs.replace(run, mask_set=own, masks=ids.masks_id(own))
        return self._failed(run, done.cause) if done.cause else _complete(run, done)

    def _note(self, run: Run) -> None:
        if self.note:
            self.note.update(codec.dump(run))

    def _failed(self, run: Run, cause: str) -> Run:
        return structs.replace(ended(run, "failed", cause), written=self._raw)

    def _fetch(self, digest: str) -> Blob:
        return self.collector.fetch(digest) or self.kept.fetch(digest)

    def _hash_logs(self) -> None:
        for name, path in self.logs.items():
            self._hashes[name] = parts.member_for(files.look(path, name), name).sha256

    def _keep(self, run: Run, not_kept: Collection[str]) -> None:
        blobs: Blobs = dict(self.collector.always_kept)
        for name in run.files.keys() - set(not_kept):
            blobs |= self.collector.blobs.get(name, {})
        dropped = {run.definition.outputs[name].stream for name in not_kept}
        blobs |= {key: str(self.logs[n]) for n, key in self._hashes.items() if n not in dropped}
        new = {digest: source for digest, source in blobs.items() if digest not in self._stored}
        with self._only_complaining():
            self._stored |= self.kept.add_as_pack(new)
            for digest in new.keys() - self._stored:
                self.kept.add(digest, new[digest])
                self._stored.add(digest)
            self.kept.sync()

    @contextmanager
    def _only_complaining(self) -> Iterator[None]:
        """Only complain if the block fails: the record matters more than the bytes."""
        try:
            yield
        except TROUBLE as error:
            why = error if isinstance(error, files.BadFile) else describe_trouble(error)
            if not self._has_complained:
                self.progress.note(f"the run is recorded, but its bytes could not be kept: {why}")
            self._has_complained = True


def _holds(sources: list[str | bytes], secrets: Sequence[Secret]) -> bool:
    """Whether any of these holds a secret. What cannot be searched is taken to."""
    wanted = secret_search.spellings(secret.value for secret in secrets)
    try:
        blobs = (Blob.of(one if isinstance(one, bytes) else Path(one)) for one in sources)
        return any(secret_search.holds(blob, wanted) for blob in blobs)
    except TROUBLE:
        return True


def _under(bare: MaskSet, run: Run) -> Run:
    return structs.replace(run, mask_set=bare, masks=ids.masks_id(bare), reasons={})


def _complete(run: Run, done: outcome.Judgement) -> Run:
    fields = {"outputs": done.outputs, "outcome": ids.outcome_id(done.outputs), "cause": None}
    return messages.summarised(structs.replace(run, end="complete", mask_hits=done.hits, **fields))


class _Directions(Struct):
    scratch: str
    folder: str
    stamps: dict[str, tuple[int, int, int]]
    not_kept: list[str]
    secrets: list[str]
    """Only their names."""
    areas: dict[str, Area] = {}


@contextmanager
def rescue(kept: Kept, progress: Progress, record: bytes, note: Path) -> Iterator[bytes]:
    """Keep what a killed ledgerd's run wrote, yield its record, and then remove its folder."""
    top = None
    with suppress(Exception):  # The record matters more than the bytes.
        told = msgspec.convert(json.loads(directions_of(note).read_bytes()), _Directions)
        run, top = codec.parse(record), disk.spared_for(Path(told.scratch), note)
        if top and isinstance(run, Run):
            before = EarlierFiles(told.stamps)
            collector = Collector(top / told.folder, run.definition.outputs, set(), before)
            collector.areas = told.areas
            # The values are gone. Every file holds the empty one, and so is held back.
            collector.secrets = [Secret(name, "") for name in told.secrets]
            logs = {name: top / name for name in ("stdout", "stderr") if (top / name).exists()}
            conclusion = Conclusion(collector, top, told.not_kept, kept, progress, logs=logs)
            found = conclusion.unfinished(structs.replace(run, written={}))
            # A complete one already has the hashes of what has now been kept.
            record = record if run.outcome else codec.dump(found)
    yield record
    if top:
        disk.remove_tree(top)


class JudgedBefore(Memory):
    """What the masks made of the same bytes before, so that a large output is decoded only once.

    It lies beside this account's keys, where no other account can write and no sandbox can look.
    `verify --deep` and `rejudge` never read it.
    """

    def __init__(self, mask_set: MaskSet) -> None:
        self._masks = ids.masks_id(mask_set)

    def recall(self, name: str, raw: Output) -> JudgedOutput | None:
        if raw.size >= _WORTH_REMEMBERING:
            with suppress(OSError, RuntimeError):  # The second, for an account with no home.
                key, file = self._slot(name, raw)
                seal, _, body = file.read_bytes().partition(b"\n")
                if seal == ids.sha256(key + body).encode():
                    return msgspec.convert(json.loads(body), JudgedOutput)
        return None

    def note(self, name: str, raw: Output, judged: JudgedOutput) -> None:
        if raw.size >= _WORTH_REMEMBERING:
            body = json.dumps(msgspec.to_builtins(judged)).encode()
            with suppress(OSError, RuntimeError):
                key, file = self._slot(name, raw)
                disk.make_folder(file.parent)
                disk.write_atomically(file, ids.sha256(key + body).encode() + b"\n" + body, 0o600)

    def _slot(self, name: str, raw: Output) -> tuple[bytes, Path]:
        question = [installed.fingerprint(), self._masks, name, ids.plain(raw)]
        key = ids.sha256(json.dumps(question).encode())
        return key.encode(), state_folder() / "judged" / key[:_SLOT_DIGITS]
