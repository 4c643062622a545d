"""Histories that Hypothesis makes up, judged by the rules and by a naive model.

`--hypothesis-profile stress` searches longer.
"""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from memory import CLEAN, DIRTY, ROLES, SUBJECT_ID, Memory, outcome, outputs
from reference import Reference

from ledgerd.base.errors import Refusal
from ledgerd.records.codec import Malformed
from ledgerd.records.model import Instrument
from ledgerd.rules.standing import Assessment
from ledgerd.rules.state import Objects, State

NOWHERE = "0" * 64
RAW = {outputs(raw)["out"].raw: raw for raw in "rstuvw"}
REQUIREMENTS = st.lists(
    st.sampled_from(["traced", "committed", "exact", "portable"]), max_size=2, unique=True
)
HERE, THERE = ({"deb:cc": f"{n} #{n * 12}"} for n in "12")
SIGNERS = st.sampled_from(list(ROLES))
PLAIN_RUNS = st.fixed_dictionaries(
    {
        "raw": st.sampled_from(list(RAW.values())),
        "pid": st.integers(1, 6),
        "signer": SIGNERS,
        "toolchain": st.sampled_from([HERE, HERE, HERE, {}, THERE]),
    }
)
OTHER_ENDINGS = [{"digest": "b"}, {"end": "failed"}, {"end": "void"}]
OTHER_MASKS = [{"masks": "n"}, {"masks": "n", "digest": "b"}]
ODD_RUNS = [
    *OTHER_ENDINGS,
    *OTHER_MASKS,
    {"route": "continuation"},
    {"hidden": 9},
    {"hidden": 10},
    {"grade": "observed"},
    {"grade": "attested"},
    {"instrument": Instrument(name="t")},
    {"instrument": Instrument(name="t", must_agree=True)},
    {"source": DIRTY},
    {"source": None},
    {"format": 1},
    {"format": 2},
    {"digest": "b", "toolchain": THERE},
]
"""Ways in which a run can be other than a plain control that agrees."""
ODDITIES = st.sampled_from(ODD_RUNS)
TRACE_ODDITIES = st.sampled_from(
    [{}, {}, {"format": 2}, {"gaps": ["io_uring"]}, *OTHER_ENDINGS, *OTHER_MASKS]
)
FIRST_TERMS = st.one_of(REQUIREMENTS, st.just(["traced"]), st.just([]))
FIRST_RUNS = st.lists(PLAIN_RUNS, min_size=2, max_size=3, unique_by=lambda run: run["pid"])
LIES = ["cites", "omits", "trace", "require", "processes", "set_aside", "masks", "route", "signer"]
LIES += ["old_traces", "format", "trusts"]


def standings(dossier):
    return {key: Assessment(dossier, key, row).standing for key, row in dossier.rows.items()}


