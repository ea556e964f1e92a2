"""Self-calibration of a whole capture."""

import threading
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import Capture
from fpmscope.data.events import EventEmitter, StageCode
from fpmscope.data.report import DiagnosticCode, PoseCorrection, Report
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.selfcal import field, findings
from fpmscope.reconstruction.selfcal.layout import (
    NOMINAL_LAYOUT,
    LayoutCorrection,
    is_misordered,
    rank_corrections,
)
from fpmscope.reconstruction.selfcal.levels import measure_levels
from fpmscope.reconstruction.selfcal.nominal import build_nominal_system
from fpmscope.reconstruction.selfcal.pose import fit_pose_correction, has_point_sources
from fpmscope.reconstruction.selfcal.probe import fit_first_probe, fit_further_probe
from fpmscope.reconstruction.selfcal.probe_selection import select_probes
from fpmscope.reconstruction.selfcal.settings import RECONSTRUCTION_SELFCAL, SelfcalSettings
from fpmscope.reconstruction.selfcal.trial import ProbeFit
from fpmscope.reconstruction.selfcal.warm_start import WarmStart
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.region import Region


@dataclass(frozen=True)
class SelfCalibration:
    """Of one colour."""

    nominal: SystemModel  # with the corrected layout and measured levels, and nothing fitted
    system: SystemModel
    probes: tuple[ProbeFit, ...] = ()
    layout: LayoutCorrection = NOMINAL_LAYOUT
    findings: tuple[findings.Finding, ...] = ()

    @property
    def pose(self) -> PoseCorrection | None:
        """Relative to the corrected layout. None for plane waves, which have no board."""
        if not has_point_sources(self.nominal):
            return None
        return fit_pose_correction(self.nominal.led_xyz_mm, self.system.led_xyz_mm)


def run_self_calibration(
    capture: Capture,
    region: Region,
    pool: Executor,
    progress: EventEmitter,
    cancel: CancelToken,
    method: SolverSettings,
    settings: SelfcalSettings = RECONSTRUCTION_SELFCAL,
    initial: Report | None = None,
) -> list[SelfCalibration]:
    """One for each colour. Without `method.self_calibration`, only the levels are measured.

    `initial` is the report of an earlier result from the same rig. It is ignored unless it fits.
    """
    progress.report_progress(StageCode.CALIBRATING, 0)
    run = _CalibrationRun(capture, region, progress, cancel, method, settings)
    if not method.self_calibration:
        systems = pool.map(run.measure_nominal, range(len(capture.stacks)))
        return [SelfCalibration(nominal, nominal) for nominal in systems]
    reports = {report.colour: report for report in initial.colours} if initial else {}
    starts = {
        colour: WarmStart.from_report(run.systems[colour], reports[stack.colour])
        for colour, stack in enumerate(capture.stacks)
        if stack.colour in reports
    }
    calibration, search = capture.rig.calibration, settings.search
    if calibration and capture.stacks[run.reference].colour in calibration.colours:
        from_rig = WarmStart.from_rig(run.systems[run.reference], search.calibrated_residual)
        starts.setdefault(run.reference, from_rig)
    calibrations = run.calibrate_colours(pool, starts)
    main = calibrations[run.reference]
    ratio = findings.compute_curvature_ratio(main.nominal, main.system)
    is_measured = field.is_curvature_measured(main.probes, settings.field)
    if is_measured and abs(ratio + 1) < settings.findings.curvature_tolerance:
        layout = replace(main.layout, rotated_180=not main.layout.rotated_180)
        calibrations = run.calibrate_colours(pool, {}, layout)
    return [run.add_findings(calibration) for calibration in calibrations]


