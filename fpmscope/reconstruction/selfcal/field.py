"""Interpolate the probes' fits to smooth maps over the field."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from scipy import ndimage

from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.background import find_background
from fpmscope.reconstruction.selfcal.pose import move_board
from fpmscope.reconstruction.selfcal.settings import DEFAULT_SELFCAL, FieldSettings
from fpmscope.reconstruction.selfcal.trial import ProbeFit
from fpmscope.reconstruction.settings import DEFAULT_SOLVER, SolverSettings
from fpmscope.reconstruction.system_model import SystemModel, compute_field_terms


def select_reliable(fits: Sequence[ProbeFit]) -> list[ProbeFit]:
    """The first probe, and those others that found about as good a fit."""
    limit = 3 * fits[0].residual + 0.02
    return [fits[0], *(fit for fit in fits[1:] if fit.has_detail and fit.residual < limit)]


def fit_field_maps(
    fits: Sequence[ProbeFit],
    settings: FieldSettings = DEFAULT_SELFCAL.field,
    solver: SolverSettings = DEFAULT_SOLVER,
) -> SystemModel:
    """The first probe's model, with the aberration and curvature that all of them show."""
    first = fits[0].system
    points = np.array([fit.at_um for fit in fits])
    found = np.array([fit.system.compute_zernike_rad(fit.at_um) for fit in fits])
    change = _smooth_map(points, found - first.compute_zernike_rad(points), settings)
    system = replace(first, zernike_map=first.zernike_map + change)

    if len(fits) == 1:
        # One probe cannot separate curvature from the sample's phase, so a good fit is kept.
        explained = fits[0].residual < solver.residuals.well_explained
        extra_per_mm = 0.0 if explained else _estimate_curvature_per_mm(fits[0], solver)
        return _add_curvature(system, extra_per_mm, points[0], np.zeros(2))

    sines = np.array([fit.system.compute_sines(fit.at_um) for fit in fits])
    tilts = (sines - first.compute_sines(points)).mean(1)
    arms_mm, tilt_deviations = (points - points.mean(0)) / 1e3, tilts - tilts.mean(0)
    leverage = np.sum(arms_mm**2)
    extra_per_mm = float(np.sum(arms_mm * tilt_deviations) / leverage)
    scatter = np.std(tilt_deviations - extra_per_mm * arms_mm)
    uncertainty = max(_compute_min_uncertainty(fits, settings), scatter / np.sqrt(leverage))
    limit = abs(extra_per_mm) / settings.min_curvature_sigmas
    if uncertainty > min(limit, settings.max_curvature_uncertainty_per_mm):
        extra_per_mm = 0.0
    return _add_curvature(system, extra_per_mm, points.mean(0), tilts.mean(0))


def is_curvature_measured(fits: Sequence[ProbeFit], settings: FieldSettings) -> bool:
    """Whether the probes are far enough apart to distinguish curvature from the sample's phase."""
    limit = settings.max_curvature_uncertainty_per_mm
    return len(fits) > 1 and _compute_min_uncertainty(fits, settings) < limit


def _compute_min_uncertainty(fits: Sequence[ProbeFit], settings: FieldSettings) -> float:
    """Of the curvature, per millimetre."""
    system, points_mm = fits[0].system, np.array([fit.at_um for fit in fits]) / 1e3
    side_um = system.pixel_um * min(fits[0].image.shape)
    sample_tilt = settings.sample_tilt_waves * system.wavelength_um / side_um
    return float(sample_tilt / np.linalg.norm(points_mm - points_mm.mean(0)))


def _add_curvature(
    system: SystemModel, extra_per_mm: float, at_um: Floats, tilt: Floats
) -> SystemModel:
    """Add curvature, such that the sines at `at_um` change by exactly `tilt`."""
    system = replace(system, extra_curvature_per_mm=system.extra_curvature_per_mm + extra_per_mm)
    return move_board(system, tilt - extra_per_mm * at_um / 1e3)


def _estimate_curvature_per_mm(fit: ProbeFit, solver: SolverSettings) -> float:
    """The curvature that corresponds to the quadratic phase of this probe's background."""
    system, image = fit.system, fit.image.numpy()
    y_um, x_um = ((np.arange(side) - side // 2) * system.pixel_um for side in image.shape)
    background = find_background(image[::2, ::2], y_um[::2], x_um[::2], False, solver.background)
    *_, yy, _, xx = background.phase_map
    return float((yy + xx) / 2 * system.wavelength_um / (np.pi * 1e3))


def fit_displacement(
    system: SystemModel,
    fits: Sequence[ProbeFit],
    reference: Sequence[ProbeFit],
    settings: FieldSettings,
) -> SystemModel:
    """Set the displacement from the reference colour, using the probes that both colours have."""
    points, shifts = [], []
    for fit, other in product(fits, reference):
        if fit.has_detail and other.has_detail and np.array_equal(fit.at_um, other.at_um):
            shift = _measure_shift_px(fit.image, other.image)
            if np.abs(shift).max() < settings.max_displacement * min(fit.image.shape):
                points.append(fit.at_um)
                shifts.append(shift * system.pixel_um)
    if not points:
        return system
    weights = _smooth_map(np.array(points), np.array(shifts), settings)
    return replace(system, displacement_map=weights)


def _measure_shift_px(image: torch.Tensor, reference: torch.Tensor) -> Floats:
    from skimage.registration import phase_cross_correlation  # slow to import, and only for colour

    def detect_edges(field: torch.Tensor) -> Floats:
        """Stains differ between colours, but their edges coincide."""
        values = ndimage.gaussian_filter(field.numpy(), 0.8)
        strength = np.abs(values - ndimage.gaussian_filter(values, 2.5))
        return np.asarray((strength - strength.mean()) * np.outer(*map(np.hanning, strength.shape)))

    edges = detect_edges(image), detect_edges(reference)
    shift, *_ = phase_cross_correlation(*edges, upsample_factor=20, normalization=None)
    return np.asarray(shift, float)


def _smooth_map(points_um: Floats, values: Floats, settings: FieldSettings) -> Floats:
    """Weights of `compute_field_terms`, as flat as the (points, k) values allow."""
    radius_mm = max(float(np.ptp(points_um, axis=0).max()) / 2e3, 0.1)
    prior_scale = np.array([100, *[1 / radius_mm] * 2, *[0.5 / radius_mm**2] * 3])
    terms = compute_field_terms(points_um) * prior_scale
    normal = terms.T @ terms + settings.map_uncertainty**2 * np.eye(len(prior_scale))
    return np.asarray(np.linalg.solve(normal, terms.T @ values) * prior_scale[:, None])
