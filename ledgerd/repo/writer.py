"""Makes signed commits, and appends them to a ledger under its lock.

Each passes the rules in memory before anything is written. Every append commits the spool first.
"""

import os
import shlex
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from ledgerd.base.errors import Problem, Refusal, Rule
from ledgerd.base.progress import Progress
from ledgerd.base.text import visible
from ledgerd.host import keys, spool
from ledgerd.host.home import Home
from ledgerd.records import codec, gitobjects, ids, messages, sshsig
from ledgerd.records.codec import Malformed, TooNew
from ledgerd.records.gitobjects import EMPTY_TREE, FILE_MODE, TREE_MODE, TreeEntry
from ledgerd.records.model import FORMAT, Entry, Observation, Policy, Role, Run
from ledgerd.repo import audit
from ledgerd.repo.git import Git
from ledgerd.repo.hub import Hub
from ledgerd.rules.admission import admit, allowed_signers, signer_of
from ledgerd.rules.contests import effects_of
from ledgerd.rules.state import Dossier, Objects, Reader, State
from ledgerd.system import disk

T = TypeVar("T")
_Held = dict[str, tuple[str, bytes]]
"""Objects by ID, each with its kind."""

_MOST_TRIES = 50
_BATCH = 200
# How long a file that makes no sense may still be on its way in.
_ARRIVING_SECONDS = 2


class Busy(Exception):
    """Another writer holds the ledger's lock."""


class OlderFormat(Exception):
    """The ledger's format must be raised before it can hold a new record."""


class Batch:
    """Signed commits on top of `tip`, held in `new_objects`. Each has passed the rules."""

    def __init__(self, read: Reader, tip: str | None, key: sshsig.SigningKey | None) -> None:
        self.new_objects: _Held = {}
        self._draft: _Held = {}
        self._key = key
        # Not a method: with no cycle, all that a batch holds is freed as soon as it is dropped.
        self._objects = Objects(partial(_read_through, self._draft, self.new_objects, read))
        self._state = State(self._objects, tip) if tip else None

    @property
    def state(self) -> State:
        assert self._state is not None, "a new ledger starts with add_policy"
        return self._state

    def sign_with(self, key: sshsig.SigningKey) -> None:
        self._key = key

    def add(self, data: bytes) -> str:
        """Commit a record, unless it is there already. Return its ID, or raise Refusal."""
        record, record_id = codec.parse(data), ids.sha256(data)
        if self._state and self._state.holds(record_id, record):
            return record_id
        if isinstance(record, Policy):
            self._add_policy(record, data, {})
        else:
            path = ids.path_of(record, record_id)
            message = messages.message_of(
                record, record_id, effects_of(self.state, record_id, record)
            )
            self._commit(path[:-1], {path[-1]: data}, record.signer, message)
        return record_id

    def add_record(self, record: Entry | Observation) -> str:
        """Give a new record its summary, and `add` it. Raise OlderFormat."""
        if record.format > self.state.policy.format:
            raise OlderFormat
        return self.add(codec.dump(messages.summarised(record)))

    def amend_policy(self, new: Policy, signer: str, what: str) -> None:
        """Replace the policy in force. `what` is the change, for the commit's title."""
        new = structs.replace(new, summary=messages.POLICY_PREFIX + what, signer=signer)
        self.add_policy(structs.replace(new, extra={}, nonce=None, replaces=self.state.policy_id))

    def add_policy(self, policy: Policy, readme: bytes | None = None) -> None:
        self._add_policy(policy, codec.dump(policy), {ids.README_FILE: readme} if readme else {})

    def _add_policy(self, policy: Policy, data: bytes, files: dict[str, bytes]) -> None:
        files |= {ids.POLICY_FILE: data, ids.SIGNERS_FILE: allowed_signers(policy)}
        message = messages.message_of(policy, ids.sha256(data))
        self._commit((), files, policy.signer, message)

    def _commit(
        self, folder: Sequence[str], files: Mapping[str, bytes], signer: str, message: str
    ) -> None:
        assert self._key, "a batch with no key yet is given one through sign_with"
        self._draft.clear()
        tree, parent = (self._state.tree, self._state.commit) if self._state else (None, None)
        tree = self._insert(tree, folder, files)
        unsigned = gitobjects.format_commit(tree, parent, signer, int(time.time()), message)
        commit = self._store("commit", gitobjects.signed_commit(unsigned, self._key.sign(unsigned)))
        self._state = admit(self._objects, self._state, commit)
        self.new_objects |= self._draft

    def _insert(self, tree: str | None, folder: Sequence[str], files: Mapping[str, bytes]) -> str:
        old = self._objects.tree(tree) if tree else EMPTY_TREE
        if folder:
            found = old.get(folder[0])
            below = self._insert(found.oid if found else None, folder[1:], files)
            entries = {folder[0]: TreeEntry(TREE_MODE, below)}
        else:
            entries = {n: TreeEntry(FILE_MODE, self._store("blob", d)) for n, d in files.items()}
        for name, entry in entries.items():
            old = old.with_entry(name, entry)
        return self._store("tree", old.data)

    def _store(self, kind: str, data: bytes) -> str:
        oid = gitobjects.object_id(kind, data)
        self._draft[oid] = (kind, data)
        return oid


