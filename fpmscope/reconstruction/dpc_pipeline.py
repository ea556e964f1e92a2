"""From a DPC capture to a result. `reconstruct` takes this route whatever its method is."""

import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fpmscope import __version__
from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import Capture, Stack
from fpmscope.data.events import EventEmitter, StageCode
from fpmscope.data.report import ColourReport, Diagnostic, PoseCorrection, Report, Status, Verdict
from fpmscope.data.report import DiagnosticCode as Code
from fpmscope.data.result import Result, ResultLayout
from fpmscope.data.tile_event import TileSolved
from fpmscope.optics.geometry import Floats
from fpmscope.optics.pupil import Pupil, compute_defocus_rad_per_um
from fpmscope.optics.zernike import DEFOCUS
from fpmscope.reconstruction.dpc_solver import DpcSettings, DpcSolution, DpcSolver
from fpmscope.reconstruction.settings import DEFAULT_SOLVER
from fpmscope.region import Region
from fpmscope.rig import Colour
from fpmscope.rig.design import compute_isotropic_na
from fpmscope.store.result_store import create_result

METHOD_NAME = "dpc"
SETTINGS = DpcSettings()
PUPIL_PX = 65


def reconstruct_dpc(
    capture: Capture,
    region: Region,
    excluded_colours: list[Colour],
    output: str | Path | None,
    progress: EventEmitter,
    cancel: CancelToken,
    **writer_options: Any,
) -> Result:
    """The result has the camera's pixels, which sample a DPC image as they do a frame."""
    start_time, layers = time.perf_counter(), ("amplitude", "phase")
    layout = ResultLayout.from_capture(capture, region, 1, layers, {"method": METHOD_NAME})
    reports, diagnostics = [], []

    def on_tile(colour: int, fraction: float) -> None:
        cancel.check()
        fraction = (colour + fraction) / len(capture.stacks)
        progress.report_progress(StageCode.RECONSTRUCTING, 0.98 * fraction)

    writer = create_result(output, layout, **writer_options)
    try:
        for colour, stack in enumerate(capture.stacks):
            solver = DpcSolver(capture, stack, SETTINGS)
            solution = solver.solve_region(region, partial(on_tile, colour))
            writer.write(colour, 0, {"amplitude": solution.amplitude, "phase": solution.phase})
            reports.append(_build_colour_report(stack, solution))
            diagnostics += _diagnose_solution(solution, reports[-1])
            if progress.has_listener(TileSolved):
                progress.emit(_create_tile_event(solution, region, colour))
        values, colours = {"period_um": _compute_max_period_um(reports[0])}, list(capture.colours)
        diagnostics.append(
            Diagnostic(code=Code.DPC, severity="good", colours=colours, values=values)
        )
        if colours := excluded_colours:
            diagnostics.append(
                Diagnostic(code=Code.COLOURS_MISSING, severity="good", colours=colours)
            )
        resolution_um = max(report.resolution_um for report in reports)
        report = Report(
            method=METHOD_NAME,
            verdict=Verdict.from_diagnostics(diagnostics, capture.colours, resolution_um),
            colours=reports,
            region_px=region,
            settings=asdict(SETTINGS) | {"device": "cpu"},
            versions={"fpmscope": __version__},
            seconds=time.perf_counter() - start_time,
            simulated=capture.simulated,
            capture=capture.path and str(capture.path),
        )
        result = writer.commit(report)
    except BaseException:
        writer.discard_output()
        raise
    progress.report_progress(StageCode.DONE, 1)
    return result


def compute_dpc_preview(capture: Capture, region: Region, colour: int) -> TileSolved:
    solver = DpcSolver(capture, capture.stacks[colour], SETTINGS)
    return _create_tile_event(solver.solve_region(region, lambda _: None), region, colour)


def _create_tile_event(solution: DpcSolution, region: Region, colour: int) -> TileSolved:
    system = solution.system
    sines = torch.linspace(-system.na, system.na, PUPIL_PX)
    pupil = Pupil(system.na, system.wavelength_um, tuple(system.compute_zernike_rad().tolist()))
    values = pupil.values(sines[:, None], sines).numpy()
    return TileSolved(colour, region, solution.amplitude, solution.phase, values, [])


def _compute_residual(powers: Floats) -> Floats:
    """The fraction of the contrast above the noise that the linear model leaves unexplained."""
    power, explained, noise = np.moveaxis(powers, -1, 0)
    return np.asarray(np.maximum(power - explained - noise, 0) / np.maximum(power, 1e-30))


def _compute_max_period_um(report: ColourReport) -> int:
    """Phase of a longer period moves no LED's side band out of the aperture."""
    radii = np.hypot(*np.transpose(report.illumination_na))
    gap = report.na - radii[radii < report.na].max(initial=0)
    return round(report.wavelength_um / max(gap, 0.05 * report.na))


def _build_colour_report(stack: Stack, solution: DpcSolution) -> ColourReport:
    system = solution.system
    zernike_rad = system.compute_zernike_rad()
    sines = system.compute_sines()[system.patterns.led_indices]
    used = system.used[system.patterns.frame_indices]
    residual = float(_compute_residual(solution.powers.sum((0, 1))))
    illumination_na = min(compute_isotropic_na((sines @ [1j, 1]).tolist()), system.na)
    resolution_um = system.wavelength_um / (system.na + illumination_na)
    return ColourReport(
        colour=stack.colour,
        wavelength_um=stack.wavelength_um,
        defocus_um=zernike_rad[0] / compute_defocus_rad_per_um(system.na, system.wavelength_um),
        zernike_rad=dict(enumerate(zernike_rad.tolist(), DEFOCUS)),
        na=system.na,
        pose=PoseCorrection(),
        curvature_per_mm=system.curvature_per_mm,
        black_level=system.background[0],
        noise=np.median(system.noise / system.dose) / solution.clear_level,
        resolution_um=max(resolution_um, 2 * system.pixel_um),
        illumination_na=sines.tolist(),
        led_brightness=[1.0] * len(sines),
        led_residual=[residual if is_used else None for is_used in used],
        residual=residual,
        tile_residual=_compute_residual(solution.powers).tolist(),
        error_curve=[],
    )


def _diagnose_solution(solution: DpcSolution, report: ColourReport) -> list[Diagnostic]:
    limits, (power, _, noise) = DEFAULT_SOLVER.verdict, solution.powers.sum((0, 1))
    findings: list[tuple[Code, Status, dict[str, Any]]] = []
    if power <= SETTINGS.detail_in_noise * noise:
        findings.append((Code.NO_DETAIL, "doubtful", {}))
    elif report.residual > limits.doubtful_residual:
        severity: Status = "failed" if report.residual > limits.failed_residual else "doubtful"
        values = {"residual": round(report.residual, 2), "dark_field": 0}  # it has no dark field
        findings.append((Code.POOR_FIT, severity, values))
    if (fraction := solution.saturated_fraction) > limits.saturated_fractions[0]:
        findings.append((Code.SATURATED, "doubtful", {"fraction": round(fraction, 2)}))
    return [
        Diagnostic(code=code, severity=severity, colours=[report.colour], values=values)
        for code, severity, values in findings
    ]
