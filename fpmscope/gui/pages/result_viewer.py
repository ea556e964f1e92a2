"""Displays a result's images and report, alone or compared with another."""

import math
from functools import partial
from pathlib import Path

import pyqtgraph as pg
from PyQt6.QtCore import QPointF, QTimer, pyqtSignal
from PyQt6.QtGui import QPainterPath
from PyQt6.QtWidgets import QGraphicsPathItem, QWidget

from fpmscope.data.result import Result
from fpmscope.files import get_store_name
from fpmscope.formats.writers.job import format_warnings
from fpmscope.gui.pages.comparison_controls import ComparisonControls
from fpmscope.gui.session import Session
from fpmscope.gui.tasks import LatestRequestRunner
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.field_selector import FieldSelector
from fpmscope.gui.widgets.image_view import ImageView
from fpmscope.gui.widgets.report_view import ReportView
from fpmscope.rendering.images import get_main_colour_index
from fpmscope.rendering.regions import Bounds, Viewport
from fpmscope.viewmodels import result_images
from fpmscope.viewmodels.display_image import DisplayImage
from fpmscope.viewmodels.result_images import (
    DisplayOptions,
    ImageSource,
    LoadedImages,
    OpenedResult,
    ResultImageLoader,
)
from fpmscope.viewmodels.store_views import ImageKind

KIND_TOOLTIPS = {
    ImageKind.COLOUR: "The composite of all colours",
    ImageKind.AMPLITUDE: "Amplitude transmittance: about 1 where the slide is clear",
    ImageKind.PHASE: "Phase delay, in radians",
    ImageKind.DEPTH: "The depth of best focus in µm, positive towards the objective",
    ImageKind.TRUST: "Where the model predicts the frames. Do not rely on regions below 0.5.",
    ImageKind.SPECTRUM: "The Fourier spectrum, with the aperture of each LED",
    ImageKind.PUPIL: "The phase of the objective's pupil, in radians",
}
REFOCUS_RANGE_UM = 100
VIEWPORT_INTERVAL_MS = 80
VIEWPORT_MARGIN = 0.15  # of the visible size, loaded ahead of a pan
MAX_PROFILE_PIXELS = 25_000_000  # a full frame's result


