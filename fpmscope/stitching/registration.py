"""Measure the shift, and the phase and brightness differences, between two overlapping fields."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, signal

from fpmscope.optics.geometry import Field, Floats
from fpmscope.region import Region
from fpmscope.stitching.fields import ScanField, intersect_regions, shift_image
from fpmscope.stitching.settings import StitchSettings

UPSAMPLING = 50  # of the correlation peak


@dataclass(frozen=True)
class OverlapMatch:
    """Differences are the first field's value minus the second's, in cells of the overlap."""

    shift_px: Floats  # (y, x) of the second field's corner in the first field
    correlation: float  # 0 if the shift is only nominal
    points: Floats  # (field, cell, 2): the cells' centres, from -1 to 1 across each field
    phase_rad: Floats  # (colour, cell); continuous across the overlap
    log_gain: Floats  # (colour, cell)
    weights: Floats  # (colour, cell), 0 to 1


def find_overlap(
    first: ScanField, second: ScanField, shift_px: Floats, margin_px: int = 0
) -> tuple[Region, Region]:
    """The overlap in each field's own pixels, extended by `margin_px` within that field."""

    def locate_overlap(field: ScanField, other: ScanField, corner: Floats) -> Region:
        top, left = (np.rint(corner).astype(int) - margin_px).tolist()
        extended = Region(top, left, *(side + 2 * margin_px for side in other.shape))
        return intersect_regions(Region(0, 0, *field.shape), extended)

    return locate_overlap(first, second, shift_px), locate_overlap(second, first, -shift_px)


