"""Low-frequency phase as a Fourier series over a tile, preconditioned for L-BFGS.

Such phase rotates every frame's field equally, so the frames constrain it weakly: in proportion to
its frequency, and to the light that the sample scatters locally. The preconditioner undoes both.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from fpmscope.optics import forward
from fpmscope.reconstruction.settings import PhaseBasisSettings
from fpmscope.reconstruction.solver.problem import TileProblem


class PhaseBasis:
    """The variables are (tile, y, x) cells. `rows @ weights @ columns.T` is the phase."""

    def __init__(self, problem: TileProblem, spectra: Tensor, settings: PhaseBasisSettings) -> None:
        shape, device, na = (spectra.shape[1], spectra.shape[2]), problem.device, problem.system.na
        radius_steps = (na / problem.grid.patch.sine_step).tolist()
        min_frequency, max_frequency = settings.frequency_range
        cells = tuple(2 * math.ceil(1.2 * max_frequency * steps) + 1 for steps in radius_steps)
        self.size = math.prod(cells)
        self.rows, self.columns = (_build_modes(shape[n], cells[n], device) for n in (0, 1))
        self._to_weights = [_build_modes(n, n, device) / math.sqrt(n) for n in cells]

        scattered = torch.hypot(*problem.grid.patch.compute_sine_axes(shape, device)) > na / 2
        intensity = forward.compute_intensity(forward.to_field(spectra * scattered))
        by_cell = adaptive_avg_pool2d(intensity, cells)
        blur_y, blur_x = (_build_blur(count, settings.blur_cells, device) for count in cells)
        scatter = blur_y @ by_cell @ blur_x.T
        total = forward.compute_intensity(spectra).sum((1, 2), keepdim=True)
        mean = scatter.mean((1, 2), keepdim=True) + 1e-12
        # The margin is unconstrained and always appears empty, so it takes its neighbours' value.
        measured = adaptive_avg_pool2d(problem.data.mask[:1], cells) ** 4
        local = blur_y @ (by_cell * measured) @ blur_x.T / (blur_y @ measured @ blur_x.T)
        threshold = settings.empty_scatter
        self.empty_fraction = threshold / (threshold + local / (total + 1e-12))
        self._cell_scale = (scatter / mean + settings.min_scatter).rsqrt()

        y, x = (_count_cycles(cells[n], device) / radius_steps[n] for n in (0, 1))
        frequency = torch.hypot(y[:, None], x)
        taper = torch.exp(-((frequency / max_frequency).clamp(max=2) ** 4))
        taper[0, 0] = 0
        gain = settings.scale * taper / frequency.clamp(min=min_frequency)
        self._mode_scale = gain * (mean + 0.002 * total).rsqrt()

    def compute_weights(self, variables: Tensor) -> Tensor:
        """Of the modes, from (tile, size) variables."""
        cells = variables.view_as(self._cell_scale) * self._cell_scale
        return self._to_weights[0].T @ cells @ self._to_weights[1] * self._mode_scale

    def compute_gradient(self, for_weights: Tensor) -> Tensor:
        """The adjoint of `compute_weights`."""
        cells = self._to_weights[0] @ (for_weights * self._mode_scale) @ self._to_weights[1].T
        return (cells * self._cell_scale).flatten(1)


def _count_cycles(count: int, device: torch.device) -> Tensor:
    return (torch.arange(count, device=device) + 1) // 2


def _build_modes(samples: int, count: int, device: torch.device) -> Tensor:
    """(samples, count): 1, then the sine and the cosine of each whole number of cycles."""
    position = (torch.arange(samples, device=device)[:, None] + 0.5) / samples
    lag = torch.arange(count, device=device) % 2 / 4
    modes = math.sqrt(2) * torch.cos(2 * math.pi * (position * _count_cycles(count, device) - lag))
    modes[:, 0] = 1
    return modes


def _build_blur(count: int, sigma: float, device: torch.device) -> Tensor:
    positions = torch.arange(count, device=device) / sigma
    return torch.softmax(-(positions[:, None] - positions).square().clamp(max=60) / 2, dim=1)
