"""Thumbnails of the frames at the positions of their LEDs, to verify an import's arguments."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpmscope.cancellation import CancelToken
from fpmscope.formats.readers.source import Frame, extract_pixel_subset
from fpmscope.importing.plan import plan_import
from fpmscope.importing.request import ImportChannel, ImportRequest
from fpmscope.optics.geometry import Floats, compute_sines
from fpmscope.rendering.images import get_main_colour_index

THUMBNAIL_PX = 32
DISPLAY_GAMMA = 0.3  # dark field is about a hundredth of bright field


@dataclass(frozen=True)
class LayoutPreview:
    """The first time point of one colour. A multiplexed frame appears at each of its LEDs."""

    thumbnails: NDArray[np.uint8]  # (N, h, w), on one intensity scale per unit of exposure
    frame_indices: NDArray[np.int64]  # (L,) the first frame that each LED illuminates
    led_xy: Floats  # (L, 2) sines of the LEDs' directions, positive towards +x and +y
    na: float | None  # None while the optics are incomplete
    summary: str


class LayoutPreviewer:
    """Caches the last thumbnails, so that a change of geometry reads no frames."""

    def __init__(self) -> None:
        self._cache: dict[Any, Frame] = {}

    def compute_preview(self, request: ImportRequest, cancel: CancelToken) -> LayoutPreview:
        plan = plan_import(request, cancel)
        channel = plan.channels[get_main_colour_index([c.stack.colour for c in plan.channels])]
        stack, first = channel.stack, channel.sources[0]
        key = repr((request.sources, first.label, first.shape, first.dtype, channel.rgb_index))
        key += repr((stack.frame_count, channel.bracket_count))
        if key not in self._cache:
            self._cache = {key: _read_thumbnails(channel, cancel)}
        counts = self._cache[key] ** (2 if channel.amplitude else 1)
        levels = counts - np.quantile(counts.mean(axis=(1, 2)), 0.02)
        levels = levels / channel.exposure_ms[: stack.frame_count, None, None]
        scaled = np.clip(levels / (np.quantile(levels, 0.998) or 1), 0, 1) ** DISPLAY_GAMMA
        patterns = stack.build_patterns()
        entries = np.unique(patterns.led_indices, return_index=True)[1]
        summary = (
            f"{stack.frame_count} {stack.colour} frames of {first.shape[2]} × {first.shape[1]} "
            f"pixels, lit by {len(entries)} LEDs"
        )
        is_incomplete = {"na", "pitch_mm", "height_mm"} & set(plan.missing_arguments)
        return LayoutPreview(
            (255 * scaled).astype(np.uint8),
            patterns.frame_indices[entries],
            -compute_sines(stack.led_xyz_mm)[:, ::-1],
            None if is_incomplete else plan.rig.objective.na,
            summary + f", at {channel.time_points} time points" * (channel.time_points > 1),
        )


def _read_thumbnails(channel: ImportChannel, cancel: CancelToken) -> Frame:
    thumbnails = []
    for images in islice(channel.iter_brackets(), channel.stack.frame_count):
        cancel.check()
        thumbnails.append(extract_pixel_subset(images[0], THUMBNAIL_PX))
    return np.array(thumbnails)
