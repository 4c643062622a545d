"""What format 3 adds to rows: two runs, two rows, and what a policy can require."""

import pytest
from memory import SUBJECT, Memory, outcome, outputs
from msgspec import structs

from ledgerd.base.errors import Refusal
from ledgerd.records import codec, ids
from ledgerd.records.codec import Malformed
from ledgerd.records.model import (
    Cited,
    Finding,
    Instrument,
    Mask,
    MaskSet,
    OutputSpec,
    Pin,
    Row,
)
from ledgerd.rules import dissent, findings, rows, standing, toolchains
from ledgerd.rules.state import Objects

OLD, NEW = ({"deb:cc": f"{n} #{n * 12}"} for n in "12")
B = outputs("s", "b")


@pytest.fixture
def ledger():
    (made := Memory()).policy(format=3)
    return made


def run(ledger, toolchain=OLD, **fields):
    return ledger.add(ledger.run(format=3, toolchain=toolchain, **fields))


def traced(ledger, toolchain=OLD, **fields):
    return ledger.add(ledger.traced(format=3, toolchain=toolchain, **fields))


def pair(ledger, toolchain=OLD, **fields):
    return [run(ledger, toolchain, **fields) for _ in range(2)]


def refused(ledger, record):
    with pytest.raises(Refusal) as caught:
        ledger.add(record)
    return str(caught.value.rule)


@pytest.mark.parametrize(
    ("kind", "table", "key", "value"),
    [
        ("run", (), "toolchain", {}),
        *(("run", ("trace",), key, []) for key in ("left", "reused", "servers", "unlisted")),
        ("run", ("trace",), "source_paths", {}),
        ("run", ("trace",), "given", 0),
        ("row", (), "trusts", {}),
        ("row", (), "old_traces", []),
        ("row", (), "untraced", "no tracer"),
        ("row", (), "require", ["portable"]),
        ("policy", (), "require", ["portable"]),
    ],
)
def test_format_2_holds_no_new_key_even_at_its_default(ledger, kind, table, key, value):
    made = {"run": ledger.traced(), "row": ledger.row(["0" * 64]), "policy": ledger.first}
    inner = record = ids.plain(made[kind]) | {"format": 2}
    for name in table:
        inner = inner[name]
    inner[key] = value
    with pytest.raises(Malformed, match=f"format 2 has no key '({key}|portable)'"):
        codec.parse(codec.to_toml(record).encode())
    assert codec.parse(codec.to_toml(record | {"format": 3}).encode())


@pytest.mark.parametrize(
    ("one", "other", "conflict"),
    [
        (f"1 #{'a' * 12}", f"1 #{'b' * 12}", True),
        (f"1 #{'a' * 12}", "1", False),
        (f"1 #{'a' * 12}", "2", True),
        ("absent", "1", True),
        ("2 x card #1", "2 x card", True),
    ],
)
def test_a_bare_version_is_held_against_the_version_alone(one, other, conflict):
    a, b = {"n": one, "only here": "1"}, {"n": other}
    assert toolchains.conflicts(a, b) == ({"n": (one, other)} if conflict else {})
    assert bool(toolchains.conflicts(b, a)) == conflict


def test_a_subject_has_one_row_for_each_outcome_and_each_set_of_trusts(ledger):
    old, new = pair(ledger), pair(ledger, NEW, out=B)
    first, second = ledger.add(ledger.row(old)), ledger.add(ledger.row(new, outcome=outcome("b")))
    assert ledger.effects() == [f"Elsewhere: {key} {second}" for key in sorted(old)]
    found = ledger.assess(first)
    assert (found.standing, ledger.assess(second).standing) == ("certified", "certified")
    assert found.changed(new[0]) == {"deb:cc": (OLD["deb:cc"], NEW["deb:cc"])}
    assert found.described(1, new[:1]).endswith("under another toolchain")
    assert refused(ledger, ledger.row(old)) == "duplicate"
    trusting = ledger.add(ledger.row(old, trusts={"network": "it fetches"}))
    assert refused(ledger, ledger.row(old, trusts={"network": "reworded"})) == "duplicate"
    asked = (ledger.dossier, Row, "load", found.record.masks)
    assert standing.holder(*asked, outcome("b")) == second
    assert standing.holder(*asked, outcome("a"), ["network"]) == trusting
    assert standing.holder(*asked, outcome("c")) is None


