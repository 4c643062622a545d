"""Seeded random histories, judged by the rules and by a naive model."""

import random
from collections import Counter

import pytest
from memory import CLEAN, DIRTY, ROLES, SUBJECT_ID, Memory, outputs
from reference import Reference

from ledgerd.base.errors import Refusal
from ledgerd.records.model import Instrument
from ledgerd.rules.standing import Assessment

PARTS = 2
RAW = "rstuvw"


class History:
    def __init__(self, seed, seen):
        self.dice = random.Random(seed)
        self.ledger, self.model = Memory(), Reference(ROLES)
        self.seed, self.seen = seed, seen
        self.steps = []
        self.trouble = 1

    def usually(self, common, *rare, chance=0.12):
        return self.dice.choice(rare) if self.dice.random() < chance * self.trouble else common

    def pick(self, *kinds):
        keys = [key for kind in kinds for key in self.model.all(kind)]
        return self.dice.choice(keys) if keys else None

    def offer(self, record):
        try:
            self.model.records[self.ledger.add(record)] = record
        except Refusal as refusal:
            return str(refusal.rule)
        self.steps.append(record)
        return "admitted"

    def signer(self):
        return self.dice.choice(list(ROLES))

    def run(self):
        out = outputs(self.dice.choice(RAW), self.usually("a", "b"), hidden=self.usually(1, 9, 10))
        traced = [Instrument(name="t"), Instrument(name="t", must_agree=True)]
        make, more = self.ledger.run, {"instrument": self.usually(None, *traced)}
        if self.model.format == 2 and self.dice.random() < 0.3:
            make, more = self.ledger.traced, {"gaps": self.usually([], ["io_uring"])}
        elif self.model.format == 2 and self.dice.random() < 0.9:
            more |= {"format": 2, "source": self.usually(CLEAN, DIRTY, None)}
        self.offer(
            make(
                **more,
                masks=self.usually("m", "n", chance=0.25),
                end=self.usually("complete", "failed", "void"),
                out=out,
                pid=self.dice.randint(1, 6),
                route=self.usually("load", "continuation"),
                grade=self.usually("launched", "observed", "attested"),
                signer=self.signer(),
            )
        )

    def rejudge(self):
        key = self.pick("Run")
        if key and (run := self.model.records[key]).outputs:
            (raw,) = (r for r in RAW if outputs(r)["out"].raw == run.outputs["out"].raw)
            out, masks = outputs(raw, self.usually("a", "b")), self.dice.choice("mn")
            self.offer(self.ledger.rejudgement(key, masks, out, signer=self.signer()))

    def set_aside(self):
        troublesome = list(self.model.against(self.ledger.row([])))
        if key := self.usually(troublesome and self.dice.choice(troublesome), self.pick("Run")):
            self.offer(self.ledger.set_aside(key, signer=self.signer()))

    def withdraw(self):
        if key := self.pick("Row", "SetAside"):
            kind = "row" if key in self.model.all("Row") else "set-aside"
            self.offer(self.ledger.withdrawal(key, kind, signer=self.signer()))

    def policy(self):
        name, state = self.dice.choice(["bob", "carol", "dave"]), self.usually("revoked", "retired")
        if self.model.format == 2 and self.dice.random() < 0.6:
            self.model.require = self.dice.sample(
                ["traced", "committed", "exact"], self.dice.randint(0, 2)
            )
            self.ledger.policy(require=self.model.require)
        elif self.dice.random() < 0.3:
            self.model.min_processes = self.dice.randint(2, 3)
            self.model.min_signers = self.dice.randint(1, 2)
            self.ledger.policy(
                min_processes=self.model.min_processes, min_signers=self.model.min_signers
            )
        elif self.model.states[name] != "revoked":
            self.model.states[name] = state
            self.ledger.change_signer(name, state=state)

    def row(self):
        claim = {"masks": self.usually("m", "n"), "route": self.usually("load", "continuation")}
        blank = self.ledger.row([], **claim)
        runs = self.model.all("Run")
        evidence = [
            key
            for key, run in runs.items()
            if (run.route, run.masks, run.outcome) == (blank.route, blank.masks, blank.outcome)
            and not self.model.aside(key)
            and self.dice.random() < 0.8
        ]
        evidence += self.usually([], *([key] for key in runs)) if runs else []
        complete = [key for key in evidence if runs[key].end == "complete"]
        excused = [key for key in self.model.against(blank) if self.model.aside(key)]
        traced = [key for key, run in runs.items() if run.trace]
        trace = self.usually(next(iter(self.model.good_traces(blank)), None), None, *traced)
        row = self.ledger.row(
            evidence,
            trace=trace,
            require=self.usually(self.model.require, [], chance=0.05),
            processes=self.model.support(complete)[0] + self.usually(0, 1),
            set_aside=self.usually(excused, [], excused[1:]),
            signer=self.signer(),
            **claim,
        )
        expected = self.model.admits_row(row)
        verdict = self.offer(row)
        self.seen[verdict] += 1
        assert (verdict == "admitted") == expected, f"seed {self.seed}: {verdict} for {row}"

    def standings(self, dossier):
        return {k: Assessment(dossier, k, row).standing for k, row in dossier.rows.items()}

    def play(self, with_policy=True):
        moves = [self.run, self.row, self.rejudge, self.set_aside, self.withdraw, self.policy]
        for number in range(48):
            if with_policy and number == (0, 20, None)[self.seed % 3]:
                self.model.format = 2
                self.ledger.policy(format=2)
            # Calm spells let rows in, and stormy ones unsettle them.
            self.trouble = (0.3, 1.5)[number // 12 % 2]
            corrections = [weight * self.trouble for weight in (3, 3, 1, with_policy)]
            self.dice.choices(moves, [8, 6, *corrections])[0]()
            found = self.standings(self.ledger.dossier)
            assert found == {k: self.model.standing(k) for k in found}, f"seed {self.seed}"
            self.seen.update(map(str, found.values()))
        return self


def seeds(request, part):
    return range(part, request.config.getoption("--histories"), PARTS)


@pytest.mark.parametrize("part", range(PARTS))
def test_rules_and_model_admit_the_same_rows_and_give_the_same_standing(request, part):
    seen = Counter()
    for seed in seeds(request, part):
        History(seed, seen).play()
    # Else the histories could be too dull to tell the two apart.
    assert set(seen) >= {
        *("admitted", "signature", "route", "masks", "evidence", "dissent", "processes"),
        *("duplicate", "certified", "contested", "unsupported", "unresolved", "withdrawn"),
        "required",
    }


def shuffled(state, dice):
    """The subject's records, with each kind in a new order. Also how many kinds that moved."""
    dossier, moved = state.dossier(SUBJECT_ID), 0
    for kind in ("runs", "rows", "rejudgements", "set_asides", "withdrawals"):
        records = list(getattr(dossier, kind).items())
        order = dice.sample(records, len(records))
        setattr(dossier, kind, dict(order))
        moved += list(getattr(dossier, kind)) != [key for key, _ in records]
    return dossier, moved


@pytest.mark.parametrize("part", range(PARTS))
def test_standing_does_not_depend_on_the_order_of_records(request, part):
    seen = Counter()
    for seed in seeds(request, part):
        history = History(seed, Counter()).play()
        expected = history.standings(history.ledger.dossier)
        for _ in range(5):
            dossier, moved = shuffled(history.ledger.state, history.dice)
            assert history.standings(dossier) == expected, f"seed {seed}"
            seen.update(moved=moved, rows=len(expected))
    assert min(seen["moved"], seen["rows"]) > 0
