"""A draggable region on a canvas, snapped to the image's pixels."""

import pyqtgraph as pg
from PyQt6.QtCore import QObject, QRectF, pyqtSignal

from fpmscope.gui import theme
from fpmscope.gui.widgets.canvas import Canvas
from fpmscope.region import Region
from fpmscope.rig.plan import MIN_SIDE_PX


class RegionBox(QObject):
    changed = pyqtSignal()

    def __init__(self, canvas: Canvas, resizable: bool = True) -> None:
        super().__init__(canvas)
        pen = pg.mkPen(theme.MARKER_COLOUR, width=2)
        self.item = pg.ROI((0, 0), pen=pen, handlePen=pen, rotatable=False, resizable=resizable)
        self.item.handleSize = 8
        for x, y in ((0, 0), (0, 1), (1, 0), (1, 1)) if resizable else ():
            self.item.addScaleHandle((x, y), (1 - x, 1 - y))
        self.item.setZValue(10)
        self.item.hide()
        self.setVisible = self.item.setVisible
        canvas.view_box.addItem(self.item, ignoreBounds=True)
        self.item.sigRegionChangeFinished.connect(lambda: self.setValue(self.value()))
        self._shape, self._pixel_size = (MIN_SIDE_PX, MIN_SIDE_PX), 1.0

    def set_bounds(self, shape: tuple[int, int], pixel_size: float, side_px: int) -> None:
        """Confine the box to `shape`. If the bounds change, reset it to a centred square."""
        if (shape, pixel_size) != (self._shape, self._pixel_size):
            self._shape, self._pixel_size = shape, pixel_size
            self.item.maxBounds = QRectF(0, 0, shape[1] * pixel_size, shape[0] * pixel_size)
            side = min(side_px, *shape)
            self._set_geometry(Region(0, 0, *shape).crop_centre(side))

    def value(self) -> Region:
        width, height = (
            min(max(round(side / self._pixel_size), MIN_SIDE_PX), limit)
            for side, limit in zip(self.item.size(), self._shape[::-1], strict=True)
        )
        left, top = (max(round(position / self._pixel_size), 0) for position in self.item.pos())
        max_top, max_left = self._shape[0] - height, self._shape[1] - width
        return Region(min(top, max_top), min(left, max_left), height, width)

    def setValue(self, region: Region) -> None:
        self._set_geometry(region)
        self.changed.emit()

    def _set_geometry(self, region: Region) -> None:
        top, left, height, width = (length_px * self._pixel_size for length_px in region)
        self.item.setPos((left, top), finish=False)
        self.item.setSize((width, height), finish=False)
