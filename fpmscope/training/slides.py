"""Random samples of each kind in the training distribution."""

from numpy.random import Generator
from torch import Tensor

from fpmscope.devices.mock import samples
from fpmscope.optics.forward import compute_phasor
from fpmscope.training.images import ImageSet
from fpmscope.training.textures import (
    generate_bars,
    generate_fractal,
    generate_texture,
    sample_log_uniform,
)

PROBABILITIES = {
    "uncorrelated": 0.40,
    "correlated": 0.17,
    "absorbing": 0.07,
    "transparent": 0.13,
    "bars": 0.05,
    "tissue": 0.05,
    "cells": 0.06,
    "usaf": 0.04,
    "blank": 0.03,
}


def draw_slide(rng: Generator, side: int, images: ImageSet) -> Tensor:
    """A complex transmission, with about three pixels per finest resolved period."""
    kind = str(rng.choice(list(PROBABILITIES), p=list(PROBABILITIES.values())))
    if draw := samples.SAMPLES.get(kind):
        view = samples.SampleGrid.create_centred((side, side), sample_log_uniform(rng, 0.15, 0.9))
        return draw(view, rng.uniform(0.45, 0.65), int(rng.integers(2**31)))

    min_amplitude = sample_log_uniform(rng, 0.05, 0.8)
    phase_rad = sample_log_uniform(rng, 0.3, 2.5)
    texture = generate_bars(rng, side) if kind == "bars" else generate_texture(rng, side, images)
    phase_map = generate_texture(rng, side, images) if kind == "uncorrelated" else texture
    if kind == "transparent":
        min_amplitude = min(1, rng.uniform(0.85, 1.15))
    if kind in ("absorbing", "bars"):
        phase_rad = 0
    low_frequency_phase = generate_fractal(rng, side, 4) * rng.uniform(0, 1) * (rng.random() < 0.25)
    amplitude = min_amplitude + (1 - min_amplitude) * texture
    return amplitude * compute_phasor(phase_rad * phase_map + low_frequency_phase)
