"""The pupil's parametrisation, sampled on a tile's window."""

import torch
from torch import Tensor

from fpmscope.optics.pupil import compute_aperture
from fpmscope.optics.zernike import DEFOCUS, evaluate_mode
from fpmscope.reconstruction.system_model import ZERNIKE_TERMS
from fpmscope.reconstruction.tiling import Grid

BASIS_RADIUS = 1.15
EDGE_BLUR_STEPS = 0.4
"""A tile's finite size blurs the aperture's edge by this many frequency steps."""


class PupilBasis:
    def __init__(self, grid: Grid, na: float, device: torch.device) -> None:
        self.y, self.x = grid.patch.compute_sine_axes(grid.box, device)
        self.sines = torch.stack([self.y + 0 * self.x, self.x + 0 * self.y])
        y, x = self.y / na, self.x / na
        # Clamped outside BASIS_RADIUS, where the polynomials diverge.
        inward = (BASIS_RADIUS / torch.hypot(y, x).clamp(min=BASIS_RADIUS)).float()
        y, x, indices = y * inward, x * inward, range(ZERNIKE_TERMS)
        self.modes = torch.stack([evaluate_mode(DEFOCUS + n, y, x) for n in indices])
        spacing = grid.patch.sine_step.tolist()
        self._blur = EDGE_BLUR_STEPS * max(spacing) / na
        self.slopes = torch.stack(torch.gradient(self.modes, spacing=spacing, dim=(1, 2)))

    def blur_edge(self, edge_width: Tensor | float) -> Tensor | float:
        return (edge_width**2 + self._blur**2) ** 0.5  # type: ignore[no-any-return]

    def compute_amplitude(
        self, offsets: Tensor, na: Tensor | float, edge_width: Tensor | float
    ) -> Tensor:
        """(tile, LED, y, x), for windows that are (tile, LED, 2) `offsets` from their LEDs."""
        y = (self.y + offsets[..., 0, None, None]) / na
        x = (self.x + offsets[..., 1, None, None]) / na
        return compute_aperture(torch.sqrt((y * y + 1e-12) + x * x), self.blur_edge(edge_width))

    def compute_phase(self, offsets: Tensor, weights: Tensor) -> Tensor:
        """Likewise for (tile, term) Zernike weights, to first order in the small offsets."""
        shapes = torch.einsum("tk,dkyx->tdyx", weights, torch.cat([self.modes[None], self.slopes]))
        factors = torch.nn.functional.pad(offsets, (1, 0), value=1.0)
        return (factors @ shapes.flatten(2)).view(*offsets.shape[:2], *self.modes.shape[1:])
