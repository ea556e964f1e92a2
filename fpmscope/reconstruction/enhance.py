"""Run the network on a batch of solved tiles."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fpmscope.optics import forward
from fpmscope.reconstruction.data_consistency import compute_consistency
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.solver.problem import SolverState, TileProblem
from fpmscope.reconstruction.tiling import find_fft_size
from fpmscope.rlmn.conditions import compute_conditions
from fpmscope.rlmn.framing import FieldEncoder
from fpmscope.rlmn.weights import load_network

HEADROOM = 1.15
"""The network's bandwidth over the synthetic aperture's, for any pixel size and NA."""


def estimate_noise(problem: TileProblem, state: SolverState, settings: SolverSettings) -> Tensor:
    """(tile, frame): the measured noise, limited to what the solver leaves unexplained.

    On a coarse camera, aliased detail is measured as noise, and the network would remove it.
    """
    data = problem.data
    ratios = state.losses / data.mask[0].mean() / (data.variances[1] + 1e-30)
    return data.noise * (settings.residuals.noise_allowance * ratios).clamp(max=1).sqrt()


def prepare_inputs(
    problem: TileProblem, state: SolverState, settings: SolverSettings
) -> tuple[FieldEncoder, Tensor]:
    """The images and the conditions, for both training and inference."""
    grid, na, sines = problem.grid, problem.system.na, problem.illumination.sines
    max_sine = HEADROOM * (np.abs(sines).max() + na)
    shape = [find_fft_size(2 * max_sine / step) for step in grid.patch.sine_step]
    axes = zip(grid.corner, grid.data, grid.domain, shape, strict=True)
    rows, columns = (
        slice(start * count // side, math.ceil((start + length) * count / side))
        for start, length, side, count in axes
    )
    spectra = forward.resize_spectrum(state.spectra, shape)
    encoder = FieldEncoder(spectra, grid.patch, na, (rows, columns))
    noise = estimate_noise(problem, state, settings)[:, problem.illumination.led_frames]
    noise = noise / encoder.rms_amplitude[..., 0].square()
    sampling = math.sqrt(math.prod(grid.image) / math.prod(grid.box)) / 2
    converged = settings.passes is None
    return encoder, compute_conditions(noise, sines.mean(axis=0), na, sampling, converged)


def enhance_spectra(
    problem: TileProblem, state: SolverState, settings: SolverSettings, weights: Path | None
) -> tuple[Tensor, list[float]]:
    """(tile, 2, y, x) spectra without and with the network, and the fraction of it applied."""
    encoder, conditions = prepare_inputs(problem, state, settings)
    network = load_network(weights, problem.device)
    change = encoder.decode_correction(network(encoder.images, conditions))
    # Weights that overflow must not corrupt the solver's image.
    finite = torch.view_as_real(change).sum((1, 2, 3)).isfinite()
    change[~finite] = 0

    shape = np.maximum(encoder.shape, state.spectra.shape[1:]).tolist()
    physics = forward.resize_spectrum(state.spectra, shape)
    noise = estimate_noise(problem, state, settings)
    proposed = forward.resize_spectrum(change, shape).add_(physics)
    fraction = compute_consistency(problem, state, settings.consistency, noise, proposed)
    fraction *= finite[:, None, None]
    if fraction.min() == 1:
        return torch.stack([physics, proposed], dim=1), [1.0] * len(physics)

    fraction = functional.interpolate(fraction[:, None], encoder.shape, mode="bilinear")[:, 0]
    fraction = encoder.crop_window(fraction)
    accepted = encoder.to_spectra(encoder.to_field(change) * fraction)
    accepted = forward.resize_spectrum(accepted, shape)
    return torch.stack([physics, accepted.add_(physics)], dim=1), fraction.mean((1, 2)).tolist()
