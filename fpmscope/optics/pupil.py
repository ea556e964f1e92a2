"""The objective's coherent transfer function."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fpmscope.optics.zernike import DEFOCUS, evaluate_mode

EDGE_WIDTH = 0.01
"""In pupil radii. An LED has a finite size, which blurs the aperture's edge."""
MAX_EDGE_EXPONENT = 14
"""Limits the attenuation outside the aperture: denormal numbers are very slow on CPUs."""


@dataclass(frozen=True)
class Pupil:
    na: float
    wavelength_um: float
    zernike_rad: tuple[float, ...] = ()  # Noll weights from defocus up
    defocus_um: float = 0.0  # on top of the Zernike terms, and exact at any aperture
    edge_width: float = EDGE_WIDTH

    def values(self, sine_y: Tensor, sine_x: Tensor) -> Tensor:
        """The complex pupil at directions whose sines broadcast against each other."""
        squared = sine_y**2 + sine_x**2
        phase = self.defocus_um * compute_defocus_phase(squared, self.wavelength_um)
        for index, weight in enumerate(self.zernike_rad, DEFOCUS):
            phase = phase + weight * evaluate_mode(index, sine_y / self.na, sine_x / self.na)
        return torch.polar(compute_aperture(squared.sqrt() / self.na, self.edge_width), phase)


def compute_aperture(radius: Tensor, width: Tensor | float = EDGE_WIDTH) -> Tensor:
    """1 inside the pupil and 0 outside; `radius` is in pupil radii."""
    return torch.sigmoid(((1 - radius) * (2 / width)).clamp(min=-MAX_EDGE_EXPONENT))


def compute_defocus_phase(sine_squared: Tensor, wavelength_um: float) -> Tensor:
    """Phase per micrometre of defocus, in a form that keeps its precision at small angles."""
    cosine = torch.sqrt((1 - sine_squared).clamp(min=0))
    return -2 * math.pi / wavelength_um * sine_squared / (1 + cosine)


def compute_defocus_rad_per_um(na: float, wavelength_um: float) -> float:
    """The Zernike defocus weight that one micrometre of defocus gives."""
    squared = (torch.arange(512, dtype=torch.float64) + 0.5) / 512  # rings of equal area
    phase = compute_defocus_phase(squared * na**2, wavelength_um)
    return float(torch.mean(phase * math.sqrt(3) * (2 * squared - 1)))
