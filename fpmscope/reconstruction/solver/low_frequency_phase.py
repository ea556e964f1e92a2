"""Recover the low-frequency phase, on which `update_spectrum` converges too slowly.

A tile's mean phase slope is fitted as a tilt of all its LEDs. The two are optically equivalent, but
a slope in the sample would be discontinuous where the periodic domain wraps, and the fit avoids it.
"""

from collections import deque
from collections.abc import Generator
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d

from fpmscope.optics import forward
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.solver.factored_sample import FactoredSample
from fpmscope.reconstruction.solver.lbfgs import Evaluation, iterate_lbfgs
from fpmscope.reconstruction.solver.problem import SolverState, TileProblem

type Stage[T] = Generator[SolverState, None, T]


def iterate_phase_fit(
    problem: TileProblem, state: SolverState, settings: SolverSettings, prior_losses: Tensor
) -> Stage[tuple[SolverState, float]]:
    """Yields `state` after each evaluation. Returns the new state and the RMS phase added."""
    options = settings.low_frequency
    objective = PhaseObjective(problem, state, settings, prior_losses)
    steps = iterate_lbfgs(objective.evaluate_point, objective.origin, options.history_size)
    recent: deque[Tensor] = deque(maxlen=options.stride + 1)
    for count, best in enumerate(islice(steps, options.max_evaluations), 1):
        yield state
        recent.append(objective.sample.compute_phase_weights(best.point))
        if count < options.min_evaluations:
            continue
        if (recent[-1] - recent[0]).norm(dim=(1, 2)).max() < options.tolerance_rad:
            break
    tilt, spectra = objective.compute_tilt(best.point), objective.sample.compute_spectra(best.point)
    pupils, _ = problem.compute_pupils(tilt)
    fitted = replace(state, spectra=spectra, tilt=tilt, pupils=pupils, losses=best.losses)
    return fitted, float(recent[-1].norm(dim=(1, 2)).max())


class PhaseObjective:
    """A point is that of the `FactoredSample`, then the two variables of the tilt."""

    def __init__(
        self, problem: TileProblem, state: SolverState, settings: SolverSettings, losses: Tensor
    ) -> None:
        """`losses`, of the inner frames, scales the prior."""
        self._problem, self._optics, self._tilt = problem, problem.build_optics(state), state.tilt
        options = settings.low_frequency
        weights = problem.to_tensor(problem.illumination.edge_weights)
        self.sample = FactoredSample(problem, state, settings, weights)
        self.origin = weights.new_zeros((len(weights), self.sample.size + 2))
        empty, total_weight = self.sample.basis.empty_fraction, weights.sum(1, keepdim=True)
        prior_weights = options.prior_weight * (losses * weights).sum(1)[:, None, None]
        empty_weights = options.empty_prior_weight * total_weight[..., None] * empty**2
        prior_weights = prior_weights + empty_weights
        self._prior = _TotalVariation(problem, self.sample, prior_weights, options.prior_range_rad)

        # Times (1 - amplitude), this is the derivative of the aperture's log amplitude.
        basis, system, count = problem.basis, problem.system, weights.shape[1]
        steepness = -2 / (basis.blur_edge(system.edge_width) * system.na**2)
        self._edge_slope = steepness * basis.sines.flatten(1).T
        amplitude = state.pupils[:, :count].abs()
        windows = problem.create_windows(state.spectra, count).gather_windows()
        power = forward.compute_intensity(windows)
        edge_power = power * (amplitude * (1 - amplitude)).square() * weights[..., None, None]
        stiffness = options.empty_tilt_stiffness * total_weight * empty.mean((1, 2))[:, None] ** 4
        self._stiffness = stiffness / problem.to_tensor(problem.grid.patch.sine_step).square()
        hessian = edge_power.sum(1).flatten(1) @ self._edge_slope.square() / 2 + self._stiffness
        self._tilt_scale = (hessian + 1e-3 * hessian.mean(1, keepdim=True) + 1e-6).rsqrt()

    def compute_tilt(self, point: Tensor) -> Tensor:
        return self._tilt + point[:, -2:] * self._tilt_scale

    def evaluate_point(self, point: Tensor) -> Evaluation:
        sample, tilt = self.sample, self.compute_tilt(point)
        pupils, amplitude = self._problem.compute_pupils(tilt)
        optics = self._optics._replace(pupils=pupils)
        value, gradient, result = sample.evaluate_loss(point, self._problem.data, optics)
        variation, for_weights = self._prior.evaluate_prior(sample.compute_phase_weights(point))
        gradient[:, -sample.basis.size :] += sample.basis.compute_gradient(for_weights)
        for_edge = (result.log_pupils.real * (1 - amplitude[:, :-1])).sum(1).flatten(1)
        for_tilt = (for_edge @ self._edge_slope + self._stiffness * tilt) * self._tilt_scale
        value = value + variation + (self._stiffness * tilt.square()).sum(1) / 2
        return Evaluation(point, value[:, None], torch.cat([gradient, for_tilt], 1), result.losses)


class _TotalVariation:
    """Of the phase on a coarse grid. It keeps clear slide flat, where the data do not constrain it.

    It excludes the tilt, much of which is an error in the board's position.
    """

    def __init__(
        self,
        problem: TileProblem,
        sample: FactoredSample,
        weights: Tensor,
        range_rad: tuple[float, float],
    ) -> None:
        field, basis, self._range_rad = forward.to_field(sample.start), sample.basis, range_rad
        shape, per_mm = (field.shape[1], field.shape[2]), problem.system.curvature_per_mm
        field *= problem.grid.patch.compute_curvature(shape, -per_mm, problem.device)
        pool_y, pool_x = (
            adaptive_avg_pool1d(torch.eye(len(modes), device=problem.device), modes.shape[1]).T
            for modes in (basis.rows, basis.columns)
        )
        coarse = pool_y.to(field) @ field @ pool_x.to(field).T
        pairs = coarse[:, 1:] * coarse[:, :-1].conj(), coarse[:, :, 1:] * coarse[:, :, :-1].conj()
        # The data term scales with the intensity, and so must the prior.
        power = [pair.abs() / (pair.abs().mean((1, 2), keepdim=True) + 1e-12) for pair in pairs]
        rows, columns = pool_y @ basis.rows, pool_x @ basis.columns
        self._axes = (
            (rows.diff(dim=0), columns, pairs[0].angle(), power[0] * weights[:, 1:]),
            (rows, columns.diff(dim=0), pairs[1].angle(), power[1] * weights[:, :, 1:]),
        )

    def evaluate_prior(self, mode_weights: Tensor) -> tuple[Tensor, Tensor]:
        """The value, and its gradient for `mode_weights`."""
        low_rad, high_rad = self._range_rad
        value, gradient = mode_weights.new_zeros(len(mode_weights)), torch.zeros_like(mode_weights)
        for rows, columns, start, weights in self._axes:
            differences = start + rows @ mode_weights @ columns.T
            sizes = (differences.square() + low_rad**2).sqrt()
            value += (weights * torch.log1p(sizes / high_rad)).mean((1, 2)) * high_rad
            slopes = weights * differences / (sizes * (1 + sizes / high_rad)) / sizes[0].numel()
            gradient += rows.T @ slopes @ columns
        return value, gradient
