"""The jobs of one capture in a batch, and whether its result is up to date."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fpmscope.errors import DataError, ErrorCode
from fpmscope.store import capture_format, result_format
from fpmscope.store.capture_format import CaptureHeader, read_capture_header, read_log
from fpmscope.store.capture_store import open_capture
from fpmscope.store.result_store import check_capture_id, check_result_path
from fpmscope.store.transaction import recover_store


class FieldIndex(NamedTuple):
    """One time point at one stage position. Emitted as an event when its job starts."""

    time: int
    position: int


@dataclass(frozen=True)
class Series:
    """The started fields of one capture, and how to reconstruct them."""

    capture: Path
    result: Path
    header: CaptureHeader
    fields: list[FieldIndex]
    options: dict[str, Any]  # keywords of `reconstruct`
    recipe: dict[str, Any]  # what determines the result; stored with it

    def is_replacement(self) -> bool:
        """Whether the whole result is replaced, so that it never mixes two sets of parameters."""
        if self.options["overwrite"]:
            return any(result_format.iter_finished_fields(self.result))
        records = (result_format.try_read_record(self.result, field) for field in self.fields)
        return any(
            record.capture_id == self.header.id
            and list(record.report.region_px) == self.recipe["region"]  # another needs `overwrite`
            and (record.recipe or {}) | {"frames": 0} != self.recipe | {"frames": 0}
            for record in filter(None, records)
        )

    def describe_missing_frames(self, field: FieldIndex, stored_count: int) -> str:
        planned_count, parts = self.header.frames_per_time_point, []
        if stored_count < planned_count:
            parts.append(f"only {stored_count} of {planned_count} frames are stored")
        if field == self.fields[-1] and (count := self.header.time_points - 1 - field.time):
            parts.append(f"{count} later time points have no frames yet")
        return f"The capture is incomplete: {', and '.join(parts)}." if parts else ""


def plan_series(
    capture: Path, result: Path, weights_sha256: str | None, options: dict[str, Any]
) -> Series:
    """`options` are the method, region, weights, unwrap and overwrite of `reconstruct`, or more."""
    header = read_capture_header(capture)
    check_result_path(result)
    if options["overwrite"]:
        recover_store(result)
    else:
        check_capture_id(result, header.id)
    fields = sorted(
        FieldIndex(time, position)
        for position in range(header.position_count)
        for time in capture_format.list_started_time_points(capture, header, position)
        if not (header.positions and read_log(capture, header, time, position).visit.skipped)
    ) or [FieldIndex(0, 0)]
    if not isinstance(region := options["region"], tuple):
        region = open_capture(capture, *fields[0]).resolve_region(region)
    recipe = {"capture": header.id, "region": list(region), "weights": weights_sha256}
    recipe |= {key: options[key] for key in ("method", "unwrap")}
    if options.get("all_in_focus"):  # absent otherwise, as in the results of earlier releases
        recipe["all_in_focus"] = options["all_in_focus"]
    return Series(capture, result, header, fields, options | {"region": region}, recipe)


def hash_weights(path: str | Path | None) -> str | None:
    if path is None:
        return None
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        message = f"Cannot read the weights {path}: {error.strerror}."
        raise DataError(message, ErrorCode.INVALID_WEIGHTS, parameter="weights") from error
