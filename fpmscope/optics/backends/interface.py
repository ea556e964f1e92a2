"""What a backend computes. A call covers a whole pass over the frames, so that it can be fused.

No call modifies an argument but `out`. Gradients are those of half the loss.
A gradient for a log pupil holds that for the log amplitude as its real part, and that for the phase
as its imaginary part.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fpmscope.optics.geometry import Floats


@dataclass(frozen=True)
class FrameData:
    """Intensities are relative to clear slide."""

    amplitude: Tensor  # (lattice, tile, frame, y, x): sqrt(intensity + floor); 0 in the margin
    mask: Tensor  # (lattice, y, x): 1 on the data and 0 in the margin
    floor: Tensor  # (tile, frame, 1, 1): flattens the square root where there is only noise
    saturated: Mapping[int, Tensor]  # (lattice, tile, y, x), for the frames with such pixels
    field_shape: tuple[int, int]
    binning: int


class TileOptics(NamedTuple):
    shifts: NDArray[np.int64]  # (tile, LED, 2), in frequency steps
    pupils: Tensor  # (tile, n + 1, y, x): one for each of the first n LEDs; the rest share the last
    lattice_factors: Tensor  # (lattice, tile, 1, y, x): multiplies all pupils


class FrameGroup(NamedTuple):
    """Frames that are processed together, and the LEDs that light them."""

    frames: slice
    leds: slice
    patterns: Tensor | None = None  # (frame, LED) weights; None is the identity
    lattice: int = 0
    wirtinger_step: float = 0.0  # times 1 / the frame's maximum intensity
    step: float = 1.0  # times the iteration's step


class IterationResult(NamedTuple):
    spectra: Tensor
    losses: Tensor  # (tile, frame)
    pupil_gradient: Tensor  # (tile, y, x): for the log pupil, summed over `pupil_leds`
    pupil_power: Tensor  # (tile, pupil_leds, y, x): |window * pupil|², for the Hessian


class Gradients(NamedTuple):
    losses: Tensor  # (tile, frame), unweighted
    spectra: Tensor
    log_pupils: Tensor  # (tile, LED, y, x)
    floor: Tensor  # (tile, frame)


class Backend(Protocol):
    """`groups` are in ascending order, and `weights` is (tile, LED) for the first LEDs."""

    def run_iteration(
        self,
        data: FrameData,
        optics: TileOptics,
        spectra: Tensor,
        groups: Sequence[FrameGroup],
        step: float,
        weights: Tensor | None,
        pupil_leds: int,
    ) -> IterationResult:
        """Take one gradient step on the spectra after each group."""

    def compute_gradients(
        self,
        data: FrameData,
        optics: TileOptics,
        spectra: Tensor,
        groups: Sequence[FrameGroup],
        weights: Tensor,
    ) -> Gradients:
        """Of the weighted sum of the losses, at fixed spectra. Frames run from 0, with one "
        "LED each."""

    def compute_errors(
        self, data: FrameData, optics: TileOptics, spectra: Tensor, group: FrameGroup
    ) -> tuple[Tensor, Tensor]:
        """(tile, frame, y, x): the predicted intensity plus the floor, and the loss per pixel."""

    def subtract_background(
        self, counts: NDArray[Any], background: Floats, darks: Sequence[Tensor] | None, out: Tensor
    ) -> list[float]:
        """Of (frame, y, x) counts, with each frame's level and dark frame. Returns their maxima."""

    def store_amplitudes(
        self, images: Sequence[Tensor], scale: Tensor, floor: Tensor, mask: Tensor, out: Tensor
    ) -> None:
        """Fill (lattice, frame, y, x) of `FrameData.amplitude` from each lattice's counts."""
