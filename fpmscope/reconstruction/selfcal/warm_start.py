"""Start from the fit of another colour, time point or stage position."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fpmscope.data.report import ColourReport
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.selfcal.layout import (
    NOMINAL_LAYOUT,
    LayoutCorrection,
    list_corrections,
)
from fpmscope.reconstruction.selfcal.pose import POSE_TERMS, apply_pose, fit_pose
from fpmscope.reconstruction.selfcal.trial import ProbeFit
from fpmscope.reconstruction.system_model import ZERNIKE_TERMS, SystemModel


@dataclass(frozen=True)
class WarmStart:
    """Changes from a nominal model. Single LEDs' offsets are omitted: their errors accumulate."""

    layout: LayoutCorrection
    pose: Floats
    na: float
    edge_width: float
    aberration_rad_um: Floats  # Zernike weights times the wavelength
    residual: float

    @classmethod
    def from_rig(cls, nominal: SystemModel, residual: float) -> Self:
        """For a calibrated rig, whose nominal model already holds a fit."""
        pose, aberration = np.zeros(POSE_TERMS), np.zeros(ZERNIKE_TERMS)
        return cls(NOMINAL_LAYOUT, pose, nominal.na, nominal.edge_width, aberration, residual)

    @classmethod
    def from_fit(cls, nominal: SystemModel, layout: LayoutCorrection, fit: ProbeFit) -> Self:
        """`nominal` has the corrected layout."""
        system = fit.system
        pose = fit_pose(nominal.led_xyz_mm, system.compute_sines())
        change = (system.zernike_map - nominal.zernike_map)[0] * system.wavelength_um
        return cls(layout, pose, system.na, system.edge_width, change, fit.residual)

    @classmethod
    def from_report(cls, nominal: SystemModel, report: ColourReport) -> Self | None:
        """`nominal` has the stated layout. None if the report has other LEDs or terms."""
        leds, sines = nominal.patterns.led_indices, np.array(report.illumination_na)
        if len(sines) != len(leds) or len(report.zernike_rad) != ZERNIKE_TERMS:
            return None

        def measure_distance(layout: LayoutCorrection) -> float:
            return float(
                (layout.correct_system(nominal).compute_sines()[leds] - sines).var(0).sum()
            )

        layouts = list_corrections(nominal.led_xyz_mm)
        layouts += [replace(layout, rotated_180=True) for layout in layouts]
        layout = min(layouts, key=measure_distance)
        pose = fit_pose(layout.correct_positions(nominal.led_xyz_mm)[leds], sines)
        change = ([*report.zernike_rad.values()] - nominal.zernike_map[0]) * nominal.wavelength_um
        return cls(layout, pose, report.na, nominal.edge_width, change, report.residual)

    def update_system(self, nominal: SystemModel) -> SystemModel:
        system = nominal.add_zernike(self.aberration_rad_um / nominal.wavelength_um)
        led_xyz_mm = apply_pose(nominal.led_xyz_mm, self.pose)
        return replace(system, led_xyz_mm=led_xyz_mm, na=self.na, edge_width=self.edge_width)
