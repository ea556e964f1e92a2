"""Verification: solve the same frames with the nominal rig and with the calibrated rig."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpmscope.calibration.charts import ImageChart
from fpmscope.calibration.context import MAIN_REGION_SCALE, CalibrationContext
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.relabel import relabel_capture
from fpmscope.calibration.step_result import StepResult, get_main_colour
from fpmscope.calibration.warning import WarningCode, select_warnings
from fpmscope.data.capture import Capture
from fpmscope.data.events import StageCode
from fpmscope.data.report import PoseCorrection
from fpmscope.errors import CalibrationError, ErrorCode
from fpmscope.region import Region
from fpmscope.rig import Rig
from fpmscope.rig.design import design

MAX_POSE_ERROR = 3.0  # tolerances
WORSE_FACTOR, WORSE_MARGIN = 1.1, 0.01  # a residual beyond these is worse than the nominal one


def acquire_frames(context: CalibrationContext) -> list[Capture]:
    """New frames, to which no step has been fitted."""
    return context.acquire_captures([[context.colour]], MAIN_REGION_SCALE)


def analyse_frames(acquired: tuple[list[Capture], Rig], rig: Rig, job: JobControl) -> StepResult:
    from fpmscope.calibration.estimators import pose, probes
    from fpmscope.reconstruction.pipeline import reconstruct
    from fpmscope.reconstruction.selfcal.findings import LAYOUT_CODES
    from fpmscope.reconstruction.selfcal.nominal import build_nominal_system
    from fpmscope.reconstruction.selfcal.probe_selection import select_probes
    from fpmscope.reconstruction.verdict import DOUBTFUL_RESIDUAL, FAILED_RESIDUAL

    (capture,), nominal = acquired
    colour = get_main_colour(capture.colours)
    capture = replace(capture, stacks=(probes.get_stack(capture, colour),))
    before, after = relabel_capture(capture, nominal), relabel_capture(capture, rig)
    stack = after.stacks[0]
    region = select_probes(stack, build_nominal_system(after, stack), Region(0, 0, *after.shape))[0]
    probes.Probe.from_capture(after, stack, region).require_unsaturated()
    progress = job.progress.limit_range(0, 0.6)
    result = reconstruct(
        after, "inn-iwf", region=region, device="cpu", progress=progress, cancel=job.cancel
    )
    report = result.report.colours[0]

    (old, old_residual), (new, residual) = probes.map_parallel(
        lambda version: probes.solve_nominal(version, region, report.defocus_um, job.cancel),
        [before, after],
        StageCode.VERIFYING,
        job.progress.limit_range(0.6, 1),
    )
    if residual is None:
        raise CalibrationError(probes.NO_DETAIL_MESSAGE, ErrorCode.NO_DETAIL)
    old_residual = old_residual or 0.0
    pose_change = pose.to_pose_vector(report.pose or PoseCorrection())
    pose_errors = pose.normalise_pose_error(pose_change, rig.board.height_mm)
    hint = None
    is_miswired = any(item.code in LAYOUT_CODES for item in result.verdict.diagnostics)
    if is_miswired or result.verdict.status == "failed" or residual > FAILED_RESIDUAL:
        hint = "The fit failed: run the wiring, focus and geometry steps on a thin sample."
    elif residual > WORSE_FACTOR * old_residual + WORSE_MARGIN:
        hint = "Repeat the geometry step and those after it."
    # If single LEDs are displaced, fits disagree on the pose. With a clear gain, only warn.
    elif max(pose_errors) > MAX_POSE_ERROR and residual >= 0.95 * old_residual:
        hint = "The board's position differs: fasten the board, and run the geometry step."
    if hint:
        message = f"The calibration will not be saved. Its residual is {residual:.1%}, against "
        message += f"{old_residual:.1%} before. {hint}"
        raise CalibrationError(message, residual=residual, nominal_residual=old_residual)
    conditions = {
        WarningCode.HIGH_RESIDUAL: residual > DOUBTFUL_RESIDUAL,
        WarningCode.POSE_UNCERTAIN: max(pose_errors) > 1,
    }
    expected = design(rig, colour, stack.led_xyz_mm)
    metrics = {
        "Residual before": f"{old_residual:.1%}" if old_residual < 1 else "100% or more",
        "Residual after": f"{residual:.1%}",
        "Resolution reached": f"{report.resolution_um:.2f} µm in {colour}",
        "By design": f"{expected.resolution_um:.2f} µm",
        "One raw frame": f"{expected.raw_resolution_um:.2f} µm",
    }
    charts = _create_charts({"before": old, "after": new}, region.width * rig.pixel_um)
    summary = f"The frames support detail down to {report.resolution_um:.2f} µm."
    return StepResult(rig, summary, metrics, charts, select_warnings(conditions, residual=residual))


def _create_charts(fields: dict[str, NDArray[Any]], width_um: float) -> list[ImageChart]:
    from fpmscope.rendering import images

    amplitudes = {when: np.abs(field) for when, field in fields.items()}
    phases = {when: np.angle(field * np.conj(field.sum())) for when, field in fields.items()}
    panels = ("Amplitude", amplitudes, "gray"), ("Phase", phases, images.PHASE_COLORMAP)
    return [
        ImageChart(f"{name}, {when}", values, width_um, colour_map, limits)
        for name, pair, colour_map in panels
        for limits in [images.compute_display_range(pair["after"])]
        for when, values in pair.items()
    ]
