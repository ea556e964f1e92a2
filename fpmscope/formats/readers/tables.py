"""Tables of LED positions and of exposures, with a row for each frame."""

from collections.abc import Set
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from fpmscope.formats.readers.table_file import (
    MM_PER_UNIT,
    MS_PER_UNIT,
    RAD_PER_UNIT,
    TextTable,
    create_table_error,
    read_table,
)
from fpmscope.optics.geometry import Floats, locate_plane_wave_leds
from fpmscope.rig import COLOURS, Board, Colour, Led

EXPOSURE_WORDS = {"exposure", "exposures", "exp", "expo", "exptime", "shutter", "integration"}
SINE_WORDS = {"na", "sin", "sine"}
ANGLE_WORDS = {"theta", "angle", *RAD_PER_UNIT}
TIMESTAMP_WORDS = {"timestamp", "stamp", "elapsed", "clock"}
MIN_TIMESTAMP_ROWS = 9  # fewer exposures may increase by chance


@dataclass(frozen=True)
class LedTable:
    """Either (row, column) indices on the rig's board, or explicit positions."""

    grid: list[Led] | None = None
    xyz_mm: Floats | None = None
    exposure_ms: Floats | None = None
    has_z: bool = False  # if false, z is the board's height

    def __len__(self) -> int:
        return len(self.grid or ()) if self.xyz_mm is None else len(self.xyz_mm)


def read_leds(path: Path, board: Board) -> LedTable:
    table = sort_by_frame_number(read_table(path))
    if not table.header:
        indices = list(range(table.column_count))[has_counter_column(table) :]
        if len(indices) not in (2, 3):
            raise create_table_error(path, "the columns need a header: x_mm, y_mm and z_mm.")
        return _parse_positions(table, board, *indices)
    index = find_column(table, EXPOSURE_WORDS)
    exposure_ms = None if index is None else _parse_exposures(table, index)
    x, y = (find_column(table, {a, f"pos{a}", f"{a}pos", f"{a}mm"}, SINE_WORDS) for a in "xy")
    if x is not None and y is not None:
        if ANGLE_WORDS & {*table.header[x], *table.header[y]}:
            return LedTable(xyz_mm=_parse_angles(table, board, x, y), exposure_ms=exposure_ms)
        z = find_column(table, {"z", "posz", "zpos", "zmm", "height"})
        return replace(_parse_positions(table, board, x, y, z), exposure_ms=exposure_ms)
    x, y = (find_column(table, {axis, f"na{axis}"}) for axis in "xy")
    if x is not None and y is not None:
        sines = np.column_stack([table.parse_column(y, {}), table.parse_column(x, {})])
        if np.hypot(*sines.T).max() >= 1:
            raise create_table_error(path, "na_x and na_y are sines, so their norm must be < 1.")
        leds = locate_plane_wave_leds(sines)
        return LedTable(xyz_mm=leds * board.height_mm / leds[:, 2:], exposure_ms=exposure_ms)
    row = find_column(table, {"row", "rows"})
    column = find_column(table, {"column", "columns", "col"})
    if row is not None and column is not None:
        return LedTable(_parse_grid_indices(table, board, row, column), exposure_ms=exposure_ms)
    raise create_table_error(
        path,
        f"the columns are {_format_header(table)}. An LED table needs x_mm and y_mm (z_mm is "
        "optional), or row and column, or na_x and na_y, or theta_x_deg and theta_y_deg.",
    )


def read_exposures(path: Path, colour: Colour) -> Floats:
    """In ms, from the column of `colour` if each colour has one."""
    table = read_table(path, one_column=True)
    if len(table.rows) == 1:  # a row vector, as MATLAB saves it
        line, cells = table.rows[0]
        table = replace(table, header=[], header_units=[], rows=[(line, [cell]) for cell in cells])
    table = sort_by_frame_number(table)
    has_counter = not table.header and has_counter_column(table)
    keyword_sets = [EXPOSURE_WORDS, set(MS_PER_UNIT), {"time"}]
    if any(word in COLOURS for words in table.header for word in words):
        keyword_sets = [{colour}]
    elif table.column_count in (1, 1 + has_counter):
        return _parse_exposures(table, table.column_count - 1)
    for keywords in keyword_sets:
        if (index := find_column(table, keywords)) is not None:
            return _parse_exposures(table, index)
    problem = f"no column ({_format_header(table)}) is clearly the {colour} frames' exposure."
    raise create_table_error(path, f"{problem} Name that column exposure_ms.")


