"""A living culture: transparent cells of known dry mass that move, grow and divide."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fpmscope.devices.mock.samples.drawing import SampleGrid, SpriteBatch, sample_sites
from fpmscope.optics.forward import compute_phasor

DOUBLING_TIME_H = 20.0
REFRACTION_INCREMENT_UM3_PER_PG = 0.18
TIME_STEP_S = 10.0  # a cell moves less than 0.05 µm in one step
DIVISION_COUNT = 2  # a colony of four cells fills its space, and then stops growing

_SPACING_UM, _MAX_RADIUS_UM, _COLONY_RADIUS_UM = 76.0, 21.0, 50.0
_LOBE_HEIGHT = 0.07  # of the radius
# Mass fraction, radius, and axial and lateral position, in cell radii: nucleus and granules.
_ORGANELLES = (
    (0.05, 0.45, 0.05, 0.0), (0.002, 0.11, 0.5, 0.3), (0.002, 0.11, -0.55, 0.2),
    (0.002, 0.11, -0.1, -0.6), (0.002, 0.11, 0.15, 0.1),
)  # fmt: skip


class CultureCells(NamedTuple):
    """One entry per cell, in the coordinates of the slide."""

    y_um: Tensor
    x_um: Tensor
    dry_mass_pg: Tensor
    angle_rad: Tensor


def list_cells(grid: SampleGrid, time_s: float, seed: int = 0) -> CultureCells:
    """The cells on `grid` and around it. Each colony descends from one cell at time 0."""
    y, x, uniforms = sample_sites(grid, seed, "culture", _SPACING_UM, _COLONY_RADIUS_UM, 0.12)
    # The second axis has one entry for each of a colony's final cells.
    age, size, heading, *waves = uniforms.T[..., None]
    time_h, index = time_s / 3600, torch.arange(2**DIVISION_COUNT)
    cycles = (age + time_h / DOUBLING_TIME_H).clamp(0, DIVISION_COUNT + 0.6)
    generation = cycles.floor()
    y, x = (
        start[:, None] + 7 * torch.sin(math.tau * (time_h / (6 + 4 * period) + phase))
        for start, period, phase in ((y, *waves[:2]), (x, *waves[2:4]))
    )
    position = torch.complex(x, y)
    for division in range(DIVISION_COUNT):
        elapsed_h = (cycles - division - 1) * DOUBLING_TIME_H
        distance_um = (9 + 5 * elapsed_h.clamp(max=1)) * (elapsed_h >= 0)
        direction = compute_phasor(math.tau * (heading + division / 4))
        position = position + (1 - 2 * (index >> division & 1)) * distance_um * direction
    mass_pg = (150 + 70 * size) * torch.exp2(cycles - generation)
    angle_rad = math.tau * waves[4] + index + 0.2 * time_h
    values = position.imag, position.real, mass_pg.expand_as(angle_rad), angle_rad
    return CultureCells(*(value[index < 2**generation] for value in values))


@dataclass(frozen=True)
class CultureRenderer:
    time_s: float = 0.0

    def __call__(self, grid: SampleGrid, wavelength_um: float, seed: int = 0) -> Tensor:
        cells = list_cells(grid, self.time_s, seed)
        sprites = SpriteBatch(grid, cells.y_um, cells.x_um, cells.angle_rad, _MAX_RADIUS_UM)
        mass_pg = cells.dry_mass_pg[:, None, None]
        radius_um = 13 * (mass_pg / 300) ** (1 / 3)
        # The stretch preserves area, and each profile integrates to 1 over the cell.
        axial, lateral = sprites.axial_um / (1.1 * radius_um), sprites.lateral_um * 1.1 / radius_um
        outline = 1 + _LOBE_HEIGHT * torch.cos(3 * torch.atan2(lateral, axial))
        density = _compute_dome(axial / outline, lateral / outline) / (1 + _LOBE_HEIGHT**2 / 2)
        density *= 1 - sum(fraction for fraction, *_ in _ORGANELLES)
        for fraction, size, along, across in _ORGANELLES:
            dome = _compute_dome((axial - along) / size, (lateral - across) / size)
            density += fraction / size**2 * dome
        path_um = REFRACTION_INCREMENT_UM3_PER_PG * mass_pg / radius_um**2 * density
        return compute_phasor(math.tau / wavelength_um * sprites.paint(path_um, "sum"))


def _compute_dome(axial: Tensor, lateral: Tensor) -> Tensor:
    """A paraboloid of unit radius and unit volume."""
    return (1 - axial**2 - lateral**2).clamp_(min=0) * (2 / math.pi)
