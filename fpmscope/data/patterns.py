"""Which LEDs illuminate each frame."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fpmscope.errors import DataError, ErrorCode


@dataclass(frozen=True, eq=False)
class Patterns:
    """A sparse (frame, LED) matrix of relative brightnesses, which `np.asarray` expands.

    Entry k lights LED `led_indices[k]` in frame `frame_indices[k]` with `weights[k]`. Entries are
    sorted by frame, then by LED. One LED per frame is the identity.
    """

    frame_indices: NDArray[np.int64]
    led_indices: NDArray[np.int64]
    weights: NDArray[np.float64]
    shape: tuple[int, int]

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[int, float]], led_count: int) -> Self:
        """`rows` has the weight of each lit LED, by its index, for each frame."""
        entries, frame_index = [], -1
        for frame_index, row in enumerate(rows):
            if not row or not all(0 <= led < led_count and 0 < row[led] < np.inf for led in row):
                raise DataError(
                    f"patterns[{frame_index}] must light at least one of the {led_count} LEDs, "
                    "with finite, positive weights.",
                    ErrorCode.INVALID_PARAMETER,
                    parameter="patterns",
                )
            entries += [(frame_index, led, row[led]) for led in sorted(row)]
        frames, leds, weights = np.array(entries, float).reshape(-1, 3).T
        shape = frame_index + 1, led_count
        return cls(frames.astype(np.int64), leds.astype(np.int64), weights, shape)

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> Self:
        dense = np.asarray(matrix, float)
        rows = ({int(led): row[led] for led in np.flatnonzero(row)} for row in dense)
        return cls.from_rows(rows, dense.shape[1])

    @classmethod
    def create_identity(cls, led_count: int) -> Self:
        indices = np.arange(led_count)
        return cls(indices, indices, np.ones(led_count), (led_count, led_count))

    @property
    def is_identity(self) -> bool:
        return self == self.create_identity(len(self))

    def get_row(self, frame_index: int) -> dict[int, float]:
        """The weight of each LED that lights a frame, by its index."""
        entries = slice(*np.searchsorted(self.frame_indices, [frame_index, frame_index + 1]))
        leds, weights = self.led_indices[entries].tolist(), self.weights[entries].tolist()
        return dict(zip(leds, weights, strict=True))

    def __len__(self) -> int:
        return self.shape[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Patterns) and all(
            map(np.array_equal, vars(self).values(), vars(other).values())
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        dense = np.zeros(self.shape, dtype)
        dense[self.frame_indices, self.led_indices] = self.weights
        return dense

    def __getitem__(self, key: Any, /) -> Any:
        return np.asarray(self)[key]
