"""The order of the solver's steps. Each stage yields its states, and returns the last."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fpmscope.cancellation import CancelToken
from fpmscope.errors import ReconstructionError
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.solver.initialisation import initialise_state
from fpmscope.reconstruction.solver.low_frequency_phase import Stage, iterate_phase_fit
from fpmscope.reconstruction.solver.problem import SolverState, TileProblem
from fpmscope.reconstruction.solver.pupil_update import update_pupil
from fpmscope.reconstruction.solver.residuals import compute_residuals
from fpmscope.reconstruction.solver.spectrum_update import UpdateSettings, update_spectrum


def solve_problem(
    problem: TileProblem, settings: SolverSettings, cancel: CancelToken
) -> SolverState:
    for state in iterate_solver(problem, settings):  # noqa: B007
        cancel.check()
    if not (state.losses.isfinite().all() and state.spectra.sum().isfinite()):
        raise ReconstructionError(
            f"Method {settings.name!r} diverged within {len(state.error_curve)} iterations. Check "
            "the NA, the magnification and the LED positions, or choose another method.",
            parameter="method",
        )
    return state


def iterate_solver(problem: TileProblem, settings: SolverSettings) -> Iterator[SolverState]:
    """Fit the pupil and the low-frequency phase to the few inner frames, then use all frames."""
    state, schedule = initialise_state(problem, settings), settings.schedule
    if not settings.self_calibration:
        yield from _iterate_published_method(problem, state, settings)
        return
    state = yield from _iterate_inner_frames(problem, state, settings)
    if settings.slow_phase:
        state = yield from _iterate_phase_rounds(problem, state, settings)
    state = replace(state, iteration=0)
    if settings.passes is None:
        state = yield from _iterate_to_convergence(problem, state, settings)
        steps = schedule.final_steps
    else:
        steps = schedule.single_pass_steps * settings.passes
    for step in steps:
        yield (state := update_spectrum(problem, state, UpdateSettings(step, edge_weights=True)))


def _iterate_published_method(
    problem: TileProblem, state: SolverState, settings: SolverSettings
) -> Iterator[SolverState]:
    """A fixed number of passes, each with one iteration per lattice."""
    wirtinger_step = settings.wirtinger_step * settings.schedule.wirtinger_step_size
    update = UpdateSettings(settings.step, wirtinger_step, pupil_gradient=settings.pupil != "fixed")
    for index in range(settings.passes or 1):
        previous = state.losses
        for _ in problem.grid.lattices:
            state = update_spectrum(problem, state, update)
            yield (state := update_pupil(problem, state, settings))
        min_gain = settings.schedule.adaptive_min_gain
        if settings.adaptive_step and index and _compute_gain(previous, state.losses) < min_gain:
            update = replace(update, step=update.step / 2)


def _iterate_inner_frames(
    problem: TileProblem, state: SolverState, settings: SolverSettings
) -> Stage[SolverState]:
    """Without the low-frequency stage, only these iterations build up a strong phase."""
    schedule = settings.schedule
    wirtinger = settings.wirtinger_step * schedule.wirtinger_step_size
    update = UpdateSettings(1, wirtinger, inner_only=True, edge_weights=True, pupil_gradient=True)
    for index in range(schedule.max_inner_iterations):
        updated = update_spectrum(problem, state, update)
        yield (state := update_pupil(problem, updated, settings, schedule.inner_pupil_gain))
        may_stop = index > 0 if settings.slow_phase else _is_explained(problem, state, settings)
        if state is updated and may_stop:
            break
    return state


def _iterate_phase_rounds(
    problem: TileProblem, state: SolverState, settings: SolverSettings
) -> Stage[SolverState]:
    """One round usually suffices. Phase of many radians needs more, and a weaker prior."""
    options, prior_losses = settings.low_frequency, state.losses
    inner_frames = problem.illumination.frame_order[: problem.illumination.inner_count]
    for index in range(options.max_rounds):
        state = replace(state, iteration=index)
        fitted, added_rad = yield from iterate_phase_fit(problem, state, settings, prior_losses)
        stalled = index > 0 and _compute_gain(state.losses, fitted.losses) < options.min_gain
        if stalled and not _is_explained(problem, fitted, settings):
            break
        yield (state := fitted)
        residuals = compute_residuals(problem, state.losses, settings)
        explained = all(tile.median < options.target_residual for tile in residuals)
        if added_rad < options.round_tolerance_rad and (explained or stalled):
            break
        targets = np.array([r.noise + options.target_residual * r.signal for r in residuals])
        target_losses = problem.to_tensor(targets[:, inner_frames]) * problem.data.mask.mean()
        prior_losses = torch.minimum(state.losses, target_losses)
    return state


def _iterate_to_convergence(
    problem: TileProblem, state: SolverState, settings: SolverSettings
) -> Stage[SolverState]:
    schedule, update = settings.schedule, UpdateSettings(edge_weights=True, pupil_gradient=True)
    is_multiplexed, spectra = problem.illumination.groups[-1].patterns is not None, state.spectra
    for index in range(schedule.max_iterations):
        older, spectra = spectra, state.spectra
        if is_multiplexed and index > 1:
            state = replace(state, spectra=older.lerp(spectra, 1 + schedule.multiplexed_momentum))
        previous, state = state.losses, update_spectrum(problem, state, update)
        yield (state := update_pupil(problem, state, settings, schedule.pupil_gain))
        if index == 0:
            explained = _is_explained(problem, state, settings)
            min_gain = schedule.min_gain if explained else schedule.poor_fit_min_gain
            if is_multiplexed:
                min_gain = min(min_gain, schedule.multiplexed_min_gain)
        elif _compute_gain(previous, state.losses) < min_gain:
            break
    return state


def _is_explained(problem: TileProblem, state: SolverState, settings: SolverSettings) -> bool:
    return all(tile.is_explained for tile in compute_residuals(problem, state.losses, settings))


def _compute_gain(before: Tensor, after: Tensor) -> float:
    """The relative decrease of the losses' geometric mean, in the tile where it is largest."""
    return 1 - float(torch.log((after + 1e-12) / (before + 1e-12)).mean(1).min().exp())
