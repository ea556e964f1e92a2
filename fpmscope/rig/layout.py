"""The table of LED positions on a board, built from a grid or from a list of points."""

import math
import statistics
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property, lru_cache

Led = tuple[int, int]
"""(row, column) on a grid. A board that is not a grid has one row: (0, LED number)."""

Position = tuple[float, float, float]
PITCH_SAMPLE_COUNT = 9  # the innermost LEDs, whose spacing determines the spectral overlap


@dataclass(frozen=True)
class LedLayout:
    """Positions are in the board's axes, with z relative to the central LED."""

    positions_mm: dict[Led, Position]  # ordered by LED number
    shape: tuple[int, int]
    pitch_mm: float
    is_grid: bool

    @cached_property
    def numbers(self) -> dict[Led, int]:
        return {led: number for number, led in enumerate(self.positions_mm)}

    @cached_property
    def leds_by_number(self) -> tuple[Led, ...]:
        return tuple(self.positions_mm)

    @cached_property
    def map_positions(self) -> dict[Led, tuple[float, float]]:
        """(y, x) for drawing the board, in pitches from the top left LED."""
        if self.is_grid:
            return {led: led for led in self.positions_mm}
        left, top, _ = map(min, zip(*self.positions_mm.values(), strict=True))
        return {
            led: ((y - top) / self.pitch_mm, (x - left) / self.pitch_mm)
            for led, (x, y, _) in self.positions_mm.items()
        }

    @cached_property
    def map_shape(self) -> tuple[float, float]:
        bottom, right = map(max, zip(*self.map_positions.values(), strict=True))
        return bottom + 1, right + 1

    def is_congruent(self, other: "LedLayout") -> bool:
        """Whether equal LED numbers coincide after a rotation, reflection and translation."""
        first, second = (list(layout.positions_mm.values()) for layout in (self, other))
        return len(first) == len(second) and all(
            abs(math.dist(a, first[anchor]) - math.dist(b, second[anchor])) < self.pitch_mm / 20
            for anchor in (0, self.shape[1] - 1, -1)
            for a, b in zip(first, second, strict=True)
        )


@lru_cache(maxsize=16)
def build_grid_layout(
    shape: tuple[int, int], pitch_mm: float, origin: tuple[float, float], serpentine: bool
) -> LedLayout:
    row_count, column_count = shape
    positions_mm = {
        (row, column): ((column - origin[1]) * pitch_mm, (row - origin[0]) * pitch_mm, 0.0)
        for row in range(row_count)
        for column in range(column_count)[:: -1 if serpentine and row % 2 else 1]
    }
    return LedLayout(positions_mm, shape, pitch_mm, is_grid=True)


@lru_cache(maxsize=16)
def build_table_layout(table_mm: tuple[tuple[float, ...], ...]) -> LedLayout:
    """`table_mm` holds (x, y) or (x, y, z) for each LED number."""
    if len(set(map(len, table_mm))) > 1:
        raise ValueError("positions_mm must give z for every LED or for none")
    points = [(x, y, z[0] if z else 0.0) for x, y, *z in table_mm]
    numbers: dict[tuple[float, ...], int] = {}
    for number, point in enumerate(points):
        if (first := numbers.setdefault(point, number)) != number:
            raise ValueError(f"positions_mm gives LEDs {first} and {number} the same position")
    inner = sorted(points, key=lambda point: math.hypot(*point[:2]))[:PITCH_SAMPLE_COUNT]
    pitch_mm = statistics.median(
        min(math.dist(point, other) for other in points if other != point) for point in inner
    )
    columns, rows = (sorted({point[axis] for point in points}) for axis in (0, 1))
    cells = [(bisect_left(rows, y), bisect_left(columns, x)) for x, y, _ in points]
    is_grid = len(rows) * len(columns) == len(set(cells)) == len(points)
    positions_mm = {
        cells[number] if is_grid else (0, number): (x, y, z - inner[0][2])
        for number, (x, y, z) in enumerate(points)
    }
    shape = (len(rows), len(columns)) if is_grid else (1, len(points))
    return LedLayout(positions_mm, shape, round(pitch_mm, 6), is_grid)
