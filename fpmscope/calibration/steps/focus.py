"""The defocus, from parallax: a defocused image shifts with the illumination angle."""

from dataclasses import dataclass

import numpy as np

from fpmscope.calibration.charts import ChartSeries, ImageChart, LineChart
from fpmscope.calibration.context import (
    MAIN_REGION_SCALE,
    CalibrationContext,
    SignalArray,
    require_bright_field_leds,
)
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.step_result import FocusResult, get_colours, get_main_colour
from fpmscope.calibration.warning import WarningCode, select_warnings
from fpmscope.errors import CalibrationError
from fpmscope.rig import Led, Rig

RANGE_RAD, STEP_RAD = 6.0, 0.05
IN_FOCUS_RAD = 0.15  # 9 um at NA 0.1, a third of the depth of field
MAX_RESIDUAL_RATIO = 0.92  # of the median residual
FOCUS_RADIUS = 0.7  # of the LEDs, in pupil radii


@dataclass(frozen=True)
class ObliquePairs:
    leds: list[Led]  # around the axis, so that every second one is opposite
    frames: SignalArray


def acquire_frames(context: CalibrationContext) -> ObliquePairs:
    """One opposite pair confuses astigmatism with defocus. A perpendicular pair cancels it."""
    na = context.rig.objective.na
    leds, led_sines = context.list_working_leds()
    inside = np.flatnonzero(np.abs(led_sines) < 0.92 * na).tolist()
    require_bright_field_leds(len(inside), 4)
    selected = []
    for direction in (1, 1j, -1, -1j):
        nearest = np.abs(led_sines[inside] - direction * FOCUS_RADIUS * na).argmin()
        selected.append(leds[inside.pop(nearest)])
    reader = context.select_roi(context.compute_probe_size_px(MAIN_REGION_SCALE))
    exposure_ms = 0.8 * reader.find_exposure_ms(selected[0], context.colour)
    return ObliquePairs(selected, reader.measure_signal(selected, context.colour, exposure_ms))


def analyse_frames(pairs: ObliquePairs, rig: Rig, job: JobControl) -> FocusResult:
    from fpmscope.calibration.estimators.probes import Probe
    from fpmscope.optics.pupil import compute_defocus_rad_per_um
    from fpmscope.reconstruction.selfcal import coarse

    colour = get_main_colour(get_colours(rig))
    led_xyz_mm = np.array([rig.board.get_position_mm(led, colour) for led in pairs.leds])
    probe = Probe.from_frames(pairs.frames, led_xyz_mm, rig, colour)
    probe.require_detail()
    system = probe.system
    fit = coarse.BrightFieldFit(probe.raw, system, np.arange(len(pairs.leds)))
    changes_rad = np.linspace(-RANGE_RAD, RANGE_RAD, round(2 * RANGE_RAD / STEP_RAD) + 1)
    residuals = fit.scan_defocus(system, changes_rad, 0.1)
    best = int(residuals[1:-1].argmin()) + 1
    if residuals[best] > MAX_RESIDUAL_RATIO * np.median(residuals):
        raise CalibrationError(
            "The frames match at no defocus. Focus coarsely on an area with detail, and run the "
            "wiring step first."
        )
    rad_per_um = compute_defocus_rad_per_um(system.na, system.wavelength_um)
    distances_um = changes_rad / rad_per_um
    neighbours = slice(best - 1, best + 2)
    quadratic_term, slope, _ = np.polyfit(distances_um[neighbours], residuals[neighbours], 2)
    defocus_um, tolerance_um = float(-slope / (2 * quadratic_term)), abs(IN_FOCUS_RAD / rad_per_um)

    direction = "towards" if defocus_um > 0 else "away from"
    focused = abs(defocus_um) <= tolerance_um
    conditions = {WarningCode.OUT_OF_FOCUS: not focused}
    warnings = select_warnings(conditions, distance_um=abs(defocus_um), direction=direction)
    opposite = pairs.frames[::2]
    first, second = np.clip(opposite / np.quantile(opposite, 0.98, (1, 2), keepdims=True), 0, 1)
    overlay, width_um = np.dstack([first, second, first]), first.shape[1] * rig.pixel_um
    charts = (
        ImageChart("Two opposite LEDs, in magenta and green", overlay, width_um, limits=(0, 1)),
        LineChart("Fit", "Defocus (µm)", "Residual", [ChartSeries(distances_um, residuals)]),
    )
    summary = "The sample is in focus." if focused else "The sample is out of focus."
    metrics = {"Defocus": f"{defocus_um:+z.1f} µm", "Tolerance": f"± {tolerance_um:.1f} µm"}
    return FocusResult(rig, summary, metrics, charts, warnings, defocus_um, tolerance_um)
