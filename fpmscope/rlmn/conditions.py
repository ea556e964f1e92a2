"""The network's conditioning inputs: noise, aperture and solver convergence."""

import numpy as np
import torch
from torch import Tensor

from fpmscope.optics.geometry import Floats

RING_COUNT = 6
CONDITION_COUNT = RING_COUNT + 5
NOISE_RANGE = (1e-6, 3e-2)
"""The range in training. Conditions are clamped to it."""


def compute_conditions(
    noise: Tensor, sines: Floats, na: float, sampling: float, converged: bool
) -> Tensor:
    """(tile, CONDITION_COUNT), each of the order of 1.

    `noise` is (tile, LED), as a fraction of the image's mean intensity, and `sines` is (LED, 2).
    `sampling` is 1 if the frames' intensity is fully sampled, and less for coarser cameras.
    """
    radii = np.linalg.norm(sines, axis=1) / na
    max_radius, half_side = max(radii.max(), 1), max(np.abs(sines).max() / na, 1)
    ring_distance = radii[:, None] / max_radius * (RING_COUNT - 1) - np.arange(RING_COUNT)
    ring_weights = noise.new_tensor(-4 * ring_distance**2).softmax(0)
    ring_noise = (noise / sampling).clamp(*NOISE_RANGE).log10() @ ring_weights
    rig_conditions = [
        np.log(min(half_side, 8) / 2.5),
        4 * (max_radius / half_side - 1.2),
        np.clip(np.log(len(sines) / half_side**2 / 20), -1.5, 1.5),  # LED density
        2 * (1 - max(sampling, 0.4)),
        float(converged),
    ]
    shared = noise.new_tensor(rig_conditions).expand(len(noise), -1)
    return torch.hstack([(ring_noise + 3.5) / 1.5, shared])
