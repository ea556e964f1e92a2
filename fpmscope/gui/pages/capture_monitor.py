"""Displays a running capture: the latest frame, the acquired LEDs and a preview."""

from PyQt6.QtCore import QSignalBlocker, QTimer
from PyQt6.QtWidgets import QWidget

from fpmscope.acquisition.illumination import Pattern, plan_patterns
from fpmscope.data.events import FrameStored
from fpmscope.gui import theme
from fpmscope.gui.session import Session
from fpmscope.gui.tasks import LatestRequestRunner
from fpmscope.gui.widgets.canvas import Canvas
from fpmscope.gui.widgets.controls import (
    Slider,
    make_column,
    make_form,
    make_group,
    make_note,
    make_row,
)
from fpmscope.gui.widgets.led_map import LedMap
from fpmscope.gui.widgets.progress import ProgressView
from fpmscope.gui.widgets.region_box import RegionBox
from fpmscope.rig import Led, Rig
from fpmscope.viewmodels import jobs
from fpmscope.viewmodels.capture_preview import CaptureTracker
from fpmscope.viewmodels.display_image import DisplayImage
from fpmscope.viewmodels.live_view import LiveView

DRAW_INTERVAL_MS = 100
PREVIEW_INTERVAL_MS = 400  # idle time between previews, to leave the CPU to the capture
PREVIEW_SIDE_PX = 160
MIN_PREVIEW_FRAMES = 5  # fewer add nothing to a single raw frame
PREVIEW_PLACEHOLDER = "The yellow square is reconstructed here.\nDrag it to any region."


class CaptureMonitor(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.frame = Canvas("Frames appear here as they are acquired.")
        self.preview = Canvas(PREVIEW_PLACEHOLDER)
        self.box = RegionBox(self.frame, resizable=False)
        self.map, self.progress = LedMap(160), ProgressView()
        self.progress.finish_progress("Larger dots are the planned LEDs, lit from the centre out")
        self.detail = make_note()
        self.pattern = Slider(1, 1, "Show the LEDs that will light this frame")
        self.pattern.changed.connect(self._show_pattern)
        self._pattern_row = make_group(make_form({"Pattern": self.pattern}))
        self._pattern_row.setMaximumWidth(420)
        status = make_column(None, self.progress, self.detail, self._pattern_row, None)
        strip = make_row(self.map, status, spacing=20, stretch=(0, 1))
        images = make_row(self.frame, self.preview, spacing=2)
        bar = make_group(strip, margin=14, role="bar")
        self.setLayout(make_column(images, bar, spacing=0, stretch=(1,)))

        self._rig = session.rig
        self._patterns: list[Pattern] = []
        self._planned_leds: list[Led] = []
        self._tracker: CaptureTracker | None = None
        self._drawn_frame: FrameStored | None = None
        self._preview_key: object = None
        self.preview_runner = LatestRequestRunner(self, self.preview.show_image, self._show_error)
        self.preview_runner.busy_changed.connect(self._restart_preview_timer)
        self._draw_timer, self._preview_timer = QTimer(self), QTimer(self)
        self._draw_timer.timeout.connect(self._draw_latest_frame)
        self._preview_timer.timeout.connect(self._request_preview)

    def show_plan(self, rig: Rig) -> None:
        self._rig, self._patterns = rig, plan_patterns(rig)
        self._planned_leds = [led for pattern in self._patterns for led in pattern]
        self.map.set_board(rig.board)
        with QSignalBlocker(self.pattern):
            self.pattern.setRange(1, len(self._patterns))
            self.pattern.setValue(len(self._patterns) * 3 // 4)  # the first frames have one LED
        self._show_pattern()

    def _show_pattern(self) -> None:
        """Before a capture, the LEDs of the selected frame."""
        pattern = self._patterns[self.pattern.value() - 1]
        is_multiplexed = len(self._patterns[-1]) > 1
        lit = dict.fromkeys(pattern, theme.LED_COLOURS[self._rig.plan.colours[0]])
        self.map.show_leds(lit if is_multiplexed else {}, self._planned_leds)
        self._pattern_row.setVisible(is_multiplexed and self._tracker is None)

    def show_live(self, view: LiveView | None) -> None:
        """Show the last live frame, so that the preview region can be set before a capture."""
        if view and view.settings.roi == self._session.roi:
            pixel_um = self._session.rig.pixel_um
            self._show_frame(DisplayImage(view.frame.pixels, pixel_um, name="Last live frame"))

    def _show_frame(self, image: DisplayImage) -> None:
        self.frame.show_image(image)
        self.box.set_bounds(image.data.shape[:2], image.pixel_size, PREVIEW_SIDE_PX)
        self.box.setVisible(True)

    def start_monitoring(self, tracker: CaptureTracker, rig: Rig) -> None:
        self._tracker = tracker
        self.show_plan(rig)
        self.map.show_leds({}, self._planned_leds)
        self.preview.show_image(None)
        self.preview.set_placeholder(PREVIEW_PLACEHOLDER)
        self.detail.setText(str(tracker.path))
        self.progress.start_progress("Starting")
        self._draw_timer.start(DRAW_INTERVAL_MS)
        self._preview_timer.start(PREVIEW_INTERVAL_MS)

    def stop_monitoring(self, status: str) -> None:
        self._draw_latest_frame()
        self._draw_timer.stop()
        self._preview_timer.stop()
        self._tracker = None
        self.map.show_leds(self.map.lit, self._planned_leds)
        self._pattern_row.setVisible(len(self._patterns[-1]) > 1)
        self.progress.finish_progress(status)

    def _draw_latest_frame(self) -> None:
        tracker = self._tracker
        if not tracker or (frame := tracker.latest_frame) is None or frame is self._drawn_frame:
            return
        self._drawn_frame, acquired = frame, tracker.get_stored_leds(frame)
        board, led_count = self._rig.board, len(frame.leds)
        source = f"LED {board.format_address(frame.led)}" if frame.led else f"{led_count} LEDs"
        name = f"{source}: {frame.exposure_ms:.3g} ms"
        self._show_frame(DisplayImage(frame.pixels, self._rig.pixel_um, name=name))
        lit = dict.fromkeys(acquired, theme.LED_COLOURS[frame.colour])
        self.map.show_leds(lit, self._planned_leds, frame.leds)
        time_count = self._rig.plan.time_points
        time_text = f", time point {frame.time + 1} of {time_count}" if time_count > 1 else ""
        count = f"{tracker.count_stored_frames(frame)} of {len(self._patterns)}"
        self.detail.setText(f"{count} {frame.colour} frames{time_text}\n{tracker.path}")

    def _request_preview(self) -> None:
        tracker, region, runner = self._tracker, self.box.value(), self.preview_runner
        frame, worker = self._drawn_frame, self._session.preview_worker
        if tracker and frame and self.isVisible() and not runner.busy:
            count = tracker.count_stored_frames(frame)
            arguments = tracker.path, frame.time, frame.colour, region, frame.position
            min_count = min(MIN_PREVIEW_FRAMES, len(self._patterns))
            if (arguments, count) != self._preview_key and count >= min_count:
                self._preview_key = arguments, count
                runner.submit_request(lambda: worker.call(jobs.compute_preview_image, *arguments))

    def _restart_preview_timer(self) -> None:
        if self._tracker:
            self._preview_timer.start()

    def _show_error(self, error: Exception) -> None:
        if self.preview.image is None:
            self.preview.set_placeholder(f"No preview yet; the capture continues.\n{error}")
