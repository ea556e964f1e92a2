"""The Cells page: measures a result's cells, shows them, and saves the tables and movies."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PyQt6.QtWidgets import QFileDialog

from fpmscope.analysis.settings import REFRACTION_INCREMENT_RANGE, AnalysisSettings
from fpmscope.analysis.table import CellTable
from fpmscope.errors import FpmError
from fpmscope.files import get_store_name
from fpmscope.gui.pages.cell_viewer import CellViewer
from fpmscope.gui.pages.page import Page
from fpmscope.gui.session import Session
from fpmscope.gui.tasks import Task
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.file_field import FileField
from fpmscope.gui.widgets.progress import ProgressView
from fpmscope.viewmodels import cell_views
from fpmscope.viewmodels.output_paths import make_unique_path

MOVIES = {"None": (), "MP4": ("mp4",), "GIF": ("gif",), "MP4 and GIF": ("mp4", "gif")}


class CellsPage(Page):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.task: Task | None = None
        self._source: tuple[Path, int] | None = None  # a result, and its stage position
        self._images: TemporaryDirectory[str] | None = None  # of the displayed table
        self._has_unsaved_exclusions = False
        self.viewer = CellViewer(session.report_error)
        self.title = ui.make_label("No result is open", "subtitle", wrap=True)
        self.warning, self.summary = (
            ui.make_label("", "warning", wrap=True),
            ui.make_label(wrap=True),
        )

        self.threshold = _make_optional_field(20, "Above the background", "rad", 2, 0.05)
        self.min_diameter = _make_optional_field(1000, "Smaller objects are omitted", "µm")
        self.max_diameter = _make_optional_field(1000, "Larger objects are omitted", "µm")
        self.max_step = _make_optional_field(1000, "Of a cell, between time points", "µm")
        self.interval = _make_optional_field(1e6, "Replaces the stored timestamps", "s")
        self.increment = ui.NumberField(
            *REFRACTION_INCREMENT_RANGE, "The specific refraction increment", "µm³/pg", 3, 0.005
        )
        self.increment.setValue(AnalysisSettings.refraction_increment)
        self.drift = ui.make_check_box("Correct drift", "Subtract the cells' common motion", True)
        self.labels = FileField(
            "A label image from Cellpose or Fiji; a stack for a time-lapse",
            "Segment automatically",
            "Label images (*.tif *.tiff *.png)",
        )
        options = {
            "Threshold": self.threshold,
            "Min. diameter": self.min_diameter,
            "Max. diameter": self.max_diameter,
            "Labels": self.labels,
            "Increment": self.increment,
            "Max. step": self.max_step,
            "Interval": self.interval,
            "": self.drift,
        }
        self.options = ui.CollapsibleSection("Options", ui.make_form(options))
        self.movies = ui.Dropdown("With outlines, tracks, a scale bar and the time", MOVIES)
        self.progress = ProgressView()
        self.measure = ui.make_button("Measure", "With these options", self._start_measurement)
        self.cancel = ui.make_button("Cancel", "Stop this job", self._cancel_task)
        self.save = ui.make_button(
            "Save…", "Tables, growth curves and labels", self._save_outputs, "primary"
        )
        buttons = ui.make_row(self.measure, self.cancel, self.save)
        footer = self.progress, ui.make_form({"Movie": self.movies}), buttons
        side = ui.make_sidebar(self.title, self.warning, self.summary, self.options, footer=footer)
        self.setLayout(ui.make_row(self.viewer, side, spacing=1))
        self.viewer.exclusions_changed.connect(self._handle_exclusion)
        self._refresh_controls()

    def measure_result(self, path: Path, position: int = 0) -> None:
        """Shows the existing measurement, with its exclusions, if it is of the same field."""
        if self.task:
            self._session.show_message("Cells is busy. Wait for it, or cancel it.", "warning")
        elif (path, position) != self._source or not self._has_unsaved_exclusions:
            self._source = path, position
            self.title.setText(get_store_name(path))
            self._show_table(None, None)
            self._start_measurement()

    def is_simulated(self) -> bool:
        table = self.viewer.table
        return table is not None and bool(table.parameters["simulated"])

    def get_close_warning(self) -> str:
        if self.task:
            return "Cells are being measured or saved."
        return "The cells that you excluded are not saved." if self._has_unsaved_exclusions else ""

    def _start_measurement(self) -> None:
        try:
            settings = AnalysisSettings(
                threshold_rad=self.threshold.value() or None,
                min_diameter_um=self.min_diameter.value() or None,
                max_diameter_um=self.max_diameter.value() or None,
                refraction_increment=self.increment.value(),
                interval_s=self.interval.value() or None,
                max_step_um=self.max_step.value() or None,
                correct_drift=self.drift.isChecked(),
            )
        except FpmError as error:
            self._session.report_error(error)
            return
        directory = TemporaryDirectory(prefix="fpmscope-cells-", ignore_cleanup_errors=True)
        store = Path(directory.name, "cells.ome.zarr")
        arguments = *(self._source or ()), self.labels.value(), settings, store
        task = self._start_job(cell_views.run_measurement, *arguments)
        task.succeeded.connect(lambda table: self._show_table(table, directory))
        for signal in (task.failed, task.cancelled):
            signal.connect(lambda: directory.cleanup())
        task.start()

    def _show_table(self, table: CellTable | None, images: TemporaryDirectory[str] | None) -> None:
        self.viewer.show_table(table)
        if self._images:
            self._images.cleanup()
        self._images, self._has_unsaved_exclusions = images, False
        self._refresh_controls()

    def _save_outputs(self) -> None:
        table, start = self.viewer.table, str(self._source and self._source[0].parent)
        name = QFileDialog.getExistingDirectory(self, "Save in a new directory inside", start)
        if name and table is not None:
            directory = make_unique_path(Path(name), f"{table.parameters['source']}_cells", "")
            task = self._start_job(cell_views.run_save, table, directory, self.movies.value())
            task.succeeded.connect(lambda: self._handle_saved(table, directory))
            task.start()

    def _handle_saved(self, table: CellTable, directory: Path) -> None:
        self._has_unsaved_exclusions = table is not self.viewer.table
        self._session.show_message(f"Saved {directory}")

    def _start_job(self, job: Callable[..., Any], *arguments: Any) -> Task:
        def call_job(task: Task) -> Any:
            with closing(cell_views.create_worker()) as worker:
                return task.call_worker(worker, job, *arguments)

        self.task = task = Task(self, call_job)
        task.progressed.connect(self.progress.update_progress)
        task.failed.connect(self._session.report_error)
        task.finished.connect(self._clear_task)
        self.progress.start_progress("Starting")
        self._refresh_controls()
        return task

    def _cancel_task(self) -> None:
        if self.task:
            self.task.cancel.cancel()

    def _clear_task(self) -> None:
        self.task = None
        self._refresh_controls()

    def _handle_exclusion(self) -> None:
        self._has_unsaved_exclusions = True
        self._refresh_controls()

    def _refresh_controls(self) -> None:
        table, is_busy = self.viewer.table, self.task is not None
        summary = {} if table is None else table.format_summary()
        self.summary.setText("\n".join(f"{name}: {value}" for name, value in summary.items()))
        self.warning.setText("" if table is None else table.warning_text)
        self.warning.setVisible(bool(self.warning.text()))
        for widget in (self.progress, self.cancel):
            widget.setVisible(is_busy)
        self.measure.setVisible(not is_busy)
        self.measure.setEnabled(self._source is not None)
        self.save.setEnabled(table is not None and not is_busy)
        if self._source:
            self.viewer.view.canvas.set_placeholder("Measuring…" if is_busy else "Not measured")
        self.state_changed.emit()


def _make_optional_field(
    high: float, tip: str, unit: str, decimals: int = 1, step: float = 1
) -> ui.NumberField:
    """0 stands for the default."""
    field = ui.NumberField(0, high, tip, unit, decimals, step)
    field.setSpecialValueText("Automatic")
    return field
