"""The LEDs that illuminate each frame of a multiplexed capture, from a table or an array."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fpmscope.data.limits import MAX_FRAMES
from fpmscope.formats.readers import arrays
from fpmscope.formats.readers.source import Pattern, translate_decode_errors
from fpmscope.formats.readers.table_file import TextTable, create_table_error, read_table
from fpmscope.formats.readers.tables import find_column, has_counter_column, sort_by_frame_number
from fpmscope.optics.geometry import Floats
from fpmscope.rig import Led

MAX_PATTERN_VALUES = 20_000_000
FRAME_WORDS = {"frame", "image", "pattern"}
LED_WORDS = {"led", "leds"}
WEIGHT_WORDS = {"weight", "brightness", "intensity", "power"}


def read_patterns(path: Path, led_count: int, grid: Sequence[Led] | None) -> list[Pattern]:
    """`grid` has the (row, column) of each of the `led_count` LEDs, if they are on a board.

    An array file's path may end in ":variable".
    """
    file_name, _, variable_name = str(path).rpartition(":")
    if Path(file_name).suffix.lower() in arrays.SUFFIXES:
        variable_name = Path(variable_name).as_posix()  # an HDF5 path, also on Windows
        patterns = _read_array(Path(file_name), variable_name, led_count, grid)
    elif path.suffix.lower() in arrays.SUFFIXES:
        patterns = _read_array(path, "", led_count, grid)
    else:
        patterns = _read_text_table(path, led_count, grid)
    for number, pattern in enumerate(patterns, start=1):
        if not pattern or not all(0 < weight < np.inf for weight in pattern.values()):
            problem = f"frame {number} must light at least one LED, with finite, positive weights."
            raise create_table_error(path, problem)
    return patterns


def _read_array(path: Path, name: str, led_count: int, grid: Sequence[Led] | None) -> list[Pattern]:
    board_shape = tuple(np.max(grid, axis=0) + 1) if grid else None
    with translate_decode_errors(path):
        variables = arrays.list_variables(path)
        shapes = {key: variable.shape for key, variable in variables.items()}
        named = [key for key in shapes if "pattern" in key.lower() and len(shapes[key]) > 1]
        fitting = [
            key
            for key, shape in shapes.items()
            if (len(shape) == 2 and led_count in shape and min(shape) > 3)  # not the positions
            or (len(shape) == 3 and board_shape in (shape[:2], shape[1:]))
        ]
        candidates = [name] if name else named or fitting or [*shapes][: len(shapes) == 1]
        if len(candidates) != 1 or candidates[0] not in variables:
            found = ", ".join(f"{key} {shape}" for key, shape in [*shapes.items()][:12]) or "none"
            problem = f"select the patterns as {path.name}:VARIABLE. Its variables are {found}."
            raise create_table_error(path, problem)
        values = variables[name := candidates[0]].read_values(MAX_PATTERN_VALUES)
    is_matlab = path.suffix.lower() == ".mat"
    if values.ndim == 3 and grid and board_shape in (values.shape[:2], values.shape[1:]):
        if values.shape[:2] == board_shape and (is_matlab or values.shape[1:] != board_shape):
            values = np.moveaxis(values, -1, 0)
        return _convert_matrix(values[(slice(None), *np.transpose(grid))])
    if values.ndim != 2:
        problem = f"{name} {values.shape} must be frames x {led_count} LEDs, or a mask of the board"
        raise create_table_error(path, f"{problem} for each frame.")
    if led_count in values.shape and not _is_index_list(values, led_count):
        return _convert_matrix(values if values.shape[1] == led_count else values.T)
    return _convert_led_numbers(path, [row[~np.isnan(row)] for row in values], led_count)


def _is_index_list(values: Floats, led_count: int) -> bool:
    """As many frames as LEDs, with a few LED numbers each: a matrix would have many zeros."""
    return values.shape[1] != led_count and bool(np.mean(values != 0) > 0.9)


def _read_text_table(path: Path, led_count: int, grid: Sequence[Led] | None) -> list[Pattern]:
    table = read_table(path, is_ragged=True, max_columns=led_count + 1)
    is_matrix = table.column_count in (led_count, led_count + 1)
    frame = None if is_matrix else find_column(table, FRAME_WORDS, LED_WORDS)
    if frame is not None and (led_columns := _find_entry_columns(table)):
        return _read_entries(table, frame, led_columns, led_count, grid)
    table = sort_by_frame_number(table)
    first_cells = [cell for cell in table.rows[0][1] if cell]
    if is_matrix and first_cells in ([str(n + k) for n in range(led_count)] for k in (0, 1)):
        table = replace(table, rows=table.rows[1:])  # a header of LED numbers
    if not table.rows:
        raise create_table_error(path, "there are no rows of numbers.")
    if is_matrix:
        if table.column_count > led_count and not has_counter_column(table):
            problem = f"there are {table.column_count} columns for {led_count} LEDs."
            raise create_table_error(path, problem)
        indices = range(table.column_count - led_count, table.column_count)
        return _convert_matrix(np.column_stack([table.parse_column(n, {}) for n in indices]))
    if frame is None and not table.header and table.column_count > 1 and has_counter_column(table):
        problem = "the first column may be frames or LEDs. Add a header, such as frame,led1,led2."
        raise create_table_error(path, problem)
    columns = [index for index in range(table.column_count) if index != frame]
    if any(LED_WORDS & set(words) for words in table.header):  # then other names are extra columns
        columns = [n for n in columns if not table.header[n] or LED_WORDS & set(table.header[n])]
    rows = [
        np.array([table.parse_cell(row, n) for n in columns if row[1][n]]) for row in table.rows
    ]
    return _convert_led_numbers(path, rows, led_count)


def _find_entry_columns(table: TextTable) -> list[int]:
    """The columns of the LED number, or of its row and column, if each line is one lit LED."""
    row, column = find_column(table, {"row"}), find_column(table, {"column", "col"})
    if row is not None and column is not None:
        return [row, column]
    columns = [index for index, words in enumerate(table.header) if LED_WORDS & set(words)]
    return columns if len(columns) == 1 and all(table.header) else []


def _read_entries(
    table: TextTable, frame: int, led_columns: list[int], led_count: int, grid: Sequence[Led] | None
) -> list[Pattern]:
    addresses = np.column_stack([table.parse_column(index, {}) for index in led_columns])
    if len(led_columns) == 1:
        first = _find_first_number(table.path, addresses, led_count)
        leds = (addresses[:, 0] - first).astype(int).tolist()
    else:
        index_by_led = {led: index for index, led in enumerate(grid or ())}
        leds = [index_by_led.get(tuple(address)) for address in addresses.tolist()]
    weight = find_column(table, WEIGHT_WORDS)
    weights = np.ones(len(leds)) if weight is None else table.parse_column(weight, {})
    numbers = table.parse_column(frame, {}).tolist()
    patterns: dict[float, Pattern] = {number: {} for number in sorted(numbers)}
    for (line, _), number, led, value in zip(table.rows, numbers, leds, weights, strict=True):
        if led is None:
            problem = "no LED has this row and column. Both count from 0."
            raise create_table_error(table.path, problem, line=line)
        if led in patterns[number]:
            raise create_table_error(table.path, "the frame lists this LED twice.", line=line)
        patterns[number][led] = float(value)
    return [{led: value for led, value in row.items() if value} for row in patterns.values()]


def _convert_matrix(matrix: Floats) -> list[Pattern]:
    return [{int(led): float(row[led]) for led in np.flatnonzero(row)} for row in matrix]


def _convert_led_numbers(path: Path, rows: list[Floats], led_count: int) -> list[Pattern]:
    if len(rows) > MAX_FRAMES:
        raise create_table_error(path, f"there are {len(rows)} frames; the limit is {MAX_FRAMES}.")
    for number, row in enumerate(rows, start=1):
        if len(set(row)) < len(row):
            raise create_table_error(
                path,
                f"frame {number} lists an LED twice. Leave unused cells empty (NaN in an array), "
                f"or give a matrix with a column for each of the {led_count} LEDs.",
            )
    first = _find_first_number(path, np.concatenate(rows), led_count)
    return [{int(number) - first: 1.0 for number in row} for row in rows]


def _find_first_number(path: Path, numbers: Floats, led_count: int) -> int:
    """0 or 1: whichever puts every LED number in range, provided that only one does."""
    fitting = [k for k in (0, 1) if np.isin(numbers, np.arange(k, k + led_count)).all()]
    if len(fitting) == 1:
        return fitting[0]
    problem = f"LED numbers must be integers from 0 to {led_count - 1}, or from 1 to {led_count}."
    if fitting:
        problem = (
            f"the LED numbers may count from 0 or from 1, as neither 0 nor {led_count} occurs. "
            "Give the columns frame, row and column, or a matrix with a column for each LED."
        )
    raise create_table_error(path, problem)
