"""Store frames as they arrive, so that a crash or a full disk cannot damage earlier ones."""

import shutil
import threading
import time as clock
from functools import lru_cache, partial
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fpmscope import files
from fpmscope.data.capture import compute_offset_xy_um
from fpmscope.errors import ErrorCode, StoreError
from fpmscope.store import capture_format as layout
from fpmscope.store import metadata
from fpmscope.store.array_format import create_array
from fpmscope.store.arrays import open_array, write_pixels
from fpmscope.store.capture_format import CaptureHeader, FieldVisit, FrameLog, LogEntry
from fpmscope.store.lock import acquire_lock


def check_capture_path(path: Path) -> None:
    """A new capture may replace only an empty directory."""
    metadata.check_utf8_path(path.resolve())
    metadata.check_outside_store(path)
    with files.translate_write_errors(path):
        if path.is_symlink() or (path.exists() and (not path.is_dir() or any(path.iterdir()))):
            message = (
                f"{path} already exists, and a capture never overwrites anything. Choose another "
                "name, or resume it if it is an incomplete capture."
            )
            raise StoreError(message, ErrorCode.CAPTURE_EXISTS, path=path)


def commit_capture(draft: Path, path: Path) -> None:
    check_capture_path(path)
    with files.translate_write_errors(path):
        if path.exists():
            path.rmdir()
        files.retry_permission_error(draft.rename)(path)


def create_capture(
    path: str | Path, header: CaptureHeader, *, durable: bool = True
) -> "CaptureWriter":
    """Start a capture. Its directory is created atomically."""
    path = Path(path)
    check_capture_path(path)
    attributes = metadata.build_header_attributes("capture", header.model_dump(mode="json"))
    with (
        files.translate_write_errors(path),
        files.open_draft(path.absolute().parent) as work,
    ):
        draft = work / "capture"
        if header.position_count > 1:
            collection = {"ome": {"version": "0.5", "bioformats2raw.layout": 3}}
            metadata.create_group(draft, attributes | collection)
            attributes = {}
        _create_image(header.get_directory(draft, 0), path, header, 0, attributes)
        layout.get_log_path(header.get_directory(draft, 0), 0).touch()
        commit_capture(draft, path)
    return CaptureWriter(path, durable=durable)


def _create_image(
    directory: Path, store: Path, header: CaptureHeader, position: int, attributes: dict[str, Any]
) -> None:
    """Create the group, the arrays and the log directory of one position."""
    rig, name = header.rig, header.name or files.get_store_name(store)
    if header.position_count > 1:
        name += f" {header.positions[position].name or position}"
    white_level = rig.camera.white_level or (255 if header.dtype == "uint8" else 4095)
    channels = [(stack.colour, stack.colour, 0.0, white_level) for stack in header.stacks]
    offset = compute_offset_xy_um(header.get_stage_xy_um(position), header.corner_px, rig.pixel_um)
    ome = metadata.build_ome_attributes(name, rig.pixel_um, channels, offset, rig.plan.interval_s)
    metadata.create_group(directory, attributes | ome)
    for array, (shape, dtype) in header.get_array_specs().items():
        create_array(directory / array, shape, dtype, header.shape)
    (directory / layout.LOG_DIRECTORY).mkdir()


