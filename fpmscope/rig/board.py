"""The LED board: its layout, its wiring and its pose."""

import cmath
import math
import statistics
import zlib
from itertools import product
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PrivateAttr, ValidationError, model_validator

from fpmscope.rig.base import Colour, RigBaseModel
from fpmscope.rig.layout import Led as Led
from fpmscope.rig.layout import LedLayout, build_grid_layout, build_table_layout
from fpmscope.rig.validation import create_rig_error

DEFAULT_CENTRE = (9.0, 9.0)
MAX_LED_COUNT = 128 * 128
GRID_KEYS = ("rows", "columns", "pitch_mm", "centre_led", "serpentine")
RING_TOLERANCE = 1.005  # ratio of illumination angles within which LEDs belong to one ring


def _validate_wavelength(value: float) -> float:
    if 0.2 <= value <= 2:
        return value
    hint = f": {value:g} looks like nanometres, so write {value / 1000:g}"
    raise ValueError("must be from 0.2 to 2 micrometres" + hint * (200 <= value <= 2000))


Wavelength = Annotated[float, AfterValidator(_validate_wavelength)]
Coordinate = Annotated[float, Field(ge=-1e4, le=1e4)]
PositionTable = tuple[Annotated[tuple[Coordinate, ...], Field(min_length=2, max_length=3)], ...]


