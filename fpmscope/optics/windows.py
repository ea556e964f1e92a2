"""Gather and scatter on the windows of a spectrum that the LEDs shift into the pupil."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def locate_windows(
    spectrum_shape: tuple[int, ...], shifts: NDArray[np.int64], box: tuple[int, ...]
) -> NDArray[np.int64]:
    """The (..., 2) top left corners of the windows for (..., 2) `shifts`."""
    shape = np.array(spectrum_shape[-2:])
    corners: NDArray[np.int64] = shape // 2 - np.array(box) // 2 - shifts
    if corners.min() < 0 or np.any(corners + box > shape):
        raise ValueError(f"a window of shape {box} exceeds the spectrum of shape {shape}")
    return corners


class Windows:
    """(tile, LED, *box) windows of centred (tile, y, x) spectra.

    One tile is accessed by slices, which a CPU copies fastest. A batch is accessed by one index
    tensor, which takes a GPU one kernel launch.
    """

    def __init__(self, spectra: Tensor, shifts: NDArray[np.int64], box: tuple[int, int]) -> None:
        """`shifts` is (tile, LED, 2): the illumination's (y, x) frequency, in samples."""
        self.spectra, self.box = spectra, box
        tile_count, height, width = spectra.shape
        corners = locate_windows(spectra.shape, shifts, box)
        self._corners = corners[0].tolist() if tile_count == 1 else None
        if self._corners is None:
            starts = np.arange(tile_count)[:, None] * height * width + corners @ (width, 1)
            self._starts = torch.tensor(starts, device=spectra.device)[..., None, None]
            rows, columns = (torch.arange(side, device=spectra.device) for side in box)
            self._offsets = rows[:, None] * width + columns

    def gather_windows(self, leds: slice = slice(None)) -> Tensor:
        if self._corners is None:
            return self.spectra.take(self._starts[:, leds] + self._offsets)
        return torch.stack(self._get_views(self._corners[leds]))[None]

    def apply_pupils(self, leds: slice, pupils: Tensor) -> Tensor:
        """The windows times (tile, 1 or LED, *box) pupils."""
        if self._corners is None:
            return self.gather_windows(leds).mul_(pupils)
        views = self._get_views(self._corners[leds])
        filtered = pupils.new_empty((1, len(views), *self.box))
        for view, pupil, out in zip(views, pupils.expand_as(filtered)[0], filtered[0], strict=True):
            torch.mul(view, pupil, out=out)
        return filtered

    def add(self, leds: slice, values: Tensor, factor: float = 1.0) -> None:
        """In place, one LED at a time, so that overlapping windows sum in a deterministic order."""
        if self._corners is None:
            indices = (self._starts[:, leds] + self._offsets).unbind(1)
            for index, value in zip(indices, values.unbind(1), strict=True):
                self.spectra.view(-1).index_add_(0, index.ravel(), value.ravel(), alpha=factor)
        else:
            for view, value in zip(self._get_views(self._corners[leds]), values[0], strict=True):
                view.add_(value, alpha=factor)

    def _get_views(self, corners: list[list[int]]) -> list[Tensor]:
        return [self.spectra[0, y : y + self.box[0], x : x + self.box[1]] for y, x in corners]
