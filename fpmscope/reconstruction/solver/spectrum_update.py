"""The sample's half of INN_IWF's alternating update."""

from dataclasses import dataclass, replace

from fpmscope.reconstruction.solver.problem import SolverState, TileProblem


@dataclass(frozen=True)
class UpdateSettings:
    step: float = 1.0
    wirtinger_step: float = 0.0  # applied to bright-field frames only
    inner_only: bool = False
    edge_weights: bool = False  # reduce the step of LEDs at the aperture's edge
    pupil_gradient: bool = False  # accumulate what `update_pupil` needs


def update_spectrum(
    problem: TileProblem, state: SolverState, settings: UpdateSettings
) -> SolverState:
    """One iteration. Consecutive groups and consecutive iterations use different lattices."""
    illumination = problem.illumination
    inner_count, bright_count = illumination.inner_count, illumination.bright_count
    groups = [
        group._replace(
            lattice=index % len(problem.data.mask),
            wirtinger_step=settings.wirtinger_step * (group.leds.stop <= bright_count),
        )
        for index, group in enumerate(illumination.groups, state.iteration)
        if group.frames.stop <= inner_count or not settings.inner_only
    ]
    weights = problem.to_tensor(illumination.edge_weights) if settings.edge_weights else None
    optics, pupil_leds = problem.build_optics(state), inner_count * settings.pupil_gradient
    result = problem.backend.run_iteration(
        problem.data, optics, state.spectra, groups, settings.step, weights, pupil_leds
    )
    return replace(
        state,
        spectra=result.spectra,
        losses=result.losses,
        iteration=state.iteration + 1,
        last_iteration=result if settings.pupil_gradient else None,
        error_curve=state.error_curve + (() if settings.inner_only else (result.losses.mean(1),)),
    )
