"""When to push to a busy hub. Hosts share nothing but its history, so that is the queue.

A push that wins a race is always accepted, so all that a host can do for the others is to wait. One
that has had its turn in this round waits until the hub falls quiet, which is when all the others
have had theirs. The earlier its turn was, the shorter the quiet that it needs.
"""

import random
import time
from itertools import groupby, islice

from ledgerd.rules.state import Objects, back_from

_MOST_READ = 5000
# Commits this far apart, by their signers' clocks, are not of one busy spell.
_LULL = 60
_JUST_NOW = 10
_LEAST_SLOT, _LONGEST_PAUSE = 0.4, 20.0
_FIRST_SLOTS = 3


def last_round(objects: Objects, tip: str) -> list[str]:
    """Return the signers who have landed since any of them last did so twice, oldest first."""
    commits = (objects.commit(oid) for oid, _ in islice(back_from(objects, tip), _MOST_READ))
    signers: list[str] = []
    later = None
    for signer, own in groupby(commits, lambda commit: commit.committer):
        times = [commit.time for commit in own]
        if signer in signers or (later and abs(later - times[0]) > _LULL):
            break
        signers.append(signer)
        later = times[-1]
    return signers[::-1]


class PushBackoff:
    """The pauses of one `sync`, in slots. A slot is about as long as a try takes on this link."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._quickest: float | None = None
        self._seen: str | None = None
        self._quiet_since = 0.0
        self._moves = 0
        self._round: list[str] = []

    @property
    def _slot(self) -> float:
        return max(3 * (self._quickest or 0), _LEAST_SLOT)

    def saw(self, tip: str, seconds: float) -> None:
        """Note the tip that a fetch showed, and how long the fetch took."""
        self._quickest = min(self._quickest or seconds, seconds)
        if tip != self._seen:
            self._round = last_round(self._objects, tip)
            is_fresh = abs(time.time() - self._objects.commit(tip).time) < _JUST_NOW
            is_busy = self._seen or (is_fresh and len(self._round) > 2)
            if self._seen:
                self._moves += 1
            self._seen, self._quiet_since = tip, time.monotonic() if is_busy else -float("inf")

    def landed(self, tip: str) -> None:
        """Note this host's own push, which is no sign of a crowd."""
        self._seen, self._round = tip, last_round(self._objects, tip)
        self._quiet_since = time.monotonic() if self._moves else -float("inf")

    def before_pushing(self, signers: set[str]) -> float:
        """Return the seconds for which a host with these signers' records leaves the hub alone."""
        places = [place for place, name in enumerate(self._round, 1) if name in signers]
        # Hosts that have had a turn may want no other, so the first wait is short.
        slots = min(max(places, default=0), _FIRST_SLOTS << min(self._moves, 8))
        wanted = min(slots * self._slot, _LONGEST_PAUSE)
        return max(self._quiet_since + wanted - time.monotonic(), 0)

    def after_losing(self, losses: int, enrolled: int) -> float:
        """Return a random pause, since those who are owed a turn cannot see each other."""
        rivals = min(2 ** min(losses, 8), max(enrolled - len(self._round), 2))
        return random.uniform(0, min(rivals * self._slot, _LONGEST_PAUSE))
