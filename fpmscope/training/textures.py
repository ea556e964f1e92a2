"""Random square images on [0, 1], which become a slide's amplitude or phase."""

import math

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageDraw
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from fpmscope.training.images import ImageSet, draw_image

OVERSAMPLING = 3
GRAIN_PROBABILITY = 0.75
"""Real samples have faint, fine texture. A network trained without it removes it as noise."""


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def generate_texture(rng: Generator, side: int, images: ImageSet) -> Tensor:
    if images and rng.random() < 0.5:
        values = _normalise_range(_sample_crop(draw_image(images, rng), rng, side))
    else:
        generators = (generate_leaves, generate_clouds, generate_specks, generate_bars)
        values = generators[rng.choice(4, p=[0.55, 0.15, 0.15, 0.15])](rng, side)
        blur_px = max(0, rng.uniform(-0.5, 1.8))
        values = torch.from_numpy(ndimage.gaussian_filter(values.numpy(), blur_px))
    if rng.random() < GRAIN_PROBABILITY:
        patches = torch.sigmoid(generate_fractal(rng, side, 2.5) * rng.uniform(0, 3) + 1)
        grain = generate_fractal(rng, side, rng.uniform(0.5, 1.4))
        values = (values + grain * sample_log_uniform(rng, 0.02, 0.15) * patches).clamp(0, 1)
    return 1 - values if rng.random() < 0.35 else values


def _sample_crop(image: Tensor, rng: Generator, side: int) -> Tensor:
    """A rotated and scaled crop, with reflection at the borders."""
    angle, span = rng.uniform(0, math.tau), side / sample_log_uniform(rng, 0.6, 2.5)
    cosine, sine = math.cos(angle), math.sin(angle)
    linear = np.array([[cosine, -sine], [sine, cosine]]) * span / np.array(image.shape)[::-1, None]
    matrix = torch.tensor(np.hstack([linear, rng.uniform(-0.7, 0.7, (2, 1))])).float()
    grid = functional.affine_grid(matrix[None], [1, 1, side, side], align_corners=False)
    return functional.grid_sample(image[None, None], grid, "bicubic", "reflection", False)[0, 0]


def _normalise_range(values: Tensor) -> Tensor:
    low, high = values.aminmax()
    return (values - low) / (high - low).clamp(min=1e-12)


def generate_fractal(rng: Generator, side: int, slope: float) -> Tensor:
    """Noise of unit variance whose spectrum falls as frequency ** -slope; often anisotropic."""
    axis = torch.fft.fftfreq(side)
    frequency = torch.complex(axis[:, None], axis) * complex(np.exp(1j * rng.uniform(0, math.pi)))
    radius = torch.hypot(frequency.real * max(1, rng.uniform(-2, 4)), frequency.imag)
    white = torch.from_numpy(rng.standard_normal((side, side), np.float32))
    knee = sample_log_uniform(rng, 0.003, 0.05)
    values: Tensor = torch.fft.ifft2(torch.fft.fft2(white) * (radius + knee) ** -slope).real
    return (values - values.mean()) / values.std()


def generate_clouds(rng: Generator, side: int) -> Tensor:
    """Fractal noise, from smooth to nearly thresholded."""
    noise = generate_fractal(rng, side, rng.uniform(1.2, 3))
    return _normalise_range(torch.tanh(noise * sample_log_uniform(rng, 0.2, 8)))


def generate_leaves(rng: Generator, side: int) -> Tensor:
    """Textured shapes of all sizes that occlude each other: the dead leaves model."""
    count = round(sample_log_uniform(rng, 20, 1500))
    grey, rough, shaded = _draw_shapes(rng, side, count, sample_log_uniform(rng, 2, 14), side / 2)
    noise = generate_fractal(rng, side, rng.uniform(0.5, 1.6))
    texture = noise * sample_log_uniform(rng, 0.01, 0.2) * rough**2
    shading = generate_fractal(rng, side, 2.5) * rng.uniform(0, 0.25) * (shaded - 0.3)
    return _normalise_range(grey + texture + shading)


def generate_specks(rng: Generator, side: int) -> Tensor:
    """Beads, dust and fibres on a clear slide."""
    count, min_px = round(sample_log_uniform(rng, 3, 600)), sample_log_uniform(rng, 0.7, 6)
    return _draw_shapes(rng, side, count, min_px, 5 * min_px, background=255)[0]


def _draw_shapes(
    rng: Generator, side: int, count: int, min_px: float, max_px: float, background: int = 128
) -> Tensor:
    """Three planes, in each of which every shape has a random value."""
    canvas = Image.new("RGB", (side * OVERSAMPLING,) * 2, (background,) * 3)
    pen, kinds = ImageDraw.Draw(canvas), rng.dirichlet([1, 1, 0.5])
    radii = np.minimum(min_px * (1 + rng.pareto(1.1, count)), max_px)
    for radius in OVERSAMPLING * np.sort(radii)[::-1]:
        centre = complex(*rng.uniform(0, canvas.width, 2))
        rotation, kind = np.exp(1j * rng.uniform(0, math.tau)), rng.choice(3, p=kinds)
        colour = tuple(rng.integers(256, size=3).tolist())
        if kind == 2:
            along = np.linspace(-1, 1, 12)
            points = centre + 4 * radius * rotation * (along + 1j * rng.normal(0, 0.2) * along**2)
            width = round(OVERSAMPLING * sample_log_uniform(rng, 0.7, 6))
            pen.line(points.view(float).tolist(), colour, width)
        else:
            ring = np.exp(1j * np.linspace(0, math.tau, 40 if kind == 0 else rng.integers(4, 7)))
            points = centre + radius * rotation * (ring.real + 1j * rng.uniform(0.4, 1) * ring.imag)
            pen.polygon(points.view(float).tolist(), colour)
    return torch.from_numpy(np.array(canvas.reduce(OVERSAMPLING))).movedim(2, 0) / 255


def generate_bars(rng: Generator, side: int) -> Tensor:
    """Groups of dark bars, from coarse ones to some that are too fine to resolve."""
    canvas = Image.new("L", (side * OVERSAMPLING,) * 2, 255)
    pen, tilt = ImageDraw.Draw(canvas), rng.choice([0, 0.02, 1]) * rng.normal()
    for _ in range(round(sample_log_uniform(rng, 8, 70))):
        corner = complex(*rng.uniform(0, canvas.width, 2))
        rotation = np.exp(1j * tilt) * 1j ** rng.integers(2)
        period, length = OVERSAMPLING * sample_log_uniform(rng, 2.5, 30), rng.uniform(30, 250)
        outline = np.array([0, period / 2, period / 2 + 1j * length, 1j * length])
        for bar in range(rng.choice([1, 2, 3, 3, 5, 10])):
            pen.polygon((corner + rotation * (outline + bar * period)).view(float).tolist(), 0)
    return torch.from_numpy(np.array(canvas.reduce(OVERSAMPLING))) / 255
