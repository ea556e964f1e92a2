"""The pupil's half of INN_IWF's alternating update: a Gauss-Newton step after an iteration."""

from dataclasses import replace

import torch
from torch.nn.functional import avg_pool2d

from fpmscope.optics import forward
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.solver.problem import SolverState, TileProblem


def update_pupil(
    problem: TileProblem, state: SolverState, settings: SolverSettings, min_gain: float = 0.0
) -> SolverState:
    """Only tiles with a predicted gain above `min_gain` change. If none does, returns `state`."""
    if settings.pupil == "fixed":
        return state
    assert state.last_iteration is not None, "update_spectrum must run with pupil_gradient=True"
    _, losses, gradient, powers = state.last_iteration
    total, options = powers.sum(1), settings.pupil_update
    if settings.pupil == "free":  # every pixel independently, as in EPRY
        damping = options.epry_damping * total.mean((1, 2), keepdim=True) + 1e-12
        return _correct_pupil(state, 1 - gradient / (total + damping), options.max_amplitude)

    # The phase is a sum of Zernike modes. The amplitude is free, but smooth.
    modes, powers = problem.basis.modes.flatten(1), powers.flatten(2)
    losses = losses[:, : powers.shape[1]]
    variance = (losses.mean(1) / options.independent_pixels + 1e-12)[:, None, None]
    # A frame is invariant to its mean phase, so each LED's mean is removed from every mode.
    means = powers @ modes.T / powers.sum(2, keepdim=True).clamp(min=1e-12).sqrt()
    hessian = ((modes * total.flatten(1)[:, None]) @ modes.T - means.mT @ means) / 2
    ridge = variance / options.zernike_prior_rad**2 + 1e-6 * total.sum((1, 2), keepdim=True)
    hessian += torch.eye(len(modes), device=modes.device) * ridge
    slope = gradient.imag.flatten(1) @ modes.T
    step = -torch.linalg.solve(hessian, slope)
    accepted = -(slope * step).sum(1) > min_gain * losses.sum(1)
    if not accepted.any():
        return state
    step *= accepted[:, None]

    smooth_slope = avg_pool2d(gradient.real.contiguous(), 5, 1, 2)
    smooth_total = avg_pool2d(total, 5, 1, 2)
    attenuation = smooth_slope / (smooth_total + variance / options.amplitude_prior**2)
    attenuation.clamp_(-options.max_amplitude_step, options.max_amplitude_step)
    factor = forward.compute_phasor((step @ modes).view_as(total))
    factor *= 1 - attenuation * accepted[:, None, None]
    state = replace(state, zernike_rad=state.zernike_rad + step)
    return _correct_pupil(state, factor, options.max_amplitude)


def _correct_pupil(state: SolverState, factor: torch.Tensor, max_amplitude: float) -> SolverState:
    correction = state.pupil_correction * factor[:, None]
    correction /= (correction.abs() / max_amplitude).clamp(min=1)
    return replace(state, pupil_correction=correction)
