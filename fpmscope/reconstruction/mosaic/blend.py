"""Blend solved tiles into strips of the finished image."""

from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fpmscope.data.result import Image
from fpmscope.optics import forward
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.background import find_background
from fpmscope.reconstruction.mosaic import align
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.tile_job import SolvedTile
from fpmscope.region import Region


class Mosaic:
    def __init__(
        self,
        rows: Sequence[Sequence[SolvedTile]],
        region: Region,
        pixel_um: float,
        upsampling: int,
        settings: SolverSettings,
    ) -> None:
        """`pixel_um` is a camera pixel's."""
        self._rows, self._region, self.settings = rows, region, settings.mosaic
        self._pixel_um, self._upsampling = pixel_um, upsampling
        self.height, tiles = region.height * upsampling, [tile for row in rows for tile in row]
        self._tops = [(row[0].region.top - region.top) * upsampling for row in rows]
        self._lefts = [(tile.region.left - region.left) * upsampling for tile in rows[0]]
        self._unreleased = deque(((t.region.rows.stop - region.top) * upsampling, t) for t in tiles)
        self._planes = align.align_tiles(rows, settings.mosaic)
        self._image_count = len(tiles[0].load())

        y_px, x_px = align.locate_thumbnail_pixels(region)
        thumbnail = np.zeros((len(y_px), len(x_px)), np.complex64)
        for tile, plane in zip(tiles, self._planes.reshape(-1, 3), strict=True):
            y, x = align.locate_thumbnail_pixels(tile.region)
            along_y, along_x = _evaluate_plane(plane, tile.region, y, x)
            where = np.ix_(np.searchsorted(y_px, y), np.searchsorted(x_px, x))
            thumbnail[where] = tile.thumbnail * np.outer(np.exp(1j * along_y), np.exp(1j * along_x))
        residual = float(np.median([tile.residuals.median for tile in tiles]))
        y_um, x_um = self._to_centred_um(y_px, x_px)
        explained = residual < settings.residuals.well_explained
        self.background = find_background(thumbnail, y_um, x_um, explained, settings.background)

    def blend_strip(self, top: int, bottom: int) -> tuple[Image, Image]:
        """(images, y, x) amplitudes and phases of these rows of the result."""
        tops, lefts, upsampling = self._tops, self._lefts, self._upsampling
        height, width = (side * upsampling for side in self._rows[0][0].region[2:])
        shape = self._image_count, bottom - top, self._region.width * upsampling
        # Amplitudes are blended separately: fields of unequal phase would add up to a dark seam.
        amplitudes, fields = torch.zeros(shape), torch.zeros(shape, dtype=torch.complex64)
        for r, start in enumerate(tops):
            part = slice(max(0, top - start), min(height, bottom - start))
            if part.start >= part.stop:
                continue
            rows = slice(start + part.start - top, start + part.stop - top)
            row_weights = _compute_weights(tops, r, height)[part]
            for c, left in enumerate(lefts):
                tile, where = self._rows[r][c], (slice(None), rows, slice(left, left + width))
                images = tile.load()[:, part]
                weights = torch.outer(row_weights, _compute_weights(lefts, c, width))
                correction = self._compute_correction(tile, self._planes[r, c], part)
                phasor = forward.compute_phasor(correction).mul_(weights)
                amplitudes[where].addcmul_(torch.from_numpy(np.abs(images)), weights)
                fields[where].addcmul_(torch.from_numpy(images), phasor)
        amplitudes /= self.background.amplitude
        return amplitudes.numpy(), np.angle(fields.numpy())

    def release_tiles(self, bottom: int) -> None:
        """Delete the images of the tiles that end at or above the result's row `bottom`."""
        while self._unreleased and self._unreleased[0][0] <= bottom:
            self._unreleased.popleft()[1].release_images()

    def _compute_correction(self, tile: SolvedTile, plane: Floats, part: slice) -> Tensor:
        """The phase to add to some rows of a tile."""
        region, upsampling = tile.region, self._upsampling
        y, x = (region[n] + np.arange(region.shape[n] * upsampling) / upsampling for n in (0, 1))
        along_y, along_x = _evaluate_plane(plane, tile.region, y[part], x)
        rows, columns = self.background.compute_phase_factors(*self._to_centred_um(y[part], x))
        rows[:, 0] -= along_y
        columns[:, 1] -= along_x
        return torch.from_numpy(-rows).float() @ torch.from_numpy(columns).float().T

    def _to_centred_um(self, y_px: Floats, x_px: Floats) -> tuple[Floats, Floats]:
        top, left, height, width = self._region
        y, x = y_px - top - height / 2, x_px - left - width / 2
        return y * self._pixel_um, x * self._pixel_um


def _evaluate_plane(
    plane: Floats, tile: Region, y_px: Floats, x_px: Floats
) -> tuple[Floats, Floats]:
    """A tile's correction, as a part for each row and a part for each column."""
    y, x = align.compute_plane_terms(tile, y_px, x_px)
    return plane[0] + plane[1] * y, plane[2] * x


def _compute_weights(starts: Sequence[int], index: int, length: int) -> Tensor:
    """One tile's weight along an axis. Neighbours' weights add up to 1."""
    weights = torch.ones(length)
    if index > 0:
        count = starts[index - 1] + length - starts[index]
        weights[:count] *= _compute_ramp(count)
    if index + 1 < len(starts):
        count = starts[index] + length - starts[index + 1]
        weights[length - count :] *= 1 - _compute_ramp(count)
    return weights


def _compute_ramp(count: int) -> Tensor:
    return torch.sin((torch.arange(count) + 0.5) * (torch.pi / 2 / count)).square()
