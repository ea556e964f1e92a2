"""The solver's initial state."""

import numpy as np
import torch
from torch import Tensor

from fpmscope.optics import forward
from fpmscope.optics.windows import Windows
from fpmscope.reconstruction import weak_object
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.solver.problem import SolverState, TileProblem
from fpmscope.reconstruction.tiling import find_fft_size

EDGE_SAMPLES = 6


def initialise_state(
    problem: TileProblem, settings: SolverSettings, spectra: Tensor | None = None
) -> SolverState:
    """From `spectra` of any size, or else from the weak-object solution."""
    tilt = torch.zeros_like(problem.offsets[:, 0])
    pupils, _ = problem.compute_pupils(tilt)
    if spectra is None:
        spectra = _solve_weak_object(problem, pupils[:, -1], settings.schedule.initial_damping)
    spectra = forward.resize_spectrum(spectra, problem.spectrum_shape).contiguous()
    correction, no_losses = torch.ones_like(pupils[:, :1]), tilt[:, :0]
    return SolverState(spectra, problem.zernike_rad, correction, tilt, pupils, no_losses)


def _solve_weak_object(problem: TileProblem, pupil: Tensor, damping: float) -> Tensor:
    """Its phase is smooth, so the iterations start without phase vortices."""
    grid, count, na = problem.grid, max(1, problem.illumination.bright_count), problem.system.na
    data, mask = problem.data, problem.data.mask[0]
    images = data.amplitude[0, :, :count].square() - data.floor[:, :count] * mask
    level = (images.sum((-2, -1), keepdim=True) / mask.sum()).clamp(min=1e-6)
    contrast = forward.to_spectrum(_fill_margin(images, mask) / level - 1)
    contrast = forward.resize_spectrum(contrast, grid.box)

    padded = forward.resize_spectrum(pupil, (2 * grid.box[0] + 4, 2 * grid.box[1] + 4))
    shifts, _ = grid.patch.quantise_sines(-np.clip(problem.illumination.sines[:, :count], -na, na))
    gain = Windows(padded, shifts, grid.box).gather_windows()
    gain *= gain[..., grid.box[0] // 2, grid.box[1] // 2, None, None].conj()
    mirrored = weak_object.mirror_gain(gain)
    psi, _ = weak_object.invert_contrast(contrast, gain, mirrored, damping * count)

    shape = find_fft_size(1.5 * grid.box[0]), find_fft_size(1.5 * grid.box[1])
    psi = forward.to_field(forward.resize_spectrum(psi, shape))
    amplitude = ((1 + 2 * psi.real).clamp(min=0.02) * level.mean(1)).sqrt()
    field = forward.compute_phasor(psi.imag) * amplitude
    field *= grid.patch.compute_curvature(shape, problem.system.curvature_per_mm, problem.device)
    return forward.to_spectrum(field)


def _fill_margin(images: Tensor, mask: Tensor) -> Tensor:
    """Interpolate smoothly from each edge of the data, periodically, to the opposite edge."""
    for axis, inside in ((-2, mask.amax(1)), (-1, mask.amax(0))):
        indices = inside.nonzero()[:, 0]
        first, last, count = int(indices[0]), int(indices[-1]), len(inside)
        gap, depth = count - len(indices), min(EDGE_SAMPLES, len(indices))
        before = images.narrow(axis, last + 1 - depth, depth).mean(axis, keepdim=True)
        after = images.narrow(axis, first, depth).mean(axis, keepdim=True)
        weights = torch.linspace(0, torch.pi / 2, gap, device=images.device).sin().square()
        filling = torch.lerp(before, after, weights[:, None] if axis == -2 else weights)
        margin = torch.arange(last + 1, last + 1 + gap, device=images.device) % count
        images = images.index_copy(axis, margin, filling)
    return images
