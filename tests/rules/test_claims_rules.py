"""The rules for outcome sets, findings and pins. Each starts from what is admitted."""

import pytest
from memory import SUBJECT, SUBJECT_ID, Memory, outputs
from msgspec import structs

from ledgerd.base.errors import Refusal
from ledgerd.queries import instruments
from ledgerd.records import ids
from ledgerd.records.model import Cited, Finding, Instrument, Leaves, OutcomeSet, Pin, SetMember
from ledgerd.rules import findings, standing
from ledgerd.rules.standing import Assessment

A, B, C = (outputs(name, name) for name in "abc")


@pytest.fixture
def ledger():
    return Memory()


def refused(ledger, record):
    tip = ledger.tip
    with pytest.raises(Refusal) as caught:
        ledger.add(record)
    assert ledger.tip == tip
    return str(caught.value.rule)


def member(out, evidence, **fields):
    given = {"outcome": ids.outcome_id(out), "processes": len(evidence), "evidence": evidence}
    return SetMember(**given | fields)


def outcome_set(ledger, *members, **fields):
    usual = {"route": "load", "min_processes": 2, "min_signers": 1, "definition": SUBJECT}
    return ledger.make(OutcomeSet, "m", members=list(members), **usual | fields)


def two_members(ledger):
    return [member(out, ledger.pair(out=out)) for out in (A, B)]


def set_standing(ledger, key):
    dossier = ledger.dossier
    return Assessment(dossier, key, dossier.outcome_sets[key]).standing


def test_a_set_is_recorded_once_and_a_new_outcome_contests_it(ledger):
    members = two_members(ledger)
    key = ledger.add(outcome_set(ledger, *members))
    assert refused(ledger, outcome_set(ledger, *members)) == "duplicate"
    ledger.add(ledger.run(out=B))
    ledger.add(ledger.run(out=C, instrument=Instrument(name="t")))
    assert set_standing(ledger, key) == "recorded"
    outsider = ledger.add(ledger.run(out=C))
    assert f"Contests: {key}".encode() in ledger.state.objects.commit(ledger.tip).message
    assert set_standing(ledger, key) == "contested"
    ledger.add(ledger.set_aside(outsider))
    assert set_standing(ledger, key) == "recorded"
    ledger.add(ledger.set_aside(members[0].evidence[0]))
    assert set_standing(ledger, key) == "unsupported"
    ledger.add(ledger.withdrawal(key, "outcome-set"))
    assert set_standing(ledger, key) == "withdrawn"


@pytest.mark.parametrize(
    "outsider",
    [
        {"out": C},
        {"out": C, "route": "other"},
        {"out": C, "grade": "attested"},
        {"out": C, "masks": "n"},
        {"out": C, "instrument": Instrument(name="t", must_agree=True)},
        {"end": "failed"},
    ],
)
def test_no_control_may_lie_outside_a_set(ledger, outsider):
    members = two_members(ledger)
    run = ledger.add(ledger.run(**outsider))
    assert refused(ledger, outcome_set(ledger, *members)) == "dissent"
    ledger.add(ledger.set_aside(run))
    assert refused(ledger, outcome_set(ledger, *members)) == "dissent"
    ledger.add(outcome_set(ledger, *members, set_aside=[run]))


def test_each_member_needs_two_processes_of_its_own(ledger):
    first, lone = member(A, ledger.pair(out=A)), ledger.add(ledger.run(out=B, pid=7))
    twin = ledger.add(ledger.run(out=B, pid=7))
    traced = ledger.add(ledger.run(out=B, instrument=Instrument(name="t")))
    for second, rule in [
        (member(B, [lone]), "processes"),
        (member(B, [lone, lone]), "processes"),
        (member(B, [lone, twin]), "processes"),
        (member(B, [lone, traced]), "processes"),
        (member(B, [lone, first.evidence[0]]), "evidence"),
        (member(B, []), "evidence"),
        (first, "format"),
    ]:
        assert refused(ledger, outcome_set(ledger, first, second)) == rule
    second = member(B, [lone, ledger.add(ledger.run(out=B))])
    both_ways = member(A, [first.evidence[0], ledger.add(ledger.run(out=A, pid=7))])
    assert refused(ledger, outcome_set(ledger, both_ways, second)) == "processes"
    assert refused(ledger, outcome_set(ledger, first, second, route="other")) == "route"
    assert refused(ledger, outcome_set(ledger, first, second, one_state=True)) == "format"
    overcounted = structs.replace(second, processes=3)
    assert refused(ledger, outcome_set(ledger, first, overcounted)) == "processes"
    ledger.add(outcome_set(ledger, first, second))


def elsewhere(**changes):
    subject = structs.replace(SUBJECT, **{"run": "other"} | changes)
    return {"definition": subject, "subject": ids.subject_id(subject)}


def row_of(ledger, out, masks="m", pin=None, **where):
    evidence = ledger.pair(out=out, masks=masks, **where)
    return ledger.row(evidence, masks, outcome=ids.outcome_id(out), pin=pin, **where)


def finding(ledger, base, other, **fields):
    usual = {"verdict": "effect", "compared": ["out"], "differing": ["out"], "other_procedure": "p"}
    cited = Cited(subject=elsewhere()["subject"], row=other)
    return ledger.make(Finding, **{"base": base, "other": cited} | usual | fields)


