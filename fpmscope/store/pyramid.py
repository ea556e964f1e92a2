"""Write a multiscale image from strips, buffering less than one strip of each level."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fpmscope.data.binning import halve_image
from fpmscope.data.result import Image

STRIP_ROWS = 256


@dataclass
class PyramidWriter:
    """Calls `write_rows(level, top, rows)` with multiples of STRIP_ROWS rows, then the rest."""

    shape: tuple[int, int]
    levels: int
    write_rows: Callable[[int, int, Image], None]
    level: int = 0

    def __post_init__(self) -> None:
        self._pending_rows: Image = np.empty((0, self.shape[1]), np.float32)
        self.row_count, half = 0, (self.shape[0] // 2, self.shape[1] // 2)
        is_last = self.level + 1 == self.levels
        self._next_level = None if is_last else replace(self, shape=half, level=self.level + 1)

    def add(self, strip: Image) -> None:
        top = self.row_count - len(self._pending_rows)
        self.row_count += len(strip)
        rows = np.concatenate([self._pending_rows, strip]) if len(self._pending_rows) else strip
        is_last = self.row_count == self.shape[0]
        ready_count = len(rows) if is_last else len(rows) // STRIP_ROWS * STRIP_ROWS
        self._pending_rows = rows[ready_count:].copy()  # the caller may reuse its strip
        if ready_count:
            self.write_rows(self.level, top, rows[:ready_count])
            if self._next_level:
                self._next_level.add(halve_image(rows[:ready_count]))
