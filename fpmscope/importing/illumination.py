"""Determine which LEDs illuminate each frame."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fpmscope.data.patterns import Patterns
from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers import orders
from fpmscope.formats.readers.orders import LedOrder
from fpmscope.formats.readers.patterns import read_patterns
from fpmscope.formats.readers.source import FrameSource, LedCoordinates, Pattern
from fpmscope.formats.readers.tables import LedTable, read_leds
from fpmscope.importing.request import ImportRequest
from fpmscope.rig import Board, Colour, Rig
from fpmscope.store.capture_format import PlannedStack

GRID_KEYS = ("pitch_mm", "height_mm")


@dataclass(frozen=True)
class Illumination:
    table: LedTable
    origin: str  # where the table comes from, for messages
    board_keys: tuple[str, ...]  # the arguments that the positions depend on
    order: LedOrder | None = None
    patterns: list[Pattern] | None = None
    is_in_board_axes: bool = True  # if false, `table.xyz_mm` already includes the board's pose

    @property
    def frame_count(self) -> int:
        return len(self.patterns or self.table)

    def build_stack(self, rig: Rig, board: Board, colour: Colour) -> PlannedStack:
        """LEDs that no pattern lights are omitted."""
        grid, xyz_mm = self.table.grid, self.table.xyz_mm
        if xyz_mm is None:
            xyz_mm = np.array([board.get_position_mm(led, colour) for led in grid or ()])
        elif rig.calibration and self.is_in_board_axes:
            depths_mm = xyz_mm[:, 2] - np.median(xyz_mm[:, 2])
            xyz_mm = np.array([board.transform_point_mm(x, y, colour) for x, y, _ in xyz_mm])
            xyz_mm[:, 2] += depths_mm
        if self.patterns is None or Patterns.from_rows(self.patterns, len(xyz_mm)).is_identity:
            return PlannedStack(colour=colour, led_xyz_mm=xyz_mm.tolist(), leds=grid)
        lit = sorted({led for pattern in self.patterns for led in pattern})
        indices = {led: index for index, led in enumerate(lit)}
        return PlannedStack(
            colour=colour,
            led_xyz_mm=xyz_mm[lit].tolist(),
            leds=grid and [grid[led] for led in lit],
            patterns=[{indices[led]: row[led] for led in row} for row in self.patterns],
        )


def resolve_illumination(
    request: ImportRequest, board: Board, source: FrameSource | None = None
) -> Illumination:
    """In order of precedence: the `leds` table, the source's metadata and file names, the board."""
    illumination = _resolve_leds(request, board, source)
    if request.order and not illumination.order:
        message = f"order needs a grid, but {illumination.origin} lists the LEDs. Omit it."
        raise DataError(message, ErrorCode.CONFLICTING_PARAMETERS, parameter="order")
    if not request.patterns:
        return illumination
    table = illumination.table
    patterns = read_patterns(Path(request.patterns), len(table), table.grid)
    return replace(illumination, patterns=patterns)


def _resolve_leds(request: ImportRequest, board: Board, source: FrameSource | None) -> Illumination:
    if request.leds:
        table = read_leds(Path(request.leds), board)
        keys = (*GRID_KEYS, "grid") if table.grid else () if table.has_z else ("height_mm",)
        return Illumination(table, str(request.leds), keys)
    metadata = source.metadata if source else None
    if source and metadata and metadata.led_xyz_mm is not None:
        table = LedTable(xyz_mm=metadata.led_xyz_mm)
        return Illumination(table, str(source.path), (), None, metadata.patterns, False)
    if metadata and metadata.led_coordinates and not (request.order or request.patterns):
        return _convert_coordinates(metadata.led_coordinates, board, request.bracket_count)
    order = request.order or (metadata.order if metadata else None)
    if board.positions_mm and not (board.layout.is_grid and order):
        return Illumination(LedTable(list(board.layout.leds_by_number)), "board.positions_mm", ())
    if order == "disc":
        leds = orders.list_disc_leds(board, request.disc_radius or 0)
        if len(leds) < 2:
            message = f"disc_radius = {request.disc_radius} pitches includes fewer than 2 LEDs."
            raise DataError(message, ErrorCode.INVALID_PARAMETER, parameter="disc_radius")
        return Illumination(LedTable(leds), "the disc", GRID_KEYS, order)
    leds = orders.list_leds_in_order(order := order or "rows", *board.layout.shape)
    return Illumination(LedTable(leds), "the board", GRID_KEYS, order)