class Ledger(RuleBasedStateMachine):
    """Any exception of `admit` but a Refusal ends the test, as a wrong verdict does."""

    def __init__(self, seen):
        super().__init__()
        self.ledger, self.model, self.seen = Memory(), Reference(ROLES), seen
        self.objects = Objects(self.ledger.read)
        """Kept for the whole history, as a replay keeps it, with all that it caches."""

    def offer(self, record):
        try:
            key = self.ledger.add(record)
        except Refusal as refusal:
            return str(refusal.rule)
        except Malformed:
            return "format"
        assert self.model.trailers(key, record) in (None, self.ledger.effects())
        self.model.records[key] = record
        return "admitted"

    def one_of(self, data, keys):
        return data.draw(st.sampled_from(list(keys)))

    def add_run(self, fields, traced=False):
        fields = dict(fields)
        out = outputs(fields.pop("raw"), fields.pop("digest", "a"), hidden=fields.pop("hidden", 1))
        source, toolchain = fields.pop("source", CLEAN), fields.pop("toolchain")
        version = fields.setdefault("format", self.model.format)
        if version > 1:
            fields["source"] = source
        if version == 3:
            fields["toolchain"] = toolchain
        if traced:
            packages = {name: value[0] for name, value in toolchain.items() if version == 2}
            return self.offer(self.ledger.traced(out=out, packages=packages, **fields))
        return self.offer(self.ledger.run(out=out, **fields))

    def add_row(self, data, lies=(), masks="m", digest="a"):
        """Offers the row that the model would build, with each of `lies` told in it."""
        model, runs = self.model, self.model.all("Run")
        fields = {"masks": masks, "outcome": outcome(digest), "format": model.format}
        if "format" in lies:
            fields["format"] = self.one_of(data, (1, 2, 3))
        fields["old_traces"] = model.old_traces() if fields["format"] == 3 else []
        blank = self.ledger.row([], **fields)
        evidence = [key for key in runs if runs[key].outcome and model.is_evidence(key, blank)]
        if "omits" in lies:
            evidence = [key for key in evidence if data.draw(st.booleans())]
        if "cites" in lies:
            evidence.append(self.one_of(data, runs))
        excused = [key for key in model.against(blank) if model.aside(key)]
        fields |= {
            "trace": next(iter(model.good_traces(blank)), None),
            "processes": model.support(evidence, blank)[0],
            "set_aside": excused,
            "signer": self.one_of(data, self.able("certify")),
        }
        untrue = {
            "trace": st.sampled_from([None, NOWHERE, *runs]),
            "require": REQUIREMENTS,
            "processes": st.integers(0, 6),
            "set_aside": st.sampled_from([[], excused[1:], [*runs][:1]]),
            "masks": st.sampled_from("mn"),
            "route": st.just("continuation"),
            "signer": SIGNERS,
            "old_traces": st.sampled_from([[], model.old_traces()[1:], [NOWHERE]]),
            "trusts": st.sampled_from([{"network": "a reason"}, {"network": "another"}]),
        }
        fields |= {name: data.draw(untrue[name]) for name in lies if name in untrue}
        if fields["trace"] or model.require or "require" in lies:
            fields["format"] = max(fields["format"], 2)
        row = self.ledger.row(evidence, **fields)
        expected = model.admits_row(row)
        verdict = self.offer(row)
        self.seen[verdict] += 1
        assert (verdict == "admitted") == expected, f"{verdict} for {row}"

    def able(self, role):
        states = self.model.states
        return [name for name in ROLES if states[name] == "active" and role in ROLES[name]]

    @initialize(
        data=st.data(),
        odd=st.one_of(st.just({}), ODDITIES),
        lies=st.lists(st.sampled_from(LIES), max_size=1),
    )
    def start(self, data, odd, lies):
        """Most of the rules show only once there is a row, so a history starts near one."""
        self.dice = data.draw(st.randoms(use_true_random=True))
        self.add_first_runs(data, odd)
        self.add_row(data, lies)
        if self.model.format == 3 and data.draw(st.booleans()):
            self.row_under_another_toolchain(data, data.draw(FIRST_RUNS))

    def add_first_runs(self, data, odd):
        for _ in range(self.one_of(data, (2, 2, 1, 0))):
            self.raise_format()
        require = data.draw(FIRST_TERMS) if self.model.format > 1 else []
        if require:
            self.require(require)
        for run in data.draw(FIRST_RUNS):
            self.add_run(run | {"toolchain": HERE})
        if odd:
            self.add_run(data.draw(PLAIN_RUNS) | {"pid": 7} | odd)
        if "traced" in require:
            self.add_run(data.draw(PLAIN_RUNS), traced=True)

    @rule(run=PLAIN_RUNS, masks=st.sampled_from("mmn"))
    def plain_run(self, run, masks):
        self.add_run(run | {"masks": masks})

    @rule(run=PLAIN_RUNS, odd=ODDITIES, more=st.one_of(st.just({}), ODDITIES))
    def odd_run(self, run, odd, more):
        self.add_run(run | more | odd)

    @precondition(lambda self: self.model.format > 1)
    @rule(
        run=PLAIN_RUNS,
        odd=TRACE_ODDITIES,
    )
    def traced_run(self, run, odd):
        self.add_run(run | odd, traced=True)

    @rule(data=st.data(), masks=st.sampled_from("mmmn"))
    def true_row(self, data, masks):
        self.add_row(data, masks=masks)

    @precondition(lambda self: self.model.format == 3)
    @rule(data=st.data(), runs=st.lists(PLAIN_RUNS, min_size=1, max_size=2))
    def row_under_another_toolchain(self, data, runs):
        for run in runs:
            self.add_run(run | {"digest": "b", "toolchain": THERE, "raw": "w"})
        self.add_row(data, digest="b")

    @rule(data=st.data(), lies=st.lists(st.sampled_from(LIES), min_size=1, max_size=2))
    def false_row(self, data, lies):
        self.add_row(data, lies)

    @rule(data=st.data(), digests=st.text("aab", min_size=1, max_size=2), signer=SIGNERS)
    def rejudge(self, data, digests, signer):
        runs = {key: run for key, run in self.model.all("Run").items() if run.outputs}
        masks = self.one_of(data, "mmmn")
        others = [key for key, run in runs.items() if run.masks != self.ledger.row([], masks).masks]
        key = self.one_of(data, others or runs)
        for digest in digests:
            out = outputs(RAW[runs[key].outputs["out"].raw], digest)
            self.offer(self.ledger.rejudgement(key, masks, out, signer=signer))

    @rule(data=st.data())
    def excuse_all_dissent(self, data):
        signer = self.one_of(data, self.able("admin"))
        for key in self.model.against(self.ledger.row([])):
            self.offer(self.ledger.set_aside(key, signer=signer))

    @rule(data=st.data(), signer=SIGNERS)
    def set_aside(self, data, signer):
        self.offer(self.ledger.set_aside(self.one_of(data, self.model.all("Run")), signer=signer))

    @precondition(lambda self: self.model.all("Row") or self.model.all("SetAside"))
    @rule(data=st.data(), signer=SIGNERS)
    def withdraw(self, data, signer):
        rows = self.model.all("Row")
        key = self.one_of(data, rows | self.model.all("SetAside"))
        kind = "row" if key in rows else "set-aside"
        self.offer(self.ledger.withdrawal(key, kind, signer=signer))

    @rule(data=st.data(), what=st.sampled_from(["format", "terms", "min_processes", "min_signers"]))
    def change_policy(self, data, what):
        """A row follows, since stricter terms may leave room for a second."""
        if what == "format" or (what == "terms" and self.model.format == 1):
            self.raise_format()
        elif what == "terms":
            self.require(data.draw(REQUIREMENTS))
        else:
            number = self.one_of(data, (3, 2) if what == "min_processes" else (2, 1))
            setattr(self.model, what, number)
            self.ledger.policy(**{what: number})
        self.add_row(data)

    @rule(
        name=st.sampled_from(["bob", "carol", "dave"]),
        state=st.sampled_from(["revoked", "retired", "active"]),
    )
    def change_signer(self, name, state):
        if self.model.states[name] != "revoked":
            self.model.states[name] = state
            self.ledger.change_signer(name, state=state)

    def raise_format(self):
        if self.model.format < 3:
            self.model.format += 1
            self.ledger.policy(format=self.model.format)

    def require(self, requirements):
        requirements = [one for one in requirements if one != "portable" or self.model.format == 3]
        self.model.require = requirements
        self.ledger.policy(require=requirements)

    def dossier(self):
        return State(self.objects, self.ledger.tip).dossier(SUBJECT_ID)

    @invariant()
    def each_row_stands_as_in_the_model(self):
        found = standings(self.dossier())
        assert found == {key: self.model.standing(key) for key in self.model.all("Row")}
        self.seen.update(map(str, found.values()))
        holding = {self.model.records[k].outcome for k in found if found[k] == "certified"}
        self.seen.update(["two rows"] * (len(holding) > 1))

    @invariant()
    def standing_does_not_depend_on_the_order_of_records(self):
        shuffled = self.dossier()
        for kind in ("runs", "rows", "rejudgements", "set_asides", "withdrawals"):
            records = list(getattr(shuffled, kind).items())
            setattr(shuffled, kind, dict(self.dice.sample(records, len(records))))
            if shuffled.rows and list(getattr(shuffled, kind).items()) != records:
                self.seen[f"shuffled {kind}"] += 1
        assert standings(shuffled) == standings(self.dossier())

    @invariant()
    def the_rejudgements_of_a_run_are_those_among_all(self):
        dossier = self.dossier()
        for run in {one.run for one in dossier.rejudgements.values()}:
            plainly = [key for key, one in dossier.rejudgements.items() if one.run == run]
            assert list(dossier.rejudgements_of(run)) == plainly


