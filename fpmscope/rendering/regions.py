"""Read a rectangle of a result from the pyramid level that suits a screen or a figure."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fpmscope.data.report import Layer
from fpmscope.data.result import Image, Result


class Bounds(NamedTuple):
    """A rectangle in an image's unit: for a result, µm from its top left corner."""

    top: float
    left: float
    height: float
    width: float

    def clip_to_bounds(self, other: "Bounds") -> "Bounds":
        """The common part, whose sides are 0 if there is none."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom = min(self.top + self.height, other.top + other.height)
        right = min(self.left + self.width, other.left + other.width)
        return Bounds(top, left, max(0, bottom - top), max(0, right - left))

    def add_offset(self, y: float, x: float) -> Self:
        return self._replace(top=self.top + y, left=self.left + x)


class Viewport(NamedTuple):
    """The part of an image that is drawn, and the size of an output pixel in the same unit."""

    bounds: Bounds
    pixel_size: float


class ResultRegion(NamedTuple):
    planes: Image  # (colour, y, x)
    pixel_um: float
    corner_um: tuple[float, float]  # (y, x)


def get_result_bounds(result: Result) -> Bounds:
    return Bounds(0, 0, result.shape[0] * result.pixel_um, result.shape[1] * result.pixel_um)


def choose_level(result: Result, pixel_um: float) -> int:
    """The coarsest pyramid level whose pixels are no larger than `pixel_um`, or else 0."""
    level = math.floor(math.log2(max(pixel_um / result.pixel_um, 1)))
    return min(level, len(result.levels) - 1)


def read_region(
    result: Result, layer: Layer, colours: Sequence[int], viewport: Viewport
) -> ResultRegion:
    """Time and memory depend on the viewport's pixel count, not on the result's size."""
    level = choose_level(result, viewport.pixel_size)
    pixel_um = result.pixel_um * 2**level
    top, left, height, width = viewport.bounds.clip_to_bounds(get_result_bounds(result))
    rows, columns = (
        slice(math.floor(start / pixel_um), math.ceil((start + length) / pixel_um))
        for start, length in ((top, height), (left, width))
    )
    planes = np.stack([result.levels[level][layer][colour, rows, columns] for colour in colours])
    return ResultRegion(planes, pixel_um, (rows.start * pixel_um, columns.start * pixel_um))


def compute_offset_um(result: Result, reference: Result) -> tuple[float, float]:
    """(y, x) of the corner of `result` from that of `reference`.

    Results of one field are registered by their regions. Others share their corner.
    """
    own_field, other_field = ((r.capture_id, r.position) for r in (result, reference))
    if result.capture_id is None or own_field != other_field:
        return 0.0, 0.0
    half_pixel_um = (result.pixel_um - reference.pixel_um) / 2  # offsets are of pixel centres
    x_um, y_um = np.subtract(result.offset_xy_um, reference.offset_xy_um) - half_pixel_um
    return float(y_um), float(x_um)
