"""Estimate a capture's duration and size before it starts."""

import math
import shutil
from pathlib import Path
from typing import NamedTuple

from rich.filesize import decimal

from fpmscope.acquisition.exposure import find_ring_index, get_exposure_table
from fpmscope.acquisition.illumination import Pattern, plan_patterns
from fpmscope.acquisition.scan_plan import estimate_visit_s
from fpmscope.errors import ErrorCode, StoreError
from fpmscope.files import translate_write_errors
from fpmscope.optics import geometry
from fpmscope.rig import Colour, Rig

BRIGHT_FIELD_MS = 10.0  # assumed until it is metered
READOUT_S_PER_PIXEL = 1 / (35 * 2448 * 2048)
COMMAND_OVERHEAD_S = 0.01  # lighting an LED, confirming it, and triggering
SIMULATION_S_PER_PIXEL = 4e-8
DARK_FRAME_COUNT = 8  # typical for one time point


class CaptureEstimate(NamedTuple):
    frame_count: int  # LED frames, over all colours and time points
    duration_s: float  # with automatic exposure, dark field is counted at the longest allowed
    size_bytes: int  # before compression, which typically halves it
    time_point_duration_s: float


def estimate_capture(rig: Rig, simulated: bool = False) -> CaptureEstimate:
    """For the rig's plan. The simulated camera does not wait for its exposures."""
    plan, size = rig.plan, rig.plan.roi or rig.camera
    pixel_count, patterns = size.width_px * size.height_px, plan_patterns(rig)
    exposures_ms = [ms for c in plan.colours for ms in _estimate_exposures_ms(rig, c, patterns)]
    grab_count = len(exposures_ms) * plan.averages * (1 + len(plan.hdr_brackets))
    if simulated:
        rendered_count = sum(map(len, patterns)) * len(plan.colours)  # each LED is rendered
        seconds = grab_count * COMMAND_OVERHEAD_S / 2
        seconds += max(grab_count, rendered_count) * pixel_count * SIMULATION_S_PER_PIXEL
    else:
        overhead_s = COMMAND_OVERHEAD_S + rig.link.settle_ms / 1e3
        seconds = grab_count * (overhead_s + pixel_count * READOUT_S_PER_PIXEL)
        seconds += sum(exposures_ms) / 1e3 * plan.averages * (1 + sum(plan.hdr_brackets))
    item_size = 4 if plan.merges_exposures else 1 + (rig.camera.pixel_format.lower() != "mono8")
    bytes_per_pixel = len(exposures_ms) * item_size + DARK_FRAME_COUNT * 4
    field_count = 1
    if plan.scan:
        field_count = plan.scan.count_fields((size.height_px, size.width_px), rig.pixel_um)
        seconds = field_count * (seconds + estimate_visit_s(rig, simulated))
    return CaptureEstimate(
        frame_count=len(exposures_ms) * field_count * plan.time_points,
        duration_s=max(seconds, plan.interval_s) * (plan.time_points - 1) + seconds,
        size_bytes=bytes_per_pixel * pixel_count * field_count * plan.time_points,
        time_point_duration_s=seconds,
    )


def get_free_bytes(path: Path) -> int:
    """On the file system of `path`, which need not exist yet."""
    with translate_write_errors(path):
        path = path.absolute()
        return shutil.disk_usage(next(part for part in (path, *path.parents) if part.exists())).free


def require_disk_space(path: Path, needed_bytes: int) -> None:
    if (free := get_free_bytes(path)) < needed_bytes:
        raise StoreError(
            f"The capture needs up to {decimal(needed_bytes)}, and the disk of {path} has "
            f"{decimal(free)} free. Free disk space, or reduce `roi` or `time_points`.",
            ErrorCode.DISK_FULL,
            path=path,
        )


def _estimate_exposures_ms(rig: Rig, colour: Colour, patterns: list[Pattern]) -> list[float]:
    if colour not in rig.board.wavelength_um or not patterns:
        return []
    assumed = [(1.3 * rig.objective.na, BRIGHT_FIELD_MS), (1, rig.plan.longest_exposure_ms)]
    table = get_exposure_table(rig, colour) or assumed
    # A pattern is counted at its innermost LED's exposure, which it seldom exceeds.
    sines = geometry.compute_sines([rig.board.get_position_mm(led, colour) for led, *_ in patterns])
    return [table[find_ring_index(table, math.hypot(*sine))][1] for sine in sines]
