"""Lists the captures and results in a directory, for the browser."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import get_args

import numpy as np
from PIL import Image
from pydantic import AliasPath, BaseModel, Field

from fpmscope.data.report import Status
from fpmscope.errors import FpmError
from fpmscope.region import Region
from fpmscope.rendering import images
from fpmscope.store import metadata, result_format
from fpmscope.store.capture_format import LOG_DIRECTORY
from fpmscope.store.capture_store import open_capture
from fpmscope.viewmodels.result_images import inspect_result

THUMBNAIL_SIDE_PX = 112
MAX_DEPTH = 2  # the directory and its subdirectories
UNFINISHED, DAMAGED = "unfinished", "damaged"
VERDICT_ORDER = (*get_args(Status), UNFINISHED, DAMAGED, "")  # from the best


@dataclass(frozen=True)
class CatalogEntry:
    path: Path
    kind: metadata.StoreKind | None  # None if the header is unreadable
    created_s: float  # Unix time; a result has its capture's
    description: str = ""
    sample_name: str = ""
    notes: str = ""
    verdict: str = ""  # of a result's worst field, or of a capture's best result
    capture_key: str = ""  # the capture's id, or its file name for a result that has none
    modified_ns: int = 0
    size_bytes: int | None = None  # None until it is measured


class _RecordSummary(BaseModel):
    """The few fields of a result's record that are listed, which is faster than parsing all."""

    status: Status = Field(validation_alias=AliasPath("report", "verdict", "status"))
    method: str = Field(validation_alias=AliasPath("report", "method"))
    simulated: bool = Field(False, validation_alias=AliasPath("report", "simulated"))
    capture: str | None = Field(None, validation_alias=AliasPath("report", "capture"))
    capture_id: str | None = None
    timestamp_s: float | None = None


