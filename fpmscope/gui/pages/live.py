"""The Live page: the camera stream with illumination, exposure and focus controls."""

import time
from collections import deque
from dataclasses import replace

from PyQt6.QtCore import Qt, QTimer, pyqtSignal
from PyQt6.QtGui import QHideEvent, QShowEvent

from fpmscope.errors import DeviceError
from fpmscope.gui.menus import Menu, MenuAction, MenuSections
from fpmscope.gui.pages.live_controls import CameraControls, LightControls, SimulationControls
from fpmscope.gui.pages.page import Page
from fpmscope.gui.pages.session_widgets import RoiDropdown
from fpmscope.gui.session import Session
from fpmscope.gui.tasks import Task
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.focus_meter import FocusMeter
from fpmscope.gui.widgets.image_view import ImageView
from fpmscope.gui.widgets.region_box import RegionBox
from fpmscope.rig.plan import RoiSettings
from fpmscope.viewmodels.live_view import LiveLoop, LiveMode, LiveSettings, LiveView
from fpmscope.viewmodels.output_paths import make_dated_path
from fpmscope.viewmodels.store_views import SIMULATED_NOTE, save_snapshot

NOT_CONNECTED_TEXT = "No microscope is connected.\nConnect one under Microscope."
DRAW_INTERVAL_MS = 15
STALE_AFTER_S = 1.0  # delay between a settings change and "Waiting for a frame…"


