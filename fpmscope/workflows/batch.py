"""Reconstruct many captures, time points and positions. Skip finished ones; continue on errors."""

import copy
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import EventEmitter, Progress, create_emitter
from fpmscope.errors import Cancelled, ErrorCode, FpmError, StoreError
from fpmscope.files import open_draft, translate_write_errors
from fpmscope.reconstruction.methods import DEFAULT_METHOD, get_method
from fpmscope.rig.validation import validate_arguments
from fpmscope.store.result_format import iter_finished_fields
from fpmscope.store.result_store import replace_result
from fpmscope.workflows.batch_field import BatchResult as BatchResult
from fpmscope.workflows.batch_paths import map_captures_to_results
from fpmscope.workflows.batch_plan import Series, hash_weights, plan_series
from fpmscope.workflows.batch_runner import FieldRunner
from fpmscope.workflows.cluster import connect_cluster
from fpmscope.workflows.error_conversion import convert_error

STITCHING_FRACTION = 0.15  # of a scan's progress


@validate_arguments
def reconstruct_many(
    captures: Sequence[str | Path],
    output: str | Path,
    method: str = DEFAULT_METHOD,
    *,
    region: str | None = None,
    device: str = "auto",
    weights: str | Path | None = None,
    unwrap: bool = False,
    all_in_focus: bool = False,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = None,
    cancel: CancelToken | None = None,
    on_outcome: Callable[[BatchResult], None] = lambda outcome: None,
) -> list[BatchResult]:
    """`captures` are stores, directories of them, or glob patterns. Each gives one result.

    `output` is the result of a single capture, and otherwise a directory for the results. `region`
    is WIDTHxHEIGHT, centred, or WIDTHxHEIGHT+LEFT+TOP.
    """
    progress, cancel = create_emitter(progress), cancel or CancelToken()
    options: dict[str, Any] = {"method": get_method(method).name, "region": region}
    options |= {"device": device, "weights": weights, "unwrap": unwrap, "overwrite": overwrite}
    options |= {"all_in_focus": all_in_focus}
    weights_sha256 = hash_weights(weights)
    outcomes: list[BatchResult] = []
    batch: list[Series] = []
    for capture, result in map_captures_to_results(captures, Path(output)):
        try:
            batch.append(plan_series(capture, result, weights_sha256, options))
        except FpmError as error:
            outcomes.append(BatchResult(capture, result, error=error))
            on_outcome(outcomes[-1])
    job_count, start = sum(len(series.fields) for series in batch), 0
    cluster = connect_cluster(scheduler, progress, cancel) if scheduler and batch else nullcontext()
    with cluster as client:
        for series in batch:
            for outcome in reconstruct_series(series, progress, cancel, client, start, job_count):
                outcomes.append(outcome)
                on_outcome(outcome)
            start += len(series.fields)
    return outcomes


def reconstruct_series(
    series: Series,
    progress: EventEmitter,
    cancel: CancelToken,
    client: Any = None,
    first_job_index: int = 0,
    job_count: int = 0,
) -> Iterator[BatchResult]:
    """Reconstruct each field, on the Dask `client` if given, as part of `job_count` jobs.

    The fields of a scan are then stitched.
    """
    job_count, field_count = job_count or len(series.fields), len(series.fields)
    start, stop = first_job_index / job_count, (first_job_index + field_count) / job_count
    progress, is_scan = progress.limit_range(start, stop), series.header.position_count > 1
    field_progress = progress.limit_range(0, 1 - STITCHING_FRACTION * is_scan)

    def create_field_emitter(index: int) -> EventEmitter:
        emitter = field_progress.limit_range(index / field_count, (index + 1) / field_count)
        values = {"job_number": first_job_index + index + 1, "job_count": job_count}
        return emitter.bind_values(**values) if job_count > 1 else emitter

    has_result = False
    runner = FieldRunner(series, create_field_emitter, cancel, client)
    for outcome in _write_result(series, runner.iter_outcomes):
        has_result |= outcome.report is not None
        yield outcome
    if is_scan and has_result:
        yield from _stitch_series(series, progress.limit_range(1 - STITCHING_FRACTION, 1), cancel)


def _write_result(
    series: Series, iter_outcomes: Callable[[Path], Generator[BatchResult, None, None]]
) -> Iterator[BatchResult]:
    """A result that is being replaced is kept until every field of the new one is finished."""
    result = series.result
    if not series.is_replacement():
        yield from iter_outcomes(result)
        return
    outcomes = []
    try:
        with translate_write_errors(result), open_draft(result.resolve().parent) as directory:
            draft = directory / "result" / result.resolve().name
            with closing(iter_outcomes(draft)) as running:
                for outcome in running:
                    if error := outcome.error:
                        error.args = (f"{error} {result} is unchanged.",)
                        yield outcome
                        return
                    outcomes.append(outcome)
            if len([*iter_finished_fields(draft)]) != len(outcomes):
                message = f"Time points were deleted from the draft of {result}."
                raise StoreError(message, ErrorCode.RESULT_INCOMPLETE)
            replace_result(result, draft, None if series.options["overwrite"] else series.header.id)
    except StoreError as store_error:
        outcomes = [BatchResult(series.capture, result, error=store_error)]
    yield from outcomes


def _stitch_series(
    series: Series, progress: EventEmitter, cancel: CancelToken
) -> Iterator[BatchResult]:
    from fpmscope.stitching.scan import StoredScan  # imports SciPy, which only scans need here

    outcome = BatchResult(series.capture, series.result, is_mosaic=True)
    try:
        scan = StoredScan(series.result)
        for mosaic in scan.iter_mosaics(None, series.options["overwrite"], progress, cancel):
            yield replace(
                outcome,
                result=mosaic.path,
                time=mosaic.time if series.header.time_points > 1 else None,
                state="skipped" if mosaic.was_finished else "done",
                report=mosaic.report,
            )
    except Cancelled:
        raise
    except Exception as error:  # an unattended batch must continue after any failure
        yield replace(outcome, error=copy.copy(convert_error(error)))
