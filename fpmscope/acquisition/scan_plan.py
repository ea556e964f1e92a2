"""Expand a scan into the stage positions of its fields."""

import math
from collections.abc import Sequence
from itertools import pairwise

from fpmscope.data.limits import MAX_POSITIONS
from fpmscope.devices.stage import Stage
from fpmscope.errors import DeviceError, ErrorCode, RigError
from fpmscope.rig import Rig
from fpmscope.rig.scan import Scan
from fpmscope.rig.stage import StageSettings
from fpmscope.store.capture_format import StagePosition

FOCUSING_S = 1.0  # two measurements
SIMULATED_VISIT_S = 0.4


def list_positions(
    scan: Scan,
    settings: StageSettings,
    shape: tuple[int, int],
    pixel_um: float,
    current_xy_um: tuple[float, float] = (0, 0),
) -> list[StagePosition]:
    """In the slide's coordinates. Odd rows run backwards, so that each move is one field long."""
    check_field_count(scan, shape, pixel_um)
    columns_um, rows_um = scan.compute_grid(shape, pixel_um)
    return [
        StagePosition(x_um=x_um + column_um, y_um=y_um + row_um, z_um=site.z_um, name=site.name)
        for site in scan.list_sites(current_xy_um)
        for x_um, y_um in [settings.convert_to_slide(site.x_um, site.y_um)]
        for index, row_um in enumerate(rows_um)
        for column_um in columns_um[:: -1 if index % 2 else 1]
    ]


def check_field_count(scan: Scan, shape: tuple[int, int], pixel_um: float) -> None:
    if (count := scan.count_fields(shape, pixel_um)) > MAX_POSITIONS:
        raise RigError(
            f"The scan has {count} fields, above the limit of {MAX_POSITIONS}. Scan a smaller "
            "area, or use a larger `roi`.",
            ErrorCode.LIMIT_EXCEEDED,
        )


def plan_positions(rig: Rig, stage: Stage | None, shape: tuple[int, int]) -> list[StagePosition]:
    """The fields of the plan's scan, if it has one. Raises unless `stage` can reach them all."""
    if (scan := rig.plan.scan) is None:
        return []
    stage = require_stage(stage, scan)
    settings, current_xy_um = stage.settings, stage.get_position()[:2]
    positions = list_positions(scan, settings, shape, rig.pixel_um, current_xy_um)
    check_reachable(stage, positions)
    return positions


def check_reachable(stage: Stage, positions: Sequence[StagePosition]) -> None:
    for field in positions:
        stage.check_target(*stage.settings.convert_to_stage(field.x_um, field.y_um), field.z_um)


def require_stage(stage: Stage | None, scan: Scan) -> Stage:
    if stage is None:
        message = "A scan needs a stage. Add a [stage] table with its `driver` to the rig file."
        raise DeviceError(message, ErrorCode.STAGE_REQUIRED)
    needs_scale = scan.autofocus and stage.has_focus_axis
    if stage.settings.axes is None or (needs_scale and stage.settings.focus_scale is None):
        raise RigError(
            "The stage's directions relative to the camera are unknown. Run the calibration's "
            "stage step, which measures `axes` and `focus_scale` under [stage].",
            ErrorCode.STAGE_NOT_CALIBRATED,
        )
    return stage


def estimate_visit_s(rig: Rig, simulated: bool) -> float:
    """The mean time to move to one field of the plan's scan, and to focus it."""
    scan, size, stage = rig.plan.scan or Scan(), rig.plan.roi or rig.camera, rig.stage
    shape, sites = (size.height_px, size.width_px), scan.list_sites()
    if simulated:  # each field's sample is rendered, with a margin, in each colour
        return SIMULATED_VISIT_S * len(rig.plan.colours) * math.prod(n / 512 + 0.3 for n in shape)
    path_um = sum(math.dist((a.x_um, a.y_um), (b.x_um, b.y_um)) for a, b in pairwise(sites))
    distance_um = size.width_px * rig.pixel_um + path_um / scan.count_fields(shape, rig.pixel_um)
    return distance_um / 1e3 / stage.speed_mm_per_s + 2 * stage.settle_ms / 1e3 + FOCUSING_S


def describe_scan(rig: Rig) -> str:
    scan, size = rig.plan.scan or Scan(), rig.plan.roi or rig.camera
    shape, site_count = (size.height_px, size.width_px), len(scan.list_sites())
    grid = "{} × {} fields".format(*map(len, scan.compute_grid(shape, rig.pixel_um)))
    extent = "{:.2f} × {:.2f} mm".format(*measure_extent_mm(scan, shape, rig.pixel_um))
    sites = f", at {site_count} {'wells' if scan.plate else 'positions'}" * (site_count > 1)
    return f"{grid}, {extent}{sites}"


def measure_extent_mm(scan: Scan, shape: tuple[int, int], pixel_um: float) -> tuple[float, float]:
    """The (width, height) that the grid at one site covers."""
    width_mm, height_mm = (
        math.fsum((offsets[-1], -offsets[0], side_px * pixel_um)) / 1e3
        for offsets, side_px in zip(scan.compute_grid(shape, pixel_um), shape[::-1], strict=True)
    )
    return width_mm, height_mm
