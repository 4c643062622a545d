"""The table of toolchains, on short and crowded histories: against the model, and by its laws.

A history starts in format 1 or 2, and has its claim in format 3 unless it says otherwise.
"""

import contextlib
import random
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st
from memory import ROLES, Memory, outcome, outputs
from msgspec import structs
from reference import Reference

from ledgerd.base.errors import Refusal
from ledgerd.records.model import Instrument, Row
from ledgerd.rules import dissent, rows, standing
from ledgerd.rules.standing import Assessment

ONE, REBUILT, TWO, THREE = (f"{one[0]} #{one[1] * 12}" for one in ("1a", "1b", "2a", "3a"))
HERE = {"deb:cc": ONE}
TOOLCHAINS = [
    *[{"deb:cc": TWO}] * 6,
    {"deb:cc": TWO, "gpu": "one"},
    {"deb:cc": TWO, "gpu": "two"},
    {"deb:cc": THREE},
    {"deb:cc": REBUILT},
    {"deb:cc": "absent"},
    {"gpu": "one"},
    HERE,
]
ENDINGS = [*"bbbbbbca", "exit 1", "exit 1", "exit 2", "void"]
ODDITIES = [
    *[{}] * 8,
    *[{"traced": True}] * 3,
    *[{"masks": "n"}] * 3,
    {"pid": 1},
    {"pid": 1},
    {"signer": "bob"},
    {"signer": "bob", "masks": "n"},
    {"grade": "attested"},
    {"instrument": Instrument(name="i")},
    {"instrument": Instrument(name="i", must_agree=True)},
    {"format": 1},
    {"format": 2},
    {"format": 2, "traced": True},
]
SEEDS = st.integers(0, 2**32)
many = settings(max_examples=3 * settings().max_examples)


class History:
    """Dice choose its steps, since Hypothesis's own choices are mostly the dullest."""

    def __init__(self, seed, toolchains=TOOLCHAINS):
        self.ledger, self.model, self.dice = Memory(), Reference(ROLES), random.Random(seed)
        self.toolchains, self.seen = toolchains, Counter()
        self.kind = self.dice.choice(["row"] * 4 + ["tolerance", "set"])
        self.masks = "t" if self.kind == "tolerance" else "m"

    def add(self, record):
        with contextlib.suppress(Refusal):
            key = self.ledger.add(record)
            said = self.ledger.effects()
            assert self.model.trailers(key, record) in (None, said)
            self.model.records[key] = record
            name = type(record).__name__
            self.seen.update(f"{name} {line.partition(':')[0]}" for line in said)
            return key

    def policy(self, **changes):
        self.ledger.policy(**changes)
        vars(self.model).update(changes)

    def run(self, ending, toolchain, traced=False, **fields):
        fields = {"masks": self.masks, "format": self.model.format} | fields
        if fields["format"] == 3:
            fields["toolchain"] = toolchain
        elif fields["format"] == 1 and fields["masks"] == "t":
            fields["format"] = 2
        elif traced:
            fields["packages"] = {k: v.split()[0] for k, v in toolchain.items() if k != "gpu"}
        if ending.startswith("exit"):
            fields |= {"end": "failed", "exit": ending[-1]}
        elif ending == "void":
            fields["end"] = "void"
        else:
            raw = "r" if ending == "a" and not self.model.claims() else self.dice.choice("rsstt")
            fields["out"] = outputs(raw, ending)
        return self.add((self.ledger.traced if traced else self.ledger.run)(**fields))

    def begin(self):
        """Makes the claim, after runs of older formats that may or may not be its evidence."""
        dice, runs = self.dice, []
        self.policy(format=2)
        if dice.random() < 0.3:
            runs.append(self.run("a", HERE, format=dice.choice([1, 2])))
            for _ in range(dice.choice([0, 1, 1, 2])):
                self.run("a", dice.choice([HERE, HERE, *self.toolchains[:1]]), traced=True)
        self.policy(format=3)
        runs += [self.run("a", HERE), self.run("a", HERE, traced=dice.random() < 0.6)]
        fields = {"old_traces": self.model.old_traces()}
        if self.kind == "set":
            cited = {"a": runs, "d": [self.run("d", HERE), self.run("d", HERE)]}
            self.claim = self.add(self.ledger.outcome_set(cited, **fields))
        else:
            self.claim = self.add(self.ledger.row(runs, self.masks, **fields))
        assert self.claim
        return self

    def any_run(self):
        dice = self.dice
        ending = dice.choice([*ENDINGS, *"a" * len(self.assess().elsewhere) * 3])
        return self.run(ending, dice.choice(self.toolchains), **dice.choice(ODDITIES))

    def any_rejudgement(self):
        runs, dice = self.model.all("Run").items(), self.dice
        others = [(k, r) for k, r in runs if r.outcome and "/n" in r.mask_set.masks]
        if not others:
            return
        key, run = dice.choice(others[-2:])
        digest = outputs(digest=dice.choice("abbbc"))["out"].digest
        out = {"out": structs.replace(run.outputs["out"], digest=digest)}
        fields = {"format": 3, "signer": dice.choice(["alice", "alice", "bob"])}
        if dice.random() < 0.1:
            fields |= {"end": "failed", "cause": "a log", "outputs": {}, "outcome": None}
        self.add(self.ledger.rejudgement(key, self.masks, out, **fields))

    def step(self):
        dice, roll, found = self.dice, self.dice.random(), self.assess()
        if found.dissent and roll < 0.6:  # Or else all that follows would show nothing.
            self.add(self.ledger.set_aside(dice.choice(found.dissent)))
        elif (found.unjudged and roll < 0.7) or roll < 0.05:
            self.any_rejudgement()
        elif roll < 0.88:
            self.any_run()
        elif roll < 0.94:
            self.add(self.ledger.set_aside(dice.choice(list(self.model.all("Run")))))
        elif roll < 0.96 and self.model.all("SetAside"):
            target = dice.choice(list(self.model.all("SetAside")))
            self.add(self.ledger.withdrawal(target, "set-aside"))
        elif roll < 0.985:
            self.ledger.change_signer("bob", state="revoked")
            self.model.states["bob"] = "revoked"
        else:
            self.policy(require=[] if self.model.require else ["portable"])

    def assess(self, dossier=None, **changes):
        record = structs.replace(self.model.records[self.claim], **changes)
        return Assessment(dossier or self.ledger.dossier, self.claim, record)


