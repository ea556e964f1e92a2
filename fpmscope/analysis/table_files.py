"""Tables as CSV and XLSX. An unknown value is an empty cell, and a flag is 0 or 1."""

import csv
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from fpmscope.analysis.table import Columns
from fpmscope.cancellation import CancelToken

MAX_WORKSHEET_ROWS = 1_048_575  # Excel's limit, without the header


def _iter_rows(columns: Columns) -> Iterator[list[float | None]]:
    for row in zip(*columns.values(), strict=True):
        values = (value.item() for value in row)
        yield [
            None if math.isnan(v) else float(f"{v:.7g}") if type(v) is float else +v for v in values
        ]


def save_csv(columns: Columns, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(_iter_rows(columns))


def save_workbook(
    tables: Mapping[str, Columns], parameters: Mapping[str, Any], cancel: CancelToken, path: Path
) -> None:
    """A table that is too long for one worksheet continues on further ones."""
    from openpyxl import Workbook  # slow to import
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    workbook = Workbook(write_only=True)

    def create_worksheet(title: str, header: list[str]) -> Any:
        worksheet = workbook.create_sheet(title)
        worksheet.freeze_panes = "A2"
        for letter, name in zip(ascii_uppercase, header, strict=False):
            worksheet.column_dimensions[letter].width = max(len(name), 10) + 3
        worksheet.append(header)
        return worksheet

    try:
        for title, columns in tables.items():
            worksheet = create_worksheet(title, list(columns))
            for index, row in enumerate(_iter_rows(columns)):
                cancel.check()
                if index and index % MAX_WORKSHEET_ROWS == 0:
                    worksheet = create_worksheet(title, list(columns))  # gets a numbered title
                worksheet.append(row)
        worksheet = create_worksheet("parameters", ["parameter", "value"])
        for name, value in parameters.items():
            if isinstance(value, str):
                value = WriteOnlyCell(worksheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
                value.data_type = "s"  # a name that starts with = is not a formula
            worksheet.append([name, value])
    finally:
        workbook.save(path)  # also deletes the worksheets' temporary files
