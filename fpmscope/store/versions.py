"""The stored format versions, and how format 1 is read. Stored files are never converted.

A format 1 capture header reads as it is: without `patterns` and `positions`, it has identity
patterns at one position. Pixels added to a format 1 store are written in format 1.
"""

from typing import Any, Literal

StoreKind = Literal["capture", "result"]
FORMAT_VERSIONS: dict[StoreKind, int] = {"capture": 2, "result": 2}


def upgrade_record(record: dict[str, Any], result_width_um: float) -> dict[str, Any]:
    """Add the keys of format 2 that can be derived from a format 1 result record."""
    report, recipe = record["report"], record.get("recipe") or {}
    settings, (top, left, _, width) = report.get("settings", {}), report["region_px"]
    pixel_um = result_width_um / max(width, 1)
    return record | {
        "capture_id": record.get("capture_id") or recipe.get("capture"),
        "offset_xy_um": (left * pixel_um, top * pixel_um),
        "parameters": {
            "method": report["method"],
            "region": report["region_px"],
            "unwrap": settings.get("unwrap", False),
            "weights": recipe.get("weights", settings.get("weights")),
        },
    }
