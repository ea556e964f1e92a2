"""Run the fields of one capture: in turn, or for a scan, several at once."""

import copy
import math
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import EventEmitter, StageCode
from fpmscope.data.tile_event import TileSolved
from fpmscope.errors import Cancelled
from fpmscope.files import translate_write_errors
from fpmscope.reconstruction.settings import DEFAULT_SOLVER
from fpmscope.workflows.batch_field import BatchResult, reconstruct_field
from fpmscope.workflows.batch_plan import FieldIndex, Series
from fpmscope.workflows.cluster import open_executor
from fpmscope.workflows.error_conversion import convert_error

POLL_S = 0.1


@dataclass(frozen=True)
class FieldRunner:
    series: Series
    create_emitter: Callable[[int], EventEmitter]  # for the field with this index
    cancel: CancelToken
    client: Any = None  # of a Dask cluster

    def iter_outcomes(self, output: Path) -> Generator[BatchResult, None, None]:
        """In the order of `series.fields`."""
        series = self.series
        if (parallel_count := self._count_parallel_fields()) == 1:
            for index, field in enumerate(series.fields):
                self.cancel.check()
                (progress := self.create_emitter(index)).emit(field)
                yield reconstruct_field(series, field, output, self.cancel, progress, self.client)
            return
        try:
            with ExitStack() as stack:
                yield from self._iter_parallel(self._open_queue(stack, output), parallel_count)
        except Cancelled:
            raise
        except Exception as error:  # of the cluster; the batch continues with the next capture
            yield BatchResult(series.capture, series.result, error=copy.copy(convert_error(error)))

    def _count_parallel_fields(self) -> int:
        """More than 1 where the tiles of one field would leave cores or workers idle."""
        series = self.series
        # A display of solved tiles shows one field at a time.
        if series.header.position_count == 1 or self.create_emitter(0).has_listener(TileSolved):
            return 1
        if self.client:  # all are queued, for workers that join later
            has_enough = len(series.fields) >= sum(self.client.nthreads().values())
            return len(series.fields) if has_enough else 1

        from fpmscope.reconstruction.compute import MAX_THREADS, count_usable_cpus

        tile_px = DEFAULT_SOLVER.tiling.max_side_range_px[1]
        tile_count = math.prod(math.ceil(side / tile_px) for side in series.recipe["region"][2:])
        cpu_count = min(count_usable_cpus(), MAX_THREADS)
        return max(1, cpu_count // (tile_count * len(series.header.stacks)))

    def _open_queue(
        self, stack: ExitStack, output: Path
    ) -> Callable[[FieldIndex], Future[BatchResult]]:
        """Returns the function that submits a field."""
        series, output = self.series, output.resolve()
        if self.client is None:
            from fpmscope.reconstruction.compute import open_thread_pool

            pool, stop = stack.enter_context(open_thread_pool()), CancelToken()
            stack.callback(stop.cancel)
            return lambda field: pool.submit(reconstruct_field, series, field, output, stop)
        with translate_write_errors(output):
            output.parent.mkdir(parents=True, exist_ok=True)
        executor = stack.enter_context(open_executor(self.client, series.capture, output.parent))
        # Workers have their own working directories.
        weights = series.options["weights"]
        options = series.options | {"weights": weights and Path(weights).resolve()}
        series = replace(series, capture=series.capture.resolve(), options=options)
        return lambda field: executor.submit(reconstruct_field, series, field, output)

    def _iter_parallel(
        self, submit: Callable[[FieldIndex], Future[BatchResult]], parallel_count: int
    ) -> Generator[BatchResult, None, None]:
        series, pending = self.series, deque[Future[BatchResult]]()
        try:
            for index, field in enumerate(series.fields):
                self.cancel.check()
                pending.extend(
                    map(submit, series.fields[index + len(pending) : index + parallel_count])
                )
                (progress := self.create_emitter(index)).emit(field)
                progress.report_progress(StageCode.RECONSTRUCTING, 0)
                while not wait([pending[0]], POLL_S).done:
                    self.cancel.check()
                yield replace(
                    pending.popleft().result(), capture=series.capture, result=series.result
                )
        finally:
            for future in pending:
                future.cancel()
