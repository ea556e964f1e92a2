"""The board's pose and orientation, the colour offsets and the objective's NA."""

import numpy as np

from fpmscope.calibration.context import MAIN_REGION_SCALE, POSE_RADII, CalibrationContext
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.relabel import format_orientation, rotate_board_180
from fpmscope.calibration.step_result import (
    StepResult,
    get_colours,
    get_curvature_per_mm,
    get_main_colour,
    update_calibration,
)
from fpmscope.calibration.warning import StepWarning, WarningCode
from fpmscope.data.capture import Capture
from fpmscope.errors import CalibrationError, ErrorCode
from fpmscope.optics.geometry import PLANE_WAVE_HEIGHT_MM
from fpmscope.rig import Rig

MAIN_PROGRESS = 0.7
MAX_UNCERTAINTY = 0.7  # of the tolerances


def acquire_frames(context: CalibrationContext) -> list[Capture]:
    """The colour offsets are better conditioned than the pose, so two corners suffice for them."""
    full, main = get_colours(context.rig), [context.colour]
    return context.acquire_captures([full, full, main, main, full], MAIN_REGION_SCALE, POSE_RADII)


def analyse_frames(captures: list[Capture], rig: Rig, job: JobControl) -> StepResult:
    from fpmscope.calibration.estimators import pose
    from fpmscope.calibration.estimators.board_fit import fit_board, fit_colour_offset
    from fpmscope.calibration.estimators.spectra import plot_pupil_circles
    from fpmscope.reconstruction.verdict import DOUBTFUL_RESIDUAL

    if rig.board.height_mm > PLANE_WAVE_HEIGHT_MM / 2:
        raise CalibrationError(
            "This capture specifies illumination angles, so there is no board position to fit. "
            "A reconstruction corrects the angles itself.",
            ErrorCode.INVALID_RIG,
        )
    colour = get_main_colour(captures[0].colours)
    others = [other for other in captures[0].colours if other != colour]
    fraction, old_orientation = MAIN_PROGRESS if others else 1.0, format_orientation(rig.board)
    warnings: list[StepWarning] = []
    if len(captures) == 1:  # usually a stored capture, whose wiring is unverified
        board, warnings = pose.detect_orientation(captures[0], rig, colour, job.limit_range(0, 0.1))
        rig = rig.changed(board=board)
    fit_job = job.limit_range(0.1, fraction)
    board_fit = fit_board(captures, rig, colour, fit_job)
    relative_curvature = get_curvature_per_mm(board_fit.rig) * board_fit.rig.board.height_mm
    if pose.get_curvature_sign(rig) * relative_curvature < -0.5:
        rotated = rig.changed(board=rotate_board_180(board_fit.rig.board))
        board_fit = fit_board(captures, update_calibration(rotated, colours={}), colour, fit_job)
        warnings = [StepWarning(WarningCode.ROTATED_180)]

    rig, metrics = board_fit.rig, board_fit.metrics
    if format_orientation(rig.board) != old_orientation:
        metrics = {"Orientation": format_orientation(rig.board), **metrics}
    for other, colour_job in job.limit_range(fraction, 1).split_by_colour(others):
        rig, offset = fit_colour_offset(captures, rig, other, board_fit.slopes, colour_job)
        metrics[f"Offset of {other}"] = offset

    residual = float(np.median([fit.residual for _, fit in board_fit.fits]))
    metrics["Residual"] = f"{residual:.1%}, over {len(board_fit.fits)} probes"
    uncertainties = pose.normalise_pose_error(board_fit.uncertainties, rig.board.height_mm)
    if residual > DOUBTFUL_RESIDUAL:
        warnings.append(StepWarning(WarningCode.HIGH_RESIDUAL, {"residual": residual}))
    elif not np.all(np.less(uncertainties, MAX_UNCERTAINTY)):
        warnings.append(StepWarning(WarningCode.POSE_UNCERTAIN))
    summary = f"The board is {rig.board.height_mm:.1f} mm from the sample."
    return StepResult(rig, summary, metrics, plot_pupil_circles(*board_fit.fits[0]), warnings)
