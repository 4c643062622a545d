"""The part of the lineage that a subject's page shows."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ledgerd.queries.lineage import Link

_REACH, _MOST_BOXES = 3, 24


class Graph:
    def __init__(self, links: Sequence[Link]) -> None:
        self._into: dict[str, list[Link]] = defaultdict(list)
        self._out_of: dict[str, list[Link]] = defaultdict(list)
        for link in links:
            self._into[link.target].append(link)
            self._out_of[link.source].append(link)

    def around(self, subject: str) -> dict[str, Any] | None:
        """The nearest steps before and after, in layers from the top down."""
        layers, is_cut = {subject: 0}, False
        for step, table in ((-1, self._into), (1, self._out_of)):
            edge = [subject]
            while edge:
                here = edge.pop(0)
                for link in table.get(here, ()):
                    if (there := link.source if step < 0 else link.target) in layers:
                        continue
                    if abs(layers[here]) == _REACH or len(layers) >= _MOST_BOXES:
                        is_cut = True
                        break
                    layers[there] = layers[here] + step
                    edge.append(there)
        if len(layers) == 1:
            return None
        levels: dict[int, dict[str, list[Link]]] = defaultdict(dict)
        for key, layer in layers.items():
            levels[layer][key] = [link for link in self._into.get(key, ()) if link.source in layers]
        return {"layers": [levels[n] for n in sorted(levels)], "is_cut": is_cut}
