"""A fixed pattern that grows with the exposure: stray light, and the sensor's dark current."""

import math

from scipy import special
from torch import Tensor
from torch.nn.functional import avg_pool2d

BLOCK_PX = 3


def estimate_stray_light(rates: Tensor, noise: float) -> tuple[Tensor, Tensor]:
    """Split the mean of faint dark-field frames into the fixed pattern and the sample's light.

    `rates` and their `noise` are per unit exposure. The sample's light is speckle that differs
    between LEDs, so at each pixel some frame has almost none of it.
    """
    mean = rates.mean(0)
    deviations = avg_pool2d(rates - mean, BLOCK_PX, 1, BLOCK_PX // 2, count_include_pad=False)
    # The expected minimum of as many normal samples.
    noise_minimum = special.ndtri(0.625 / (len(rates) + 0.25)) * noise / BLOCK_PX
    scattered = (deviations.amin(0).square() - math.pow(noise_minimum, 2)).clamp(min=0).sqrt()
    return mean - scattered, scattered
