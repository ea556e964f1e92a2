"""Differential phase contrast: a fast phase estimate from frames lit by halves of the aperture."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import Field
from torch import Tensor

from fpmscope.data.capture import Stack
from fpmscope.errors import DataError, ErrorCode
from fpmscope.optics import forward
from fpmscope.optics.geometry import Floats, compute_sines
from fpmscope.optics.pupil import Pupil
from fpmscope.reconstruction import weak_object
from fpmscope.rig.board import Wavelength
from fpmscope.rig.validation import PositiveFloat, validate_arguments

DAMPING = 0.01  # less amplifies model errors at the lowest frequencies
MIN_TRANSMITTANCE = 0.02  # of a frame's mean; darker pixels are mostly noise
MAX_LED_RADIUS = 1.2  # in pupil radii

Pattern = tuple[tuple[float, float], ...]


class Inversion(NamedTuple):
    log_field: Tensor  # log(amplitude) + i * phase, with a mean of about 0
    power: float  # of the frames' contrast
    explained_power: float


@validate_arguments
def dpc_phase(
    frames: ArrayLike,
    patterns: Sequence[ArrayLike],
    *,
    pixel_um: PositiveFloat,
    wavelength_um: Wavelength,
    na: Annotated[float, Field(gt=0, lt=1)],
) -> NDArray[np.float32]:
    """Radians, from (K, h, w) frames without their black level, and the (y, x) sines lit in each.

    It holds for weak samples in focus, and lacks the lowest frequencies.
    """
    images = torch.tensor(np.asarray(frames, np.float32))
    lit = tuple(tuple((y, x) for y, x in np.asarray(sines, float).tolist()) for sines in patterns)
    if images.ndim != 3 or len(images) != len(lit) or len(lit) < 2:
        message = "DPC needs two or more frames, and one pattern of LEDs for each."
        raise DataError(message, ErrorCode.FRAME_COUNT_MISMATCH, parameter="patterns")
    shape = images.shape[1], images.shape[2]
    gain = _compute_cached_gain(lit, shape, pixel_um, Pupil(na, wavelength_um))
    return invert_frames(images, gain).log_field.imag.contiguous().numpy()


def is_dpc_stack(stack: Stack, na: float) -> bool:
    """Whether every frame is lit by several LEDs, all in or next to bright field."""
    sines = compute_sines(stack.led_xyz_mm)[stack.patterns.led_indices]
    min_led_count = np.bincount(stack.patterns.frame_indices).min()
    return bool(min_led_count > 1 and np.hypot(*sines.T).max() < MAX_LED_RADIUS * na)


def compute_gain(
    sines: Floats, weights: Floats, shape: forward.Shape, pixel_um: float, pupil: Pupil
) -> Tensor:
    """The (frame, y, x) gain of `weak_object` within twice the NA, for (frame, LED) `weights`."""
    patch = forward.Patch.from_pixels(shape, pixel_um, pupil.wavelength_um)
    rows, columns = np.minimum(shape, np.ceil(4 * pupil.na / patch.sine_step)).astype(int).tolist()
    y, x = patch.compute_sine_axes((rows, columns))
    led_y, led_x = torch.tensor(sines.T, dtype=torch.float32)
    direct = pupil.values(led_y, led_x)
    factors = torch.tensor(weights, dtype=torch.float32) * direct.conj()
    factors /= (factors * direct).real.sum(1, keepdim=True)
    gain = torch.zeros((len(weights), rows, columns), dtype=torch.complex64)
    for factor, sine_y, sine_x in zip(factors.T, led_y, led_x, strict=True):
        gain.addcmul_(factor[:, None, None], pupil.values(y + sine_y, x + sine_x))
    return gain


def compute_contrast(frames: Tensor) -> Tensor:
    """The logarithm separates absorption from phase also where the sample absorbs strongly."""
    relative = frames / frames.mean((1, 2), keepdim=True).clamp(min=1e-30)
    logarithm = relative.clamp_(min=MIN_TRANSMITTANCE).log_()
    return logarithm - logarithm.mean((1, 2), keepdim=True)


def invert_frames(frames: Tensor, gain: Tensor, margins_px: forward.Shape = (0, 0)) -> Inversion:
    """The domain of `gain` exceeds the frames by `margins_px`, below and to the right."""
    contrast = compute_contrast(frames)
    for axis, margin_px in enumerate(margins_px, 1):
        # A step at the periodic boundary would ring, so each last line fades into the first.
        fractions = torch.linspace(0, 1, margin_px + 2)[1:-1].reshape(-1, *[1] * (2 - axis))
        first, last = (contrast.narrow(axis, index, 1) for index in (0, -1))
        contrast = torch.cat([contrast, last.lerp(first, fractions)], axis)
    spectra = forward.resize_spectrum(forward.to_spectrum(contrast), gain.shape[1:])
    psi, explained = invert_spectra(spectra, gain)
    image = forward.to_field(forward.resize_spectrum(psi, contrast.shape[1:]))
    power = float(forward.compute_intensity(spectra).sum())
    return Inversion(image[: frames.shape[1], : frames.shape[2]], power, explained)


def invert_spectra(spectra: Tensor, gain: Tensor) -> tuple[Tensor, float]:
    """The spectrum of the log field, and the power of `spectra` that it explains."""
    psi, power = weak_object.invert_contrast(spectra, gain, weak_object.mirror_gain(gain), DAMPING)
    return psi, float(power.sum())


@lru_cache(maxsize=2)
def _compute_cached_gain(
    patterns: tuple[Pattern, ...], shape: forward.Shape, pixel_um: float, pupil: Pupil
) -> Tensor:
    sines = np.reshape([sine for pattern in patterns for sine in pattern], (-1, 2))
    weights = np.repeat(np.eye(len(patterns)), list(map(len, patterns)), axis=1)
    bright = np.hypot(*sines.T) < pupil.na
    if not weights[:, bright].any(axis=1).all():
        message = f"Every DPC pattern needs a bright-field LED, within na={pupil.na}."
        raise DataError(message, ErrorCode.INVALID_PARAMETER, parameter="patterns")
    return compute_gain(sines[bright], weights[:, bright], shape, pixel_um, pupil)
