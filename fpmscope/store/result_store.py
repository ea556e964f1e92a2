"""Open and write stored results."""

import math
import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from fpmscope.data.report import Layer, Report
from fpmscope.data.result import Image, MemoryResultWriter, Result, ResultLayout, ResultWriter
from fpmscope.errors import ErrorCode, StoreError
from fpmscope.files import replace_path, translate_write_errors
from fpmscope.region import Region
from fpmscope.rig.validation import validate_arguments
from fpmscope.store import metadata
from fpmscope.store import result_format as stored
from fpmscope.store.array_format import create_array
from fpmscope.store.arrays import StoredPlanes, open_array, write_pixels
from fpmscope.store.lock import acquire_lock
from fpmscope.store.pyramid import STRIP_ROWS, PyramidWriter
from fpmscope.store.transaction import WORK, lock_store, replace_entries

DISPLAY_RANGES = {"amplitude": (0, 1.2), "phase": (-math.pi, math.pi), "depth": (-50, 50)}
_TO_LIST = methodcaller("tolist")  # converts NumPy values for JSON


@validate_arguments
def open_result(path: str | Path, time: int = 0, position: int = 0) -> Result:
    """One finished time point and position. Images are read when they are indexed."""
    path = Path(path)
    metadata.read_header(path, "result")
    finished = stored.list_finished_time_points(path, position)
    if not finished and not any(stored.iter_finished_fields(path)):
        message = (
            f"{path} is unfinished: its reconstruction is still running, or was interrupted. "
            "Wait for it, or reconstruct again."
        )
        raise StoreError(message, ErrorCode.RESULT_INCOMPLETE, path=path)
    header = stored.read_result_header(path)
    metadata.check_index(path, "position", position, header.position_count)
    if time not in finished:
        available = f"{len(finished)}, from {finished[0]} to {finished[-1]}" if finished else "none"
        directory = header.get_directory(path, position)
        message = f"{directory} has no finished time index {time}. It has {available}."
        raise StoreError(message, ErrorCode.RESULT_INCOMPLETE, path=path, parameter="time")
    record = stored.read_record(path, header, time, position)
    first = stored.read_first_record(path, ((other, position) for other in finished)) or record
    if len({first.capture_id, record.capture_id} - {None}) > 1:
        message = (
            f"{path} mixes two captures, at time indices {finished[0]} and {time}. "
            "Reconstruct it again."
        )
        raise StoreError(message, ErrorCode.FILE_DAMAGED, path=path)
    store, count = path.resolve(), len(header.colours)
    levels = [
        {
            layer: StoredPlanes(
                header.get_directory(store, position) / str(level),
                (time, slice(index * count, (index + 1) * count), 0),
                (count, *header.get_array_shape(level, time)[-2:]),
                np.dtype(np.float32),
                f"{layer}[{{}}] at time index {time}, level {level},",
            )
            for index, layer in enumerate(header.layers)
        }
        for level in range(header.levels)
    ]
    values = record.model_dump(exclude={"report", "bytes", "recipe"})
    values |= {"time": time, "position": position, "position_count": header.position_count}
    return Result(levels[0], header.pixel_um, record.report, store, tuple(levels[1:]), **values)


def create_result(
    path: str | Path | None,
    layout: ResultLayout,
    *,
    recipe: dict[str, Any] | None = None,
    overwrite: bool = False,
) -> ResultWriter:
    """Start one time point and position, in memory if `path` is None. Only `commit` changes `path`.

    A result of another capture is refused, as is one whose other time points or positions have
    another layout or other parameters. With `overwrite`, all of it is replaced instead.
    """
    if path is None:
        return MemoryResultWriter(layout)
    return _ZarrResultWriter(Path(path), layout, recipe, overwrite)


def check_result_path(path: Path) -> None:
    """Refuse a path where a result would overwrite anything but a result."""
    metadata.check_utf8_path(path.resolve())
    metadata.check_outside_store(path)
    kind = metadata.detect_store_kind(path)
    if kind == "result":
        metadata.read_header(path, "result")
        return
    with translate_write_errors(path):
        if path.exists() and not (path.is_dir() and {*path.iterdir()} <= {path / WORK}):
            reason = "is a capture" if kind else "already exists and is not a result"
            message = f"{path} {reason}, so it is never overwritten. Choose another name."
            raise metadata.make_output_path_error(message, path)