def test_a_subject_has_an_outcome_set_for_each_toolchain(ledger):
    def cited(toolchain, digests):
        return {one: pair(ledger, toolchain, out=outputs(one, one)) for one in digests}

    old = cited(OLD, "ab")
    sets = [ledger.add(ledger.outcome_set(one)) for one in (old, cited(NEW, "cd"))]
    assert [ledger.assess(key).standing for key in sets] == ["recorded"] * 2
    assert refused(ledger, ledger.outcome_set(old)) == "duplicate"


def test_a_row_of_format_2_is_contested_by_what_a_new_row_lists_as_elsewhere(ledger):
    runs = pair(ledger)
    old, new = (ledger.add(ledger.row(runs, format=version)) for version in (2, 3))
    other = pair(ledger, NEW, out=B)[-1]
    assert ledger.effects() == [f"Contests: {old}", f"Elsewhere: {other} {new}"]
    assert [ledger.assess(key).standing for key in (old, new)] == ["contested", "certified"]


def test_where_no_run_agrees_no_toolchain_excuses_one(ledger):
    runs = pair(ledger, NEW, out=B)
    masks = ledger.dossier.runs[runs[0]].masks
    assert sorted(dissent.Objections(ledger.dossier, masks, [outcome()]).dissent) == sorted(runs)


def test_no_claim_is_admitted_while_a_run_is_alone(ledger):
    cited = {one: pair(ledger, out=outputs(one, one)) for one in "ac"}
    alone = run(ledger, NEW, out=B)
    assert refused(ledger, ledger.outcome_set(cited)) == "dissent"
    for key in cited["c"]:
        ledger.add(ledger.set_aside(key))
    with pytest.raises(Refusal, match="no second process has confirmed it") as caught:
        ledger.add(ledger.row(cited["a"], set_aside=cited["c"]))
    assert (list(caught.value.runs), "one more run" in caught.value.advice) == ([alone], True)


@pytest.mark.parametrize(("runner", "judge"), [("bob", "alice"), ("alice", "bob")])
def test_nothing_that_a_revoked_key_signed_confirms_a_run(ledger, runner, judge):
    row, first = ledger.add(ledger.row(pair(ledger))), run(ledger, NEW, out=B)
    second = run(ledger, NEW, out=B, masks="n", signer=runner)
    ledger.add(ledger.rejudgement(second, out=B, signer=judge))
    assert ledger.assess(row).standing == "certified"
    ledger.change_signer("bob", state="revoked")
    assert (ledger.assess(row).standing, ledger.assess(row).alone) == ("unresolved", [first])


def test_the_first_trace_that_agrees_contests_a_row_from_which_a_trace_differs(ledger):
    row = ledger.add(ledger.row(pair(ledger)))
    traced(ledger, out=B)
    assert ledger.effects() == []
    traced(ledger)
    assert ledger.effects() == [f"Contests: {row}"]


def test_a_rejudgement_that_contradicts_another_contests_though_it_repeats_a_run(ledger):
    row = ledger.add(ledger.row(pair(ledger, masks="t"), "t"))
    pair(ledger, NEW, masks="t", end="failed", exit="0")
    third = run(ledger, NEW, out=B, masks="n")
    ledger.add(ledger.rejudgement(third, "t", B, format=3))
    assert ledger.effects() == [f"Elsewhere: {third} {row}"]
    failed = {"end": "failed", "cause": "a log", "outputs": {}, "outcome": None}
    ledger.add(ledger.rejudgement(third, "t", format=3, **failed))
    assert ledger.effects() == [f"Contests: {row}"]


def test_the_interpreter_of_an_old_trace_is_no_name_in_its_toolchain(ledger):
    old = ledger.traced(packages={"interpreter:python": "3.11.2", "python:numpy": "2.1.0"})
    assert toolchains.of_run(old) == {"python:numpy": "2.1.0"}


