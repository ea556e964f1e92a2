"""The optics and LED geometry that self-calibration estimates, for one colour.

Points on the sample are (y, x) in micrometres from the centre of the frame.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fpmscope.data.patterns import Patterns
from fpmscope.optics.geometry import Floats, compute_falloff, compute_sines
from fpmscope.optics.pupil import EDGE_WIDTH, compute_defocus_rad_per_um
from fpmscope.reconstruction.corrections.camera_model import CameraModel

ZERNIKE_TERMS = 12
"""Noll 4 to 15."""

FIELD_TERMS = 6


def compute_field_terms(at_um: ArrayLike) -> Floats:
    """1, y, x, y², xy, x² in millimetres: the polynomial basis of the field maps."""
    at_mm: Floats = np.asarray(at_um, float) / 1e3
    y, x = at_mm[..., 0], at_mm[..., 1]
    return np.stack([np.ones_like(y), y, x, y * y, x * y, x * x], axis=-1)


@dataclass(frozen=True)
class SystemModel:
    wavelength_um: float
    pixel_um: float
    na: float
    led_xyz_mm: Floats  # (LED, 3)
    dose: Floats  # (frame,) counts through clear slide
    background: Floats  # (frame,) counts without light from the sample, beyond the dark frames
    noise: Floats  # (frame,) standard deviation in counts
    used: NDArray[np.bool_]  # (frame,) false for missing frames and dead LEDs
    white_level: float | None = None
    edge_width: float = EDGE_WIDTH
    extra_curvature_per_mm: float = 0.0  # beyond the LEDs' own, as from a non-telecentric lens
    zernike_map: Floats = field(default_factory=lambda: np.zeros((FIELD_TERMS, ZERNIKE_TERMS)))
    displacement_map: Floats = field(default_factory=lambda: np.zeros((FIELD_TERMS, 2)))
    """Micrometres by which this colour's image lies off the reference colour's."""
    flat_map: Floats = field(default_factory=lambda: np.eye(FIELD_TERMS)[0])  # vignetting
    hot_um: Floats = field(default_factory=lambda: np.zeros((0, 2)))  # pixels known to be hot
    multiplexing: Patterns | None = None  # None is the identity
    camera: CameraModel = field(default_factory=CameraModel)

    @cached_property
    def patterns(self) -> Patterns:
        """Weights are relative to each frame's brightest LED, which `dose` refers to."""
        return self.multiplexing or Patterns.create_identity(len(self.led_xyz_mm))

    @cached_property
    def first_entries(self) -> NDArray[np.int64]:
        """(frame,) indices into the entries of `patterns`."""
        return np.searchsorted(self.patterns.frame_indices, np.arange(len(self.patterns)))

    @property
    def first_leds(self) -> NDArray[np.int64]:
        """(frame,): for a single-LED frame, its LED."""
        return self.patterns.led_indices[self.first_entries]

    @property
    def single_led(self) -> NDArray[np.bool_]:
        """(frame,): the used frames that have one LED."""
        return np.asarray(self.used & (np.bincount(self.patterns.frame_indices) == 1))

    @property
    def height_mm(self) -> float:
        return float(np.median(self.led_xyz_mm[:, 2]))

    @property
    def curvature_per_mm(self) -> float:
        return 1 / self.height_mm + self.extra_curvature_per_mm

    @property
    def cutoff_per_px(self) -> float:
        """The pupil's radius, in cycles per camera pixel."""
        return self.na * self.pixel_um / self.wavelength_um

    @property
    def blur_um(self) -> float:
        """The radius of the disc over which defocus spreads a point."""
        rad_per_um = compute_defocus_rad_per_um(self.na, self.wavelength_um)
        return float(abs(self.zernike_map[0, 0] / rad_per_um) * self.na)

    def compute_sines(self, at_um: ArrayLike = (0.0, 0.0)) -> Floats:
        """(..., LED, 2) at the points (..., 2)."""
        tilt = np.asarray(at_um, float)[..., None, :] * self.extra_curvature_per_mm / 1e3
        return np.asarray(compute_sines(self.led_xyz_mm, at_um) + tilt)

    def compute_radii(self, at_um: ArrayLike = (0.0, 0.0)) -> Floats:
        """Each LED's distance from the axis, in pupil radii: under 1 is bright field."""
        return np.asarray(np.linalg.norm(self.compute_sines(at_um), axis=-1) / self.na)

    def compute_frame_radii(self, at_um: ArrayLike = (0.0, 0.0)) -> Floats:
        """(frame,): the radius of each frame's innermost LED."""
        radii = self.compute_radii(at_um)[self.patterns.led_indices]
        return np.minimum.reduceat(radii, self.first_entries)

    def compute_dose(self, at_um: ArrayLike) -> Floats:
        """(..., frame). The LEDs of a frame share their mean falloff over the field."""
        leds, entries = self.led_xyz_mm[self.patterns.led_indices], self.first_entries
        local, central = (compute_falloff(compute_sines(leds, at)) for at in (at_um, (0, 0)))
        dimming = np.add.reduceat(local, entries, -1) / np.add.reduceat(central, entries)
        vignetting: Floats = compute_field_terms(at_um) @ self.flat_map
        return np.asarray(self.dose * dimming * vignetting[..., None])

    def compute_zernike_rad(self, at_um: ArrayLike = (0.0, 0.0)) -> Floats:
        return np.asarray(compute_field_terms(at_um) @ self.zernike_map)

    def add_zernike(self, change_rad: Floats) -> "SystemModel":
        """A copy with `change_rad` added to the first Zernike weights, over the whole field."""
        zernike_map = self.zernike_map.copy()
        zernike_map[0, : len(change_rad)] += change_rad
        return replace(self, zernike_map=zernike_map)
