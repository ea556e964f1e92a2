"""Fit each tile's phase offset and tilt so that the tiles agree in their overlaps."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve

from fpmscope.optics.geometry import Field, Floats
from fpmscope.reconstruction.settings import MosaicSettings
from fpmscope.reconstruction.tile_job import THUMBNAIL_STEP_PX, SolvedTile
from fpmscope.region import Region


def compute_plane_terms(tile: Region, y_px: Floats, x_px: Floats) -> tuple[Floats, Floats]:
    """Camera pixels as -1 to 1 across the tile."""
    return 2 * (y_px - tile.top) / tile.height - 1, 2 * (x_px - tile.left) / tile.width - 1


def locate_thumbnail_pixels(tile: Region) -> tuple[Floats, Floats]:
    """The camera rows and columns of a tile's thumbnail."""
    step, spans = THUMBNAIL_STEP_PX, (tile.rows, tile.columns)
    y, x = (np.arange(s.start + -s.start % step, s.stop, step, dtype=float) for s in spans)
    return y, x


def align_tiles(rows: Sequence[Sequence[SolvedTile]], settings: MosaicSettings) -> Floats:
    """(rows, columns, 3): the offset, and the y and x weights of `compute_plane_terms`, to add."""
    tiles, columns = [tile for row in rows for tile in row], len(rows[0])
    pairs = [(n - 1, n) for n in range(len(tiles)) if n % columns]
    pairs += [(n - columns, n) for n in range(columns, len(tiles))]
    planes = np.zeros((len(tiles), 3))
    if not pairs:
        return planes.reshape(1, 1, 3)

    segments, tilt_weight = settings.overlap_segments, settings.tilt_prior_weight
    design = sparse.lil_array((segments * len(pairs), planes.size))
    correlations = np.zeros((len(pairs), segments), complex)
    for p, (first, second) in enumerate(pairs):
        correlations[p], y, x = _correlate_overlap(tiles[first], tiles[second], segments)
        for tile, sign in ((first, -1), (second, 1)):
            terms = np.c_[np.ones(segments), *compute_plane_terms(tiles[tile].region, y, x)]
            design[segments * p : segments * (p + 1), 3 * tile : 3 * tile + 3] = sign * terms

    # Offsets wrap, so they are first chained from tile to tile, and then refined.
    for n in range(1, len(tiles)):
        before = [(p, first) for p, (first, second) in enumerate(pairs) if second == n]
        phasors = (correlations[p].sum() * np.exp(1j * planes[m, 0]) for p, m in before)
        planes[n, 0] = np.angle(sum(phasors))
    weights = np.abs(correlations).ravel() + 1e-20
    weighted = design.T @ sparse.diags_array(np.minimum(weights / np.median(weights), 1))
    prior = np.tile([1e-6, tilt_weight, tilt_weight], len(tiles))
    normal = (weighted @ design + sparse.diags_array(prior)).tocsc()
    solution = planes.ravel()
    for _ in range(3):
        errors = np.angle(correlations.ravel() * np.exp(-1j * (design @ solution)))
        solution = solution + spsolve(normal, weighted @ errors - prior * solution)
    return solution.reshape(len(rows), columns, 3)


def _correlate_overlap(
    first: SolvedTile, second: SolvedTile, segments: int
) -> tuple[Field, Floats, Floats]:
    """Sums of first * conj(second) over segments of their overlap, and where these lie."""
    axes = map(locate_thumbnail_pixels, (first.region, second.region))
    (y, *rows), (x, *columns) = map(partial(np.intersect1d, return_indices=True), *axes)
    a, b = (tile.thumbnail[np.ix_(rows[n], columns[n])] for n, tile in enumerate((first, second)))
    along = 1 if len(x) > len(y) else 0

    def compute_means(values: NDArray[Any]) -> NDArray[Any]:
        return np.array([part.mean() for part in np.array_split(values, segments, axis=along)])

    grid_y, grid_x = np.meshgrid(y, x, indexing="ij")
    return compute_means(a * b.conj()), compute_means(grid_y), compute_means(grid_x)
