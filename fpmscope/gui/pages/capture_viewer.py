"""Displays a capture's raw frames, with the LEDs of each."""

from pathlib import Path

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtWidgets import QWidget

from fpmscope.data.capture import Capture
from fpmscope.files import get_store_name
from fpmscope.gui import theme
from fpmscope.gui.session import Session
from fpmscope.gui.tasks import LatestRequestRunner
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.image_view import ImageView
from fpmscope.gui.widgets.led_map import LedMap
from fpmscope.gui.widgets.notice import Notice
from fpmscope.rendering.images import get_main_colour_index
from fpmscope.rig import Led
from fpmscope.store.capture_store import open_capture
from fpmscope.viewmodels import store_views
from fpmscope.viewmodels.display_image import DisplayImage


class CaptureViewer(QWidget):
    reconstruct_requested = pyqtSignal()
    resume_requested = pyqtSignal(Path)
    export_requested = pyqtSignal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.capture: Capture | None = None
        self.path = Path()
        self.view = ImageView("Reading…")
        self.title = ui.make_label(role="subtitle", wrap=True)
        self.summary, self.frame_info = ui.make_note(), ui.make_note()
        self.notes = ui.make_label(wrap=True)
        self.resume_notice = Notice(stacked=True)
        self.map = LedMap(200, "Click to show its next frame.")
        self.colour = ui.Dropdown("The colour of the light")
        self.frame = ui.Slider(1, 1, "The frame's number (Page Up and Page Down step through them)")
        self.time = ui.Slider(1, 1, "The time point")
        self._time_row = ui.make_group(ui.make_form({"Time point": self.time}))
        self.stage_position = ui.Slider(1, 1, "The stage position")
        self._position_row = ui.make_group(ui.make_form({"Position": self.stage_position}))
        self.saturation = ui.make_check_box("Mark saturation", "Show saturated pixels in red", True)
        self.saturation.toggled.connect(self.view.canvas.mark_saturation)
        tip, action = "Reconstruct this capture (F7)", self.reconstruct_requested.emit
        self.reconstruct = ui.make_button("Reconstruct", tip, action, "primary")
        self.export = ui.make_button("Export…", "Export the capture", self.export_requested.emit)
        header = self.title, self.summary, self.notes, self.resume_notice
        form = ui.make_form({"Colour": self.colour, "Frame": self.frame})
        selection = self.map, form, self._time_row, self._position_row
        frames = ui.make_heading("Frames"), *selection, self.frame_info, self.saturation
        buttons = ui.make_row(self.export, self.reconstruct)
        side = ui.make_sidebar(*header, *frames, footer=(buttons,))
        self.setLayout(ui.make_row(self.view, side, spacing=1))
        self.loader = LatestRequestRunner(self, self._show_frame, session.report_error)
        self.map.clicked.connect(self._select_led)
        self.colour.currentIndexChanged.connect(self._request_frame)
        for slider in (self.frame, self.time, self.stage_position):
            slider.changed.connect(self._request_frame)

    @property
    def time_point(self) -> int:
        return self.time.value() - 1

    @property
    def position(self) -> int:
        return self.stage_position.value() - 1

    @property
    def warning_text(self) -> str:
        return store_views.SIMULATED_NOTE if self.capture and self.capture.simulated else ""

    def show_capture(self, capture: Capture, path: Path) -> None:
        self.clear()
        self.title.setText(capture.name or get_store_name(path))
        ui.set_plain_tooltip(self.title, f"Stored in {path}")
        self.notes.setText(capture.notes[:2000])
        self.notes.setVisible(bool(capture.notes))
        colour = get_main_colour_index(capture.colours)
        colour = colour if capture.stacks[colour].stored.any() else 0
        self.colour.set_options({name.title(): i for i, name in enumerate(capture.colours)}, colour)
        self.frame.setRange(1, max(len(stack.stored) for stack in capture.stacks))
        self.frame.setValue(store_views.find_axial_frame(capture.stacks[colour]) + 1)
        self.time.setRange(1, capture.time_points)
        self.time.setValue(1)
        self._time_row.setVisible(capture.time_points > 1)
        self.stage_position.setRange(1, capture.position_count)
        self.stage_position.setValue(1)
        self._position_row.setVisible(capture.position_count > 1)
        self.map.set_board(capture.rig.board)
        self.capture, self.path = capture, path
        self._request_frame()

    def clear(self) -> None:
        self.capture = None
        self.loader.discard_requests()
        self.view.show_image(None)

    def step_frame(self, offset: int) -> None:
        self.frame.setValue(self.frame.value() + offset)

    def _select_led(self, led: Led) -> None:
        """Show the next frame that `led` lights, wrapping around."""
        if self.capture:
            frames = store_views.find_led_frames(self.capture.stacks[self.colour.value()], led)
            if later := [index for index in frames if index >= self.frame.value()] or frames:
                self.frame.setValue(later[0] + 1)

    def _request_frame(self) -> None:
        if (opened := self.capture) is None:
            return
        colour, field, path = self.colour.value(), (self.time_point, self.position), self.path
        index = min(self.frame.value(), len(opened.stacks[colour].stored)) - 1

        def load_frame() -> tuple[Capture, int, int, DisplayImage]:
            is_open = field == (opened.time, opened.position)
            capture = opened if is_open else open_capture(path, *field)
            return capture, colour, index, store_views.load_frame_image(capture, colour, index)

        self.loader.submit_request(load_frame)

    def _show_frame(self, loaded: tuple[Capture, int, int, DisplayImage]) -> None:
        capture, colour, index, image = loaded
        self.capture, stack = capture, capture.stacks[colour]
        self.view.show_image(image)
        self.summary.setText(store_views.describe_capture(capture))
        self.frame_info.setText(store_views.describe_frame(capture, colour, index))
        self.map.setVisible(stack.leds is not None)
        stored, planned, current = (
            store_views.list_lit_leds(stack, frames)
            for frames in (stack.stored, slice(None), index)
        )
        self.map.show_leds(dict.fromkeys(stored, theme.LED_COLOURS[stack.colour]), planned, current)
        text = "Frames are missing. Resume if the sample has not moved."
        hint = "Resume", lambda: self.resume_requested.emit(self.path)
        self.resume_notice.show_message(
            "" if capture.complete or capture.skipped else text, "warning", hint
        )
