"""What self-calibration corrected, and what the frames leave ambiguous."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fpmscope.data.report import DiagnosticCode as Code
from fpmscope.data.report import Status
from fpmscope.reconstruction.selfcal.layout import LayoutCorrection
from fpmscope.reconstruction.selfcal.pose import fit_pose, has_point_sources
from fpmscope.reconstruction.selfcal.settings import FindingSettings
from fpmscope.reconstruction.system_model import SystemModel

Finding = tuple[Code, Status, dict[str, Any]]

_ORIENTATION_CODES = {  # by `transposed` and `mirrored`
    (False, True): Code.BOARD_MIRRORED,
    (True, False): Code.BOARD_TRANSPOSED,
    (True, True): Code.BOARD_ROTATED_90,
}
LAYOUT_CODES = {Code.LED_ORDER_CORRECTED, Code.BOARD_ROTATED_180, *_ORIENTATION_CODES.values()}


def compute_curvature_ratio(nominal: SystemModel, system: SystemModel) -> float:
    """Fitted over nominal. A board that is rotated by 180° gives -1, and plane waves give 1."""
    is_curved = has_point_sources(nominal) and nominal.curvature_per_mm != 0
    return system.curvature_per_mm / nominal.curvature_per_mm if is_curved else 1.0


def check_layout(
    layout: LayoutCorrection, curvature_ratio: float, is_measured: bool, settings: FindingSettings
) -> Iterator[Finding]:
    """`is_measured` says whether the field is wide enough to determine the curvature."""
    if layout.snake:
        yield Code.LED_ORDER_CORRECTED, "good", {}
    code = _ORIENTATION_CODES.get((layout.transposed, layout.mirrored))
    if code or layout.rotated_180:
        yield code or Code.BOARD_ROTATED_180, "good", {}
    if is_measured and curvature_ratio < settings.curvature_tolerance - 1:
        yield Code.PHASE_SIGN_AMBIGUOUS, "doubtful", {}
    elif code and not (is_measured and abs(curvature_ratio - 1) < settings.curvature_tolerance):
        yield Code.PHASE_SIGN_AMBIGUOUS, "good", {}


def check_geometry(
    nominal: SystemModel, system: SystemModel, settings: FindingSettings
) -> Iterator[Finding]:
    """The frames determine only the products of the NA and the sines with pixel / wavelength."""
    *shift, rotation, log_scale = fit_pose(nominal.led_xyz_mm, system.compute_sines())
    log_na = math.log(system.na / nominal.na)
    if abs(common := np.median([log_scale, log_na, 0])) > settings.scale_tolerance:
        yield Code.SCALE_AMBIGUOUS, "doubtful", {"factor": round(math.exp(common), 2)}
        return
    if abs(log_na) > settings.scale_tolerance:
        yield Code.NA_CORRECTED, "good", {"na": round(system.na, 3), "nominal_na": nominal.na}
    is_scaled = abs(log_scale) > settings.scale_tolerance
    is_moved = math.hypot(*shift) > settings.shift_tolerance
    is_moved |= abs(math.degrees(rotation)) > settings.rotation_tolerance_deg
    if is_scaled or is_moved:
        if has_point_sources(nominal):
            yield Code.BOARD_MOVED, "good", {}
        else:
            yield Code.ANGLES_CORRECTED, "good", {"factor": round(math.exp(log_scale), 2)}
