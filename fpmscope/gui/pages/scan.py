"""The Scan page: choose an area on the slide's map, then capture, reconstruct and stitch it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, override

import numpy as np
from PyQt6.QtCore import QRectF
from PyQt6.QtGui import QShowEvent
from PyQt6.QtWidgets import QLineEdit
from rich.filesize import decimal

from fpmscope.acquisition import scan_plan
from fpmscope.acquisition.estimate import estimate_capture, get_free_bytes
from fpmscope.acquisition.microscope import Microscope
from fpmscope.acquisition.run import acquire, resume
from fpmscope.acquisition.scanner import FieldVisited
from fpmscope.data.events import create_emitter
from fpmscope.errors import ErrorCode, FpmError, StoreError
from fpmscope.gui.job_queue import QueuedJob
from fpmscope.gui.pages.page import Page
from fpmscope.gui.pages.plan_form import PlanForm
from fpmscope.gui.pages.scan_form import POSITIONS, RECTANGLE, ScanForm
from fpmscope.gui.pages.stage_controls import StageControls
from fpmscope.gui.session import Activity, Session
from fpmscope.gui.tasks import Task
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.notice import Notice
from fpmscope.gui.widgets.progress import ProgressView, format_duration
from fpmscope.gui.widgets.slide_map import Point, SlideMap, make_thumbnail
from fpmscope.reconstruction.methods import DEFAULT_METHOD
from fpmscope.rig import Rig, Scan
from fpmscope.rig.scan import ScanSite
from fpmscope.store.capture_format import StagePosition, read_capture_header
from fpmscope.store.metadata import detect_store_kind
from fpmscope.store.summary import summarise_path
from fpmscope.viewmodels.jobs import ReconstructionRequest
from fpmscope.viewmodels.output_paths import make_dated_path
from fpmscope.workflows.slide_scan import get_result_path, iter_overview_frames

UNFINISHED_KEY = "unfinished_scan"  # a preference, so that it persists after a crash
DEFAULT_SCAN = Scan(grid=(3, 3))


class ScanPage(Page):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.task: Task | None = None
        self._job: QueuedJob | None = None
        self._rig: Rig | None = None  # with the form's plan, if that is valid
        self._positions: list[StagePosition] = []
        self._loaded_scan: Scan | None = None
        self.map, self.stage_controls = SlideMap(), StageControls(session)
        self.form, self.plan, self.progress = ScanForm(), PlanForm(session), ProgressView()
        self.name, self.estimate = QLineEdit(), ui.make_label(wrap=True)
        self.name.setPlaceholderText("slide")
        self.resume_notice = Notice(closable=True, stacked=True)
        tip = "Show one frame of each field on the map. Nothing is stored."
        self.overview = ui.make_button("Overview", tip, self._start_overview)
        tip = "Capture, reconstruct and stitch the area"
        self.start = ui.make_button("Scan", tip, self._start_scan, "primary")
        self.cancel = ui.make_button("Cancel", "Stop; it can be resumed", self._cancel_work)
        self._inputs = ui.make_group(ui.make_form({"Name": self.name}), self.form, self.plan)
        buttons = ui.make_row(self.overview, self.start, self.cancel)
        sidebar = ui.make_sidebar(self._inputs, footer=(self.resume_notice, self.estimate, buttons))
        bar = ui.make_group(self.stage_controls, self.progress, margin=8, role="bar")
        main = ui.make_column(self.map, bar, spacing=1, stretch=(1,))
        self.setLayout(ui.make_row(main, sidebar, spacing=1))
        self.progress.hide()

        for signal in (self.form.changed, self.plan.changed, self.stage_controls.changed):
            signal.connect(self._show_plan)
        self.form.use_stage.clicked.connect(self._use_stage_position)
        self.map.clicked.connect(self._handle_map_click)
        self.map.area_dragged.connect(self._handle_area_drag)
        self.resume_notice.dismissed.connect(
            partial(session.preferences.set_value, UNFINISHED_KEY, "")
        )
        session.connected.connect(self._handle_connected)
        session.changed.connect(self._refresh_controls)
        session.queue.changed.connect(self._refresh_controls)
        session.queue.progressed.connect(self._show_job_progress)
        session.queue.job_completed.connect(self._handle_job_completed)
        self._show_plan()

    @override
    def get_close_warning(self) -> str:
        return "A scan is running. It will stop, and can be resumed." if self.task else ""

    @override
    def showEvent(self, event: QShowEvent | None) -> None:
        self.stage_controls.read_position()

    @property
    def _field_shape(self) -> tuple[int, int]:
        size = self._session.roi or self._session.rig.camera
        return size.height_px, size.width_px

    @property
    def _is_reconstructing(self) -> bool:
        return self._job in self._session.queue.unfinished_jobs

    def _handle_connected(self) -> None:
        rig = self._session.rig
        self.map.clear_thumbnails()
        if (scan := rig.plan.scan or DEFAULT_SCAN) != self._loaded_scan:
            self._loaded_scan = scan
            self.form.setValue(
                scan, scan_plan.measure_extent_mm(scan, self._field_shape, rig.pixel_um)
            )
        if self.isVisible():
            self.stage_controls.read_position()

    def _show_plan(self) -> None:
        if self.task is None:
            try:
                text, role = self._update_plan(), ""
            except FpmError as error:
                self._rig, text, role = None, str(error), "bad"
            self.estimate.setText(text)
            ui.restyle_widget(self.estimate, role=role)
        self._refresh_controls()

    def _update_plan(self) -> str:
        """Draw the form's scan on the map, and return its estimate."""
        session, stage, current = (
            self._session,
            self.stage_controls.stage,
            self.stage_controls.position,
        )
        self._rig = None
        if stage is None or current is None:
            has_no_stage = session.microscope and stage is None
            return "This rig has no stage: add a [stage] table to its file." if has_no_stage else ""
        settings, shape = stage.settings, self._field_shape
        self.map.show_stage(settings, settings.convert_to_slide(*current[:2]))
        self._set_field_rect(session.rig.changed(plan=session.rig.plan.changed(roi=session.roi)))
        if self.form.mode.value() == POSITIONS and not self.form.sites:
            self.map.show_fields([], None)
        scan, area = self.form.value(), None
        if not scan.positions:
            scan = scan.changed(centre_um=scan.centre_um or current[:2])
        rig = session.rig.changed(plan=self.plan.value().changed(scan=scan))
        self._positions = scan_plan.list_positions(scan, settings, shape, rig.pixel_um)
        if self.form.mode.value() == RECTANGLE and scan.size_mm and scan.centre_um:
            area = QRectF(0, 0, 1e3 * scan.size_mm[0], 1e3 * scan.size_mm[1])
            centre = settings.convert_to_slide(*scan.centre_um)
            area.moveCenter(self.map.field_rect.translated(*centre).center())
        self.map.show_fields([(field.x_um, field.y_um) for field in self._positions], area)
        scan_plan.check_reachable(scan_plan.require_stage(stage, scan), self._positions)
        cost, self._rig = estimate_capture(rig, session.simulation is not None), rig
        free_bytes = get_free_bytes(session.preferences.get_directory("captures"))
        return (
            f"{scan_plan.describe_scan(rig)}\nCapture: about {format_duration(cost.duration_s)}\n"
            f"Frames: up to {decimal(cost.size_bytes)}, of {decimal(free_bytes)} free"
        )

    def _set_field_rect(self, rig: Rig) -> None:
        sensor = rig.camera.height_px, rig.camera.width_px
        top, left, height, width = (
            rig.plan.roi.resolve_region(sensor) if rig.plan.roi else (0, 0, *sensor)
        )
        rect_px = left - sensor[1] / 2, top - sensor[0] / 2, width, height
        self.map.field_rect = QRectF(*(rig.pixel_um * value for value in rect_px))

    def _convert_to_stage(self, x_um: float, y_um: float) -> tuple[float, float]:
        """The stage position at which this point of the map is in the middle of the field."""
        stage, centre = self.stage_controls.stage, self.map.field_rect.center()
        settings = stage.settings if stage else self._session.rig.stage
        return settings.convert_to_stage(x_um - centre.x(), y_um - centre.y())

    def _use_stage_position(self) -> None:
        if (current := self.stage_controls.position) and (stage := self.stage_controls.stage):
            if self.form.mode.value() == POSITIONS:
                z_um = current.z_um if stage.has_focus_axis else None
                self.form.toggle_site(ScanSite(x_um=current.x_um, y_um=current.y_um, z_um=z_um), 1)
            else:
                self.form.centre_um = current[:2]
                self._show_plan()

    def _handle_map_click(self, x_um: float, y_um: float) -> None:
        if self.form.mode.value() == POSITIONS and self.task is None:
            x_um, y_um = self._convert_to_stage(x_um, y_um)
            self.form.toggle_site(ScanSite(x_um=x_um, y_um=y_um), self.map.field_rect.width() / 2)

    def _handle_area_drag(self, area: QRectF) -> None:
        centre_um = self._convert_to_stage(area.center().x(), area.center().y())
        self.form.set_area(centre_um, (area.width() / 1e3, area.height() / 1e3))

    def _start_overview(self) -> None:
        if rig := self._commit_plan():
            positions = self._positions

            def run_overview(microscope: Microscope, task: Task) -> None:
                frames = iter_overview_frames(microscope, rig.plan, positions, task.cancel)
                for index, pixels in enumerate(frames):
                    field = positions[index]
                    task.send_item(((field.x_um, field.y_um), make_thumbnail(pixels)))
                    task.report_progress("Imaging the overview", (index + 1) / len(positions))

            self._start_task(run_overview)

    def _start_scan(self) -> None:
        if rig := self._commit_plan():
            name, directory = (
                self.name.text().strip(),
                self._session.preferences.get_directory("captures"),
            )
            path = make_dated_path(directory, name or "slide")
            self._start_capture(path, partial(acquire, plan=rig.plan, name=name))

    def _commit_plan(self) -> Rig | None:
        """The area stops following the stage, which is about to move."""
        self.setFocus()  # commits a value that is still being edited
        if self._rig and (scan := self._rig.plan.scan):
            self.form.centre_um = scan.centre_um or self.form.centre_um
        return self._rig

    def _resume_scan(self, path: Path) -> None:
        def resume_capture() -> None:
            header = read_capture_header(path)
            self._set_field_rect(header.rig)
            self.map.show_fields([(field.x_um, field.y_um) for field in header.positions], None)
            self._start_capture(path, resume)

        try:
            if summarise_path(path)["complete"]:
                self._enqueue_job(path)
            else:
                self._session.connect_for_capture(path, resume_capture)
        except FpmError as error:
            self._session.report_error(error)

    def _start_capture(self, path: Path, work: Callable[..., object]) -> None:
        def run_capture(microscope: Microscope, task: Task) -> None:
            def send_field(event: FieldVisited) -> None:
                has_image = event.pixels is not None and not event.visit.skipped
                thumbnail = make_thumbnail(np.asarray(event.pixels)) if has_image else None
                if has_image or event.visit.skipped:
                    task.send_item((event.visit.stage_xy_um, thumbnail))

            events = create_emitter(task.report_progress).add_listener(FieldVisited, send_field)
            work(microscope, path, progress=events, cancel=task.cancel)
            if not summarise_path(path)["frames_stored"]:
                message = "Every field is empty. Choose another area, or clear “Skip empty fields”."
                raise StoreError(message, ErrorCode.NO_DETAIL)

        self._session.preferences.set_value(UNFINISHED_KEY, path)
        task = self._start_task(run_capture)
        task.succeeded.connect(lambda: self._enqueue_job(path))
        task.failed.connect(self._discard_empty_scan)

    def _discard_empty_scan(self, error: Exception) -> None:
        if isinstance(error, FpmError) and error.code is ErrorCode.NO_DETAIL:
            self._session.preferences.set_value(UNFINISHED_KEY, "")

    def _start_task(self, work: Callable[[Microscope, Task], None]) -> Task:
        self.task = task = self._session.create_device_task(Activity.SCANNING, work)
        task.item_sent.connect(self._show_field)
        task.progressed.connect(self.progress.update_progress)
        task.failed.connect(self._session.report_error)
        task.finished.connect(self._finish_task)
        self.progress.start_progress("Starting")
        self._refresh_controls()
        return task.start()

    def _finish_task(self) -> None:
        self.task = None
        self._refresh_controls()
        self.stage_controls.read_position()

    def _show_field(self, item: tuple[Point, Any]) -> None:
        centre, thumbnail = item
        if stage := self.stage_controls.stage:
            self.map.show_stage(stage.settings, centre)
        if thumbnail is None:
            self.map.mark_skipped(centre)
        else:
            self.map.add_thumbnail(centre, thumbnail)

    def _enqueue_job(self, path: Path) -> None:
        """A fixed output lets a repeated job skip the fields that are finished."""
        queue = self._session.queue
        queue.add_request(ReconstructionRequest(path, DEFAULT_METHOD), get_result_path(path))
        self._job = queue.jobs[-1]
        self.progress.start_progress("Waiting for the solver")
        self._refresh_controls()

    def _show_job_progress(self, stage: str, fraction: float) -> None:
        if self.task is None and self._session.queue.unfinished_jobs[:1] == [self._job]:
            self.progress.update_progress(stage, fraction)

    def _handle_job_completed(self, result: Path, viewed_path: Path) -> None:
        preferences = self._session.preferences
        if self._job and result == self._job.output:
            if preferences.get_text(UNFINISHED_KEY) == str(self._job.request.capture):
                preferences.set_value(UNFINISHED_KEY, "")
            self._refresh_controls()
            if self.isVisible() and self.task is None:
                self.open_requested.emit(viewed_path)

    def _cancel_work(self) -> None:
        if self.task:
            self.task.cancel.cancel()
        elif self._job:
            self._session.queue.cancel_job(self._job)

    def _refresh_controls(self) -> None:
        session, busy = self._session, self.task is not None or self._is_reconstructing
        self._inputs.setEnabled(self.task is None)
        self.map.area.setEnabled(self.task is None)
        for widget in (self.cancel, self.progress):
            widget.setVisible(busy)
        for button in (self.overview, self.start):
            button.setVisible(not busy)
            button.setEnabled(session.ready and self._rig is not None)
        path = Path(name := session.preferences.get_text(UNFINISHED_KEY))
        can_resume = name and not busy and detect_store_kind(path) == "capture"
        text = (
            f"{path.name} is unfinished. Resume it if the slide has not moved."
            if can_resume
            else ""
        )
        self.resume_notice.show_message(
            text, "warning", ("Resume", partial(self._resume_scan, path))
        )
