"""Convert fitted LED positions to a board's settings."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from fpmscope.calibration.estimators.probes import Probe, create_probes, map_parallel
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.relabel import relabel_capture, rotate_board_180
from fpmscope.calibration.step_result import get_curvature_per_mm
from fpmscope.calibration.warning import StepWarning, WarningCode, select_warnings
from fpmscope.data.capture import Capture
from fpmscope.data.events import StageCode
from fpmscope.data.report import PoseCorrection
from fpmscope.errors import CalibrationError, ErrorCode
from fpmscope.optics.geometry import Floats, compute_sines
from fpmscope.reconstruction.selfcal import coarse
from fpmscope.reconstruction.selfcal.joint import FreeParameters
from fpmscope.reconstruction.selfcal.layout import is_misordered
from fpmscope.reconstruction.selfcal.levels import find_bright_frames
from fpmscope.reconstruction.selfcal.pose import fit_pose_correction
from fpmscope.reconstruction.selfcal.settings import DEFAULT_SELFCAL, JointFitSettings
from fpmscope.reconstruction.selfcal.trial import Trial
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.reconstruction.verdict import DOUBTFUL_RESIDUAL
from fpmscope.rig import Board, Colour, Rig

MIN_RESIDUAL_RATIO, MIN_RESIDUAL = 1.4, 0.002
MIN_SIDE_DIFFERENCE = 0.5
"""The difference between the field's sides, in LEDs' intensities, that detects a 180° rotation."""
DARK_FRACTION, MIN_DARK_LEDS = 0.3, 6
GRADIENT_SIGNIFICANCE, MIN_GRADIENT = 4.0, 0.02
WIDE_FIELD = 0.05  # pupil radii
STRIP_PX = 48
ORIENTATION_FIT = JointFitSettings(max_evaluations=18)

# Three times what a calibration aims for. Lengths are fractions of the board's height.
SHIFT_TOLERANCE, ROTATION_TOLERANCE_DEG, HEIGHT_TOLERANCE = 0.003, 0.3, 0.015


def fit_pose_vector(nominal_mm: Floats, fitted_mm: Floats) -> Floats:
    """x and y in millimetres, the rotation in degrees, and the height in millimetres."""
    return to_pose_vector(fit_pose_correction(nominal_mm, fitted_mm))


def to_pose_vector(correction: PoseCorrection) -> Floats:
    return np.array([*correction.shift_mm, correction.rotation_deg, correction.height_change_mm])


def normalise_pose_error(pose_change: Floats, height_mm: float) -> tuple[float, float, float]:
    """The shift, the rotation and the height change, each as a multiple of its tolerance."""
    x_mm, y_mm, rotation_deg, height_change_mm = pose_change.tolist()
    return (
        math.hypot(x_mm, y_mm) / height_mm / SHIFT_TOLERANCE,
        abs(rotation_deg) / ROTATION_TOLERANCE_DEG,
        abs(height_change_mm) / height_mm / HEIGHT_TOLERANCE,
    )


def is_wide_field(span_um: float, rig: Rig) -> bool:
    """Whether the illumination angle changes measurably over `span_um` of the sample."""
    return span_um / 1e3 / rig.board.height_mm > WIDE_FIELD * rig.objective.na


def get_curvature_sign(rig: Rig) -> float:
    """Negative only for an objective so far from telecentric that it reverses the curvature."""
    return math.copysign(1, get_curvature_per_mm(rig))


def apply_pose_vector(board: Board, colour: Colour, pose_change: Floats) -> Board:
    """`pose_change` was measured on this colour's LEDs."""
    x_mm, y_mm, rotation_deg, height_change_mm = pose_change.tolist()
    offset = complex(*board.colour_offset_mm.get(colour, (0, 0)))
    shift = (complex(*board.shift_mm) + offset) * cmath.exp(1j * math.radians(rotation_deg))
    shift += complex(x_mm, y_mm) - offset
    return board.changed(
        shift_mm=(round(shift.real, 4), round(shift.imag, 4)),
        rotation_deg=round(board.rotation_deg + rotation_deg, 4),
        height_mm=round(board.height_mm + height_change_mm, 4),
    )


def list_orientations(board: Board) -> list[Board]:
    """The four that one patch distinguishes, the nominal one first; each is ambiguous by 180°."""
    return [
        board.changed(swap_axes=board.swap_axes != swap, flip_x=board.flip_x != flip)
        for swap, flip in product((False, True), repeat=2)
    ]


@dataclass(frozen=True)
class LayoutFit:
    """The best of several candidate LED layouts."""

    index: int
    pose_vector: Floats  # the approximate remaining pose correction
    residual_ratio: float  # the second best residual over the best

    @property
    def is_significant(self) -> bool:
        return self.residual_ratio > MIN_RESIDUAL_RATIO


