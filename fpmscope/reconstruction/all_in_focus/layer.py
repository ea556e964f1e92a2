"""Write the tiles' depth maps as a layer of the result."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from fpmscope.data.result import ResultWriter
from fpmscope.reconstruction.mosaic.align import locate_thumbnail_pixels
from fpmscope.reconstruction.tile_job import SolvedTile
from fpmscope.region import Region
from fpmscope.store.pyramid import STRIP_ROWS


def write_depth(
    writer: ResultWriter,
    colour: int,
    rows: Sequence[Sequence[SolvedTile]],
    region: Region,
    upsampling: int,
) -> None:
    axes_px = locate_thumbnail_pixels(region)
    total, total_weight = np.zeros((2, *map(len, axes_px)))
    for tile in (tile for row in rows for tile in row):
        tile_px = locate_thumbnail_pixels(tile.region)
        where = np.ix_(*map(np.searchsorted, axes_px, tile_px))
        weights = np.outer(*(np.hanning(len(axis) + 2)[1:-1] for axis in tile_px))
        total[where] += weights * np.asarray(tile.depth_um)
        total_weight[where] += weights
    depth_um = total / total_weight
    y, x = (
        np.interp(start + np.arange(side * upsampling) / upsampling, axis, np.arange(len(axis)))
        for start, side, axis in zip(region[:2], region.shape, axes_px, strict=True)
    )
    for top in range(0, len(y), STRIP_ROWS):
        points = np.broadcast_arrays(y[top : top + STRIP_ROWS, None], x)
        strip = ndimage.map_coordinates(depth_um, points, np.float32, order=1, mode="nearest")
        writer.write(colour, top, {"depth": strip})
