"""Admission goes by the parent's format. These tests give format 2 one more rule."""

import pytest
from memory import Memory

from ledgerd.base.errors import Refusal, Rule
from ledgerd.records.model import Run
from ledgerd.rules import admission


def no_route_named_x(dossier, key, run):
    if run.route == "x":
        raise Refusal(Rule.ROUTE, "format 2 has no route x", "name another")


@pytest.fixture
def ledger(monkeypatch):
    monkeypatch.setitem(admission.RULES, 2, {**admission.RULES[2], Run: [no_route_named_x]})
    return Memory()


def test_a_newer_record_is_refused_until_a_policy_raises_the_format(ledger):
    run = ledger.run(format=2)
    with pytest.raises(Refusal, match="format: a ledger of format 1 holds no run record of format"):
        ledger.add(run)
    ledger.policy(format=2)
    assert ledger.add(run) in ledger.dossier.runs


def test_the_rules_are_those_of_the_parent_and_not_of_the_record(ledger):
    assert ledger.add(ledger.run(route="x")) in ledger.dossier.runs
    ledger.policy(format=2)
    with pytest.raises(Refusal, match="format 2 has no route x"):
        ledger.add(ledger.run(route="x"))


def test_runs_support_and_dissent_across_formats(ledger):
    old = ledger.add(ledger.run())
    ledger.policy(format=2)
    row = ledger.add(ledger.row([old, ledger.add(ledger.run(format=2))]))
    assert ledger.assess(row).standing == "certified"
    ledger.add(ledger.run(end="failed"))
    assert ledger.assess(row).standing == "contested"


def test_no_policy_lowers_the_format(ledger):
    ledger.policy(format=2)
    with pytest.raises(Refusal, match="it lowers the format from 2 to 1"):
        ledger.policy(format=1)
