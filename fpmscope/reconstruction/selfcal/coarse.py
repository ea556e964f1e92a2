"""An initial defocus and pose from the bright-field frames alone, for any nominal values.

The weak-object model solves for the sample in closed form, so a candidate costs very little.
The circles in the frames' spectra give the pose, and the parallax between frames gives the defocus.
"""

import math
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpmscope.optics import forward
from fpmscope.optics.backends.contrast_fit import compute_explained_power
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.selfcal.pose import (
    POSE_TERMS,
    apply_pose,
    compute_pose_jacobian,
    move_board,
)
from fpmscope.reconstruction.selfcal.settings import DEFAULT_SELFCAL, CoarseSettings
from fpmscope.reconstruction.solver.lbfgs import Evaluation, iterate_lbfgs
from fpmscope.reconstruction.system_model import SystemModel

MIN_FRAMES = 3
TERMS = 3  # defocus and the two astigmatisms


def estimate_system(
    probe: RawTile,
    system: SystemModel,
    bright: NDArray[np.int64],
    settings: CoarseSettings = DEFAULT_SELFCAL.coarse,
    shift_only: bool = False,
) -> tuple[SystemModel, float]:
    """Also returns the fraction of the bright frames' spectra that it leaves unexplained."""
    return BrightFieldFit(probe, system, bright, settings).estimate_system(system, shift_only)


