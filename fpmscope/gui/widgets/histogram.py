"""A histogram over a colour bar, with a handle for black and one for white."""

import numpy as np
from PyQt6.QtCore import QPointF, QRectF, Qt, pyqtSignal
from PyQt6.QtGui import QColor, QLinearGradient, QMouseEvent, QPainter, QPaintEvent, QPen, QPolygonF
from PyQt6.QtWidgets import QSizePolicy, QWidget

from fpmscope.gui import theme
from fpmscope.gui.widgets.image_item import get_lookup_table
from fpmscope.viewmodels.display_image import DisplayImage

BIN_COUNT = 96
INSET = 6
BAR_TOP, BAR_HEIGHT = 25, 7


class Histogram(QWidget):
    dragged = pyqtSignal(float, float)

    def __init__(self) -> None:
        super().__init__()
        self.setFixedHeight(BAR_TOP + BAR_HEIGHT + self.fontMetrics().height() + 3)
        self.setMinimumWidth(170)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.setCursor(Qt.CursorShape.SizeHorCursor)
        self.setToolTip("Histogram and colour bar. Drag the handles to set black and white.")
        self.limits = self._span = (0.0, 1.0)
        self._image: DisplayImage | None = None
        self._heights = np.zeros(BIN_COUNT)
        self._active_handle = 0

    def show_image(self, image: DisplayImage | None, limits: tuple[float, float]) -> None:
        self._image, self.limits = image, limits
        if image is not None:
            values = image.sample
            extremes = [*limits, *((values.min(), values.max()) if values.size else ())]
            if image.white_level is not None:
                extremes += [0, image.white_level]  # show the headroom
            self._span = float(min(extremes)), float(max(extremes))
            counts = np.sqrt(np.histogram(values, BIN_COUNT, self._span)[0])
            self._heights = counts / max(counts.max(), 1)
        self.update()

    def _map_value_to_x(self, value: float) -> float:
        low, high = self._span
        return INSET + (value - low) / (high - low) * (self.width() - 2 * INSET)

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        if event:
            x = event.position().x()
            low, high = (abs(self._map_value_to_x(limit) - x) for limit in self.limits)
            self._active_handle = int(high < low)
            self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        if event and self._image:
            fraction = (event.position().x() - INSET) / (self.width() - 2 * INSET)
            value = float(np.interp(fraction, (0, 1), self._span))
            gap = (self._span[1] - self._span[0]) / 200
            low, high = self.limits
            if self._active_handle:
                self.limits = low, max(value, low + gap)
            else:
                self.limits = min(value, high - gap), high
            self.update()
            self.dragged.emit(*self.limits)

    def paintEvent(self, event: QPaintEvent | None) -> None:
        if self._image is None:
            return
        colours, painter = theme.get_theme(), QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        right = self.width() - INSET
        tops = zip(np.linspace(INSET, right, BIN_COUNT), self._heights, strict=True)
        outline = [QPointF(x, BAR_TOP - 1 - height * (BAR_TOP - 3)) for x, height in tops]
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(colours.faint))
        painter.drawPolygon(QPolygonF([QPointF(INSET, BAR_TOP), *outline, QPointF(right, BAR_TOP)]))

        black, white = (self._map_value_to_x(limit) for limit in self.limits)
        gradient = QLinearGradient(black, 0, white, 0)
        for index, colour in list(enumerate(get_lookup_table(self._image.colormap).tolist()))[::17]:
            gradient.setColorAt(index / 255, QColor(*colour))
        painter.setPen(QColor(colours.border))
        painter.setBrush(gradient)
        painter.drawRect(QRectF(INSET, BAR_TOP, right - INSET, BAR_HEIGHT))
        painter.setPen(QPen(QColor(colours.accent), 3, cap=Qt.PenCapStyle.RoundCap))
        for x in (black, white):
            painter.drawLine(QPointF(x, 3), QPointF(x, BAR_TOP + BAR_HEIGHT))

        low, high = (f"{format_value(end)} {self._image.value_unit}".strip() for end in self.limits)
        low_width, high_width = (self.fontMetrics().horizontalAdvance(text) for text in (low, high))
        low_x = max(0.0, min(black - low_width / 2, self.width() - high_width - low_width - 10))
        high_x = min(max(white - high_width / 2, low_x + low_width + 10), self.width() - high_width)
        baseline = self.height() - self.fontMetrics().descent()
        painter.setPen(QColor(colours.muted))
        painter.drawText(QPointF(low_x, baseline), low)
        painter.drawText(QPointF(high_x, baseline), high)


def format_value(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
