"""The header and the records of a result. docs/formats.md is the specification."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from fpmscope.data import limits
from fpmscope.data.report import Report
from fpmscope.errors import StoreError
from fpmscope.rig import Colour
from fpmscope.store import metadata
from fpmscope.store.array_format import check_array
from fpmscope.store.transaction import recover_store
from fpmscope.store.versions import FORMAT_VERSIONS, upgrade_record

REPORTS_DIRECTORY = "reports"
COARSEST_SIDE_PX = 512
SHARD_COLUMNS = 8192  # bounds the size of a stitched mosaic's files
SideLength = Annotated[int, Field(ge=1, le=limits.MAX_RESULT_SIDE_PX)]
LayerName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,63}$")]


class ResultHeader(BaseModel):
    """What all time points and positions share. An image is channel `layer * colours + colour`."""

    version: int = FORMAT_VERSIONS["result"]
    colours: tuple[Colour, ...] = Field(min_length=1, max_length=3)
    layers: tuple[LayerName, ...] = Field(min_length=2, max_length=32)
    shape: tuple[SideLength, SideLength]
    pixel_um: float = Field(gt=0, allow_inf_nan=False)
    levels: int = Field(ge=1, le=16)
    position_count: int = Field(1, ge=1, le=limits.MAX_POSITIONS)

    def get_array_shape(self, level: int, time: int) -> tuple[int, ...]:
        """The minimum shape that holds time point `time`."""
        channels = len(self.layers) * len(self.colours)
        return (time + 1, channels, 1, *(side >> level for side in self.shape))

    def get_directory(self, store: Path, position: int) -> Path:
        return metadata.get_image_directory(store, position, self.position_count)


class ResultRecord(BaseModel):
    """Written last: a time point of a position is finished exactly when it has a record."""

    report: Report
    bytes: int  # the size of its pixel files, to detect a truncated copy
    recipe: dict[str, Any] | None = None  # a batch skips a time point with an equal recipe
    capture_id: str | None = None
    parameters: dict[str, Any] = {}
    offset_xy_um: tuple[float, float] = (0, 0)
    timestamp_s: float | None = None
    interval_s: float = 0


def count_levels(shape: tuple[int, int]) -> int:
    halvings = math.ceil(math.log2(max(shape) / COARSEST_SIDE_PX))
    return 1 + max(0, min(halvings, min(shape).bit_length() - 1))


def get_record_path(directory: Path, time: int) -> Path:
    return directory / REPORTS_DIRECTORY / f"{time}.json"


def list_pixel_directories(directory: Path, header: ResultHeader, time: int) -> list[Path]:
    return [directory / f"{level}/c/{time}" for level in range(header.levels)]


def count_pixel_bytes(directory: Path, header: ResultHeader, time: int) -> int:
    levels = list_pixel_directories(directory, header, time)
    files = (file for level in levels for file in level.glob("*/0/*/*"))
    return sum(file.stat().st_size for file in files if file.name.isdecimal())


def iter_finished_fields(store: Path, position: int | None = None) -> Iterator[tuple[int, int]]:
    """Each finished (time, position), in any order. Rolls back an interrupted replacement first."""
    recover_store(store)
    directories = store.glob("[0-9]*") if position is None else [store / str(position)]
    for directory in chain([] if position else [store], directories):
        name = "0" if directory == store else directory.name
        for path in (directory / REPORTS_DIRECTORY).glob("*.json"):
            if path.stem.isdecimal() and name.isdecimal():
                yield int(path.stem), int(name)


def list_finished_time_points(store: Path, position: int = 0) -> list[int]:
    return sorted(time for time, _ in iter_finished_fields(store, position))


def read_result_header(store: Path) -> ResultHeader:
    fields = metadata.read_header(store, "result")
    with metadata.translate_read_errors(store, "its header"):
        return ResultHeader.model_validate(fields)


def read_record(store: Path, header: ResultHeader, time: int, position: int = 0) -> ResultRecord:
    """Read the record of a finished time point, and verify its pixel files' size and metadata."""
    directory = header.get_directory(store, position)
    record = _parse_record(directory, header, time)
    with metadata.translate_read_errors(directory, "its pixels"):
        if count_pixel_bytes(directory, header, time) != record.bytes:
            reason = f"pixels of time index {time} are missing or truncated"
            raise metadata.make_corruption_error(directory, reason)
    for level in range(header.levels):
        check_array(directory / str(level), header.get_array_shape(level, time), "float32")
    return record


def try_read_record(store: Path, field: tuple[int, int]) -> ResultRecord | None:
    """None if this (time, position) is unfinished or damaged, so that it is recomputed."""
    with suppress(StoreError):
        return read_record(store, read_result_header(store), *field)
    return None


def read_first_record(store: Path, fields: Iterable[tuple[int, int]]) -> ResultRecord | None:
    """The first readable record of these (time, position), whatever the state of its pixels."""
    for time, position in fields:
        with suppress(StoreError):
            header = read_result_header(store)
            return _parse_record(header.get_directory(store, position), header, time)
    return None


def _parse_record(directory: Path, header: ResultHeader, time: int) -> ResultRecord:
    with metadata.translate_read_errors(directory, f"{REPORTS_DIRECTORY}/{time}.json"):
        fields = metadata.read_json(get_record_path(directory, time))
        if header.version == 1:
            fields = upgrade_record(fields, header.shape[1] * header.pixel_um)
        return ResultRecord.model_validate(fields)
