"""What a scan measures from single bright-field frames: content, defocus and displacement."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpmscope.acquisition.frame_specs import PatternRow
from fpmscope.errors import RigError
from fpmscope.optics.geometry import Floats, compute_sines
from fpmscope.rig import Colour, Rig

Signal = NDArray[np.float32]  # counts above a dark frame


@dataclass(frozen=True)
class ParallaxSettings:
    max_led_radius: float = 0.75  # in pupil radii, so that a misaligned LED is still bright field
    min_contrast: float = 0.02  # RMS, in any one block; shot noise gives about 0.003
    block_periods: float = 4.0  # a block's side, in periods of the finest detail
    patch_periods: float = 40.0
    patch_count: int = 3  # the defocus is fitted to those with the most detail
    min_significance: float = 5.0  # of the best defocus, in standard deviations of noise
    min_correlation: float = 0.6  # of two frames that show the same area


DEFAULT_SETTINGS = ParallaxSettings()


def select_led_pair(rig: Rig, colour: Colour) -> list[PatternRow]:
    """The two bright-field LEDs with the largest angle between them."""
    board, max_na = rig.board, DEFAULT_SETTINGS.max_led_radius * rig.objective.na
    leds = [led for led in board.leds if led not in board.dead_leds]
    positions_mm = [board.get_position_mm(led, colour) for led in leds]
    sines = compute_sines(positions_mm) @ np.array([1j, 1])
    radii = np.abs(sines)
    # A coarse board may have only the axial LED within `max_na`.
    inner = np.flatnonzero(radii <= min(max(max_na, np.sort(radii)[:3][-1]), rig.objective.na))
    if len(inner) < 2:
        raise RigError(
            "Fewer than two LEDs are in bright field. Move the board further from the sample, or "
            "scan with autofocus and skip_empty disabled.",
            parameters=("autofocus", "skip_empty"),
        )
    outermost = inner[np.argsort(-radii[inner])[:32]]
    pair = max(combinations(outermost, 2), key=lambda pair: abs(sines[pair[0]] - sines[pair[1]]))
    rings = (board.compute_ring_index(math.hypot(*positions_mm[index][:2])) for index in pair)
    return [
        PatternRow((leds[index],), colour, float(radii[index]), ring)
        for index, ring in zip(pair, rings, strict=True)
    ]


def measure_contrast(signal: Signal, period_px: float) -> float:
    """The relative RMS detail of the block that has the most, so that one cell is detected."""
    from scipy.ndimage import uniform_filter  # SciPy would delay the window's start

    detail = _extract_detail(signal, period_px)
    side = min(max(4, round(DEFAULT_SETTINGS.block_periods * period_px)), *detail.shape)
    return math.sqrt(max(0, uniform_filter(detail**2, side).max()))


def measure_shift_px(reference: Signal, moved: Signal, period_px: float) -> Floats | None:
    """The (y, x) by which the field has moved over the sample, or None if nothing matches."""
    from skimage.registration import phase_cross_correlation

    first, second = (_extract_detail(signal, period_px) for signal in (reference, moved))
    window = np.sqrt(np.outer(*map(np.hanning, first.shape))).astype(np.float32)
    shift_px: Floats = phase_cross_correlation(
        first * window, second * window, upsample_factor=20, normalization=None
    )[0]
    y, x = np.rint(shift_px).astype(int)
    first, second = (
        image[
            max(sign * y, 0) : min(sign * y, 0) or None, max(sign * x, 0) : min(sign * x, 0) or None
        ]
        for image, sign in ((first, 1), (second, -1))
    )
    norm = np.linalg.norm(first) * np.linalg.norm(second)
    is_match = np.vdot(first, second) > DEFAULT_SETTINGS.min_correlation * norm
    return shift_px if is_match else None


def measure_defocus_um(
    signals: Sequence[Signal], led_xyz_mm: Floats, rig: Rig, colour: Colour
) -> float | None:
    """From the frames of two LEDs, whose positions are relative to the frames' centre.

    Positive if the slide is too far from the objective. None if the frames do not match.
    """
    settings, wavelength_um = DEFAULT_SETTINGS, rig.board.wavelength_um[colour]
    period_px, shape = wavelength_um / rig.objective.na / rig.pixel_um, signals[0].shape
    side = min(max(64, 16 * round(settings.patch_periods * period_px / 16)), *shape)
    starts = (np.linspace(0, size - side, math.ceil(size / side), dtype=int) for size in shape)
    patches = [np.s_[y : y + side, x : x + side] for y, x in product(*starts)]
    patches.sort(key=lambda patch: -np.diff(signals[0][patch][::4]).var())
    # A shift of a third of the patch leaves enough of it in both frames.
    separation = float(np.linalg.norm(np.subtract(*compute_sines(led_xyz_mm))))
    step_um = wavelength_um / rig.objective.na**2 / 16
    step_count = max(8, round(side * rig.pixel_um / 3 / separation / step_um))
    candidates_um = step_um * np.arange(-step_count, step_count + 1)
    scores, variance = np.zeros(len(candidates_um)), 0.0
    for patch in patches[: settings.patch_count]:
        centre_px = np.array([part.start + side / 2 for part in patch]) - np.array(shape) / 2
        sines = compute_sines(led_xyz_mm, centre_px * rig.pixel_um) / rig.objective.na
        terms = _list_cross_terms([signal[patch] for signal in signals], sines, period_px)
        for is_real, values, phase in terms:
            rad_per_um = phase * math.pi * rig.objective.na**2 / wavelength_um
            sums = _sum_phasors(values, rad_per_um, candidates_um)
            scores += sums.real if is_real else np.abs(sums)
            variance += float(np.vdot(values, values).real)
    best = int(scores[1:-1].argmax()) + 1
    before, peak, after = scores[best - 1 : best + 2]
    is_significant = peak - np.median(scores) > settings.min_significance * math.sqrt(variance)
    if not is_significant or peak <= max(before, after):
        return None
    return float(candidates_um[best] + step_um * (before - after) / (before - 2 * peak + after) / 2)


def _list_cross_terms(
    signals: Sequence[Signal], sines: Floats, period_px: float
) -> list[tuple[bool, NDArray[Any], Floats]]:
    """The cross-spectrum by sideband, with the phase that a unit of defocus adds to each value.

    `sines` are in pupil radii. Where the pupil passes both sidebands, defocus only shifts the
    image, and the rest of the product is real. Where it passes one, the product also has a
    constant phase: 0 for absorption, and pi for a phase object, whose contrast inverts.
    """
    side = len(signals[0])
    window = np.outer(*[np.hanning(side)] * 2)
    first, second = (np.fft.fft2((signal - signal.mean()) * window) for signal in signals)
    cross = first * second.conj()
    cross /= np.abs(cross) ** 0.75 + 1e-20  # partly whitened, so that no frequency dominates
    axis = np.fft.fftfreq(side) * period_px
    frequency, (first_led, second_led) = axis[:, None] * 1j + axis, sines @ np.array([1j, 1])

    def analyse_sideband(led: complex, sign: int) -> tuple[NDArray[np.bool_], Floats]:
        radius = np.abs(led + sign * frequency)
        return radius < 1, sign * (radius**2 - abs(led) ** 2)

    passed, phases = zip(
        *(analyse_sideband(led, sign) for led in (first_led, second_led) for sign in (1, -1)),
        strict=True,
    )
    # The spectrum of a real image is symmetric, so half of the plane holds all information.
    half_plane = (frequency * np.conj(first_led - second_led)).real < 0
    double = np.all(passed, axis=0) & half_plane & (np.abs(frequency) > 2.5 * period_px / side)
    single = passed[0] & ~passed[1] & ~passed[2] & passed[3]
    return [
        (True, cross[double], (phases[0] + phases[1] - phases[2] - phases[3])[double] / 2),
        (False, cross[single], (phases[0] - phases[3])[single]),
    ]


def _sum_phasors(values: NDArray[Any], rad_per_um: Floats, candidates_um: Floats) -> NDArray[Any]:
    """For each candidate, the sum of `values` without the phase of that defocus."""
    step = 0.5 / candidates_um[-1]  # bins of this width add a phase error below 0.25 rad
    bins, indices = np.unique(np.rint(rad_per_um / step), return_inverse=True)
    binned = np.bincount(indices, values.real) + 1j * np.bincount(indices, values.imag)
    return np.asarray(np.exp(1j * step * np.outer(candidates_um, bins)) @ binned)


def _extract_detail(signal: Signal, period_px: float) -> Signal:
    """The relative variation without pixel noise and vignetting."""
    from scipy.ndimage import gaussian_filter, uniform_filter

    smooth = gaussian_filter(signal, max(0.7, period_px / 5))
    background = uniform_filter(smooth, max(5, round(6 * period_px)))
    return np.asarray(smooth / np.maximum(background, 1e-3 * abs(background).max() + 1e-6) - 1)
