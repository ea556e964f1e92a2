"""The LED board as dots in its own axes: x to the right, y downward."""

import math
from collections.abc import Collection, Mapping

from PyQt6.QtCore import QEvent, QPointF, Qt, pyqtSignal
from PyQt6.QtGui import QColor, QHelpEvent, QMouseEvent, QPainter, QPaintEvent, QPen
from PyQt6.QtWidgets import QToolTip, QWidget

from fpmscope.gui import theme
from fpmscope.rig import Board, Led

MAX_CLICK_PITCHES = 0.71  # half the diagonal of a grid cell


class LedMap(QWidget):
    clicked = pyqtSignal(object, bool)  # the LED, and whether Ctrl or Shift was held

    def __init__(self, side: int = 220, tip: str = "") -> None:
        super().__init__()
        self.setFixedHeight(side)
        self.setMinimumWidth(side)
        self._tip = tip
        self._board = Board(rows=1, columns=1)
        self.lit: Mapping[Led, str] = {}
        self.planned: Collection[Led] = ()
        self.current: Collection[Led] = ()

    def set_board(self, board: Board) -> None:
        self._board = board
        self.update()

    def show_leds(
        self, lit: Mapping[Led, str], planned: Collection[Led] = (), current: Collection[Led] = ()
    ) -> None:
        """`lit` maps LEDs to Qt colour names; `planned` LEDs are grey, `current` ones outlined."""
        self.lit, self.planned, self.current = lit, set(planned), current
        self.update()

    def _get_transform(self) -> tuple[QPointF, float]:
        """The widget position of map position (0, 0), and the pitch in pixels."""
        height, width = self._board.layout.map_shape
        pitch = min(self.height() / height, self.width() / width, 28)
        extent = QPointF(width - 1, height - 1) * pitch
        return (QPointF(self.width(), self.height()) - extent) / 2, pitch

    def get_led_centre(self, led: Led) -> QPointF:
        (y, x), (origin, pitch) = self._board.layout.map_positions[led], self._get_transform()
        return origin + QPointF(x, y) * pitch

    def _find_led(self, point: QPointF) -> Led | None:
        (origin, pitch), positions = self._get_transform(), self._board.layout.map_positions
        target = (point - origin).y() / pitch, (point - origin).x() / pitch
        nearest = min(positions, key=lambda led: math.dist(positions[led], target))
        return nearest if math.dist(positions[nearest], target) <= MAX_CLICK_PITCHES else None

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        if event and (led := self._find_led(event.position())):
            modifiers = Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.ShiftModifier
            self.clicked.emit(led, bool(event.modifiers() & modifiers))

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        if event and not event.modifiers():
            self.mousePressEvent(event)

    def event(self, event: QEvent | None) -> bool:
        if isinstance(event, QHelpEvent) and (led := self._find_led(QPointF(event.pos()))):
            text = f"{self._board.format_led(led).capitalize()}. {self._tip}"
            QToolTip.showText(event.globalPos(), text, self)
            return True
        return super().event(event)

    def paintEvent(self, event: QPaintEvent | None) -> None:
        colours, painter = theme.get_theme(), QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        origin, pitch = self._get_transform()
        # One draw call per style, because this is repainted for every frame.
        dots: dict[tuple[str, float], list[QPointF]] = {}
        for led, (y, x) in self._board.layout.map_positions.items():
            unlit_style = (colours.faint, 0.62) if led in self.planned else (colours.border, 0.42)
            dot_style = (self.lit[led], 0.76) if led in self.lit else unlit_style
            dots.setdefault(dot_style, []).append(origin + QPointF(x * pitch, y * pitch))
        for (colour, size), points in dots.items():
            painter.setPen(QPen(QColor(colour), size * pitch, cap=Qt.PenCapStyle.RoundCap))
            painter.drawPoints(*points)
        painter.setPen(QPen(QColor(colours.text), 1.5))
        for led in self._board.layout.map_positions.keys() & set(self.current):
            painter.drawEllipse(self.get_led_centre(led), pitch / 2, pitch / 2)
