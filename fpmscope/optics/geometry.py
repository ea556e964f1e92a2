"""Illumination geometry.

Arrays are (y, x). An LED is at (x, y, z) mm from the sample at the centre of the frame, with x
along columns, y along rows and z its positive distance. Light from +x travels towards -x.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Field = NDArray[np.complex64]

PLANE_WAVE_HEIGHT_MM = 1e9


def compute_sines(led_xyz_mm: ArrayLike, at_um: ArrayLike = (0.0, 0.0)) -> Floats:
    """(..., N, 2) illumination sines (y, x) at points (..., 2) that lie (y, x) from the centre."""
    leds = np.asarray(led_xyz_mm, float)
    across = np.asarray(at_um, float)[..., None, :] / 1e3 - leds[:, 1::-1]
    distance = np.sqrt(np.sum(across**2, axis=-1) + leds[:, 2] ** 2)
    return np.asarray(across / distance[..., None])


def locate_plane_wave_leds(illumination_na: Floats) -> Floats:
    """LEDs so far away that they give plane waves of these (y, x) sines."""
    cosine = np.sqrt(1 - np.sum(illumination_na**2, axis=1, keepdims=True))
    across = -illumination_na[:, ::-1] / cosine
    return np.asarray(PLANE_WAVE_HEIGHT_MM * np.hstack([across, np.ones_like(cosine)]))


def compute_falloff(illumination_na: Floats) -> Floats:
    """The cos^4 dimming of Lambertian LEDs on a flat board."""
    return np.asarray((1 - np.sum(illumination_na**2, axis=-1)) ** 2)
