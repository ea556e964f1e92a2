"""Split a region into overlapping tiles, and size the grids that a tile is solved on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fpmscope.errors import ErrorCode, ReconstructionError
from fpmscope.optics import forward
from fpmscope.optics.forward import Patch, Shape
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.settings import DEFAULT_SOLVER, TilingSettings
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.region import Region

MIN_TILE_PX = 32
FAST_FACTORS = (1, 3, 5, 7, 9, 11, 15, 21, 25, 27, 35, 45, 75)
HALF_STEP_LATTICES = ((0.0, 0.0), (0.5, 0.5), (0.0, 0.5), (0.5, 0.0))
"""Consecutive offsets are far apart."""


def validate_region(region: tuple[int, int, int, int], frame_shape: Shape) -> Region:
    top, left, height, width = area = Region(*map(int, region))
    if not area.is_inside(frame_shape):
        fault = f"does not lie within the frames of {frame_shape[1]} x {frame_shape[0]}"
    elif min(height, width) < MIN_TILE_PX:
        fault = f"is too small: each side must be at least {MIN_TILE_PX}"
    else:
        return area
    message = f"The region of {width} x {height} pixels at left {left}, top {top} {fault}."
    raise ReconstructionError(message, ErrorCode.INVALID_PARAMETER, parameter="region")


def choose_upsampling(systems: Sequence[SystemModel]) -> int:
    """Result pixels along a camera pixel, enough for the widest synthetic aperture."""
    cutoff = max((np.abs(s.compute_sines()).max() / s.na + 1) * s.cutoff_per_px for s in systems)
    # A critically sampled result looks blocky, and its amplitude and phase alias.
    return max(2, math.ceil(1.15 * 2 * cutoff))


def find_fft_size(min_size: float) -> int:
    """The next length with a fast FFT: a power of two, from 4 up, times a small number."""
    return min(odd << max(2, math.ceil(math.log2(min_size / odd))) for odd in FAST_FACTORS)


def split_length(length: int, max_size: int, overlap: int) -> tuple[int, list[int]]:
    """The size and the starts of as few equal, overlapping pieces as cover a length."""
    count = max(1, math.ceil((length - overlap) / (max_size - overlap)))
    size = math.ceil((length + (count - 1) * overlap) / count)
    return size, np.linspace(0, length - size, count).round().astype(int).tolist()


def split_region(
    region: Region, systems: Sequence[SystemModel], settings: TilingSettings
) -> list[list[Region]]:
    """Tiles are smaller where the camera is coarse, or the LEDs many, so that memory is bounded."""
    samples_per_px = max((4 * system.cutoff_per_px) ** 2 * len(system.used) for system in systems)
    max_side = int(np.sqrt(settings.max_samples / samples_per_px).clip(*settings.max_side_range_px))
    height, tops = split_length(region.height, max_side, settings.overlap_px)
    width, lefts = split_length(region.width, max_side, settings.overlap_px)
    return [
        [Region(region.top + top, region.left + left, height, width) for left in lefts]
        for top in tops
    ]


def compute_centre_um(tile: Region, frame_shape: Shape, pixel_um: float) -> Floats:
    """The position of a tile's middle pixel, from the centre of the frame."""
    middle = np.array([tile.top + tile.height // 2, tile.left + tile.width // 2])
    return np.asarray((middle - (np.array(frame_shape) - 1) / 2) * pixel_um)


@dataclass(frozen=True)
class Grid:
    """The arrays on which a tile is solved.

    A field needs only `box` samples, and its intensity twice as many each way. Where the camera
    has that many, frames are downsampled to them and split into four interleaved lattices,
    each of which costs one transform of the size of the box. Coarser cameras keep their pixels.
    """

    data: Shape  # camera pixels that were measured
    domain: Shape  # camera pixels that are solved for
    box: Shape  # frequencies that hold the pupil
    patch: Patch

    @classmethod
    def from_system(
        cls,
        data: Shape,
        system: SystemModel,
        settings: TilingSettings = DEFAULT_SOLVER.tiling,
        slack: float = 0.0,
    ) -> "Grid":
        """`slack` leaves room, in pupil radii, for a pupil that may still grow or shift."""
        margin_px = settings.margins_px[min(data) > settings.large_tile_px]
        margin_px = max(margin_px, math.ceil(1.5 * system.blur_um / system.pixel_um))
        max_sine = system.na * (1 + system.edge_width + slack)
        fraction = 2 * max_sine * system.pixel_um / system.wavelength_um
        domain_y, domain_x = (find_fft_size(side + 2 * margin_px) for side in data)
        box = (find_fft_size(fraction * domain_y + 1), find_fft_size(fraction * domain_x + 1))
        patch = Patch.from_pixels((domain_y, domain_x), system.pixel_um, system.wavelength_um)
        return cls(data, (domain_y, domain_x), box, patch)

    @property
    def corner(self) -> Shape:
        """Where the data begin in the domain; their middle pixel lies on its middle pixel."""
        return self.domain[0] // 2 - self.data[0] // 2, self.domain[1] // 2 - self.data[1] // 2

    def crop_to_data(self, values: Tensor, upsampling: int = 1) -> Tensor:
        """The measured part of values that cover the domain."""
        top, left, height, width = (n * upsampling for n in (*self.corner, *self.data))
        return values[..., top : top + height, left : left + width]

    @property
    def cropped(self) -> bool:
        return all(2 * box <= side for box, side in zip(self.box, self.domain, strict=True))

    @property
    def binning(self) -> int:
        """Samples of the field along one side of a camera pixel that is too coarse for it."""
        return max(math.ceil(box / side) for box, side in zip(self.box, self.domain, strict=True))

    @property
    def image(self) -> Shape:
        """The size of a whole frame after downsampling."""
        return (2 * self.box[0], 2 * self.box[1]) if self.cropped else self.domain

    @property
    def field(self) -> Shape:
        """The size of the field that one transform gives."""
        if self.cropped:
            return self.box
        return self.domain[0] * self.binning, self.domain[1] * self.binning

    @property
    def lattices(self) -> tuple[tuple[float, float], ...]:
        """The (y, x) offset of each lattice, in samples of the field."""
        if self.cropped:
            return HALF_STEP_LATTICES
        return (((1 - self.binning) / 2,) * 2,)

    def split_lattices(self, image: Tensor) -> list[Tensor]:
        if not self.cropped:
            return [image]
        return [image[..., round(2 * y) :: 2, round(2 * x) :: 2] for y, x in self.lattices]

    def extract_sample(
        self,
        spectra: Tensor,
        curvature_per_mm: float,
        upsampling: int,
        tilts: Floats | None = None,
        displacements_um: Floats | None = None,
    ) -> Tensor:
        """The sample under the data, without the illumination's curvature.

        `spectra` is (tiles, ..., y, x). Each tile gets the phase slope that is equivalent to
        its (y, x) tilt, a sine, and is shifted back by its displacement.
        """
        if displacements_um is not None and displacements_um.any():
            spectra = _apply_ramps(spectra, displacements_um / self.patch.size_um)
        shape = self.domain[0] * upsampling, self.domain[1] * upsampling
        field = forward.to_field(forward.resize_spectrum(spectra, shape))
        curvature = self.patch.compute_curvature(shape, -curvature_per_mm, spectra.device)
        field = self.crop_to_data(field, upsampling) * self.crop_to_data(curvature, upsampling)
        return field if tilts is None else _apply_ramps(field, tilts / self.patch.sine_step / shape)

    def compute_spectrum_shape(self, sines: Floats) -> Shape:
        """Large enough for the windows of these LEDs."""
        steps = np.abs(np.rint(sines.reshape(-1, 2) / self.patch.sine_step)).max(axis=0)
        return find_fft_size(2 * steps[0] + self.box[0]), find_fft_size(2 * steps[1] + self.box[1])


def _apply_ramps(values: Tensor, cycles_per_sample: Floats) -> Tensor:
    """(tiles, ..., y, x) values, each tile's times a linear phase."""
    shape, device = (values.shape[-2], values.shape[-1]), values.device
    ramps = [forward.compute_shift_ramp(shape, (1, 1), rate, device) for rate in cycles_per_sample]
    return (values.movedim(0, -3) * torch.stack(ramps)).movedim(-3, 0)
