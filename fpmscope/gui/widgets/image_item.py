"""Draws the visible region of an image, at no more than the screen's resolution."""

import math
from functools import cache, reduce
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PyQt6.QtCore import QRectF
from PyQt6.QtGui import QPainter

from fpmscope.rendering.images import PUPIL_COLORMAP
from fpmscope.viewmodels.display_image import DisplayImage

MASK_LUT = np.array([[0, 0, 0, 0], [255, 40, 40, 255]], np.uint8)


@cache
def get_lookup_table(name: str) -> NDArray[np.uint8]:
    """A (256, 3) RGB table, obtained without the slow import of matplotlib."""
    if name == "gray":
        return np.repeat(np.arange(256, dtype=np.uint8)[:, None], 3, axis=1)
    colours = pg.colormap.get("CET-D1A" if name == PUPIL_COLORMAP else name)
    return np.asarray(colours.getLookupTable(nPts=256, alpha=False))


class DisplayImageItem(pg.ImageItem):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(axisOrder="row-major")
        self.display_image: DisplayImage | None = None
        self.limits = (0.0, 1.0)
        self.mark_saturation = True
        self._smooth = False
        self._saturation = pg.ImageItem(axisOrder="row-major")
        self._saturation.setParentItem(self)

    def redraw_region(self, visible: QRectF, screen_pixel_size: float) -> None:
        """`screen_pixel_size` is the size of one pixel of the screen, in the image's unit."""
        image = self.display_image
        self._saturation.clear()
        if image is None:
            self.clear()
            return
        downsampling = max(1, math.floor(screen_pixel_size / image.pixel_size))
        level = min(downsampling.bit_length() - 1, len(image.coarse_levels))
        step = downsampling >> level
        data = (image.data, *image.coarse_levels)[level][::step, ::step]
        pixel = image.pixel_size * step * 2**level
        (top, bottom), (left, right) = (
            (max(0, math.floor((low - origin) / pixel)), max(0, math.ceil((high - origin) / pixel)))
            for low, high, origin in (
                (visible.top(), visible.bottom(), image.corner[0]),
                (visible.left(), visible.right(), image.corner[1]),
            )
        )
        crop = np.ascontiguousarray(data[top:bottom, left:right])
        if not crop.size:
            self.clear()
            return
        self._smooth = pixel < 3 * screen_pixel_size  # nearest-neighbour at higher zoom
        lut = get_lookup_table(image.colormap) if crop.ndim == 2 else None
        self.setLookupTable(lut, update=False)
        self.setImage(crop, autoLevels=False, levels=self.limits)
        y, x = image.corner[0] + top * pixel, image.corner[1] + left * pixel
        self.setRect(x, y, crop.shape[1] * pixel, crop.shape[0] * pixel)
        if self.mark_saturation and image.white_level is not None:
            peak = crop if crop.ndim == 2 else reduce(np.maximum, np.moveaxis(crop, -1, 0))
            saturated = peak >= image.white_level
            if saturated.any():
                self._saturation.setImage(saturated.view(np.uint8), levels=(0, 1), lut=MASK_LUT)

    def paint(self, painter: QPainter, *args: Any) -> None:
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, self._smooth)
        super().paint(painter, *args)
