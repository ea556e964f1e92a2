"""Calibrate on a probe: one small patch of the frame."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fpmscope.cancellation import CancelToken
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.selfcal import coarse
from fpmscope.reconstruction.selfcal.corrections import fit_corrections, refine_corrections
from fpmscope.reconstruction.selfcal.joint import FreeParameters
from fpmscope.reconstruction.selfcal.levels import find_bright_frames
from fpmscope.reconstruction.selfcal.pose import move_board
from fpmscope.reconstruction.selfcal.settings import SelfcalSettings
from fpmscope.reconstruction.selfcal.trial import ProbeFit, Trial
from fpmscope.reconstruction.solver.illumination import DARK_RADIUS
from fpmscope.reconstruction.system_model import SystemModel


def fit_first_probe(
    probe: RawTile,
    system: SystemModel,
    settings: SelfcalSettings,
    cancel: CancelToken,
    all_leds: bool = False,
    warm: bool = False,
    on_progress: Callable[[float], None] = lambda _: None,
) -> ProbeFit:
    """Fit what is constant over the field. Outer LEDs are used for a poor fit or `all_leds`.

    `warm` says that `system` holds the NA, rotation and height of an earlier fit.
    """
    initial = Trial(probe, system, settings.probe.first_led_count, settings)
    start = _search_start(initial, cancel, shift_only=warm)
    if not start.residuals.has_detail:
        return initial.to_fit()
    on_progress(0.2)
    # A wrong exposure would bias all other parameters, so it is free from the start.
    free = FreeParameters(dark_field_exposure=not _is_close(start))
    trial, converged = start.refine_system(free, settings.main_fit, cancel)
    on_progress(0.4)
    uncorrected = trial
    if free.dark_field_exposure:  # which would hide a tone curve
        uncorrected = trial.try_system(_copy_geometry(trial.system, system), trial.state.spectra)
    corrected = fit_corrections(uncorrected, cancel)
    if corrected.system.camera.tone_exponent != system.camera.tone_exponent:
        initial = corrected.try_system(_copy_geometry(system, corrected.system))
        corrected = corrected.select_better(_search_start(initial, cancel, shift_only=warm))
    on_progress(0.55)
    if corrected is not uncorrected or not (converged and trial.residuals.is_explained):
        trial = _fit_inner_leds(trial if corrected is uncorrected else corrected, free, cancel)
    low, high = settings.search.na_range
    is_trusted = trial.residuals.median < settings.search.trusted_residual
    if not (is_trusted or low < trial.system.na / system.na < high):
        # A wider aperture absorbs model errors, so a poor fit is no evidence for it.
        free = replace(free, aperture=False)
        trial = _fit_inner_leds(_search_scale(initial, cancel), free, cancel)
    if (corrected := refine_corrections(trial, cancel)) is not trial:
        trial, _ = corrected.refine_system(free, settings.short_fit, cancel)
    on_progress(0.75)
    if all_leds or not trial.residuals.is_explained:
        trial = _fit_all_leds(trial, cancel)
    fit = trial.to_fit()
    if not free.dark_field_exposure:
        return fit
    return replace(fit, system=_restore_exposure(system, fit, settings.probe.min_exposure_error))


def fit_further_probe(
    probe: RawTile,
    system: SystemModel,
    settings: SelfcalSettings,
    cancel: CancelToken,
    detail_only: bool = False,
) -> ProbeFit:
    """Fit what varies over the field: the aberration, and the tilt of the illumination.

    `detail_only` accepts a fit that suffices for detail, but not for low-frequency phase.
    """
    trial = Trial(probe, system, settings.probe.further_led_count, settings)
    trial = _search_start(trial, cancel, shift_only=True)
    if not trial.residuals.has_detail or (detail_only and trial.residuals.is_explained):
        return trial.to_fit()
    free = FreeParameters(rigid=False, aperture=False, levels=False)
    return trial.to_fit(trial.fit_system(free, settings.short_fit, cancel))


def _is_close(trial: Trial) -> bool:
    return trial.residuals.median < trial.settings.search.converging_residual


def _copy_geometry(source: SystemModel, target: SystemModel) -> SystemModel:
    fields = "led_xyz_mm", "na", "edge_width", "zernike_map"
    return replace(target, **{name: getattr(source, name) for name in fields})


def _search_start(initial: Trial, cancel: CancelToken, shift_only: bool) -> Trial:
    """A trial from which the joint fit can reach the global minimum."""
    probe, system, settings = initial.probe, initial.system, initial.settings
    if _is_close(initial):
        return initial
    bright = find_bright_frames(probe, system, settings.levels)
    if len(bright) >= coarse.MIN_FRAMES:
        estimate, _ = coarse.estimate_system(probe, system, bright, settings.coarse, shift_only)
        trial = initial.try_system(estimate)
    else:  # too few for parallax
        trial = initial
        for rad in np.arange(-4, 4.1, 0.5):
            trial = trial.select_better(initial.try_system(system.add_zernike(np.array([rad]))))
    best = initial.select_better(trial)
    if shift_only or best.residuals.median < settings.search.scale_search_residual:
        return best
    # Around the coarse estimate even if that is worse: its scale is its least accurate term.
    return initial.select_better(_search_scale(trial, cancel))


def _search_scale(start: Trial, cancel: CancelToken) -> Trial:
    """Step the illumination angles' scale in the direction in which the loss falls.

    Bright field fixes the product of the scale and the defocus, so the defocus changes inversely.
    """
    best, options = start, start.settings.search
    defocus_rad = start.system.compute_zernike_rad(start.probe.centre_um)[:1]
    for sign in (1, -1):
        for log_scale in sign * options.scale_step * np.arange(1, options.max_scale_steps + 1):
            cancel.check()
            system = start.system.add_zernike(defocus_rad * np.expm1(-log_scale))
            candidate = start.try_system(move_board(system, log_scale=log_scale))
            if best.select_better(candidate) is best:
                break
            best = candidate
        if best is not start:
            break
    return best


def _fit_inner_leds(trial: Trial, free: FreeParameters, cancel: CancelToken) -> Trial:
    """Each round moves the windows to the fitted LEDs. Rounds end when trials stop improving."""
    settings = trial.settings
    for _ in range(settings.probe.max_rounds):
        previous, (trial, converged) = trial, trial.refine_system(free, settings.main_fit, cancel)
        # The pose also stalls in a narrow valley, so only a good fit ends on convergence.
        is_finished = converged and trial.residuals.is_explained
        if is_finished or previous.compute_loss_ratio(trial) > settings.probe.max_round_loss_ratio:
            break
    return trial


def _restore_exposure(nominal: SystemModel, fit: ProbeFit, min_error: float) -> SystemModel:
    """Undo a change of the dark-field exposure by a factor of less than `min_error`."""
    system = fit.system
    dark = system.compute_frame_radii(fit.at_um) > DARK_RADIUS
    if dark.all() or not dark.any():
        return system
    before, after = (model.dose / model.camera.exposure_factors for model in (nominal, system))
    factor = np.median((after / before)[dark]) / np.median((after / before)[~dark])
    if max(factor, 1 / factor) > min_error:
        return system
    return replace(system, dose=system.dose / np.where(dark, factor, 1))


def _fit_all_leds(trial: Trial, cancel: CancelToken) -> Trial:
    """Each LED's levels, and its position too if that clearly improves the inner LEDs' trial."""
    settings, free = trial.settings, FreeParameters(aperture=False)
    if not trial.residuals.is_explained and settings.probe.min_single_led_gain < 1:
        single = replace(free, single_leds=True)
        refined, _ = trial.refine_system(single, settings.short_fit, cancel)
        if trial.compute_loss_ratio(refined) < 1 - settings.probe.min_single_led_gain:
            trial, free = refined, single
    if settings.probe.outer_led_count == 0:
        return trial
    outer = Trial(
        trial.probe, trial.system, settings.probe.outer_led_count, settings, trial.state.spectra
    )
    fit = outer.fit_system(free, settings.outer_fit, cancel)
    return trial.try_system(fit.system, fit.spectra)
