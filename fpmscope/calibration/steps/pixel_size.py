"""The size of a pixel on the sample, from a stage micrometer or a USAF 1951 target."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import fft, ndimage, optimize
from skimage import filters, measure

from fpmscope.calibration.charts import (
    Chart,
    ChartSeries,
    CircleMarker,
    ImageChart,
    LineChart,
    plot_fit,
)
from fpmscope.calibration.context import CalibrationContext, SignalArray
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.step_result import StepResult
from fpmscope.calibration.warning import WarningCode, select_warnings
from fpmscope.data.events import StageCode
from fpmscope.errors import CalibrationError, ErrorCode
from fpmscope.optics.geometry import Floats
from fpmscope.rig import Rig

MAX_SIZE_RATIO = 1.35  # of the nominal size, as a factor; twice the size would be a harmonic
MIN_PROMINENCE = 60.0  # of a scale's line in the spectrum, over its surroundings
USAF_STEP = 2 ** (1 / 6)  # from one element's period to the next
MIN_BAR_WIDTH_PX = 3.5
MIN_TRIPLES = 4
MAX_SHAPES = 400
MAGNIFICATION_TOLERANCE = 0.15
FOCUS_UNCERTAINTY = 5e-4  # the magnification error of a target that is 50 um out of focus
TARGET_PX, TARGET_LEDS = 1280, 4


@dataclass(frozen=True)
class TargetFrames:
    frames: SignalArray
    division_um: float  # if the target is a stage micrometer


def acquire_frames(context: CalibrationContext, division_um: float = 10.0) -> TargetFrames:
    """Under several LEDs, because defocus can erase a scale's period under any one of them."""
    context.progress.report_progress(StageCode.IMAGING_TARGET, 0)
    bright = context.find_bright_leds()[:TARGET_LEDS]
    reader = context.select_roi(TARGET_PX)
    exposure_ms = reader.find_exposure_ms(bright[0], context.colour)
    return TargetFrames(reader.measure_signal(bright, context.colour, exposure_ms), division_um)


@dataclass(frozen=True)
class PixelSizeMeasurement:
    target: str
    pixel_um: float
    uncertainty_um: float
    charts: tuple[Chart, ...]


def analyse_frames(target: TargetFrames, rig: Rig, job: JobControl) -> StepResult:
    job.progress.report_progress(StageCode.MEASURING_TARGET, 0)
    measurement = _measure_micrometer(target, rig.pixel_um)
    measurement = measurement or _measure_usaf(target.frames.mean(0), rig.pixel_um)
    if measurement is None:
        raise CalibrationError(
            f"The image shows neither a scale with divisions of {target.division_um:g} µm nor a "
            "USAF target with one of its solid squares. Centre the target and focus it, and check "
            "the division and the nominal magnification. Without a target, skip this step.",
            ErrorCode.WRONG_SLIDE,
            division_um=target.division_um,
        )
    nominal, measured = rig.objective.magnification, rig.camera.pixel_um / measurement.pixel_um
    change = measured / nominal - 1
    rig = rig.changed(objective=rig.objective.changed(magnification=round(measured, 5)))
    metrics = {
        "Target": measurement.target,
        "Pixel size": f"{measurement.pixel_um:.4f} ± {measurement.uncertainty_um:.4f} µm",
        "Magnification": f"{measured:.3f}, nominal {nominal:g} ({change:+.1%})",
    }
    is_mismatched = abs(change) > MAGNIFICATION_TOLERANCE
    warnings = select_warnings({WarningCode.MAGNIFICATION_MISMATCH: is_mismatched}, change=change)
    summary = f"A pixel covers {measurement.pixel_um:.4f} µm of the sample."
    return StepResult(rig, summary, metrics, measurement.charts, warnings)


def _measure_micrometer(target: TargetFrames, nominal_um: float) -> PixelSizeMeasurement | None:
    """The marks give a sharp spectral peak at any rotation."""
    frames = target.frames
    window = np.outer(*map(np.hanning, frames.shape[1:])).astype(np.float32)
    frames = (frames - frames.mean((1, 2), keepdims=True)) * window
    power = np.square(np.abs(fft.rfft2(frames))).sum(0)
    y, x = fft.fftfreq(frames.shape[1])[:, None], fft.rfftfreq(frames.shape[2])
    expected, radius = nominal_um / target.division_um, np.hypot(y, x)
    allowed = (radius > expected / MAX_SIZE_RATIO) & (radius < expected * MAX_SIZE_RATIO)
    row, column = np.unravel_index(np.argmax(power * allowed), power.shape)
    if not allowed[row, column]:
        return None

    peak = np.array([y[row, 0], x[column]])
    frequency_scale = np.linspace(0.6, 1.4, 241)
    points = peak[:, None] * frequency_scale * np.array(frames.shape[1:])[:, None]
    profile = ndimage.map_coordinates(power, points, order=1, mode="grid-wrap")
    if power[row, column] <= MIN_PROMINENCE * np.quantile(profile, 0.75):
        return None
    sizes_um = [_refine_peak_frequency(frame, peak) * target.division_um for frame in frames]
    powers = [_measure_power(frame, peak) for frame in frames]
    pixel_um, uncertainty_um = _compute_weighted_mean(np.array(sizes_um), np.array(powers))
    series = [ChartSeries(1 / (frequency_scale * np.hypot(*peak)), profile / profile.max())]
    charts = (
        ImageChart("The micrometer", target.frames.mean(0), frames.shape[2] * pixel_um),
        LineChart("Spectrum", "Period (pixels)", "Relative power", series, logarithmic=True),
    )
    name = f"stage micrometer, {target.division_um:g} µm per division"
    return PixelSizeMeasurement(name, pixel_um, uncertainty_um, charts)