def test_a_late_trace_of_format_2_excuses_nothing(ledger):
    row = ledger.add(ledger.row(pair(ledger, NEW)))
    ledger.pair(format=2, out=B)
    late = ledger.add(ledger.traced(out=B, packages={"deb:cc": "1"}))
    assert ledger.assess(row).standing == "contested"
    runs = ledger.dossier.rows[row].evidence
    assert refused(ledger, ledger.row(runs)) == "dissent"
    again = ledger.add(ledger.row(runs, old_traces=[late]))
    assert ledger.assess(again).standing == "certified"
    ledger.add(ledger.set_aside(late))
    assert ledger.assess(again).standing == "contested"


def test_a_row_cannot_leave_out_the_old_trace_that_makes_a_version_unknown(ledger):
    traces = [ledger.add(ledger.traced(out=B, packages={"deb:cc": n})) for n in "12"]
    ledger.pair(format=2, out=B)
    runs = pair(ledger, NEW)
    assert refused(ledger, ledger.row(runs, old_traces=traces[:1])) == "evidence"
    assert refused(ledger, ledger.row(runs, old_traces=sorted(traces))) == "dissent"


def test_a_traced_run_is_a_process_and_a_reference_but_no_control(ledger):
    traces = [traced(ledger, masks="t") for _ in range(2)]
    assert refused(ledger, ledger.row(traces, "t")) == "processes"
    control = run(ledger, masks="t", out=outputs("s"))
    assert refused(ledger, ledger.row([control, traces[0]], "t")) == "masks"
    assert refused(ledger, ledger.row([traces[0], control], "t", format=2)) == "masks"
    row = ledger.add(ledger.row([*traces, control], "t"))
    ledger.add(ledger.set_aside(control))
    assert ledger.assess(row).standing == "unsupported"


@pytest.mark.parametrize("has_trace", [False, True])
def test_another_instrument_counts_only_in_a_set_and_each_member_needs_a_control(ledger, has_trace):
    def varied(**fields):
        used = Instrument(name="clock", varies="clock")
        return (traced if has_trace else run)(ledger, instrument=used, **fields)

    ours = [run(ledger), varied()]
    assert refused(ledger, ledger.row(ours)) == "processes"
    others = [varied(out=B), varied(out=B)]
    assert refused(ledger, ledger.outcome_set({"a": ours, "b": others})) == "processes"
    cited = {"a": ours, "b": [run(ledger, out=B), others[0]]}
    assert refused(ledger, ledger.outcome_set(cited, format=2)) == "processes"
    assert ledger.assess(ledger.add(ledger.outcome_set(cited))).standing == "recorded"


def test_a_rejudged_run_is_evidence_while_its_judge_is_trusted(ledger):
    runs = [run(ledger, masks="n", out=outputs("s", "x")), run(ledger)]
    assert refused(ledger, ledger.row(runs)) == "masks"
    ledger.add(ledger.rejudgement(runs[0], out=outputs("s"), signer="bob"))
    assert refused(ledger, ledger.row(runs, format=2)) == "masks"
    row = ledger.add(ledger.row(runs))
    found = ledger.assess(row)
    assert found.counts == {outcome(): 2}
    assert standing.as_judged(ledger.dossier, runs[0], found.record.masks).outputs == outputs("s")
    ledger.change_signer("bob", state="revoked")
    assert ledger.assess(row).standing == "unsupported"
    assert refused(ledger, ledger.row(runs)) == "masks"


def test_the_masks_may_not_hide_too_much_of_a_rejudged_run(ledger):
    runs = [run(ledger, masks="n"), run(ledger)]
    ledger.add(ledger.rejudgement(runs[0], out=outputs(hidden=10)))
    assert refused(ledger, ledger.row(runs)) == "masks"


