"""How the stored values differ from linear, monochrome counts of the LEDs' light."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpmscope.optics.geometry import Floats


@dataclass(frozen=True)
class ExposureStep:
    frames: NDArray[np.bool_]  # (frame,): exposed longer than the capture states
    factor: float


@dataclass(frozen=True, eq=False)
class StrayLight:
    """The faint frames from which each tile estimates its own pattern."""

    frames: NDArray[np.int64]
    background: Floats  # of all frames; the pattern is in addition to it
    is_verified: bool = False  # only then is it subtracted


@dataclass(frozen=True)
class CameraModel:
    nominal_exposure: Floats = field(default_factory=lambda: np.ones(1))  # (frame,)
    black_level: float | None = None  # as stated
    tone_exponent: float = 1.0
    tone_scale: float = 1.0  # the value above the black level that the tone curve leaves unchanged
    bayer_gains: Floats | None = None  # (2, 2), from the frames' first pixel; the largest is 1
    exposure_steps: tuple[ExposureStep, ...] = ()
    stray_light: StrayLight | None = None

    @property
    def exposure_factors(self) -> Floats:
        """(frame,): the actual exposure over the stated one."""
        factors = [np.where(step.frames, step.factor, 1) for step in self.exposure_steps]
        return np.asarray(np.prod([np.ones_like(self.nominal_exposure, float), *factors], axis=0))

    @property
    def exposure(self) -> Floats:
        return self.nominal_exposure * self.exposure_factors

    def invert_tone_curve(self, values: NDArray[Any]) -> NDArray[Any]:
        """The curve is odd about the black level, so that noise stays unbiased."""
        if self.tone_exponent == 1:
            return values
        black, scale = np.float32(self.black_level or 0), np.float32(self.tone_scale)
        relative = (values.astype(np.float32) - black) / scale
        power = np.abs(relative) ** np.float32(self.tone_exponent)
        return np.asarray(np.copysign(power, relative) * scale + black)
