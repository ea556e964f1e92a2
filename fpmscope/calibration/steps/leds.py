"""Each LED's brightness, from where its spectrum overlaps its neighbours', and the exposures."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fpmscope.acquisition.exposure import get_exposure_table
from fpmscope.calibration.charts import Chart, ChartSeries, LineChart, render_led_map
from fpmscope.calibration.context import CalibrationContext
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.step_result import (
    StepResult,
    get_colour_calibration,
    get_colours,
    get_main_colour,
    update_colour_calibration,
)
from fpmscope.calibration.warning import WarningCode, select_warnings
from fpmscope.data.capture import Capture
from fpmscope.data.events import StageCode
from fpmscope.optics.geometry import Floats, compute_falloff, compute_sines
from fpmscope.rig import Colour, Rig

if TYPE_CHECKING:
    from fpmscope.calibration.estimators.probes import Probe
    from fpmscope.reconstruction.system_model import SystemModel

SPREAD_WARNING = 0.25
EDGE_RADII = 0.04
REFERENCE_LEDS = 21


def acquire_frames(context: CalibrationContext) -> list[Capture]:
    return context.acquire_captures([get_colours(context.rig)], 1)


def analyse_frames(captures: list[Capture], rig: Rig, job: JobControl) -> StepResult:
    from fpmscope.calibration.estimators.probes import Probe, create_probes, fit_probes

    capture = captures[0]
    if capture.stacks[0].leds is None:
        return StepResult(rig, "With an explicit LED table, the solver fits the brightness.")
    metrics, spreads, series = {}, [], []
    charts: list[Chart] = []
    for colour, colour_job in job.split_by_colour(capture.colours):
        probes = create_probes(captures, rig, colour)[:1]
        fitter = partial(Probe.fit_all_parameters, thorough=True)
        ((probe, fit),) = fit_probes(probes, fitter, StageCode.FITTING_LEDS, colour_job)
        brightness = _compute_brightness(probe, fit.system, rig)
        spreads.append(float(np.nanstd(brightness)))
        filled = np.nan_to_num(brightness, nan=1.0).clip(0.01).round(3)
        rig = update_colour_calibration(rig, colour, led_brightness=filled.tolist())
        led_count = np.isfinite(brightness).sum()
        metrics[f"Spread, {colour}"] = f"{spreads[-1]:.1%} over {led_count} LEDs"
        if colour == get_main_colour(capture.colours):
            values = dict(zip(rig.board.leds, brightness.tolist(), strict=True))
            title, limits = f"Brightness of the {colour} LEDs", (0.7, 1.3)
            charts.append(render_led_map(title, rig.board, values, limits=limits, unit="relative"))
        # Imported exposures may be in any unit, and manual ones do not measure the intensity.
        if capture.corner_px is not None and capture.rig.plan.exposure_ms is None:
            table = _build_exposure_table(probe, rig, colour, capture.rig.plan.gain_db)
            rig = update_colour_calibration(rig, colour, exposure_ms=table)
            illumination_na, times_ms = np.transpose([(0, table[0][1]), *table])
            series.append(ChartSeries(illumination_na, times_ms, colour, "steps"))
            metrics[f"Exposure, {colour}"] = f"{times_ms.min():.3g} to {times_ms.max():.3g} ms"
    if series:
        charts.append(LineChart("Exposure", "Illumination NA", "ms", series, logarithmic=True))
    conditions = {WarningCode.BRIGHTNESS_SPREAD: max(spreads) > SPREAD_WARNING}
    summary = f"The LEDs differ in brightness by {np.mean(spreads):.0%}."
    return StepResult(
        rig, summary, metrics, charts, select_warnings(conditions, spread=max(spreads))
    )


def _compute_brightness(probe: "Probe", fitted: "SystemModel", rig: Rig) -> Floats:
    """In the order of `board.leds`, and NaN where no LED was measured."""
    assert probe.stack.leds is not None
    falloff = compute_falloff(compute_sines(fitted.led_xyz_mm))
    relative = fitted.dose / (fitted.camera.exposure * falloff)
    radii = fitted.compute_radii(probe.raw.centre_um)
    # On the aperture's edge, a small position error is indistinguishable from brightness.
    reliable = fitted.used & (np.abs(radii - 1) > EDGE_RADII)
    inner = np.flatnonzero(reliable)[np.argsort(radii[reliable])[:REFERENCE_LEDS]]
    brightness = np.full(rig.board.layout.shape, np.nan)
    brightness[tuple(probe.stack.leds[reliable].T)] = relative[reliable] / relative[inner].mean()
    return brightness.ravel()


def _build_exposure_table(
    probe: "Probe", rig: Rig, colour: Colour, gain_db: float
) -> list[tuple[float, float]]:
    """The shortest exposure that the capture settled on in each ring, one LED pitch wide."""
    system = probe.system
    illumination_na = np.hypot(*system.compute_sines().T)[system.used]
    times_ms = probe.stack.exposure[system.used] * 10 ** (gain_db / 20)
    fixed = rig.changed(plan=rig.plan.changed(exposure_ms=1.0, roi=None))
    edge, step = get_exposure_table(fixed, colour)[0][0], rig.board.pitch_rad
    rings = np.ceil((illumination_na - edge) / step).clip(0)
    table: list[tuple[float, float]] = []
    for ring in np.unique(rings).tolist():
        exposure_ms = float(f"{times_ms[rings == ring].min():.4g}")
        if len(table) > 1 and exposure_ms == table[-1][1]:
            table.pop()  # merge with the previous ring
        table.append((round(min(edge + ring * step, 1.0), 4), exposure_ms))
    measured = get_colour_calibration(rig, colour)
    if measured.flat_field and measured.exposure_ms:  # its first ring holds the white balance
        table[0] = table[0][0], measured.exposure_ms[0][1]
    return table