@pytest.mark.parametrize("judge", ["alice", "bob"])
def test_one_key_cannot_rejudge_its_way_to_a_second_signer(ledger, judge):
    ledger.policy(min_signers=2)
    runs = [run(ledger), run(ledger, masks="n", signer="bob", out=B)]
    ledger.add(ledger.rejudgement(runs[1], out=outputs("s"), signer=judge))
    if judge == "bob":
        assert ledger.assess(ledger.add(ledger.row(runs))).standing == "certified"
    else:
        assert refused(ledger, ledger.row(runs)) == "processes"


def rejudged_row(ledger, subject, digest, **fields):
    """A row whose first evidence was made under other masks, with another outcome."""
    about = {"subject": ids.subject_id(subject)}
    first = run(ledger, masks="n", out=outputs("s", subject.run), definition=subject, **about)
    ledger.add(ledger.rejudgement(first, out=outputs("s", digest), **about))
    runs = [first, run(ledger, out=outputs("t", digest), definition=subject, **about)]
    return ledger.add(
        ledger.row(runs, outcome=outcome(digest), definition=subject, **about | fields)
    )


def test_a_finding_and_a_pin_read_evidence_as_its_row_judged_it(ledger):
    other = structs.replace(SUBJECT, run="other")
    base, second = (rejudged_row(ledger, subject, "a") for subject in (SUBJECT, other))
    cited = Cited(subject=ids.subject_id(other), row=second)
    fields = {"base": base, "other": cited, "other_procedure": "p", "compared": ["out"]}
    untrue = ledger.make(Finding, verdict="effect", differing=["out"], **fields)
    assert refused(ledger, untrue) == "evidence"
    finding = ledger.make(Finding, verdict="no-effect", **fields)
    key = ledger.add(finding)
    assert findings.finding_standing(ledger.dossier, key, finding) == "recorded"

    pinned = structs.replace(SUBJECT, run="pinned", pinned_to=run(ledger))
    assert rejudged_row(ledger, pinned, "a", pin=Pin(subject=ids.subject_id(SUBJECT)))


def test_a_finding_needs_no_rejudgement_of_a_run_made_under_the_baselines_masks(ledger):
    base = ledger.add(ledger.row(pair(ledger, masks="t"), "t"))
    subject = structs.replace(SUBJECT, run="other")
    there = {"subject": ids.subject_id(subject)}
    about, near = there | {"definition": subject}, outputs("s")
    runs = [run(ledger, masks="u", out=B, **about), run(ledger, masks="t", out=near, **about)]
    ledger.add(ledger.rejudgement(runs[1], "u", B, format=3, **there))
    row = ledger.add(ledger.row(runs, "u", outcome=outcome("b"), **about))
    again = ledger.add(ledger.rejudgement(runs[0], "t", near, format=3, **there))
    fields = {"base": base, "other": Cited(row=row, **there), "other_procedure": "p"}
    fields |= {"format": 3, "compared": ["out"], "verdict": "no-effect"}
    assert refused(ledger, ledger.make(Finding, **fields)) == "evidence"
    assert ledger.add(ledger.make(Finding, rejudgements=[again], **fields))


@pytest.mark.parametrize(
    ("spec", "kind", "tolerance", "is_exact"),
    [
        (OutputSpec(path="app.tar"), "file", None, False),
        (OutputSpec(path="logs.log"), "folder", None, False),
        (OutputSpec(globs=["*.log", "*.o"]), "files", None, False),
        (OutputSpec(globs=["*.log", "*.pyc"]), "files", None, True),
        (OutputSpec(path="build.log"), "file", None, True),
        (OutputSpec(stream="stdout"), "file", None, True),
        (OutputSpec(stream="stdout"), "file", "/loss", False),
        (OutputSpec(stream="stdout"), "file", "out:/loss", False),
        (OutputSpec(stream="stdout"), "file", "same:/loss", True),
        (OutputSpec(globs=["*.log"]), "files", "a.log:/loss", False),
    ],
)
def test_exact_is_the_same_bytes_in_products_and_under_tolerances(
    ledger, spec, kind, tolerance, is_exact
):
    subject = structs.replace(SUBJECT, outputs={"out": spec, "same": OutputSpec(path="same")})
    masks = {tolerance: Mask(action="tolerance", atol="1e0")} if tolerance else {}

    def made(raw):
        out = {"out": structs.replace(outputs(raw)["out"], type=kind), "same": outputs()["out"]}
        return ledger.run(definition=subject, out=out)

    assert rows.is_exact([made("r"), made("r")], MaskSet(masks=masks))
    assert rows.is_exact([made("r"), made("r"), made("s")], MaskSet(masks=masks)) == is_exact


