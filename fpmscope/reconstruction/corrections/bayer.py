"""Raw frames of a colour camera, whose pixels respond unequally to one LED colour."""

from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor
from torch.nn import functional

from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.corrections.settings import CorrectionSettings

RADIUS_PX = 3
MIN_GAIN = 1e-3
NOISE_TO_SIGNAL = 1e-3  # of the strongest pixels


def estimate_bayer_gains(light: NDArray[Any], settings: CorrectionSettings) -> Floats | None:
    """From each pixel class's mean in a bright frame, less its background."""
    height, width = (side // 2 for side in light.shape)
    cells = light[: 2 * height, : 2 * width].reshape(height, 2, width, 2).transpose(0, 2, 1, 3)
    means = cells.mean((0, 1))
    if means.max() <= 0:
        return None
    gains = (means / means.max()).clip(MIN_GAIN)
    # A mosaic is the same everywhere, unlike a sample whose detail is aliased.
    lit = cells[cells.sum((2, 3)) >= np.median(cells.sum((2, 3)))].reshape(-1, 4)
    is_consistent = np.mean(lit[:, gains.argmin()] < lit[:, gains.argmax()]) > 0.9
    return gains if is_consistent and gains.min() < settings.max_bayer_ratio else None


def estimate_noise_factor(gains: Floats) -> float:
    """The noise after `interpolate_weak_pixels`, over the noise before it.

    Division amplifies the variance by 1 / gain for shot noise, and by its square for read noise.
    """
    return float((np.mean(gains**-1.5) * np.mean(gains)) ** -0.5)


def expand_gains(gains: Floats, corner_px: tuple[int, int], shape: tuple[int, ...]) -> Tensor:
    """The gain of each pixel of a tile of `shape`, whose first pixel is at `corner_px`."""
    rows, columns = ((corner_px[n] + np.arange(shape[n - 2])) % 2 for n in (0, 1))
    return torch.tensor(gains[np.ix_(rows, columns)], dtype=torch.float32)


def interpolate_weak_pixels(frames: Tensor, gains: Tensor, cutoff_per_px: float) -> Tensor:
    """`frames` have been divided by the pixels' `gains`, which amplified the weak pixels' noise."""
    kernels = _build_kernels(tuple(gains[:2, :2].flatten().tolist()), round(cutoff_per_px, 2))
    height, width = frames.shape[1:]
    padded = functional.pad(frames[:, None], (RADIUS_PX, RADIUS_PX + 1) * 2, mode="reflect")
    classes = functional.conv2d(padded, kernels.to(frames.device), stride=2)
    return functional.pixel_shuffle(classes, 2)[:, 0, :height, :width]


@lru_cache(maxsize=16)
def _build_kernels(gains: tuple[float, ...], cutoff_per_px: float) -> Tensor:
    """(4, 1, y, x): for each pixel class, the Wiener estimate of a band-limited intensity."""
    side = 2 * RADIUS_PX + 2
    y, x = np.indices((side, side)).reshape(2, -1)
    phase = 2 * np.pi * cutoff_per_px * np.hypot(y[:, None] - y, x[:, None] - x) + 1e-6
    covariance = (2 * special.j1(phase) / phase) ** 2
    relative_noise = np.reshape(gains, (2, 2))[(y - RADIUS_PX) % 2, (x - RADIUS_PX) % 2] ** -2.0
    noisy = covariance + np.diag(NOISE_TO_SIGNAL * (relative_noise - 0.99))
    centres = [(RADIUS_PX + dy) * side + RADIUS_PX + dx for dy, dx in product((0, 1), (0, 1))]
    weights, uniform = np.linalg.solve(noisy, covariance[:, centres]), np.linalg.inv(noisy).sum(1)
    weights += np.outer(uniform / uniform.sum(), 1 - weights.sum(0))
    return torch.tensor(weights.T.reshape(4, 1, side, side), dtype=torch.float32)
