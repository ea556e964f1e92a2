"""Calibrated parameters other than the board's pose, which initialise captures and the solver."""

import datetime
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat

from fpmscope.rig.base import Colour, RigBaseModel

FieldMap = tuple[float, float, float, float, float, float]
"""Weights of 1, y, x, y², xy and x², in millimetres on the sample from the sensor's centre."""

Sine = Annotated[float, Field(gt=0, le=1)]


class ColourCalibration(RigBaseModel):
    zernike_rad: tuple[FieldMap, ...] = ()
    """Noll terms from 4 up. Defocus counts from the main colour's focus at the sensor's centre."""

    flat_field: FieldMap | None = None
    """The illumination measured through a blank slide, relative to the LEDs' own fall-off."""

    led_brightness: tuple[PositiveFloat, ...] = ()
    """Relative to an ideal flat board, for every LED, row by row."""

    exposure_ms: tuple[tuple[Sine, PositiveFloat], ...] = ()
    """For each ring of LEDs, outward and at 0 dB: its largest illumination NA, and its exposure."""


class Calibration(RigBaseModel):
    date: datetime.datetime | None = None  # when it was verified
    simulated: bool = False  # measured on the simulated microscope
    extra_curvature_per_mm: float = 0.0  # of the illumination, beyond 1 / board.height_mm
    aperture_edge: float | None = Field(None, gt=0, lt=1)  # its width, in pupil radii
    hot_pixels: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()  # (y, x) on the sensor
    colours: dict[Colour, ColourCalibration] = {}
