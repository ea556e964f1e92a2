"""Measure and track the cells of a result, one time point at a time."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from fpmscope import __version__
from fpmscope.analysis.image_store import CellImageWriter
from fpmscope.analysis.label_images import LabelImages, LabelSource
from fpmscope.analysis.measurement import has_low_frequency_phase, measure_field
from fpmscope.analysis.outputs import STORE_NAME, MovieFormat, check_outputs, save_outputs
from fpmscope.analysis.series import ResultSeries, ResultSource
from fpmscope.analysis.settings import AnalysisSettings
from fpmscope.analysis.table import CELL_COLUMNS, CellTable
from fpmscope.analysis.tracking import CellTracker
from fpmscope.cancellation import CancelToken
from fpmscope.data.events import EventEmitter, Progress, StageCode, create_emitter
from fpmscope.errors import ArgumentError, ErrorCode
from fpmscope.files import open_draft, translate_write_errors
from fpmscope.rig import Colour
from fpmscope.rig.validation import validate_arguments


@validate_arguments
def measure_cells(
    results: ResultSource | Sequence[ResultSource],
    *,
    output: str | Path | None = None,
    movies: Sequence[MovieFormat] = (),
    labels: LabelSource | Sequence[LabelSource] | None = None,
    threshold_rad: float | None = None,
    min_diameter_um: float | None = None,
    max_diameter_um: float | None = None,
    refraction_increment: float = AnalysisSettings.refraction_increment,
    interval_s: float | None = None,
    max_step_um: float | None = None,
    correct_drift: bool = True,
    exclude: Iterable[int] = (),
    colour: Colour | None = None,
    position: int | None = None,
    overwrite: bool = False,
    progress: Progress = None,
    cancel: CancelToken | None = None,
) -> CellTable:
    """Measure every time point of a stored result, or a sequence of results in time order.

    `output` is a directory for the tables, the growth curves, the labels and any `movies`.
    `labels` replaces the segmentation. `refraction_increment` is in µm³/pg. `interval_s` replaces
    the stored timestamps. `exclude` lists track ids to omit from the statistics.
    """
    progress, cancel = create_emitter(progress), cancel or CancelToken()
    settings = AnalysisSettings(
        threshold_rad, min_diameter_um, max_diameter_um, refraction_increment, interval_s,
        max_step_um, correct_drift,
    )  # fmt: skip
    if movies and output is None:
        message = "movies needs an output directory."
        raise ArgumentError(message, ErrorCode.CONFLICTING_PARAMETERS, parameter="output")
    options = ResultSeries(results, position, colour), labels, settings
    if output is None:
        table = measure_series(*options, None, progress, cancel).exclude_tracks(exclude)
    else:
        check_outputs(directory := Path(output), movies, overwrite)
        with translate_write_errors(directory), open_draft(directory) as draft:
            table = measure_series(
                *options, draft / STORE_NAME, progress.limit_range(0, 0.8), cancel
            )
            table, emitter = table.exclude_tracks(exclude), progress.limit_range(0.8, 1)
            table = save_outputs(table, directory, movies, overwrite, emitter, cancel)
    progress.report_progress(StageCode.DONE, 1)
    return table


def measure_series(
    series: ResultSeries,
    labels: LabelSource | Sequence[LabelSource] | None,
    settings: AnalysisSettings,
    store: Path | None,
    progress: EventEmitter,
    cancel: CancelToken,
) -> CellTable:
    """`store` is a new OME-Zarr directory for the measured phase and the labels."""
    if labels is not None and settings.threshold_rad is not None:
        message = "threshold_rad does not apply to given labels. Omit one of them."
        raise ArgumentError(message, ErrorCode.CONFLICTING_PARAMETERS, parameter="threshold_rad")
    label_images = None if labels is None else LabelImages(labels, len(series), series.first.shape)
    tracker, writer = CellTracker(settings), store and CellImageWriter(store, len(series))
    parts, points, is_simulated, has_failed = [], [], False, False
    for frame, (time_index, time_h, result) in enumerate(series.iter_results(settings.interval_s)):
        cancel.check()
        progress.report_progress(StageCode.MEASURING_CELLS, frame / len(series))
        given_labels = label_images.read_labels(frame) if label_images else None
        field = measure_field(result, series.colour, given_labels, settings)
        cells = field.cells | tracker.track_cells(field, time_h)
        count = len(cells["track_id"])
        cells |= {"time_index": np.full(count, time_index), "time_h": np.full(count, time_h)}
        order = np.argsort(cells["track_id"])
        parts.append({name: cells[name][order] for name in CELL_COLUMNS})
        points.append((time_index, time_h, field.area_um2, *tracker.drift_xy_um))
        is_simulated |= result.report.simulated
        has_failed |= result.verdict.status == "failed"
        if writer:
            track_ids = np.append(0, cells["track_id"]).astype(np.int32)
            writer.write_frame(frame, field.phase, track_ids[field.labels], field.pixel_um)

    names = "time_index", "time_h", "field_area_um2", "drift_x_um", "drift_y_um"
    time_points = dict(zip(names, map(np.array, zip(*points, strict=True)), strict=True))
    parameters = {
        "source": series.name,
        "position": series.first.position,
        "simulated": is_simulated,
        "failed": has_failed,
        "method": series.first.report.method,
        "lacks_low_frequencies": not has_low_frequency_phase(series.first),
        "wavelength_um": series.first.report.colours[series.colour].wavelength_um,
        "refraction_increment_um3_per_pg": settings.refraction_increment,
        "pixel_um": field.pixel_um,
        "segmentation": "label images" if label_images else "watershed",
        "threshold_rad": settings.threshold_rad,
        "min_diameter_um": settings.min_diameter_um,
        "max_diameter_um": settings.max_diameter_um,
        "max_step_um": settings.max_step_um,
        "correct_drift": settings.correct_drift,
        "fpmscope_version": __version__,
    }
    measurements = {name: np.concatenate([part[name] for part in parts]) for name in CELL_COLUMNS}
    images = writer.commit(series.name, series.first, time_points["time_h"]) if writer else None
    return CellTable(measurements, time_points, parameters, images)
