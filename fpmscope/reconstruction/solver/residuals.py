"""How well a model explains each frame."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.settings import DEFAULT_SOLVER, ResidualSettings, SolverSettings
from fpmscope.reconstruction.solver.problem import TileProblem


@dataclass(frozen=True)
class Residuals:
    """Variances of the amplitude for each frame of the stack; zero for unused frames."""

    loss: Floats  # about the model
    signal: Floats  # about the frame's own mean
    noise: Floats
    inner: NDArray[np.bool_]
    settings: ResidualSettings = DEFAULT_SOLVER.residuals

    def __add__(self, other: "Residuals") -> "Residuals":
        sums = self.loss + other.loss, self.signal + other.signal, self.noise + other.noise
        return Residuals(*sums, self.inner | other.inner, self.settings)

    def select_frames(self, selected: NDArray[np.bool_]) -> "Residuals":
        variances = self.loss * selected, self.signal * selected, self.noise * selected
        return Residuals(*variances, self.inner & selected, self.settings)

    @property
    def used(self) -> NDArray[np.bool_]:
        return self.signal > 0

    @property
    def per_frame(self) -> Floats:
        """The fraction of each frame's variance that neither the model nor noise explains."""
        excess = np.maximum(self.loss - self.settings.noise_allowance * self.noise, 0)
        return np.asarray(excess / np.where(self.used, self.signal, 1))

    @property
    def explained(self) -> Floats:
        """The fraction of each frame's variance that the model predicts."""
        predicted = np.maximum(self.signal - self.loss, 0)
        return np.asarray(predicted / np.where(self.used, self.signal, 1))

    @property
    def informative(self) -> NDArray[np.bool_]:
        """The frames that contain more than noise."""
        threshold = self.settings.detail_in_noise * self.noise + self.settings.min_detail**2
        return self.signal > threshold

    @property
    def has_detail(self) -> bool:
        return bool(self.informative[self.inner].sum() > self.inner.sum() / 4)

    @property
    def median(self) -> float:
        """Over the inner frames that contain more than noise."""
        return self.compute_median(self.inner) if self.has_detail else 0.0

    def compute_median(self, selected: NDArray[np.bool_]) -> float:
        """Over the informative ones of these frames, and 0 if there is none."""
        values = self.per_frame[selected & self.informative]
        return float(np.median(values)) if len(values) else 0.0

    @property
    def is_explained(self) -> bool:
        return self.median < self.settings.well_explained


def compute_residuals(
    problem: TileProblem, losses: Tensor, settings: SolverSettings
) -> list[Residuals]:
    """One for each tile, from the (tile, frame) losses of the leading frames."""
    data, count, order = problem.data, losses.shape[1], problem.illumination.frame_order
    variances = torch.cat([losses[None] / data.mask[0].mean(), data.variances[..., :count]])
    values = np.zeros((len(losses), 3, len(problem.system.used)))
    values[..., order[:count]] = variances.transpose(0, 1).cpu().numpy()
    inner = np.isin(np.arange(values.shape[2]), order[: problem.illumination.inner_count])
    return [Residuals(v[0], v[1], v[2], inner, settings.residuals) for v in values]
