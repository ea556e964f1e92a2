"""An image array with its position, scale, units and colour map."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fpmscope.data.binning import halve_image
from fpmscope.rendering.images import PHASE_COLORMAP, compute_display_range
from fpmscope.rendering.regions import Bounds

SUBSAMPLE_SIDE = 256  # contrast and histograms use a subsample of about this side length
SAMPLE_UNIT = "µm"
COARSEST_SIDE_PX = 1024


@dataclass(frozen=True)
class DisplayImage:
    """(h, w) values, or (h, w, 3) bytes. NaN is left blank."""

    data: NDArray[Any]
    pixel_size: float = 1.0  # in `unit`
    corner: tuple[float, float] = (0.0, 0.0)  # (y, x) of the first pixel's outer corner
    unit: str = SAMPLE_UNIT
    name: str = ""
    value_unit: str = ""
    colormap: str = "gray"  # a matplotlib name
    limits: tuple[float, float] | None = None  # black and white; None: from the data
    white_level: float | None = None  # values from here up are saturated
    coarse_levels: tuple[NDArray[Any], ...] = field(default=(), repr=False)
    native_pixel_size: float | None = None  # of the stored image, if `data` may be an overview
    detail: DisplayImage | None = None  # a part of the overview, with smaller pixels

    @property
    def bounds(self) -> Bounds:
        return Bounds(*self.corner, *self.size)

    @property
    def size(self) -> tuple[float, float]:
        return self.data.shape[0] * self.pixel_size, self.data.shape[1] * self.pixel_size

    @property
    def is_spatial(self) -> bool:
        """Whether the axes are sample coordinates, unlike those of a spectrum or a pupil."""
        return self.unit == SAMPLE_UNIT

    @cached_property
    def sample(self) -> NDArray[Any]:
        """A strided subsample of the finite values."""
        step = max(1, math.isqrt(math.prod(self.data.shape[:2])) // SUBSAMPLE_SIDE) | 1
        values = self.data[::step, ::step].ravel()
        return values[np.isfinite(values)] if values.dtype.kind == "f" else values

    def compute_limits(self) -> tuple[float, float]:
        return self.limits or compute_display_range(self.sample[None])

    def build_pyramid(self) -> Self:
        """A copy with 2 × 2 averaged pyramid levels, for fast, anti-aliased zooming."""
        levels = [self.data]
        while max(levels[-1].shape) > COARSEST_SIDE_PX and min(levels[-1].shape[:2]) > 1:
            planes = np.moveaxis(levels[-1], (0, 1), (-2, -1)).astype(np.float32, copy=False)
            half = np.moveaxis(halve_image(planes), (-2, -1), (0, 1))
            levels.append(np.ascontiguousarray(half, self.data.dtype))
        return replace(self, coarse_levels=tuple(levels[1:]))

    def add_offset(self, y: float, x: float) -> Self:
        corner = self.corner[0] + y, self.corner[1] + x
        return replace(self, corner=corner, detail=self.detail and self.detail.add_offset(y, x))

    def select_finest(self, *points: tuple[float, float]) -> DisplayImage:
        """`detail` if it has all the (y, x) `points` that lie within this image."""
        inside = [point for point in points if self.get_pixel_index(*point)]
        detail = self.detail
        return detail if detail and all(detail.get_pixel_index(*p) for p in inside) else self

    def get_pixel_index(self, y: float, x: float) -> tuple[int, int] | None:
        row = math.floor((y - self.corner[0]) / self.pixel_size)
        column = math.floor((x - self.corner[1]) / self.pixel_size)
        inside = 0 <= row < self.data.shape[0] and 0 <= column < self.data.shape[1]
        return (row, column) if inside else None

    def sample_profile(
        self, start: tuple[float, float], end: tuple[float, float]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Distances along a line between (y, x) points, and the nearest pixel's values there."""
        length = math.dist(start, end)
        count = min(math.ceil(length / self.pixel_size), 4 * max(self.data.shape)) + 1
        offsets = np.linspace(start, end, count) - self.corner
        indices = np.floor(offsets / self.pixel_size).astype(int)
        inside = np.all((indices >= 0) & (indices < self.data.shape[:2]), axis=1)
        rows, columns = indices[inside].T
        return np.linspace(0, length, count)[inside], self.data[rows, columns].astype(float)


def make_phase_image(phase: NDArray[Any], pixel_um: float, name: str = "") -> DisplayImage:
    return DisplayImage(phase, pixel_um, name=name, value_unit="rad", colormap=PHASE_COLORMAP)
