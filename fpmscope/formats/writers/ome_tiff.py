"""OME-TIFF with the pixel size, times and position, for Fiji and QuPath."""

import json
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import tifffile
from numpy.typing import DTypeLike, NDArray

from fpmscope.data.capture import Capture, Frames
from fpmscope.data.result import Result
from fpmscope.errors import ErrorCode, StoreError
from fpmscope.formats.writers.job import ExportJob, format_warnings
from fpmscope.formats.writers.tiles import TILE_PX, iter_tiles

CLASSIC_TIFF_BYTES = 2**32 - 2**26
STRIP_ROWS = 128  # ImageJ's own reader supports strips but not tiles
MAX_UNTILED_PX = 2**27  # a larger plane, as of a mosaic, is streamed in tiles

Plane = tuple[Frames, int]  # a lazy array, and an index on its first axis


def write_files(job: ExportJob) -> None:
    (_write_result if job.kind == "result" else _write_capture)(job)


def _write_result(job: ExportJob) -> None:
    """(t, channel, y, x) float32, with the pyramid in sub-IFDs."""
    results = job.open_results()
    first = results[0]
    if len(results) > 1 and results[-1].time >= len(results):
        raise job.make_incomplete_error("lacks some time points. Finish them, or select a time")
    channels = list(product([job.layer] if job.layer else first.layers, range(len(first.colours))))
    levels = [
        [(result.levels[level][layer], index) for result in results for layer, index in channels]
        for level in range(len(first.levels))
    ]
    names = [f"{layer} {first.colours[index]}" for layer, index in channels]
    metadata = _build_metadata("TCYX", first, names, format_warnings(results))
    metadata["MapAnnotation"]["parameters"] = json.dumps(first.parameters)
    timestamps = [result.timestamp_s for result in results]
    _add_coordinates(metadata, results, np.repeat(np.array(timestamps, float), len(channels)))
    _write_levels(job, levels, (len(results), len(channels)), np.float32, metadata)


def _write_capture(job: ExportJob) -> None:
    """(t, colour, frame, y, x) as stored, with each frame's exposure."""
    first = job.open_capture()
    captures = [*map(job.open_capture, range(first.time_points))] if job.time is None else [first]
    if missing := [capture.time for capture in captures if not capture.complete]:
        reason = f"is incomplete at time index {missing[0]}, and a TIFF cannot mark missing frames"
        raise job.make_incomplete_error(f"{reason}. Resume the capture, or select another time")
    if len({len(stack.stored) for stack in first.stacks}) > 1:
        message = f"The colours of {job.source} differ in their frame count. Export it as .hdf5."
        raise StoreError(message, ErrorCode.FRAME_COUNT_MISMATCH)
    stacks = [stack for capture in captures for stack in capture.stacks]
    shape = len(captures), len(first.stacks), len(stacks[0].stored)
    planes = [(stack.frames, index) for stack in stacks for index in range(shape[2])]
    metadata = _build_metadata("TCZYX", first, first.colours, "Simulated data." * first.simulated)
    metadata["Plane"]["ExposureTime"] = [float(ms) for stack in stacks for ms in stack.exposure]
    metadata["Plane"]["ExposureTimeUnit"] = ["ms"] * len(planes)
    unknown = np.full(shape[2], np.nan)
    timestamps = [unknown if stack.timestamps is None else stack.timestamps for stack in stacks]
    _add_coordinates(metadata, captures, np.concatenate(timestamps))
    for stack in first.stacks:
        patterns = [stack.patterns.get_row(index) for index in range(shape[2])]
        illumination = {"led_xyz_mm": stack.led_xyz_mm.tolist(), "patterns": patterns}
        optics = {
            "wavelength_um": stack.wavelength_um,
            "na": first.na,
            "magnification": first.rig.objective.magnification,
            "camera_pixel_um": first.rig.camera.pixel_um,
        }
        metadata["MapAnnotation"][f"optics {stack.colour}"] = json.dumps(optics)
        metadata["MapAnnotation"][f"illumination {stack.colour}"] = json.dumps(illumination)
    _write_levels(job, [planes], shape, stacks[0].frames[0, :1, :1].dtype, metadata)


