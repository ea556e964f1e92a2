"""The fields of a scan: a grid at each site, which is a point, a listed position or a well."""

import math
import re
from itertools import product
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from fpmscope.rig.base import RigBaseModel
from fpmscope.rig.stage import StageCoordinate

MIN_OVERLAP_PX = 48  # registration needs this much, whatever the field's size
Length = Annotated[float, Field(gt=0, le=1000)]
FieldCount = Annotated[int, Field(ge=1, le=1000)]
Direction = Literal["+x", "-x", "+y", "-y"]

_DIRECTIONS = {"+x": 1, "-x": -1, "+y": 1j, "-y": -1j}
_WELL_RANGE = re.compile(r"([A-Z])(\d{1,3})(?:[-–:]([A-Z])(\d{1,3}))?")


class PlateLayout(NamedTuple):
    row_count: int
    column_count: int
    pitch_mm: float


PLATES = {
    6: PlateLayout(2, 3, 39.12),
    12: PlateLayout(3, 4, 26.0),
    24: PlateLayout(4, 6, 19.3),
    48: PlateLayout(6, 8, 13.08),
    96: PlateLayout(8, 12, 9.0),
    384: PlateLayout(16, 24, 4.5),
}


class ScanSite(RigBaseModel):
    """The centre of a grid of fields, in the stage's coordinates."""

    x_um: StageCoordinate
    y_um: StageCoordinate
    z_um: StageCoordinate | None = None  # where focusing starts; None: the previous field's
    name: str = Field("", pattern=r"^[\w -]{0,40}$")  # becomes part of a file name

    @model_validator(mode="before")
    @classmethod
    def _parse_sequence(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) <= len(cls.model_fields):
            return dict(zip(cls.model_fields, value, strict=False))
        return value


class Scan(RigBaseModel):
    size_mm: tuple[Length, Length] | None = None  # (width, height) to cover at each site
    grid: tuple[FieldCount, FieldCount] | None = None  # or the (columns, rows) of fields
    overlap: float = Field(0.15, ge=0.1, le=0.75)  # of a field's side

    centre_um: tuple[StageCoordinate, StageCoordinate] | None = None
    """Of the rectangle, or of well A1. None is the stage's position when the scan starts."""

    positions: tuple[ScanSite, ...] = Field((), max_length=10_000)
    plate: int | None = None  # the number of wells
    wells: str = Field("", max_length=4000)  # such as "A1-B3, C5"; every well when empty
    well_pitch_mm: Length | None = None  # replaces the plate's standard pitch
    plate_axes: tuple[Direction, Direction] = ("+x", "+y")  # the stage's, from A1 to A2 and to B1

    skip_empty: bool = True
    autofocus: bool = True

    @field_validator("size_mm", "grid", mode="before")
    @classmethod
    def _parse_size(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if len(sides := re.split(r"[xX×*]", value)) != 2:
            raise ValueError("write WIDTHxHEIGHT, such as 5x4")
        return [side.strip().replace(",", ".") for side in sides]

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.size_mm and self.grid:
            raise ValueError("give size_mm or grid, not both")
        if self.positions and (self.plate or self.centre_um):
            raise ValueError("positions cannot be combined with plate or centre_um")
        if self.plate not in (None, *PLATES) or (self.wells and not self.plate):
            raise ValueError(f"plate must be the number of wells: {', '.join(map(str, PLATES))}")
        if self.plate_axes[0][1] == self.plate_axes[1][1]:
            raise ValueError('plate_axes must name both axes, such as ["+x", "-y"]')
        self._list_wells()
        return self

    def list_sites(self, current_xy_um: tuple[float, float] = (0, 0)) -> list[ScanSite]:
        """In the order of the scan. `current_xy_um` applies if there is no `centre_um`."""
        if self.positions:
            sites = enumerate(self.positions, 1)
            return [site.changed(name=site.name or f"P{number}") for number, site in sites]
        origin = complex(*self.centre_um or current_xy_um)
        if not self.plate:
            return [ScanSite(x_um=origin.real, y_um=origin.imag)]
        pitch_um = 1e3 * (self.well_pitch_mm or PLATES[self.plate].pitch_mm)
        column_step, row_step = (pitch_um * _DIRECTIONS[name] for name in self.plate_axes)
        centres = {
            f"{chr(ord('A') + row)}{column + 1}": origin + row * row_step + column * column_step
            for row, column in self._list_wells()
        }
        return [ScanSite(x_um=xy.real, y_um=xy.imag, name=name) for name, xy in centres.items()]

    def compute_grid(self, shape: tuple[int, int], pixel_um: float) -> list[list[float]]:
        """The x and the y offsets in µm from a site, for fields of `shape` (height, width)."""
        offsets_um = []
        for axis, side_px in enumerate(reversed(shape)):
            overlap_px = max(self.overlap * side_px, min(MIN_OVERLAP_PX, side_px / 2))
            step_um, count = (side_px - overlap_px) * pixel_um, self.grid[axis] if self.grid else 1
            if self.size_mm:
                excess_um = 1e3 * self.size_mm[axis] - side_px * pixel_um
                count += max(0, math.ceil(excess_um / step_um - 1e-6))
            offsets_um.append([(index - (count - 1) / 2) * step_um for index in range(count)])
        return offsets_um

    def count_fields(self, shape: tuple[int, int], pixel_um: float) -> int:
        site_count = len(self.positions or self._list_wells()) or 1
        return site_count * math.prod(map(len, self.compute_grid(shape, pixel_um)))

    def _list_wells(self) -> list[tuple[int, int]]:
        """(row, column) from 0, with odd rows reversed to shorten the path."""
        if not self.plate:
            return []
        row_count, column_count, _ = PLATES[self.plate]
        last_well = f"{chr(ord('A') + row_count - 1)}{column_count}"
        text = re.sub(r"\s*([-–:])\s*", r"\1", self.wells.upper())
        wells = set[tuple[int, int]]()
        for item in re.findall(r"[^\s,;]+", text) or [f"A1-{last_well}"]:
            if not (match := _WELL_RANGE.fullmatch(item)):
                raise ValueError(f"wells has {item!r:.20}; write wells and blocks as A1-B3, C5")
            top, bottom = sorted(ord(name) - ord("A") for name in (match[1], match[3] or match[1]))
            left, right = sorted(int(number) - 1 for number in (match[2], match[4] or match[2]))
            if bottom >= row_count or left < 0 or right >= column_count:
                raise ValueError(f"wells has {item}, and the plate has A1 to {last_well}")
            wells.update(product(range(top, bottom + 1), range(left, right + 1)))
        return sorted(wells, key=lambda well: (well[0], -well[1] if well[0] % 2 else well[1]))
