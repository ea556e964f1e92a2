"""The jobs of the Cells page, and its images and table rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpmscope.analysis.overlay import TRACK_COLOURS, compute_track_lines, find_outlines
from fpmscope.analysis.settings import AnalysisSettings
from fpmscope.analysis.table import CellTable, Columns, Labels, compute_mass_per_rad
from fpmscope.viewmodels.display_image import DisplayImage
from fpmscope.viewmodels.worker import JobContext, Worker

EXCLUDED_RGBA, SELECTED_RGBA = (150, 150, 150, 130), (255, 201, 64, 90)


@dataclass(frozen=True)
class CellFrame:
    index: int  # the row of `CellTable.fields`
    image: DisplayImage
    labels: Labels
    track_lines: list[NDArray[Any]]


def create_worker() -> Worker:
    """For one job, which needs no torch and must not delay the previews of a running capture."""
    return Worker(_warm_up_worker)


def _warm_up_worker() -> None:
    import tensorstore  # noqa: F401


def run_measurement(
    context: JobContext,
    path: Path,
    position: int,
    labels: Path | None,
    settings: AnalysisSettings,
    store: Path,
) -> CellTable:
    from fpmscope.analysis.run import measure_series
    from fpmscope.analysis.series import ResultSeries

    series = ResultSeries(path, position, None)
    return measure_series(series, labels, settings, store, context.progress, context.cancel)


def run_save(context: JobContext, table: CellTable, directory: Path, movies: Sequence[Any]) -> None:
    from fpmscope.analysis.outputs import save_outputs

    save_outputs(table, directory, movies, False, context.progress, context.cancel)


def load_cell_frame(table: CellTable, index: int) -> CellFrame:
    images = table.images
    assert images is not None
    phase, labels = images.read_frame(index)
    image = DisplayImage(phase, images.pixel_um, value_unit="rad", limits=images.display_range_rad)
    return CellFrame(index, image.build_pyramid(), labels, compute_track_lines(table, index))


def select_frame_rows(table: CellTable, index: int) -> Columns:
    """The cells of one time point, with their tracks' growth."""
    is_selected = table["time_index"] == table.time_points["time_index"][index]
    rows = {name: column[is_selected] for name, column in table.columns.items()}
    tracks = np.searchsorted(table.tracks["track_id"], rows["track_id"])
    names = "growth_rate_pg_per_h", "doubling_time_h"
    return rows | {name: table.tracks[name][tracks] for name in names}


def render_outlines(
    frame: CellFrame, y_um: NDArray[Any], x_um: NDArray[Any], table: CellTable, selected_id: int
) -> NDArray[np.uint8]:
    """RGBA at the screen's pixels, so that an outline is equally thin at every zoom."""
    rows, columns = (np.floor(axis / frame.image.pixel_size).astype(int) for axis in (y_um, x_um))
    height, width = frame.labels.shape
    labels = frame.labels[np.ix_(rows.clip(0, height - 1), columns.clip(0, width - 1))]
    labels *= np.outer((rows >= 0) & (rows < height), (columns >= 0) & (columns < width))
    rgba, is_outline = np.zeros((*labels.shape, 4), np.uint8), find_outlines(labels) > 0
    rgba[is_outline, :3] = TRACK_COLOURS[labels[is_outline] % len(TRACK_COLOURS)]
    rgba[is_outline, 3] = 255
    rgba[np.isin(labels, list(table.excluded_tracks))] = EXCLUDED_RGBA
    if selected_id:
        rgba[(labels == selected_id) & ~is_outline] = SELECTED_RGBA
    return rgba


def describe_region(table: CellTable, image: DisplayImage, corners_um: NDArray[Any]) -> str:
    """`corners_um` is the top left and the bottom right (y, x)."""
    (top, left), (bottom, right) = np.rint(corners_um / image.pixel_size).astype(int).clip(min=0)
    if not (phase := image.data[top:bottom, left:right]).size:
        return "The region is outside the image"
    parameters = table.parameters
    mass_pg = phase.sum(dtype=float) * compute_mass_per_rad(
        parameters["wavelength_um"], image.pixel_size, parameters["refraction_increment_um3_per_pg"]
    )
    area_um2, limits = phase.size * image.pixel_size**2, f"{phase.min():z.2f} to {phase.max():z.2f}"
    statistics = f"{phase.mean():z.3f} ± {phase.std():.3f} rad (SD), from {limits}"
    return f"{mass_pg:z.1f} pg in {area_um2:.0f} µm². Phase {statistics}"
