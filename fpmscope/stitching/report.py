"""A mosaic's report: that of one field, with the verdict and the trust map of all."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fpmscope.data.report import Diagnostic, DiagnosticCode, Report, Status, Verdict
from fpmscope.data.result import Image
from fpmscope.stitching.blending import PlacedField
from fpmscope.stitching.settings import StitchSettings


def build_report(
    template: Report,
    fields: Sequence[PlacedField],
    shape: tuple[int, int],
    unregistered_count: int,
    missing_count: int,
    settings: StitchSettings,
) -> Report:
    statuses = [placed.field.status for placed in fields]
    numbers = [placed.field.position + 1 for placed in fields if placed.field.status != "good"]
    worst: Status = "failed" if "failed" in statuses else "doubtful"
    total = len(fields) + missing_count
    findings: list[tuple[DiagnosticCode, Status, dict[str, Any]]] = [
        (DiagnosticCode.POOR_FIELDS, worst, {"count": len(numbers), "positions": numbers}),
        (DiagnosticCode.FIELDS_MISSING, "doubtful", {"count": missing_count}),
        (DiagnosticCode.FIELDS_UNREGISTERED, "doubtful", {"count": unregistered_count}),
    ]
    colours = [entry.colour for entry in template.colours]
    diagnostics = [
        Diagnostic(code=code, severity=severity, colours=colours, values=values | {"total": total})
        for code, severity, values in findings
        if values["count"]
    ]
    resolution_um = float(np.median([placed.field.resolution_um for placed in fields]))
    trust = _join_trust_maps(fields, shape, settings).astype(float).round(2)
    entries = [
        entry.model_copy(update={"trust_map": values.tolist()})
        for entry, values in zip(template.colours, trust, strict=True)
    ]
    corners_px = {str(p.field.position): p.corner_px.round(2).tolist() for p in fields}
    changes = {
        "verdict": Verdict.from_diagnostics(diagnostics, colours, resolution_um),
        "colours": entries,
        "settings": template.settings | {"field_corners_px": corners_px},
        "capture": None,  # no single field's frames correspond to the mosaic
    }
    return template.model_copy(update=changes)


def _join_trust_maps(
    fields: Sequence[PlacedField], shape: tuple[int, int], settings: StitchSettings
) -> Image:
    """(colour, y, x): the highest trust among the fields at each point, and 0 where none is."""
    field_side, max_side = settings.trust_samples
    counts = np.ceil(np.divide(shape, fields[0].field.shape) * field_side).clip(1, max_side)
    centres = [(np.arange(n) + 0.5) * side / n for n, side in zip(counts, shape, strict=True)]
    trust = np.zeros((len(fields[0].gains), *map(len, centres)), np.float32)
    for placed in fields:
        y, x = (
            np.floor((centres[n] - placed.corner_px[n]) * field_side / placed.field.shape[n])
            for n in (0, 1)
        )
        rows, columns = (np.flatnonzero((index >= 0) & (index < field_side)) for index in (y, x))
        values = placed.field.trust[:, y[rows, None].astype(int), x[columns].astype(int)]
        trust[:, rows[:, None], columns] = np.maximum(trust[:, rows[:, None], columns], values)
    return trust
