"""The intensity on a region of the simulated sensor, rendered tile by tile."""

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from fpmscope.cancellation import CancelToken
from fpmscope.devices.mock.flaws import GREEN_UM, Flaws
from fpmscope.devices.mock.samples import SampleGrid, SampleRenderer
from fpmscope.devices.mock.tile import Tile
from fpmscope.optics import geometry
from fpmscope.optics.forward import Patch
from fpmscope.optics.geometry import Floats
from fpmscope.optics.pupil import Pupil
from fpmscope.region import Region
from fpmscope.rig import Colour, Led

TILE_PX = 512  # the maximum side, without margins
MARGIN_PX = 80
BLEND_PX = 8  # half the width of the cross-fade between adjacent tiles
DARK_FIELD_LEDS = 40  # a live frame with more is rendered from a weighted sample of them

_create_cached_tile = lru_cache(maxsize=6)(Tile)  # reused after a reconnection or a region change


class _Span(NamedTuple):
    """A tile's extent along one axis, in pixels of the region."""

    start: int  # including the margin
    size: int
    source: slice  # the output pixels, in the tile
    target: slice  # the same pixels, in the region
    weights: Tensor  # of those pixels; they sum to 1 with the adjacent tiles' weights


def _split_axis(length: int) -> Iterator[_Span]:
    cuts = np.linspace(0, length, math.ceil(length / TILE_PX) + 1).round().astype(int).tolist()
    for first, last in pairwise(cuts):
        size = 2 * next_fast_len(math.ceil((last - first) / 2) + MARGIN_PX)
        start = (first + last - size) // 2
        low, high = max(first - BLEND_PX, 0), min(last + BLEND_PX, length)
        pixels = torch.arange(low, high) + 0.5
        rise = (pixels - first) / (2 * BLEND_PX) + 0.5 if first > 0 else 1 + pixels
        fall = (last - pixels) / (2 * BLEND_PX) + 0.5 if last < length else 1 + pixels
        weights = rise.minimum(fall).clamp(max=1)
        yield _Span(start, size, slice(low - start, high - start), slice(low, high), weights)


def compute_true_pupil(flaws: Flaws, colour: Colour, at_um: Floats, focus_um: float = 0.0) -> Pupil:
    """The pupil for a point (y, x) of the sample, with a focus offset of `focus_um`."""
    y_mm, x_mm = (float(distance) / 1e3 for distance in at_um)
    wavelength_um = flaws.rig.board.wavelength_um[colour]
    weights = tuple(
        (axial + per_x * x_mm + per_y * y_mm) * GREEN_UM / wavelength_um
        for axial, per_x, per_y in flaws.zernike_rad
    )
    defocus_um = flaws.defocus_um.get(colour, 0.0) + focus_um
    defocus_um += flaws.field_curvature_um * (y_mm**2 + x_mm**2)
    return Pupil(flaws.rig.objective.na, wavelength_um, weights, defocus_um)


class Imager:
    """Images one sample onto one sensor region, and caches each tile's spectrum."""

    def __init__(
        self,
        flaws: Flaws,
        sample: SampleRenderer,
        seed: int,
        roi: Region,
        origin_um: tuple[float, float] = (0, 0),
    ) -> None:
        """`origin_um` is the sample's point (y, x) on the optical axis."""
        self._origin_um = origin_um
        self._truth, self._rig = flaws, flaws.rig
        self._sample, self._seed, self._roi = sample, seed, roi
        self._spans = list(product(_split_axis(roi.height), _split_axis(roi.width)))
        self._tiles: dict[tuple[int, Colour], Tile] = {}

    def render_intensity(
        self,
        colour: Colour,
        levels: Mapping[Led, float],
        focus_um: float,
        cancel: CancelToken,
        live: bool = False,
    ) -> Tensor:
        """`levels` are fractions of full drive. An ideal axial LED gives 1 on a clear slide."""
        positions = np.array([self._rig.board.get_position_mm(led, colour) for led in levels])
        gains = [self._truth.led_brightness.get((led, colour), 1) for led in levels]
        powers = np.multiply(list(levels.values()), gains)
        if live:
            positions, powers = _sample_leds(positions, powers, self._rig.objective.na)
        image = torch.zeros(self._roi.shape)
        for index, (rows, columns) in enumerate(self._spans):
            cancel.check()
            if (index, colour) not in self._tiles:
                self._tiles[index, colour] = self._create_tile(colour, rows, columns)
            centre_um = self._locate_pixel_um([s.start + s.size / 2 for s in (rows, columns)])
            sines = geometry.compute_sines(positions, centre_um)
            pupil = compute_true_pupil(self._truth, colour, centre_um, focus_um)
            weights = powers * geometry.compute_falloff(sines)
            intensity = self._tiles[index, colour].render_intensity(pupil, sines, weights, live)
            image[rows.target, columns.target].addcmul_(
                intensity[rows.source, columns.source], torch.outer(rows.weights, columns.weights)
            )
        return image

    def _locate_pixel_um(self, pixel: list[float]) -> Floats:
        """The sample position of the region's (row, column), relative to the optical axis."""
        centre = np.array([self._rig.camera.height_px - 1, self._rig.camera.width_px - 1]) / 2
        return np.asarray((np.add(self._roi[:2], pixel) - centre) * self._rig.pixel_um)

    def _create_tile(self, colour: Colour, rows: _Span, columns: _Span) -> Tile:
        rig, board, height_mm = self._rig, self._rig.board, self._rig.board.height_mm
        shape, wavelength_um = (rows.size, columns.size), board.wavelength_um[colour]
        top_um, left_um = self._locate_pixel_um([rows.start, columns.start]).tolist()
        positions = np.array([board.get_position_mm(led, colour) for led in board.leds])
        lateral_mm = np.abs(positions[:, :2]).max(axis=1)
        lateral_mm += (max(abs(top_um), abs(left_um)) + max(shape) * rig.pixel_um) / 1e3
        max_sine = float(np.max(lateral_mm / np.hypot(lateral_mm, positions[:, 2])))
        max_sine += 1.05 * rig.objective.na

        patch = Patch.from_pixels(shape, rig.pixel_um, wavelength_um)
        spectrum_shape = 2 * (np.ceil(max_sine / patch.sine_step).astype(int) + 3)
        upsample = max(2, math.ceil((spectrum_shape / shape).max()))
        fine = shape[0] * upsample, shape[1] * upsample
        corner_um = top_um + self._origin_um[0], left_um + self._origin_um[1]
        grid = SampleGrid(corner_um, fine, rig.pixel_um / upsample)
        return _create_cached_tile(
            self._sample, self._seed, grid, patch, shape, (*spectrum_shape.tolist(),), height_mm
        )


def _sample_leds(positions: Floats, powers: Floats, na: float) -> tuple[Floats, Floats]:
    """All bright-field LEDs, and dark-field ones sampled by their expected intensity."""
    radius = np.hypot(*geometry.compute_sines(positions).T) / na
    dark = np.flatnonzero(radius > 1.2)
    if len(dark) <= DARK_FIELD_LEDS:
        return positions, powers
    fraction = powers[dark] / radius[dark] ** 4
    fraction *= DARK_FIELD_LEDS / fraction.sum()
    draws = np.diff(np.floor(np.cumsum(fraction) + 0.5), prepend=0)
    powers = powers.copy()
    powers[dark] *= draws / fraction
    return positions[powers > 0], powers[powers > 0]