class BrightFieldFit:
    def __init__(
        self,
        probe: RawTile,
        system: SystemModel,
        frames: NDArray[np.int64],
        settings: CoarseSettings = DEFAULT_SELFCAL.coarse,
    ) -> None:
        self._settings, (low, high) = settings, settings.band_radii
        self._bright, frames = frames, frames[:: math.ceil(len(frames) / settings.max_frames)]
        self._at_um, self._leds = probe.centre_um, system.first_leds[frames]
        light = torch.empty((len(frames), *probe.frames.shape[1:]))
        probe.correct_frames(frames, system, out=light)
        _, height, width = light.shape
        window = torch.outer(torch.hann_window(height), torch.hann_window(width))
        contrast = light / light.mean((1, 2), keepdim=True).clamp(min=1e-30) - 1
        spectra = torch.fft.rfft2(contrast * window)

        per_radius = system.cutoff_per_px
        y, x = torch.meshgrid(torch.fft.fftfreq(height), torch.fft.rfftfreq(width), indexing="ij")
        radius = torch.hypot(y, x) / per_radius
        # An undersampled camera aliases the highest frequencies onto those nearest its limit.
        unfolded = torch.maximum(y.abs(), x) < max(0.3, 1 - 1.6 * per_radius)
        chosen = torch.nonzero(((radius > low) & (radius < high) & unfolded).flatten())[:, 0]
        # Equally many at each radius, because low frequencies are few but strong.
        probabilities = 1 / radius.flatten()[chosen]
        seeded, count = torch.Generator().manual_seed(0), min(settings.frequency_count, len(chosen))
        chosen = chosen[torch.multinomial(probabilities, count, generator=seeded)]
        y, x = self._frequencies = np.stack([a.flatten()[chosen] / per_radius for a in (y, x)])
        self._na = system.na  # lengths are in radii of this pupil
        # The parallax per Zernike weight and LED position, which is common to both side bands.
        modes = np.array([[y, x], [x, y], [-y, x]]) * np.sqrt([48, 24, 24])[:, None, None]
        self._parallax = modes.astype(np.float32).reshape(TERMS, -1)
        values = spectra.flatten(1)[:, chosen]
        power = forward.compute_intensity(values).sum(0)
        values /= (power + 0.1 * power.median() + 1e-30).sqrt()
        self._contrast = torch.stack([values.real, values.imag], dim=1).numpy()
        self._total = float(np.square(self._contrast).sum()) + 1e-30

    def estimate_system(
        self, system: SystemModel, shift_only: bool = False
    ) -> tuple[SystemModel, float]:
        settings, limit = self._settings, self._settings.defocus_range_rad
        estimate = _recentre_board(system, self._at_um, self._bright)
        changes_rad = np.linspace(-limit, limit, round(2 * limit / settings.defocus_step_rad) + 1)
        residuals = self.scan_defocus(estimate, changes_rad, settings.edge_widths[0])
        estimate = estimate.add_zernike(changes_rad[[residuals.argmin()]])
        for edge_width in settings.edge_widths:
            estimate, residual = self._refine_system(estimate, edge_width, shift_only)
        # Changes below the weak-object model's own bias are not significant.
        if abs(scale := math.log(estimate.height_mm / system.height_mm)) < settings.model_bias:
            estimate = move_board(estimate, log_scale=scale)
        if abs(math.log(estimate.na / system.na)) < settings.model_bias:
            estimate = replace(estimate, na=system.na)
        return estimate, residual

    def compute_residual(
        self, positions: Floats, terms: Floats, edge_width: float, with_gradient: bool = False
    ) -> tuple[float, Floats, Floats]:
        """The unexplained fraction of the spectra, and its gradients for the first two arguments.

        `positions` is (frame, 2). `terms` holds the aperture's log radius and the Zernike weights.
        """
        slopes = (terms[1:].astype(np.float32) @ self._parallax).reshape(2, -1)
        arrays = self._contrast, self._frequencies, slopes, positions.astype(np.float32, "C")
        explained, for_slopes, for_positions, for_radius = compute_explained_power(
            *arrays, math.exp(terms[0]), edge_width, self._settings.damping, with_gradient
        )
        for_terms = np.append(for_radius, self._parallax @ for_slopes.ravel())
        scale = np.float64(-1 / self._total)
        return 1 - explained / self._total, scale * for_positions, scale * for_terms

    def scan_defocus(self, system: SystemModel, changes_rad: Floats, edge_width: float) -> Floats:
        """The residual for each change of the defocus weight."""
        positions, terms = self._extract_parameters(system)
        candidates = terms + np.outer(changes_rad, [0, 1, 0, 0])
        return np.array([self.compute_residual(positions, c, edge_width)[0] for c in candidates])

    def _refine_system(
        self, system: SystemModel, edge_width: float, shift_only: bool
    ) -> tuple[SystemModel, float]:
        na, rigid = self._na, 0.0 if shift_only else 0.2
        scale = np.array([0.2 * na, 0.2 * na, rigid, rigid, rigid / 2, *[0.3] * TERMS])
        jacobian = compute_pose_jacobian(system.led_xyz_mm, self._at_um)[self._leds] / na
        positions, terms = self._extract_parameters(system)

        def evaluate_point(point: Tensor) -> Evaluation:
            variables = point[0].numpy()
            pose, change = np.split(variables * scale, [POSE_TERMS])
            residual, for_positions, for_terms = self.compute_residual(
                positions + jacobian @ pose, terms + change, edge_width, with_gradient=True
            )
            slope = np.append(np.tensordot(for_positions, jacobian), for_terms) * scale / residual
            value = math.log(residual) + 0.02 * variables @ variables
            outputs = [value], slope + 0.04 * variables, [residual]
            return Evaluation(point, *(torch.from_numpy(np.array([row])) for row in outputs))

        steps = iterate_lbfgs(evaluate_point, torch.zeros(1, len(scale), dtype=torch.float64), 8)
        *_, best = islice(steps, self._settings.evaluations)
        pose, change = np.split(best.point[0].numpy() * scale, [POSE_TERMS])
        radius = math.exp(terms[0] + change[0])
        # The fit's weights refer to the pupil of radius `na`, and the model's to its own.
        zernike_rad = (terms + change)[1:] * radius**2
        system = system.add_zernike(zernike_rad - system.compute_zernike_rad(self._at_um)[:TERMS])
        led_xyz_mm = apply_pose(system.led_xyz_mm, pose)
        return replace(system, na=na * radius, led_xyz_mm=led_xyz_mm), float(best.losses)

    def _extract_parameters(self, system: SystemModel) -> tuple[Floats, Floats]:
        radius = system.na / self._na
        weights = system.compute_zernike_rad(self._at_um)[:TERMS] / radius**2
        positions = system.compute_sines(self._at_um)[self._leds] / self._na
        return positions, np.append(math.log(radius), weights)


def _recentre_board(system: SystemModel, at_um: Floats, bright: NDArray[np.int64]) -> SystemModel:
    """Shift the board until the LEDs that gave bright frames lie around the axis."""
    sines = system.compute_sines(at_um)[system.first_leds]
    expected = system.single_led & (system.compute_frame_radii(at_um) < 1)
    centre = sines[bright].mean(axis=0)
    if not expected.any() or math.dist(centre, sines[expected].mean(axis=0)) < 0.12 * system.na:
        return system
    return move_board(system, shift=-centre)