def check_capture_id(path: Path, capture_id: str | None) -> None:
    """Refuse a result that is not known to be from the capture `capture_id`."""
    fields = sorted(stored.iter_finished_fields(path, 0))
    # Listing all fields for each one would make a scan's run time quadratic.
    fields = fields or list(islice(stored.iter_finished_fields(path), 16))
    record = stored.read_first_record(path, fields)
    if not fields or (record and record.capture_id == capture_id):
        return
    cause = "has no readable capture id, so it may be the result of another capture"
    if record and record.capture_id:
        cause = f"is the result of another capture ({record.report.capture or 'made from arrays'})"
    raise _make_overwrite_error(path, cause)


def _make_overwrite_error(path: Path, cause: str) -> StoreError:
    message = f"{path} {cause}. Choose another name, or set overwrite=True."
    return StoreError(message, ErrorCode.OUTPUT_EXISTS, path=path, parameter="overwrite")


def replace_result(path: Path, draft: Path, capture_id: str | None = None) -> None:
    """Atomically replace all of the result `path`, if it is of `capture_id`, by `draft`."""
    with lock_store(path):
        if capture_id is not None:  # another run may have written `path` meanwhile
            check_capture_id(path, capture_id)
        replace_entries(path, draft, _list_entries(path, draft))


def remove_abandoned_drafts(path: Path) -> None:
    """Delete what killed writers left, and the store if it is empty and has no running writer."""
    if not (path / WORK).is_dir():
        return
    with suppress(StoreError, OSError):
        for draft in (path / WORK).glob("[0-9]*/"):
            lock = acquire_lock(draft.with_suffix(".lock"), path)  # raises if its writer is running
            shutil.rmtree(draft, ignore_errors=True)
            lock.release()
        with lock_store(path):
            is_empty = all(entry.name in (WORK, "zarr.json") for entry in path.iterdir())
        if is_empty:
            (path / "zarr.json").unlink(missing_ok=True)
            shutil.rmtree(path / WORK)
            path.rmdir()


def _list_entries(*stores: Path) -> list[Path]:
    """The top-level entries of these results: reports, header, and levels or positions."""
    names = {entry.name for store in stores for entry in store.iterdir() if entry.name.isdecimal()}
    return [Path(name) for name in (stored.REPORTS_DIRECTORY, "zarr.json", *sorted(names))]


