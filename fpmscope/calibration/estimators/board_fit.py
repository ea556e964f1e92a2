"""The board's pose. Each probe gives an estimate, and their scatter gives the uncertainty."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fpmscope.calibration.estimators import pose
from fpmscope.calibration.estimators.probes import Probe, ProbeFits, create_probes, fit_probes
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.step_result import (
    get_calibration,
    get_curvature_per_mm,
    update_calibration,
)
from fpmscope.data.capture import Capture
from fpmscope.data.events import StageCode
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.selfcal import field
from fpmscope.rig import Colour, Rig

ValuesByProbe = dict[tuple[float, ...], Floats]
COMMON_HEIGHT_ERROR = 0.002
"""The relative error common to all probes, in simulation. Their scatter does not include it."""


@dataclass(frozen=True)
class ParameterEstimate:
    values: Floats
    uncertainties: Floats  # standard errors; NaN from a single probe

    @classmethod
    def from_samples(
        cls, fits: ProbeFits, samples: Iterable[Floats], min_uncertainties: Floats | float = 0.0
    ) -> Self:
        """One sample for each fit. Large probes with a low residual have the most weight."""
        table = np.array(list(samples))
        if len(table) < 2:
            return cls(table[0], np.full(table.shape[1], np.nan))
        weights = [(probe.raw.frames[0].size / (fit.residual + 0.01)) ** 2 for probe, fit in fits]
        error = table.std(0, ddof=1) / np.sqrt(len(table) - 1)
        return cls(np.average(table, 0, weights), np.hypot(error, min_uncertainties))

    def format_value(self, index: int, value: float, digits: int) -> str:
        uncertainty = max(self.uncertainties[index], 10.0**-digits)
        suffix = "" if np.isnan(uncertainty) else f" ± {uncertainty:.{digits}f}"
        return f"{value:z.{digits}f}{suffix}"

    def format_xy_mm(self, x_mm: float, y_mm: float) -> str:
        return f"{self.format_value(0, x_mm, 2)}, {self.format_value(1, y_mm, 2)} mm"


@dataclass(frozen=True)
class BoardFit:
    rig: Rig
    fits: ProbeFits
    uncertainties: Floats
    slopes: ValuesByProbe  # a slope in the sample's phase appears as the same shift in every colour
    metrics: dict[str, str]


def fit_board(captures: list[Capture], rig: Rig, colour: Colour, job: JobControl) -> BoardFit:
    extra_per_mm = get_calibration(rig).extra_curvature_per_mm
    probes = create_probes(captures, update_calibration(rig, extra_curvature_per_mm=0.0), colour)
    fits = fit_probes(probes, Probe.fit_pose, StageCode.FITTING_BOARD, job)
    # Over a small field, the sample's own thickness would be mistaken for curvature.
    if pose.is_wide_field(float(np.ptp([fit.at_um for _, fit in fits], axis=0).max()), rig):
        extra_per_mm = field.fit_field_maps([fit for _, fit in fits]).extra_curvature_per_mm
    pose_changes = compute_pose_corrections(fits, extra_per_mm)
    systematic_error = np.array([0, 0, 0, COMMON_HEIGHT_ERROR * rig.board.height_mm])
    pose_change = ParameterEstimate.from_samples(fits, pose_changes.values(), systematic_error)
    samples = [np.array([fit.system.na, fit.system.edge_width]) for _, fit in fits]
    aperture = ParameterEstimate.from_samples(fits, samples)
    na, edge = aperture.values.tolist()
    board = pose.apply_pose_vector(rig.board, colour, pose_change.values)
    rig = rig.changed(board=board, objective=rig.objective.changed(na=round(na, 5)))
    rig = update_calibration(rig, extra_curvature_per_mm=extra_per_mm, aperture_edge=round(edge, 4))
    uncertainty = _format_curvature_uncertainty(fits, pose_changes)
    metrics = {
        "Shift x, y": pose_change.format_xy_mm(*board.shift_mm),
        "Rotation": f"{pose_change.format_value(2, board.rotation_deg, 2)}°",
        "Height": f"{pose_change.format_value(3, board.height_mm, 2)} mm",
        "Effective NA": aperture.format_value(0, na, 4),
        "Curvature": f"{1e3 * get_curvature_per_mm(rig):.2f}{uncertainty} per metre",
    }
    slopes = {key: (change - pose_change.values)[:2] for key, change in pose_changes.items()}
    return BoardFit(rig, fits, pose_change.uncertainties, slopes, metrics)


def compute_pose_corrections(fits: ProbeFits, extra_per_mm: float = 0.0) -> ValuesByProbe:
    """Keyed by position and size. `extra_per_mm` is curvature that the probes' model lacked."""
    pose_changes = {}
    for probe, fit in fits:
        pose_change = pose.fit_pose_vector(probe.system.led_xyz_mm, fit.system.led_xyz_mm)
        pose_change[:2] += extra_per_mm * fit.system.height_mm * fit.at_um[::-1] / 1e3
        pose_changes[(*fit.at_um.tolist(), probe.raw.frames[0].size)] = pose_change
    return pose_changes


def fit_colour_offset(
    captures: list[Capture], rig: Rig, colour: Colour, slopes: ValuesByProbe, job: JobControl
) -> tuple[Rig, str]:
    probes = create_probes(captures, rig, colour)
    fits = fit_probes(probes, Probe.fit_shift, StageCode.FITTING_LEDS, job)
    changes = compute_pose_corrections(fits)
    samples = [change[:2] - slopes.get(key, 0) for key, change in changes.items()]
    change = ParameterEstimate.from_samples(fits, samples)
    offsets = rig.board.colour_offset_mm
    x, y = (change.values + offsets.get(colour, (0, 0))).round(4).tolist()
    board = rig.board.changed(colour_offset_mm=offsets | {colour: (x, y)})
    return rig.changed(board=board), change.format_xy_mm(x, y)


def _format_curvature_uncertainty(fits: ProbeFits, pose_changes: ValuesByProbe) -> str:
    if len(fits) < 3:
        return ""
    arms_mm = np.array([fit.at_um for _, fit in fits]) / 1e3
    tilts = np.array(list(pose_changes.values()))[:, :2] / fits[0][1].system.height_mm
    per_mm = np.std(tilts - tilts.mean(0), ddof=3) / np.linalg.norm(arms_mm - arms_mm.mean(0))
    return f" ± {1e3 * per_mm:.2f}"
