"""A running reconstruction as one image: finished tiles over the dimmed raw frame."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fpmscope.data.capture import Capture
from fpmscope.region import Region
from fpmscope.rendering import images
from fpmscope.viewmodels.display_image import DisplayImage
from fpmscope.viewmodels.jobs import DisplayTile

MAX_SIDE_PX = 1600
RAW_BRIGHTNESS = 0.4


class MosaicPreview:
    """Call `add_tile` from one thread; `image` and `latest_tile` may be read from any."""

    def __init__(self, capture: Capture) -> None:
        self.latest_tile: DisplayTile | None = None
        self._colours = capture.colours
        self._zoom = min(2.0, MAX_SIDE_PX / max(capture.shape))
        self._pixel_um = capture.pixel_um / self._zoom
        shape = tuple(round(side * self._zoom) for side in capture.shape)
        raw = images.read_raw_amplitude(capture, Region(0, 0, *capture.shape))
        self._raw = np.stack([_resize_plane(plane, *shape) for plane in raw])
        self._amplitude = self._raw.copy()
        self._field = 0, 0  # time point and position
        self._phase_range: tuple[float, float] | None = None  # set for a transparent sample
        self._image = images.to_rgb(self._raw * RAW_BRIGHTNESS, self._colours)

    @property
    def image(self) -> DisplayImage:
        layer_name = "Phase" if self._phase_range else "Amplitude"
        name = f"{layer_name}: tiles in {self.latest_tile.colour}" if self.latest_tile else "Raw"
        return DisplayImage(self._image, self._pixel_um, name=name, limits=(0, 255))

    def add_tile(self, tile: DisplayTile) -> None:
        if self.latest_tile is None and images.is_transparent(tile.amplitude, tile.phase):
            self._phase_range = images.compute_display_range(tile.phase - np.median(tile.phase))
        if (field := (tile.time, tile.position)) != self._field:
            self._field, self._amplitude = field, self._raw.copy()
            self._image = images.to_rgb(self._raw * RAW_BRIGHTNESS, self._colours)
        top, left, height, width = tile.region
        rows = slice(round(top * self._zoom), round((top + height) * self._zoom))
        columns = slice(round(left * self._zoom), round((left + width) * self._zoom))
        part = self._amplitude[:, rows, columns]
        if part.size and self._phase_range:
            phase = _resize_plane(tile.phase - np.median(tile.phase), *part.shape[1:])
            self._image[rows, columns] = images.apply_colormap(phase, *self._phase_range)
        elif part.size:
            colour = self._colours.index(tile.colour)
            # Tiles are not yet white-balanced: keep the brightness that the raw frame has here.
            gain = self._raw[colour, rows, columns].mean() / np.fmax(tile.amplitude.mean(), 1e-12)
            part[colour] = gain * _resize_plane(tile.amplitude, *part.shape[1:])
            self._image[rows, columns] = images.to_rgb(part, self._colours)
        self.latest_tile = tile


def _resize_plane(plane: NDArray[np.float32], height: int, width: int) -> NDArray[np.float32]:
    image = Image.fromarray(plane.astype(np.float32))
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
