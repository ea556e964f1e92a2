"""Merge several exposures of each frame into one of high dynamic range."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fpmscope.cancellation import CancelToken
from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers.source import Frame, extract_pixel_subset
from fpmscope.importing.request import ImportChannel, ImportRequest
from fpmscope.optics.geometry import Floats
from fpmscope.rig import Camera

LINEAR_FRACTION = 0.9  # of the white level; above it a sensor may compress
MIN_VALID_FRACTION = 0.25  # of a frame's pixels, for its mean to count
MAX_RATIO_ERROR = 1.3  # measured over stated exposure, or its inverse


@dataclass(frozen=True)
class BracketMerger:
    ratios: Floats  # each exposure over the shortest
    black_level: float
    max_counts: float

    def merge_images(self, images: Sequence[Frame]) -> Frame:
        """Counts at the shortest exposure: the unsaturated signal over its total exposure.

        That is the maximum-likelihood estimate under shot noise. The shortest exposure always
        counts, so a pixel that saturates in every bracket stays at the white level.
        """
        signal, exposure = np.zeros((2, *images[0].shape), np.float32)
        for image, ratio in zip(images, self.ratios.tolist(), strict=True):
            is_valid = image < self.max_counts if ratio > 1 else True
            np.add(signal, image.astype(np.float32) - self.black_level, out=signal, where=is_valid)
            np.add(exposure, ratio, out=exposure, where=is_valid)
        return np.asarray(signal / exposure + self.black_level)


def fit_bracket_merger(
    channel: ImportChannel, camera: Camera, request: ImportRequest, cancel: CancelToken
) -> BracketMerger:
    """Estimate the levels that `camera` lacks, and verify the ratios, on the first time point."""
    if channel.amplitude:
        message = "brackets need intensities, but the frames are amplitudes."
        raise DataError(message, ErrorCode.CONFLICTING_PARAMETERS, parameter="brackets")
    ratios, samples = np.divide(request.brackets, min(request.brackets)), []
    for images in islice(channel.iter_brackets(), channel.stack.frame_count):
        cancel.check()
        samples.append([extract_pixel_subset(image).ravel() for image in images])
    counts: Frame = np.moveaxis(np.array(samples), 1, 0)  # (bracket, frame, pixel)
    max_counts = LINEAR_FRACTION * (camera.white_level or float(counts.max()))
    measured, black_levels = ratios.copy(), []
    for index in np.flatnonzero(ratios > 1):
        short, long = _compute_valid_means(counts[[ratios.argmin(), index]], max_counts)
        if len(short) > 2 and np.ptp(long):
            # The longer exposure is the less noisy, so it is the regressor.
            measured[index] = 1 / max(np.polyfit(long, short, 1)[0], 1e-6)
            intercepts = (ratios[index] * short - long) / (ratios[index] - 1)
            black_levels += intercepts[long <= np.quantile(long, 0.25)].tolist()
    if request.check and np.abs(np.log(measured / ratios)).max() > np.log(MAX_RATIO_ERROR):
        actual, nominal = (", ".join(f"{ratio:.3g}" for ratio in row) for row in (measured, ratios))
        raise DataError(
            f"The brackets of {channel.sources[0].path} have the brightness ratios {actual}, not "
            f"{nominal}. A frame's exposures must be consecutive, or each exposure one stack, in "
            "the order of brackets, and from a linear camera.",
            ErrorCode.EXPOSURE_MISMATCH,
            parameters=("brackets", "check"),
        )
    estimate = float(np.median(black_levels or [0]))
    black_level = estimate if camera.black_level is None else camera.black_level
    return BracketMerger(ratios, black_level, max_counts)


def _compute_valid_means(pair: Frame, max_counts: float) -> Floats:
    """(2, frame) means over the pixels that saturate in neither of two (frame, pixel) brackets."""
    is_valid = (pair < max_counts).all(axis=0)
    frames = is_valid.mean(axis=1) >= MIN_VALID_FRACTION
    return np.asarray(pair[:, frames].mean(axis=2, where=is_valid[frames], dtype=float))
