"""Downsample frames to the Nyquist rate of their intensity, which averages their noise.

A short filter, applied as banded matrix products, takes under half the time of a Fourier crop and
does not ring at a frame's edge.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.settings import DownsamplingSettings
from fpmscope.reconstruction.tiling import Grid

BLOCK_SAMPLES = 16

Block = tuple[slice, slice, Tensor]
"""Output samples, the input pixels that they depend on, and the weights."""


class Downsampler:
    """Write up to `count` frames into `frames`; `downsample_frames` resamples them."""

    def __init__(
        self, grid: Grid, count: int, device: torch.device, settings: DownsamplingSettings
    ) -> None:
        (height, width), (rows, columns) = grid.data, grid.image
        self._cropped = grid.cropped
        # Rows come first in memory, so that one product serves all the frames.
        self._images = torch.zeros((rows, count, columns), device=device)
        if not grid.cropped:
            self.frames = grid.crop_to_data(self._images.transpose(0, 1))
            self.noise_gain = 1.0
            return
        self._frames = torch.zeros((height, count, width), device=device)
        self._between = torch.zeros((rows, count, width), device=device)
        self.frames = self._frames.transpose(0, 1)
        axes = zip(grid.image, grid.domain, grid.corner, grid.data, strict=True)
        filters = (_build_filter(*axis, device, settings) for axis in axes)
        (self._down, gain_y), (self._across, gain_x) = filters
        self.noise_gain = gain_y * gain_x

    def downsample_frames(self) -> Tensor:
        """(count, y, x), in a reused buffer, and zero in the margin."""
        if self._cropped:
            frames, between = self._frames.flatten(1), self._between.flatten(1)
            for samples, pixels, weights in self._down:
                torch.mm(weights, frames[pixels], out=between[samples])
            between, images = self._between.flatten(0, 1), self._images.flatten(0, 1)
            for samples, pixels, weights in self._across:
                torch.mm(between[:, pixels], weights.T, out=images[:, samples])
        return self._images.transpose(0, 1)


def locate_samples(samples: int, domain: int, corner: int, length: int) -> tuple[Tensor, Tensor]:
    """Along one axis: each sample's position in pixels of the data, and whether it lies on them."""
    positions = torch.arange(samples, dtype=torch.float64) * domain / samples - corner
    return positions, (positions > -0.25) & (positions < length - 0.75)


@lru_cache(maxsize=32)
def _build_filter(
    samples: int,
    domain: int,
    corner: int,
    length: int,
    device: torch.device,
    settings: DownsamplingSettings,
) -> tuple[list[Block], float]:
    """The least-squares interpolator for a frame's spectrum, and its gain on white noise."""
    positions, inside = (v.numpy() for v in locate_samples(samples, domain, corner, length))
    taps = min(length, 2 * math.ceil(settings.radius_samples * domain / samples))
    first = np.clip(np.floor(positions).astype(int) - taps // 2 + 1, 0, length - taps)
    pixels = first[:, None] + np.arange(taps)

    def compute_correlation(distances: Floats) -> Floats:
        """Of an intensity, whose power spectrum falls linearly to zero at the Nyquist frequency."""
        return np.square(np.sinc(distances * samples / domain / 2))

    covariance = compute_correlation(pixels[0, :, None] - pixels[0])
    covariance += settings.noise_to_signal * np.eye(taps)
    weights = np.linalg.solve(covariance, compute_correlation(pixels - positions[:, None]).T).T
    weights += (1 - weights.sum(1, keepdims=True)) / taps
    whole = np.zeros((len(positions), length), np.float32)
    np.put_along_axis(whole, pixels, weights, axis=1)

    blocks, (start, stop) = [], (inside.argmax(), inside.argmax() + inside.sum())
    for top in range(start, stop, BLOCK_SAMPLES):
        block = slice(top, min(top + BLOCK_SAMPLES, stop))
        used = slice(first[top], first[block.stop - 1] + taps)
        blocks.append((block, used, torch.tensor(whole[block, used], device=device)))
    return blocks, math.sqrt(np.mean(np.sum(weights[inside] ** 2, axis=1)))
