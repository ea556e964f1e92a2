"""The forward model: frame = sum over LEDs of weight * |ifft2(P(f) O(f - sine / wavelength))|².

Spectra are centred, so that an LED's window is a plain slice. Transforming a centred window
multiplies the field by a checkerboard of signs, which does not change the intensity.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpmscope.optics.geometry import Floats
from fpmscope.optics.pupil import Pupil
from fpmscope.optics.windows import Windows

Shape = tuple[int, int]


@dataclass(frozen=True)
class Patch:
    """A periodic domain of the sample. Its size sets the frequency step of its spectra."""

    size_um: tuple[float, float]
    wavelength_um: float

    @classmethod
    def from_pixels(cls, shape: Shape, pixel_um: float, wavelength_um: float) -> "Patch":
        return cls((shape[0] * pixel_um, shape[1] * pixel_um), wavelength_um)

    @property
    def sine_step(self) -> Floats:
        return np.asarray(self.wavelength_um / np.array(self.size_um))

    def compute_sine_axes(
        self, shape: Shape, device: torch.device | None = None
    ) -> tuple[Tensor, Tensor]:
        """The (y, x) sines of a centred spectrum's rows and columns, ready to broadcast."""
        y, x = (
            (torch.arange(count, device=device) - count // 2) * float(step)
            for count, step in zip(shape, self.sine_step, strict=True)
        )
        return y[:, None], x[None, :]

    def quantise_sines(self, sines: Floats) -> tuple[NDArray[np.int64], Floats]:
        """Whole frequency steps, and the rounding remainders as sines."""
        shifts = np.rint(sines / self.sine_step).astype(np.int64)
        return shifts, sines - shifts * self.sine_step

    def compute_pupil_box(self, na: float) -> Shape:
        rows, columns = (2 * np.ceil(1.05 * na / self.sine_step).astype(int) + 2).tolist()
        return rows, columns

    def compute_curvature(
        self, shape: Shape, per_mm: float, device: torch.device | None = None
    ) -> Tensor:
        """The spherical wave of a point source, without its tilt at the patch's centre."""
        rate = math.pi * per_mm / 1e3 / self.wavelength_um
        y, x = (
            rate * ((torch.arange(count, device=device) / count - 0.5) * size).square()
            for count, size in zip(shape, self.size_um, strict=True)
        )
        return torch.outer(compute_phasor(y), compute_phasor(x))


class Prediction(NamedTuple):
    filtered: Tensor  # (tile, LED, *box): window times pupil, the paper's phi_l
    field: Tensor  # (tile, LED, y, x), on the camera
    intensity: Tensor  # (tile, frame, y, x)


def predict_frames(
    windows: Windows,
    leds: slice,
    pupils: Tensor,
    field_shape: Shape,
    binning: int = 1,
    patterns: Tensor | None = None,
) -> Prediction:
    """`patterns` holds the (frame, LED) weights of `leds`. None is the identity."""
    filtered = windows.apply_pupils(leds, pupils)
    field = propagate_to_camera(filtered, field_shape)
    return Prediction(filtered, field, detect_intensity(field, binning, patterns))


def render_frames(
    spectrum: Tensor, patch: Patch, pupil: Pupil, sines: Floats, shape: Shape
) -> Tensor:
    """(LED, *shape) intensities for the exact (y, x) sines at the patch's centre.

    `spectrum` includes the illumination's curvature, and must contain every LED's window.
    """
    box, device = patch.compute_pupil_box(pupil.na), spectrum.device
    shifts, remainders = patch.quantise_sines(sines)
    y, x = patch.compute_sine_axes(box, device)
    offsets = torch.tensor(remainders, dtype=torch.float32, device=device)[:, :, None, None]
    pupils = pupil.values(y + offsets[:, 0], x + offsets[:, 1])
    binning = max(math.ceil(side / count) for side, count in zip(box, shape, strict=True))
    field_shape = (shape[0] * binning, shape[1] * binning)
    if binning > 1:
        pupils *= compute_shift_ramp(box, field_shape, [(1 - binning) / 2] * 2, device)
    windows = Windows(spectrum[None], shifts[None], box)
    return predict_frames(windows, slice(None), pupils[None], field_shape, binning).intensity[0]


def propagate_to_camera(filtered: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.fft.ifft2(filtered, s=shape, norm="forward")  # type: ignore[no-any-return]


def propagate_to_pupil(field: Tensor, box: Sequence[int]) -> Tensor:
    """The adjoint of `propagate_to_camera`, divided by the field's sample count."""
    return torch.fft.fft2(field, norm="forward")[..., : box[0], : box[1]]  # type: ignore[no-any-return]


def detect_intensity(field: Tensor, binning: int = 1, patterns: Tensor | None = None) -> Tensor:
    """Average over pixels of `binning`² samples, and sum each frame's LEDs incoherently."""
    power = compute_intensity(field)
    if binning > 1:
        power = power.unflatten(-1, (-1, binning)).unflatten(-3, (-1, binning)).mean((-3, -1))  # type: ignore[no-untyped-call]
    return power if patterns is None else torch.einsum("fl,tlyx->tfyx", patterns, power)


def expand_to_fields(values: Tensor, binning: int = 1, patterns: Tensor | None = None) -> Tensor:
    """The adjoint of the sums in `detect_intensity`: from frames' pixels to LEDs' samples."""
    if patterns is not None:
        values = torch.einsum("fl,tfyx->tlyx", patterns, values)
    if binning > 1:
        values = values.repeat_interleave(binning, -1).repeat_interleave(binning, -2)
    return values


def compute_intensity(field: Tensor) -> Tensor:
    squares = torch.view_as_real(field.resolve_conj()).square()
    return squares[..., 0] + squares[..., 1]


def compute_phasor(phase: Tensor) -> Tensor:
    return torch.complex(torch.cos(phase), torch.sin(phase))


def to_spectrum(field: Tensor) -> Tensor:
    """Scaled so that a window's inverse transform has the field's own amplitude."""
    return torch.fft.fftshift(torch.fft.fft2(field, norm="forward"), dim=(-2, -1))  # type: ignore[no-any-return]


def to_field(spectrum: Tensor) -> Tensor:
    return torch.fft.ifft2(torch.fft.ifftshift(spectrum, dim=(-2, -1)), norm="forward")  # type: ignore[no-any-return]


def resize_spectrum(spectrum: Tensor, shape: Sequence[int]) -> Tensor:
    """Crop or zero-pad a centred spectrum."""
    margins: list[int] = []
    for old, new in zip(spectrum.shape[:-3:-1], shape[::-1], strict=True):
        before = new // 2 - old // 2
        margins += [before, new - old - before]
    return torch.nn.functional.pad(spectrum, margins)


def compute_shift_ramp(
    box: Shape, shape: Shape, offset: Sequence[float], device: torch.device | None = None
) -> Tensor:
    """The pupil factor that shifts the samples of a field of `shape` by (y, x) `offset` samples."""
    y, x = (
        (torch.arange(side, device=device) - side // 2) * (2 * math.pi * shift / count)
        for side, count, shift in zip(box, shape, offset, strict=True)
    )
    return torch.outer(compute_phasor(y), compute_phasor(x))
