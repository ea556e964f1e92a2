"""What stitching keeps of each field. It is small, because a scan may have thousands."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from fpmscope.data.capture import Frames
from fpmscope.data.report import Layer, Status
from fpmscope.data.result import Image, Result
from fpmscope.optics.geometry import Field, Floats
from fpmscope.region import Region
from fpmscope.stitching.settings import DEFAULT_STITCHING

TERM_COUNT = 6


@dataclass(frozen=True)
class ScanField:
    position: int  # its index in the scan
    layers: Mapping[Layer, Frames]
    corner_px: Floats  # nominal (y, x) of pixel (0, 0), in the result's pixels
    status: Status
    resolution_um: float
    trust: Image  # (colour, y, x), over the whole field

    @classmethod
    def from_result(cls, result: Result, position: int, xy_um: tuple[float, float]) -> Self:
        entries, side = result.report.colours, DEFAULT_STITCHING.trust_samples[0]
        trust = [_reduce_trust(np.array(entry.trust_map or [[1]]), side) for entry in entries]
        corner_px = np.array(xy_um[::-1], float) / result.pixel_um
        metrics = result.verdict.status, max(entry.resolution_um for entry in entries)
        return cls(position, result.layers, corner_px, *metrics, np.array(trust, np.float32))

    @property
    def shape(self) -> tuple[int, int]:
        _, height, width = self.layers["amplitude"].shape
        return height, width

    def read_layer(self, layer: Layer, colour: int, region: Region) -> Image:
        """Beyond the field's edges, the edge pixels are repeated."""
        inside = intersect_regions(region, Region(0, 0, *self.shape))
        before = np.subtract(inside[:2], region[:2])
        after = np.subtract(region.shape, inside.shape) - before
        pixels: Image = self.layers[layer][colour, inside.rows, inside.columns]
        return np.pad(pixels, np.c_[before, after], "edge")

    def read_field(self, colour: int, region: Region) -> Field:
        return to_complex(*(self.read_layer(n, colour, region) for n in ("amplitude", "phase")))


def to_complex(amplitude: Image, phase: Image) -> Field:
    field = np.empty(phase.shape, np.complex64)  # several times faster than np.exp
    field.real, field.imag = amplitude * np.cos(phase), amplitude * np.sin(phase)
    return field


def shift_image(image: Field, shift_px: Floats, radius: int) -> Field:
    """Lanczos interpolation by up to half a pixel. It removes a margin of `radius`."""
    for axis, shift in enumerate(shift_px):
        distances = np.arange(-radius, radius + 1) + shift
        kernel = np.sinc(distances) * np.sinc(distances / (radius + 0.5))
        image = ndimage.correlate1d(image, kernel / kernel.sum(), axis)
    return image[radius:-radius, radius:-radius]


def intersect_regions(first: Region, second: Region) -> Region:
    """A side is zero or negative if they do not overlap."""
    top, left = max(first.top, second.top), max(first.left, second.left)
    bottom = min(first.rows.stop, second.rows.stop)
    return Region(top, left, bottom - top, min(first.columns.stop, second.columns.stop) - left)


def find_neighbours(corners: Floats, max_distance: Floats) -> NDArray[np.intp]:
    """(pair, 2) indices of the corners that are within `max_distance` along both axes."""
    pairs = KDTree(corners / max_distance).query_pairs(1, np.inf, output_type="ndarray")
    return np.asarray(pairs[np.lexsort(pairs.T)])


def compute_terms(y: Floats, x: Floats) -> Floats:
    """(..., TERM_COUNT): the basis of a field's phase correction. A field spans -1 to 1."""
    return np.stack(np.broadcast_arrays(1.0, y, x, y * y - 1 / 3, y * x, x * x - 1 / 3), axis=-1)


def _reduce_trust(trust: Floats, side: int) -> Floats:
    """The minimum of each block, so that a small untrusted area stays visible."""
    minima = ndimage.minimum_filter(trust, [-(-length // side) for length in trust.shape])
    indices = ((np.arange(side) * 2 + 1) * length // (2 * side) for length in trust.shape)
    return np.asarray(minima[np.ix_(*indices)])
