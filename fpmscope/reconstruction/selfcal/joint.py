"""Fit the sample and the system model together, on one patch's single-LED frames, by L-BFGS.

Every unknown acts through a few parameters per LED: brightness, direction, the aperture's radius
and edge width, background and Zernike weights. A linear map from unknowns to these parameters keeps
the fit one code path, whichever unknowns are free.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import linalg, sparse
from torch import Tensor

from fpmscope.cancellation import CancelToken
from fpmscope.optics import forward
from fpmscope.optics.backends import pupil_fit
from fpmscope.optics.backends.pupil_fit import BACKGROUND, BRIGHTNESS, EDGE_WIDTH, NA, SINES
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.selfcal.pose import POSE_TERMS, apply_pose, compute_pose_jacobian
from fpmscope.reconstruction.selfcal.settings import JointFitSettings
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.solver.factored_sample import FactoredSample
from fpmscope.reconstruction.solver.illumination import BRIGHT_RADIUS, DARK_RADIUS
from fpmscope.reconstruction.solver.lbfgs import Evaluation, iterate_lbfgs
from fpmscope.reconstruction.solver.problem import SolverState, TileProblem
from fpmscope.reconstruction.system_model import ZERNIKE_TERMS, SystemModel

ZERNIKE = slice(pupil_fit.LED_PARAMETER_COUNT, pupil_fit.LED_PARAMETER_COUNT + ZERNIKE_TERMS)
PARAMETER_COUNT = ZERNIKE.stop


@dataclass(frozen=True)
class FreeParameters:
    """In addition to the board's shift and the Zernike weights, which are always free."""

    rigid: bool = True  # the board's rotation and height
    aperture: bool = True  # its radius and its edge width
    levels: bool = True  # each LED's brightness and background
    dark_field_exposure: bool = False  # a common factor on the nominal exposure
    single_leds: bool = False


@dataclass(frozen=True)
class FitResult:
    system: SystemModel
    spectra: Tensor
    losses: Tensor
    shift_radii: float  # RMS displacement of the inner LEDs
    converged: bool


