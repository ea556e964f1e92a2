"""Fit the sample to some frames, and compare its prediction with the others.

Frames are indexed in the solver's order, that of `Illumination.frame_order`.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpmscope.reconstruction.solver.problem import SolverState, TileProblem

Mask = NDArray[np.bool_]

MULTIPLEXED_REPEATS = 3  # of each step, because such frames converge slowly


def assign_folds(problem: TileProblem, fold_count: int) -> NDArray[np.int64]:
    """(frame,): each fold is spread evenly over the board. Fold 0 has the innermost frame."""
    leds = [frame.leds.start for frame in problem.illumination.frames]
    positions = problem.illumination.sines[0, leds] @ [1j, 1]
    distances = np.abs(positions[:, None] - positions)
    proximity = 1 / (distances + 1e-3 * problem.system.na) ** 4
    folds, density = np.zeros(len(leds), np.int64), np.zeros((fold_count, len(leds)))
    for frame in np.argsort(np.abs(positions), kind="stable"):
        folds[frame] = density[:, frame].argmin()
        density[folds[frame]] += proximity[frame]
    return folds


def compute_spectrum_radii(problem: TileProblem, spectra: Tensor) -> Tensor:
    """(y, x): each frequency of `spectra`, in pupil radii."""
    shape = spectra.shape[-2], spectra.shape[-1]
    axes = problem.grid.patch.compute_sine_axes(shape, problem.device)
    return torch.hypot(*axes) / problem.system.na


def fit_subset(
    problem: TileProblem, state: SolverState, selected: Mask, steps: Sequence[float]
) -> Tensor:
    """The spectra that the `selected` frames give, with the pupil of `state`.

    They start from the band of one axial frame of `state`, so that they stay in the same local
    minimum, and have the low-frequency phase that a few iterations cannot find.
    """
    spectra = state.spectra * (compute_spectrum_radii(problem, state.spectra) < 1)
    optics, data = problem.build_optics(state), problem.data
    weights = problem.to_tensor(problem.illumination.edge_weights)
    frames = [problem.illumination.frames[index] for index in np.flatnonzero(selected)]
    repeats = 1 if frames[-1].patterns is None else MULTIPLEXED_REPEATS
    for iteration, step in enumerate(np.repeat(steps, repeats).tolist()):
        groups = [
            frame._replace(lattice=index % len(data.mask))
            for index, frame in enumerate(frames, iteration)
        ]
        spectra = problem.backend.run_iteration(
            data, optics, spectra, groups, step, weights, 0
        ).spectra
    return spectra


def predict_subset(
    problem: TileProblem, state: SolverState, spectra: Tensor, selected: Mask
) -> tuple[Tensor, Tensor, Tensor]:
    """(tile, frame, y, x) on the data: the measured and predicted amplitudes, and the loss."""
    data, optics, indices = problem.data, problem.build_optics(state), np.flatnonzero(selected)
    frames = (problem.illumination.frames[index] for index in indices)
    outputs = [problem.backend.compute_errors(data, optics, spectra, frame) for frame in frames]
    power, loss = (torch.cat(parts, dim=1) for parts in zip(*outputs, strict=True))
    rows, columns = (data.mask[0].amax(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
    inside = ..., slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    return data.amplitude[0][inside][:, indices], power[inside].sqrt(), loss[inside]


def select_modelled_frames(problem: TileProblem) -> Mask:
    """(frame,): all but those of LEDs at the aperture's edge, which have little weight."""
    illumination = problem.illumination
    modelled = np.ones(len(illumination.frames), bool)
    modelled[: illumination.inner_count] = illumination.edge_weights.min(axis=0) > 0.25
    return modelled if modelled[: illumination.inner_count].any() else modelled | True
