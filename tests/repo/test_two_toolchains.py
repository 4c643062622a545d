"""Hosts with other toolchains make their rows apart, and then sync."""

import pytest
from memory import Memory, outcome, outputs

from ledgerd.host.home import Home
from ledgerd.records import codec
from ledgerd.repo.writer import Writer


@pytest.fixture
def record(lab):
    """Records runs with one digest under one compiler, and a row if there are two."""
    maker = Memory()
    maker.policy(format=3)

    def make(host, compiler, digest, runs=2):
        def build(batch):
            fields = {"format": 3, "signer": host.name, "toolchain": {"deb:cc": compiler}}
            made = (maker.run(out=outputs(digest, digest), **fields) for _ in range(runs))
            keys = [batch.add(codec.dump(one)) for one in made]
            row = maker.row(keys, outcome=outcome(digest), signer=host.name)
            return batch.add(codec.dump(row)) if runs > 1 else keys[0]

        return Writer(Home(host.ledger), host.key).append(build)

    return make


def standings(host):
    return {row["id"]: row["standing"] for row in host.json("status", code=None)["rows"]}


def test_both_rows_land_and_a_fetched_run_that_agrees_can_contest_one(lab, record):
    first, second = record(lab.alice, "1", "a"), record(lab.bob, "2", "b")
    lab.alice.sync()
    assert lab.bob.sync()["rows"] == []
    lab.assert_level()
    assert standings(lab.alice) == {first: "certified", second: "certified"}
    against = lab.git("log", "--format=%(trailers:key=Elsewhere,valueonly)").split()[1::2]
    assert sorted(against) == sorted([first, second] * 2)

    record(lab.bob, "2", "a", runs=1)
    lab.bob.sync()
    assert lab.git("log", "-1", "--format=%(trailers:key=Contests,valueonly)").split() == sorted(
        [first, second]
    )
    doubted = {row["id"]: row["standing"] for row in lab.alice.sync(code=None)["rows"]}
    assert doubted == standings(lab.alice) == {first: "contested", second: "contested"}


def test_a_row_is_refused_while_the_hub_has_a_run_that_is_alone(lab, record):
    record(lab.alice, "1", "a", runs=1)
    lab.alice.sync()
    row = record(lab.bob, "2", "b")
    assert "no second process has confirmed it" in lab.bob.cli("sync", code=1).text
    assert row not in lab.records()


def test_the_same_outcome_under_two_toolchains_is_one_row(lab, record):
    first, second = record(lab.alice, "1", "a"), record(lab.bob, "2", "a")
    lab.alice.sync()
    assert second[:12] in lab.bob.cli("sync").text
    assert standings(lab.bob) == {first: "certified"}