def _convert_coordinates(coordinates: LedCoordinates, board: Board, stride: int) -> Illumination:
    """Names repeat an LED for each of `stride` brackets, and the sequence for each time point."""
    xy, origin = coordinates.xy, "the list of file names"
    if stride > 1 and (xy[:stride] == xy[0]).all():
        xy = xy[::stride]
    first = xy[: len(np.unique(xy, axis=0))]
    if not np.array_equal(xy, np.resize(first, xy.shape)):
        raise DataError(
            "The LED coordinates in the file names repeat, but not as whole time points. For "
            "several exposures per LED, give brackets. To ignore the names, give order or leds.",
            ErrorCode.AMBIGUOUS_INPUT,
            parameters=("brackets", "order", "leds"),
        )
    if coordinates.unit_mm:
        xyz_mm = np.column_stack(
            [first * coordinates.unit_mm, np.full(len(first), board.height_mm)]
        )
        return Illumination(LedTable(xyz_mm=xyz_mm), origin, ("height_mm",))
    indices = first[:, ::-1]
    values, ranks = zip(*(np.unique(axis, return_inverse=True) for axis in indices.T), strict=True)
    if tuple(map(len, values)) == board.layout.shape:  # whatever their unit and first value
        indices = np.column_stack(ranks)
    elif indices.min() < 0:
        indices = indices + board.origin
    if not set(map(tuple, indices.tolist())) <= set(board.leds):
        raise DataError(
            f"The LED coordinates in the file names are not indices on a board of "
            f"{board.format_size()}, and have no unit such as mm. Correct the board's size, or "
            "give order or leds to ignore them.",
            ErrorCode.AMBIGUOUS_INPUT,
            parameters=("grid", "order", "leds"),
        )
    leds = [(int(row), int(column)) for row, column in indices]
    return Illumination(LedTable(leds), origin, GRID_KEYS)


def infer_board_arguments(
    request: ImportRequest, board: Board, sources: list[FrameSource]
) -> ImportRequest:
    """Fill in `grid` and `disc_radius` from the file names or the frame count."""
    largest = max(sources, key=lambda source: source.frame_count)
    if largest.metadata.led_xyz_mm is not None:
        return request
    if (coordinates := largest.metadata.led_coordinates) and not request.order:
        columns, rows = (len(set(axis)) for axis in coordinates.xy.T)
        return request if coordinates.unit_mm else replace(request, grid=f"{rows}x{columns}")
    # One stack for each colour, bracket or time point; or else the parts of one stack.
    total, bracket_count = sum(source.frame_count for source in sources), request.bracket_count
    counts = [largest.frame_count / bracket_count, total / bracket_count]
    if len(sources) == bracket_count:
        counts.reverse()
    if request.patterns or (request.time_lapse and len(sources) == 1):
        counts = []  # the frame count is not the LED count
    for count in (int(count) for count in counts if count.is_integer() and count > 1):
        if request.order != "disc":
            if (side := math.isqrt(count)) ** 2 == count:
                return replace(request, grid=f"{side}x{side}")
            continue
        if not (request.rig or request.grid):  # a disc of even count is centred between four LEDs
            side = min(2 * math.isqrt(count // 3) + 4 - count % 2, 128 - count % 2)
            board = Board(rows=side, columns=side)
        if radius := orders.compute_disc_radii(board).get(count):
            grid = request.grid if request.rig else f"{board.rows}x{board.columns}"
            return replace(request, grid=grid, disc_radius=request.disc_radius or radius)
    problem = (
        f"The LEDs cannot be inferred from the {largest.frame_count} frames of {largest.path}."
    )
    hint, parameters = "Give grid, a leds table or a rig, or set order to disc.", ("grid", "leds")
    if request.order == "disc":
        sizes = sorted(orders.compute_disc_radii(board), key=lambda n: abs(n - largest.frame_count))
        hint = f"The nearest discs have {' and '.join(map(str, sorted(sizes[:2])))} LEDs. "
        hint += "Check board.centre_led, or give disc_radius and grid."
        parameters = ("disc_radius", "grid")
    raise DataError(f"{problem} {hint}", ErrorCode.FRAME_COUNT_MISMATCH, parameters=parameters)
