"""The sample as L-BFGS variables: (start + change) * exp(i * low-frequency phase)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fpmscope.optics import forward
from fpmscope.optics.backends.interface import FrameData, FrameGroup, Gradients, TileOptics
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.solver.phase_basis import PhaseBasis
from fpmscope.reconstruction.solver.problem import SolverState, TileProblem

GROUP_SAMPLES, MAX_GROUP_SIZE = 80_000, 5
"""Limits on the frames that are processed together, on one lattice."""


class FactoredSample:
    """A point is (tile, size): the change of the spectrum, then the phase variables.

    Fields carry a checkerboard of signs that the inverse transform removes. That saves two copies.
    """

    def __init__(
        self, problem: TileProblem, state: SolverState, settings: SolverSettings, weights: Tensor
    ) -> None:
        """`weights` is (tile, frame) for the leading frames, each of which has one LED."""
        self._backend, self.weights, count = problem.backend, weights, weights.shape[1]
        self._full_shape = problem.spectrum_shape
        self._shape = problem.grid.compute_spectrum_shape(problem.illumination.sines[:, :count])
        self.start = forward.resize_spectrum(state.spectra, self._shape)
        self.basis = PhaseBasis(problem, self.start, settings.phase_basis)
        self.size = 2 * math.prod(self._shape) + self.basis.size

        # The preconditioner: the weighted sum of the pupils' power at each frequency.
        coverage = problem.create_windows(weights.new_zeros(self.start.shape), count)
        power = forward.compute_intensity(state.pupil)[:, None]
        coverage.add(slice(None), power * weights[..., None, None])
        damping = weights.quantile(0.25, dim=1).clamp(min=0.03)[:, None, None]
        self._scale = (coverage.spectra + damping).rsqrt().to(self.start.dtype)

        size = max(1, min(MAX_GROUP_SIZE, GROUP_SAMPLES // math.prod(problem.grid.field)))
        spans = (slice(first, min(first + size, count)) for first in range(0, count, size))
        self.groups = [
            FrameGroup(span, span, lattice=index % len(problem.data.mask))
            for index, span in enumerate(spans, state.iteration)
        ]

    def compute_spectra(self, point: Tensor) -> Tensor:
        spectra = forward.propagate_to_pupil(self._compute_field(point)[0], self._shape)
        return forward.resize_spectrum(spectra, self._full_shape)

    def evaluate_loss(
        self, point: Tensor, data: FrameData, optics: TileOptics
    ) -> tuple[Tensor, Tensor, Gradients]:
        """Half the weighted loss, its gradient for `point`, and the backend's gradients."""
        spectra, apply_adjoint = self.compute_linearisation(point)
        result = self._backend.compute_gradients(data, optics, spectra, self.groups, self.weights)
        return (result.losses * self.weights).sum(1) / 2, apply_adjoint(result.spectra), result

    def compute_linearisation(self, point: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The spectra at `point`, and the map from a gradient for them to that for `point`."""
        (field, phasor), basis = self._compute_field(point), self.basis

        def apply_adjoint(for_spectra: Tensor) -> Tensor:
            for_field = forward.propagate_to_camera(for_spectra, self._shape)
            for_phase = (field.conj() * for_field).imag.contiguous()
            for_modes = basis.rows.T @ for_phase @ basis.columns / field[0].numel()
            for_change = forward.propagate_to_pupil(for_field.mul_(phasor.conj()), self._shape)
            for_change = torch.view_as_real(for_change.mul_(self._scale)).flatten(1)
            return torch.cat([for_change, basis.compute_gradient(for_modes)], dim=1)

        return forward.propagate_to_pupil(field, self._shape), apply_adjoint

    def compute_phase_weights(self, point: Tensor) -> Tensor:
        return self.basis.compute_weights(point[:, self.size - self.basis.size : self.size])

    def _compute_field(self, point: Tensor) -> tuple[Tensor, Tensor]:
        basis = self.basis
        pairs = point[:, : self.size - basis.size].clone(memory_format=torch.contiguous_format)
        change = torch.view_as_complex(pairs.view(*self.start.shape, 2))
        phase = basis.rows @ self.compute_phase_weights(point) @ basis.columns.T
        phasor = forward.compute_phasor(phase)
        spectra = torch.addcmul(self.start, change, self._scale)
        return forward.propagate_to_camera(spectra, self._shape).mul_(phasor), phasor
