"""Read a stored image as TIFF tiles, so that memory does not depend on its size."""

from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

TILE_PX = 512
READ_COLUMNS = 8 * TILE_PX


def iter_tiles(
    shape: tuple[int, ...],
    read_block: Callable[[slice, slice], NDArray[Any]],
    report_progress: Callable[[float], None],
) -> Iterator[NDArray[Any]]:
    """In row-major order. `read_block(rows, columns)` returns (y, x) or (y, x, sample) values."""
    for top in range(0, shape[0], TILE_PX):
        report_progress(top / shape[0])
        for left in range(0, shape[1], READ_COLUMNS):
            block = read_block(slice(top, top + TILE_PX), slice(left, left + READ_COLUMNS))
            for start in range(0, block.shape[1], TILE_PX):
                yield block[:, start : start + TILE_PX]
