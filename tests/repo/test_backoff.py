"""Who waits at a busy hub, given its history."""

from types import SimpleNamespace

import pytest

from ledgerd.repo import backoff

NOW = 1_000_000


class History:
    """One commit for each letter, which is its signer. A space is an hour's lull."""

    def __init__(self, signers):
        self.commits, time = {}, NOW
        for place, signer in reversed([*enumerate(signers)]):
            time -= 3600 * (signer == " ")
            if signer != " ":
                self.commits[str(place)] = SimpleNamespace(committer=signer, time=time)
        self.tip = next(iter(self.commits))

    def commit(self, oid):
        return self.commits[oid]


@pytest.fixture(autouse=True)
def still_world(monkeypatch):
    def back_from(history, tip):
        return ((oid, None) for oid in history.commits if int(oid) <= int(tip))

    monkeypatch.setattr(backoff, "back_from", back_from)
    monkeypatch.setattr(backoff, "time", SimpleNamespace(time=lambda: NOW, monotonic=lambda: 0.0))


@pytest.mark.parametrize(
    ("signers", "wanted"), [("aabbbc", "abc"), ("abcab", "cab"), ("ab cd", "cd"), ("aaa", "a")]
)
def test_a_round_goes_back_to_a_second_turn_or_a_lull(signers, wanted):
    history = History(signers)
    assert backoff.last_round(history, history.tip) == [*wanted]


def pauses(signers, asking):
    history = History(signers)
    host = backoff.PushBackoff(history)
    host.saw(history.tip, 0.1)
    return [host.before_pushing({name}) for name in asking]


def test_whoever_has_waited_longest_goes_first():
    newcomer, first, second, last = pauses("abc", "zabc")
    assert newcomer == 0 < first < second < last


@pytest.mark.parametrize("signers", ["a", "abab", "abc "])
def test_nobody_waits_at_a_quiet_hub(signers):
    assert pauses(signers, "ab") == [0, 0]