class ResultViewer(QWidget):
    open_requested = pyqtSignal(Path)

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.opened: OpenedResult | None = None
        self.path = Path()
        self._images = ResultImageLoader(session.preview_worker)
        self._loaded: LoadedImages | None = None
        self._last_request: object = None
        self.loader = LatestRequestRunner(self, self._show_images, self._handle_load_error)
        self.view = ImageView("Reading…")
        self.field = FieldSelector(lambda: self.loader.busy)
        self.time = self.field.time_slider
        self.comparison = ComparisonControls(session, lambda: self.loader.busy)
        self._aperture_item = QGraphicsPathItem()
        self._aperture_item.setPen(pg.mkPen(255, 255, 255, 45))
        self.view.canvas.view_box.addItem(self._aperture_item, ignoreBounds=True)
        self._field_bar = ui.make_group(self.field, margin=5, role="bar")
        bars = self._build_toolbar(), self.comparison, self.view, self._field_bar
        main = ui.make_column(*bars, spacing=0, stretch=(0, 0, 1))
        self.setLayout(ui.make_row(main, self._build_sidebar(), spacing=1))

        self._viewport_timer = timer = QTimer(self)
        timer.setSingleShot(True)
        timer.setInterval(VIEWPORT_INTERVAL_MS)
        timer.timeout.connect(self._request_image)
        self.view.canvas.zoomed.connect(lambda: None if timer.isActive() else timer.start())
        for selector in (self.kind, self.refocus, self.field, self.comparison):
            selector.changed.connect(self._request_image)
        self.colour.currentIndexChanged.connect(self._request_image)
        self.view.profile.toggled.connect(self._request_image)
        self.comparison.arrangement.changed.connect(self._show_arrangement)
        self.apertures.toggled.connect(self._show_apertures)
        self.loader.busy_changed.connect(self._show_busy)

    def _build_toolbar(self) -> QWidget:
        self.kind = ui.ButtonSelector(KIND_TOOLTIPS, "flat")
        self.colour = ui.Dropdown("The colour whose image and metrics are shown")
        self.colour.setFixedWidth(80)
        self.apertures = ui.make_check_box("Apertures", "Outline each LED's passband", True)
        self._busy_label = ui.make_label(role="muted")
        options = self.apertures, self.comparison.dropdown, self.colour
        tools = ui.make_row(self.kind, self._busy_label, None, *options)
        return ui.make_group(tools, margin=5, role="bar")

    def _build_sidebar(self) -> QWidget:
        self.title, self.report = ui.make_label(role="subtitle", wrap=True), ReportView()
        self.refocus = ui.Slider(-REFOCUS_RANGE_UM, REFOCUS_RANGE_UM, "Digital refocus", "µm")
        self.frames = ui.make_button("Raw frames", "Open the source capture", self._open_source)
        self.measure = ui.make_button("Measure cells", "Segment, weigh and track the cells")
        self.methods = ui.make_button("Methods…", "A paragraph with the parameters, for a paper")
        self.figure = ui.make_button("Figure…", "This view, for a paper (Ctrl+Shift+E)")
        self.export = ui.make_button("Export…", "For Fiji, QuPath or a report", role="primary")
        footer = (
            ui.make_form({"Refocus": self.refocus}),
            ui.make_row(self.frames, self.measure),
            ui.make_row(self.methods, self.figure, self.export),
        )
        return ui.make_sidebar(self.title, self.report, footer=footer)

    @property
    def display_mode(self) -> DisplayOptions | None:
        """The options of the displayed image."""
        return self._loaded.options if self._loaded else None

    @property
    def result(self) -> Result | None:
        return self._loaded.results[0] if self._loaded else None

    @property
    def time_point(self) -> int:
        return self.field.time

    @property
    def position(self) -> int:
        return self.field.position

    @property
    def simulated(self) -> bool:
        first = (self.opened.result,) if self.opened else ()
        results = self._loaded.results if self._loaded else first
        return any(result.report.simulated for result in results)

    @property
    def warning_text(self) -> str:
        return format_warnings(list(self._loaded.results)) if self._loaded else ""

    def show_result(self, opened: OpenedResult) -> None:
        self.clear()
        result, self.path = opened.result, opened.path
        self.title.setText(get_store_name(opened.path))
        ui.set_plain_tooltip(self.title, f"Stored in {opened.path}")
        for kind, button in self.kind.buttons.items():
            button.setVisible(kind in result_images.list_kinds(result))
        self.kind.setValue(opened.default_kind)
        colours = {name.title(): index for index, name in enumerate(result.colours)}
        self.colour.set_options(colours, get_main_colour_index(result.colours))
        self.colour.setVisible(len(colours) > 1)
        self.frames.setEnabled(opened.capture_path is not None)
        self.field.set_fields(opened.times)
        self._field_bar.setVisible(self.field.has_choice)
        self.comparison.set_result(opened, self.field.has_choice)
        self.refocus.setValue(0)
        self._show_report(result, self.colour.value())
        self.opened = opened
        self._request_image()

    def clear(self) -> None:
        self.opened = self._loaded = self._last_request = None
        self._images = ResultImageLoader(self._session.preview_worker)
        self.loader.discard_requests()
        self.view.canvas.set_placeholder("Reading…")
        self.view.show_image(None)
        self._aperture_item.hide()

    def stop_playback(self) -> None:
        for selector in (self.field, self.comparison.field):
            selector.play.setChecked(False)

    def load_figure_images(self, viewport: Viewport) -> list[DisplayImage]:
        """The displayed images from left to right, in the detail of `viewport`. Blocks."""
        assert self._loaded
        *_, image, comparison = self._images.load_images(self._loaded.options, viewport)
        return [comparison, image] if comparison else [image]

    def _request_image(self) -> None:
        if self.opened is None:
            return
        kind = self.kind.value()
        is_field = kind.layer in ("amplitude", "phase")
        self.refocus.setEnabled(is_field)
        self.apertures.setVisible(kind is ImageKind.SPECTRUM)
        distance_um, region, viewport = self.refocus.value() * is_field, None, self._get_viewport()
        if distance_um:
            centre = self.view.canvas.view_box.viewRect().center()
            centre_um = (centre.y(), centre.x()) if viewport else None
            region = result_images.choose_refocus_region(self.opened.result, centre_um)
        source = ImageSource(self.path, self.time_point, self.position)
        other = self.comparison.get_source(source, is_field)
        options = DisplayOptions(source, kind, self.colour.value(), other, distance_um, region)
        if other is None and max(self.opened.result.shape) <= result_images.OVERVIEW_SIDE_PX:
            viewport = None  # the overview is the whole image
        if (options, viewport) != self._last_request:
            self._last_request = options, viewport
            self.loader.submit_request(partial(self._images.load_images, options, viewport))

    def _get_viewport(self) -> Viewport | None:
        canvas = self.view.canvas
        if not (canvas.image and canvas.image.is_spatial):
            return None
        visible = canvas.visible_bounds
        y, x = VIEWPORT_MARGIN * visible.height, VIEWPORT_MARGIN * visible.width
        bounds = Bounds(visible.top - y, visible.left - x, visible[2] + 2 * y, visible[3] + 2 * x)
        pixel_size = math.sqrt(2) * canvas.screen_pixel_size  # selects the nearest level
        if self.view.profile.isChecked():  # measurements need the finest level that fits
            *_, height, width = bounds.clip_to_bounds(canvas.image.bounds)
            pixel_size = min(pixel_size, 2 * math.sqrt(height * width / MAX_PROFILE_PIXELS))
        return Viewport(bounds, pixel_size)

    def _show_images(self, loaded: LoadedImages) -> None:
        previous, canvas = self.view.image, self.view.canvas
        options, (result, *others), image, comparison = loaded
        is_new = options != self.display_mode
        self._loaded = loaded
        # Only a region of a large image is refocused: fit it, unless the view is zoomed further in.
        zoomed_in = canvas.view_box.viewRect().height() <= 1.05 * image.size[0]
        same_plane = previous is not None and previous.is_spatial and image.is_spatial
        canvas.preserve_view = same_plane and (zoomed_in or not options.refocus_um or not is_new)
        self.view.show_image(image, comparison)
        if is_new and self.opened:
            elapsed_s = result_images.compute_elapsed_s(result, self.opened.result)
            self.field.show_loaded_field(result.time, result.position, elapsed_s)
            self.comparison.show_loaded_result(*others)
            self._show_report(result, options.colour)
            self._show_apertures()

    def _handle_load_error(self, error: Exception) -> None:
        """No image or verdict remains that the controls do not name."""
        self._loaded = None
        self.stop_playback()
        self.view.canvas.set_placeholder("This image cannot be shown.")
        self.view.show_image(None)
        self.report.hide()
        self.comparison.show_loaded_result()
        self._session.report_error(error)

    def _show_report(self, result: Result, colour: int) -> None:
        height, width = result.shape
        size_text = f"{width} × {height} px of {result.pixel_um:.3g} µm"
        self.report.show_report(result.report, colour, size_text)
        self.report.show()

    def _show_busy(self, busy: bool) -> None:
        self._busy_label.setText("Working…" * (busy and not self.field.play.isChecked()))

    def _show_arrangement(self) -> None:
        self.view.set_side_by_side(self.comparison.is_side_by_side)

    def _show_apertures(self) -> None:
        result, mode = self.result, self.display_mode
        visible = mode is not None and mode.kind is ImageKind.SPECTRUM
        self._aperture_item.setVisible(visible and self.apertures.isChecked())
        if visible and result and mode:
            entry, path = result.report.colours[mode.colour], QPainterPath()
            for (y, x), residual in zip(entry.illumination_na, entry.led_residual, strict=True):
                if residual is not None:
                    path.addEllipse(QPointF(-x, -y), entry.na, entry.na)
            self._aperture_item.setPath(path)

    def _open_source(self) -> None:
        if self.opened and self.opened.capture_path:
            self.open_requested.emit(self.opened.capture_path)