def test_an_old_row_does_not_meet_what_exact_and_traced_now_mean():
    ledger, subject = Memory(), structs.replace(SUBJECT, outputs={"out": OutputSpec(path="a.tar")})
    about = {"definition": subject, "subject": ids.subject_id(subject)}
    ledger.policy(format=2, require=["traced", "exact"])
    runs = [ledger.add(ledger.run(out=outputs(raw), **about)) for raw in "rrs"]
    old_trace = ledger.add(ledger.traced(**about))
    old = ledger.row(runs, trace=old_trace, **about)
    ledger.add(old)
    ledger.policy(format=3)
    assert standing.unmet_requirements(ledger.state.dossier(old.subject), old) == old.require

    trace, new = traced(ledger, **about), about | {"old_traces": [old_trace]}
    assert refused(ledger, ledger.row(runs, trace=trace, **new)) == "required"
    assert refused(ledger, ledger.row(runs, trace=trace, format=2, **about)) == "required"
    assert refused(ledger, ledger.row(runs[:2], trace=old_trace, **new)) == "required"
    assert ledger.add(ledger.row(runs[:2], trace=trace, **new))


def test_a_row_that_was_required_to_be_portable_stays_so(ledger):
    runs = pair(ledger)
    easy = ledger.add(ledger.row(runs))
    ledger.policy(require=["portable"])
    strict = ledger.add(ledger.row(runs))
    pair(ledger, NEW, out=B)
    assert [ledger.assess(key).standing for key in (easy, strict)] == ["contested"] * 2
    assert "required to be portable" in ledger.assess(easy).described(1)
    ledger.policy(require=[])
    assert [ledger.assess(key).standing for key in (easy, strict)] == ["certified", "contested"]


def test_a_pending_run_that_agrees_is_harmless_unless_it_would_convict_another(ledger):
    row = ledger.add(ledger.row(pair(ledger)))
    pair(ledger, NEW, out=B)
    claim = ledger.dossier.rows[row]

    def is_harmless(toolchain):
        pending = ledger.run(format=3, toolchain=toolchain)
        return dissent.agrees(ledger.dossier, pending, claim.masks, claim.cited)

    toolchains = (OLD, OLD | {"gpu": "one"}, {"deb:cc": "3"}, NEW, {})
    assert [*map(is_harmless, toolchains)] == [True, True, True, False, False]

    # Nor is one harmless whose bytes show that a rejudgement was false.
    other = run(ledger, NEW, masks="n", out=outputs("t"))
    ledger.add(ledger.rejudgement(other, out=outputs("t", "b")))
    pending = ledger.run(format=3, toolchain=OLD, out=outputs("t"))
    assert is_harmless(OLD)
    assert not dissent.agrees(ledger.dossier, pending, claim.masks, claim.cited)
    ledger.add(pending)
    assert ledger.assess(row).standing == "contested"


@pytest.mark.parametrize("fields", [{}, {"out": B}, {"masks": "n"}, {"end": "failed"}], ids=str)
def test_a_run_that_repeats_another_is_admitted_without_reading_them_all(
    ledger, monkeypatch, fields
):
    ledger.add(ledger.row(pair(ledger)))
    for _ in range(60):
        run(ledger, NEW, **fields)
    read, parse = set(), Objects.__init__

    def watched(objects, reader):
        parse(objects, reader)
        record = objects.record
        objects.record = lambda oid: read.add(oid) or record(oid)

    monkeypatch.setattr(Objects, "__init__", watched)
    run(ledger, NEW, **fields)
    assert 0 < len(read) < 12
