"""Stitch the stored result of a scan: one mosaic for each group of adjacent fields."""

import glob
import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import EventEmitter, Progress, StageCode, create_emitter
from fpmscope.data.report import Report
from fpmscope.errors import DataError, ErrorCode, StoreError
from fpmscope.files import get_store_name
from fpmscope.rig.validation import validate_arguments
from fpmscope.stitching.fields import ScanField, find_neighbours
from fpmscope.stitching.global_fit import find_components
from fpmscope.stitching.mosaic import MosaicJob, compute_bounds, write_mosaic
from fpmscope.store import result_format
from fpmscope.store.capture_format import read_capture_header, read_log
from fpmscope.store.metadata import detect_store_kind
from fpmscope.store.result_store import (
    check_capture_id,
    check_result_path,
    open_result,
)
from fpmscope.store.source_capture import find_source_capture

MAX_PITCH = 1.05  # in fields: abutting fields also share a mosaic


@dataclass(frozen=True)
class StitchedMosaic:
    """One time point of one mosaic."""

    path: Path
    time: int
    report: Report
    was_finished: bool  # by an earlier run, from the same fields


def get_mosaic_path(result: Path, site: str = "") -> Path:
    suffix = "-" + re.sub(r"[^\w.-]+", "_", site) if site else ""
    return result.resolve().with_name(f"{get_store_name(result)}-mosaic{suffix}.ome.zarr")


def list_mosaics(result: Path) -> list[Path]:
    """The mosaics that lie beside a scan's result under their default names."""
    paths = result.parent.glob(f"{glob.escape(get_store_name(result))}-mosaic*.ome.zarr")
    return sorted(path for path in paths if detect_store_kind(path) == "result")


@validate_arguments
def stitch_scan(
    result: str | Path,
    output: str | Path | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = None,
    cancel: CancelToken | None = None,
) -> list[StitchedMosaic]:
    """Stitch every time point of a scan's result, into NAME-mosaic.ome.zarr by default.

    Separate sites, such as wells, get a mosaic each, with the site's name appended. A mosaic that
    is finished from the same fields is kept, unless `overwrite` is set.
    """
    progress, output = create_emitter(progress), None if output is None else Path(output)
    scan = StoredScan(Path(result))
    mosaics = list(scan.iter_mosaics(output, overwrite, progress, cancel or CancelToken()))
    if not mosaics:
        message = f"{result} has no adjacent fields. To join separate results, give them all."
        raise DataError(message, ErrorCode.WRONG_FILE_TYPE, path=result)
    progress.report_progress(StageCode.DONE, 1)
    return mosaics


class StoredScan:
    """A result's finished fields. Its capture, if found, adds site names and skipped fields."""

    def __init__(self, path: Path) -> None:
        self._path, self._header = path, result_format.read_result_header(path)
        self._times: dict[int, list[int]] = defaultdict(list)  # by position
        for time, position in sorted(result_format.iter_finished_fields(path)):
            self._times[position].append(time)
        position = next(iter(self._times), 0)
        self._first = open_result(path, self._times.get(position, [0])[0], position)
        capture = find_source_capture(self._first)
        self._capture = (capture, read_capture_header(capture)) if capture else None
        self._corners_um = {
            position: result_format.read_record(path, self._header, times[0], position).offset_xy_um
            for position, times in self._times.items()
        }

    def iter_mosaics(
        self, output: Path | None, overwrite: bool, progress: EventEmitter, cancel: CancelToken
    ) -> Iterator[StitchedMosaic]:
        sites, start = self._find_sites(), 0
        total = sum(len(self._times.get(p, ())) for site in sites.values() for p in site)
        for name, site in sites.items():
            path = get_mosaic_path(self._path, name)
            if output is not None:
                suffix = path.name.removeprefix(f"{get_store_name(self._path)}-mosaic")
                path = output.with_name(get_store_name(output) + suffix) if name else output
            identity = f"{self._first.capture_id}-mosaic-{name}"
            self._check_output(path, identity, overwrite)
            by_time = defaultdict(list)
            for position in site:
                for time in self._times.get(position, ()):
                    by_time[time].append(position)
            bounds_px = None
            if len(by_time) > 1:  # all time points have one shape
                corners_um = [self._corners_um[p][::-1] for p in site if p in self._times]
                corners_px = np.divide(corners_um, self._header.pixel_um)
                bounds_px = compute_bounds(corners_px, self._header.shape)
            for time, positions in sorted(by_time.items()):
                emitter = progress.limit_range(start / total, (start + len(positions)) / total)
                start += len(positions)
                fields, digest = self._open_fields(time, positions, cancel)
                bounds = None if bounds_px is None else bounds_px.tolist()
                recipe = {"fields": digest, "bounds_px": bounds}
                record = None if overwrite else result_format.try_read_record(path, (time, 0))
                if record and record.recipe == recipe:
                    yield StitchedMosaic(path, time, record.report, was_finished=True)
                    continue
                template = open_result(self._path, time, positions[len(positions) // 2])
                missing_count = self._count_missing(time, {*site} - {*positions})
                job = MosaicJob(
                    fields, template, identity, emitter, cancel, bounds_px, missing_count
                )
                # It is derived from this result, so another shape or method replaces it.
                report = write_mosaic(job, path, True, recipe).report
                yield StitchedMosaic(path, time, report, was_finished=False)

    def _check_output(self, path: Path, identity: str, overwrite: bool) -> None:
        check_result_path(path)
        if path.resolve() == self._path.resolve():
            message = f"{path} is the input. Choose another name."
            raise StoreError(message, ErrorCode.INVALID_OUTPUT_PATH, path=path)
        if not overwrite:
            check_capture_id(path, identity)

    def _find_sites(self) -> dict[str, list[int]]:
        """The positions of each group of two or more adjacent fields that has a result."""
        planned = self._capture[1].positions if self._capture else []
        xy_um = {i: (p.x_um, p.y_um) for i, p in enumerate(planned)} or self._corners_um
        pitch_um = MAX_PITCH * self._header.pixel_um * np.array(self._header.shape[::-1])
        labels = find_components(len(xy_um), find_neighbours(np.array([*xy_um.values()]), pitch_um))
        groups = defaultdict(list)
        for label, position in zip(labels, xy_um, strict=True):
            groups[label].append(position)
        sites = [sorted(group) for group in groups.values() if len(group) > 1]
        names = [planned[site[0]].name if planned else "" for site in sites]
        # Counted as file names, which some file systems compare without case.
        counts = Counter(get_mosaic_path(self._path, name).name.casefold() for name in names)
        if len(counts) < len(names) or not all(names):
            names = [str(number) for number in range(1, len(names) + 1)]
        return {
            name if len(sites) > 1 else "": site
            for name, site in zip(names, sites, strict=True)
            if any(position in self._times for position in site)
        }

    def _open_fields(
        self, time: int, positions: Sequence[int], cancel: CancelToken
    ) -> tuple[list[ScanField], str]:
        """The fields, and a digest that changes whenever one is reconstructed again."""
        fields, digest = [], hashlib.sha256()
        for position in positions:
            cancel.check()
            result = open_result(self._path, time, position)
            fields.append(ScanField.from_result(result, position, result.offset_xy_um))
            digest.update(f"{position} {result.report.model_dump_json()}".encode())
        return fields, digest.hexdigest()

    def _count_missing(self, time: int, positions: set[int]) -> int:
        if self._capture is None:
            return 0
        return sum(not read_log(*self._capture, time, p).visit.skipped for p in positions)
