"""Refocus a reconstructed image numerically."""

import numpy as np
import torch
from numpy.typing import NDArray

from fpmscope.errors import DataError, ErrorCode
from fpmscope.optics import forward
from fpmscope.optics.pupil import compute_defocus_phase
from fpmscope.reconstruction.tiling import find_fft_size
from fpmscope.rig.board import Wavelength
from fpmscope.rig.validation import FiniteFloat, PositiveFloat, validate_arguments

MAX_SINE = 0.5


@validate_arguments
def refocus(
    amplitude: NDArray[np.float32],
    phase: NDArray[np.float32],
    *,
    pixel_um: PositiveFloat,
    wavelength_um: Wavelength,
    distance_um: FiniteFloat,
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The (y, x) amplitude and phase under a further defocus of `distance_um`."""
    if np.ndim(amplitude) != 2 or np.shape(amplitude) != np.shape(phase):
        shapes = f"amplitude has the shape {np.shape(amplitude)} and phase {np.shape(phase)}"
        message = f"{shapes}; both must be the same (y, x)."
        raise DataError(message, ErrorCode.INVALID_PARAMETER, parameters=("amplitude", "phase"))
    field = forward.compute_phasor(torch.tensor(phase)) * torch.tensor(amplitude)
    # Padded as far as light spreads, which prevents wrap-around.
    margin = min(int(abs(distance_um) * MAX_SINE / pixel_um) + 1, max(field.shape))
    height, width = field.shape
    shape = find_fft_size(height + 2 * margin), find_fft_size(width + 2 * margin)
    pads = (margin, shape[1] - width - margin, margin, shape[0] - height - margin)
    field = torch.nn.functional.pad(field[None], pads, mode="replicate")[0]
    y, x = forward.Patch.from_pixels(shape, pixel_um, wavelength_um).compute_sine_axes(shape)
    defocus_rad = distance_um * compute_defocus_phase(y * y + x * x, wavelength_um)
    field = forward.to_field(forward.to_spectrum(field) * forward.compute_phasor(defocus_rad))
    field = field[margin : margin + height, margin : margin + width]
    return field.abs().numpy(), field.angle().numpy()
