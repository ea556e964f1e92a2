"""The objective and the camera."""

from typing import Literal

from pydantic import Field

from fpmscope.rig.base import RigBaseModel


class Objective(RigBaseModel):
    na: float = Field(0.1, gt=0, lt=1)
    magnification: float = Field(4.0, gt=0)


class Camera(RigBaseModel):
    pixel_um: float = Field(3.45, gt=0)
    width_px: int = Field(2448, ge=32, le=32768)
    height_px: int = Field(2048, ge=32, le=32768)
    black_level: float | None = None  # counts; estimated from the frames when absent
    white_level: float | None = Field(None, gt=0)  # counts at which a pixel saturates

    driver: Literal["gentl", "micromanager"] = "gentl"
    producer: str = ""  # the GenTL driver's .cti file; searched for when empty
    serial_number: str = Field("", coerce_numbers_to_str=True)  # to choose among several cameras
    pixel_format: str = ""  # such as "Mono16"; the best that the camera offers when empty
    trigger: Literal["software", "hardware"] = "software"  # hardware: a pulse from the LED board
    trigger_line: str = "Line1"  # the camera's input for that pulse