def find_column(
    table: TextTable, keywords: Set[str], excluded: Set[str] = frozenset()
) -> int | None:
    names = enumerate(map(set, table.header))
    indices = [index for index, words in names if words & keywords and not words & excluded]
    if len(indices) > 1:
        columns, name = f"columns {indices[0] + 1} and {indices[1] + 1}", min(keywords, key=len)
        raise create_table_error(table.path, f"{columns} could both be {name}. Rename one.")
    return indices[0] if indices else None


def _format_header(table: TextTable) -> str:
    return ", ".join("_".join(words) or "?" for words in table.header[:12]) or "without a header"


def has_counter_column(table: TextTable) -> bool:
    """Whether the first column counts the rows, from 0 or from 1."""
    cells = [cells[0] for _, cells in table.rows]
    return any(cells == [str(first + n) for n in range(len(cells))] for first in (0, 1))


def sort_by_frame_number(table: TextTable) -> TextTable:
    """A column of frame numbers restores the order of a table that was sorted by another."""
    for index, words in enumerate(table.header):
        cells = [cells[index] for _, cells in table.rows]
        if words[:1] in (["frame"], ["image"]) and all(map(str.isdecimal, cells)):
            rows = sorted(table.rows, key=lambda row: int(row[1][index]))
            for (line, first), (next_line, second) in pairwise(rows):
                if int(first[index]) == int(second[index]):
                    problem = f"frame {first[index]} is also on line {line}. Correct its number."
                    raise create_table_error(table.path, problem, line=next_line)
            return replace(table, rows=rows)
    return table


def _parse_positions(
    table: TextTable, board: Board, x: int, y: int, z: int | None = None
) -> LedTable:
    heights = np.zeros(len(table.rows)) if z is None else table.parse_column(z, MM_PER_UNIT)
    if not (has_z := bool(heights.any())):  # absent, or measured in the board's own plane
        heights += board.height_mm
    if not ((heights > 0).all() or (heights < 0).all()):
        line = table.rows[int(np.argmin(heights * np.sign(np.median(heights))))][0]
        raise create_table_error(table.path, "z must be the distance from the sample.", line=line)
    xy_mm = [table.parse_column(axis, MM_PER_UNIT) for axis in (x, y)]
    return LedTable(xyz_mm=np.column_stack([*xy_mm, abs(heights)]), has_z=has_z)


def _parse_angles(table: TextTable, board: Board, x: int, y: int) -> Floats:
    """Each angle is that of the LED seen from the sample, so an LED at +x has a positive one."""
    if any(table.find_unit_factor(axis, RAD_PER_UNIT) is None for axis in (x, y)):
        raise create_table_error(table.path, "angles need a unit, as in theta_x_deg or x (rad).")
    angles = np.column_stack([table.parse_column(axis, RAD_PER_UNIT) for axis in (x, y)])
    if np.abs(angles).max() >= np.pi / 2:
        raise create_table_error(table.path, "the angles must be less than 90 degrees.")
    return np.asarray(board.height_mm * np.column_stack([np.tan(angles), np.ones(len(angles))]))


def _parse_grid_indices(table: TextTable, board: Board, row: int, column: int) -> list[Led]:
    board_leds = set(board.leds)
    pairs = list(zip(table.parse_column(row, {}), table.parse_column(column, {}), strict=True))
    for (line, _), pair in zip(table.rows, pairs, strict=True):
        if pair not in board_leds:
            problem = f"a board of {board.format_size()} has no row {pair[0]:g}, column {pair[1]:g}"
            raise create_table_error(table.path, f"{problem}. Both count from 0.", line=line)
    return [(int(row), int(column)) for row, column in pairs]


def _parse_exposures(table: TextTable, index: int) -> Floats:
    values = table.parse_column(index, MS_PER_UNIT)
    if values.min() <= 0:
        line = table.rows[int(values.argmin())][0]
        raise create_table_error(table.path, "an exposure must be positive.", line=line)
    words = set(table.header[index] if table.header else ())
    if words in ({"frame"}, {"image"}):
        raise create_table_error(table.path, "there are frame numbers, but no exposures.")
    is_increasing = len(values) >= MIN_TIMESTAMP_ROWS and (np.diff(values) > 0).all()
    if not words & EXPOSURE_WORDS and (is_increasing or words & TIMESTAMP_WORDS):
        problem = "these look like timestamps. If they are exposures, name the column exposure_ms."
        raise create_table_error(table.path, problem, column=index + 1)
    return values
