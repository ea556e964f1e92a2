"""Evaluate and refine one candidate system model on a probe, a small patch of the frame."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from fpmscope.cancellation import CancelToken
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.selfcal.joint import FitResult, FreeParameters, JointObjective
from fpmscope.reconstruction.selfcal.settings import (
    DEFAULT_SELFCAL,
    JointFitSettings,
    SelfcalSettings,
)
from fpmscope.reconstruction.solver.initialisation import initialise_state
from fpmscope.reconstruction.solver.measurements import load_measurements
from fpmscope.reconstruction.solver.problem import TileProblem
from fpmscope.reconstruction.solver.residuals import compute_residuals
from fpmscope.reconstruction.solver.spectrum_update import UpdateSettings, update_spectrum
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.reconstruction.tiling import Grid


@dataclass(frozen=True)
class ProbeFit:
    system: SystemModel
    at_um: Floats
    residual: float
    has_detail: bool
    image: Tensor  # the sample, on the probe's camera pixels


class Trial:
    """A few solver iterations on a probe, with one candidate system model."""

    def __init__(
        self,
        probe: RawTile,
        system: SystemModel,
        led_count: int | None,
        settings: SelfcalSettings = DEFAULT_SELFCAL,
        spectra: Tensor | None = None,
    ) -> None:
        """Uses about `led_count` of the innermost single-LED frames, or all of them."""
        self.probe, self.system, self.led_count, self.settings = probe, system, led_count, settings
        radii = np.where(system.single_led, system.compute_frame_radii(probe.centre_um), np.inf)
        used = system.single_led & (radii <= np.sort(radii)[:led_count][-1] * 1.001)
        (_, height, width), options = probe.frames.shape, settings.probe
        tiling = replace(settings.solver.tiling, margins_px=(options.margin_px, options.margin_px))
        grid = Grid.from_system((height, width), system, tiling, options.slack_radii)
        data = load_measurements([probe], replace(system, used=used), grid, settings.solver)
        self.problem = TileProblem(data, system)
        self.state = initialise_state(self.problem, settings.solver, spectra)
        for step in options.steps:
            self.state = update_spectrum(self.problem, self.state, UpdateSettings(step))
        (self.residuals,) = compute_residuals(self.problem, self.state.losses, settings.solver)

    def try_system(self, system: SystemModel, spectra: Tensor | None = None) -> "Trial":
        return Trial(self.probe, system, self.led_count, self.settings, spectra)

    def compute_loss_ratio(self, candidate: "Trial") -> float:
        """Its loss over this one's. In counts, which do not depend on the models' doses."""
        old, new = (trial.residuals.loss * trial.system.dose for trial in (self, candidate))
        both = (old > 0) & (new > 0)
        return float(np.exp(np.log(new[both] / old[both]).mean())) if both.any() else np.inf

    def select_better(self, candidate: "Trial") -> "Trial":
        is_better = self.compute_loss_ratio(candidate) < self.settings.probe.max_loss_ratio
        return candidate if is_better else self

    def fit_system(
        self, free: FreeParameters, settings: JointFitSettings, cancel: CancelToken
    ) -> FitResult:
        objective = JointObjective(self.problem, self.state, free, settings, self.settings.solver)
        return objective.minimise_loss(cancel)

    def refine_system(
        self, free: FreeParameters, settings: JointFitSettings, cancel: CancelToken
    ) -> tuple["Trial", bool]:
        """A trial with the fitted model and new windows, and whether the fit has converged."""
        fit = self.fit_system(free, settings, cancel)
        converged = fit.converged and fit.shift_radii < self.settings.probe.slack_radii
        return self.try_system(fit.system, fit.spectra), converged

    def to_fit(self, fit: FitResult | None = None) -> ProbeFit:
        """Of this trial's model, or of a joint `fit` that started from it."""
        system, spectra, residuals = self.system, self.state.spectra, self.residuals
        if fit:
            system, spectra = fit.system, fit.spectra
            (residuals,) = compute_residuals(self.problem, fit.losses, self.settings.solver)
        image = self.problem.grid.extract_sample(spectra, system.curvature_per_mm, 1)[0]
        return ProbeFit(system, self.probe.centre_um, residuals.median, residuals.has_detail, image)