def test_rules_and_model_admit_the_same_rows_and_give_the_same_standing():
    seen = Counter()
    length = settings(max_examples=3 * settings().max_examples, stateful_step_count=40)
    run_state_machine_as_test(lambda: Ledger(seen), settings=length)
    # Else the histories could be too dull to tell the two apart.
    assert set(seen) >= {
        *("admitted", "signature", "route", "masks", "evidence", "dissent", "processes"),
        *("duplicate", "required", "format", "two rows"),
        *("certified", "contested", "unsupported", "unresolved", "withdrawn"),
        *(f"shuffled {kind}" for kind in ("runs", "rows", "rejudgements", "set_asides")),
        "shuffled withdrawals",
    }


@pytest.mark.parametrize("odd", ODD_RUNS, ids=str)
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data())
def test_they_agree_on_each_odd_run_each_lie_and_each_revoked_key(odd, data):
    """Long histories are few, and may never put one of these just where it decides a verdict."""
    history = Ledger(Counter())
    history.add_first_runs(data, odd)
    for lie in data.draw(st.permutations([None, *LIES])):
        history.add_row(data, [lie])
    history.excuse_all_dissent(data)
    history.add_row(data)
    for name in data.draw(st.permutations(["bob", "carol", "dave"])):
        history.each_row_stands_as_in_the_model()
        history.change_signer(name, "revoked")
    history.each_row_stands_as_in_the_model()