def _read_through(draft: _Held, new: _Held, read: Reader, kind: str, oid: str) -> bytes:
    held = draft.get(oid) or new.get(oid)
    return held[1] if held else read(kind, oid)


def enrol_line(name: str, public: str) -> str:
    """Return the command that enrols a key. It holds the key, since the admin is elsewhere."""
    return shlex.join(["ledgerd", "signer", "add", name, public])


def enrolled_name(policy: Policy, public: str) -> str | None:
    """Return the name under which a key is enrolled, whatever its state, or None."""
    return next((name for name, signer in policy.signers.items() if signer.key == public), None)


class Identity:
    """Whom a key signs as, and which spooled runs it may commit."""

    def __init__(self, git: Git, home: Home, key_file: Path, public: str) -> None:
        self._public = public
        self._hoped_for = None
        """The name that `clone` gave this host, which an admin may not have enrolled yet."""
        with suppress(Problem):  # A ledger that is only a hub or a clone has no host.toml.
            host = home.host()
            if host.key == key_file.absolute() and Hub(git).url:
                self._hoped_for = host.name
        self.name = ""
        self.waits = False

    def look_up(self, policy: Policy, strict: bool = True) -> None:
        """Find the key's name. If `strict`, raise Problem unless it is active, or waits to be."""
        known = enrolled_name(policy, self._public)
        self.name = known or self._hoped_for or self.name
        self.waits = bool(self._hoped_for and not known)
        if strict and not self.waits:
            try:
                signer_of(policy, self._public)
            except Refusal as refusal:
                raise Problem(f"cannot sign: {refusal.message}. Next: {refusal.advice}.") from None

    @property
    def not_enrolled(self) -> str:
        steps = f"`{enrol_line(self.name, self._public)}` and `ledgerd sync`"
        return f"{self.name} is not enrolled yet. An admin runs {steps}; then sync here"

    def require_enrolled(self) -> None:
        if self.waits:
            raise Problem(f"{self.not_enrolled}. Until then, `ledgerd run` keeps its runs.")

    def cannot_sign(self, run: Run, policy: Policy, adopt: Collection[str]) -> str | None:
        """Return why this key may not commit the run, or None if it may."""
        if self.waits:
            return self.not_enrolled
        if run.signer == self.name:
            return None
        signer = policy.signers.get(run.signer)
        # Its own host may yet send it, and then one run would be there twice.
        if signer and signer.state == "active" and run.signer != self._hoped_for:
            return (
                f"it needs the key of {run.signer}. If that is lost, an admin retires it, and "
                f"then `ledgerd flush --adopt {run.signer}` commits the run"
            )
        if run.signer in adopt:
            return None
        # The admin enrolled this host's key under another name than the one that it asked for.
        if run.signer == self._hoped_for and run.signer not in policy.signers:
            return None
        state = f", which is {signer.state}" if signer and signer.state != "active" else ""
        flush = f"`ledgerd flush --adopt {run.signer}`"
        return f"it needs the key of {run.signer}{state}. If that cannot sign again, run {flush}"

    def as_own(self, run: Run, run_id: str, adopt: Collection[str]) -> bytes:
        """Return the run under this key's name: the same bytes each time, so never twice.

        This key did not see another's run, so it is attested: it can dissent but never support.
        """
        extra = run.extra | {"was": {"signer": run.signer, "id": run_id}}
        grade = "attested" if run.signer in adopt else run.grade
        return codec.dump(structs.replace(run, signer=self.name, grade=grade, extra=extra))


