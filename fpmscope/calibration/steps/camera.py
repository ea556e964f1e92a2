"""The sensor's levels, noise, linearity and hot pixels, and room light and flicker."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fpmscope.calibration.charts import CircleMarker, ImageChart, plot_fit
from fpmscope.calibration.context import CalibrationContext, Pixels
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.step_result import StepResult, update_calibration
from fpmscope.calibration.warning import StepWarning, WarningCode, select_warnings
from fpmscope.data.events import StageCode
from fpmscope.errors import CalibrationError, ErrorCode
from fpmscope.optics.geometry import Floats
from fpmscope.rig import Led, Rig

# As fractions of the camera's range.
ROOM_LIGHT_WARNING, MAX_ROOM_LIGHT = 0.02, 0.5
HOT_LEVEL = 0.004
MAX_LINEAR_FILL = 0.95
NONLINEARITY_WARNING, MAX_NONLINEARITY = 0.02, 0.08

FLICKER_WARNING = 0.01
MAX_HOT_PIXELS = 2000
MAX_MARKERS = 150
RAMP_PX, RAMP_STEPS, FLICKER_FRAMES = 128, 9, 16


@dataclass(frozen=True)
class SensorFrames:
    white_level: float
    bias: Pixels  # two frames of the shortest exposure
    darks: Pixels  # two of the whole sensor
    dark_ms: float
    ramp: Pixels  # (exposures, 2, y, x)
    ramp_ms: Floats
    saturated: Pixels
    repeats: Pixels  # of bright field


def acquire_frames(context: CalibrationContext) -> SensorFrames:
    context.progress.report_progress(StageCode.ACQUIRING_DARK_FRAMES, 0)
    colour, dark_ms = context.colour, context.rig.plan.longest_exposure_ms
    reader = context.select_roi(None)

    def grab_repeats(leds: Sequence[Led], exposure_ms: float, count: int) -> Pixels:
        return np.stack([reader.grab_pixels(leds, colour, exposure_ms) for _ in range(count)])

    darks = grab_repeats((), dark_ms, 2)
    context.progress.report_progress(StageCode.STEPPING_EXPOSURES, 0.4)
    led = context.find_bright_leds()[0]
    reader = context.select_roi(RAMP_PX)
    bright_ms = reader.find_exposure_ms(led, colour)
    ramp, ramp_ms = [], []
    for fraction in np.linspace(0.05, 1.45, RAMP_STEPS).tolist():
        ramp.append(grab_repeats([led], fraction * bright_ms, 2))
        ramp_ms.append(context.microscope.camera.exposure_ms)
    bias, saturated = grab_repeats((), 0, 2), grab_repeats([led], 8 * bright_ms, 1)
    repeats = grab_repeats([led], bright_ms, FLICKER_FRAMES)
    white_level = reader.acquirer.bias.white_level
    return SensorFrames(
        white_level, bias, darks, dark_ms, np.array(ramp), np.array(ramp_ms), saturated, repeats
    )


def analyse_frames(frames: SensorFrames, rig: Rig, job: JobControl) -> StepResult:
    job.progress.report_progress(StageCode.MEASURING_SENSOR, 0)
    black = float(np.mean(frames.bias))
    read_noise = float(np.diff(frames.bias.astype(float), axis=0).std()) / math.sqrt(2)
    white = _measure_white_level(frames)
    full_scale = white - black
    room_light = (float(np.median(frames.darks[:, ::8, ::8])) - black) / full_scale
    if room_light > MAX_ROOM_LIGHT:
        values = {"dark_ms": frames.dark_ms, "room_light": min(room_light, 1)}
        message = str(StepWarning(WarningCode.ROOM_LIGHT, values))
        raise CalibrationError(message, ErrorCode.STRAY_LIGHT, room_light=room_light)

    mean_signal = frames.repeats.mean(0) - black
    low, high = np.quantile(mean_signal, (0.75, 0.98))
    mask = (mean_signal >= low) & (mean_signal <= high)  # evenly bright, and none of them hot
    repeats = frames.repeats[:, mask].mean(1) - black
    flicker = float(repeats.std(ddof=1) / repeats.mean())
    pairs = frames.ramp[..., mask] - black
    linear = pairs.mean((1, 2)) < MAX_LINEAR_FILL * full_scale
    pairs, times_ms = pairs[linear], frames.ramp_ms[linear]
    signal = pairs.mean((1, 2))
    line = times_ms * (signal @ times_ms) / (times_ms @ times_ms)
    nonlinearity = float(np.abs(signal - line).max() / signal.max()) if len(signal) > 2 else 1.0
    if nonlinearity > MAX_NONLINEARITY + 2 * flicker:
        raise CalibrationError(
            f"The sensor's nonlinearity is {nonlinearity:.0%}. Turn off gamma, tone mapping and "
            "automatic gain in the camera vendor's software.",
            ErrorCode.NONLINEAR_FRAMES,
            nonlinearity=nonlinearity,
        )
    # Scaled to one mean, a pair differs by the sensor's noise alone and not by flicker.
    scaled = pairs * (signal[:, None] / pairs.mean(2))[..., None]
    variance = np.diff(scaled, axis=1).var(axis=(1, 2)) / 2
    counts_per_electron, floor = np.polyfit(signal, variance, 1, w=1 / (variance + 0.1))

    hot_pixels = _find_hot_pixels(frames, full_scale)
    conditions = {
        WarningCode.ROOM_LIGHT: room_light > ROOM_LIGHT_WARNING,
        WarningCode.FLICKER: flicker > FLICKER_WARNING,
        WarningCode.NONLINEAR: nonlinearity > NONLINEARITY_WARNING + 2 * flicker,
        WarningCode.BLACK_CLIPPED: bool(np.mean(frames.bias == 0) > 0.1),
    }
    values = {"room_light": room_light, "flicker": flicker, "nonlinearity": nonlinearity}
    camera = rig.camera.changed(black_level=round(black, 2))
    if white < frames.white_level:
        camera = camera.changed(white_level=white)
    electrons = 1 / max(counts_per_electron, 1e-9)
    rig = update_calibration(rig.changed(camera=camera), hot_pixels=hot_pixels)
    summary = f"The camera is linear to {nonlinearity:.2%}, and has {len(hot_pixels)} hot pixels."
    metrics = {
        "Black, white level": f"{black:.1f}, {white:.0f} counts",
        "Read noise": f"{read_noise:.2f} counts, {read_noise * electrons:.1f} electrons",
        "Gain": f"{electrons:.3g} electrons per count",
        "Linearity": f"within {nonlinearity:.2%}",
        "Hot pixels": f"{len(hot_pixels)} at {frames.dark_ms:g} ms",
        "Room light": f"{max(room_light, 0):.1%} of the range in {frames.dark_ms:g} ms",
        "Flicker": f"{flicker:.2%}",
    }
    limits = black, black + 2 * ROOM_LIGHT_WARNING * full_scale
    circles = [CircleMarker(y / 8, x / 8, 2) for y, x in hot_pixels[:MAX_MARKERS]]
    fitted_variance = counts_per_electron * signal + floor
    charts = (
        plot_fit("Linearity", ("Exposure (ms)", "Signal (counts)"), times_ms, signal, line),
        plot_fit(
            "Photon transfer", ("Signal (counts)", "Variance"), signal, variance, fitted_variance
        ),
        ImageChart(
            "Dark frame, hot pixels", frames.darks[0, ::8, ::8], limits=limits, circles=circles
        ),
    )
    warnings = select_warnings(conditions, dark_ms=frames.dark_ms, **values)
    return StepResult(rig, summary, metrics, charts, warnings)


def _measure_white_level(frames: SensorFrames) -> float:
    """Some sensors saturate below the maximum of their ADC."""
    median, top = np.quantile(frames.saturated, (0.8, 0.98))
    saturates_early = top < 0.98 * frames.white_level and median > 0.97 * top
    return math.floor(0.98 * median) if saturates_early else frames.white_level


def _find_hot_pixels(frames: SensorFrames, full_scale: float) -> list[tuple[int, int]]:
    from fpmscope.reconstruction.raw import find_spikes

    sparse = frames.darks[:, ::4, ::4].astype(float)
    noise = float(np.median(np.abs(sparse[0] - sparse[1])))
    threshold = max(noise, HOT_LEVEL * full_scale / 6)
    rows, columns = np.nonzero(find_spikes(frames.darks, 0.5, threshold))
    hottest = np.argsort(frames.darks[0, rows, columns])[::-1][:MAX_HOT_PIXELS]
    return sorted(zip(rows[hottest].tolist(), columns[hottest].tolist(), strict=True))
