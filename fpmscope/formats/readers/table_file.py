"""Parse numeric tables from CSV, plain text and Excel files."""

import csv
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fpmscope.data.limits import MAX_TABLE_BYTES, MAX_TABLE_ROWS
from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers.source import translate_decode_errors

_NUMBER = re.compile(r"([-+]?(?:\d[\d.,]*|[.,]\d+)(?:e[-+]?\d+)?) ?([a-zµμ]{0,4})", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NO_VALUE = re.compile(r"[-+]?(nan|inf)|n/a|#[A-Z/0]+[!?]|#N/A", re.IGNORECASE)
_ANNOTATION = re.compile(r"#|%|//|(total|sum|mean|average)\b", re.IGNORECASE)
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_POINT_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


def _expand_units(factors: dict[str, float]) -> dict[str, float]:
    """Each key lists the spellings of one unit. Those that are not symbols also have a plural."""
    units = {name: factor for names, factor in factors.items() for name in names.split()}
    return units | {f"{name}s": factor for name, factor in units.items() if len(name) > 2}


MM_PER_UNIT = _expand_units(
    {
        "nm nanometre nanometer": 1e-6,
        "um micron micrometre micrometer": 1e-3,
        "mm millimetre millimeter": 1.0,
        "cm centimetre centimeter": 10.0,
        "m metre meter": 1e3,
        "in inch inches": 25.4,
    }
)
MS_PER_UNIT = _expand_units(
    {"ns": 1e-6, "us usec microsecond": 1e-3, "ms msec millisecond": 1.0, "s sec second": 1e3}
)
RAD_PER_UNIT = _expand_units({"mrad": 1e-3, "rad radian": 1.0, "deg degree": np.pi / 180})
UNITS = {*MM_PER_UNIT, *MS_PER_UNIT, *RAD_PER_UNIT}
Row = tuple[int, list[str]]  # the line number, and the cells


def create_table_error(path: Path, problem: str, **location: int) -> DataError:
    """`location` is the `line` and the `column`, from 1, where known."""
    prefix = ", ".join([str(path), *(f"{key} {value}" for key, value in location.items())])
    return DataError(f"{prefix}: {problem}", ErrorCode.INVALID_TABLE, path=path, **location)


@dataclass(frozen=True)
class TextTable:
    path: Path
    header: list[list[str]]  # each column's name, as lower-case words; empty without a header
    header_units: list[str]  # what each name has in brackets, or after "in"
    rows: list[Row]
    decimal_comma: bool  # true only if unambiguous

    @property
    def column_count(self) -> int:
        return len(self.header or self.rows[0][1])

    def find_unit_factor(self, index: int, units: dict[str, float]) -> float | None:
        words = self.header[index] if self.header else []
        # Before the last word, "in" is a preposition.
        words = [word for word in words[:-1] if word != "in"] + words[-1:]
        return next((units[word] for word in reversed(words) if word in units), None)

    def parse_column(self, index: int, units: dict[str, float]) -> NDArray[np.float64]:
        """Numbers times the factor of their unit, which the cell or else the header may name."""
        factor = self.find_unit_factor(index, units)
        if units and factor is None and self.header and (unit := self.header_units[index]):
            known = ", ".join(name for name in units if len(name) < 4)
            problem = f"the unit {unit!r} is unknown here. Use one of {known}."
            raise create_table_error(self.path, problem, column=index + 1)
        if units:
            self._check_point_thousands(index, is_small_unit=(factor or 1) < 0.01)
        return np.array([self.parse_cell(row, index, units, factor or 1) for row in self.rows])

    def _check_point_thousands(self, index: int, is_small_unit: bool) -> None:
        """Reject 25.000 next to 500: with a decimal point, 500 would be written 500.000."""
        dotted = [(line, cells[index]) for line, cells in self.rows if "." in cells[index]]
        plain = [
            int(cells[index]) for _, cells in self.rows if re.fullmatch(r"\d{1,3}", cells[index])
        ]
        if not (dotted and plain and all(_POINT_THOUSANDS.fullmatch(cell) for _, cell in dotted)):
            return
        is_padded = any(plain) and any(cell.endswith("0") for _, cell in dotted)
        if is_small_unit or is_padded or max(plain) >= 100 > max(abs(float(c)) for _, c in dotted):
            problem = (
                f"{dotted[0][1]!r} is ambiguous. Use one decimal mark and no thousands separator."
            )
            raise create_table_error(self.path, problem, line=dotted[0][0], column=index + 1)

    def parse_cell(
        self, row: Row, index: int, units: dict[str, float] | None = None, factor: float = 1
    ) -> float:
        cell, units = row[1][index], units or {}
        problem = f"{cell[:40]!r} is not a plain number. Correct that cell."
        match = _NUMBER.fullmatch(cell)
        if match and (unit := _normalise_text(match[2])) in ("", *units):
            digits = match[1]
            if "," in digits and "." in digits:  # the first is the thousands separator
                digits = digits.replace(min(",.", key=digits.index), "")
            elif "." in digits if self.decimal_comma else _MAYBE_THOUSANDS.fullmatch(digits):
                problem = f"{cell!r} is ambiguous. Use one decimal mark and no thousands separator."
                raise create_table_error(self.path, problem, line=row[0], column=index + 1)
            with suppress(ValueError):
                if np.isfinite(value := float(digits.replace(",", ".")) * units.get(unit, factor)):
                    return value
        raise create_table_error(self.path, problem, line=row[0], column=index + 1)


def read_table(
    path: Path, *, one_column: bool = False, is_ragged: bool = False, max_columns: int = 0
) -> TextTable:
    """With `one_column`, a line such as `0,5` is more likely one number than two.

    With `is_ragged`, most lines may have a single number. `max_columns` widens a workbook's range.
    """
    with translate_decode_errors(path):
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise create_table_error(path, f"a table's limit is {MAX_TABLE_BYTES // 10**6} MB.")
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            rows, separator = _read_workbook(path, max_columns + 64), ""
        else:
            rows, separator = _read_csv(path, one_column, is_ragged)
    rows = [(line, [*map(_normalise_cell, cells)]) for line, cells in rows]
    header, body = _split_header([row for row in rows if any(row[1])])
    if not body:
        raise create_table_error(path, "there are no rows of numbers.")
    columns = [*zip_longest(*(cells for _, cells in body), fillvalue="")]
    indices = [index for index, column in enumerate(columns) if any(column)]
    body = [(line, [columns[index][n] for index in indices]) for n, (line, _) in enumerate(body)]
    names = ["".join(header[index : index + 1]) for index in indices if header]
    matches = [_BRACKETED.search(name) or re.search(r"[ _]in[ _](\w+)$", name) for name in names]
    units = [match[1] if match else "" for match in matches]
    words = [_split_words(name) for name in names]
    return TextTable(path, words, units, body, _has_decimal_commas(body, separator))


def _split_header(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The header and the data rows, without titles, comments, repeated headers and footers."""
    data_indices = [index for index, (_, cells) in enumerate(rows) if _is_data_row(cells)]
    if not data_indices:
        return [], []
    middle = data_indices[len(data_indices) // 2]
    min_cell_count = min(2, sum(map(bool, rows[middle][1])))  # an index column often has no name
    header_indices = [
        index
        for index, (_, cells) in enumerate(rows[:middle])
        if not _is_data_row(cells)
        and sum(map(bool, cells)) >= min_cell_count
        and not _is_annotation(cells, index > data_indices[0])
    ]
    header = rows[header_indices[-1]][1] if header_indices else []
    has_two_rows = header_indices and header_indices[-1] - 1 in header_indices
    if has_two_rows and set(_split_words(" ".join(header))) <= UNITS:  # names, then units
        header = [" ".join(pair) for pair in zip(rows[header_indices[-2]][1], header, strict=False)]
    repeats = [index for index in header_indices if rows[index][1] == header]
    start = (repeats or header_indices[-1:] or [data_indices[0] - 1])[0] + 1
    body = rows[start : data_indices[-1] + 1]
    return header, [row for row in body if row[1] != header and not _is_annotation(row[1], True)]


def _is_annotation(cells: list[str], among_data: bool) -> bool:
    """Above the data, a line that starts with # may be the header, as NumPy writes it."""
    return among_data and bool(_ANNOTATION.match(cells[0])) and not _NO_VALUE.fullmatch(cells[0])


def _read_workbook(path: Path, max_columns: int) -> list[Row]:
    import openpyxl

    with path.open("rb") as file:
        worksheet = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets[0]
        values = worksheet.iter_rows(max_row=MAX_TABLE_ROWS, max_col=max_columns, values_only=True)
        return [
            (line, ["" if cell is None else str(cell) for cell in cells])
            for line, cells in enumerate(values, start=1)
        ]


def _read_csv(path: Path, one_column: bool, is_ragged: bool) -> tuple[list[Row], str]:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise create_table_error(path, 'not UTF-8 text. Save it as "CSV UTF-8", or as .xlsx.')
    lines = unicodedata.normalize("NFKC", text).splitlines()
    if len(lines) > MAX_TABLE_ROWS:
        raise create_table_error(path, f"a table's limit is {MAX_TABLE_ROWS} lines.")
    multi_value_lines = [line for line in lines if re.search(r"\d[^\w.]+\d", line)]
    separator = _detect_separator(multi_value_lines if is_ragged else lines)
    if not separator or (separator == "," and one_column and _is_one_column(lines)):
        return [(number, [line]) for number, line in enumerate(lines, start=1)], ""
    if separator == " ":  # "# x (mm) y (mm)" is two names
        lines = [re.sub(r" +(?=[\[(])|(?<=^[#%]) +", "", line.strip()) for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [(reader.line_num, cells) for cells in reader], separator


def _detect_separator(lines: list[str]) -> str:
    """The separator of the majority of numeric lines; empty for a single column."""
    numeric = [line.strip() for line in lines if re.search(r"(?<![a-zA-Z])\d", line)]
    patterns = {";": ";", "\t": "\t", "|": r"\|", " ": r"\w +[-+.]?\d", ",": ","}
    if all("," in line and not re.search(r"\d +[-+.]?\d", line) for line in numeric[-3:]):
        del patterns[" "]  # as in "LED 1,5"
    for separator, pattern in patterns.items():
        if 2 * sum(bool(re.search(pattern, line)) for line in numeric) >= max(1, len(numeric)):
            return separator
    return ""


def _is_one_column(lines: list[str]) -> bool:
    """Lines such as `0,5`, unless the header has two names or the first number counts up."""
    non_empty = [line.strip() for line in lines if line.strip(" ,")]
    numeric = [line for line in non_empty if re.fullmatch(r"\d+(,\d+)?( ?[a-zμ]+)?", line)]
    first_numbers = [int(re.split(r"\D", line)[0]) for line in numeric]
    if 2 * len(numeric) < len(non_empty):
        return False
    if above := non_empty[: non_empty.index(numeric[0])][-1:]:
        return "," not in above[0]
    return first_numbers != list(range(first_numbers[0], first_numbers[0] + len(first_numbers)))


def _has_decimal_commas(body: list[Row], separator: str) -> bool:
    numbers = [match[1] for _, cells in body for c in cells if (match := _NUMBER.fullmatch(c))]
    commas = [digits for digits in numbers if "," in digits and "." not in digits]
    return bool(commas) and (separator == ";" or not all(map(_MAYBE_THOUSANDS.fullmatch, commas)))


def _is_data_row(cells: list[str]) -> bool:
    values = any(_NUMBER.fullmatch(cell) or _NO_VALUE.fullmatch(cell) for cell in cells)
    return values and not _is_annotation(cells, True)


def _normalise_cell(cell: str) -> str:
    """Without the spaces, typographic minus and text markers that spreadsheets add."""
    return " ".join(cell.replace("−", "-").replace("–", "-").split()).strip("'\"=")


def _normalise_text(text: str) -> str:
    """In a Windows code page, µ has become the replacement character."""
    return re.sub("[µμ\ufffd]", "u", text.lower()).replace("°", " deg")


def _split_words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", _normalise_text(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
