"""The results of a time-lapse, in order and with their times."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from fpmscope.data.result import Result
from fpmscope.errors import ArgumentError, DataError, ErrorCode
from fpmscope.files import get_store_name
from fpmscope.rendering.images import get_main_colour_index
from fpmscope.rig import Colour
from fpmscope.store.metadata import read_header
from fpmscope.store.result_format import list_finished_time_points
from fpmscope.store.result_store import open_result

ResultSource = str | Path | Result
MAX_FIELD_PX = 2**27  # about 4 GB of memory


class ResultSeries:
    """A path stands for all its finished time points, which are opened one at a time."""

    def __init__(
        self,
        sources: ResultSource | Sequence[ResultSource],
        position: int | None,
        colour: Colour | None,
    ) -> None:
        sources = [sources] if isinstance(sources, ResultSource) else list(sources)
        self._position = position or 0
        self._entries: list[Result | tuple[Path, int]] = []
        for source in sources:
            if isinstance(source, Result):
                self._entries.append(source)
                continue
            count = read_header(path := Path(source), "result").get("position_count", 1)
            if position is None and count > 1:
                message = f"{path} has {count} stage positions. Select a position."
                raise DataError(message, ErrorCode.AMBIGUOUS_INPUT, parameter="position")
            times = list_finished_time_points(path, self._position) or [0]
            self._entries += [(path, time) for time in times]
        if not self._entries:
            raise ArgumentError("results is empty. Give at least one.", parameter="results")
        self._is_one_store = len(sources) == 1
        self.first = first = self._open_entry(self._entries[0])
        self.name = get_store_name(first.path) if first.path else "cells"
        if colour not in (None, *first.colours):
            message = f"The result has no colour {colour!r}, only {', '.join(first.colours)}."
            raise ArgumentError(message, parameter="colour")
        self.colour = (
            first.colours.index(colour) if colour else get_main_colour_index(first.colours)
        )
        if math.prod(first.shape) > MAX_FIELD_PX:
            raise DataError(
                f"The result has {math.prod(first.shape) // 10**6} megapixels, and the limit is "
                f"{MAX_FIELD_PX // 10**6}. Measure each stage position before stitching.",
                ErrorCode.LIMIT_EXCEEDED,
            )

    def __len__(self) -> int:
        return len(self._entries)

    def iter_results(self, interval_s: float | None) -> Iterator[tuple[int, float, Result]]:
        """Each time index, the hours since the first result or NaN if unknown, and the result."""
        first, previous_s = self.first, -math.inf
        for frame, result in enumerate(map(self._open_entry, self._entries)):
            if _describe_grid(result) != _describe_grid(first):
                raise DataError(
                    f"results[{frame}] has {_describe_grid(result)}, but results[0] has "
                    f"{_describe_grid(first)}. Measure them separately.",
                    parameter="results",
                )
            index = result.time if self._is_one_store else frame
            step_count = index - first.time * self._is_one_store
            time_s = step_count * interval_s if interval_s else _compute_elapsed_s(first, result)
            if time_s <= previous_s:
                message = f"results[{frame}] was not acquired after results[{frame - 1}]."
                raise DataError(
                    f"{message} Reorder them, or set interval_s.", parameter="interval_s"
                )
            previous_s = time_s
            yield index, time_s / 3600, result

    def _open_entry(self, entry: Result | tuple[Path, int]) -> Result:
        return entry if isinstance(entry, Result) else open_result(*entry, self._position)


def _compute_elapsed_s(first: Result, result: Result) -> float:
    if result.timestamp_s is not None and first.timestamp_s is not None:
        return result.timestamp_s - first.timestamp_s
    if first.interval_s and result.capture_id == first.capture_id:
        return (result.time - first.time) * first.interval_s
    return math.nan


def _describe_grid(result: Result) -> str:
    (height, width), colours = result.shape, ", ".join(result.colours)
    return f"{width} x {height} pixels of {result.pixel_um:.4g} µm in {colours}"
