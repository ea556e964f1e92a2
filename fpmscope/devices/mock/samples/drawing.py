"""Random fields, textures and sprites that can be evaluated at any sample position."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

_TEXTURE_SIDE = 512
_SITE_PERIOD = (127, 131)
_WAVE_COUNT = 24
_WAVE_WEIGHT = torch.full((_WAVE_COUNT,), math.sqrt(2 / _WAVE_COUNT))


@dataclass(frozen=True)
class SampleGrid:
    """A grid of points on the slide, whose origin lies on the optical axis."""

    corner_um: tuple[float, float]  # (y, x) of the first point
    shape: tuple[int, int]
    pixel_um: float

    @classmethod
    def create_centred(cls, shape: tuple[int, int], pixel_um: float) -> Self:
        top, left = (-(count - 1) / 2 * pixel_um for count in shape)
        return cls((top, left), shape, pixel_um)

    @property
    def axes(self) -> tuple[Tensor, Tensor]:
        """y and x in micrometres, ready to broadcast."""
        y, x = (torch.arange(count) * self.pixel_um for count in self.shape)
        return self.corner_um[0] + y[:, None], self.corner_um[1] + x[None, :]


def _create_rng(seed: int, stream: str) -> np.random.Generator:
    return np.random.default_rng([seed, *stream.encode()])


class RandomField:
    """A smooth field of unit variance: a sum of plane waves with periods near `length_um`."""

    def __init__(self, seed: int, stream: str, length_um: float) -> None:
        rng = _create_rng(seed, stream)
        angle = (np.arange(_WAVE_COUNT) + rng.random(_WAVE_COUNT)) * math.pi / _WAVE_COUNT
        k = math.tau / length_um * np.exp(rng.normal(0, 0.35, _WAVE_COUNT))
        waves = [k * np.sin(angle), k * np.cos(angle), rng.uniform(0, math.tau, _WAVE_COUNT)]
        self._k_y, self._k_x, self._phase = torch.tensor(np.array(waves)).float()

    def evaluate_grid(self, grid: SampleGrid, derivative_axis: int | None = None) -> Tensor:
        """The value, or its derivative along y (0) or x (1)."""
        (y, x), weight, phase = grid.axes, _WAVE_WEIGHT, self._phase
        if derivative_axis is not None:
            weight, phase = weight * (self._k_y, self._k_x)[derivative_axis], phase + math.pi / 2
        phase_y, phase_x = y * self._k_y + phase, self._k_x[:, None] * x
        rows = torch.hstack([torch.cos(phase_y) * weight, -torch.sin(phase_y) * weight])
        return rows @ torch.vstack([torch.cos(phase_x), torch.sin(phase_x)])

    def evaluate_points(self, y: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The value and its derivatives along y and x at scattered points."""
        angle = y[..., None] * self._k_y + x[..., None] * self._k_x + self._phase
        derivative = -torch.sin(angle) * _WAVE_WEIGHT
        return torch.cos(angle) @ _WAVE_WEIGHT, derivative @ self._k_y, derivative @ self._k_x


@lru_cache(maxsize=8)
def _generate_texture(seed: int) -> Tensor:
    white_noise = _create_rng(seed, "texture").standard_normal((_TEXTURE_SIDE,) * 2, np.float32)
    frequency = np.hypot(np.fft.fftfreq(_TEXTURE_SIDE)[:, None], np.fft.rfftfreq(_TEXTURE_SIDE))
    gain = np.exp(-((frequency / 0.33) ** 2)) / np.hypot(frequency, 0.05) ** 0.8
    texture = np.fft.irfft2(np.fft.rfft2(white_noise) * gain)
    wrapped = np.pad(texture / texture.std(), (0, 1), "wrap")
    return torch.tensor(wrapped, dtype=torch.float32)[None, None]


def sample_texture(seed: int, y: Tensor, x: Tensor) -> Tensor:
    """Band-limited noise of unit variance, with features of 3 to 20 coordinate units."""
    y, x = (axis * (2 / _TEXTURE_SIDE) % 2 - 1 for axis in (y, x))
    coordinates = torch.view_as_real(torch.complex(x, y))
    return grid_sample(_generate_texture(seed), coordinates[None], align_corners=True)[0, 0]


@lru_cache(maxsize=16)
def _generate_site_table(seed: int, stream: str) -> Tensor:
    return torch.from_numpy(_create_rng(seed, stream).random((*_SITE_PERIOD, 12), np.float32))


def sample_sites(
    grid: SampleGrid,
    seed: int,
    stream: str,
    spacing_um: float,
    radius_um: float,
    jitter: float = 0.6,
) -> tuple[Tensor, Tensor, Tensor]:
    """Jittered lattice points within `radius_um` of `grid`: y, x and ten uniform variates each.

    `jitter` is a fraction of `spacing_um`.
    """
    rows, columns = (
        torch.arange(
            math.floor((start - radius_um) / spacing_um) - 1,
            math.ceil((start + count * grid.pixel_um + radius_um) / spacing_um) + 1,
        )
        for start, count in zip(grid.corner_um, grid.shape, strict=True)
    )
    row, column = torch.cartesian_prod(rows, columns).T
    uniforms = _generate_site_table(seed, stream)[row % _SITE_PERIOD[0], column % _SITE_PERIOD[1]]
    y = (row + jitter * (uniforms[:, 0] - 0.5)) * spacing_um
    x = (column + row % 2 / 2 + jitter * (uniforms[:, 1] - 0.5)) * spacing_um
    return y, x, uniforms[:, 2:]


class SpriteBatch:
    """Small square images around points, to be composited onto a grid."""

    def __init__(self, grid: SampleGrid, y: Tensor, x: Tensor, angle: Tensor, radius_um: float):
        radius_px = math.ceil(radius_um / grid.pixel_um)
        steps = torch.arange(-radius_px, radius_px + 1)
        (top, left), (height, width) = grid.corner_um, grid.shape
        rows = torch.round((y - top) / grid.pixel_um).long()[:, None, None] + steps[:, None]
        columns = torch.round((x - left) / grid.pixel_um).long()[:, None, None] + steps
        # Pixels outside the grid map to a one-pixel border, which `paint` crops.
        self._indices = (rows.clamp(-1, height) + 1) * (width + 2) + columns.clamp(-1, width) + 1
        self._shape = (height + 2, width + 2)
        offset_y = rows * grid.pixel_um + (top - y)[:, None, None]
        offset_x = columns * grid.pixel_um + (left - x)[:, None, None]
        sine, cosine = torch.sin(angle)[:, None, None], torch.cos(angle)[:, None, None]
        self.axial_um = offset_x * cosine + offset_y * sine
        self.lateral_um = offset_y * cosine - offset_x * sine

    def paint(self, values: Tensor, reduction: str = "amax") -> Tensor:
        """Composite the (sprite, side, side) `values`, with `reduction` where sprites overlap."""
        canvas = torch.zeros(self._shape)
        canvas.view(-1).scatter_reduce_(0, self._indices.ravel(), values.ravel(), reduction)
        return canvas[1:-1, 1:-1]


def apply_ramp(value: Tensor, width: float) -> Tensor:
    """A step from 0 to 1 at `value` = 0, with a linear transition of `width`."""
    return (value / width).add_(0.5).clamp_(0, 1)
