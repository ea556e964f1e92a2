"""Where in the field the model explains the frames."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import adaptive_avg_pool2d

from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.solver.problem import SolverState, TileProblem
from fpmscope.reconstruction.validation import holdout
from fpmscope.region import Region


def compute_local_residuals(
    problem: TileProblem, state: SolverState, settings: SolverSettings
) -> Floats:
    """(tile, y, x): `Residuals.median` in equal blocks that cover the tile."""
    options, inner_count = settings.validation, problem.illumination.inner_count
    frames = np.flatnonzero(holdout.select_modelled_frames(problem)[:inner_count])
    frames = frames[:: math.ceil(len(frames) / options.max_map_frames)]
    selected = np.isin(np.arange(inner_count), frames)
    measured, _, loss = holdout.predict_subset(problem, state, state.spectra, selected)
    shape = _count_blocks(problem.grid.data, options.block_px)
    mean, power, loss = (adaptive_avg_pool2d(v, shape) for v in (measured, measured**2, loss))
    signal, noise = problem.data.variances[..., frames, None, None]
    excess = (loss - settings.residuals.noise_allowance * noise).clamp(min=0)
    # The tile's variance is a lower bound, or a small error on empty slide would count as large.
    signal = torch.maximum(power - mean**2, signal + noise + settings.residuals.min_detail**2)
    return np.asarray((excess / signal).median(dim=1).values.cpu(), float)


def join_local_residuals(tiles: Sequence[tuple[Region, Floats]], block_px: int) -> Floats:
    """Equal blocks that cover all tiles. Overlaps favour the tile whose edge is further away."""
    first, last = tiles[0][0], tiles[-1][0]
    size = last.rows.stop - first.top, last.columns.stop - first.left
    shape = _count_blocks(size, block_px)
    centres_px = [first[n] + (np.arange(shape[n]) + 0.5) * size[n] / shape[n] for n in (0, 1)]
    total, total_weight = np.zeros(shape), np.zeros(shape)
    for region, values in tiles:
        y, x = ((centres_px[n] - region[n]) / region.shape[n] for n in (0, 1))
        rows, columns = (np.flatnonzero((axis > 0) & (axis < 1)) for axis in (y, x))
        y, x = y[rows], x[columns]
        weights = np.outer(y * (1 - y), x * (1 - x))
        source = np.ix_((y * values.shape[0]).astype(int), (x * values.shape[1]).astype(int))
        total[np.ix_(rows, columns)] += weights * values[source]
        total_weight[np.ix_(rows, columns)] += weights
    return np.asarray(total / total_weight)


def _count_blocks(size_px: tuple[int, int], block_px: int) -> tuple[int, int]:
    return math.ceil(size_px[0] / block_px), math.ceil(size_px[1] / block_px)
