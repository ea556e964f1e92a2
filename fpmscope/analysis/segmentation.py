"""Find the cells in a background-subtracted phase image, and separate those that touch."""

import math

import numpy as np
from scipy import ndimage
from skimage.morphology import local_maxima, reconstruction
from skimage.segmentation import watershed

from fpmscope.analysis.phase import Mask
from fpmscope.analysis.settings import AnalysisSettings, SegmentationSettings
from fpmscope.analysis.table import Labels
from fpmscope.data.result import Image


def segment_cells(
    phase: Image, noise_rad: float, pixel_um: float, options: AnalysisSettings
) -> Labels:
    settings, threshold_rad = options.segmentation, options.threshold_rad
    if threshold_rad is None:
        threshold_rad = max(settings.min_threshold_rad, settings.noise_factor * noise_rad)
    smooth = ndimage.gaussian_filter(phase, settings.smoothing_um / 2 / pixel_um, truncate=3)
    mask = core = smooth > threshold_rad
    if options.threshold_rad is None:  # blur would otherwise widen a cell with a steep edge
        nearby_max = ndimage.maximum_filter(
            smooth, 2 * math.ceil(settings.smoothing_um / pixel_um) + 1
        )
        mask, core = (mask & (smooth > part * nearby_max) for part in settings.edge_fractions)
    if not core.any():
        return np.zeros(phase.shape, np.int32)
    labels: Labels = _split_cells(smooth, mask, core, settings).astype(np.int32, copy=False)

    # A user's threshold is the only criterion. The automatic one is low, and admits faint debris.
    peak_ratio = settings.min_peak_ratio if options.threshold_rad is None else 1
    has_peak = np.bincount(labels[smooth > peak_ratio * threshold_rad], minlength=labels.max() + 1)
    labels[has_peak[labels] == 0] = 0
    for index, box in enumerate(ndimage.find_objects(labels), 1):
        if box:  # a red cell's centre can be as thin as the background
            crop = labels[box]
            crop[ndimage.binary_fill_holes(crop == index) & (crop == 0)] = index
    return labels


def _split_cells(phase: Image, mask: Mask, core: Mask, settings: SegmentationSettings) -> Labels:
    """A watershed on phase times depth inside `core`: a contact is thin, narrow, or both."""
    depth_px = ndimage.distance_transform_edt(core).astype(np.float32)
    scale_px = float(depth_px[core].mean())  # a third of a round cell's radius
    smooth = ndimage.gaussian_filter(phase * mask, min(scale_px / 2, 12), truncate=3)
    height = smooth * ndimage.gaussian_filter(depth_px, min(scale_px / 6, 4), truncate=3)

    step = max(1, int(scale_px / 2))  # reconstruction is slow, and `height` is smooth
    coarse = (height * mask)[::step, ::step]
    plateaus = reconstruction(settings.max_saddle_ratio * coarse, coarse)
    markers = np.zeros(mask.shape, np.int32)
    markers[::step, ::step] = ndimage.label(local_maxima(plateaus), np.ones((3, 3)))[0]
    labels: Labels = watershed(-height, markers, mask=mask)
    # An object can be small enough to lie between the samples of `coarse`.
    unmarked, _ = ndimage.label(mask & (labels == 0))
    return np.where(unmarked, unmarked + labels.max(), labels)


def filter_by_size(labels: Labels, pixel_um: float, min_um: float, max_um: float | None) -> Labels:
    """The cells whose equivalent diameter is in this range, numbered from 1 without gaps."""
    diameter_um = 2 * pixel_um * np.sqrt(np.bincount(labels.ravel()) / math.pi)
    is_kept = (diameter_um > 0) & (diameter_um >= min_um) & (diameter_um <= (max_um or math.inf))
    is_kept[0] = False
    return np.asarray((np.cumsum(is_kept) * is_kept).astype(np.int32)[labels])
