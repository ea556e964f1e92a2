"""Whether the board's pose still matches the rig."""

import numpy as np

from fpmscope.calibration.context import MAIN_REGION_SCALE, POSE_RADII, CalibrationContext
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.step_result import StepResult, get_main_colour
from fpmscope.calibration.warning import StepWarning, WarningCode, select_warnings
from fpmscope.data.capture import Capture
from fpmscope.data.events import StageCode
from fpmscope.rig import Rig

NA_TOLERANCE = 0.03
VALID, INVALID = "The calibration still holds.", "The calibration no longer holds. Calibrate again."


def acquire_frames(context: CalibrationContext) -> list[Capture]:
    return context.acquire_captures([[context.colour]], MAIN_REGION_SCALE, POSE_RADII)


def analyse_frames(captures: list[Capture], rig: Rig, job: JobControl) -> StepResult:
    from fpmscope.calibration.estimators import board_fit, pose, spectra
    from fpmscope.calibration.estimators.probes import Probe, create_probes, fit_probes
    from fpmscope.reconstruction.verdict import DOUBTFUL_RESIDUAL

    colour, height_mm = get_main_colour(captures[0].colours), rig.board.height_mm
    board, _ = pose.detect_orientation(captures[0], rig, colour, job.limit_range(0, 0.2))
    if board != rig.board:
        return StepResult(rig, INVALID, warnings=[StepWarning(WarningCode.ORIENTATION_CHANGED)])
    probes, job = create_probes(captures, rig, colour), job.limit_range(0.2, 1)
    fits = fit_probes(probes, Probe.fit_all_parameters, StageCode.FITTING_BOARD, job)
    changes = board_fit.compute_pose_corrections(fits)
    pose_change = board_fit.ParameterEstimate.from_samples(fits, changes.values())
    x_mm, y_mm, rotation_deg, height_change_mm = pose_change.values.tolist()
    na_change = float(np.mean([fit.system.na for _, fit in fits])) / rig.objective.na - 1
    residual = float(np.median([fit.residual for _, fit in fits]))
    shift, rotation, height = pose.normalise_pose_error(pose_change.values, height_mm)
    conditions = {
        WarningCode.BOARD_SHIFTED: shift > 1,
        WarningCode.BOARD_ROTATED: rotation > 1,
        WarningCode.HEIGHT_CHANGED: height > 1,
        WarningCode.APERTURE_CHANGED: abs(na_change) > NA_TOLERANCE,
        WarningCode.HIGH_RESIDUAL: residual > DOUBTFUL_RESIDUAL,
    }
    metrics = {
        "Shift": pose_change.format_xy_mm(x_mm, y_mm),
        "Rotation": f"{pose_change.format_value(2, rotation_deg, 2)}°",
        "Height change": f"{pose_change.format_value(3, height_change_mm, 2)} mm",
        "NA change": f"{na_change:+z.1%}",
        "Residual": f"{residual:.1%}",
    }
    charts = spectra.plot_pupil_circles(*fits[0])
    warnings = select_warnings(conditions, residual=residual)
    return StepResult(rig, INVALID if warnings else VALID, metrics, charts, warnings)
