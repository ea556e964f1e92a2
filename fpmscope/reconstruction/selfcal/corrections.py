"""Estimate the corrections that need a model of the sample, where held-out frames support them."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from fpmscope.cancellation import CancelToken
from fpmscope.reconstruction.corrections.settings import DEFAULT_CORRECTIONS, CorrectionSettings
from fpmscope.reconstruction.selfcal.levels import find_bright_frames, measure_levels
from fpmscope.reconstruction.selfcal.trial import Trial
from fpmscope.reconstruction.solver.illumination import BRIGHT_RADIUS
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.reconstruction.validation import holdout


def fit_corrections(
    trial: Trial, cancel: CancelToken, settings: CorrectionSettings = DEFAULT_CORRECTIONS
) -> Trial:
    """Returns `trial` itself if nothing changes. Its geometry need only be rough."""
    trial = _verify_stray_light(trial, settings)
    if not trial.residuals.is_explained:
        linear, trial = trial, _fit_tone_curve(trial, cancel, settings)
        trial = trial if trial is linear else _verify_stray_light(trial, settings)
    for index in range(len(trial.system.camera.exposure_steps)):
        trial = _refine_exposure_step(trial, index, settings)
    return trial


def refine_corrections(
    trial: Trial, cancel: CancelToken, settings: CorrectionSettings = DEFAULT_CORRECTIONS
) -> Trial:
    """Repeat the estimates that were accepted, with the fitted geometry of `trial`."""
    if trial.system.camera.tone_exponent != 1:
        trial = _fit_tone_curve(trial, cancel, settings)
    for index in range(len(trial.system.camera.exposure_steps)):
        trial = _refine_exposure_step(trial, index, settings)
    return trial


def _create_trial(trial: Trial, system: SystemModel) -> Trial:
    return Trial(trial.probe, system, trial.led_count, trial.settings)


def _score_held_out(trial: Trial, settings: CorrectionSettings) -> float:
    """The mean log of the variance that is unexplained, whatever each frame's gain and offset."""
    problem, state = trial.problem, trial.state
    held_out = holdout.assign_folds(problem, settings.fold_count) == 1
    spectra = holdout.fit_subset(problem, state, ~held_out, trial.settings.probe.steps)
    pair = holdout.predict_subset(problem, state, spectra, held_out)[:2]
    measured, predicted = (v[0].flatten(1) - v[0].flatten(1).mean(1, keepdim=True) for v in pair)
    norms = measured.norm(dim=1) * predicted.norm(dim=1) + 1e-20
    correlation = ((measured * predicted).sum(1) / norms).clamp(min=0)
    return float((1.001 - correlation.square()).log().mean())


def _fit_tone_curve(trial: Trial, cancel: CancelToken, settings: CorrectionSettings) -> Trial:
    """A line search on the log exponent, in equal steps, then a parabola through the best three."""
    start = trial.system.camera.tone_exponent
    factor, (low, high) = settings.tone_search_factors[start != 1], settings.tone_range

    @cache
    def score_step(index: int) -> float:
        cancel.check()
        if not low <= start * factor**index <= high:
            return score_step(index - int(math.copysign(1, index))) + 1
        return _score_held_out(_apply_tone_curve(trial, start * factor**index), settings)

    best, direction = 0, 1 if score_step(1) < score_step(0) else -1
    while score_step(best + direction) < score_step(best):
        best += direction
    before, middle, after = (score_step(best + offset) for offset in (-1, 0, 1))
    offset = (before - after) / (2 * (before - 2 * middle + after) + 1e-9)
    exponent = start * factor ** (best + offset)
    if abs(math.log(exponent)) < math.log(settings.min_tone_factor):
        return trial if start == 1 else _apply_tone_curve(trial, 1.0)
    fitted = _apply_tone_curve(trial, exponent)
    ratio = math.exp(_score_held_out(fitted, settings) - score_step(0))
    max_ratio = settings.max_tone_loss_ratios[exponent > 1] if start == 1 else 1
    return fitted if ratio < max_ratio else trial


def _apply_tone_curve(trial: Trial, exponent: float) -> Trial:
    probe, camera, levels = trial.probe, trial.system.camera, trial.settings.levels
    scale = float(np.nanmax(probe.frames[:, ::4, ::4])) - (camera.black_level or 0)
    camera = replace(camera, tone_exponent=exponent, tone_scale=scale)
    system = replace(trial.system, camera=camera)
    system = measure_levels(probe, system, camera.nominal_exposure, camera.black_level, levels)
    # Errors of the LEDs' brightness grow with the exponent, and would bias it.
    bright = find_bright_frames(probe, system, levels)
    bright = bright[system.compute_frame_radii(probe.centre_um)[bright] < BRIGHT_RADIUS]
    dose = system.dose.copy()
    dose[bright] = probe.read_light(system, bright).mean((1, 2)).numpy()
    return _create_trial(trial, replace(system, dose=dose))


def _refine_exposure_step(trial: Trial, index: int, settings: CorrectionSettings) -> Trial:
    """Predict the first frames beyond the step from those before it, and compare their means."""
    system, steps = trial.system, list(trial.system.camera.exposure_steps)
    beyond, radii = steps[index].frames, system.compute_frame_radii(trial.probe.centre_um)
    radius = np.sort(radii[beyond & system.single_led])[: settings.boundary_frame_count][-1]
    count = int(np.sum(system.single_led & (radii <= radius)))
    inner = Trial(trial.probe, system, count, trial.settings, trial.state.spectra)
    problem, state = inner.problem, inner.state
    held_out = beyond[problem.illumination.frame_order]
    spectra = holdout.fit_subset(problem, state, ~held_out, 2 * trial.settings.probe.steps)
    pair = holdout.predict_subset(problem, state, spectra, held_out)[:2]
    floor = problem.data.floor[0, torch.from_numpy(held_out), 0, 0]
    measured, predicted = ((v[0].square().mean((1, 2)) - floor).clamp(min=1e-12) for v in pair)
    change = float((measured / predicted).median())
    steps[index] = replace(steps[index], factor=steps[index].factor * change)
    camera = replace(system.camera, exposure_steps=tuple(steps))
    dose = system.dose * np.where(beyond, change, 1)
    return _create_trial(trial, replace(system, camera=camera, dose=dose))


def _verify_stray_light(trial: Trial, settings: CorrectionSettings) -> Trial:
    """`measure_levels` proposes the pattern. It shows in faint frames, so more LEDs are used."""
    uniform, stray = trial.system, trial.system.camera.stray_light
    if stray is None or stray.is_verified:
        return trial
    camera = replace(uniform.camera, stray_light=replace(stray, is_verified=True))
    system = replace(uniform, camera=camera)
    count = settings.stray_test_led_count
    with_pattern, without = (
        _score_held_out(Trial(trial.probe, model, count, trial.settings), settings)
        for model in (system, uniform)
    )
    is_supported = math.exp(with_pattern - without) < settings.max_stray_loss_ratio
    return _create_trial(trial, system) if is_supported else trial