class JointObjective:
    """A point is that of the `FactoredSample`, then the whitened unknowns."""

    def __init__(
        self,
        problem: TileProblem,
        state: SolverState,
        free: FreeParameters,
        settings: JointFitSettings,
        solver_settings: SolverSettings,
    ) -> None:
        self._problem, self._system, self._settings = problem, problem.system, settings
        self._optics, self._frames = problem.build_optics(state), problem.illumination.frame_order
        self._leds = self._system.first_leds[self._frames]
        self._jacobian = compute_pose_jacobian(self._system.led_xyz_mm, problem.data.centres_um[0])
        median_loss = state.losses[0, : problem.illumination.inner_count].median() + 1e-12
        weights = (median_loss / (state.losses + 1e-12)).clamp(0.03, 30)
        self._prior_weight = float(median_loss) / settings.independent_pixels
        self.sample = FactoredSample(problem, replace(state, iteration=0), solver_settings, weights)
        self._map, self._pose_map = self._build_map(free)
        basis = problem.basis
        self._modes = torch.cat([basis.modes[None], basis.slopes]).flatten(2).numpy()

        per_led = (self._compute_hessians(state) * weights[0, :, None, None]).double().numpy()
        indices = np.arange(len(per_led) + 1)
        blocks = sparse.bsr_array((per_led, indices[:-1], indices)).tocsr()
        hessian = settings.coupling * (self._map.T @ (blocks @ self._map)).toarray()
        hessian += np.diag(self._prior_weight + 1e-6 * hessian.diagonal())
        self._cholesky = linalg.cholesky(hessian, check_finite=False)
        self.origin = torch.zeros((1, self.sample.size + len(hessian)))

    def minimise_loss(self, cancel: CancelToken) -> FitResult:
        settings = self._settings
        steps = iterate_lbfgs(self.evaluate_point, self.origin, settings.history_size)
        best, converged = next(steps), False
        unknowns, parameters = self._extract_parameters(best.point)
        for _ in range(0, settings.max_evaluations, settings.check_interval):
            previous_value, previous = float(best.value), parameters
            for _ in range(settings.check_interval):
                cancel.check()
                best = next(steps)
            unknowns, parameters = self._extract_parameters(best.point)
            change = parameters - previous
            if not settings.converge_shift:
                change[:, SINES] -= change[: self._problem.illumination.inner_count, SINES].mean(0)
            converged = self._measure_shift_radii(change) < settings.tolerance_radii
            converged &= float(np.abs(change[0, ZERNIKE]).max()) < settings.tolerance_rad
            converged |= 0 < 1 - float(best.value) / previous_value < settings.min_gain
            if converged:
                break
        system = self._update_system(unknowns, parameters)
        spectra = self.sample.compute_spectra(best.point)
        return FitResult(
            system, spectra, best.losses, self._measure_shift_radii(parameters), converged
        )

    def evaluate_point(self, point: Tensor) -> Evaluation:
        problem, system, sample = self._problem, self._system, self.sample
        unknowns, parameters = self._extract_parameters(point)
        free_width = system.edge_width * np.exp(parameters[0, EDGE_WIDTH])
        width = float(np.clip(free_width, *self._settings.edge_width_range))
        leds = parameters[:, : SINES.stop].astype(np.float32)
        leds[:, SINES] += problem.offsets[0].numpy()
        zernike_rad = problem.zernike_rad[0].numpy() + parameters[0, ZERNIKE].astype(np.float32)
        pupils = pupil_fit.PupilParameters(
            problem.basis.sines.flatten(1).numpy(),
            zernike_rad @ self._modes,
            system.na * float(np.exp(parameters[0, NA])),
            float(problem.basis.blur_edge(width)),
            leds,
        )
        background = problem.to_tensor(parameters[:, BACKGROUND, None, None])
        data = replace(problem.data, floor=problem.data.floor + background)
        spectra, apply_adjoint = sample.compute_linearisation(point)
        result = pupil_fit.compute_gradients(
            data, self._optics, pupils, spectra, sample.groups, sample.weights
        )

        for_parameters = np.pad(result.leds, ((0, 0), (0, ZERNIKE_TERMS)))
        for_parameters[:, EDGE_WIDTH] *= (width == free_width) * (width / pupils.edge_width) ** 2
        for_parameters[0, ZERNIKE] = (self._modes @ result.phases[..., None]).sum((0, 2))
        for_unknowns = self._map.T @ for_parameters.ravel() + self._prior_weight * unknowns
        whitened = linalg.solve_triangular(self._cholesky, for_unknowns, "T", check_finite=False)
        gradient = torch.cat([apply_adjoint(result.spectra), problem.to_tensor(whitened[None])], 1)
        value = (result.losses * sample.weights).sum(1) + self._prior_weight * float(
            unknowns @ unknowns
        )
        return Evaluation(point, value[:, None] / 2, gradient, result.losses)

    def _extract_parameters(self, point: Tensor) -> tuple[Floats, Floats]:
        """The unknowns, and the (LED, parameter) changes that they cause."""
        whitened = point[0, self.sample.size :].double().numpy()
        unknowns = linalg.solve_triangular(self._cholesky, whitened, check_finite=False)
        return unknowns, (self._map @ unknowns).reshape(-1, PARAMETER_COUNT)

    def _measure_shift_radii(self, parameters: Floats) -> float:
        inner = parameters[: self._problem.illumination.inner_count, SINES]
        return float(np.sqrt(np.square(inner).sum(1).mean())) / self._system.na

    def _build_map(self, free: FreeParameters) -> tuple[sparse.csr_array, Floats]:
        """The (LED and parameter, unknown) map. An unknown's prior standard deviation is 1."""
        count, na, data = len(self._leds), self._system.na, self._problem.data
        pose = np.diag([0.1 * na, 0.1 * na, 0.05, 0.05])[:, : POSE_TERMS if free.rigid else 2]
        blocks: list[tuple[int | slice, Floats]] = [
            (SINES, self._jacobian[self._leds] @ pose),
            (ZERNIKE, np.diag([1.0, 0.5, 0.5, *[0.2] * (ZERNIKE_TERMS - 3)])),
        ]
        if free.aperture:
            blocks += [(NA, np.array([0.05])), (EDGE_WIDTH, np.array([0.5]))]
        if free.levels:
            signal = data.amplitude[0, 0].square().mean((1, 2)) - data.floor[0, :, 0, 0]
            background = np.diag((0.2 * data.noise[0] + 0.02 * signal.clamp(0, 0.05)).numpy())
            blocks += [(BRIGHTNESS, self._build_brightness_map(free)), (BACKGROUND, background)]
        if free.single_leds:
            blocks.append((SINES, 0.02 * na * np.eye(2 * count).reshape(count, 2, -1)))
        all_rows, columns = np.arange(count * PARAMETER_COUNT).reshape(count, -1), []
        for index, values in blocks:
            rows, width = all_rows[:, index], values.shape[-1]
            dense = np.broadcast_to(values, (*rows.shape, width)).reshape(-1, width)
            row, column = np.nonzero(dense)
            entries = dense[row, column], (rows.ravel()[row], column)
            columns.append(sparse.coo_array(entries, (all_rows.size, width)))
        return sparse.hstack(columns, "csr"), pose

    def _build_brightness_map(self, free: FreeParameters) -> Floats:
        """A dark-field frame determines its LED's brightness only relative to its neighbours'.

        Dimming a whole dark-field ring resembles a sample with less power at that frequency, so
        each ring's mean is tied to that of the bright-field LEDs.
        """
        radii = self._problem.illumination.radii
        matrix, dark = 0.1 * np.eye(len(radii)), radii > DARK_RADIUS
        bright = radii <= max(BRIGHT_RADIUS, radii.min())
        inward = [led for led in np.argsort(-radii, kind="stable") if dark[led] and not bright[led]]
        ring_count = max(1, len(inward) // self._settings.ring_leds)
        for ring in np.array_split(inward, ring_count) if inward else []:
            matrix[ring] += matrix[bright].mean(axis=0) - matrix[ring].mean(axis=0)
        return np.column_stack([matrix, dark]) if free.dark_field_exposure else matrix

    def _compute_hessians(self, state: SolverState) -> Tensor:
        """(LED, parameter, parameter): the Gauss-Newton Hessian of each LED's loss."""
        problem, system, basis = self._problem, self._system, self._problem.basis
        windows = problem.create_windows(state.spectra, len(self._leds)).gather_windows()
        power = forward.compute_intensity(windows[0]).flatten(1)
        total = power @ forward.compute_intensity(state.pupil).flatten() + 1e-20
        radius = torch.hypot(basis.y, basis.x).clamp(min=1e-9) / system.na
        # A sharp edge falls between the samples, so its Hessian is taken from a wider one.
        width = max(system.edge_width, float(problem.grid.patch.sine_step.max()) / system.na)
        inside = torch.sigmoid(2 * (1 - radius) / width)
        edge = 2 / width * inside * (1 - inside) * (width / system.edge_width) ** 0.5
        outward = basis.sines / (radius * system.na**2)

        # The derivatives of the pupil's amplitude and phase for each parameter.
        amplitude, phase = torch.zeros((2, PARAMETER_COUNT, *radius.shape))
        amplitude[BRIGHTNESS], amplitude[SINES], amplitude[NA] = inside, -edge * outward, edge
        amplitude[EDGE_WIDTH] = edge * (radius - 1) * system.edge_width / width
        phase[SINES] = torch.einsum("k,dkyx->dyx", state.zernike_rad[0], basis.slopes)
        phase[ZERNIKE] = basis.modes

        hessians = torch.zeros((len(power), PARAMETER_COUNT, PARAMETER_COUNT))
        norm = (power @ inside.flatten().square())[:, None, None] + 1e-20
        for shapes, sign in ((amplitude.flatten(1), 1), ((phase * inside).flatten(1), -1)):
            # The frame's amplitude shows half of a random change: all of a uniform attenuation,
            # and none of a uniform phase.
            products = (power @ (shapes[:, None] * shapes).flatten(0, 1).T).view_as(hessians)
            means = power @ (shapes * inside.flatten()).T
            hessians += (products + sign * means[:, :, None] * means[:, None] / norm) / 2
        floor = problem.data.floor[0, :, 0, 0]
        hessians *= (total / (total + floor))[:, None, None]
        hessians[:, BACKGROUND, BACKGROUND] = 1 / (2 * (total + floor))
        return hessians

    def _update_system(self, unknowns: Floats, parameters: Floats) -> SystemModel:
        system, frames, leds = self._system, self._frames, self._leds
        pose = self._pose_map @ unknowns[: self._pose_map.shape[1]]
        led_xyz_mm = apply_pose(system.led_xyz_mm, pose)
        offsets = parameters[:, SINES] - self._jacobian[leds] @ pose
        led_xyz_mm[leds, 1::-1] -= offsets * np.linalg.norm(led_xyz_mm[leds], axis=1, keepdims=True)

        # Frames outside the fit get the mean correction of the dark-field LEDs in it.
        dark = self._problem.illumination.radii > DARK_RADIUS
        log_gain = 2 * parameters[:, BRIGHTNESS]
        dose = system.dose * np.exp(log_gain[dark if dark.any() else ~dark].mean())
        dose[frames] = system.dose[frames] * np.exp(log_gain)
        background = system.background.copy()
        background[frames] += parameters[:, BACKGROUND] * system.dose[frames]
        edge_width = system.edge_width * np.exp(parameters[0, EDGE_WIDTH])
        return replace(
            system.add_zernike(parameters[0, ZERNIKE]),
            led_xyz_mm=led_xyz_mm,
            na=system.na * float(np.exp(parameters[0, NA])),
            edge_width=float(np.clip(edge_width, *self._settings.edge_width_range)),
            dose=dose,
            background=background,
        )
