"""The hand-written gradients, against autograd on the same model and against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fpmscope.cancellation import CancelToken
from fpmscope.errors import ReconstructionError
from fpmscope.optics import forward
from fpmscope.optics.backends.interface import FrameGroup
from fpmscope.reconstruction.methods import METHODS
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.selfcal.joint import FreeParameters, JointObjective
from fpmscope.reconstruction.selfcal.levels import measure_levels
from fpmscope.reconstruction.selfcal.nominal import build_nominal_system
from fpmscope.reconstruction.selfcal.settings import JointFitSettings
from fpmscope.reconstruction.selfcal.trial import Trial
from fpmscope.reconstruction.settings import DEFAULT_SOLVER
from fpmscope.reconstruction.solver.low_frequency_phase import PhaseObjective
from fpmscope.reconstruction.solver.schedule import iterate_solver, solve_problem
from fpmscope.region import Region
from tests.scenes import BLACK, Scene, create_led_grid


@pytest.fixture(scope="module", params=[1, 2, 4], ids=["cropped", "aliased", "binned"])
def trial(request):
    capture = Scene(
        (128, 128), leds=create_led_grid(7), defocus_um=20, binning=request.param
    ).create_capture()
    stack = capture.stacks[0]
    raw = RawTile.read(stack, Region(0, 0, *capture.shape), capture.pixel_um)
    system = measure_levels(raw, build_nominal_system(capture, stack), stack.exposure, BLACK)
    trial = Trial(raw, replace(system.add_zernike(np.array([-0.2, 0.1])), white_level=2000), None)
    assert trial.problem.grid.cropped == (request.param == 1)
    assert (trial.problem.grid.binning > 1) == (request.param == 4)
    return trial


def gather_inputs(trial, spectra, leds):
    """Differentiable (1, LED, y, x) windows, and their pupils on lattice 0."""
    optics, (rows, columns) = trial.problem.build_optics(trial.state), trial.problem.grid.box
    corners = np.array(spectra.shape[1:]) // 2 - (rows // 2, columns // 2) - optics.shifts[0, leds]
    windows = torch.stack([spectra[:, y : y + rows, x : x + columns] for y, x in corners], 1)
    indices = np.arange(leds.start, leds.stop).clip(max=optics.pupils.shape[1] - 1)
    return windows, optics.pupils[:, indices] * optics.lattice_factors[0]


def compute_power(data, filtered, group):
    field = forward.propagate_to_camera(filtered, data.field_shape)
    power = forward.detect_intensity(field, data.binning)
    if group.patterns is not None:
        power = (power * group.patterns[0, :, None, None]).sum(1, keepdim=True)
    return power + data.floor[:, group.frames]


def assert_close(actual, expected):
    assert (actual - expected).norm() < 2e-3 * expected.norm()


@pytest.mark.parametrize(
    ("frame", "pattern"), [(0, None), (20, None), (40, None), (30, [0.5, 1.0, 2.0])]
)
def test_an_update_descends_the_gradient_that_autograd_computes(trial, frame, pattern):
    problem, state, data = trial.problem, trial.state, trial.problem.data
    leds = slice(frame, frame + len(pattern or [1]))
    group = FrameGroup(slice(frame, frame + 1), leds, pattern and torch.tensor([pattern]))
    optics = problem.build_optics(state)
    result = problem.backend.run_iteration(data, optics, state.spectra, [group], 1, None, leds.stop)

    spectra = state.spectra.clone().requires_grad_()
    windows, pupils = gather_inputs(trial, spectra, leds)
    log_pupil = torch.zeros_like(pupils[:, 0]).requires_grad_()
    predicted = compute_power(data, windows * pupils * log_pupil.exp(), group).sqrt()
    error = predicted * data.mask[0] - data.amplitude[0, :, group.frames]
    if frame in data.saturated:
        error = torch.where(data.saturated[frame][0] > 0, error.clamp(max=0), error)
    loss = error.square().mean()
    (loss / 2).backward()

    assert float(result.losses) == pytest.approx(float(loss.detach()), rel=1e-3)
    assert_close(state.spectra - result.spectra, spectra.grad)
    assert_close(result.pupil_gradient, log_pupil.grad)


def test_the_wirtinger_step_follows_the_papers_equations(trial):
    problem, state, data = trial.problem, trial.state, replace(trial.problem.data, saturated={})
    group, optics = FrameGroup(slice(2, 3), slice(2, 3)), problem.build_optics(state)
    target, mask = data.amplitude[0, :, group.frames], data.mask[0]
    window, pupil = gather_inputs(trial, state.spectra, group.leds)
    window.requires_grad_()
    ((compute_power(data, window * pupil, group) * mask - target**2).square().mean() / 4).backward()
    stepped = (window - 2 / target.max() ** 2 * window.grad).detach() * pupil  # equation 10
    scale = target / compute_power(data, stepped, group).sqrt()  # equations 6 and 9
    before, after = (
        forward.propagate_to_camera(filtered, data.field_shape)
        * forward.expand_to_fields(factor, data.binning)
        for filtered, factor in ((window.detach() * pupil, mask), (stepped, scale))
    )
    expected = forward.propagate_to_pupil(before - after, problem.grid.box) * pupil.conj()

    def compute_change(step):
        groups = [group._replace(wirtinger_step=step)]
        result = problem.backend.run_iteration(data, optics, state.spectra, groups, 1, None, 0)
        return gather_inputs(trial, state.spectra - result.spectra, group.leds)[0]

    assert_close(compute_change(2), expected)
    assert (compute_change(0) - expected).norm() > 0.01 * expected.norm()


def assert_gradient(objective, parts):
    origin, value, gradient, _ = objective.evaluate_point(objective.origin)
    for part in parts:
        direction = torch.zeros_like(origin)
        direction[:, part] = gradient[:, part]
        step = 0.01 * float(value.sqrt() / direction.norm())
        high, low = (objective.evaluate_point(sign * step * direction).value for sign in (1, -1))
        slope = float(high - low) / (2 * step)
        assert slope == pytest.approx(float(direction.square().sum()), rel=0.08)


def test_the_low_frequency_gradient_matches_finite_differences(trial):
    losses = trial.state.losses[:, : trial.problem.illumination.inner_count]
    objective = PhaseObjective(trial.problem, trial.state, DEFAULT_SOLVER, losses)
    first = -2 - objective.sample.basis.size
    assert_gradient(objective, [slice(0, first), slice(first, -2), slice(-2, None)])


def test_the_joint_gradient_matches_finite_differences(trial):
    free = FreeParameters(dark_field_exposure=True, single_leds=True)
    objective = JointObjective(trial.problem, trial.state, free, JointFitSettings(), DEFAULT_SOLVER)
    size = objective.sample.size
    assert_gradient(objective, [slice(0, size), slice(size, None)])


def test_later_steps_modify_neither_earlier_states_nor_the_problem(trial):
    settings = replace(DEFAULT_SOLVER, passes=1)
    states = [
        (state, state.spectra.clone(), state.pupil)
        for state in iterate_solver(trial.problem, settings)
    ]
    for state, spectra, pupil in states:
        assert torch.equal(state.spectra, spectra) and torch.equal(state.pupil, pupil)
    assert torch.equal(solve_problem(trial.problem, settings, CancelToken()).spectra, spectra)


def test_divergence_is_an_error_that_names_the_method(trial):
    with pytest.raises(ReconstructionError, match="'gs' diverged"):
        solve_problem(trial.problem, replace(METHODS["gs"], step=1e9, passes=2), CancelToken())
