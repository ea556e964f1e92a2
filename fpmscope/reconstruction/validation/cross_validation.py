"""Test a solved tile on frames that the fit has not seen."""

from dataclasses import dataclass

import numpy as np

from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.solver.problem import SolverState, TileProblem
from fpmscope.reconstruction.solver.residuals import Residuals, compute_residuals
from fpmscope.reconstruction.validation import holdout
from fpmscope.reconstruction.validation.depth import estimate_depth_spread_um
from fpmscope.reconstruction.validation.phase_slope import measure_steep_fraction
from fpmscope.reconstruction.validation.ring_correlation import compute_ring_sums, find_cutoff_radii


@dataclass(frozen=True)
class CrossValidation:
    held_out: Residuals  # the other frames count as unused
    cutoff_radii: float  # of the Fourier ring correlation
    depth_spread_um: float
    steep_fraction: float


def run_cross_validation(
    problem: TileProblem, state: SolverState, settings: SolverSettings
) -> list[CrossValidation]:
    """One for each tile."""
    options, order = settings.validation, problem.illumination.frame_order
    held_out = holdout.assign_folds(problem, options.fold_count) == 1
    spectra = holdout.fit_subset(problem, state, ~held_out, options.steps)
    losses = state.losses.new_zeros((len(spectra), len(order)))
    loss = holdout.predict_subset(problem, state, spectra, held_out)[2]
    losses[:, held_out] = loss.mean((2, 3)) * problem.data.mask[0].mean()
    tested = order[held_out & holdout.select_modelled_frames(problem)]
    tested_mask = np.isin(np.arange(len(problem.system.used)), tested)
    ring_sums = compute_ring_sums(problem, state, options)
    spreads_um = estimate_depth_spread_um(problem, state, options)
    steep_fractions = measure_steep_fraction(problem, state, options)
    return [
        CrossValidation(
            residuals.select_frames(tested_mask),
            find_cutoff_radii(ring_sums[tile], options),
            spreads_um[tile],
            steep_fractions[tile],
        )
        for tile, residuals in enumerate(compute_residuals(problem, losses, settings))
    ]
