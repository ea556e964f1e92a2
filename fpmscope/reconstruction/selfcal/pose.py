"""The board's pose: its shift, rotation and height."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fpmscope.data.report import PoseCorrection
from fpmscope.optics.geometry import PLANE_WAVE_HEIGHT_MM, Floats, compute_sines
from fpmscope.reconstruction.system_model import SystemModel

POSE_TERMS = 4


def apply_pose(led_xyz_mm: Floats, pose: Floats) -> Floats:
    """`pose` is the (y, x) change of the sines, a rotation in radians and their log scale."""
    x, y, z = led_xyz_mm.T
    z = z * np.exp(-pose[3])
    position = (x + 1j * y) * np.exp(1j * pose[2]) - np.median(z) * (pose[1] + 1j * pose[0])
    return np.stack([position.real, position.imag, z], axis=1)


def move_board(system: SystemModel, shift: ArrayLike = (0, 0), log_scale: float = 0) -> SystemModel:
    pose = np.append(shift, [0, log_scale])
    return replace(system, led_xyz_mm=apply_pose(system.led_xyz_mm, pose))


def compute_pose_jacobian(led_xyz_mm: Floats, at_um: Floats) -> Floats:
    """(N, 2, 4): how the sines at a point change with each term of the pose."""
    delta = 1e-6
    changed = [compute_sines(apply_pose(led_xyz_mm, d), at_um) for d in delta * np.eye(POSE_TERMS)]
    return (np.stack(changed, axis=-1) - compute_sines(led_xyz_mm, at_um)[..., None]) / delta


def fit_pose(led_xyz_mm: Floats, sines: Floats) -> Floats:
    """The pose that best gives these LEDs the (LED, 2) `sines` at the frame's centre."""
    jacobian = compute_pose_jacobian(led_xyz_mm, np.zeros(2)).reshape(-1, POSE_TERMS)
    pose, inverse = np.zeros(POSE_TERMS), np.linalg.pinv(jacobian)
    for _ in range(4):
        pose += inverse @ (sines - compute_sines(apply_pose(led_xyz_mm, pose))).ravel()
    return pose


def has_point_sources(system: SystemModel) -> bool:
    return system.height_mm < PLANE_WAVE_HEIGHT_MM / 100


def fit_pose_correction(nominal_mm: Floats, fitted_mm: Floats) -> PoseCorrection:
    """The rigid transformation of the board that best matches the fitted LEDs."""
    nominal, fitted = (leds[:, 0] + 1j * leds[:, 1] for leds in (nominal_mm, fitted_mm))
    rotation = np.angle(np.vdot(nominal - nominal.mean(), fitted - fitted.mean()))
    shift = fitted.mean() - nominal.mean() * np.exp(1j * rotation)
    return PoseCorrection(
        shift_mm=(shift.real, shift.imag),
        rotation_deg=np.degrees(rotation),
        height_change_mm=np.mean(fitted_mm[:, 2] - nominal_mm[:, 2]),
    )
