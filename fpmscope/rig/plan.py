"""The parameters of one capture."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fpmscope.region import Region
from fpmscope.rig.base import COLOURS, Colour, RigBaseModel
from fpmscope.rig.board import Board, Led
from fpmscope.rig.scan import Scan

Illumination = Literal["sequential", "multiplexed", "sparse", "dpc"]

MIN_SIDE_PX = 32
_ROI_PATTERN = re.compile(r"\s*(\d+)\s*[xX×]\s*(\d+)\s*(?:\+\s*(\d+)\s*\+\s*(\d+)\s*)?")


class RoiSettings(RigBaseModel):
    """The `roi` key: a table, or text such as "512x512+100+200". Without offsets it is centred."""

    width_px: int = Field(ge=MIN_SIDE_PX)
    height_px: int = Field(ge=MIN_SIDE_PX)
    left_px: int | None = Field(None, ge=0)
    top_px: int | None = Field(None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _parse_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not (match := _ROI_PATTERN.fullmatch(value)):
            raise ValueError("write WIDTHxHEIGHT or WIDTHxHEIGHT+LEFT+TOP, such as 512x512")
        return dict(zip(cls.model_fields, match.groups(), strict=True))

    @classmethod
    def from_region(cls, region: Region) -> Self:
        top, left, height, width = region
        return cls(width_px=width, height_px=height, left_px=left, top_px=top)

    def resolve_region(self, shape: tuple[int, int], size: tuple[int, int] | None = None) -> Region:
        """Its position in an image of `shape`, with `size` if the camera rounds the size."""
        height, width = size or (self.height_px, self.width_px)
        top = (shape[0] - height) // 2 if self.top_px is None else self.top_px
        left = (shape[1] - width) // 2 if self.left_px is None else self.left_px
        return Region(top, left, height, width)


class Plan(RigBaseModel):
    window: int = Field(15, ge=1)  # LEDs along each side, around the one nearest the axis
    illumination: Illumination = "sequential"
    colours: tuple[Colour, ...] = Field(("green",), min_length=1)
    roi: RoiSettings | None = None  # the whole sensor when absent

    exposure_ms: float | None = Field(None, gt=0, le=60_000)  # of bright field; absent: automatic
    darkfield_factor: float = Field(32.0, ge=1, le=10_000)  # applies to `exposure_ms` only
    longest_exposure_ms: float = Field(300.0, gt=0, le=60_000)  # bounds automatic exposure
    gain_db: float = Field(0.0, ge=0, le=100)

    averages: int = Field(1, ge=1, le=256)
    hdr_brackets: tuple[Annotated[float, Field(gt=1, le=1024)], ...] = Field((), max_length=8)
    """Further exposures of each LED, as multiples of the first, merged into one frame."""

    time_points: int = Field(1, ge=1, le=100_000)
    interval_s: float = Field(0.0, ge=0, le=7 * 24 * 3600)  # from one start to the next
    scan: Scan | None = None  # absent: one field, and the stage does not move

    @field_validator("illumination", mode="before")
    @classmethod
    def _normalise_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator("colours")
    @classmethod
    def _sort_colours(cls, colours: tuple[Colour, ...]) -> tuple[Colour, ...]:
        return tuple(colour for colour in COLOURS if colour in colours)

    @property
    def merges_exposures(self) -> bool:
        """Whether a stored frame merges several exposures, and so has fractional counts."""
        return self.averages > 1 or bool(self.hdr_brackets)

    def select_leds(self, board: Board) -> list[Led]:
        """The working LEDs of the window, row by row."""
        return board.select_window(self.window)