def lines_of(found):
    lines = ("dissent", "unjudged", "alone", "elsewhere")
    return {key: line for line in lines for key in getattr(found, line)}


def test_each_run_is_on_the_line_that_the_model_gives_in_any_order():
    seen = Counter()

    @many
    @given(SEEDS)
    def check(seed):
        history = History(seed).begin()
        model = history.model
        for _ in range(10):
            history.step()
            found, wanted = history.assess(), model.lines(model.records[history.claim])
            assert (lines_of(found), found.standing) == (wanted, model.standing(history.claim))
            assert set(found.against) == set(wanted) - set(found.elsewhere)
            seen.update(f"{history.kind} {line}" for line in wanted.values())
            seen.update(["contradicted"] * len(found.contradicted_by))

            shuffled = history.ledger.dossier
            for kind in ("runs", "rejudgements", "set_asides", "withdrawals"):
                records = list(getattr(shuffled, kind).items())
                setattr(shuffled, kind, dict(history.dice.sample(records, len(records))))
            again = history.assess(shuffled)
            assert (lines_of(again), again.standing) == (wanted, found.standing)
        seen.update(history.seen)

    check()
    # Else the histories could be too dull to tell the two apart.
    kinds, lines = ("row", "tolerance", "set"), ("dissent", "unjudged", "alone", "elsewhere")
    assert set(seen) >= {
        *(f"{kind} {line}" for kind in kinds for line in lines),
        *(
            f"{kind} {word}"
            for kind in ("Run", "Rejudgement")
            for word in ("Contests", "Elsewhere")
        ),
        "contradicted",
    }


@many
@given(SEEDS)
def test_no_run_takes_dissent_away_and_one_taken_on_sight_adds_none(seed):
    history = History(seed).begin()
    claim = history.model.records[history.claim]
    for _ in range(history.dice.randrange(6)):
        history.step()
    for _ in range(6):
        before = history.assess()
        key = history.any_run()
        after = history.assess()
        assert set(after.dissent) >= set(before.dissent)
        owed = set(after.against) & {key} | set(after.dissent) - set(before.dissent)
        assert set(after.owed_to([key])) == owed
        for dossier in (before.dossier, after.dossier) if key and not before.unjudged else ():
            if dissent.agrees(dossier, after.dossier.runs[key], claim.masks, claim.cited):
                assert not owed
        history.any_rejudgement()
        # Nor does a rejudgement, unless it convicts the one trace that agreed, or names a member.
        last = history.assess()
        if history.kind != "set" and last.tracer_is_neutral >= after.tracer_is_neutral:
            assert set(last.dissent) >= set(after.dissent)


@given(SEEDS)
def test_with_equal_toolchains_the_standing_is_that_of_format_2(seed):
    history = History(seed, [HERE]).begin()
    for _ in range(10):
        history.step()
        new, old = history.assess(), history.assess(format=2)
        assert lines_of(new) == lines_of(old)
        is_all_controls = not any(new.dossier.runs[key].trace for key in new.record.evidence)
        assert new.standing == old.standing or not is_all_controls


@given(SEEDS, st.sampled_from(["bc", "abc", "abcdefgh"]))
def test_a_program_with_random_output_ends_with_no_row_that_stands(seed, digests):
    """Rows are made whenever the rules allow one, until it has differed under one toolchain."""
    history = History(seed)
    history.masks, ledger, dice = "m", history.ledger, history.dice
    history.policy(format=3)
    gave = {}
    while not any(len(seen) > 1 for seen in gave.values()):
        toolchain = dice.choice([*TOOLCHAINS, {"deb:cc": str(dice.random())}])
        for _ in range(dice.choice([1, 2])):
            digest = dice.choice(digests)
            history.run(digest, toolchain)
            gave.setdefault(str(toolchain), set()).add(digest)
        for digest in digests:
            dossier, wanted = ledger.dossier, outcome(digest)
            runs = [key for key, run in dossier.runs.items() if run.outcome == wanted]
            if len(runs) > 1:
                derived = rows.derived_fields(dossier, dossier.runs[runs[0]].masks, [wanted])
                history.add(ledger.row(runs, outcome=wanted, **derived))
    dossier = ledger.dossier
    assert all(ledger.assess(key).standing == "contested" for key in dossier.rows)
    run = dossier.first_run
    assert standing.holder(dossier, Row, run.route, run.masks) is None
