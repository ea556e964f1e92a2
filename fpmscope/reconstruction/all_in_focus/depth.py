"""Depth from the frames: at each point, the plane in which a thin sample explains them best."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage

from fpmscope.cancellation import CancelToken
from fpmscope.optics.geometry import Floats
from fpmscope.optics.pupil import compute_defocus_rad_per_um
from fpmscope.reconstruction.all_in_focus.settings import FocusSettings
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.solver.initialisation import initialise_state
from fpmscope.reconstruction.solver.measurements import Measurements
from fpmscope.reconstruction.solver.problem import TileProblem
from fpmscope.reconstruction.solver.spectrum_update import UpdateSettings, update_spectrum
from fpmscope.reconstruction.system_model import SystemModel


def add_defocus(system: SystemModel, distance_um: float) -> SystemModel:
    rad_per_um = compute_defocus_rad_per_um(system.na, system.wavelength_um)
    return system.add_zernike(np.array([distance_um * rad_per_um]))


def get_depth_of_field_um(system: SystemModel) -> float:
    return system.wavelength_um / system.na**2


def estimate_defocus(
    data: Measurements,
    system: SystemModel,
    solver: SolverSettings,
    settings: FocusSettings,
    cancel: CancelToken,
) -> tuple[Floats, Floats]:
    """For one tile: the defocus to add to `system` in µm, and the weight of each estimate.

    Both cover the tile's data, on the samples of `grid.box`. A coarse search with the inner frames
    finds the range of the sample; dark-field frames, whose parallax is larger, then refine it.
    """
    unit_um = get_depth_of_field_um(system)
    sample_um = data.grid.patch.size_um[0] / data.mask.shape[1]
    sigma = settings.window_sigma * system.wavelength_um / system.na / sample_um

    def search_planes(distances_um: Floats, inner_only: bool) -> tuple[Floats, Floats]:
        errors = []
        for distance_um in distances_um:
            cancel.check()
            problem = TileProblem(data, add_defocus(system, distance_um))
            error = _compute_error_map(problem, solver, inner_only, settings.max_error_frames)
            errors.append(ndimage.gaussian_filter(error, sigma))
        return _locate_minima(np.array(errors), distances_um, settings.min_confidence)

    count = round(settings.max_distance / settings.coarse_step)
    coarse_um = np.arange(-count, count + 1) * settings.coarse_step * unit_um
    defocus_um, weights = search_planes(coarse_um, inner_only=True)
    fractions = [settings.min_plane_fraction, 1 - settings.min_plane_fraction]
    ends_um = np.quantile(defocus_um, fractions, weights=weights, method="inverted_cdf")
    step_um = settings.fine_step * unit_um
    first, last = np.rint(ends_um / step_um)
    defocus_um, weights = search_planes(np.arange(first - 2, last + 3) * step_um, inner_only=False)
    return _interpolate_gaps(defocus_um, weights, [sigma * 4**n / 2 for n in range(4)]), weights


def _compute_error_map(
    problem: TileProblem, settings: SolverSettings, inner_only: bool, max_frames: int
) -> Floats:
    """The squared error after a few iterations, summed over frames, without the tile's margin."""
    state, inner_count = initialise_state(problem, settings), problem.illumination.inner_count
    inner = UpdateSettings(1, settings.schedule.wirtinger_step_size, True, edge_weights=True)
    for update in [inner] * 2 + [UpdateSettings(edge_weights=True)] * (0 if inner_only else 2):
        state = update_spectrum(problem, state, update)
    frames, optics = problem.illumination.frames, problem.build_optics(state)
    # Bright-field errors would outweigh those of the dark field.
    frames = frames[:inner_count] if inner_only else frames[inner_count:] or frames
    mask = problem.data.mask[0]
    total = torch.zeros_like(mask)
    for frame in frames[:: math.ceil(len(frames) / max_frames)]:
        total += problem.backend.compute_errors(problem.data, optics, state.spectra, frame)[1][0, 0]
    return np.asarray(total[mask.any(1)][:, mask.any(0)].cpu().numpy(), float)


def _locate_minima(
    errors: Floats, distances_um: Floats, min_confidence: float
) -> tuple[Floats, Floats]:
    """The vertex of a parabola through each point's lowest error, and a weight from its depth."""
    index = errors.argmin(axis=0).clip(1, len(errors) - 2)
    before, at, after = (np.take_along_axis(errors, index[None] + n, 0)[0] for n in (-1, 0, 1))
    curvature = np.maximum(before + after - 2 * at, 1e-30)
    offsets = ((before - after) / (2 * curvature)).clip(-1, 1)
    # Noise adds to the error in every plane, so a shallow minimum is not evidence.
    confidence = curvature * curvature / (curvature + at)
    scale = min_confidence * np.quantile(confidence, 0.9) + 1e-60
    weights = confidence**2 / (confidence**2 + scale**2) + 1e-12
    return distances_um[index] + offsets * (distances_um[1] - distances_um[0]), weights


def _interpolate_gaps(values: Floats, weights: Floats, sigmas: Sequence[float]) -> Floats:
    """Normalised convolution, which uses a wider Gaussian only where the weights are low."""
    filled = np.full(values.shape, np.average(values, weights=weights))
    for sigma in reversed(sigmas):
        total, weight = (ndimage.gaussian_filter(v, sigma) for v in (values * weights, weights))
        filled = (total + 0.02 * filled) / (weight + 0.02)
    return filled
