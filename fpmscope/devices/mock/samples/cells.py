"""Live cells on a cover slip: a phase object with almost no absorption."""

import math

import torch
from torch import Tensor

from fpmscope.devices.mock.samples import drawing
from fpmscope.devices.mock.samples.drawing import RandomField, SampleGrid, SpriteBatch, apply_ramp
from fpmscope.optics.forward import compute_phasor

_CELL_RADIUS_UM = 38.0
_NUCLEUS_RADIUS_UM = 12.0


def render_cells(grid: SampleGrid, wavelength_um: float, seed: int = 0) -> Tensor:
    y, x, uniforms = drawing.sample_sites(grid, seed, "cells", 43.0, _CELL_RADIUS_UM)
    colonies = RandomField(seed, "colonies", 520.0).evaluate_points(y, x)[0]
    occupied, dividing = uniforms[:, 0] < 0.8 + 0.25 * colonies, uniforms[:, 2] < 0.05

    def create_sprites(mask: Tensor, radius_um: float) -> SpriteBatch:
        return SpriteBatch(grid, y[mask], x[mask], math.tau * uniforms[mask, 1], radius_um)

    adherent = occupied & ~dividing
    parameters = uniforms[adherent, 3:9].T[..., None, None]
    body = _render_bodies(create_sprites(adherent, _CELL_RADIUS_UM), parameters)
    nucleus, nucleoli = _render_nuclei(create_sprites(adherent, _NUCLEUS_RADIUS_UM), parameters)
    # A dividing cell detaches from the glass and becomes spherical.
    mitotic = create_sprites(occupied & dividing, _NUCLEUS_RADIUS_UM)
    dome = 1 - (mitotic.axial_um / 11) ** 2 - (mitotic.lateral_um / 10) ** 2
    mitotic_height = mitotic.paint(dome.clamp(min=0))

    y_um, x_um = grid.axes
    texture = drawing.sample_texture(seed, y_um * 2.0, x_um * 2.0)
    granules = apply_ramp(texture - 1.3, 1.0) * (1 - nucleus) * body.clamp(max=0.5)
    path_um = body * (0.095 + 0.006 * texture) + 0.06 * granules + 0.022 * nucleus + 0.04 * nucleoli
    path_um = torch.maximum(path_um, mitotic_height**0.8 * (0.26 + 0.008 * texture))
    return (1 - 0.08 * path_um) * compute_phasor(math.tau / wavelength_um * path_um)


def _render_bodies(sprites: SpriteBatch, parameters: Tensor) -> Tensor:
    """The thickness: about 1 at a cell's centre, with a thin, lobed periphery."""
    size, stretch, *lobe_phases = parameters
    axial = sprites.axial_um / (1 + 0.4 * stretch)
    lateral = sprites.lateral_um * (1 + 0.3 * stretch)
    radius_um, azimuth = torch.hypot(axial, lateral), torch.atan2(lateral, axial)
    outline_um = 13.5 + 4 * size
    harmonics = (3, 2.6), (4, 1.9), (7, 0.9), (11, 0.45)
    for (order, height_um), phase in zip(harmonics, lobe_phases, strict=True):
        outline_um = outline_um + height_um * torch.cos(order * azimuth + math.tau * phase)
    outline_um = outline_um + 0.12 * (outline_um - 17).clamp(min=0) ** 2
    inside_um = outline_um.clamp(max=_CELL_RADIUS_UM / 1.45) - radius_um
    dome = (0.7 + 0.4 * size) * torch.exp(-((radius_um / 11) ** 2))
    return sprites.paint(apply_ramp(inside_um, 0.8) * (0.2 + dome))


def _render_nuclei(sprites: SpriteBatch, parameters: Tensor) -> tuple[Tensor, Tensor]:
    """The masks of the nuclei and of their two nucleoli."""
    size, stretch, *offsets = parameters
    axial = sprites.axial_um / (6.5 + 1.5 * size + 1.5 * stretch)
    lateral = sprites.lateral_um / (5.2 + 1.2 * size)
    nucleoli = [
        apply_ramp(area - (axial - side * first) ** 2 - (lateral - second + 0.5) ** 2, area)
        for side, area, first, second in ((0.55, 0.045, *offsets[:2]), (-0.55, 0.025, *offsets[2:]))
    ]
    nucleus = apply_ramp(1 - axial**2 - lateral**2, 0.25)
    return sprites.paint(nucleus), sprites.paint(torch.maximum(*nucleoli))
