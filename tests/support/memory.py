"""A ledger in memory, with real signatures and the real rules."""

import itertools

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import structs

from ledgerd.queries.claims import row_status, set_status
from ledgerd.records import codec, ids, messages, sshsig
from ledgerd.records.model import (
    Instrument,
    Mask,
    MaskSet,
    OutcomeSet,
    Output,
    OutputSpec,
    Policy,
    Process,
    Rejudgement,
    Revision,
    Row,
    Run,
    SetAside,
    SetMember,
    Signer,
    Subject,
    Trace,
    Withdrawal,
)
from ledgerd.repo.writer import Batch
from ledgerd.rules.state import Objects, State

ROLES = {
    "alice": ["run", "certify", "admin"],
    "bob": ["run", "certify"],
    "carol": ["run"],
    "dave": ["run", "certify", "admin"],
}
KEYS = {name: Ed25519PrivateKey.from_private_bytes(name.encode().ljust(32)) for name in ROLES}
SUBJECT = Subject(run="true", outputs={"out": OutputSpec(stream="stdout")})
SUBJECT_ID = ids.subject_id(SUBJECT)
MASK_SETS = {name: MaskSet(masks={f"/{name}": Mask(action="ignore")}) for name in "mn"}

CLEAN, DIRTY = (Revision(commit="c" * 40, clean=clean) for clean in (True, False))


def outputs(raw="r", digest="a", leaves=10, hidden=1):
    raw, digest = ids.sha256(raw.encode()), ids.sha256(digest.encode())
    return {
        "out": Output(type="file", raw=raw, size=9, digest=digest, leaves=leaves, hidden=hidden)
    }


MASK_SETS["t"] = MaskSet(
    masks={"/t": Mask(action="tolerance", atol="1e-3")}, reference=ids.reference_of(outputs())
)
MASK_SETS["u"] = structs.replace(MASK_SETS["t"], reference=ids.reference_of(outputs("s", "b")))


def outcome(digest="a"):
    return ids.outcome_id(outputs(digest=digest))


class Memory:
    def __init__(self):
        self.stored = {}
        self.tip = None
        self.serial = itertools.count(1)
        signers = {
            name: Signer(key=sshsig.public_line(KEYS[name].public_key()), roles=roles)
            for name, roles in ROLES.items()
        }
        self.first = Policy(
            format=1,
            summary="policy: test",
            signer="alice",
            nonce="0" * 32,
            min_processes=2,
            min_signers=1,
            max_masked_percent=90,
            signers=signers,
        )
        self._commit("alice", lambda batch: batch.add_policy(self.first, b"readme"))

    def read(self, kind, oid):
        return self.stored[oid][1]

    @property
    def state(self):
        return State(Objects(self.read), self.tip)

    @property
    def dossier(self):
        return self.state.dossier(SUBJECT_ID)

    def assess(self, row_id):
        dossier = self.dossier
        return (row_status if row_id in dossier.rows else set_status)(dossier, row_id)

    def add(self, record, key=None):
        return self._commit(key or record.signer, lambda batch: batch.add(codec.dump(record)))

    def policy(self, signer="alice", **changes):
        state = self.state
        changes = {"replaces": state.policy_id, "nonce": None, "signer": signer} | changes
        new = structs.replace(state.policy, **changes)
        self._commit(signer, lambda batch: batch.add_policy(new))

    def change_signer(self, name, **changes):
        signers = self.state.policy.signers
        self.policy(signers=signers | {name: structs.replace(signers[name], **changes)})

    def _commit(self, signer, add):
        batch = Batch(self.read, self.tip, sshsig.SigningKey.of(KEYS[signer]))
        result = add(batch)
        self.stored |= batch.new_objects
        self.tip = batch.state.commit
        return result

    def make(self, kind, masks=None, **fields):
        common = {
            "format": 1,
            "summary": "",
            "signer": "alice",
            "procedure": "p",
            "subject": SUBJECT_ID,
            "at": "2026-01-01T00:00:00.000000Z",
            "nonce": f"{next(self.serial):032x}",
        }
        if masks:
            mask_set = MASK_SETS[masks]
            reasons = dict.fromkeys(mask_set.masks, "noise")
            common |= {"masks": ids.masks_id(mask_set), "mask_set": mask_set, "reasons": reasons}
        return messages.summarised(kind(**common | fields))

    def run(self, masks="m", end="complete", out=None, pid=None, **fields):
        out = out or outputs()
        ending = {"outputs": out, "outcome": ids.outcome_id(out), "exit": "0"}
        defaults = {
            "route": "load",
            "grade": "launched",
            "definition": SUBJECT,
            "process": Process(boot="b", namespace=1, pid=pid or 100 + next(self.serial), start=1),
            **(ending if end == "complete" else {"cause": "trouble"}),
        }
        return self.make(Run, masks, end=end, **defaults | fields)

    def traced(self, gaps=(), packages=None, **fields):
        trace = Trace(listing="0" * 64, gaps=list(gaps), packages=packages or {})
        return self.run(
            **{"format": 2, "instrument": Instrument(name="trace"), "trace": trace} | fields
        )

    def row(self, evidence, masks="m", **fields):
        policy = self.state.policy
        defaults = {
            "route": "load",
            "outcome": ids.outcome_id(outputs()),
            "processes": len(evidence),
            "min_processes": policy.min_processes,
            "min_signers": policy.min_signers,
            "format": policy.format,
            "require": policy.require,
            "definition": SUBJECT,
        }
        return self.make(Row, masks, evidence=evidence, **defaults | fields)

    def outcome_set(self, cited, masks="m", **fields):
        """`cited` has the runs for each digest."""
        members = [
            SetMember(outcome=outcome(digest), processes=len(runs), evidence=runs)
            for digest, runs in cited.items()
        ]
        usual = {"route": "load", "min_processes": 2, "min_signers": 1, "definition": SUBJECT}
        usual["format"] = self.state.policy.format
        return self.make(OutcomeSet, masks, members=members, **usual | fields)

    def effects(self):
        """The last commit's trailers on what it changes for the claims."""
        lines = self.stored[self.tip][1].decode().splitlines()
        return [line for line in lines if line.startswith(("Contests: ", "Elsewhere: "))]

    def rejudgement(self, run, masks="m", out=None, **fields):
        out = out or outputs()
        fields = {"end": "complete", "outputs": out, "outcome": ids.outcome_id(out)} | fields
        return self.make(Rejudgement, masks, run=run, **fields)

    def set_aside(self, run, **fields):
        return self.make(SetAside, run=run, why="a reason", **fields)

    def withdrawal(self, target, kind="row", **fields):
        return self.make(Withdrawal, target=target, target_kind=kind, why="a reason", **fields)

    def pair(self, **fields):
        return [self.add(self.run(**fields)) for _ in range(2)]