class Catalog:
    """Reads a store again only when it has changed."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._entries: dict[Path, CatalogEntry] = {}

    def iter_entries(self) -> Iterator[CatalogEntry]:
        """Yields each store up to three times: its header, then its links, then its size."""
        entries = {}
        for path in iter_stores(self.directory):
            entry, modified_ns = self._entries.get(path), _get_modified_ns(path)
            if entry is None or entry.modified_ns != modified_ns:
                entry = self._entries[path] = _read_entry(path, modified_ns)
                yield entry
            entries[path] = entry
        linked = _link_entries(entries.values())
        yield from linked
        for entry in linked:
            if entry.size_bytes is None:
                size_bytes = _measure_size(entry.path)
                self._entries[entry.path] = replace(entries[entry.path], size_bytes=size_bytes)
                yield replace(entry, size_bytes=size_bytes)


def iter_stores(directory: Path, depth: int = MAX_DEPTH) -> Iterator[Path]:
    """In reverse order of name, which is newest first for dated names."""
    with suppress(OSError):
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name, reverse=True):
            path = Path(entry.path)
            if entry.name.startswith(".") or not entry.is_dir():
                continue
            if os.path.lexists(path / "zarr.json"):
                if not _is_foreign_store(path):
                    yield path
            elif depth > 1:
                yield from iter_stores(path, depth - 1)


def load_thumbnail(entry: CatalogEntry) -> Image.Image | None:
    """None if the store has no readable image."""
    try:
        if entry.kind == "capture":
            capture = open_capture(entry.path)
            planes = images.read_raw_amplitude(capture, Region(0, 0, *capture.shape))
            layer, colours = "amplitude", capture.colours
        else:
            opened = inspect_result(entry.path)
            layer, colours = opened.default_kind.layer or "amplitude", opened.result.colours
            planes = opened.result.levels[-1][layer][:]
    except FpmError, OSError:
        return None
    plane = planes[images.get_main_colour_index(colours)]
    if layer == "phase":
        pixels = images.apply_colormap(plane, *images.compute_display_range(plane))
    elif len(colours) > 1:
        pixels = images.to_rgb(planes, colours)
    else:
        pixels = images.to_grey(plane, *images.compute_display_range(plane))
    thumbnail = Image.fromarray(np.ascontiguousarray(pixels))
    thumbnail.thumbnail((THUMBNAIL_SIDE_PX, THUMBNAIL_SIDE_PX))
    return thumbnail.convert("RGB")


def _is_foreign_store(path: Path) -> bool:
    """Whether another program wrote it. An unreadable header is listed as damaged instead."""
    with suppress(OSError, FpmError):
        text = metadata.read_bytes(path / "zarr.json").rstrip()
        return b'"fpmscope"' not in text and text.endswith(b"}")
    return False


def _get_modified_ns(path: Path) -> int:
    """Logs are appended to, and everything else changes a top-level entry."""
    times = [0]
    for directory in (path, path / LOG_DIRECTORY):
        with suppress(OSError):
            times += [entry.stat().st_mtime_ns for entry in os.scandir(directory)]
    return max(times)


def _read_entry(path: Path, modified_ns: int) -> CatalogEntry:
    entry = CatalogEntry(path, None, modified_ns / 1e9, modified_ns=modified_ns)
    try:
        header = metadata.read_header(path)
        entry = replace(entry, kind=header["kind"], description=header["kind"].title())
        with metadata.translate_read_errors(path, "its metadata"):
            if entry.kind == "result":
                return _read_result_entry(entry)
            counts = header.get("time_points", 1), len(header.get("positions", ()))
            return replace(
                entry,
                created_s=datetime.fromisoformat(header["created"]).timestamp(),
                description=_describe_store("Capture", *counts, header.get("simulated", False)),
                sample_name=str(header.get("name", "")),
                notes=str(header.get("notes", "")),
                capture_key=str(header["id"]),
            )
    except FpmError as error:
        return replace(entry, verdict=DAMAGED, notes=str(error))


def _read_result_entry(entry: CatalogEntry) -> CatalogEntry:
    if not (fields := sorted(result_format.iter_finished_fields(entry.path))):
        return replace(entry, verdict=UNFINISHED)
    header = result_format.read_result_header(entry.path)
    paths = (
        result_format.get_record_path(header.get_directory(entry.path, position), time)
        for time, position in fields
    )
    records = [_RecordSummary.model_validate_json(metadata.read_bytes(path)) for path in paths]
    first, counts = records[0], (len(set(indices)) for indices in zip(*fields, strict=True))
    return replace(
        entry,
        created_s=first.timestamp_s or entry.created_s,
        description=_describe_store(f"Result ({first.method})", *counts, first.simulated),
        verdict=max((record.status for record in records), key=VERDICT_ORDER.index),
        capture_key=first.capture_id or (first.capture or "").replace("\\", "/").split("/")[-1],
    )


def _describe_store(title: str, *values: int) -> str:
    time_count, position_count, simulated = values
    details = [
        f"{time_count} time points" * (time_count > 1),
        f"{position_count} positions" * (position_count > 1),
        "simulated" * simulated,
    ]
    return f"{title}\n{', '.join(filter(None, details))}".strip()


def _link_entries(entries: Iterable[CatalogEntry]) -> list[CatalogEntry]:
    """Results get their capture's date, name and notes; captures their best result's verdict."""
    linked = {entry.path: entry for entry in entries}
    captures = {
        key: entry
        for entry in linked.values()
        if entry.kind == "capture" and entry.capture_key
        for key in (entry.capture_key, entry.path.name)
    }
    ranks = {verdict: -index for index, verdict in enumerate(VERDICT_ORDER)}
    for entry in sorted(linked.values(), key=lambda entry: ranks[entry.verdict]):
        if entry.kind == "result" and (capture := captures.get(entry.capture_key)):
            linked[capture.path] = replace(capture, verdict=entry.verdict)
            linked[entry.path] = replace(
                entry,
                created_s=capture.created_s,
                sample_name=capture.sample_name,
                notes=capture.notes,
            )
    return list(linked.values())


def _measure_size(path: Path | str) -> int:
    size_bytes = 0
    with suppress(OSError):  # a writer may be replacing files
        for entry in os.scandir(path):
            is_directory = entry.is_dir(follow_symlinks=False)
            size_bytes += _measure_size(entry.path) if is_directory else entry.stat().st_size
    return size_bytes
