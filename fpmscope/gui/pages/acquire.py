"""The Acquire page: sample metadata, the plan and the running capture."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtWidgets import QFileDialog, QLineEdit, QPlainTextEdit
from rich.filesize import decimal

from fpmscope.acquisition.estimate import estimate_capture
from fpmscope.acquisition.illumination import plan_patterns
from fpmscope.acquisition.microscope import Microscope
from fpmscope.acquisition.pause import Pause
from fpmscope.acquisition.run import acquire, resume
from fpmscope.errors import FpmError
from fpmscope.gui.pages.capture_monitor import CaptureMonitor
from fpmscope.gui.pages.page import Page
from fpmscope.gui.pages.plan_form import PlanForm
from fpmscope.gui.session import Activity, Session
from fpmscope.gui.tasks import Task
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.notice import Notice
from fpmscope.gui.widgets.progress import format_duration
from fpmscope.rendering.images import get_main_colour_index
from fpmscope.rig import Rig
from fpmscope.rig.design import require_feasible_design
from fpmscope.store.capture_format import read_capture_header
from fpmscope.store.metadata import detect_store_kind
from fpmscope.viewmodels.capture_preview import CaptureTracker
from fpmscope.viewmodels.output_paths import make_dated_path

log = logging.getLogger(__name__)


class AcquirePage(Page):
    captured = pyqtSignal(Path)
    progressed = pyqtSignal(str, float)

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._preferences = session.preferences
        self.task: Task | None = None
        self._planned_rig: Rig | None = None  # None while the form's plan is invalid
        self._pause = Pause()
        self.monitor, self.plan = CaptureMonitor(session), PlanForm(session)
        self.name, self.notes = QLineEdit(), QPlainTextEdit()
        self.name.setPlaceholderText("sample")
        self.name.setToolTip("Part of the file's name, after the date and time")
        self.notes.setToolTip("Stored in the capture")
        self.notes.setFixedHeight(46)
        self.notes.setTabChangesFocus(True)
        self.directory_button = ui.make_button("", "", self._choose_directory, "path")
        sample = {"Name": self.name, "Notes": self.notes, "Save in": self.directory_button}
        self._form = ui.make_group(ui.make_heading("Sample"), ui.make_form(sample), self.plan)

        self.resume_notice = Notice(closable=True, stacked=True)
        self.estimate = ui.make_label(wrap=True)
        self.auto_reconstruct = ui.make_check_box(
            "Reconstruct after each capture",
            "Queue a reconstruction as soon as a capture is complete",
            self._preferences.get_flag("then_reconstruct", True),
        )
        self.start = ui.make_button("", "Start a capture (F6)", self.start_capture, "primary")
        self.pause = ui.make_toggle("Pause", "Pause with the LEDs off", self._set_paused)
        self.cancel = ui.make_button("Cancel", "Stop; stored frames are kept", self._cancel_capture)
        self._run_controls = ui.make_group(ui.make_row(self.pause, self.cancel))
        summary = self.resume_notice, self.estimate, self.auto_reconstruct
        sidebar = ui.make_sidebar(self._form, footer=(*summary, self.start, self._run_controls))
        self.setLayout(ui.make_row(self.monitor, sidebar, spacing=1))

        store_preference = self._preferences.set_value
        self.auto_reconstruct.toggled.connect(lambda on: store_preference("then_reconstruct", on))
        self.resume_notice.dismissed.connect(lambda: store_preference("unfinished", ""))
        self.plan.changed.connect(self._show_plan)
        session.changed.connect(self._refresh_controls)
        self._show_directory()
        self._show_plan()
        self._show_resume_notice()

    def get_close_warning(self) -> str:
        return "A capture is running. It will stop, and can be resumed." if self.task else ""

    def start_capture(self) -> None:
        self.setFocus()  # commits a value that is still being edited
        if self.start.isEnabled() and (rig := self._planned_rig):
            name, notes = self.name.text().strip(), self.notes.toPlainText()
            path = make_dated_path(self._preferences.get_directory("captures"), name)
            self._start_task(path, rig, partial(acquire, plan=rig.plan, name=name, notes=notes))

    def resume_capture(self, path: Path) -> None:
        """Resume a capture, first connecting to its microscope if necessary."""
        try:
            rig = read_capture_header(path).rig
            self._session.connect_for_capture(path, lambda: self._start_task(path, rig, resume))
        except FpmError as error:
            self._session.report_error(error)

    def _start_task(self, path: Path, rig: Rig, work: Callable[..., object]) -> None:
        tracker, self._pause = CaptureTracker(path), Pause()
        self._preferences.set_value("unfinished", path)  # persists after a crash
        self.resume_notice.hide()

        def run_capture(microscope: Microscope, task: Task) -> None:
            hooks = {"progress": task.report_progress, "cancel": task.cancel, "pause": self._pause}
            if work is resume:
                tracker.load_stored_frames()
            work(microscope, path, on_frame=tracker.on_frame, **hooks)

        log.info("Capturing %s", path)
        self.task = task = self._session.create_device_task(Activity.CAPTURING, run_capture)
        task.progressed.connect(self.monitor.progress.update_progress)
        task.progressed.connect(self.progressed)
        task.succeeded.connect(lambda: self._handle_success(path))
        task.cancelled.connect(lambda: self._finish_capture("Cancelled"))
        task.failed.connect(lambda: self._finish_capture("Stopped"))
        task.failed.connect(self._session.report_error)
        self.monitor.start_monitoring(tracker, rig)
        task.start()
        self._refresh_controls()

    def _handle_success(self, path: Path) -> None:
        self._preferences.set_value("unfinished", "")
        self._finish_capture("Complete")
        self.captured.emit(path)

    def _finish_capture(self, status: str) -> None:
        log.info("Capture: %s", status.lower())
        self.task = None
        self.pause.setChecked(False)
        self.monitor.stop_monitoring(status)
        self._refresh_controls()
        self._show_resume_notice()

    def _show_resume_notice(self) -> None:
        name = self._preferences.get_text("unfinished")
        if name and detect_store_kind(path := Path(name)) == "capture":
            hint = "Resume", lambda: self.resume_capture(path)
            text = f"{path.name} is incomplete. Resume it if the sample has not moved."
            self.resume_notice.show_message(text, "warning", hint)

    def _set_paused(self, paused: bool) -> None:
        self.pause.setText("Continue" if paused else "Pause")
        self._pause.paused = paused
        self.monitor.progress.reset_rate()

    def _cancel_capture(self) -> None:
        if self.task:
            self.task.cancel.cancel()

    def _choose_directory(self) -> None:
        current = self._preferences.get_browse_directory("captures")
        if name := QFileDialog.getExistingDirectory(self, "Where to save captures", current):
            self._preferences.set_value("captures", name)
            self._show_directory()

    def _show_directory(self) -> None:
        directory = self._preferences.get_directory("captures")
        self.directory_button.setText(ui.escape_mnemonics(directory.name or str(directory)))
        ui.set_plain_tooltip(self.directory_button, f"{directory}\nClick to change")

    def _show_plan(self) -> None:
        """Display the plan's estimate, or its error."""
        try:
            rig = self._session.rig.changed(plan=self.plan.value())
            self.plan.show_durations(rig)
            colour = rig.plan.colours[get_main_colour_index(rig.plan.colours)]
            leds = {led for pattern in plan_patterns(rig) for led in pattern}
            xyz_mm = [rig.board.get_position_mm(led, colour) for led in leds]
            metrics = require_feasible_design(rig, colour, xyz_mm)
        except FpmError as error:
            self._planned_rig = None
            self.estimate.setText(str(error))
        else:
            self._planned_rig, cost = rig, estimate_capture(rig, bool(self._session.simulation))
            self.estimate.setText(
                f"{cost.frame_count} frames, resolving {metrics.resolution_um:.2f} µm\n"
                f"About {format_duration(cost.duration_s)}, and up to {decimal(cost.size_bytes)}"
            )
            if self.task is None:
                self.monitor.show_plan(rig)
        ui.restyle_widget(self.estimate, role="" if self._planned_rig else "bad")
        self._refresh_controls()

    def _refresh_controls(self) -> None:
        session, running = self._session, self.task is not None
        self._form.setEnabled(not running)
        self._run_controls.setVisible(running)
        self.start.setVisible(not running)
        self.start.setEnabled(session.ready and self._planned_rig is not None)
        self.start.setText("Acquire" if session.microscope else "Connect a microscope first")
