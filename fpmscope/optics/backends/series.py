"""Taylor series for Numba loops, in which a call of exp, sin or cos would prevent vectorisation."""

import math

import numpy as np

from fpmscope.optics.backends.kernels import compile_kernel
from fpmscope.optics.pupil import MAX_EDGE_EXPONENT

_EXP = tuple(np.float32(1 / math.factorial(n)) for n in range(6, -1, -1))
_SIN = tuple(np.float32((-1) ** n / math.factorial(2 * n + 1)) for n in range(4, -1, -1))
_COS = tuple(np.float32((-1) ** n / math.factorial(2 * n)) for n in range(5, -1, -1))


@compile_kernel
def _sum_series(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    total = np.float32(0)
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@compile_kernel
def compute_aperture(radius: np.float32, steepness: np.float32) -> np.float32:
    """`pupil.compute_aperture` for the width 2 / `steepness`."""
    one, limit = np.float32(1), np.float32(MAX_EDGE_EXPONENT)
    power = _sum_series(_EXP, min(max((radius - one) * steepness, -limit), limit) / np.float32(16))
    for _ in range(4):
        power *= power
    return one / (one + power)


@compile_kernel
def compute_phasor(phase: np.float32) -> tuple[np.float32, np.float32]:
    """The cosine and the sine."""
    half, period = phase / np.float32(2), np.float32(np.pi)
    half -= period * np.floor(half / period + np.float32(0.5))
    sin, cos = _sum_series(_SIN, half * half) * half, _sum_series(_COS, half * half)
    return cos * cos - sin * sin, sin * cos + sin * cos
