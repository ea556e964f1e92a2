"""The solver's fixed input and its changing state, for a batch of tiles."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fpmscope.optics import forward
from fpmscope.optics.backends.interface import IterationResult, TileOptics
from fpmscope.optics.backends.selection import select_backend
from fpmscope.optics.windows import Windows
from fpmscope.reconstruction.solver.measurements import Measurements
from fpmscope.reconstruction.solver.pupil_basis import PupilBasis
from fpmscope.reconstruction.system_model import SystemModel


@dataclass(frozen=True)
class SolverState:
    spectra: Tensor  # (tile, y, x), including the illumination's curvature
    zernike_rad: Tensor  # (tile, term)
    pupil_correction: Tensor  # (tile, 1, y, x): the product of all pupil updates
    tilt: Tensor  # (tile, 2): added to the sines of all LEDs
    pupils: Tensor  # `TileProblem.compute_pupils(tilt)`
    losses: Tensor  # (tile, frame), of the frames that the last step used
    iteration: int = 0  # within the current stage; selects the lattices
    last_iteration: IterationResult | None = None  # what a pupil update needs
    error_curve: tuple[Tensor, ...] = ()  # the (tile,) mean loss of each iteration over all frames

    @property
    def pupil(self) -> Tensor:
        """(tile, y, x), centred."""
        return self.pupils[:, -1] * self.pupil_correction[:, 0]


class TileProblem:
    """The measurements, the system model and what follows from them. No step modifies it."""

    def __init__(
        self,
        data: Measurements,
        system: SystemModel,
    ) -> None:
        self.data, self.system = data, system
        self.grid, self.illumination = grid, illumination = data.grid, data.illumination
        self.device = data.amplitude.device
        self.backend = select_backend(self.device)
        self.basis = PupilBasis(grid, system.na, self.device)
        self.zernike_rad = self.to_tensor(system.compute_zernike_rad(data.centres_um))
        self.spectrum_shape = grid.compute_spectrum_shape(illumination.sines)
        self.shifts, remainders = grid.patch.quantise_sines(illumination.sines)
        self.offsets = self.to_tensor(remainders)

        # Each inner LED has a pupil, shifted by its rounding remainder. The rest share the last.
        inner_offsets = self.offsets[:, : illumination.inner_count]
        self._pupil_offsets = torch.nn.functional.pad(inner_offsets, (0, 0, 0, 1))
        phase = self.basis.compute_phase(self._pupil_offsets, self.zernike_rad)
        self._phasors = forward.compute_phasor(phase)
        ramps = [forward.compute_shift_ramp(grid.box, grid.field, at) for at in grid.lattices]
        self._ramps = torch.stack(ramps).to(self.device)[:, None, None]

    def to_tensor(self, values: ArrayLike) -> Tensor:
        return torch.tensor(np.asarray(values), dtype=torch.float32, device=self.device)

    def compute_pupils(self, tilt: Tensor) -> tuple[Tensor, Tensor]:
        """(tile, inner LED + 1, y, x) pupils for a (tile, 2) tilt, and their amplitudes."""
        offsets, system = self._pupil_offsets + tilt[:, None], self.system
        amplitude = self.basis.compute_amplitude(offsets, system.na, system.edge_width)
        return self._phasors * amplitude, amplitude

    def build_optics(self, state: SolverState) -> TileOptics:
        return TileOptics(self.shifts, state.pupils, self._ramps * state.pupil_correction)

    def create_windows(self, spectra: Tensor, led_count: int) -> Windows:
        return Windows(spectra, self.shifts[:, :led_count], self.grid.box)
