"""Zernike modes in Noll's order and normalisation: a weight is that mode's RMS phase in radians.

Even indices go with the cosine, and the angle runs from +x towards +y.
"""

import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

DEFOCUS = 4
"""The first index that is an aberration; piston and tilts only shift the image."""

NAMES = {
    4: "defocus",
    5: "oblique astigmatism",
    6: "vertical astigmatism",
    7: "vertical coma",
    8: "horizontal coma",
    9: "vertical trefoil",
    10: "oblique trefoil",
    11: "spherical",
    12: "vertical secondary astigmatism",
    13: "oblique secondary astigmatism",
    14: "vertical quadrafoil",
    15: "oblique quadrafoil",
}


def compute_orders(index: int) -> tuple[int, int]:
    """The radial order n and the signed azimuthal order m (negative: sine) of a Noll index."""
    n = (math.isqrt(8 * index - 7) - 1) // 2
    rank = index - n * (n + 1) // 2 - 1
    m = n % 2 + 2 * ((rank + 1 - n % 2) // 2)
    return n, m if index % 2 == 0 else -m


def evaluate_mode[Points: ("Tensor", "NDArray[Any]")](index: int, y: Points, x: Points) -> Points:
    """One mode at points measured in pupil radii, in torch or in NumPy."""
    n, signed = compute_orders(index)
    m = abs(signed)
    squared = y * y + x * x
    radial = 0 * squared
    for s in range((n - m) // 2 + 1):
        weight = (-1) ** s * math.comb(n - s, s) * math.comb(n - 2 * s, (n - m) // 2 - s)
        radial = radial * squared + weight
    value: Points = math.sqrt(n + 1) * radial
    if m:
        point: Any = x + 1j * y
        angular = math.prod([point] * (m - 1), start=point)
        value = value * math.sqrt(2) * (angular.real if signed > 0 else angular.imag)
    return value
