"""The sample's thickness, from the parallax that the thin-sample model leaves in its residual.

Structure at a depth z adds the phase pi z (|s_in|² - |s_out|²) / wavelength to light that it
scatters from the sines s_in to s_out. One Gauss-Newton step gives each frequency of the sample its
own z. Two halves of the LEDs are fitted separately, so that noise cancels in their product.
"""

import math

from torch import Tensor

from fpmscope.optics import forward
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.settings import ValidationSettings
from fpmscope.reconstruction.solver.problem import SolverState, TileProblem
from fpmscope.reconstruction.validation import holdout


def estimate_depth_spread_um(
    problem: TileProblem, state: SolverState, settings: ValidationSettings
) -> Floats:
    """(tile,): the RMS distance of the sample's structure from its plane of focus."""
    illumination, count = problem.illumination, problem.illumination.inner_count
    spectra = forward.resize_spectrum(
        state.spectra, problem.grid.compute_spectrum_shape(illumination.sines[:, :count])
    ).contiguous()
    weights, optics = problem.to_tensor(illumination.edge_weights), problem.build_optics(state)
    groups = illumination.frames[:count]
    errors = problem.backend.compute_gradients(problem.data, optics, spectra, groups, weights)
    windows = problem.create_windows(spectra, count).gather_windows()
    power = forward.compute_intensity(windows * state.pupils[:, :count]) * weights[..., None, None]
    incident = problem.to_tensor(illumination.sines[:, :count]).square().sum(-1)[..., None, None]
    rad_per_um = incident - problem.basis.sines.square().sum(0)
    rad_per_um *= math.pi / problem.system.wavelength_um

    def sum_windows(values: Tensor) -> Tensor:
        total = problem.create_windows(values.new_zeros(spectra.shape), count)
        total.add(slice(None), values)
        return total.spectra

    slopes, hessians, halves = [], [], holdout.assign_folds(problem, 2)[:count]
    for half in (0, 1):
        selected = problem.to_tensor(halves == half)[:, None, None]
        p0, p1, p2 = (sum_windows(power * selected * rad_per_um**n) for n in range(3))
        e0, e1 = (sum_windows(errors.log_pupils * selected * rad_per_um**n) for n in range(2))
        # The mean phase over the LEDs is part of the thin sample.
        mean = p1 / (p0 + 1e-30)
        slopes.append(e1 - mean * e0)
        hessians.append((p2 - mean * p1).clamp(min=0) / 2)

    radii, (low, high) = holdout.compute_spectrum_radii(problem, spectra), settings.depth_band_radii
    band, hessian = (radii > low) & (radii < high), (hessians[0] + hessians[1]) / 2
    variance = (slopes[0] * slopes[1].conj()).real / (hessian + 1e-20)
    variance = (variance * band).sum((1, 2)) / ((hessian * band).sum((1, 2)) + 1e-20)
    return variance.clamp(min=0).sqrt().double().cpu().numpy()
