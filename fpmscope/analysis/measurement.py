"""Measure the cells of one time point."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fpmscope.analysis.phase import subtract_background, unwrap_cells
from fpmscope.analysis.segmentation import filter_by_size, segment_cells
from fpmscope.analysis.settings import AnalysisSettings
from fpmscope.analysis.table import Columns, Labels, compute_mass_per_rad
from fpmscope.data.binning import halve_image
from fpmscope.data.report import MIN_TRUST, DiagnosticCode
from fpmscope.data.result import Image, Result

# The trust map shows where these apply. Any other doubt applies to the whole field.
LOCAL_DIAGNOSTICS = (DiagnosticCode.POOR_REGIONS, DiagnosticCode.POOR_FIELDS)


@dataclass(frozen=True)
class MeasuredField:
    cells: Columns  # row n is label n + 1
    phase: Image  # unwrapped, above the background
    labels: Labels
    pixel_um: float
    area_um2: float  # without the gaps of a stitched mosaic


def measure_field(
    result: Result, colour: int, labels: Labels | None, options: AnalysisSettings
) -> MeasuredField:
    """`labels`, which have the shape of `result`, replace the segmentation."""
    settings = options.segmentation
    # Not `result.physics_phase`, whose cache would keep every time point in memory.
    planes = result.layers.get("physics_phase", result.layers["phase"])
    phase, pixel_um = np.array(planes[colour], np.float32), result.pixel_um
    is_missing = ~np.isfinite(phase)
    phase[is_missing] = 0
    unwrap_cells(phase)
    if labels is None and phase.size > settings.max_unbinned_px:
        phase, pixel_um = halve_image(phase), 2 * pixel_um
        is_missing = is_missing[1::2, 1::2] | is_missing[:-1:2, :-1:2]
    is_excluded = is_missing if labels is None else is_missing | (labels > 0)
    phase, noise_rad = subtract_background(phase, is_excluded, pixel_um, settings)
    phase[is_missing] = 0
    margin_px, min_um = 0, options.min_diameter_um
    if labels is None:
        labels = segment_cells(phase, noise_rad, pixel_um, options)
        min_um = settings.min_diameter_um if min_um is None else min_um
        margin_px = round(settings.mass_margin_um / pixel_um)
    labels = filter_by_size(labels, pixel_um, min_um or 0, options.max_diameter_um)

    cells = _measure_regions(phase, labels, pixel_um)
    support = np.where(labels, labels, ndimage.maximum_filter(labels, 2 * margin_px + 1))
    entry = result.report.colours[colour]
    mass_per_rad = compute_mass_per_rad(entry.wavelength_um, pixel_um, options.refraction_increment)
    cells["dry_mass_pg"] = np.bincount(support.ravel(), phase.ravel())[1:] * mass_per_rad
    is_outside = np.pad(is_missing, 1, constant_values=True)
    is_border = ndimage.maximum_filter(is_outside, 3)[1:-1, 1:-1]
    cells["touches_border"] = np.isin(np.arange(1, labels.max() + 1), labels[is_border])

    height_um, width_um = (side * pixel_um for side in phase.shape)
    trust = entry.sample_trust(cells["y_um"] / height_um, cells["x_um"] / width_um)
    area_um2 = float(np.count_nonzero(~is_missing) * pixel_um**2)
    is_confluent = cells["area_um2"].sum() > settings.max_confluence * area_um2
    is_doubtful = (
        is_confluent or not has_low_frequency_phase(result) or _is_field_doubtful(result, colour)
    )
    cells |= {"doubtful": (trust < MIN_TRUST) | is_doubtful, "trust": trust}
    return MeasuredField(cells, phase, labels, pixel_um, area_um2)


def _measure_regions(phase: Image, labels: Labels, pixel_um: float) -> Columns:
    rows, columns = np.nonzero(labels)
    indices, values, count = labels[rows, columns] - 1, phase[rows, columns], labels.max()
    area_px = np.bincount(indices, minlength=count)
    max_rad = np.full(count, -np.inf, np.float32)
    np.maximum.at(max_rad, indices, values)

    def compute_means(samples: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(indices, samples, count) / area_px

    # Crofton's formula: the perimeter from the outline's crossings in four directions.
    padded, perimeter_px = np.pad(labels, 1), np.zeros(count)
    for dy, dx in ((0, 1), (1, 0), (1, 1), (1, -1)):
        is_exit = padded[rows + 1 + dy, columns + 1 + dx] != indices + 1
        crossings = np.bincount(indices[is_exit], minlength=count)
        perimeter_px += math.pi / 4 * crossings / math.hypot(dy, dx)
    return {
        "x_um": (compute_means(columns) + 0.5) * pixel_um,
        "y_um": (compute_means(rows) + 0.5) * pixel_um,
        "area_um2": area_px * pixel_um**2,
        "circularity": np.minimum(1, 4 * math.pi * area_px / perimeter_px**2),
        "mean_phase_rad": compute_means(values),
        "max_phase_rad": max_rad.astype(float),
    }


def has_low_frequency_phase(result: Result) -> bool:
    """Without it, a cell is too light and lies in a halo."""
    return result.report.method != "dpc" and bool(result.report.settings.get("slow_phase", True))


def _is_field_doubtful(result: Result, colour: int) -> bool:
    verdict, entry = result.verdict, result.report.colours[colour]
    if verdict.status == "failed" or not (verdict.diagnostics and entry.trust_map):
        return verdict.status != "good"
    return any(
        item.severity != "good" and item.code not in LOCAL_DIAGNOSTICS
        for item in verdict.diagnostics
        if entry.colour in (item.colours or result.colours)
    )
