"""Resolution from the Fourier ring correlation of two disjoint halves of the LEDs."""

import numpy as np
import torch
from torch import Tensor

from fpmscope.optics import forward
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.settings import ValidationSettings
from fpmscope.reconstruction.solver.problem import SolverState, TileProblem
from fpmscope.reconstruction.validation import holdout


def compute_ring_sums(
    problem: TileProblem, state: SolverState, settings: ValidationSettings
) -> Floats:
    """(tile, 3, ring): the cross power of the halves' spectra, then the power of each."""
    halves, radii = (
        holdout.assign_folds(problem, 2),
        holdout.compute_spectrum_radii(problem, state.spectra),
    )
    window = torch.outer(*(_build_window(problem, radii, axis) for axis in (0, 1)))
    spectra = (holdout.fit_subset(problem, state, halves == n, settings.steps) for n in (0, 1))
    # The band that both started from is removed before the window can spread it.
    first, second = (
        forward.to_spectrum(forward.to_field(s * (radii > 1)) * window) for s in spectra
    )
    products = (first * second.conj()).real, *map(forward.compute_intensity, (first, second))
    rings = (radii / settings.ring_width_radii).long().flatten().cpu().numpy()
    values = torch.stack(products, dim=1).flatten(2).cpu().numpy()
    return np.array([[np.bincount(rings, weights) for weights in tile] for tile in values])


def find_cutoff_radii(ring_sums: Floats, settings: ValidationSettings) -> float:
    """The frequency, in pupil radii, from which two successive rings are uncorrelated."""
    cross, first, second = ring_sums
    low = np.append(cross <= settings.min_correlation * np.sqrt(first * second), [True, True])
    start = round(1 / settings.ring_width_radii)
    return float(start + np.argmax((low[:-1] & low[1:])[start:])) * settings.ring_width_radii


def _build_window(problem: TileProblem, radii: Tensor, axis: int) -> Tensor:
    """A sine over the data, and 0 in the margin, where the sample is unconstrained."""
    grid, count = problem.grid, radii.shape[axis]
    pixels = torch.arange(count, device=problem.device) * grid.domain[axis] / count
    return torch.sin(torch.pi * ((pixels - grid.corner[axis]) / grid.data[axis]).clamp(0, 1))