def _build_metadata(
    axes: str, first: Capture | Result, channels: Sequence[str], note: str
) -> dict[str, Any]:
    capture_id = first.id if isinstance(first, Capture) else first.capture_id
    return {
        "axes": axes,
        **dict.fromkeys(["PhysicalSizeX", "PhysicalSizeY"], first.pixel_um),
        **dict.fromkeys(["PhysicalSizeXUnit", "PhysicalSizeYUnit"], "µm"),
        "Channel": {"Name": list(channels)},
        "Plane": {},
        "MapAnnotation": {"Namespace": "fpmscope", "capture_id": capture_id or ""},
        **({"Description": note} if note else {}),
    }


def _add_coordinates(
    metadata: dict[str, Any],
    time_points: Sequence[Capture | Result],
    timestamps: NDArray[np.float64],
) -> None:
    """Add the times and positions. `timestamps` has each plane's Unix time, or NaN."""
    planes, count = metadata["Plane"], len(timestamps)
    if interval_s := time_points[0].interval_s:
        metadata |= {"TimeIncrement": interval_s, "TimeIncrementUnit": "s"}
    if np.isfinite(timestamps).all():
        start = datetime.fromtimestamp(timestamps.min(), UTC)
        metadata["AcquisitionDate"] = start.isoformat(timespec="milliseconds")
        delta_s = (timestamps - timestamps.min()).round(6)
        planes |= {"DeltaT": delta_s.tolist(), "DeltaTUnit": ["s"] * count}
    offsets_um = np.repeat([t.offset_xy_um for t in time_points], count // len(time_points), 0)
    for axis, values in zip("XY", offsets_um.T.tolist(), strict=True):
        planes |= {f"Position{axis}": values, f"Position{axis}Unit": ["µm"] * count}


def _read_block(planes: Frames, index: int, rows: slice, columns: slice) -> NDArray[Any]:
    return planes[index, rows, columns]


def _write_levels(
    job: ExportJob,
    levels: list[list[Plane]],
    shape: tuple[int, ...],
    dtype: DTypeLike,
    metadata: dict[str, Any],
) -> None:
    """`levels` has the planes of each pyramid level, and `shape` the axes before (y, x)."""
    sizes = [len(planes) * math.prod(planes[0][0].shape[1:]) for planes in levels]
    is_big = sum(sizes) * np.dtype(dtype).itemsize > CLASSIC_TIFF_BYTES
    is_tiled = sizes[0] // len(levels[0]) > MAX_UNTILED_PX

    def iter_planes(level: int) -> Iterator[NDArray[Any]]:
        for number, (array, index) in enumerate(levels[level]):

            def report_progress(fraction: float, number: int = number) -> None:
                done = sum(sizes[:level]) + sizes[level] * (number + fraction) / len(levels[level])
                job.report_progress(done / sum(sizes))

            if is_tiled:
                read_block = partial(_read_block, array, index)
                yield from iter_tiles(array.shape[1:], read_block, report_progress)
            else:
                report_progress(0)
                yield array[index]

    with tifffile.TiffWriter(job.create_drafts(job.output)[0], ome=True, bigtiff=is_big) as tiff:
        for level, planes in enumerate(levels):
            pixels_per_cm = 1e4 / (metadata["PhysicalSizeX"] * 2**level)
            tiff.write(
                iter_planes(level),
                shape=shape + planes[0][0].shape[1:],
                dtype=dtype,
                photometric="minisblack",
                rowsperstrip=STRIP_ROWS,
                tile=(TILE_PX, TILE_PX) if is_tiled else None,
                resolution=(pixels_per_cm, pixels_per_cm),
                resolutionunit="CENTIMETER",
                subfiletype=1 if level else 0,
                subifds=None if level else len(levels) - 1 or None,
                metadata=None if level else metadata,
            )
