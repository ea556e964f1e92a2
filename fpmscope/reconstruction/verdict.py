"""Rate a result's reliability, and list the likely causes of a poor fit."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fpmscope.data.report import MIN_TRUST, Diagnostic, Status, Verdict
from fpmscope.data.report import DiagnosticCode as Code
from fpmscope.reconstruction.assessment import Assessment
from fpmscope.reconstruction.settings import VerdictSettings
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.rig import Colour

# The calibration wizard applies the default limits too.
DOUBTFUL_RESIDUAL = VerdictSettings.doubtful_residual
FAILED_RESIDUAL = VerdictSettings.failed_residual

Finding = tuple[Code, Status, dict[str, Any]]


def build_verdict(
    assessments: Sequence[Assessment], excluded_colours: list[Colour], settings: VerdictSettings
) -> Verdict:
    """Colours with equal findings share one diagnostic, so fractions are rounded to 1%."""
    merged: dict[str, Diagnostic] = {}
    for item in assessments:
        checks = _check_fit, _check_phase, _check_frames
        findings = [finding for check in checks for finding in check(item, settings)]
        for code, severity, values in (*findings, *_list_corrections(item.calibration.system)):
            diagnostic = Diagnostic(code=code, severity=severity, values=values)
            merged.setdefault(repr(diagnostic), diagnostic).colours.append(item.report.colour)
    diagnostics = list(merged.values())
    if colours := excluded_colours:
        diagnostics.append(Diagnostic(code=Code.COLOURS_MISSING, severity="good", colours=colours))
    resolution_um = max(item.report.resolution_um for item in assessments)
    colours = [item.report.colour for item in assessments]
    return Verdict.from_diagnostics(diagnostics, colours, resolution_um)


def _check_fit(assessment: Assessment, settings: VerdictSettings) -> Iterator[Finding]:
    """Of the fit itself at most one finding: the most likely cause suppresses its consequences."""
    findings = assessment.calibration.findings
    yield from findings
    has_failed = any(severity == "failed" for _, severity, _ in findings)
    if not has_failed and (finding := _check_residuals(assessment, settings)):
        yield finding


def _check_residuals(assessment: Assessment, settings: VerdictSettings) -> Finding | None:
    """The most likely cause of what the model leaves unexplained, if that is significant."""
    if not assessment.residuals.has_detail:
        return Code.NO_DETAIL, "doubtful", {}
    report, (bright_field, dark_field) = assessment.report, assessment.held_out_residual
    residual = max(report.residual, bright_field)
    if residual > settings.doubtful_residual or dark_field > settings.doubtful_dark_field_residual:
        code = Code.POOR_FIT if assessment.calibration.probes else Code.NOT_CALIBRATED
        severity: Status = "failed" if residual > settings.failed_residual else "doubtful"
        return code, severity, {"residual": round(residual, 2), "dark_field": round(dark_field, 2)}
    if assessment.depth_spread_um > settings.max_depth_spread * report.wavelength_um / report.na**2:
        thickness_um = round(2 * assessment.depth_spread_um)
        return Code.THICK_SAMPLE, "doubtful", {"thickness_um": thickness_um}
    fraction = float(np.mean(np.less(report.trust_map or 1, MIN_TRUST)))
    low, high = settings.untrusted_fractions
    if fraction > low:
        severity = "doubtful" if fraction > high else "good"
        return Code.POOR_REGIONS, severity, {"fraction": max(0.01, round(fraction, 2))}
    return None


def _check_phase(assessment: Assessment, settings: VerdictSettings) -> Iterator[Finding]:
    """Errors that leave no residual, because no frame shows them."""
    calibration, background = assessment.calibration, assessment.background
    system = calibration.system
    if not assessment.residuals.has_detail or assessment.report.residual > settings.failed_residual:
        return
    if assessment.steep_fraction > settings.max_steep_fraction:
        yield Code.PHASE_TOO_STEEP, "doubtful", {}
    # An LED's wave diverges. What looks like a converging one may be a lens-shaped object.
    per_mm = system.curvature_per_mm + background.compute_curvature_per_mm(system.wavelength_um)
    excess_per_um = (calibration.nominal.curvature_per_mm - per_mm) / 1e3
    rms_rad = np.pi * excess_per_um / system.wavelength_um * assessment.side_um**2 / np.sqrt(90)
    is_convex = per_mm < 0 and rms_rad > settings.max_convex_rms_rad
    if is_convex and assessment.side_um < settings.max_object_um:
        yield Code.CONVEX_PHASE_REMOVED, "doubtful", {}
    elif background.higher_orders is not None:
        yield Code.BACKGROUND_FLATTENED, "good", {}


def _list_corrections(system: SystemModel) -> Iterator[Finding]:
    camera = system.camera
    if camera.tone_exponent != 1:
        yield Code.TONE_CURVE_CORRECTED, "good", {"exponent": round(camera.tone_exponent, 1)}
    if camera.bayer_gains is not None:
        yield Code.BAYER_CORRECTED, "good", {}
    for step in camera.exposure_steps:
        values = {"count": int(step.frames.sum()), "factor": float(f"{step.factor:.2g}")}
        yield Code.EXPOSURE_CORRECTED, "good", values
    if camera.stray_light and camera.stray_light.is_verified:
        yield Code.STRAY_LIGHT_CORRECTED, "good", {}


def _check_frames(assessment: Assessment, settings: VerdictSettings) -> Iterator[Finding]:
    stored, residuals = assessment.stack.stored, assessment.residuals
    system = assessment.calibration.system
    if count := int(np.sum(~stored)):
        yield Code.FRAMES_MISSING, "good", {"count": count, "total": len(stored)}
    if numbers := (np.flatnonzero(stored & ~system.used) + 1).tolist():
        yield Code.DARK_FRAMES, "good", {"frame_numbers": numbers}
    fractions = [(Code.SATURATED, assessment.saturated_fraction, settings.saturated_fractions)]
    dark_field = residuals.used & (system.compute_frame_radii() > 1.5)
    if dark_field.any() and residuals.has_detail:
        noisy = (residuals.signal < 1.2 * residuals.noise) & (residuals.explained < 0.05)
        fraction = float(noisy[dark_field].mean())
        fractions.append((Code.NOISE_ONLY, fraction, settings.noise_only_fractions))
    for code, fraction, (low, high) in fractions:
        if fraction > low:
            yield code, "doubtful" if fraction > high else "good", {"fraction": round(fraction, 2)}
