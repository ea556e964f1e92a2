"""The event that a reconstruction emits for each tile."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fpmscope.region import Region


@dataclass(frozen=True)
class TileSolved:
    """One tile, before it is joined to the others."""

    colour: int  # index into the capture's stacks
    region: Region  # in camera pixels
    amplitude: NDArray[np.float32]
    phase: NDArray[np.float32]
    pupil: NDArray[np.complex64]
    error_curve: list[float]
