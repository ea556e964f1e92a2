"""A map of the slide in µm: the travel limits, the planned fields, and what was imaged."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PyQt6.QtCore import QPointF, QRectF, QSignalBlocker, Qt, pyqtSignal
from PyQt6.QtGui import QPainterPath, QPolygonF
from PyQt6.QtWidgets import QGraphicsPathItem

from fpmscope.gui import theme
from fpmscope.gui.widgets.canvas import Canvas
from fpmscope.rig.stage import StageSettings
from fpmscope.viewmodels.display_image import DisplayImage

Point = tuple[float, float]  # (x, y) on the slide
THUMBNAIL_SIDE_PX = 128
VIEW_MARGIN = 0.25  # of the planned area, on each side
FIELD_COLOUR, SKIPPED_COLOUR, STAGE_COLOUR = "#38bdf8", "#8891a0", "#e5484d"


def make_thumbnail(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Scaled so that the clear slide has one brightness at any exposure."""
    step = -(-max(pixels.shape) // THUMBNAIL_SIDE_PX)
    height, width = (side // step for side in pixels.shape)
    binned = pixels[: height * step, : width * step].reshape(height, step, width, step).mean((1, 3))
    return np.asarray(220 * binned / max(np.quantile(binned, 0.9), 1)).clip(0, 255).astype(np.uint8)


class SlideMap(Canvas):
    clicked = pyqtSignal(float, float)  # x, y
    area_dragged = pyqtSignal(QRectF)

    def __init__(self) -> None:
        super().__init__("Connect a microscope with a motorised stage, or use the simulated one.")
        self.preserve_view = True
        self.field_rect = QRectF()  # relative to the point on the optical axis
        self.thumbnails: dict[tuple[int, int], Any] = {}
        self._limits = self._add_outline(SKIPPED_COLOUR, Qt.PenStyle.DashLine)
        self._fields, self._skipped = map(self._add_outline, (FIELD_COLOUR, SKIPPED_COLOUR))
        self._marker = pg.ScatterPlotItem(symbol="+", size=16, pen=None, brush=STAGE_COLOUR)
        self.area = pg.ROI((0, 0), pen=pg.mkPen(theme.MARKER_COLOUR, width=2), rotatable=False)
        self.area.handleSize = 9
        for x, y in ((0, 0), (0, 1), (1, 0), (1, 1)):
            self.area.addScaleHandle((x, y), (1 - x, 1 - y))
        for item in (self._marker, self.area):
            item.setZValue(3)
            self.view_box.addItem(item, ignoreBounds=True)
        self.area.hide()
        self.area.sigRegionChangeFinished.connect(
            lambda: self.area_dragged.emit(QRectF(*self.area.pos(), *self.area.size()))
        )
        self.scene().sigMouseClicked.connect(self._handle_click)

    def show_stage(self, settings: StageSettings, position: Point | None) -> None:
        path = QPainterPath()
        if settings.x_range_um and settings.y_range_um:
            (left, right), (top, bottom) = settings.x_range_um, settings.y_range_um
            corners = (left, top), (right, top), (right, bottom), (left, bottom), (left, top)
            path.addPolygon(QPolygonF(QPointF(*settings.convert_to_slide(*xy)) for xy in corners))
        self._limits.setPath(path)
        self._marker.setData(pos=[position] if position else [])

    def show_fields(self, centres: Sequence[Point], area: QRectF | None) -> None:
        """`area` is the draggable rectangle. The view follows fields that leave it."""
        is_same = (path := self._trace_fields(centres)) == self._fields.path()
        self._fields.setPath(path)
        if not is_same:
            self._skipped.setPath(QPainterPath())
        self.area.setVisible(area is not None)
        if area is not None:
            with QSignalBlocker(self.area):
                self.area.setPos(area.topLeft())
                self.area.setSize((area.width(), area.height()))
        if centres:
            bounds = path.boundingRect()
            pixel_um = (1 + 2 * VIEW_MARGIN) * max(bounds.width(), bounds.height()) / 64
            shape = [
                round((1 + 2 * VIEW_MARGIN) * um / pixel_um) + 1
                for um in (bounds.height(), bounds.width())
            ]
            centre = bounds.center().y(), bounds.center().x()
            top, left = (um - count * pixel_um / 2 for um, count in zip(centre, shape, strict=True))
            # A blank image gives the canvas its extent and its scale bar.
            self.show_image(DisplayImage(np.full(shape, np.nan), pixel_um, (top, left)), (0, 1))
            visible = self.view_box.viewRect()
            is_tiny = len(centres) > 1 and bounds.width() < visible.width() / 50
            if is_tiny or not visible.contains(bounds):
                self.fit_view()

    def add_thumbnail(self, centre: Point, pixels: NDArray[np.uint8]) -> None:
        key = round(centre[0]), round(centre[1])
        if key not in self.thumbnails:
            self.thumbnails[key] = pg.ImageItem(axisOrder="row-major")
            self.view_box.addItem(self.thumbnails[key], ignoreBounds=True)
        self.thumbnails[key].setImage(pixels, levels=(0, 255))
        self.thumbnails[key].setRect(self.field_rect.translated(*centre))

    def clear_thumbnails(self) -> None:
        while self.thumbnails:
            self.view_box.removeItem(self.thumbnails.popitem()[1])

    def mark_skipped(self, centre: Point) -> None:
        path, rect = self._skipped.path(), self.field_rect.translated(*centre)
        path.moveTo(rect.bottomLeft())
        path.lineTo(rect.topRight())
        self._skipped.setPath(path)

    def _trace_fields(self, centres: Iterable[Point]) -> QPainterPath:
        path = QPainterPath()
        for centre in centres:
            path.addRect(self.field_rect.translated(*centre))
        return path

    def _add_outline(
        self, colour: str, style: Qt.PenStyle = Qt.PenStyle.SolidLine
    ) -> QGraphicsPathItem:
        item = QGraphicsPathItem()
        item.setPen(pg.mkPen(colour, style=style))
        item.setZValue(2)
        self.view_box.addItem(item, ignoreBounds=True)
        return item

    def _handle_click(self, event: Any) -> None:
        if event.button() == Qt.MouseButton.LeftButton and not event.double():
            point = self.view_box.mapSceneToView(event.scenePos())
            self.clicked.emit(point.x(), point.y())
