"""Order a series of files by the counter or timestamp in their names, and parse LED coordinates."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpmscope.formats.readers.file_names import MERIDIEM, sort_paths
from fpmscope.formats.readers.source import LedCoordinates

COUNTER_SPAN = 5  # a counter may skip, as LED numbers do in a window of a larger board
HOUR_S, DAY_S = 3600, 86_400
_DECIMAL = re.compile(r"\d+(?:\.\d+)?")
_COORDINATE = re.compile(
    r"(?<![a-z])(?:led|pos)?(x|y|row|column|col|r|c)[_= ]?(-?[-+]?\d+(?:\.\d+)?)(mm|cm|[uµμ]m)?"
)
_AXIS_NAMES = (("x", "y"), ("col", "row"), ("column", "row"), ("c", "r"))


class FrameOrder(NamedTuple):
    paths: list[Path]
    sort_key: str  # its description, for the notes
    counter: list[int]  # the sorted frame numbers; empty without a counter


class _Timestamps(NamedTuple):
    seconds: NDArray[np.float64]
    stems: list[str]  # without the hours, minutes and seconds


def sort_frame_files(paths: Sequence[Path]) -> FrameOrder:
    """By a counter, or else by a timestamp, or else by all numbers from left to right."""
    stems = [path.stem for path in paths]
    # "1.10" after "1.9" is two integers. A dash that only some names have is a minus.
    is_decimal = len({_parse_numbers(stem, True) for stem in stems}) == len(
        {_parse_numbers(stem, False) for stem in stems}
    )
    is_signed = len({stem.count("-") for stem in stems}) > 1
    paths = sort_paths(paths, signed=is_signed, decimal=is_decimal)
    stems = [path.stem for path in paths]
    timestamps = _find_timestamps(stems)
    if counter := _find_counter(timestamps.stems if timestamps else stems, is_decimal):
        ordered = [paths[index] for index in np.argsort(counter)]
        return FrameOrder(ordered, "the counter in their names", sorted(counter))
    if timestamps:
        ordered = [paths[index] for index in np.argsort(timestamps.seconds, kind="stable")]
        return FrameOrder(ordered, "the timestamp in their names", [])
    return FrameOrder(paths, "the numbers in their names, from left to right", [])


def parse_led_coordinates(paths: Sequence[Path]) -> LedCoordinates | None:
    """Labelled fields such as x-3_y2, row4_col0 or x4.5mm_y0mm, if both vary over the series."""
    stems = (re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path.stem).lower() for path in paths)
    fields = [{match[1]: match for match in _COORDINATE.finditer(stem)} for stem in stems]
    for names in _AXIS_NAMES:
        if not all(name in found for name in names for found in fields):
            continue
        columns = [[found[name][2] for found in fields] for name in names]
        for column in columns:
            if all(text[0] == "-" for text in column):  # a separator, as in row-3
                column[:] = [text[1:] for text in column]
        units = {found[name][3] for name in names for found in fields}
        if len(units) > 1 or any(re.match(r"-[-+]", text) for text in columns[0] + columns[1]):
            continue
        values = np.array(columns, float).T
        if np.ptp(values, axis=0).all():
            unit = units.pop()
            return LedCoordinates(values, {None: None, "mm": 1.0, "cm": 10.0}.get(unit, 1e-3))
    return None


def _parse_numbers(stem: str, is_decimal: bool) -> tuple[float, ...]:
    return tuple(map(float, _DECIMAL.findall(stem) if is_decimal else re.findall(r"\d+", stem)))


def _find_counter(stems: Sequence[str], is_decimal: bool) -> list[int]:
    """The densest field of distinct integers. Fields are aligned from the left and the right."""
    numbers = [_parse_numbers(stem, is_decimal) for stem in stems]
    field_count = min(map(len, numbers))
    columns = [[fields[index] for fields in numbers] for index in range(-field_count, field_count)]
    counters = [
        [int(value) for value in column]
        for column in columns
        if len(set(column)) == len(stems)
        and all(value.is_integer() for value in column)
        and max(column) - min(column) < COUNTER_SPAN * len(stems)
    ]
    return min(counters, key=lambda column: max(column) - min(column), default=[])


def _find_timestamps(stems: Sequence[str]) -> _Timestamps | None:
    """Three consecutive fields that are valid hours, minutes and seconds in every name."""
    matches = [list(re.finditer(r"\d+", stem)) for stem in stems]
    field_count = min(map(len, matches))
    candidates = []
    for start in (*range(field_count - 2), *range(-field_count, -2)):
        triples = [[fields[start + offset] for offset in range(3)] for fields in matches]
        if not all(re.fullmatch(r"\d\d? \d\d \d\d", " ".join(m[0] for m in t)) for t in triples):
            continue
        clock = np.array([[int(match[0]) for match in triple] for triple in triples])
        if (clock < (24, 60, 60)).all():
            dates = [[int(match[0]) for match in fields[:start][-3:]] for fields in matches]
            pairs = zip(stems, triples, strict=True)
            remainders = [
                stem[: first.start()] + stem[last.end() :] for stem, (first, _, last) in pairs
            ]
            candidates.append(_Timestamps(_compute_seconds(stems, clock, dates), remainders))
    # Day, hour and minute are valid too, but distinguish fewer frames.
    return min(
        (entry for entry in candidates if np.ptp(entry.seconds)),
        key=lambda entry: (-len(set(entry.seconds)), np.ptp(entry.seconds)),
        default=None,
    )


def _compute_seconds(
    stems: Sequence[str], clock: NDArray[np.int64], dates: list[list[int]]
) -> NDArray[np.float64]:
    """`clock` has the hours, minutes and seconds, and `dates` up to three fields before them."""
    seconds = clock @ np.array([HOUR_S, 60.0, 1])
    period_s = DAY_S // 2 if 1 <= clock[:, 0].min() <= clock[:, 0].max() <= 12 else DAY_S
    suffixes = [match[1].lower() for stem in stems if (match := MERIDIEM.search(stem))]
    if len(suffixes) == len(stems):
        period_s = DAY_S
        seconds = seconds % (DAY_S // 2) + DAY_S // 2 * (np.array(suffixes) == "p")
    days = _compute_days(dates)
    if np.ptp(days):
        return np.asarray(seconds + DAY_S * days)
    # A gap of over half the clock's period is where it wrapped: at midnight, or after 12:59.
    ordered = np.sort(seconds)
    gaps = np.diff(ordered, append=ordered[-1])
    if gaps.max() > period_s / 2:
        seconds = seconds + period_s * (seconds <= ordered[gaps.argmax()])
    return np.asarray(seconds)


def _compute_days(dates: list[list[int]]) -> NDArray[np.int64]:
    """Monotonic day numbers, in the date format that gives the shortest series; 0 if no date."""
    if all(date and 19_000_000 < date[-1] < 22_000_000 for date in dates):
        return np.array([date[-1] for date in dates])
    candidates = [
        np.array([372 * date[year] + 31 * date[month] + date[day] for date in dates])
        for year, month, day in ((0, 1, 2), (2, 1, 0), (2, 0, 1))
        if all(
            len(d) == 3 and 1900 < d[year] < 2200 and d[month] < 13 and d[day] < 32 for d in dates
        )
    ]
    return min(candidates, key=np.ptp, default=np.zeros(len(dates), np.int64))