class _ZarrResultWriter:
    """Writes a draft inside the store, and commits it in one transaction when it is complete."""

    def __init__(
        self, path: Path, layout: ResultLayout, recipe: dict[str, Any] | None, overwrite: bool
    ) -> None:
        self._path, self._layout, self._recipe, self._overwrite = path, layout, recipe, overwrite
        metadata.check_index(path, "position", layout.position, layout.position_count)
        self._header = stored.ResultHeader(**vars(layout), levels=stored.count_levels(layout.shape))
        check_result_path(path)
        with suppress(StoreError):  # a format 1 time-lapse is continued in format 1
            version = stored.read_result_header(path).version
            if version == 1 and self._check_other_fields(version):
                self._header.version = version
        self._check_other_fields(self._header.version)
        self._draft = path / WORK / f"{layout.time}-{layout.position}"
        self._image = self._header.get_directory(self._draft, layout.position)
        self.scratch: Path | None = self._draft.resolve() / "scratch"
        self._bands: dict[int, tuple[int, PyramidWriter]] = {}  # by channel: left, writer
        self._lock = acquire_lock(self._draft.with_suffix(".lock"), path)
        try:
            with translate_write_errors(path):
                shutil.rmtree(self._draft, ignore_errors=True)  # left by a killed run
                self.scratch.mkdir(parents=True)
                self._create_draft()
            self._arrays = [open_array(self._image / str(n)) for n in range(self._header.levels)]
        except StoreError:
            self.discard_output()
            raise

    def write(self, colour: int, top: int, strips: Mapping[Layer, Image], left: int = 0) -> None:
        header = self._header
        for layer, strip in strips.items():
            channel = header.layers.index(layer) * len(header.colours) + colour
            if left == self._count_finished_columns(channel) and not top:
                shape = header.shape[0], strip.shape[1]
                write_rows = partial(self._write_rows, channel, left)
                self._bands[channel] = left, PyramidWriter(shape, header.levels, write_rows)
            band_left, band = self._bands.get(channel, (None, None))
            if (
                band is None
                or (top, left, strip.shape[1]) != (band.row_count, band_left, band.shape[1])
                or left % stored.SHARD_COLUMNS
                or not Region(top, left, *strip.shape).is_inside(header.shape)
            ):
                raise ValueError(f"A strip of {strip.shape} at ({top}, {left}) is out of order.")
            band.add(np.ascontiguousarray(strip, np.float32))

    def commit(self, report: Report) -> Result:
        header, time = self._header, self._layout.time
        channels = range(len(header.layers) * len(header.colours))
        if any(self._count_finished_columns(channel) != header.shape[1] for channel in channels):
            raise ValueError("A result cannot be committed before all its pixels are written.")
        with translate_write_errors(self._path):
            size = stored.count_pixel_bytes(self._image, header, time)
            values = self._layout.get_metadata()
            record = stored.ResultRecord(report=report, bytes=size, recipe=self._recipe, **values)
            # Strict JSON has no NaN; pydantic parses it from the string.
            text = to_json(record.model_dump(), inf_nan_mode="strings", fallback=_TO_LIST)
            (self._image / stored.REPORTS_DIRECTORY).mkdir()
            stored.get_record_path(self._image, time).write_bytes(text)
            shutil.rmtree(self._draft / "scratch", ignore_errors=True)
        with lock_store(self._path):
            replace_entries(self._path, self._draft, self._list_changed_entries())
        self.discard_output()
        return open_result(self._path, time, self._layout.position)

    def discard_output(self) -> None:
        if self._lock.is_locked:
            shutil.rmtree(self._draft, ignore_errors=True)
            self._lock.release()
            remove_abandoned_drafts(self._path)

    def _count_finished_columns(self, channel: int) -> int:
        if channel not in self._bands:
            return 0
        left, band = self._bands[channel]
        return left + band.shape[1] if band.row_count == band.shape[0] else -1

    def _write_rows(self, channel: int, left: int, level: int, top: int, rows: Image) -> None:
        region = Region(top, left >> level, *rows.shape)
        index = self._layout.time, channel, 0, region.rows, region.columns
        write_pixels(self._arrays[level], index, rows, self._path)

    def _create_draft(self) -> None:
        header, layout = self._header, self._layout
        channels = [
            (f"{layer} {colour}", colour if layer == "amplitude" else "grey", *window)
            for layer in header.layers
            for window in [DISPLAY_RANGES.get(layer.removeprefix("physics_"), (0, 1))]
            for colour in header.colours
        ]
        attributes = metadata.build_header_attributes("result", header.model_dump(mode="json"))
        if header.position_count > 1:
            metadata.create_group(self._draft, attributes)
            attributes = {}
        axes = layout.offset_xy_um, layout.interval_s, header.levels
        ome = metadata.build_ome_attributes(self._path.name, header.pixel_um, channels, *axes)
        metadata.create_group(self._image, attributes | ome)
        is_format_1 = header.version == 1  # full-width shards, without checksums
        shard_px = STRIP_ROWS, header.shape[1] if is_format_1 else stored.SHARD_COLUMNS
        for level in range(header.levels):
            shape = header.get_array_shape(level, layout.time)
            create_array(self._image / str(level), shape, "float32", shard_px, not is_format_1)
        with lock_store(self._path):
            if not (self._path / "zarr.json").exists():
                # Without OME metadata, so that no other program shows an unfinished image.
                marker = self._draft / "unfinished"
                metadata.create_group(marker, metadata.build_header_attributes("result", {}))
                replace_path(marker / "zarr.json", self._path / "zarr.json")

    def _check_other_fields(self, version: int) -> bool:
        """Whether the store has other finished time points or positions that are to be kept."""
        path, layout = self._path, self._layout
        try:
            check_capture_id(path, layout.capture_id)
            own_field = layout.time, layout.position
            others = (field for field in stored.iter_finished_fields(path) if field != own_field)
            if (first := next(others, None)) is None:
                return False
            record = stored.read_first_record(path, chain([first], others))
            header = self._header.model_copy(update={"version": version})
            if stored.read_result_header(path) != header or (
                record and record.parameters != layout.parameters
            ):
                cause = "holds other time points or positions, made with other parameters"
                raise _make_overwrite_error(path, f"{cause}, such as the method or region")
        except StoreError:
            if self._overwrite:
                return False
            raise
        return True

    def _list_changed_entries(self) -> list[Path]:
        """Checks the store again, because another run may have written it since the start."""
        path, header, time = self._path, self._header, self._layout.time
        if not self._check_other_fields(header.version):
            return _list_entries(path, self._draft)
        image = self._image.relative_to(self._draft)
        if not (path / image).exists():
            return [image]
        entries = [stored.get_record_path(image, time)]
        entries += stored.list_pixel_directories(image, header, time)
        if time > max(stored.list_finished_time_points(path, self._layout.position), default=-1):
            entries += [image / f"{level}/zarr.json" for level in range(header.levels)]
        return entries
