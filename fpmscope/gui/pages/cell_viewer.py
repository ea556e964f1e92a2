"""The measured phase with outlines and tracks, linked to the table and the plots."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyqtgraph as pg
from PyQt6.QtCore import Qt, pyqtSignal
from PyQt6.QtWidgets import QSplitter, QWidget

from fpmscope.analysis.overlay import TRACK_COLOURS
from fpmscope.analysis.table import CellTable
from fpmscope.gui import theme
from fpmscope.gui.tasks import LatestRequestRunner
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.cell_plots import CellPlots
from fpmscope.gui.widgets.cell_table import CellTableView
from fpmscope.gui.widgets.field_selector import FieldSelector
from fpmscope.gui.widgets.image_view import ImageView
from fpmscope.viewmodels import cell_views
from fpmscope.viewmodels.cell_views import CellFrame


class CellViewer(QWidget):
    exclusions_changed = pyqtSignal()

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        super().__init__()
        self.table: CellTable | None = None
        self.frame: CellFrame | None = None
        self.selected_id = 0
        self._loader = LatestRequestRunner(self, self._show_frame, on_error)
        self.view = ImageView("Open a result in View, and choose Measure cells.")
        self.selector = FieldSelector(lambda: self._loader.busy)
        self.table_view, self.plots = CellTableView(), CellPlots()
        self.outlines = ui.make_check_box("Outlines", "Outline each cell", True)
        self.tracks = ui.make_check_box("Tracks", "Each cell's path so far, without drift", True)
        self.region = ui.make_toggle("Region", "Measure a rectangle", self._show_region, "flat")
        self.exclude = ui.make_button(
            "Exclude cell", "Omit its whole track from the statistics", self._toggle_exclusion
        )
        self.region_text = ui.make_label(role="muted", wrap=True)
        self.region_text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)

        tools = ui.make_row(self.outlines, self.tracks, self.region, None, self.exclude)
        self._bar = ui.make_group(tools, self.region_text, self.selector, margin=5, role="bar")
        image = ui.make_group(ui.make_column(self._bar, self.view, spacing=0, stretch=(0, 1)))
        data = ui.make_column(self.table_view, self.plots, spacing=1, stretch=(1,))
        self._data = ui.make_group(data)
        splitter = QSplitter()
        for widget in (image, self._data):
            splitter.addWidget(widget)
        splitter.setSizes([640, 380])
        self.setLayout(ui.make_row(splitter))

        canvas = self.view.canvas
        self._outline_item = pg.ImageItem(axisOrder="row-major")
        self.track_items = [pg.PlotCurveItem(pen=tuple(rgb)) for rgb in TRACK_COLOURS.tolist()]
        pen = pg.mkPen(theme.MARKER_COLOUR, width=2)
        self.region_item = pg.RectROI((0, 0), (1, 1), pen=pen, handlePen=pen, rotatable=False)
        for item in (self._outline_item, *self.track_items, self.region_item):
            canvas.view_box.addItem(item, ignoreBounds=True)
        self.region_item.sigRegionChanged.connect(self._describe_region)
        canvas.zoomed.connect(self._draw_outlines)
        canvas.scene().sigMouseClicked.connect(self._handle_click)
        self.outlines.toggled.connect(self._draw_outlines)
        self.tracks.toggled.connect(self._draw_tracks)
        self.selector.changed.connect(self._request_frame)
        self.table_view.track_activated.connect(self._show_track)
        self._show_region(False)
        self.show_table(None)

    def show_table(self, table: CellTable | None) -> None:
        self._loader.discard_requests()
        self.table, self.frame = table, None
        self.selector.play.setChecked(False)
        self.region.setChecked(False)
        self.view.show_image(None)
        self.table_view.clear_rows()
        self._draw_tracks()
        for widget in (self._bar, self._data):
            widget.setVisible(table is not None)
        if table is not None:
            self.selector.set_fields({0: table.time_points["time_index"].tolist()})
            for control in (self.selector, self.tracks):
                control.setVisible(self.selector.has_choice)
            self.plots.show_table(table)
            self._request_frame()
        self.select_track(0)

    def select_track(self, track_id: int) -> None:
        """0 selects none."""
        self.selected_id = track_id
        is_excluded = self.table is not None and track_id in self.table.excluded_tracks
        self.exclude.setText("Include cell" if is_excluded else "Exclude cell")
        self.exclude.setEnabled(track_id > 0)
        self.table_view.select_track(track_id)
        self.plots.select_track(track_id)
        self._draw_outlines()

    def _request_frame(self) -> None:
        if (table := self.table) is not None:
            index = int(np.searchsorted(table.time_points["time_index"], self.selector.time))
            self._loader.submit_request(lambda: cell_views.load_cell_frame(table, index))

    def _show_frame(self, frame: CellFrame) -> None:
        if (table := self.table) is None:
            return
        self.frame, rows = frame, cell_views.select_frame_rows(table, frame.index)
        self.view.show_image(frame.image)
        self.table_view.show_rows(rows)
        self.plots.show_rows(rows, frame.index)
        time, time_h = (table.time_points[name][frame.index] for name in ("time_index", "time_h"))
        self.selector.show_loaded_field(int(time), 0, None if np.isnan(time_h) else time_h * 3600)
        self._draw_tracks()
        self._describe_region()

    def _draw_outlines(self) -> None:
        canvas, frame, table = self.view.canvas, self.frame, self.table
        if frame is None or table is None or not self.outlines.isChecked():
            self._outline_item.clear()
            return
        rect, view_box = canvas.view_box.viewRect(), canvas.view_box
        y_um, x_um = (
            start + (np.arange(max(1, round(count))) + 0.5) * length / max(1, round(count))
            for start, length, count in (
                (rect.top(), rect.height(), view_box.height()),
                (rect.left(), rect.width(), view_box.width()),
            )
        )
        rgba = cell_views.render_outlines(frame, y_um, x_um, table, self.selected_id)
        self._outline_item.setImage(rgba, autoLevels=False)
        self._outline_item.setRect(rect)

    def _draw_tracks(self) -> None:
        frame = self.frame if self.tracks.isChecked() else None
        for index, item in enumerate(self.track_items):
            points = frame.track_lines[index] if frame else np.zeros((0, 2))
            item.setData(*points.T, connect="finite")

    def _handle_click(self, event: Any) -> None:
        if frame := self.frame:
            point = self.view.canvas.view_box.mapSceneToView(event.scenePos())
            index = frame.image.get_pixel_index(point.y(), point.x())
            self.select_track(int(frame.labels[index]) if index else 0)

    def _show_track(self, track_id: int) -> None:
        """Select a track, and pan to its cell if that is out of view."""
        self.select_track(track_id)
        if self.table is not None and self.frame:
            rows = cell_views.select_frame_rows(self.table, self.frame.index)
            centre = pg.Point(*(rows[n][rows["track_id"] == track_id][0] for n in ("x_um", "y_um")))
            view_box = self.view.canvas.view_box
            if not view_box.viewRect().contains(centre):
                view_box.translateBy(centre - view_box.viewRect().center())

    def _toggle_exclusion(self) -> None:
        if self.table is not None:
            self.table = self.table.exclude_tracks(self.table.excluded_tracks ^ {self.selected_id})
            self.plots.show_table(self.table)
            self.select_track(self.selected_id)
            self._request_frame()
            self.exclusions_changed.emit()

    def _show_region(self, is_visible: bool) -> None:
        rect = self.view.canvas.view_box.viewRect()
        side_um = min(rect.width(), rect.height()) / 4
        self.region_item.setSize((side_um, side_um))
        self.region_item.setPos(rect.center() - pg.Point(side_um, side_um) / 2)
        self.region_item.setVisible(is_visible)
        self.region_text.setVisible(is_visible)

    def _describe_region(self) -> None:
        if self.table is not None and self.frame and self.region.isChecked():
            rect = self.region_item.parentBounds()
            corners_um = np.array([[rect.top(), rect.left()], [rect.bottom(), rect.right()]])
            text = cell_views.describe_region(self.table, self.frame.image, corners_um)
            self.region_text.setText(text)
