"""A pannable, zoomable image with a scale bar and an optional split view."""

import math
from dataclasses import replace

import pyqtgraph as pg
from PyQt6.QtCore import QPointF, QRectF, Qt, pyqtSignal
from PyQt6.QtGui import QBrush, QColor, QMouseEvent, QPainter, QPen
from PyQt6.QtWidgets import QGraphicsItem, QGraphicsRectItem

from fpmscope.gui import theme
from fpmscope.gui.widgets.image_item import DisplayImageItem
from fpmscope.rendering.images import choose_scale_bar
from fpmscope.rendering.regions import Bounds
from fpmscope.viewmodels.display_image import DisplayImage

MARGIN = 10
HANDLE_RADIUS = 13
LABEL_BACKGROUND = QColor(0, 0, 0, 165)


class Canvas(pg.GraphicsView):  # type: ignore[misc]
    """Add overlays to `view_box`, whose coordinates are in the image's unit."""

    hovered = pyqtSignal(float, float)  # y, x
    zoomed = pyqtSignal()

    def __init__(self, placeholder: str = "") -> None:
        super().__init__(background=None)
        self.placeholder = placeholder
        self.flat = False  # use the panel's background colour
        self.preserve_view = False  # keep the view range when the image's extent changes
        self.setViewportUpdateMode(self.ViewportUpdateMode.FullViewportUpdate)
        self.setMinimumSize(120, 120)
        self.setAcceptDrops(False)  # drops belong to the window
        self.view_box = pg.ViewBox(lockAspect=True, invertY=True, enableMenu=False)
        self.view_box.disableAutoRange()
        self.setCentralItem(self.view_box)
        self.primary_item, self.comparison_item = DisplayImageItem(), DisplayImageItem()
        self._clip = QGraphicsRectItem()
        self._clip.setPen(QPen(Qt.PenStyle.NoPen))
        self._clip.setFlag(QGraphicsItem.GraphicsItemFlag.ItemClipsChildrenToShape)
        self._detail_items = DisplayImageItem(), DisplayImageItem()  # over those two
        self.comparison_item.setParentItem(self._clip)
        self._detail_items[1].setParentItem(self._clip)
        self.split_line = pg.InfiniteLine(
            movable=True,
            pen=pg.mkPen("w", width=2),
            hoverPen=pg.mkPen(theme.MARKER_COLOUR, width=3),
        )
        self.split_line.addMarker("o", 0.5, HANDLE_RADIUS)  # also widens the drag target
        self.split_line.setCursor(Qt.CursorShape.SplitHCursor)
        self.split_line.hide()
        for item in (self.primary_item, self._detail_items[0], self._clip, self.split_line):
            self.view_box.addItem(item, ignoreBounds=True)
        self._fitted = True
        self.split_fraction = 0.5
        self.split_line.sigDragged.connect(self._handle_split_drag)
        self.view_box.sigRangeChanged.connect(self.redraw_items)
        self.view_box.sigRangeChangedManually.connect(self._handle_range_change)
        self.view_box.sigResized.connect(lambda: self.fit_view() if self._fitted else None)

    @property
    def image(self) -> DisplayImage | None:
        return self.primary_item.display_image

    @property
    def visible_bounds(self) -> Bounds:
        rect = self.view_box.viewRect()
        return Bounds(rect.top(), rect.left(), rect.height(), rect.width())

    @property
    def screen_pixel_size(self) -> float:
        """The size of a device pixel, in the image's unit."""
        width_px = max(self.width(), 1) * self.devicePixelRatioF()
        return float(self.view_box.viewRect().width() / width_px)

    def show_image(
        self, image: DisplayImage | None, limits: tuple[float, float] | None = None
    ) -> None:
        """The view range is kept if the extent matches the previous image's."""
        limits = limits or (image.compute_limits() if image else (0, 1))
        previous = self.image
        self.primary_item.display_image, self.primary_item.limits = image, limits
        if image and not (self.preserve_view or (previous and _has_same_extent(previous, image))):
            self.fit_view()
        else:
            self.redraw_items()

    def set_placeholder(self, placeholder: str) -> None:
        """Set the text that is drawn while there is no image."""
        self.placeholder = placeholder
        self.viewport().update()

    def show_comparison(
        self, image: DisplayImage | None, limits: tuple[float, float] = (0, 1)
    ) -> None:
        """Show `image` to the left of the draggable split line."""
        self.comparison_item.display_image, self.comparison_item.limits = image, limits
        self.split_line.setVisible(image is not None)
        self.redraw_items()

    def mark_saturation(self, enabled: bool) -> None:
        self.primary_item.mark_saturation = enabled
        self.redraw_items()

    def fit_view(self) -> None:
        self._fitted = True
        if image := self.image:
            self.view_box.setRange(QRectF(*image.corner[::-1], *image.size[::-1]), padding=0.01)
        self.redraw_items()

    def zoom_view(self, factor: float) -> None:
        self._fitted = False
        self.view_box.scaleBy(1 / factor * pg.Point(1, 1))

    def show_actual_size(self) -> None:
        if image := self.image:
            self.zoom_view(self.screen_pixel_size / (image.native_pixel_size or image.pixel_size))

    def redraw_items(self) -> None:
        visible = self.view_box.viewRect()
        items = self.primary_item, self.comparison_item
        for item, detail_item in zip(items, self._detail_items, strict=True):
            image, detail_item.limits = item.display_image, item.limits
            detail = image and image.detail and replace(image.detail, colormap=image.colormap)
            detail_item.display_image = detail
            item.redraw_region(visible, self.screen_pixel_size)
            detail_item.redraw_region(visible, self.screen_pixel_size)
        self._clip.setBrush(
            QColor(theme.get_theme().canvas) if items[1].display_image else QBrush()
        )
        self._update_split_line()
        self.zoomed.emit()
        self.viewport().update()

    def _update_split_line(self) -> None:
        left = self.view_box.viewRect()
        left.setWidth(left.width() * self.split_fraction)
        self._clip.setRect(left)
        self.split_line.setValue(left.right())

    def _handle_split_drag(self) -> None:
        visible = self.view_box.viewRect()
        fraction = (self.split_line.value() - visible.left()) / visible.width()
        self.split_fraction = min(max(fraction, 0.01), 0.99)
        self._update_split_line()

    def _handle_range_change(self) -> None:
        self._fitted = False

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        point = self.view_box.mapSceneToView(self.mapToScene(event.position().toPoint()))
        self.hovered.emit(point.y(), point.x())

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.fit_view()

    def drawBackground(self, painter: QPainter, rect: QRectF) -> None:
        colours = theme.get_theme()
        painter.fillRect(rect, QColor(colours.panel if self.flat else colours.canvas))

    def drawForeground(self, painter: QPainter, rect: QRectF) -> None:
        painter.resetTransform()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setFont(self.font())
        if self.image is None:
            painter.setPen(QColor(theme.get_theme().muted))
            flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
            painter.drawText(self.rect().adjusted(20, 0, -20, 0), flags, self.placeholder)
            return
        if self.image.unit:
            self._draw_scale_bar(painter, self.image)
        if comparison := self.comparison_item.display_image:
            line = self.width() * self.split_fraction
            _draw_caption(painter, comparison.name, line - MARGIN, align_right=True)
            _draw_caption(painter, self.image.name, line + MARGIN)
            _draw_handle(painter, QPointF(line, self.height() / 2))
        else:
            _draw_caption(painter, self.image.name, MARGIN)

    def _draw_scale_bar(self, painter: QPainter, image: DisplayImage) -> None:
        per_pixel = self.screen_pixel_size * self.devicePixelRatioF()
        length, text = choose_scale_bar(per_pixel * min(600, self.width()))
        text, bar = text if image.is_spatial else f"{length:g} {image.unit}", length / per_pixel
        width = max(bar, self.fontMetrics().horizontalAdvance(text)) + 16
        height = self.fontMetrics().height() + 13
        rect = QRectF(self.width() - MARGIN - width, self.height() - MARGIN - height, width, height)
        _draw_label(painter, rect, text, Qt.AlignmentFlag.AlignHCenter | Qt.AlignmentFlag.AlignTop)
        painter.fillRect(
            QRectF(rect.center().x() - bar / 2, rect.bottom() - 9, bar, 3), QColor("white")
        )


