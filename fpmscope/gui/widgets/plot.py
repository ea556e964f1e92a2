"""A non-interactive plot in the current theme's colours."""

import pyqtgraph as pg
from PyQt6.QtCore import QEvent

from fpmscope.gui import theme


class ThemedPlot(pg.PlotWidget):  # type: ignore[misc]
    def __init__(self, x_label: str = "", y_label: str = "", height: int = 130) -> None:
        super().__init__(background=None, enableMenu=False)
        self.setFixedHeight(height)
        self.setMouseEnabled(False, False)
        self.hideButtons()
        self.plotItem.layout.setContentsMargins(8, 8, 12, 4)
        for side, text in (("bottom", x_label), ("left", y_label)):
            self.getAxis(side).enableAutoSIPrefix(False)
            if text:
                self.setLabel(side, text)
        self._apply_theme()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange and self.__dict__.get("plotItem"):
            self._apply_theme()

    def _apply_theme(self) -> None:
        colours = theme.get_theme()
        self.setBackground(colours.panel)
        for side in ("bottom", "left"):
            self.getAxis(side).setPen(colours.faint)
            self.getAxis(side).setTextPen(colours.muted)
