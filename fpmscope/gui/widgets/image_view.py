"""A canvas with its tools: contrast, zoom, pixel readout and a line profile."""

from dataclasses import replace

import numpy as np
import pyqtgraph as pg
from PyQt6.QtCore import QSignalBlocker
from PyQt6.QtWidgets import QSizePolicy, QWidget

from fpmscope.gui import theme
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.canvas import Canvas, LinkedCanvas
from fpmscope.gui.widgets.histogram import Histogram, format_value
from fpmscope.gui.widgets.plot import ThemedPlot
from fpmscope.rendering.images import merge_ranges
from fpmscope.viewmodels.display_image import DisplayImage

COLORMAPS = ("gray", "viridis", "cividis", "magma", "inferno", "plasma", "turbo")


class ImageView(QWidget):
    def __init__(self, placeholder: str = "") -> None:
        super().__init__()
        self.canvas = Canvas(placeholder)
        self.side_canvas = LinkedCanvas(self.canvas)
        self.side_canvas.hide()
        self.histogram = Histogram()
        self.colormap = ui.Dropdown("The colour map", {name: name for name in COLORMAPS})
        self.colormap.setFixedWidth(84)
        self.histogram.setMaximumWidth(340)
        self.readout = ui.make_label(role="muted")
        self.readout.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.auto = ui.make_toggle("Auto", "Automatic contrast", self._set_auto_contrast, "flat")
        self.profile = ui.make_toggle("Profile", "Plot a line profile", self._show_profile, "flat")
        self.fit = ui.make_button("Fit", "Fit to view (double-click)", self.canvas.fit_view, "flat")
        self.zoom = ui.make_button("", "Zoom to 100%", self.canvas.show_actual_size, "flat")
        self.zoom.setFixedWidth(58)
        contrast = self.histogram, self.auto, self.colormap
        tools = *contrast, self.readout, self.profile, self.fit, self.zoom
        self._tools = ui.make_group(ui.make_row(*tools, stretch=(1, 0, 0, 1)), margin=5, role="bar")
        self._tools.setEnabled(False)
        canvases = ui.make_row(self.side_canvas, self.canvas, spacing=2, stretch=(1, 1))
        self._layout = ui.make_column(canvases, self._tools, spacing=0, stretch=(1,))
        self.setLayout(self._layout)

        self.line: pg.LineSegmentROI | None = None
        self.plot: ThemedPlot | None = None
        self.is_side_by_side = False
        self._pointer: tuple[float, float, bool] | None = None  # y, x, and over the side canvas
        self._source: DisplayImage | None = None  # with its own colour map
        self._comparison: DisplayImage | None = None
        self.auto.setChecked(True)
        self.histogram.dragged.connect(self._set_limits)
        self.colormap.currentIndexChanged.connect(self._refresh_image)
        self.canvas.hovered.connect(lambda y, x: self._handle_hover(y, x, False))
        self.side_canvas.hovered.connect(lambda y, x: self._handle_hover(y, x, True))
        self.canvas.zoomed.connect(self._show_zoom)

    @property
    def image(self) -> DisplayImage | None:
        return self.canvas.image

    def show_image(
        self, image: DisplayImage | None, comparison: DisplayImage | None = None
    ) -> None:
        """`comparison` is to the left. Manual contrast lasts until the image kind changes."""
        previous, self._source, self._comparison = self._source, image, comparison
        limits = self.histogram.limits
        if image and not (previous and is_same_scale(image, previous)):
            with QSignalBlocker(self.auto):
                self.auto.setChecked(True)
            names = dict.fromkeys((*COLORMAPS, image.colormap))
            self.colormap.set_options({name: name for name in names}, image.colormap)
            self.colormap.setVisible(image.data.ndim == 2)
        if image and self.auto.isChecked():
            linked = [
                other for other in (image, comparison) if other and is_same_scale(image, other)
            ]
            limits = merge_ranges([other.compute_limits() for other in linked])
        self._draw_image(limits)
        self.histogram.show_image(self.image, limits)
        self._tools.setEnabled(image is not None)
        if image is None or (previous and previous.unit != image.unit):
            self.profile.setChecked(False)
        self._show_readout()
        self._plot_profile()

    def set_side_by_side(self, enabled: bool) -> None:
        self.is_side_by_side = enabled
        self._refresh_image()

    def _refresh_image(self) -> None:
        self.show_image(self._source, self._comparison)

    def _draw_image(self, limits: tuple[float, float]) -> None:
        image, other, other_limits = self._source, self._comparison, limits
        if image and other and not is_same_scale(image, other):
            other_limits = other.compute_limits()
        elif other:
            other = replace(other, colormap=self.colormap.value())
        if image and image.colormap != self.colormap.value():
            image = replace(image, colormap=self.colormap.value())
        beside, behind = (other, None) if self.is_side_by_side else (None, other)
        if behind or self.canvas.comparison_item.display_image:
            self.canvas.show_comparison(behind, other_limits)
        self.canvas.show_image(image, limits)
        if beside or self.side_canvas.image:
            self.side_canvas.show_image(beside, other_limits)

    def _set_auto_contrast(self, automatic: bool) -> None:
        if automatic:
            self._refresh_image()

    def _set_limits(self, low: float, high: float) -> None:
        self.auto.setChecked(False)
        self._draw_image((low, high))

    def _show_zoom(self) -> None:
        pixel_size = (image.native_pixel_size or image.pixel_size) if (image := self.image) else 0
        self.zoom.setText(f"{pixel_size / self.canvas.screen_pixel_size:.0%}" if image else "")

    def _handle_hover(self, y: float, x: float, is_beside: bool) -> None:
        self._pointer = y, x, is_beside
        self._show_readout()

    def _show_readout(self) -> None:
        image, text = self.image, ""
        if self._pointer:
            y, x, is_beside = self._pointer
            if is_beside or (not self.is_side_by_side and x < self.canvas.split_line.value()):
                image = self._comparison or image
            if image and (index := (image := image.select_finest((y, x))).get_pixel_index(y, x)):
                value = ", ".join(map(format_value, np.atleast_1d(image.data[index])))
                digits = 1 if image.pixel_size > 0.05 else 3
                position = f"x {x:.{digits}f}, y {y:.{digits}f} {image.unit}"
                text = f"{value} {image.value_unit}\n{position}"
        self.readout.setText(text)

    def _show_profile(self, enabled: bool) -> None:
        if self.line is not None:
            self.canvas.view_box.removeItem(self.line)
            self.line = None
        if enabled:
            view_rect = self.canvas.view_box.viewRect()
            centre, half_length = view_rect.center(), min(view_rect.width(), view_rect.height()) / 4
            endpoints = [(centre.x() + side * half_length, centre.y()) for side in (-1, 1)]
            pen = pg.mkPen(theme.MARKER_COLOUR, width=2)
            self.line = pg.LineSegmentROI(endpoints, pen=pen, handlePen=pen)
            self.line.sigRegionChanged.connect(self._plot_profile)
            self.canvas.view_box.addItem(self.line, ignoreBounds=True)
            if self.plot is None:
                self.plot = ThemedPlot(height=140)
                self._layout.insertWidget(1, self.plot)
            self._plot_profile()
        if self.plot is not None:
            self.plot.setVisible(enabled)

    def _plot_profile(self) -> None:
        image = self.image
        if self.line is None or self.plot is None or image is None:
            return
        start, end = (self.line.mapToParent(point) for point in self.line.listPoints())
        points = (start.y(), start.x()), (end.y(), end.x())
        finest = image.select_finest(*points)
        distance, values = finest.sample_profile(*points)
        self.plot.clear()
        side = round(finest.pixel_size / (image.native_pixel_size or finest.pixel_size))
        binning = f", averaged over {side} × {side} pixels: zoom in for more" * (side > 1)
        self.plot.setLabel("bottom", f"Distance along the line ({image.unit}){binning}")
        self.plot.setLabel("left", image.value_unit or "value")
        if values.ndim == 1:
            self.plot.plot(distance, values, pen=theme.get_theme().accent, antialias=True)
        else:
            for channel, colour in zip(values.T, theme.LED_COLOURS.values(), strict=True):
                self.plot.plot(distance, channel, pen=colour, antialias=True)


def is_same_scale(first: DisplayImage, second: DisplayImage) -> bool:
    """Whether one display range and colour map suit both."""
    return (
        len({(image.data.ndim, image.value_unit, image.colormap) for image in (first, second)}) == 1
    )