class Writer:
    """Appends to this host's ledger with one key. Raise Problem if that key cannot sign."""

    def __init__(
        self,
        home: Home,
        key_file: Path | None = None,
        progress: Progress | None = None,
        rescue: spool.Rescue | None = None,
    ) -> None:
        self._rescue = rescue
        self.home, self._progress = home, progress or Progress()
        self.git = open_for_writing(home)
        key_file = key_file or home.host().key
        self._key = keys.load(key_file, self._progress.secret)
        self.who = Identity(self.git, home, key_file, self._key.public)
        self.who.look_up(self.state().policy)
        self.renamed: dict[str, str] = {}
        """The new IDs of runs that had to be signed under another name."""
        self.held: dict[str, tuple[str | None, str]] = {}
        """Spooled records that this key could not commit: ID to (subject, reason)."""

    @property
    def name(self) -> str:
        return self.who.name

    def state(self) -> State:
        return audit.verified_state(self.git)

    def dossier(self, subject: str) -> Dossier:
        return self.state().dossier(subject)

    def require_role(self, role: Role) -> None:
        """Raise Problem unless the key has the role. It is asked before long work."""
        policy = self.state().policy
        self.who.look_up(policy)
        if self.who.waits and role == "run":
            return
        self.who.require_enrolled()
        if role not in policy.signers[self.name].roles:
            raise Problem(f"{self.name} does not have the role {role!r}. Ask an admin for it.")

    def flush(self, adopt: Collection[str] = ()) -> int:
        """Commit what waits in the spool, and return how many records that was.

        The runs of the signers in `adopt` are signed as this key's own.
        """
        with lock(self.home):
            return self._drain(adopt=adopt)

    def flush_some(self) -> int:
        """Flush one batch, for a caller that must not wait. Raise Busy."""

        def refuse() -> None:
            raise Busy

        with lock(self.home, refuse):
            return self._drain(in_passing=True)

    def append(self, build: Callable[[Batch], T]) -> T:
        """Commit all that `build` adds, or nothing. It is called again if a push comes between."""
        with lock(self.home):
            self._drain()
            self.who.require_enrolled()
            try:
                return self._transact(build)
            except OlderFormat:
                self._raise_format()
            return self._transact(build)

    def raise_format(self) -> None:
        """Bring an older ledger to the newest format, which is the only one that is written.

        Raise Problem if that is not this key's decision alone.
        """
        with lock(self.home):
            self._raise_format()

    def _raise_format(self) -> None:
        policy = self.state().policy
        if policy.format == FORMAT:
            return
        cause = f"this ledger is of format {policy.format}, and ledgerd writes only format {FORMAT}"
        cure = _raising(FORMAT)
        if Hub(self.git).url:
            raise Problem(f"{cause}. Once every host is upgraded, {cure}, and each syncs.")
        if self.name not in policy.active("admin"):
            raise Problem(f"{cause}. First, {cure}.")

        def build(batch: Batch) -> None:
            newest = structs.replace(batch.state.policy, format=FORMAT)
            if newest != batch.state.policy:  # A push may have raised it meanwhile.
                batch.amend_policy(newest, self.name, f"set format={FORMAT}")

        self._transact(build)
        raised = f"raised this ledger from format {policy.format} to {FORMAT}"
        self._progress.note(f"{raised}, which an older ledgerd cannot read")

    def _transact(self, build: Callable[[Batch], T]) -> T:
        for _ in range(_MOST_TRIES):
            tip = self.state().commit
            batch = Batch(self.git.read, tip, self._key)
            self.who.look_up(batch.state.policy, strict=False)
            try:
                result = build(batch)
            except Refusal as refusal:
                refusal.commit = None  # It is never written, so there is nothing to look at.
                raise
            if not batch.new_objects:
                return result
            self.git.write(batch.new_objects.values())
            if advance(self.git, tip, batch.state, "ledgerd"):
                return result
        raise Problem(f"main kept moving in {self.home.path}. Try again.")

    def _drain(self, in_passing: bool = False, adopt: Collection[str] = ()) -> int:
        def offer(paths: list[Path], batch: Batch) -> list[Path]:
            return [path for path in paths if self._offer(batch, path, in_passing, adopt)]

        self.home.spool.recover(self._rescue)
        self.held = {}
        ready = self.home.spool.ready
        waiting, committed = disk.names(ready), 0
        for start in range(0, len(waiting), _BATCH):
            paths = [ready / name for name in waiting[start : start + _BATCH]]
            for path in self._transact(partial(offer, paths)):
                old_id = spool.id_in(path)
                if old_id in self.renamed:
                    self.home.spool.mark_dropped(old_id, self.renamed[old_id])
                disk.remove(path)
                committed += 1
            if in_passing and committed:
                break
        return committed

    def _offer(self, batch: Batch, path: Path, patient: bool, adopt: Collection[str]) -> bool:
        """Return whether the spooled run is now in the batch. If not, it is held or parked."""
        if not os.path.lexists(path):
            return False  # Parked on an earlier try.
        record_id = spool.id_in(path)
        try:
            data, run = spool.read_run(path, record_id)
            if batch.state.holds(record_id, run):
                return True
            reason = self.who.cannot_sign(run, batch.state.policy, adopt)
            if reason:
                self.held[record_id] = (run.subject, reason)
                return False
            if run.format > batch.state.policy.format:  # The policy that raised it was undone.
                self.held[record_id] = (run.subject, f"it waits until {_raising(run.format)}")
                return False
            if run.signer == self.name:
                batch.add(data)
            else:
                self.renamed[record_id] = batch.add(self.who.as_own(run, record_id, adopt))
        except TooNew as error:
            self.held[record_id] = (None, f"{error}. Upgrade ledgerd")
        except (Malformed, PermissionError) as error:
            if not (
                patient
                and abs(time.time() - disk.status(path, follow_symlinks=False).st_ctime)
                < _ARRIVING_SECONDS
            ):
                self.home.spool.park(path, visible(f"not a run record: {error}"))
        except Refusal as refusal:
            if refusal.rule is Rule.SIGNATURE:  # A later policy may admit it.
                self.held[record_id] = (run.subject, refusal.message)
            else:
                self.home.spool.park(path, visible(str(refusal)))
        else:
            return True
        return False


def _raising(version: int) -> str:
    return f"an admin runs `ledgerd policy set format={version}`"


def open_for_writing(home: Home) -> Git:
    """Return the repository. Raise Problem if ledgerd only reads such a one."""
    git = Git.open(home.path)
    git.require_writable()
    git.require_whole_history()
    return git


def lock(home: Home, on_wait: Callable[[], None] | None = None) -> AbstractContextManager[int]:
    return disk.locked(home.path / "writer.lock", on_wait)


def advance(git: Git, old: str, new: State, reason: str) -> bool:
    """Move main to a state that has passed the rules. Return False if it has left `old`."""
    if not git.swap_main(old, new.commit, reason):
        return False
    audit.remember(git, new.commit)
    try:
        audit.publish_signers(git, new, git.path)
    except (OSError, Problem) as error:
        cause = f"stock Git may check signatures against an old list of keys: {error}"
        raise Problem(f"the record is committed, but {cause}") from error
    return True
