"""What every writer receives: the selected part of a store, and a draft for each output file."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from fpmscope.data.capture import Capture
from fpmscope.data.report import Layer
from fpmscope.data.result import Result
from fpmscope.errors import DataError, ErrorCode, StoreError
from fpmscope.files import replace_file_atomically
from fpmscope.rig import Colour
from fpmscope.store.capture_store import open_capture
from fpmscope.store.metadata import StoreKind, check_outside_store
from fpmscope.store.result_format import list_finished_time_points
from fpmscope.store.result_store import open_result


@dataclass(frozen=True)
class ExportJob:
    source: Path
    kind: StoreKind
    output: Path
    layer: Layer | None
    colour: Colour | None
    time: int | None
    position: int | None
    region: str | None
    overwrite: bool
    report_progress: Callable[[float], None]  # raises if cancelled
    drafts: ExitStack = field(default_factory=ExitStack)  # replace the outputs on exit
    outputs: list[Path] = field(default_factory=list)

    def open_capture(self, time: int | None = None) -> Capture:
        capture = open_capture(self.source, time or self.time or 0, self.position or 0)
        self._check_selection(capture, layers=())
        return capture

    def open_results(self, max_count: int | None = None) -> list[Result]:
        """The selected time point, or else the first `max_count` finished ones."""
        position = self.position or 0
        finished = list_finished_time_points(self.source, position) if self.time is None else []
        times = finished[:max_count] or [self.time or 0]
        results = [open_result(self.source, time, position) for time in times]
        self._check_selection(results[0], results[0].layers)
        return results

    def create_drafts(self, *paths: Path) -> list[Path]:
        """A temporary file to write for each of `paths`."""
        self.outputs.extend(paths)
        self.check_outputs()
        self.report_progress(0)
        return [self.drafts.enter_context(replace_file_atomically(path)) for path in paths]

    def check_outputs(self) -> None:
        for path in self.outputs:
            check_outside_store(path)
            if path.is_dir() or (path.exists() and not self.overwrite):
                message = f"{path} already exists. Choose another name, or set overwrite."
                raise StoreError(message, ErrorCode.OUTPUT_EXISTS, parameter="overwrite", path=path)

    def make_incomplete_error(self, reason: str) -> StoreError:
        code = ErrorCode[f"{self.kind}_incomplete".upper()]
        return StoreError(f"{self.source} {reason}.", code, parameter="time", path=self.source)

    def _check_selection(self, data: Capture | Result, layers: Collection[Layer]) -> None:
        if self.position is None and data.position_count > 1:
            message = f"{self.source} has {data.position_count} stage positions. Select a position."
            raise DataError(message, ErrorCode.AMBIGUOUS_INPUT, parameter="position")
        for name, choices in (("layer", layers), ("colour", data.colours)):
            if (value := getattr(self, name)) not in (None, *choices):
                message = f"{self.source} has no {name} {value!r}, only {', '.join(choices)}."
                raise DataError(message, ErrorCode.INVALID_PARAMETER, parameter=name)


def format_warnings(results: list[Result]) -> str:
    """The text that every exported image of `results` must carry."""
    failed = any(result.verdict.status == "failed" for result in results)
    simulated = any(result.report.simulated for result in results)
    return " ".join(["Simulated data."] * simulated + ["The reconstruction failed."] * failed)
