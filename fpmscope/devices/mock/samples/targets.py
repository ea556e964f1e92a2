"""Chrome-on-glass targets of known size. The seed rotates a target by up to 1.5°."""

import cmath
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fpmscope.devices.mock.samples.drawing import SampleGrid

Box = tuple[float, float, float, float]  # top, left, height and width in micrometres

CHROME_AMPLITUDE = 0.05
MICROMETER_STEP_UM = 10.0

# The boxes of a seven-segment digit that is 7 high and 4 wide, and the segments of 0 to 9.
_SEGMENTS = {
    "a": (0, 0, 1, 4), "b": (0, 3, 4, 1), "c": (3, 3, 4, 1), "d": (6, 0, 1, 4),
    "e": (3, 0, 4, 1), "f": (0, 0, 4, 1), "g": (3, 0, 1, 4),
}  # fmt: skip
_DIGITS = ("abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg")


def render_blank(grid: SampleGrid, wavelength_um: float, seed: int = 0) -> Tensor:
    return torch.ones(grid.shape, dtype=torch.complex64)


def render_usaf(grid: SampleGrid, wavelength_um: float, seed: int = 0) -> Tensor:
    """Groups 2 to 9 of the 1951 USAF resolution target, with the finest on the axis."""
    boxes = [box for group in (2, 4, 6, 8) for box in _iter_group_boxes(group)]
    return _render_chrome(grid, boxes, seed)


def render_micrometer(grid: SampleGrid, wavelength_um: float, seed: int = 0) -> Tensor:
    """A stage micrometer: 1 mm in 100 divisions."""
    boxes: list[Box] = []
    for mark in range(101):
        x = (mark - 50) * MICROMETER_STEP_UM
        length = 160 if mark % 10 == 0 else 130 if mark % 5 == 0 else 100
        boxes.append((50 - length, x - 1, length, 2))
        if mark % 10 == 0:
            boxes += _iter_numeral_boxes(mark, -155, x, 30)
    return _render_chrome(grid, boxes, seed)


def get_usaf_period_um(group: int, element: int) -> float:
    return 1e3 / math.exp2(group + (element - 1) / 6)


def _iter_group_boxes(even_group: int) -> Iterator[Box]:
    """The even group runs down the left and ends at the lower right; the odd one is top right."""
    unit = get_usaf_period_um(even_group, 1) / 2
    top, left, right = -14.5 * unit, -17.0 * unit, 16.0 * unit
    for group, elements in ((even_group, range(2, 7)), (even_group + 1, range(1, 7))):
        y = top
        for element in elements:
            bar = get_usaf_period_um(group, element) / 2
            start = left if group == even_group else right - 12 * bar
            yield from _iter_element_boxes(y, start, bar, mirrored=group != even_group)
            label_x = left - 2.5 * bar if group == even_group else right + 2.5 * bar
            yield from _iter_numeral_boxes(element, y + 0.75 * bar, label_x, 3.5 * bar)
            y += 7 * bar + (1.0 * unit if group == even_group else 0)
    yield from _iter_element_boxes(11.5 * unit, right - 12 * unit, unit, mirrored=True)
    yield from _iter_numeral_boxes(1, 12.25 * unit, right + 1.5 * unit, 3.5 * unit)
    yield top, -2.2 * unit, 4.45 * unit, 4.45 * unit
    yield from _iter_numeral_boxes(even_group, top - 5.5 * unit, left + 5 * unit, 4 * unit)
    yield from _iter_numeral_boxes(even_group + 1, top - 4.5 * unit, right - 3 * unit, 3 * unit)


def _iter_element_boxes(top: float, left: float, bar: float, mirrored: bool) -> Iterator[Box]:
    """Three horizontal bars, with three vertical ones to their right or, if `mirrored`, left."""
    horizontal_left, vertical_left = (left + 7 * bar, left) if mirrored else (left, left + 7 * bar)
    for offset in (0, 2 * bar, 4 * bar):
        yield top + offset, horizontal_left, bar, 5 * bar
        yield top, vertical_left + offset, 5 * bar, bar


def _iter_numeral_boxes(value: int, top: float, centre: float, height: float) -> Iterator[Box]:
    unit, digits = height / 7, str(value)
    for index, digit in enumerate(digits):
        left = centre + (5 * index - 2.5 * len(digits) + 0.5 - 1.5 * (digit == "1")) * unit
        for y, x, rows, columns in (_SEGMENTS[name] for name in _DIGITS[int(digit)]):
            yield top + y * unit, left + x * unit, rows * unit, columns * unit


def _render_chrome(grid: SampleGrid, boxes: list[Box], seed: int) -> Tensor:
    rotation = cmath.exp(1j * math.radians(np.random.default_rng(seed).uniform(-1.5, 1.5)))
    y, x = (axis.ravel().numpy() for axis in grid.axes)
    coverage = np.zeros(grid.shape, np.float32)

    def compute_coverage(offset: np.ndarray, size: float) -> np.ndarray:
        """The fraction of each pixel that lies within a stripe of width `size`."""
        inside = (size / 2 - np.abs(offset)) / grid.pixel_um + 0.5
        return np.asarray(inside.clip(0, min(1, size / grid.pixel_um)))

    for top, left, height, width in boxes:
        centre = complex(left + width / 2, top + height / 2) * rotation
        margin = abs(rotation.imag) * max(height, width) + grid.pixel_um
        rows, columns = (
            slice(*np.searchsorted(axis, [middle - size / 2 - margin, middle + size / 2 + margin]))
            for axis, middle, size in ((y, centre.imag, height), (x, centre.real, width))
        )
        if (patch := coverage[rows, columns]).size:
            offset = (x[columns] + 1j * y[rows, None] - centre) / rotation
            box = compute_coverage(offset.imag, height) * compute_coverage(offset.real, width)
            np.maximum(patch, box, out=patch)
    return torch.from_numpy(1 - (1 - CHROME_AMPLITUDE) * coverage).to(torch.complex64)