def match_fields(
    first: ScanField, second: ScanField, colour: int, is_unwrapped: bool, settings: StitchSettings
) -> OverlapMatch:
    """The shift is measured in `colour`, and the differences in every colour."""
    shift_px, correlation = _search_shift(first, second, colour, settings)
    if correlation:
        shift_px = _refine_shift(first, second, colour, shift_px, settings)
    fields, regions = (first, second), find_overlap(first, second, shift_px)
    counts = settings.overlap_cells[:: 1 if regions[0].height < regions[0].width else -1]
    # Each field is least accurate at its edges, which are the edges of the overlap.
    taper = np.outer(*(np.minimum(2 * _make_window(side), 1) for side in regions[0].shape))

    def sum_cells(values: NDArray[Any]) -> NDArray[Any]:
        values = values * taper
        for axis, count in enumerate(counts):
            values = np.add.reduceat(values, np.arange(count) * values.shape[axis] // count, axis)
        return values

    areas = sum_cells(np.ones_like(taper))
    centres = np.stack(
        [sum_cells(index) / areas for index in np.mgrid[: len(taper), : taper.shape[1]]], axis=-1
    )
    pairs = list(zip(fields, regions, strict=True))
    points = [2 * (centres + region[:2]) / field.shape - 1 for field, region in pairs]
    differences = []
    for index in range(first.layers["amplitude"].shape[0]):
        a, b = (field.read_field(index, region) for field, region in pairs)
        radius = settings.lanczos_radius_px
        b = shift_image(np.pad(b, radius, "edge"), shift_px - np.rint(shift_px), radius)
        # Unit phasors, so that a cell's phase is that at its centre, wherever it is brightest.
        product = a * b.conj()
        product = sum_cells(product / (np.abs(product) + 1e-6))
        phase_rad = _unwrap_cells(product)
        if is_unwrapped:
            phases = [field.read_layer("phase", index, region) for field, region in pairs]
            cycles = np.median(sum_cells(phases[0] - phases[1]) / areas - phase_rad) / math.tau
            phase_rad += math.tau * round(cycles)
        log_gain = np.log((sum_cells(np.abs(a)) + 1e-6) / (sum_cells(np.abs(b)) + 1e-6))
        coherence = np.abs(product) / areas
        differences.append([phase_rad, log_gain, coherence**4 * areas / areas.max()])
    values = np.reshape(differences, (len(differences), 3, -1)).swapaxes(0, 1)
    return OverlapMatch(shift_px, correlation, np.reshape(points, (2, -1, 2)), *values)


def _search_shift(
    first: ScanField, second: ScanField, colour: int, settings: StitchSettings
) -> tuple[Floats, float]:
    """The peak of the normalised cross-correlation, or else the nominal shift and 0."""
    nominal_px = second.corner_px - first.corner_px
    overlap = find_overlap(first, second, nominal_px)[0]
    radius_px = round(settings.search_fraction * min(overlap.shape))
    regions = find_overlap(first, second, nominal_px, radius_px)
    step = math.ceil(math.sqrt(math.prod(regions[0].shape) / settings.max_search_samples))
    step = min(step, min(overlap.shape) // settings.min_overlap_px)
    a, b = (
        _extract_detail(_bin_pixels(field.read_field(colour, region), step), settings)
        for field, region in zip((first, second), regions, strict=True)
    )
    ones = np.ones(a.shape), np.ones(b.shape)
    product, power_a, power_b, area = (
        signal.correlate(*arrays, method="fft").real
        for arrays in ((a, b), (np.abs(a) ** 2, ones[1]), (ones[0], np.abs(b) ** 2), ones)
    )
    y, x = (
        step * signal.correlation_lags(a.shape[n], b.shape[n]) + regions[0][n] - regions[1][n]
        for n in (0, 1)
    )
    # The floor keeps noise and rounding errors from matching on empty slide.
    power = np.sqrt(np.abs(power_a * power_b)) + settings.min_detail**2 * (np.abs(area) + 1)
    distance = np.maximum.outer(np.abs(y - nominal_px[0]), np.abs(x - nominal_px[1])) / radius_px
    correlation = product / power
    # A small area correlates by chance.
    score = correlation - settings.chance_sigmas / np.sqrt(np.maximum(area, 1))
    score = np.where(distance <= 1, score - settings.distance_penalty * distance**2, -np.inf)
    row, column = np.unravel_index(score.argmax(), score.shape)
    shift_px = np.array([y[row], x[column]], float)
    short_side_px = min(find_overlap(first, second, shift_px)[0].shape)
    if score[row, column] < settings.min_correlation or short_side_px < settings.min_overlap_px:
        return nominal_px, 0.0
    return shift_px, float(correlation[row, column])


def _refine_shift(
    first: ScanField, second: ScanField, colour: int, shift_px: Floats, settings: StitchSettings
) -> Floats:
    """To a fraction of a pixel, from a `shift_px` of whole pixels."""
    from skimage.registration import phase_cross_correlation  # slow to import

    regions = find_overlap(first, second, shift_px)
    window = np.outer(*map(_make_window, regions[0].shape))
    a, b = (
        _extract_detail(field.read_field(colour, region), settings) * window
        for field, region in zip((first, second), regions, strict=True)
    )
    change_px = phase_cross_correlation(a, b, upsample_factor=UPSAMPLING, normalization=None)[0]
    is_plausible = np.abs(change_px).max() < min(regions[0].shape) / 4
    return np.asarray(shift_px + change_px * is_plausible)


def _extract_detail(field: Field, settings: StitchSettings) -> Field:
    """Amplitude detail as the real part and phase detail as the imaginary part."""
    smooth = ndimage.uniform_filter(field, settings.highpass_px)
    magnitude = np.abs(smooth)
    return np.asarray(field * smooth.conj() / (magnitude + 1e-6) - magnitude)


def _bin_pixels(field: Field, step: int) -> Field:
    rows, columns = (side // step for side in field.shape)
    blocks = field[: rows * step, : columns * step].reshape(rows, step, columns, step)
    return np.asarray(blocks.mean((1, 3)))


def _make_window(length: int) -> NDArray[np.float32]:
    return np.hanning(length + 2)[1:-1].astype(np.float32)


def _unwrap_cells(product: Field) -> Floats:
    """The phase, unwrapped around its best plane, so that one noisy cell affects no other."""
    slopes = [np.angle(np.vdot(cells[:-1], cells[1:])) for cells in (product, product.T)]
    plane = np.tensordot(slopes, np.indices(product.shape), 1)
    plane = plane + np.angle(np.sum(product * np.exp(-1j * plane)))
    return np.asarray(plane + np.angle(product * np.exp(-1j * plane)))