def select_best_layout(probe: Probe, layouts: Sequence[Floats], job: JobControl) -> LayoutFit:
    bright = find_bright_frames(probe.raw, probe.system)

    def fit_coarsely(led_xyz_mm: Floats) -> tuple[SystemModel, float]:
        job.cancel.check()
        guess = replace(probe.system, led_xyz_mm=led_xyz_mm)
        return coarse.estimate_system(probe.raw, guess, bright)

    coarse_fits = map_parallel(fit_coarsely, layouts, StageCode.TESTING_ORIENTATION, job.progress)
    residuals = {index: residual for index, (_, residual) in enumerate(coarse_fits)}
    max_residual = MIN_RESIDUAL_RATIO * min(residuals.values())
    candidates = [index for index in residuals if residuals[index] <= max_residual]
    if len(candidates) > 1:  # as when few LEDs are bright and the sample is right in focus
        fine_residuals = {}
        for index in candidates:
            trial = Trial(probe.raw, coarse_fits[index][0], DEFAULT_SELFCAL.probe.first_led_count)
            trial, _ = trial.refine_system(FreeParameters(), ORIENTATION_FIT, job.cancel)
            fine_residuals[index] = float(np.mean(trial.residuals.per_frame[bright])) + MIN_RESIDUAL
        if min(fine_residuals.values()) < DOUBTFUL_RESIDUAL:  # the ranking of failed fits is random
            residuals = fine_residuals
    best, second = sorted(residuals, key=lambda index: residuals[index])[:2]
    pose_change = fit_pose_vector(layouts[best], coarse_fits[best][0].led_xyz_mm)
    return LayoutFit(best, pose_change, residuals[second] / residuals[best])


def measure_side_agreement(sides: Floats, signal: Floats, led_xyz_mm: Floats) -> float:
    """Positive if the LEDs illuminate their own side of the field more; significant from 1.

    They do, because that side sees them less obliquely. `sides` is (sides, 2) as (y, x) in any
    unit, and `signal` is (sides, LEDs).
    """
    radii_mm = np.hypot(*led_xyz_mm[:, :2].T)
    outward = led_xyz_mm[:, 1::-1] / np.maximum(radii_mm, 1e-9)[:, None]
    directions = sides - sides.mean(0)
    directions = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-9)
    # The sample has a different transmittance at each side.
    relative = signal / np.maximum(signal[:, np.argsort(radii_mm)[:5]].mean(1, keepdims=True), 1e-9)
    edge_score = float(np.einsum("sn,sd,nd->", relative, directions, outward)) / MIN_SIDE_DIFFERENCE
    dark = (relative.max(0) < DARK_FRACTION) & (relative.min(0) > 0)
    if abs(edge_score) >= 1 or dark.sum() < MIN_DARK_LEDS:
        return edge_score

    # No LED lies on the aperture's edge, but dark field too brightens as the light nears it.
    logs = np.log(relative[:, dark])
    terms = np.column_stack([outward[dark], np.ones(dark.sum())])
    gradients = np.linalg.lstsq(terms, (logs - logs.mean(0)).T)[0][:2].T
    mean_tilt = float(np.sum(gradients * directions)) / len(directions)
    # The remainder is due to the sample's own phase gradients.
    tilt_noise = np.linalg.norm(gradients - mean_tilt * directions) / len(directions)
    return mean_tilt / (GRADIENT_SIGNIFICANCE * float(tilt_noise) + MIN_GRADIENT)


def detect_orientation(
    capture: Capture, rig: Rig, colour: Colour, job: JobControl
) -> tuple[Board, list[StepWarning]]:
    """The board in the orientation that a stored capture shows, and any warnings."""
    probe, channel = create_probes([capture], rig, colour)[0], capture.colours.index(colour)
    probe.require_unsaturated()
    if is_misordered(probe.raw, probe.system):
        raise CalibrationError(
            "The bright frames are not those of the LEDs near the axis. Import the frames in "
            "another order, or run the wiring step on the microscope itself.",
            ErrorCode.FRAME_ORDER_MISMATCH,
        )

    def locate_leds(board: Board) -> Floats:
        return relabel_capture(capture, rig.changed(board=board)).stacks[channel].led_xyz_mm

    board, boards = rig.board, list_orientations(rig.board)
    if len(find_bright_frames(probe.raw, probe.system)) >= coarse.MIN_FRAMES:
        offset_mm = probe.system.led_xyz_mm - locate_leds(board)
        layouts = [locate_leds(candidate) + offset_mm for candidate in boards]
        best = select_best_layout(probe, layouts, job)
        if best.index and best.is_significant:
            board = apply_pose_vector(boards[best.index], colour, best.pose_vector)

    agreement = 0.0
    if is_wide_field(max(capture.shape) * rig.pixel_um, rig):
        led_xyz_mm = locate_leds(board)
        near = probe.system.used & (np.hypot(*compute_sines(led_xyz_mm).T) < 1.8 * rig.objective.na)
        sides, signal = _measure_side_intensity(capture, channel, np.flatnonzero(near))
        agreement = measure_side_agreement(sides, signal, led_xyz_mm[near])
        agreement *= get_curvature_sign(rig)
    if agreement <= -1:
        return rotate_board_180(board), [StepWarning(WarningCode.ROTATED_180)]
    is_ambiguous = board != rig.board and agreement < 1
    return board, select_warnings({WarningCode.ROTATION_AMBIGUOUS: is_ambiguous})


def _measure_side_intensity(
    capture: Capture, channel: int, frames: NDArray[np.intp]
) -> tuple[Floats, Floats]:
    stack, (height, width) = capture.stacks[channel], capture.shape
    strips = np.s_[:STRIP_PX, :], np.s_[-STRIP_PX:, :], np.s_[:, :STRIP_PX], np.s_[:, -STRIP_PX:]
    images = (np.nan_to_num(stack.frames[n]) for n in frames.tolist())
    means = np.array([[image[strip].mean() for strip in strips] for image in images]).T
    signal = (means - (capture.rig.camera.black_level or 0)) / stack.exposure[frames]
    return np.array([(-height, 0), (height, 0), (0, -width), (0, width)], float), signal