class LinkedCanvas(Canvas):
    """A second image that always has the view range of `leader`, and can change it."""

    def __init__(self, leader: Canvas) -> None:
        super().__init__()
        self._leader, self._fitted, self.preserve_view = leader, False, True
        leader.view_box.sigRangeChanged.connect(self._follow_leader)
        self.view_box.sigResized.connect(self._follow_leader)

    def fit_view(self) -> None:
        self._leader.fit_view()

    def zoom_view(self, factor: float) -> None:
        self._leader.zoom_view(factor)

    def _follow_leader(self) -> None:
        if self.image:
            self.view_box.setRange(self._leader.view_box.viewRect(), padding=0)

    def _handle_range_change(self) -> None:
        self._leader._handle_range_change()
        self._leader.view_box.setRange(self.view_box.viewRect(), padding=0)

    def show_image(
        self, image: DisplayImage | None, limits: tuple[float, float] | None = None
    ) -> None:
        super().show_image(image, limits)
        self.setVisible(image is not None)
        self._follow_leader()


def _draw_label(painter: QPainter, rect: QRectF, text: str, align: Qt.AlignmentFlag) -> None:
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(LABEL_BACKGROUND)
    painter.drawRoundedRect(rect, 4, 4)
    painter.setPen(QColor("white"))
    painter.drawText(rect.adjusted(0, 2, 0, -2), align, text)


def _draw_caption(painter: QPainter, text: str, x: float, align_right: bool = False) -> None:
    if text:
        metrics = painter.fontMetrics()
        width = metrics.horizontalAdvance(text) + 14
        rect = QRectF(x - width * align_right, MARGIN, width, metrics.height() + 8)
        _draw_label(painter, rect, text, Qt.AlignmentFlag.AlignCenter)


def _draw_handle(painter: QPainter, centre: QPointF) -> None:
    painter.setPen(QPen(QColor("white"), 2))
    painter.setBrush(QColor("#24272e"))
    painter.drawEllipse(centre, HANDLE_RADIUS, HANDLE_RADIUS)
    for side in (-1, 1):
        painter.drawPolyline(*(centre + QPointF(side * x, y) for x, y in ((3, -4), (7, 0), (3, 4))))


def _has_same_extent(first: DisplayImage, second: DisplayImage) -> bool:
    distance = math.dist((*first.corner, *first.size), (*second.corner, *second.size))
    return first.unit == second.unit and distance < 0.05 * max(first.size)
