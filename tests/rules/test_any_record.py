"""Whatever a signer puts in a record, `admit` gives a verdict, and never a crash."""

import copy
from contextlib import suppress

import pytest
from freeze import thaw
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from memory import KEYS, Memory, outcome, outputs
from msgspec import structs

from ledgerd.base.errors import Problem, Refusal
from ledgerd.records import codec, ids, messages, sshsig
from ledgerd.records.model import Claim, Filed, Judged, Policy, Rejudgement, Run
from ledgerd.repo.git import Git
from ledgerd.repo.hub import CommittedRecord
from ledgerd.repo.writer import Batch
from ledgerd.rules.contests import effects_of
from ledgerd.rules.state import Objects, back_from

NOWHERE = "0" * 64


class Ledger:
    """One with every field of its format's rules, and each record's own parent."""

    def __init__(self, read, tip):
        self.read, self.tip, objects = read, tip, Objects(read)
        line = [oid for oid, _ in back_from(objects, tip)][::-1]
        data = [CommittedRecord(objects, oid).read() for oid in line]
        self.records = [(line[at], codec.parse(one)) for at, one in enumerate(data[1:])]
        self.values = {}
        for _, record in self.records:
            for path, value in places(ids.plain(record)):
                self.values.setdefault(key_of(path), {})[repr(value)] = value
        known = {subject for _, one in self.records if (subject := getattr(one, "subject", None))}
        self.ids = [NOWHERE, *sorted(known), *map(ids.sha256, data)]
        self.by_kind = {}
        for pair in self.records:
            self.by_kind.setdefault(type(pair[1]).__name__, []).append(pair)


def places(value, path=()):
    if path:
        yield path, value
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(inner, (*path, key))


def key_of(path):
    return next(key for key in reversed(path) if isinstance(key, str))


def of_three_formats():
    made, other = Memory(), {"format": 3, "toolchain": {"deb:cc": "2"}, "out": outputs("s", "b")}
    old = made.add(made.run())
    made.policy(format=2)
    trace = made.add(made.traced(packages={"deb:cc": "1"}))
    made.policy(format=3)
    made.add(made.row([old, trace], old_traces=[trace], trace=trace, trusts={"network": "why"}))
    runs = [made.add(made.run(**other)), made.add(made.run(masks="n", **other))]
    made.add(made.rejudgement(runs[1], out=other["out"]))
    second = made.add(made.row(runs, outcome=outcome("b"), old_traces=[trace]))
    made.add(made.outcome_set({"a": [old, trace], "b": runs}, old_traces=[trace]))
    made.add(made.run(end="failed", format=3, toolchain={"deb:cc": "3"}))
    made.add(made.set_aside(old))
    made.add(made.withdrawal(second))
    return made


@pytest.fixture(scope="module")
def ledgers(shared):
    thaw(shared, "format-2")
    git, memory = Git.open(shared.ledger), of_three_formats()
    return {2: Ledger(git.read, git.tip()), 3: Ledger(memory.read, memory.tip)}


def change_one_field(ledger, table, draw):
    """Takes it out, gives it another record's value or any ID, or adds a field."""
    how = draw(st.sampled_from(["remove", "swap", "id", "add"]))
    if how == "add":
        others = [one for _, one in ledger.records if ids.plain(one)["kind"] == table["kind"]]
        donor = ids.plain(draw(st.sampled_from(others)))
        name = draw(st.sampled_from(sorted(donor)))
        table[name] = donor[name]
        return
    every = [(path, value) for path, value in places(table) if path != ("kind",)]
    with_ids = [pair for pair in every if pair[1] in ledger.ids]
    path, _ = draw(st.sampled_from(with_ids if how == "id" and with_ids else every))
    for key in path[:-1]:
        table = table[key]
    if how == "remove":
        del table[path[-1]]
    else:
        known = [*ledger.values.get(key_of(path), {"": ""}).values()]
        table[path[-1]] = draw(st.sampled_from(ledger.ids if how == "id" else known))


def resealed(record):
    """With the IDs that its fields give, so that it gets past the first checks."""
    if isinstance(record, Run | Claim):
        record = structs.replace(record, subject=ids.subject_id(record.definition))
    if isinstance(record, Judged):
        record = structs.replace(record, masks=ids.masks_id(record.mask_set))
    if isinstance(record, Run | Rejudgement) and record.outputs:
        record = structs.replace(record, outcome=ids.outcome_id(record.outputs))
    with suppress(Exception):  # No summary can be made of some, and admit must still cope.
        return record if isinstance(record, Policy) else messages.summarised(record)
    return record


class Forger(Batch):
    """Signs a record whose message is its summary, if no true message can be made of it."""

    def offer(self, record):
        data = codec.dump(record)
        key = ids.sha256(data)
        if isinstance(record, Policy):
            return self.add_policy(record)
        message = f"{record.summary}\n"
        with suppress(Exception):
            effects = effects_of(self.state, key, record) if isinstance(record, Filed) else None
            message = messages.message_of(record, key, effects)
        path = ids.path_of(record, key)
        return self._commit(path[:-1], {path[-1]: data}, "alice", message)


@pytest.mark.parametrize(("version", "part"), [(2, 0), (2, 1), (2, 2), (3, 0), (3, 1)])
def test_admit_raises_only_a_refusal_or_a_problem(ledgers, version, part):
    ledger, rules = ledgers[version], set()

    @seed(part)
    @settings(max_examples=5 * settings().max_examples, suppress_health_check=list(HealthCheck))
    @given(st.data())
    def offer(data):
        kind = data.draw(st.sampled_from(sorted(ledger.by_kind)))
        parent, record = data.draw(st.sampled_from(ledger.by_kind[kind]))
        table = ids.plain(structs.replace(record, signer="alice"))
        for _ in range(data.draw(st.integers(1, 3))):
            change_one_field(ledger, table := copy.deepcopy(table), data.draw)
        try:
            changed = resealed(codec.parse(codec.to_toml(table).encode()))
        except codec.Malformed:
            return
        onto = data.draw(st.sampled_from([parent, parent, ledger.tip]))
        try:
            Forger(ledger.read, onto, sshsig.SigningKey.of(KEYS["alice"])).offer(changed)
            rules.add("admitted")
        except Refusal as refusal:
            rules.add(str(refusal.rule))
        except Problem:
            rules.add("problem")

    offer()
    assert rules >= {"admitted", "format", "evidence"}


def test_a_row_whose_trace_names_no_run_is_refused():
    ledger = Memory()
    ledger.policy(format=2, require=["traced"])
    with pytest.raises(Refusal, match="not a traced run that agrees"):
        ledger.add(ledger.row(ledger.pair(), trace=NOWHERE))