class Board(RigBaseModel):
    rows: int = Field(20, ge=1, le=128)
    columns: int = Field(20, ge=1, le=128)
    pitch_mm: float = Field(4.0, gt=0)
    wavelength_um: dict[Colour, Wavelength] = Field(
        {"red": 0.630, "green": 0.532, "blue": 0.470}, min_length=1
    )

    centre_led: tuple[float, float] | None = None  # None: the middle of the board
    height_mm: float = Field(100.0, gt=0)
    shift_mm: tuple[float, float] = (0.0, 0.0)
    rotation_deg: float = 0.0
    colour_offset_mm: dict[Colour, tuple[float, float]] = {}

    # Unflipped, columns run along the image's x and rows along its y. The swap comes first.
    swap_axes: bool = False
    flip_x: bool = False
    flip_y: bool = False

    serpentine: bool = False  # the chain runs backwards along odd rows
    colour_order: str = Field("rgb", pattern="^(rgb|rbg|grb|gbr|brg|bgr)$")
    dead_leds: tuple[Led, ...] = ()

    positions_mm: PositionTable | None = Field(None, min_length=2, max_length=MAX_LED_COUNT)
    """(x, y) or (x, y, z) by LED number. It replaces the values of `GRID_KEYS`."""

    _layout: LedLayout = PrivateAttr()

    @model_validator(mode="before")
    @classmethod
    def _set_default_centre(cls, data: Any) -> Any:
        """Resolved here, so that no copy or file depends on which keys were given."""
        if isinstance(data, dict) and data.get("positions_mm") is not None:
            return {key: value for key, value in data.items() if key not in GRID_KEYS}
        if isinstance(data, dict) and data.keys().isdisjoint({"rows", "columns"}):
            return {"centre_led": DEFAULT_CENTRE, **data}
        return data

    @model_validator(mode="after")
    def _build_layout(self) -> Self:
        if self.positions_mm is None:
            shape = self.rows, self.columns
            self._layout = build_grid_layout(shape, self.pitch_mm, self.origin, self.serpentine)
            return self
        self._layout = layout = build_table_layout(self.positions_mm)
        vars(self).update(rows=layout.shape[0], columns=layout.shape[1], pitch_mm=layout.pitch_mm)
        depth_mm = -min(z for _, _, z in layout.positions_mm.values())
        if self.height_mm <= depth_mm:
            raise ValueError(
                f"height_mm = {self.height_mm:g} must exceed {depth_mm:g}, the distance that the "
                "outer LEDs of positions_mm extend from the central LED towards the sample"
            )
        return self

    @model_validator(mode="after")
    def _check_led_bounds(self) -> Self:
        entries = [("centre_led", self.origin), *(("dead_leds", led) for led in self.dead_leds)]
        for key, (row, column) in entries:
            if not (0 <= row <= self.rows - 1 and 0 <= column <= self.columns - 1):
                raise ValueError(
                    f"{key} [{row:g}, {column:g}] is not on a board of {self.rows} rows and "
                    f"{self.columns} columns, which count from 0"
                )
        return self

    @property
    def layout(self) -> LedLayout:
        return self._layout

    @property
    def origin(self) -> tuple[float, float]:
        """The (row, column) of a grid that lies at `shift_mm`. A table has (0, 0) there."""
        return self.centre_led or ((self.rows - 1) / 2, (self.columns - 1) / 2)

    @property
    def leds(self) -> list[Led]:
        """Every LED, row by row."""
        return list(product(range(self.rows), range(self.columns)))

    def get_chain_index(self, led: Led) -> int:
        """The LED's index on the data chain, counted from 0."""
        return self._layout.numbers[led[0], led[1]]

    def get_position_mm(self, led: Led, colour: Colour) -> tuple[float, float, float]:
        """(x, y, z) of one emitter, seen from the sample at the centre of the camera's frame."""
        x, y, z = self._layout.positions_mm[led[0], led[1]]
        x, y, height_mm = self.transform_point_mm(x, y, colour)
        return x, y, height_mm + z

    def transform_point_mm(self, x: float, y: float, colour: Colour) -> tuple[float, float, float]:
        """The position of a point at (x, y) from the origin, in the board's own axes."""
        if self.swap_axes:
            x, y = y, x
        position = complex(-x if self.flip_x else x, -y if self.flip_y else y)
        position *= cmath.exp(1j * math.radians(self.rotation_deg))
        position += complex(*self.shift_mm) + complex(*self.colour_offset_mm.get(colour, (0, 0)))
        return position.real, position.imag, self.height_mm

    def replace_positions(self, positions_mm: PositionTable | None) -> Self:
        """Apply a device's position table, unless this board has one or its grid is congruent."""
        if self.positions_mm or not positions_mm:
            return self
        try:
            board = self.model_validate(dict(self) | {"positions_mm": positions_mm})
        except ValidationError as error:
            source = "[board], with the LED positions reported by the device,"
            raise create_rig_error(error, Board, source) from error
        return self if self._layout.is_congruent(board.layout) else board

    def compute_tangent(self, led: Led) -> float:
        """The tangent of the green emitter's illumination angle."""
        x, y, z = self.get_position_mm(led, "green")
        return math.hypot(x, y) / z

    def sort_leds_by_angle(self) -> list[Led]:
        return sorted(self.leds, key=self.compute_tangent)

    def select_window(self, window: int) -> list[Led]:
        """The working LEDs of a plan's window, row by row."""
        nearest = self.sort_leds_by_angle()
        if self._layout.is_grid:
            # An even window is centred between four LEDs.
            centre = map(statistics.mean, zip(*nearest[: 1 if window % 2 else 4], strict=True))
            spans = []
            for middle, count in zip(centre, self._layout.shape, strict=True):
                # At the board's edge, the window moves inward.
                first = max(0, min(round(middle - (window - 1) / 2), count - window))
                spans.append(range(count)[first : first + window])
            selected = list(product(spans[0], spans[1]))
        else:
            limit = RING_TOLERANCE * self.compute_tangent(nearest[: window**2][-1])
            selected = [led for led in nearest if self.compute_tangent(led) <= limit]
        return sorted(set(selected) - set(self.dead_leds))

    @property
    def max_window(self) -> int:
        """The smallest window that selects every LED."""
        layout = self._layout
        return max(layout.shape) if layout.is_grid else math.isqrt(len(layout.numbers) - 1) + 1

    def compute_ring_index(self, radius_mm: float) -> int:
        """A distance from the optical axis, in LED pitches."""
        return round(radius_mm / self.pitch_mm)

    @property
    def pitch_rad(self) -> float:
        """The angle between neighbouring LEDs near the optical axis."""
        return self.pitch_mm / self.height_mm

    def format_led(self, led: Led) -> str:
        return f"row {led[0]}, column {led[1]}" if self._layout.is_grid else f"number {led[1]}"

    def format_address(self, led: Led) -> str:
        return f"{led[0]}, {led[1]}" if self._layout.is_grid else str(led[1])

    def format_size(self) -> str:
        count = f"{self.rows * self.columns} LEDs"
        return f"{self.rows} x {self.columns} = {count}" if self._layout.is_grid else count

    def get_wiring(self) -> dict[str, Any]:
        """The values that determine which emitter an address lights, for comparison."""
        wiring = self.model_dump(include={"rows", "columns", "serpentine", "colour_order"})
        checksum = self.positions_mm and f"{zlib.crc32(repr(self.positions_mm).encode()):08x}"
        return wiring | {"the checksum of positions_mm": checksum}
