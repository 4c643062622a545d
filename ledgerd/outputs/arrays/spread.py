"""What the differences between two arrays come to."""

import math
from dataclasses import dataclass, field

from ledgerd.outputs.arrays.elements import Element

MOST_PLACES = 8


@dataclass(eq=False)
class Spread:
    element: Element
    shape: tuple[int, ...]
    count: int = 0
    places: list[int] = field(default_factory=list)
    """The first few, counted through the whole array."""
    absolute: float = 0
    relative: float = 0
    ulps: int = 0
    scale: float = 0
    """The largest value near those that differ."""
    not_finite: int = 0
    step: int = 1
    growth: dict[int, tuple[int, float]] = field(default_factory=dict)
    """For each `step` items of the first axis: how many elements differ, and by how much."""
    region: list[tuple[int, int]] = field(default_factory=list)
    """The first and the last index on each axis."""

    @property
    def total(self) -> int:
        return math.prod(self.shape)

    @property
    def noise(self) -> float:
        """The largest share of a value that the order of sums is likely to explain."""
        return max(1e-5 if self.element.size == 8 else 1e-4, 4 / 2.0**self.element.fraction)

    @property
    def is_noise(self) -> bool:
        # A gradient that should be zero is nothing but noise. But a few tiny values may be data,
        # and one that is a hundred times another differs from it by nearly all of itself.
        is_data = self.count <= MOST_PLACES and abs(self.relative - 1) < 0.01
        floor = 0 if is_data else 1e-15 if self.element.size == 8 else 1e-7
        is_small = self.absolute <= max(self.noise * self.scale, floor)
        return self.element.is_float and is_small and not self.not_finite

    def index(self, place: int) -> list[int]:
        steps = (math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        return [place // step % length for step, length in zip(steps, self.shape, strict=True)]
