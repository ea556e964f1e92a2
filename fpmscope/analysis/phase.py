"""Prepare a phase image for measurement: unwrap it, and subtract its local background."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow
from scipy import ndimage
from skimage.restoration import unwrap_phase

from fpmscope.analysis.settings import SegmentationSettings
from fpmscope.data.binning import halve_image
from fpmscope.data.result import Image

Mask = NDArray[np.bool_]


def unwrap_cells(phase: Image) -> None:
    """In place, and only around each wrap: a whole frame would take as long as reconstructing."""
    if not _has_wrap(phase):
        return
    # Both sides of a wrap are near ±π, so it lies inside one of these regions.
    regions, _ = ndimage.label(np.abs(phase) > math.pi / 2)
    for index, slices in enumerate(ndimage.find_objects(regions), 1):
        box = tuple(slice(max(part.start - 2, 0), part.stop + 2) for part in slices)
        crop = phase[box]
        if _has_wrap(np.where(region := regions[box] == index, crop, np.nan)):
            unwrapped = unwrap_phase((crop + math.pi) % math.tau - math.pi, rng=0)
            cycles = np.rint((unwrapped - crop) / math.tau)
            border = np.concatenate([cycles[0], cycles[-1], cycles[:, 0], cycles[:, -1]])
            cycles -= np.rint(np.median(border))
            # The box also cuts through neighbours, which are unwrapped in their own boxes.
            changed = ndimage.binary_propagation(region & (cycles != 0), mask=cycles != 0)
            crop[changed] += math.tau * cycles[changed]


def _has_wrap(phase: NDArray[Any]) -> bool:
    return any(np.any(np.abs(np.diff(phase, axis=axis)) > math.pi) for axis in (0, 1))


def subtract_background(
    phase: Image, is_excluded: Mask, pixel_um: float, settings: SegmentationSettings
) -> tuple[Image, float]:
    """The phase above a background that is interpolated under the cells, and its noise in rad.

    The background is the flat regions near the lower envelope. Each is judged as a whole: a smooth
    error is continuous with the clear slide, but a cell's thin periphery lies behind an edge.
    """
    smooth = ndimage.gaussian_filter(phase, settings.smoothing_um / pixel_um, truncate=3)
    slope_y, slope_x = np.gradient(smooth, pixel_um)
    slope = np.sqrt(slope_y**2 + slope_x**2)
    valid_slopes = slope[::3, ::3][~is_excluded[::3, ::3]]
    # For noise alone, this is above 98% of the slopes. Cells may cover most of the field.
    noise_slope = 6 * np.percentile(valid_slopes, 10) if valid_slopes.size else 0
    is_flat = (slope < max(settings.min_edge_rad_per_um, noise_slope)) & ~is_excluded
    regions, _ = ndimage.label(ndimage.binary_erosion(is_flat, border_value=1))

    background = _compute_envelope(smooth, round(settings.envelope_block_um / pixel_um))
    sizes, noise_rad = np.bincount(regions.ravel()).clip(min=1), 0.0
    for max_offset_rad, max_cell_um2, smoothing_um in settings.background_passes:
        offsets = np.bincount(regions.ravel(), (smooth - background).ravel()) / sizes
        is_accepted = (np.abs(offsets) < max_offset_rad) | (sizes * pixel_um**2 > max_cell_um2)
        is_accepted[0] = False
        if (is_background := is_accepted[regions]).any():
            weights = is_background.astype(np.float32)
            background = _interpolate_background(smooth * weights, weights, smoothing_um / pixel_um)
            noise_rad = 1.4826 * float(np.median(np.abs(phase - background)[is_background][::7]))
    return phase - background, noise_rad


def _compute_envelope(phase: Image, block_px: int) -> Image:
    """A low percentile, not the minimum, because stained nuclei can have negative phase."""
    row_count, column_count = (max(1, round(side / block_px)) for side in phase.shape)
    levels = [
        [np.percentile(block[::2, ::2], 20) for block in np.array_split(row, column_count, 1)]
        for row in np.array_split(phase, row_count)
    ]
    return _resize_image(np.array(levels, np.float32), phase.shape)


def _interpolate_background(weighted: Image, weights: Image, smoothing_px: float) -> Image:
    """Solves Laplace's equation where `weights` is 0, from the coarsest level to the finest."""
    if min(weights.shape) < 2:
        return np.full_like(weights, weighted.sum() / weights.sum())
    padding = [(0, side % 2) for side in weights.shape]
    halves = [halve_image(np.pad(image, padding)) for image in (weighted, weights)]
    coarse = _interpolate_background(halves[0], halves[1], smoothing_px / 2)
    height, width = weights.shape
    background = _resize_image(coarse, [2 * side for side in coarse.shape])[:height, :width]
    if smoothing_px <= 1.5:
        for _ in range(8):
            background = ndimage.uniform_filter(weighted + (1 - weights) * background, 3)
    return background


def _resize_image(image: Image, shape: Any) -> Image:
    """Pillow is many times faster than scipy.ndimage.zoom."""
    return np.array(Pillow.fromarray(image).resize(shape[::-1], Pillow.Resampling.BILINEAR))