class LivePage(Page):
    """The stream runs, and LEDs are lit, only while this page is visible."""

    acquire_requested = pyqtSignal()

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.loop = LiveLoop(session.preview_worker)
        self.displayed: LiveView | None = None
        self._task: Task | None = None
        self.draw_times: deque[float] = deque(maxlen=20)
        self._changed_at = 0.0

        self.view = ImageView()
        self.box = RegionBox(self.view.canvas)
        self.light, self.camera = LightControls(session), CameraControls(session)
        self.simulation, self.meter = SimulationControls(session), FocusMeter()
        self.roi = RoiDropdown(session)
        self.draw_roi = ui.make_toggle("Draw", "Select a sensor region", self._toggle_roi_drawing)
        self.freeze_button = ui.make_toggle("Freeze", "Freeze, LEDs off (F5)", self._sync_stream)
        self.snapshot = ui.make_button("Snapshot", "Save as PNG and TIFF (F12)", self.save_snapshot)
        self.acquire_button = ui.make_button(
            "Acquire  →", "Open the Acquire page", self.acquire_requested.emit, "primary"
        )
        self._sidebar = ui.make_sidebar(
            self.light,
            self.camera,
            ui.make_form({"Region": ui.make_row(self.roi, self.draw_roi, stretch=(1,))}),
            ui.make_heading("Focus"),
            self.meter,
            self.simulation,
            footer=(ui.make_row(self.freeze_button, self.snapshot, self.acquire_button),),
        )
        self.setLayout(ui.make_row(self.view, self._sidebar, spacing=1))

        self._timer = QTimer(self)
        self._timer.setTimerType(Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._draw_latest_frame)
        self.light.changed.connect(self._send_settings)
        self.camera.changed.connect(self._send_settings)
        self.camera.saturation.toggled.connect(self.view.canvas.mark_saturation)
        self.simulation.sample.currentIndexChanged.connect(self.meter.reset)
        session.roi_changed.connect(self._send_settings)
        session.changed.connect(self._sync_stream)
        session.connected.connect(self._resume_stream)
        self._sync_stream()

    def list_menu_actions(self) -> MenuSections:
        def is_live() -> bool:
            return self._session.ready and self.isVisible()

        freeze = MenuAction("Free&ze the live view", self.freeze_button.toggle, "F5", is_live)
        snapshot = MenuAction("S&napshot", self.snapshot.click, "F12", is_live)
        return {Menu.MICROSCOPE: [freeze, snapshot]}

    def showEvent(self, event: QShowEvent | None) -> None:
        self._sync_stream()

    def hideEvent(self, event: QHideEvent | None) -> None:
        self.draw_roi.setChecked(False)
        self._sync_stream()

    def save_snapshot(self) -> None:
        if (displayed := self.displayed) is None:
            return
        session, limits = self._session, self.view.histogram.limits
        path = make_dated_path(session.preferences.get_directory("captures"), "snapshot", ".png")
        note = SIMULATED_NOTE if session.simulated else ""
        image = self.view.image or displayed.image  # with the selected colour map
        task = Task(self, lambda task: save_snapshot(image, limits, displayed.values, path, note))
        task.succeeded.connect(lambda: session.show_message(f"Saved {path} and a TIFF beside it."))
        task.failed.connect(session.report_error)
        task.finished.connect(self._sync_stream)
        self.snapshot.setEnabled(False)  # the next unique name depends on this file existing
        task.start()

    def _resume_stream(self) -> None:
        self.freeze_button.setChecked(False)

    def _sync_stream(self, *_: object) -> None:
        session = self._session
        should_run = session.ready and self.isVisible() and not self.freeze_button.isChecked()
        self._sidebar.setEnabled(session.ready)
        self.snapshot.setEnabled(self.displayed is not None)
        if not session.ready:
            self.displayed = self.loop.latest_view = None
            self.view.show_image(None)
        status = f"{session.activity}…" if session.activity else NOT_CONNECTED_TEXT
        self.view.canvas.set_placeholder("Waiting for a frame…" if session.ready else status)
        if should_run and self._task is None:
            self._send_settings()
            self._task = session.create_device_task(
                None, lambda microscope, task: self.loop.run(microscope, task.cancel)
            )
            self._task.failed.connect(self._handle_error)
            self._task.finished.connect(self._handle_finished)
            self._task.start()
            self._timer.start(DRAW_INTERVAL_MS)
        elif self._task is not None and not should_run:
            self._task.cancel.cancel()

    def _handle_error(self, error: Exception) -> None:
        hint = None
        if self._session.microscope and self.loop.settings.mode is LiveMode.DPC:
            self.light.mode.setValue(LiveMode.BRIGHT)
        elif self._session.microscope:
            self.freeze_button.setChecked(True)
            hint = ("Try again", self._resume_stream) if isinstance(error, DeviceError) else None
        self._session.report_error(error, hint)

    def _handle_finished(self) -> None:
        self._task = None
        self._timer.stop()
        self.light.show_lit_leds(())
        self._sync_stream()

    def _send_settings(self) -> None:
        roi = None if self.draw_roi.isChecked() else self._session.roi
        settings = LiveSettings(*self.light.value(), *self.camera.value(), roi)
        if replace(settings, exposure_ms=None) != replace(self.loop.settings, exposure_ms=None):
            self.meter.reset()
        self.loop.settings, self._changed_at = settings, time.monotonic()

    def _toggle_roi_drawing(self, drawing: bool) -> None:
        session = self._session
        self.draw_roi.setText("Crop" if drawing else "Draw")
        self.roi.setEnabled(not drawing)
        self.box.setVisible(drawing)
        if not drawing:
            session.set_roi(RoiSettings.from_region(self.box.value()))
        elif microscope := session.microscope:
            shape = microscope.camera.limits.sensor_shape
            self.box.set_bounds(shape, session.rig.pixel_um, min(shape) // 2)
            if session.roi:
                self.box.setValue(microscope.camera.roi)
            self._send_settings()

    def _draw_latest_frame(self) -> None:
        """Frames that arrived since the last call are skipped, except the latest."""
        latest, now = self.loop.latest_view, time.monotonic()
        if latest is None or latest is self.displayed:
            stale = latest is not None and latest.settings != self.loop.settings
            if stale and now - self._changed_at > STALE_AFTER_S:
                self.camera.status.setText("Waiting for a frame…")
            return
        if self.displayed is None:
            self.snapshot.setEnabled(True)
        self.displayed = latest
        self.draw_times.append(now)
        self.view.show_image(latest.image)
        self.light.show_lit_leds(latest.lit_leds)
        if latest.settings == self.loop.settings and latest.exposure_settled:
            self.meter.show_sharpness(latest.sharpness)
        span = now - self.draw_times[0]
        self.camera.show_view(latest, (len(self.draw_times) - 1) / span if span else 0)