class CaptureWriter:
    """The exclusive writer of a new or resumed capture. Thread-safe.

    A frame's file is complete before its line is appended to the log, and only the log says what is
    stored. `durable` flushes the file first, so that this also holds after a power failure.
    """

    def __init__(self, path: str | Path, *, durable: bool = True) -> None:
        self.path, self._durable = Path(path), durable
        self.header = layout.read_capture_header(self.path)
        # Bounded, so that memory does not grow with the number of time points and positions.
        self._read_log = lru_cache(16)(partial(layout.read_log, self.path, self.header))
        self._open_array = lru_cache(16)(partial(open_array, durable=durable))
        self._pending_frames: set[tuple[int, ...]] = set()
        self._state_lock, self._dark_lock = threading.RLock(), threading.Lock()
        directory = self.header.get_directory(self.path, 0)
        self._open_array(directory / layout.FRAMES_ARRAY)  # fails before any frame is acquired
        self._file_lock = acquire_lock(directory / layout.LOG_DIRECTORY / "writer.lock", self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._file_lock.release(force=True)

    def get_log(self, time: int = 0, position: int = 0) -> FrameLog:
        with self._state_lock:
            return self._read_log(time, position)

    def write(
        self,
        time: int,
        channel: int,
        index: int,
        frame: NDArray[Any],
        exposure_ms: float,
        unix_time_s: float | None = None,
        position: int = 0,
    ) -> None:
        """Store frame `index` of `header.stacks[channel]`."""
        metadata.check_index(self.path, "channel", channel, len(self.header.stacks))
        metadata.check_index(self.path, "frame", index, self.header.stacks[channel].frame_count)
        if not np.can_cast(frame.dtype, self.header.dtype):
            message = f"{self.path} holds {self.header.dtype} frames, not {frame.dtype}."
            raise StoreError(message, ErrorCode.INVALID_FRAMES)
        key = time, position, channel, index
        with self._state_lock:
            if key in self._pending_frames or key[2:] in self.get_log(time, position).frames:
                message = f"{self.path} already has frame {index}; it is never overwritten."
                raise StoreError(message, ErrorCode.CAPTURE_EXISTS, path=self.path)
            self._pending_frames.add(key)
        try:
            self._store_frame(key, frame, exposure_ms, unix_time_s)
        finally:
            self._pending_frames.remove(key)

    def write_dark(
        self,
        time: int,
        frame: NDArray[Any],
        exposure_ms: float,
        unix_time_s: float | None = None,
        position: int = 0,
    ) -> None:
        """Add a frame acquired with all LEDs off. It applies to every channel."""
        with self._dark_lock:
            index = len(self.get_log(time, position).darks)
            if index == layout.MAX_DARKS:
                message = f"A time point holds at most {layout.MAX_DARKS} dark frames."
                raise StoreError(message, ErrorCode.LIMIT_EXCEEDED)
            self._store_frame((time, position, None, index), frame, exposure_ms, unix_time_s)

    def write_visit(self, time: int, position: int, visit: FieldVisit) -> None:
        """Record what a scan measured at one of `header.positions`."""
        metadata.check_index(self.path, "position", position, len(self.header.positions))
        self._prepare_directory(position)
        self._append_line(time, position, visit)

    def archive_field(self, time: int, position: int) -> None:
        """Copy a field's files to `interrupted/N`, then empty its log, so that it is retaken."""
        directory = self._prepare_directory(position)
        archives = (directory / layout.ARCHIVE_DIRECTORY / str(number) for number in count())
        log_path, arrays = layout.get_log_path(directory, time), self.header.get_array_specs()
        with self._state_lock, files.translate_write_errors(self.path):
            archive = next(path for path in archives if not path.exists())
            sources = [log_path, *(directory / name / "zarr.json" for name in arrays)]
            sources += [path for name in arrays for path in directory.glob(f"{name}/c/{time}/**/*")]
            for source in filter(Path.is_file, sources):
                (target := archive / source.relative_to(directory)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                files.sync_file(shutil.copyfile(source, target))
            log_path.write_bytes(b"")
            files.sync_file(log_path)
            self._read_log.cache_clear()

    def _prepare_directory(self, position: int) -> Path:
        """A position is created on first use, because a scan may have thousands."""
        if not self._file_lock.is_locked:
            raise StoreError(f"The writer of {self.path} is closed.", ErrorCode.WRITE_FAILED)
        directory = self.header.get_directory(self.path, position)
        with self._state_lock, files.translate_write_errors(self.path):
            if not directory.exists():
                with files.open_draft(self.path) as work:
                    _create_image(work / "image", self.path, self.header, position, {})
                    for path in filter(Path.is_file, work.glob("image/**/*")):
                        files.sync_file(path)
                    files.replace_path(work / "image", directory)
        return directory

    def _store_frame(
        self,
        key: tuple[int, int, int | None, int],
        frame: NDArray[Any],
        exposure_ms: float,
        unix_time_s: float | None,
    ) -> None:
        time, position, channel, index = key
        if frame.shape != self.header.shape:
            message = f"{self.path} holds frames of {self.header.shape}, not {frame.shape}."
            raise StoreError(message, ErrorCode.INVALID_FRAMES)
        directory = self._prepare_directory(position)
        name = layout.DARKS_ARRAY if channel is None else layout.FRAMES_ARRAY
        array = self._open_array(directory / name)
        pixels = np.ascontiguousarray(frame, array.dtype.numpy_dtype)
        file = directory / layout.get_frame_key(time, channel, index)
        write_pixels(array, (time, channel or 0, index), pixels, self.path)
        with files.translate_write_errors(self.path):
            if self._durable:
                files.drop_from_page_cache(file)
            entry = LogEntry(
                colour=channel,
                index=index,
                led=None if channel is None else self.header.stacks[channel].get_led(index),
                exposure_ms=exposure_ms,
                unix_time_s=clock.time() if unix_time_s is None else unix_time_s,
                bytes=file.stat().st_size,
            )
        self._append_line(time, position, entry)

    def _append_line(self, time: int, position: int, entry: LogEntry | FieldVisit) -> None:
        path = layout.get_log_path(self.header.get_directory(self.path, position), time)
        with self._state_lock, files.translate_write_errors(self.path):
            line, log = entry.model_dump_json().encode() + b"\n", self.get_log(time, position)
            with path.open("ab") as file:
                if file.tell() != log.size_bytes:
                    file.truncate(log.size_bytes)  # remove a truncated last line
                file.write(line)
            log.size_bytes += len(line)
            log.add(entry)