class _CalibrationRun:
    def __init__(
        self,
        capture: Capture,
        region: Region,
        progress: EventEmitter,
        cancel: CancelToken,
        method: SolverSettings,
        settings: SelfcalSettings,
    ) -> None:
        self._capture, self._cancel, self._settings = capture, cancel, settings
        self._progress, self._detail_only = progress, not method.slow_phase
        stacks = capture.stacks
        self.reference = main = int(np.argmin([abs(s.wavelength_um - 0.53) for s in stacks]))
        self.systems = [build_nominal_system(capture, stack) for stack in stacks]
        self._areas = select_probes(stacks[main], self.systems[main], region, settings.selection)
        self._fractions = {
            (colour, area): 0.0 for colour in range(len(stacks)) for area in self._areas
        }
        self._progress_lock = threading.Lock()

    def measure_nominal(
        self, colour: int, probe: RawTile | None = None, layout: LayoutCorrection = NOMINAL_LAYOUT
    ) -> SystemModel:
        stack, system = self._capture.stacks[colour], self.systems[colour]
        if layout != NOMINAL_LAYOUT:
            stack = replace(stack, led_xyz_mm=layout.correct_positions(stack.led_xyz_mm))
            system = build_nominal_system(self._capture, stack)
        probe = probe or self._read_probe(colour, self._areas[0])
        black_level = self._capture.rig.camera.black_level
        return measure_levels(probe, system, stack.exposure, black_level, self._settings.levels)

    def calibrate_colours(
        self,
        pool: Executor,
        starts: dict[int, WarmStart | None],
        layout: LayoutCorrection | None = None,
    ) -> list[SelfCalibration]:
        """The reference colour goes first, and gives the others their layout and their start."""
        reference, settings, further = self.reference, self._settings, self._areas[1:]
        first = pool.submit(self._fit_first, reference, starts.get(reference), layout)
        # Idle cores read ahead, but only one colour, which bounds the memory.
        prefetched = {
            (reference, area): pool.submit(self._read_probe, reference, area) for area in further
        }
        main = first.result()
        from_main = WarmStart.from_fit(main.nominal, main.layout, main.probes[0])
        first_fits = {reference: first} | {
            colour: pool.submit(
                self._fit_first, colour, starts.get(colour) or from_main, main.layout
            )
            for colour in range(len(self.systems))
            if colour != reference
        }

        def fit_further(colour: int, area: Region, system: SystemModel) -> ProbeFit:
            future = prefetched.pop((colour, area), None)  # so that the frames are freed afterwards
            probe = future.result() if future else self._read_probe(colour, area)
            fit = fit_further_probe(probe, system, settings, self._cancel, self._detail_only)
            self._report_progress(colour, area, 1)
            return fit

        pending: dict[int, list[Future[ProbeFit]]] = {
            colour: [
                pool.submit(fit_further, colour, area, fit.result().system) for area in further
            ]
            for colour, fit in first_fits.items()
        }
        calibrations: dict[int, SelfCalibration] = {}
        for colour, futures in pending.items():
            calibration = first_fits[colour].result()
            fits = field.select_reliable([*calibration.probes, *(f.result() for f in futures)])
            system = field.fit_field_maps(fits, settings.field, settings.solver)
            if colour != reference:
                others = calibrations[reference].probes
                system = field.fit_displacement(system, fits, others, settings.field)
            calibrations[colour] = replace(calibration, system=system, probes=tuple(fits))
        return [calibrations[colour] for colour in sorted(calibrations)]

    def add_findings(self, calibration: SelfCalibration) -> SelfCalibration:
        """A failed fit's parameters mean nothing, so they give no findings."""
        nominal, system, fit = calibration.nominal, calibration.system, calibration.probes[0]
        options, ratio = self._settings.findings, findings.compute_curvature_ratio(nominal, system)
        if calibration.findings or not fit.has_detail:
            return calibration
        is_measured = field.is_curvature_measured(calibration.probes, self._settings.field)
        found = [*findings.check_layout(calibration.layout, ratio, is_measured, options)]
        if fit.residual < options.max_residual:
            found += findings.check_geometry(nominal, system, options)
        return replace(calibration, findings=tuple(found))

    def _fit_first(
        self, colour: int, start: WarmStart | None, layout: LayoutCorrection | None
    ) -> SelfCalibration:
        """Without a `layout`, searches for one if the stated one fits poorly."""
        probe, options = self._read_probe(colour, self._areas[0]), self._settings.search
        on_progress = partial(self._report_progress, colour, self._areas[0])

        def fit_layout(layout: LayoutCorrection, start: WarmStart | None = None) -> SelfCalibration:
            nominal = self.measure_nominal(colour, probe, layout)
            on_progress(0.1)
            system = start.update_system(nominal) if start else nominal
            fit = fit_first_probe(
                probe,
                system,
                self._settings,
                self._cancel,
                warm=bool(start),
                on_progress=on_progress,
            )
            return SelfCalibration(nominal, fit.system, (fit,), layout)

        best = None
        if start and layout in (None, start.layout):
            best = fit_layout(start.layout, start)
            limit = options.warm_residual_ratio * start.residual + options.converging_residual
            if best.probes[0].residual > min(limit, self._settings.findings.max_residual):
                best = None
        if best is None:
            best = uncorrected = fit_layout(layout or NOMINAL_LAYOUT)
            limit = options.layout_residual_ratio * uncorrected.probes[0].residual
            if layout is None and uncorrected.probes[0].residual > options.layout_search_residual:
                for candidate in map(
                    fit_layout, rank_corrections(probe, best.nominal, self._settings)
                ):
                    if candidate.probes[0].has_detail and candidate.probes[0].residual < limit:
                        best = candidate
                        break
        if is_misordered(probe, best.nominal, self._settings):
            best = replace(best, findings=((DiagnosticCode.FRAMES_MISORDERED, "failed", {}),))
        on_progress(1)
        return best

    def _read_probe(self, colour: int, area: Region) -> RawTile:
        stack, pixel_um = self._capture.stacks[colour], self._capture.pixel_um
        return RawTile.read(stack, area, pixel_um, self._settings.solver.raw)

    def _report_progress(self, colour: int, area: Region, fraction: float) -> None:
        """A probe that is fitted again does not lower the total."""
        with self._progress_lock:
            self._fractions[colour, area] = max(self._fractions[colour, area], fraction)
            total = sum(self._fractions.values()) / len(self._fractions)
            self._progress.report_progress(StageCode.CALIBRATING, total)
