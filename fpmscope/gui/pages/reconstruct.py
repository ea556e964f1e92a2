"""The Reconstruct page: the job options, the queue and the tile preview."""

from pathlib import Path

from PyQt6.QtCore import QItemSelectionModel, Qt
from PyQt6.QtWidgets import QFileDialog, QListWidget, QWidget

from fpmscope.data.capture import Capture
from fpmscope.files import get_store_name
from fpmscope.gui import theme
from fpmscope.gui.job_queue import JobState, QueuedJob
from fpmscope.gui.pages.page import Page
from fpmscope.gui.session import Session
from fpmscope.gui.tasks import LatestRequestRunner
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.canvas import Canvas
from fpmscope.gui.widgets.file_field import FileField
from fpmscope.gui.widgets.plot import ThemedPlot
from fpmscope.gui.widgets.progress import ProgressView
from fpmscope.gui.widgets.region_box import RegionBox
from fpmscope.reconstruction.methods import DEFAULT_METHOD, METHODS
from fpmscope.region import Region
from fpmscope.store.capture_store import open_capture
from fpmscope.viewmodels import jobs, store_views
from fpmscope.viewmodels.display_image import DisplayImage
from fpmscope.viewmodels.jobs import ReconstructionRequest
from fpmscope.viewmodels.tile_mosaic import MosaicPreview

STRIP_HEIGHT = 150


