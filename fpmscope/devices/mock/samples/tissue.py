"""A section through glands and fibrous stroma, stained with haematoxylin and eosin."""

import math

import numpy as np
import torch
from torch import Tensor

from fpmscope.devices.mock.samples import drawing
from fpmscope.devices.mock.samples.drawing import RandomField, SampleGrid, SpriteBatch, apply_ramp
from fpmscope.optics.forward import compute_phasor

# Absorbance of a unit of each stain.
_WAVELENGTHS_UM = (0.40, 0.47, 0.532, 0.63, 0.75)
_HAEMATOXYLIN = (0.30, 0.42, 0.88, 0.66, 0.15)
_EOSIN = (0.15, 0.44, 0.90, 0.07, 0.02)

_GLAND_LEVEL = 0.25
_WALL_UM = 23.0
_NUCLEUS_RADIUS_UM = 6.0


def render_tissue(grid: SampleGrid, wavelength_um: float, seed: int = 0) -> Tensor:
    glands = RandomField(seed, "glands", 165.0)
    y, x = grid.axes
    height, *slopes = (glands.evaluate_grid(grid, axis) for axis in (None, 0, 1))
    texture = drawing.sample_texture(seed, y * 2.3, x * 2.3)
    patches = RandomField(seed, "patches", 420.0).evaluate_grid(grid)
    ripple = RandomField(seed, "ripple", 26.0).evaluate_grid(grid)
    depth_um = _estimate_depth_um(height, *slopes) + 0.7 * ripple

    gland = apply_ramp(depth_um, 1.0)
    lumen = apply_ramp(depth_um - _WALL_UM + 0.5 * texture + ripple, 1.0)
    # Collagen runs along the glands' outlines, and shrinkage opens clefts between its bundles.
    along = 5 * RandomField(seed, "fibres", 170.0).evaluate_grid(grid) + 0.07 * (x + y)
    fibres = drawing.sample_texture(seed, 62 * height + 1.6 * ripple + 9 * patches, along)
    clefts = apply_ramp(1.15 + 0.25 * patches + fibres + 0.25 * texture + 0.25 * ripple, 0.7)
    stroma = (1 - gland) * clefts * (0.80 + 0.20 * fibres + 0.06 * texture + 0.08 * patches)
    vacuoles = apply_ramp(1.7 - drawing.sample_texture(seed, x * 0.8, y * 0.8), 0.7)
    cytoplasm = (gland - lumen).clamp_(min=0) * (0.35 + 0.65 * vacuoles) * (1 + 0.17 * texture)
    debris = lumen * apply_ramp(texture + 0.5 * ripple + 0.4 * patches - 1.5, 1.2)

    nuclei = _render_nuclei(grid, glands, seed)
    outside = 1 - apply_ramp(nuclei - 0.2, 0.4) * 0.65  # nuclei displace the other components
    chromatin = nuclei * (1 + 0.24 * texture)
    haematoxylin = (0.07 * stroma + 0.42 * cytoplasm + 0.15 * debris) * outside + 1.5 * chromatin
    eosin = (1.05 * stroma + 0.52 * cytoplasm + 0.35 * debris) * outside + 0.2 * chromatin

    absorbance = haematoxylin * float(np.interp(wavelength_um, _WAVELENGTHS_UM, _HAEMATOXYLIN))
    absorbance += eosin * float(np.interp(wavelength_um, _WAVELENGTHS_UM, _EOSIN))
    phase = math.tau / wavelength_um * (0.045 * eosin + 0.050 * haematoxylin)
    return torch.exp(-0.5 * absorbance.clamp_(min=0)) * compute_phasor(phase)


def _estimate_depth_um(height: Tensor, slope_y: Tensor, slope_x: Tensor) -> Tensor:
    """The approximate signed distance to a gland's boundary; negative in the stroma."""
    return (height - _GLAND_LEVEL) * torch.rsqrt(0.4 * (slope_y**2 + slope_x**2) + 0.028**2)


def _render_nuclei(grid: SampleGrid, glands: RandomField, seed: int) -> Tensor:
    """Oval nuclei normal to a gland's wall; fibroblasts and lymphocytes in the stroma."""
    y, x, uniforms = drawing.sample_sites(grid, seed, "nuclei", 7.4, _NUCLEUS_RADIUS_UM)
    height, slope_y, slope_x = glands.evaluate_points(y, x)
    depth_um = _estimate_depth_um(height, slope_y, slope_x)
    inflamed = RandomField(seed, "lymphocytes", 330.0).evaluate_points(y, x)[0]
    epithelial = (depth_um > 2.5) & (depth_um < _WALL_UM - 4 - 9 * uniforms[:, 0])
    fibroblast = (depth_um < -2) & (uniforms[:, 0] < 0.075)
    lymphocyte = (depth_um < -3) & (uniforms[:, 0] > 0.985 - 0.3 * (inflamed - 0.6).clamp(min=0))
    selected = epithelial | fibroblast | lymphocyte
    kind = (fibroblast.long() + 2 * lymphocyte.long()).clamp(max=2)[selected]
    uniforms = uniforms[selected]

    # Half length and half width in micrometres, density, and rotation from the glands' gradient.
    kinds = torch.tensor([[4.1, 2.9, 0.66, 0], [4.7, 1.4, 0.85, math.pi / 2], [2.5, 2.3, 1.25, 0]])
    length, width, density = (kinds[kind, :3] * (0.78 + 0.42 * uniforms[:, 1:4])).T[..., None, None]
    angle = torch.atan2(slope_y, slope_x)[selected] + kinds[kind, 3] + 0.7 * (uniforms[:, 4] - 0.5)
    sprites = SpriteBatch(grid, y[selected], x[selected], angle, _NUCLEUS_RADIUS_UM)
    bend, spot_axial, spot_lateral = (uniforms[:, 5:8] - 0.5).T[..., None, None]
    axial = sprites.axial_um / length
    lateral = sprites.lateral_um / width * (1 + 0.4 * spot_axial * axial) + 0.6 * bend * axial**2
    radius_squared = axial**2 + lateral**2
    nucleolus = (0.1 - (axial - spot_axial) ** 2 - (lateral - spot_lateral) ** 2).clamp_(min=0)
    profile = 0.8 + 0.45 * radius_squared + 7 * nucleolus
    return sprites.paint(apply_ramp(1 - radius_squared, 0.35) * density * profile)