@pytest.mark.parametrize("side", [{}, elsewhere()], ids=["baseline", "changed"])
def test_a_finding_needs_both_rows_and_falls_with_either(ledger, side):
    base, other = ledger.add(row_of(ledger, A)), ledger.add(row_of(ledger, B, **elsewhere()))
    run = ledger.dossier.rows[base].evidence[0]
    for wrong in (
        finding(ledger, run, other),
        finding(ledger, base, "0" * 64),
        finding(ledger, base, other, verdict="no-effect", differing=[]),
        finding(ledger, base, other, compared=["out", "more"]),
        finding(ledger, base, other, other_procedure="q"),
        finding(ledger, base, other=base) if side else finding(ledger, other, other),
    ):
        assert refused(ledger, wrong) == "evidence"
    key = ledger.add(record := finding(ledger, base, other))
    assert refused(ledger, finding(ledger, base, other)) == "duplicate"
    assert findings.finding_standing(ledger.dossier, key, record) == "recorded"
    ledger.add(ledger.run(out=C, **side))
    assert findings.finding_standing(ledger.dossier, key, record) == "unsupported"
    assert refused(ledger, finding(ledger, base, other)) == "evidence"


def test_a_finding_cannot_invent_an_effect(ledger):
    base, same = ledger.add(row_of(ledger, A)), ledger.add(row_of(ledger, A, **elsewhere()))
    nothing = {"verdict": "no-effect", "differing": []}
    leaves = [Leaves(output="out", path="/x", count=1)]
    assert refused(ledger, finding(ledger, base, same)) == "evidence"
    assert refused(ledger, finding(ledger, base, same, leaves=leaves, **nothing)) == "evidence"
    itself = structs.replace(
        finding(ledger, base, base, **nothing), other=Cited(subject=SUBJECT_ID, row=base)
    )
    assert refused(ledger, itself) == "evidence"
    ledger.add(finding(ledger, base, same, **nothing))


def test_rows_under_other_masks_are_not_compared(ledger):
    base, other = ledger.add(row_of(ledger, A)), ledger.add(row_of(ledger, B, "n", **elsewhere()))
    assert refused(ledger, finding(ledger, base, other)) == "masks"


def test_a_pin_is_readable_only_once_it_has_reproduced_its_natural_run(ledger):
    natural = ledger.add(ledger.run(out=A))
    pinned, changed = (elsewhere(run="pin", params={"x": x}, pinned_to=natural) for x in "01")
    own = Pin(subject=SUBJECT_ID)
    assert refused(ledger, row_of(ledger, B, pin=own, **changed)) == "evidence"
    assert refused(ledger, row_of(ledger, A, **pinned)) == "evidence"
    assert refused(ledger, row_of(ledger, A, pin=own, **elsewhere())) == "evidence"
    unpinned = Cited(
        subject=elsewhere()["subject"], row=ledger.add(row_of(ledger, A, **elsewhere()))
    )
    borrowed = Pin(subject=SUBJECT_ID, reproduced_by=unpinned)
    assert refused(ledger, row_of(ledger, B, pin=borrowed, **changed)) == "evidence"

    control = Cited(subject=pinned["subject"], row=ledger.add(row_of(ledger, A, pin=own, **pinned)))
    row = ledger.add(row_of(ledger, B, pin=structs.replace(own, reproduced_by=control), **changed))

    edited = elsewhere(run="another pin", pinned_to=natural)
    vouched = structs.replace(own, reproduced_by=control)
    assert refused(ledger, row_of(ledger, B, pin=vouched, **edited)) == "evidence"
    traced = ledger.add(ledger.run(out=B, instrument=Instrument(name="t")))
    assert refused(ledger, row_of(ledger, B, pin=own, **elsewhere(pinned_to=traced))) == "evidence"

    def stands():
        return standing.is_certified(ledger.state.dossier(changed["subject"]), row)

    assert stands()
    aside = ledger.add(ledger.set_aside(natural))
    assert not stands()
    ledger.add(ledger.withdrawal(aside, "set-aside"))
    assert stands()
    ledger.add(ledger.run(out=C, **pinned))
    assert not stands()


def test_an_instrumented_run_is_read_only_beside_controls_that_agree(ledger):
    loose, strict = Instrument(name="t"), Instrument(name="s", must_agree=True)
    runs = [
        ledger.run(out=out, instrument=used) for out, used in [(A, loose), (B, loose), (B, strict)]
    ]
    keys = [ledger.add(run) for run in runs]

    def readings():
        return [instruments.reading(ledger.dossier, key) for key in keys]

    ledger.add(ledger.run(out=A))
    assert readings() == ["unreadable"] * 3
    ledger.add(ledger.run(out=A))
    assert readings() == ["agrees", "not-neutral", "dissents"]
    ledger.add(ledger.run(out=C))
    assert readings() == ["unreadable"] * 3


@pytest.mark.parametrize(("share", "runs"), [(0.5, 6), (0.25, 11), (0.1, 29), (0.01, 299)])
def test_the_runs_that_rule_out_a_divergence(share, runs):
    assert instruments.runs_to_rule_out(share) == runs
    assert instruments.ruled_out(runs) <= share < (instruments.ruled_out(runs - 1) or 1)
