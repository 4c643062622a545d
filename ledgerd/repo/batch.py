"""Signed commits made in memory. Each passes the rules before anything is written."""

import time
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import structs

from ledgerd.records import codec, gitobjects, ids, messages, sshsig
from ledgerd.records.model import Entry, Observation, Policy
from ledgerd.records.trees import EMPTY_TREE, FILE_MODE, TREE_MODE, TreeEntry
from ledgerd.rules import policy as policies
from ledgerd.rules.admission import admit
from ledgerd.rules.dissent import contested_by
from ledgerd.rules.state import Objects, Reader, State


class OlderFormat(Exception):
    """The ledger's format must be raised before it can hold a new record."""


class Batch:
    def __init__(self, read: Reader, tip: str | None, key: sshsig.Key | None) -> None:
        self.new_objects: dict[str, tuple[str, bytes]] = {}
        self._draft: dict[str, tuple[str, bytes]] = {}
        self._key = key
        # Not a method: with no cycle, all that a batch holds is freed as soon as it is dropped.
        self._objects = Objects(partial(_read_through, self._draft, self.new_objects, read))
        self._state = State(self._objects, tip) if tip else None

    @property
    def state(self) -> State:
        assert self._state is not None, "a new ledger starts with add_policy"
        return self._state

    def sign_with(self, key: sshsig.Key) -> None:
        self._key = key

    def add(self, data: bytes) -> str:
        """Commit a record, unless it is there already. Returns its ID, or raises Refusal."""
        record, record_id = codec.parse(data), ids.sha256(data)
        if self._state and self._state.holds(record_id, record):
            return record_id
        if isinstance(record, Policy):
            self._add_policy(record, data, {})
        else:
            path = ids.path_of(record, record_id)
            message = messages.message_of(record, record_id, contested_by(self.state, record))
            self._commit(path[:-1], {path[-1]: data}, record.signer, message)
        return record_id

    def add_record(self, record: Entry | Observation) -> str:
        """The same for a new record, which still needs its summary. Raises OlderFormat."""
        if record.format > self.state.policy.format:
            raise OlderFormat
        return self.add(codec.dump(messages.summarised(record)))

    def amend_policy(self, new: Policy, signer: str, what: str) -> None:
        """Replaces the policy in force. `what` is the change, for the commit's title."""
        self.add_policy(
            structs.replace(
                new,
                summary=messages.POLICY_PREFIX + what,
                signer=signer,
                extra={},
                nonce=None,
                replaces=self.state.policy_id,
            )
        )

    def add_policy(self, policy: Policy, readme: bytes | None = None) -> None:
        self._add_policy(policy, codec.dump(policy), {ids.README_FILE: readme} if readme else {})

    def _add_policy(self, policy: Policy, data: bytes, files: dict[str, bytes]) -> None:
        files |= {ids.POLICY_FILE: data, ids.SIGNERS_FILE: policies.allowed_signers(policy)}
        message = messages.message_of(policy, ids.sha256(data), [])
        self._commit((), files, policy.signer, message)

    def _commit(
        self, folder: Sequence[str], files: Mapping[str, bytes], signer: str, message: str
    ) -> None:
        assert self._key, "a batch with no key yet is given one through sign_with"
        self._draft.clear()
        tree, parent = (self._state.tree, self._state.commit) if self._state else (None, None)
        fields = (self._insert(tree, folder, files), parent, signer, int(time.time()), message)
        signature = self._key.sign(gitobjects.format_commit(*fields))
        commit = self._store("commit", gitobjects.format_commit(*fields, signature))
        self._state = admit(self._objects, self._state, commit)
        self.new_objects |= self._draft

    def _insert(self, tree: str | None, folder: Sequence[str], files: Mapping[str, bytes]) -> str:
        old = self._objects.tree(tree) if tree else EMPTY_TREE
        if folder:
            below = found.oid if (found := old.get(folder[0])) else None
            entries = {folder[0]: TreeEntry(TREE_MODE, self._insert(below, folder[1:], files))}
        else:
            entries = {n: TreeEntry(FILE_MODE, self._store("blob", d)) for n, d in files.items()}
        for name, entry in entries.items():
            old = old.with_entry(name, entry)
        return self._store("tree", old.data)

    def _store(self, kind: str, data: bytes) -> str:
        oid = gitobjects.object_id(kind, data)
        self._draft[oid] = (kind, data)
        return oid


_Held = dict[str, tuple[str, bytes]]


def _read_through(draft: _Held, new: _Held, read: Reader, kind: str, oid: str) -> bytes:
    held = draft.get(oid) or new.get(oid)
    return held[1] if held else read(kind, oid)