def _compute_weighted_mean(sizes_um: Floats, weights: Floats) -> tuple[float, float]:
    mean = float(np.average(sizes_um, weights=weights))
    spread = math.sqrt(np.average((sizes_um - mean) ** 2, weights=weights))
    return mean, math.hypot(spread, FOCUS_UNCERTAINTY * mean)


def _measure_power(frame: SignalArray, frequency: Floats) -> float:
    y, x = (
        np.exp(-2j * np.pi * cycles * np.arange(count)).astype(np.complex64)
        for cycles, count in zip(frequency, frame.shape, strict=True)
    )
    return float(abs(y @ (frame @ x.real + 1j * (frame @ x.imag))) ** 2)


def _refine_peak_frequency(frame: SignalArray, peak: Floats) -> float:
    """Cycles per pixel of the spectrum's highest point, between its samples."""
    step, scale = 1 / np.array(frame.shape), _measure_power(frame, peak) + 1e-30
    best = optimize.minimize(
        lambda offset: -_measure_power(frame, peak + offset * step) / scale,
        np.zeros(2),
        method="Nelder-Mead",
        options={"initial_simplex": [(0, 0), (0.4, 0), (0, 0.4)], "xatol": 2e-3},
    )
    return float(np.hypot(*peak + best.x * step))


def _measure_usaf(image: SignalArray, nominal_um: float) -> PixelSizeMeasurement | None:
    """The triples of bars give the size up to a step between elements; a square settles that."""
    centres, widths, lengths = _find_rectangles(image)
    bars = (np.abs(lengths / widths - 5) < 2) & (widths > MIN_BAR_WIDTH_PX)
    triples = _find_bar_triples(centres[bars], lengths[bars])
    sides_px = np.sqrt(widths * lengths)[(lengths < 1.1 * widths) & (widths > 5 * MIN_BAR_WIDTH_PX)]
    if len(triples) < MIN_TRIPLES or not len(sides_px):
        return None
    # A square is as wide as the bars of an even group's second element are long.
    squares_um = np.array([2.5e3 / 2**group / USAF_STEP for group in range(-2, 10, 2)])
    sizes_um = squares_um / sides_px.max()
    coarse_um = sizes_um[np.abs(np.log(sizes_um / nominal_um)).argmin()]
    periods_px = triples[:, 2]
    elements = np.log(1e3 / (periods_px * coarse_um)) / math.log(USAF_STEP)
    inliers = np.abs(elements - np.rint(elements)) < 0.35
    if abs(math.log(coarse_um / nominal_um)) > math.log(MAX_SIZE_RATIO) or inliers.mean() < 0.8:
        return None
    periods_px, periods_um = periods_px[inliers], 1e3 / USAF_STEP ** np.rint(elements[inliers])
    sizes_um, weights = periods_um / periods_px, periods_px**4  # blur draws fine bars together
    pixel_um, uncertainty_um = _compute_weighted_mean(sizes_um, weights)
    circles = tuple(CircleMarker(y, x, 1.8 * period) for y, x, period in triples[inliers].tolist())
    labels = "Measured (pixels)", "Standard (µm)"
    charts = (
        ImageChart("Measured bars", image, image.shape[1] * pixel_um, circles=circles),
        plot_fit("Bar periods", labels, periods_px, periods_um, pixel_um * periods_px),
    )
    name = f"USAF 1951, {len(periods_px)} bar triples"
    return PixelSizeMeasurement(name, pixel_um, uncertainty_um, charts)


def _find_rectangles(image: SignalArray) -> tuple[Floats, Floats, Floats]:
    """The centres, widths and lengths of the marks, opaque or transparent."""
    smooth = ndimage.gaussian_filter(image, 1.0)
    marks = smooth > filters.threshold_otsu(smooth)
    marks = ndimage.binary_fill_holes(~marks if marks.mean() > 0.5 else marks)
    shapes = sorted(measure.regionprops(measure.label(marks)), key=lambda shape: -shape.area)
    rectangles = []
    for shape in shapes[:MAX_SHAPES]:
        length, width = np.sqrt(12 * np.array(shape.inertia_tensor_eigvals) + 1)
        is_interior = min(shape.bbox[:2]) > 0 and np.all(np.less(shape.bbox[2:], image.shape))
        if is_interior and shape.area > 0.9 * width * length:
            rectangles.append((*shape.centroid, width, length))
    table = np.reshape(rectangles, (-1, 4))
    return table[:, :2], table[:, 2], table[:, 3]


def _find_bar_triples(centres: Floats, lengths: Floats) -> Floats:
    """(y, x, period) of each triple of equal, parallel bars, 2.5 periods long."""
    triples = []
    for centre, length in zip(centres, lengths, strict=True):
        distances = np.linalg.norm(centres - centre, axis=1)
        similar = (np.abs(lengths / length - 1) < 0.15) & (np.abs(distances / length - 0.4) < 0.08)
        for first, last in combinations(centres[similar], 2):
            period = np.linalg.norm(last - first) / 2
            if np.linalg.norm((first + last) / 2 - centre) < 0.1 * period:
                triples.append((*centre, period))
    return np.reshape(triples, (-1, 3))
