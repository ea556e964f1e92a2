"""The motorised stage, and the Micro-Manager installation that may drive it or the camera."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from fpmscope.rig.base import RigBaseModel

StageCoordinate = Annotated[float, Field(ge=-1e7, le=1e7)]
StageAxes = tuple[tuple[float, float], tuple[float, float]]
IDENTITY_AXES: StageAxes = ((1.0, 0.0), (0.0, 1.0))


def _check_order(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] >= limits[1]:
        raise ValueError("must be [minimum, maximum], with the minimum below the maximum")
    return limits


TravelRange = Annotated[tuple[StageCoordinate, StageCoordinate], AfterValidator(_check_order)]


class StageSettings(RigBaseModel):
    driver: Literal["none", "grbl", "micromanager"] = "none"
    port: str = ""  # of a GRBL controller
    baud: int = Field(115200, ge=300, le=12_000_000)

    x_range_um: TravelRange | None = None  # in the stage's coordinates
    y_range_um: TravelRange | None = None
    z_range_um: TravelRange | None = None  # None: the focus axis is never moved

    speed_mm_per_s: float = Field(2.0, gt=0, le=1000)
    focus_speed_mm_per_s: float = Field(0.5, gt=0, le=1000)
    settle_ms: float = Field(200.0, ge=0, le=60_000)
    timeout_s: float = Field(10.0, gt=0, le=3600)  # beyond the time that the distance needs
    tolerance_um: float = Field(10.0, gt=0)  # between the target and the reported position
    backlash_um: float = Field(0.0, ge=0, le=2000)  # x and y end with this distance upwards

    axes: StageAxes | None = None
    """The matrix from the stage's (x, y) to the field's position along the image's (x, y)."""

    focus_scale: float | None = None  # the change of the defocus per µm of z

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if self.driver != "none" and not (self.x_range_um and self.y_range_um):
            raise ValueError("give the travel limits x_range_um and y_range_um, such as [0, 50000]")
        if self.driver == "grbl" and not self.port:
            raise ValueError('the driver "grbl" needs the controller\'s `port`, such as "COM4"')
        (xx, xy), (yx, yy) = self.axes or IDENTITY_AXES
        if abs(xx * yy - xy * yx) < 1e-4 or self.focus_scale == 0:
            raise ValueError("axes must be an invertible matrix, and focus_scale must not be 0")
        return self

    def convert_to_slide(self, x_um: float, y_um: float) -> tuple[float, float]:
        """From the stage's coordinates to the slide's, which run along the image's axes."""
        (xx, xy), (yx, yy) = self.axes or IDENTITY_AXES
        return xx * x_um + xy * y_um, yx * x_um + yy * y_um

    def convert_to_stage(self, x_um: float, y_um: float) -> tuple[float, float]:
        (xx, xy), (yx, yy) = self.axes or IDENTITY_AXES
        determinant = xx * yy - xy * yx
        return (yy * x_um - xy * y_um) / determinant, (xx * y_um - yx * x_um) / determinant


class MicroManagerSettings(RigBaseModel):
    config: str = ""  # the hardware configuration, a .cfg file
    directory: str = ""  # of the device adapters; the installation that is found when empty
