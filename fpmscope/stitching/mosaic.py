"""Register fields and write their mosaic block by block, so that memory does not grow with it."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import EventEmitter, StageCode
from fpmscope.data.limits import MAX_RESULT_SIDE_PX
from fpmscope.data.result import Image, Result, ResultLayout, ResultWriter
from fpmscope.errors import DataError, ErrorCode
from fpmscope.optics.geometry import Floats
from fpmscope.region import Region
from fpmscope.rendering.images import get_main_colour_index
from fpmscope.stitching import global_fit
from fpmscope.stitching.blending import PlacedField, render_block
from fpmscope.stitching.fields import ScanField, find_neighbours
from fpmscope.stitching.registration import find_overlap, match_fields
from fpmscope.stitching.report import build_report
from fpmscope.stitching.settings import DEFAULT_STITCHING, StitchSettings
from fpmscope.store.pyramid import STRIP_ROWS
from fpmscope.store.result_format import SHARD_COLUMNS
from fpmscope.store.result_store import create_result

MAX_THREADS = 8  # each holds one overlap or one block in memory
REGISTRATION_FRACTION = 0.3  # of the progress


@dataclass(frozen=True)
class MosaicJob:
    fields: Sequence[ScanField]
    template: Result  # one of the fields, for the metadata that they share
    capture_id: str | None
    progress: EventEmitter
    cancel: CancelToken
    bounds_px: Floats | None = None  # (2, 2) corners in nominal coordinates; None fits the fields
    missing_count: int = 0  # fields that were planned and not skipped, but have no result
    settings: StitchSettings = DEFAULT_STITCHING

    @property
    def is_unwrapped(self) -> bool:
        return bool(self.template.parameters.get("unwrap"))


def compute_bounds(corners_px: Floats, shapes: Any) -> Floats:
    return np.array([corners_px.min(axis=0), (corners_px + shapes).max(axis=0)])


def write_mosaic(
    job: MosaicJob, output: str | Path | None, overwrite: bool, recipe: dict[str, Any] | None = None
) -> Result:
    start_time, template = time.perf_counter(), job.template
    shapes = np.array([field.shape for field in job.fields])
    nominal_px = np.array([field.corner_px for field in job.fields])
    _check_size(compute_bounds(nominal_px, shapes), template, output)
    placed, feather_px, unregistered_count = _fit_fields(job)
    bounds_px = job.bounds_px
    if bounds_px is None:
        bounds_px = compute_bounds(np.array([field.corner_px for field in placed]), shapes)
    placed = [replace(field, corner_px=field.corner_px - bounds_px[0]) for field in placed]
    height, width = np.rint(bounds_px[1] - bounds_px[0]).astype(int).tolist()
    y_um, x_um = (bounds_px[0] * template.pixel_um).tolist()
    layers = tuple(name for name in template.layers if all(name in f.layers for f in job.fields))
    metadata: dict[str, Any] = template.get_metadata() | {"position": 0, "position_count": 1}
    metadata |= {"offset_xy_um": (x_um, y_um), "capture_id": job.capture_id}
    layout = ResultLayout(template.colours, (height, width), template.pixel_um, layers, **metadata)
    with ExitStack() as cleanup:
        writer = create_result(output, layout, recipe=recipe, overwrite=overwrite)
        cleanup.push(lambda failure, *_: writer.discard_output() if failure else None)
        _write_blocks(job, placed, feather_px, layout, writer)
        counts = unregistered_count, job.missing_count
        report = build_report(template.report, placed, layout.shape, *counts, job.settings)
        report.seconds = time.perf_counter() - start_time
        return writer.commit(report)


def _check_size(bounds_px: Floats, template: Result, output: str | Path | None) -> None:
    height, width = np.rint(bounds_px[1] - bounds_px[0])
    size_bytes = 4 * height * width * len(template.layers) * len(template.colours)
    message = f"The mosaic would have {width:.0f} x {height:.0f} pixels, which exceeds "
    if max(height, width) > MAX_RESULT_SIDE_PX:
        message += f"{MAX_RESULT_SIDE_PX} per side. Check that the positions are in micrometres."
        raise DataError(message, ErrorCode.LIMIT_EXCEEDED, parameter="positions_um")
    if output is None and size_bytes > psutil.virtual_memory().available:
        message += "the free memory. Set output, which writes it to disk in parts."
        raise DataError(message, ErrorCode.OUT_OF_MEMORY, parameter="output")


def _fit_fields(job: MosaicJob) -> tuple[list[PlacedField], float, int]:
    """The fitted fields, the typical overlap, and the number of fields that match no other."""
    fields, settings, colours = job.fields, job.settings, job.template.colours
    nominal_px = np.array([field.corner_px for field in fields])
    pairs = find_neighbours(nominal_px, np.array([f.shape for f in fields], float).max(0))
    overlaps = [find_overlap(fields[a], fields[b], nominal_px[b] - nominal_px[a]) for a, b in pairs]
    widths_px = np.array([min(regions[0].shape) for regions in overlaps])
    is_usable = widths_px >= settings.min_overlap_px
    pairs, feather_px = pairs[is_usable], np.median(widths_px[is_usable]) if any(is_usable) else 1
    options = get_main_colour_index(colours), job.is_unwrapped, settings
    calls = ((fields[a], fields[b], *options) for a, b in pairs)
    matches = []
    with closing(_map_in_threads(match_fields, calls, job.cancel)) as results:
        for index, match in enumerate(results):
            fraction = REGISTRATION_FRACTION * index / len(pairs)
            job.progress.report_progress(StageCode.STITCHING, fraction)
            matches.append(match)
    corners_px = global_fit.fit_corners(nominal_px, pairs, matches, settings)
    corrections = [
        global_fit.fit_corrections(len(fields), pairs, matches, colour, job.is_unwrapped, settings)
        for colour in range(len(colours))
    ]
    gains, phases = (np.stack(values, axis=1) for values in zip(*corrections, strict=True))
    registered = np.unique(pairs[[match.correlation > 0 for match in matches]])
    unregistered_count = len(fields) - len(registered) if len(fields) > 1 else 0
    placed = list(map(PlacedField, fields, corners_px, gains, phases))
    return placed, float(feather_px), unregistered_count


def _write_blocks(
    job: MosaicJob,
    fields: Sequence[PlacedField],
    feather_px: float,
    layout: ResultLayout,
    writer: ResultWriter,
) -> None:
    height, width = layout.shape
    regions = np.array([field.region for field in fields])
    starts, stops = regions[:, :2], regions[:, :2] + regions[:, 2:]
    axes = range(0, width, SHARD_COLUMNS), range(0, height, STRIP_ROWS), range(len(layout.colours))

    def render_fields(left: int, top: int, colour: int) -> dict[str, Image]:
        block = Region(top, left, min(STRIP_ROWS, height - top), min(SHARD_COLUMNS, width - left))
        covers = (starts < (block.rows.stop, block.columns.stop)) & (stops > (top, left))
        covering = [fields[index] for index in np.flatnonzero(covers.all(axis=1)).tolist()]
        options = layout.layers, feather_px, job.is_unwrapped, job.settings
        return render_block(covering, block, colour, *options)

    progress, blocks = job.progress.limit_range(REGISTRATION_FRACTION, 1), list(product(*axes))
    with closing(_map_in_threads(render_fields, blocks, job.cancel)) as results:
        for index, strips in enumerate(results):
            progress.report_progress(StageCode.STITCHING, index / len(blocks))
            left, top, colour = blocks[index]
            writer.write(colour, top, strips, left)


def _map_in_threads[T](
    function: Callable[..., T], calls: Iterable[tuple[Any, ...]], cancel: CancelToken
) -> Generator[T, None, None]:
    """Results in order. `Executor.map` has no `buffersize` in Python 3.12, and would keep all."""
    thread_count = min(psutil.cpu_count() or 1, MAX_THREADS)
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for arguments in calls:
            cancel.check()
            pending.append(pool.submit(function, *arguments))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
