"""One job of a batch: reconstruct one time point at one stage position."""

import copy
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import NO_LISTENERS, EventEmitter
from fpmscope.data.report import Report
from fpmscope.errors import Cancelled, FpmError
from fpmscope.files import translate_write_errors
from fpmscope.store.capture_store import open_capture
from fpmscope.store.result_format import try_read_record
from fpmscope.workflows.batch_plan import FieldIndex, Series
from fpmscope.workflows.cluster import open_executor
from fpmscope.workflows.error_conversion import convert_error


@dataclass(frozen=True)
class BatchResult:
    """The outcome of one field, of one mosaic, or of a whole capture that could not be opened."""

    capture: Path
    result: Path
    time: int | None = None  # None unless the capture is a time-lapse
    position: int | None = None  # None unless the capture has several stage positions
    state: Literal["done", "skipped", "error"] = "error"
    report: Report | None = None
    error: FpmError | None = None
    is_complete: bool = True  # whether all frames of the field are stored
    warning: str = ""
    is_mosaic: bool = False  # `result` is then the mosaic of a scan

    @property
    def message(self) -> str:
        return str(self.error or self.warning)

    @property
    def label(self) -> str:
        indices = ("time point", self.time), ("position", self.position)
        numbers = "".join(f", {name} {index + 1}" for name, index in indices if index is not None)
        return f"{self.capture}{numbers}" + ", stitched" * self.is_mosaic


def reconstruct_field(
    series: Series,
    field: FieldIndex,
    output: Path,
    cancel: CancelToken | None = None,
    progress: EventEmitter = NO_LISTENERS,
    client: Any = None,
) -> BatchResult:
    """Never raises, except `Cancelled`. The Dask `client` solves the tiles."""
    header = series.header
    time = field.time if header.time_points > 1 else None
    position = field.position if header.position_count > 1 else None
    outcome = BatchResult(series.capture, series.result, time, position)
    try:
        capture = open_capture(series.capture, *field)
        stored_count = sum(int(stack.stored.sum()) for stack in capture.stacks)
        warning = series.describe_missing_frames(field, stored_count)
        outcome = replace(outcome, is_complete=capture.complete, warning=warning)
        recipe = series.recipe | {"frames": stored_count}
        record = None if series.options["overwrite"] else try_read_record(output, field)
        if record and record.recipe == recipe:
            return replace(outcome, state="skipped", report=record.report)

        # Imported late, so that a batch of finished results does not load torch.
        from fpmscope.reconstruction.pipeline import reconstruct

        directory = output.resolve().parent
        with translate_write_errors(output):
            directory.mkdir(parents=True, exist_ok=True)
        options: dict[str, Any] = dict(series.options, output=output, recipe=recipe, cancel=cancel)
        workers = open_executor(client, series.capture, directory) if client else nullcontext()
        with workers as executor:
            result = reconstruct(capture, executor=executor, progress=progress, **options)
        return replace(outcome, state="done", report=result.report)
    except Cancelled:
        raise
    except Exception as error:  # an unattended batch must continue after any failure
        # The copy has no traceback, whose frames would keep the solver's arrays in memory.
        return replace(outcome, error=copy.copy(convert_error(error)))
