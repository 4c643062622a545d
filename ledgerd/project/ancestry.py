"""How commits descend from each other, and which one to try next when halving a span of them."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection

from ledgerd.project.source_repo import SourceRepo


def nearest_among(repository: SourceRepo, commits: Collection[str]) -> dict[str, frozenset[str]]:
    """Return those that the repository has, parents first, each with its nearest ancestors."""
    words = ["rev-list", "--reverse", "--topo-order", "--parents", "--ignore-missing", "--stdin"]
    listing = repository.offline().run(*words, stdin="\n".join([*commits, ""]).encode()).stdout
    found: dict[str, frozenset[str]] = {}
    seen_from_below: dict[str, frozenset[str]] = {}
    for commit, *parents in map(str.split, listing.decode().splitlines()):
        above = frozenset[str]().union(*(seen_from_below.get(one, ()) for one in parents))
        seen_from_below[commit] = frozenset([commit]) if commit in commits else above
        found |= {commit: above} if commit in commits else {}
    return found


class Span:
    """The descendants of `good` up to `bad`. Only those can be held against `good`."""

    def __init__(self, repository: SourceRepo, good: str, bad: str) -> None:
        order = ["--reverse", "--topo-order", "--parents", "--ancestry-path"]
        listing = repository.must("rev-list", *order, bad, f"^{good}", "--").decode()
        self.parents = {line[0]: line[1:] for line in map(str.split, listing.splitlines())}
        self.suspects = list(self.parents)
        """Parents first, so the last is the earliest that is known to be bad."""

    def clear(self, commit: str) -> None:
        """Take a commit for good, so that it and its ancestors are no suspects."""
        cleared = self._ancestors(commit)
        self.suspects = [one for one in self.suspects if one not in cleared]

    def blame(self, commit: str) -> None:
        """Take a commit for bad, so that only it and its ancestors are suspects."""
        kept = self._ancestors(commit)
        self.suspects = [one for one in self.suspects if one in kept]

    def middle(self, skipped: Collection[str]) -> str | None:
        """Return the commit that tells most, away from the skipped, which tend to come in a row."""
        weights = self._weights()
        untried = [one for one in self.suspects[:-1] if one not in skipped]
        walls = sorted({0, len(weights), *(weights[one] for one in skipped if one in weights)})

        def merit(commit: str) -> tuple[int, int]:
            weight = weights[commit]
            above = bisect_left(walls, weight)
            low, high = walls[above - 1], walls[above]
            return min(weight - low, high - weight), min(weight, len(weights) - weight)

        return max(untried, key=merit, default=None)

    def _ancestors(self, commit: str) -> set[str]:
        found = {commit}
        for one in reversed(self.suspects):
            found.update(self.parents[one] if one in found else ())
        return found

    def _weights(self) -> dict[str, int]:
        """Return how many suspects each holds, with itself. A set is the bits of a number."""
        children = Counter(parent for one in self.suspects for parent in self.parents[one])
        sets: dict[str, int] = {}
        weights = {}
        for number, commit in enumerate(self.suspects):
            sets[commit] = 1 << number
            for parent in self.parents[commit]:
                children[parent] -= 1
                sets[commit] |= sets.get(parent, 0) if children[parent] else sets.pop(parent, 0)
            weights[commit] = sets[commit].bit_count()
        return weights
