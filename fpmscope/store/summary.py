"""Summarise a store or a rig file as plain data, without reading pixels."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from fpmscope.rig import Rig, load_rig
from fpmscope.rig.design import DesignMetrics, design
from fpmscope.store import capture_format, result_format
from fpmscope.store.metadata import read_header

PER_FRAME_FIELDS = {"illumination_na", "led_brightness", "led_residual"}
PER_TILE_FIELDS = {"tile_residual", "network_used", "error_curve"}


def summarise_path(path: str | Path) -> dict[str, Any]:
    """A JSON-compatible summary of a capture, a result or a rig file."""
    path = Path(path)
    if path.is_file() and path.suffix.lower() == ".toml":
        rig = load_rig(path)
        details = _summarise_optics(rig, [design(rig, name) for name in rig.board.wavelength_um])
        details |= {"name": rig.name, "calibrated": rig.calibration is not None}
        return {"kind": "rig", "path": str(path), **details}
    header = read_header(path)
    details = _summarise_capture(path) if header["kind"] == "capture" else _summarise_result(path)
    return {"kind": header["kind"], "path": str(path), "version": header["version"], **details}


def _summarise_optics(rig: Rig, designs: list[DesignMetrics]) -> dict[str, Any]:
    return {"na": rig.objective.na, "pixel_um": rig.pixel_um, "design": list(map(asdict, designs))}


def _summarise_capture(path: Path) -> dict[str, Any]:
    header = capture_format.read_capture_header(path)
    frame_count = dark_count = skipped_count = size_bytes = 0
    missing_count, exposures = header.frames_planned, set[float]()
    for position in range(header.position_count):
        for time in capture_format.list_started_time_points(path, header, position):
            log = capture_format.read_log(path, header, time, position)
            frame_count += len(log.frames)
            dark_count += len(log.darks)
            skipped_count += log.visit.skipped
            missing_count -= header.frames_per_time_point if log.visit.skipped else len(log.frames)
            size_bytes += sum(entry.bytes for entry in (*log.frames.values(), *log.darks))
            exposures.update(entry.exposure_ms for entry in log.frames.values())
    led_counts = {len(row) for stack in header.stacks for row in stack.patterns or [{0: 1}]}
    designs = [design(header.rig, stack.colour, stack.led_xyz_mm) for stack in header.stacks]
    return {
        **header.model_dump(include={"name", "notes", "simulated", "time_points", "dtype"}),
        "created": header.created.isoformat(timespec="seconds"),
        "complete": not missing_count,
        "frames_planned": header.frames_planned,
        "frames_stored": frame_count,
        "dark_frames": dark_count,
        "positions": header.position_count,
        "interval_s": header.rig.plan.interval_s,
        "illumination": header.rig.plan.illumination if "camera" in header.source else None,
        "leds_per_frame": [min(led_counts), max(led_counts)],
        "fields_skipped": skipped_count,
        "colours": [stack.colour for stack in header.stacks],
        "shape": list(header.shape),
        "exposure_ms": [min(exposures), max(exposures)] if exposures else None,
        "bytes": size_bytes,
        **_summarise_optics(header.rig, designs),
        "source": header.source,
    }


def _summarise_result(path: Path) -> dict[str, Any]:
    fields = sorted(result_format.iter_finished_fields(path))
    if not fields:
        return {"complete": False, "time_points_finished": []}
    header = result_format.read_result_header(path)
    records = [result_format.read_record(path, header, *field) for field in fields]
    excluded_fields = {"colours": {"__all__": PER_FRAME_FIELDS | PER_TILE_FIELDS}}
    return {
        "complete": True,
        "time_points_finished": sorted({time for time, _ in fields}),
        "fields_finished": fields,
        "positions": header.position_count,
        "interval_s": records[0].interval_s,
        "verdicts": [record.report.verdict.status for record in records],
        **header.model_dump(mode="json", exclude={"position_count"}),
        "bytes": sum(record.bytes for record in records),
        "report": records[0].report.model_dump(mode="json", exclude=excluded_fields),
    }