class ReconstructPage(Page):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._queue = queue = session.queue
        self.capture: Path | None = None
        self._loaded_capture: tuple[Capture, DisplayImage] | None = None
        self._running_job: QueuedJob | None = None
        self._gpu_loader = LatestRequestRunner(self, self._show_devices, session.report_error)
        self.canvas = Canvas("Acquire a capture, choose one on the right, or drop one here.")
        self.box = RegionBox(self.canvas)
        self.pupil, self.progress = Canvas(), ProgressView()
        self.pupil.setFixedSize(STRIP_HEIGHT - 22, STRIP_HEIGHT - 22)
        self.pupil_scale = ui.make_label("Pupil", "muted")
        self.pupil_scale.setAlignment(Qt.AlignmentFlag.AlignHCenter)
        self.pupil.flat = True
        self.error_plot = ThemedPlot("Iteration", "Residual (%)", STRIP_HEIGHT)
        self.error_plot.setYRange(0, 100)
        self.error_plot.setToolTip("The latest tile's residual, relative to its maximum")
        self.error_plot.setMaximumWidth(340)
        self.job_info = ui.make_note()
        pupil = ui.make_column(self.pupil, self.pupil_scale)
        status = ui.make_column(None, self.progress, self.job_info, None)
        strip = ui.make_row(pupil, self.error_plot, status, spacing=18, stretch=(0, 1, 1))
        self._strip = ui.make_group(strip, margin=12, role="bar")
        self._strip.hide()
        main = ui.make_column(self.canvas, self._strip, spacing=0, stretch=(1,))
        self.setLayout(ui.make_row(main, self._build_sidebar(), spacing=1))

        self._loader = LatestRequestRunner(self, self._show_capture, self._handle_load_error)
        queue.changed.connect(self._show_queue)
        queue.progressed.connect(self.progress.update_progress)
        queue.preview_updated.connect(self._show_mosaic)
        self._show_advanced()
        self._show_queue()

    def _build_sidebar(self) -> QWidget:
        self.title, self.summary = (ui.make_label("No capture yet", wrap=True), ui.make_note())
        choose = ui.make_button("Choose…", "Choose a .ome.zarr capture", self._choose_capture)
        self.method = ui.Dropdown("The reconstruction method", {name: name for name in METHODS})
        self.method.setValue(DEFAULT_METHOD)
        self.method_info = ui.make_note()
        self.weights = FileField("The network's weights", "Built in", "Weights (*.safetensors)")
        if stored_path := self._session.preferences.get_text("weights"):
            self.weights.setValue(Path(stored_path))
        self.region = ui.make_check_box("Only the yellow region", "Drag it on the image")
        self.unwrap = ui.make_check_box("Unwrap the phase", "For phase ranges above 2π")
        self.device = ui.Dropdown("What computes. Automatic is the first working GPU, or the CPU.")
        self._show_devices({})
        rows = {"Method": self.method, "": self.method_info, "Weights": self.weights}
        form = ui.make_form(rows | {"Device": self.device})
        self.all_in_focus = ui.make_check_box("All in focus", "For thick samples; adds a depth map")
        boxes = self.region, self.unwrap, self.all_in_focus
        self.advanced = ui.CollapsibleSection("Advanced", form, *boxes)
        self.advanced.header.toggled.connect(self._list_gpus)
        self.device.currentIndexChanged.connect(self._show_advanced)
        self.list = QListWidget()
        self.list.setUniformItemSizes(True)
        self.list.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        self.list.setFixedHeight(130)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.cancel = ui.make_button("Cancel", "Cancel the selected jobs", self._cancel_jobs)
        self.open = ui.make_button("View result", "Open the selected result", self._open_result)
        buttons = ui.make_row(self.cancel, self.open)
        self._jobs = ui.make_group(ui.make_heading("Jobs"), self.list, buttons)
        self.start = ui.make_button("Reconstruct", "Queue a job (F7)", self.enqueue_job, "primary")
        self.start.setEnabled(False)
        self.method.currentIndexChanged.connect(self._show_advanced)
        self.weights.changed.connect(self._show_advanced)
        self.region.toggled.connect(self._toggle_region)
        self.list.itemSelectionChanged.connect(self._show_selection)
        self.list.itemActivated.connect(self._open_result)
        top = ui.make_row(ui.make_heading("Capture"), None, choose)
        items = top, self.title, self.summary, self.advanced, self._jobs
        return ui.make_sidebar(*items, footer=(self.start,))

    def get_close_warning(self) -> str:
        count = len(self._queue.unfinished_jobs)
        return f"Unfinished reconstructions ({count}) will be cancelled." if count else ""

    def is_simulated(self) -> bool:
        return bool(self._loaded_capture and self._loaded_capture[0].simulated)

    def select_capture(self, path: Path) -> None:
        self.capture, self._loaded_capture = path, None
        self.region.setChecked(False)
        self.title.setText(get_store_name(path))
        self.summary.clear()
        if self._running_job is None:  # they show an earlier job
            self._strip.hide()
            self.canvas.show_image(None)
        self.start.setEnabled(True)

        def load_capture() -> tuple[Capture, DisplayImage]:
            capture = open_capture(path)
            return capture, store_views.make_overview_image(capture)

        self._loader.discard_requests()
        self._loader.submit_request(load_capture)

    def enqueue_job(self) -> None:
        if self.capture:
            region = self.box.value() if self.region.isChecked() and self._loaded_capture else None
            self.enqueue_captures([self.capture], region)

    def enqueue_captures(self, paths: list[Path], region: Region | None = None) -> None:
        method, device = self.method.value(), self.device.value()
        weights = self.weights.value() if METHODS[method].network else None
        unwrap, all_in_focus = self.unwrap.isChecked(), self.all_in_focus.isChecked()
        options = method, region, weights, unwrap, device, all_in_focus
        self._queue.add_new_requests([ReconstructionRequest(path, *options) for path in paths])

    def _list_gpus(self) -> None:
        """On demand, because it takes torch, which the window does not load."""
        self.advanced.header.toggled.disconnect(self._list_gpus)
        self._gpu_loader.submit_request(lambda: self._session.preview_worker.call(jobs.list_gpus))

    def _show_devices(self, gpus: dict[str, str]) -> None:
        options = {"Automatic": "auto", "CPU": "cpu"}
        options |= {f"{name} ({device})": device for device, name in gpus.items()}
        stored = self._session.preferences.get_text("device") or "auto"
        if stored not in options.values():  # a missing GPU fails the job, with a hint
            options[stored] = stored
        self.device.set_options(options, stored)

    def _choose_capture(self) -> None:
        default = self._session.preferences.get_browse_directory("captures")
        directory = self.capture.parent if self.capture else default
        if name := QFileDialog.getExistingDirectory(self, "Choose a capture", str(directory)):
            self.select_capture(store_views.find_enclosing_store(Path(name)) or Path(name))

    def _handle_load_error(self, error: Exception) -> None:
        self.capture = None
        self.title.setText("No capture yet")
        self.summary.clear()
        self.start.setEnabled(False)
        self._session.report_error(error)

    def _show_capture(self, loaded: tuple[Capture, DisplayImage]) -> None:
        self._loaded_capture = capture, image = loaded
        self.summary.setText(store_views.describe_capture(capture))
        self.box.set_bounds(capture.shape, capture.pixel_um, min(512, min(capture.shape) // 2))
        if self._strip.isHidden() or self.region.isChecked():
            self.canvas.show_image(image)
        self.state_changed.emit()

    def _toggle_region(self, enabled: bool) -> None:
        self.box.setVisible(enabled and self.capture is not None)
        if enabled and self._loaded_capture:
            self.canvas.show_image(self._loaded_capture[1])

    def _show_advanced(self) -> None:
        method, weights = METHODS[self.method.value()], self.weights.value()
        self._session.preferences.set_value("weights", weights or "")
        self._session.preferences.set_value("device", self.device.value())
        self.method_info.setText(method.description)
        self.weights.setEnabled(method.network)
        if weights or self.device.value() != "auto":
            self.advanced.header.setChecked(True)  # restored options must be visible

    def _show_mosaic(self, mosaic: MosaicPreview) -> None:
        job = self._running_job
        if not self.region.isChecked() or (job and job.request.capture == self.capture):
            self.canvas.show_image(mosaic.image)
        if tile := mosaic.latest_tile:
            pupil = store_views.make_pupil_image(tile.pupil_phase)
            self.pupil.show_image(pupil)
            self.pupil_scale.setText(f"Pupil, ±{pupil.compute_limits()[1]:.1f} rad")
            colour, max_error = theme.LED_COLOURS[tile.colour], max((*tile.error_curve, 1e-30))
            curve = [100 * error / max_error for error in tile.error_curve]
            self.error_plot.getAxis("bottom").setTickSpacing(levels=[(1 + len(curve) // 10, 0)])
            self.error_plot.plot(
                range(1, len(curve) + 1), curve, pen=colour, clear=True, antialias=True,
                symbol="o", symbolSize=5, symbolPen=None, symbolBrush=colour,
            )  # fmt: skip

    def _show_queue(self) -> None:
        jobs = self._queue.jobs
        running = next((job for job in jobs if job.state is JobState.RUNNING), None)
        self.list.addItems([""] * (len(jobs) - self.list.count()))
        for row, job in enumerate(jobs):
            if item := self.list.item(row):
                item.setText(f"{job.state.value}: {job.name}")
        if running and running is not self._running_job:
            if len(self.list.selectedItems()) < 2:
                flags = QItemSelectionModel.SelectionFlag.ClearAndSelect
                self.list.setCurrentRow(jobs.index(running), flags)
            self.progress.start_progress("Starting the solver")
            self.job_info.setText(f"{running.name}, {running.request.method}\n{running.output}")
            self.pupil_scale.setText("Pupil")
            self.pupil.show_image(None)
            self.error_plot.clear()
            self._strip.show()
        elif self._running_job and not running:
            self.progress.finish_progress(self._running_job.state.value)
        self._running_job = running
        self._jobs.setVisible(bool(jobs))
        self._show_selection()

    def _list_selected_jobs(self, *states: JobState) -> list[QueuedJob]:
        selected = (self._queue.jobs[index.row()] for index in self.list.selectedIndexes())
        return [job for job in selected if job.state in states]

    def _show_selection(self) -> None:
        self.cancel.setEnabled(bool(self._list_selected_jobs(JobState.WAITING, JobState.RUNNING)))
        self.open.setEnabled(len(self._list_selected_jobs(JobState.DONE)) == 1)

    def _cancel_jobs(self) -> None:
        self._queue.cancel_job(*self._list_selected_jobs(JobState.WAITING, JobState.RUNNING))

    def _open_result(self) -> None:
        for job in self._list_selected_jobs(JobState.DONE)[:1]:
            self.open_requested.emit(job.viewed_path)
