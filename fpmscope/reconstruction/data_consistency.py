"""Check the network's output against the frames, locally."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.settings import ConsistencySettings
from fpmscope.reconstruction.solver.problem import SolverState, TileProblem


def compute_consistency(
    problem: TileProblem,
    state: SolverState,
    settings: ConsistencySettings,
    noise: Tensor,
    proposed: Tensor,
) -> Tensor:
    """Coarse (tile, y, x): the fraction of the change to `proposed` that the frames support."""
    data, optics, mask = problem.data, problem.build_optics(state), problem.data.mask.amin(0)
    positions = problem.illumination.sines.mean(axis=0) / problem.system.na
    frames = problem.illumination.led_frames[_select_leds(positions, settings.led_spacing)]
    increases = []
    # Frames are tested separately, or the many that lack a frequency would mask the few with it.
    for index, frame in enumerate(dict.fromkeys(frames.tolist())):
        group = problem.illumination.frames[frame]._replace(lattice=index % len(data.mask))
        power, old_error = problem.backend.compute_errors(data, optics, state.spectra, group)
        _, new_error = problem.backend.compute_errors(data, optics, proposed, group)
        # Of the amplitude. Read noise dominates on dark pixels, and shot noise is uniform.
        mean = power.mean((-2, -1), keepdim=True)
        variance = noise[:, frame, None, None, None].square() / 4 / torch.minimum(power, mean)
        variance += settings.min_noise**2 + settings.min_relative_noise**2 * mean
        variance.add_(old_error, alpha=settings.model_error_fraction)
        increases.append(_sum_blocks((new_error - old_error).mul_(mask)) / _sum_blocks(variance))

    low, high = settings.fade_range
    increase = torch.cat(increases, dim=1).amax(1, keepdim=True)
    increase = functional.max_pool2d(increase.nan_to_num(high), 3, 1, 1)[:, 0]
    return ((high - increase) / (high - low)).clamp(0, 1)


def _select_leds(positions: Floats, spacing: float) -> list[int]:
    """From the outermost inward, so that the highest frequencies are tested."""
    close = np.linalg.norm(positions[:, None] - positions, axis=-1) < spacing
    available, selected = np.ones(len(positions), bool), []
    for led in np.argsort(-np.linalg.norm(positions, axis=1), kind="stable").tolist():
        if available[led]:
            selected.append(led)
            available &= ~close[led]
    return selected


def _sum_blocks(values: Tensor) -> Tensor:
    """Sums of 6 x 6 samples, with stride 2. By slices, because torch pools one channel slowly."""
    rows, columns = (side - side % 2 for side in values.shape[2:])
    values = values[..., 0:rows:2, :] + values[..., 1:rows:2, :]
    values = functional.pad(values[..., 0:columns:2] + values[..., 1:columns:2], (1, 1, 1, 1))
    values = values[..., :-2, :] + values[..., 1:-1, :] + values[..., 2:, :]
    return values[..., :-2] + values[..., 1:-1] + values[..., 2:]
