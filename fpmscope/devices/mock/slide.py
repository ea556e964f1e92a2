"""The large-scale shape of the simulated slide: the outline of its section, and its height."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fpmscope.devices.mock.samples import SampleGrid, SampleRenderer

SECTION_RADIUS_UM = 7000.0
SECTION_EDGE_UM = 4.0


@dataclass(frozen=True)
class TissueSection:
    """A renderer that is `sample` within a lobed outline about 14 mm wide, and clear beyond it."""

    sample: SampleRenderer

    def __call__(self, grid: SampleGrid, wavelength_um: float, seed: int) -> Tensor:
        y, x = grid.axes
        corners = torch.hypot(y[[0, -1]], x[:, [0, -1]])
        if corners.max() < 0.75 * SECTION_RADIUS_UM:
            return self.sample(grid, wavelength_um, seed)
        angle = torch.atan2(y, x)
        lobes = (
            0.12 * torch.sin(2 * angle) + 0.08 * torch.sin(3 * angle) + 0.02 * torch.sin(11 * angle)
        )
        depth_um = SECTION_RADIUS_UM * (1 + lobes) - torch.hypot(y, x)
        mask = (depth_um / SECTION_EDGE_UM).clamp_(0, 1)
        if not mask.any():
            return torch.ones(grid.shape, dtype=torch.complex64)
        return 1 + mask * (self.sample(grid, wavelength_um, seed) - 1)
