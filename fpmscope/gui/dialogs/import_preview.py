"""Shows the frames of an import at the positions of their LEDs."""

import numpy as np
from PyQt6.QtCore import QPointF, QRectF, Qt
from PyQt6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen
from PyQt6.QtWidgets import QWidget

from fpmscope.gui.theme import get_theme
from fpmscope.gui.widgets.controls import set_plain_tooltip
from fpmscope.importing.preview import LayoutPreview

SIDE_PX, MARGIN_PX = 380, 8
CELL_FILL = 0.92  # of the distance between adjacent LEDs
MAX_LEDS_COMPARED = 400


class LayoutPreviewView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setFixedSize(SIDE_PX, SIDE_PX)
        self.setMouseTracking(True)
        self.preview: LayoutPreview | None = None
        self._text, self._image = "", QImage()

    def show_text(self, text: str) -> None:
        self.preview, self._text = None, text
        self.update()

    def show_preview(self, preview: LayoutPreview) -> None:
        self.preview = preview
        count, height, width = preview.thumbnails.shape
        pixels, grey = preview.thumbnails.tobytes(), QImage.Format.Format_Grayscale8
        self._image = QImage(pixels, width, count * height, width, grey).copy()
        xy = preview.led_xy
        subset = xy[:: len(xy) // MAX_LEDS_COMPARED + 1]
        distances = np.abs(subset[:, None] - xy).max(axis=-1)
        spacing = min(float(np.median(np.where(distances, distances, 1).min(axis=1))), 1)
        self._scale = (SIDE_PX / 2 - MARGIN_PX) / max(
            np.abs(xy).max() + spacing / 2, preview.na or 0
        )
        self._cell_px = CELL_FILL * spacing * self._scale
        self._centres_px = SIDE_PX / 2 + self._scale * xy
        self.update()

    def paintEvent(self, a0: QPaintEvent | None) -> None:
        theme = get_theme()
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(theme.faint if self.preview else theme.control))
            if (preview := self.preview) is None:
                painter.setPen(QColor(theme.muted))
                flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
                painter.drawText(self.rect().adjusted(16, 8, -16, -8), flags, self._text)
                return
            painter.setRenderHints(
                QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform
            )
            _, height, width = preview.thumbnails.shape
            scale = self._cell_px / max(height, width)
            for (x, y), index in zip(self._centres_px, preview.frame_indices, strict=True):
                target = QRectF(0, 0, scale * width, scale * height)
                target.moveCenter(QPointF(x, y))
                painter.drawImage(target, self._image, QRectF(0, index * height, width, height))
            if preview.na:
                painter.setPen(QPen(QColor(theme.accent), 2))
                radius = preview.na * self._scale
                painter.drawEllipse(QPointF(SIDE_PX / 2, SIDE_PX / 2), radius, radius)

    def mouseMoveEvent(self, a0: QMouseEvent | None) -> None:
        if self.preview and a0:
            offsets = self._centres_px - (a0.position().x(), a0.position().y())
            nearest = np.hypot(*offsets.T).argmin()
            set_plain_tooltip(self, f"Frame {self.preview.frame_indices[nearest] + 1}")
