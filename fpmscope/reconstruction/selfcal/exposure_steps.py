"""Detect dark-field frames that were exposed longer than the capture states."""

import numpy as np

from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.corrections.camera_model import ExposureStep
from fpmscope.reconstruction.corrections.settings import CorrectionSettings
from fpmscope.reconstruction.solver.illumination import DARK_RADIUS
from fpmscope.reconstruction.system_model import SystemModel

MIN_PAIRS = 6
MAX_STEPS = 4


def detect_exposure_steps(
    signal: Floats, system: SystemModel, settings: CorrectionSettings
) -> tuple[ExposureStep, ...]:
    """Scattered light falls with the angle, so a rise across a circle or a square is a step.

    `signal` is each frame's mean in counts. The factors are rough, to about 30%.
    """
    radii = system.compute_frame_radii()
    frames = np.flatnonzero(system.single_led & (radii > DARK_RADIUS) & (signal > system.noise / 4))
    if len(frames) < 2 * MIN_PAIRS:
        return ()
    sines = system.compute_sines()[system.first_leds]
    distances = np.linalg.norm(sines[frames, None] - sines[frames], axis=-1)
    np.fill_diagonal(distances, np.inf)
    adjacent = distances < 1.5 * np.median(distances.min(axis=1))
    inner, outer = frames[np.array(np.nonzero(adjacent & (radii[frames, None] < radii[frames])))]
    rise = np.log(signal[outer] / system.dose[outer] * system.dose[inner] / signal[inner])
    run = np.log(radii[outer] / radii[inner])

    # Squares are about the most central LED, because acquisition programs count rings from it.
    offsets_mm = system.led_xyz_mm[system.first_leds, :2]
    offsets_mm = offsets_mm - offsets_mm[radii.argmin()]
    metrics = radii, np.linalg.norm(offsets_mm, axis=1), np.abs(offsets_mm).max(axis=1)
    groups = np.array([m.round(4) > limit for m in metrics for limit in np.unique(m.round(4))])
    crossings = groups[:, outer].astype(int) - groups[:, inner]
    enough = np.sum(crossings > 0, axis=1) >= MIN_PAIRS
    groups, crossings = groups[enough], crossings[enough]
    steps: list[ExposureStep] = []
    while len(steps) < MAX_STEPS and len(groups):
        min_rise = np.log(settings.min_exposure_step)
        # The boundary that includes the most rising pairs, and the fewest others.
        best = int(np.argmax((crossings > 0) @ np.sign(rise - min_rise)))
        across = crossings[best] > 0
        if np.quantile(rise[across], 0.25) < min_rise or across.all():
            break
        slope = min(0, np.sum(rise[~across] * run[~across]) / np.sum(run[~across] ** 2))
        log_factor = float(np.median((rise - slope * run)[across]))
        steps.append(ExposureStep(groups[best], float(np.exp(log_factor))))
        rise = rise - log_factor * crossings[best]
    return tuple(sorted(steps, key=lambda step: -step.frames.sum()))
