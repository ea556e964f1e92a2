"""Captures with a known truth, and a score against it.

The simulation shares no optics with the product: each LED's exact spherical wave lights a slide
larger than the frame, in NumPy. So a mistake of sign or sampling cannot cancel out.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import fft, ndimage, signal
from skimage.metrics import structural_similarity

from fpmscope import Capture
from fpmscope.devices.mock.samples import SAMPLES, SampleGrid

SURROUND_PX = 48
BLACK, WHITE, CLEAR = 100, 4095, 2200
BORDER_PX = 12


@dataclass(frozen=True)
class Scene:
    shape: tuple = (128, 128)
    sample: object = "tissue"  # a mock slide's name, or a function of (y, x) in micrometres
    seed: int = 0
    wavelength_um: float = 0.532
    na: float = 0.1
    pixel_um: float = 0.8625
    leds: np.ndarray = field(default_factory=lambda: create_led_grid(9))  # nominal, in mm
    zoom: int = 2
    binning: int = 1  # camera pixels that are this many times larger
    gaussian_noise: float | None = None  # in place of a 12-bit camera
    dark_field_exposure: float = 20

    # Not passed to the solver.
    defocus_um: float = 0
    coma_rad: float = 0
    shift_mm: tuple = (0, 0)
    rotation_deg: float = 0
    height_change_mm: float = 0
    uneven_leds: float = 0
    extra_curvature_per_mm: float = 0

    @cached_property
    def slide(self):
        shape = tuple(fft.next_fast_len(side + 2 * SURROUND_PX) * self.zoom for side in self.shape)
        step = self.pixel_um / self.zoom
        corner = tuple(-(SURROUND_PX + (side - 1) / 2) * self.pixel_um for side in self.shape)
        y, x = np.ix_(
            *(start + step * np.arange(n) for start, n in zip(corner, shape, strict=True))
        )
        if callable(self.sample):
            return y, x, np.broadcast_to(self.sample(y, x), shape).astype(np.complex64)
        drawn = SAMPLES[self.sample](SampleGrid(corner, shape, step), self.wavelength_um, self.seed)
        return y, x, drawn.numpy()

    @property
    def truth(self):
        inside = (slice(SURROUND_PX * self.zoom, (SURROUND_PX + n) * self.zoom) for n in self.shape)
        return self.slide[2][tuple(inside)]

    @cached_property
    def exposure(self):
        steep = np.hypot(*self.leds.T[:2]) / np.linalg.norm(self.leds, axis=1) > 1.7 * self.na
        return np.where(steep & (self.gaussian_noise is None), self.dark_field_exposure, 1.0)

    @cached_property
    def frames(self):
        rng = np.random.default_rng(self.seed)
        y, x, slide = self.slide
        edges = [signal.windows.tukey(n, 1.5 * SURROUND_PX * self.zoom / n) for n in slide.shape]
        quadratic_term = (
            np.pi * self.extra_curvature_per_mm / 1e3 * (y * y + x * x) / self.wavelength_um
        )
        slide = (slide * np.outer(*edges) * np.exp(1j * quadratic_term)).astype(np.complex64)
        coarse = [n // self.zoom for n in slide.shape]
        band = np.ix_(*((fft.fftfreq(n) * n).round().astype(int) for n in coarse))
        position = (self.leds[:, 0] + 1j * self.leds[:, 1]) * np.exp(
            1j * np.radians(self.rotation_deg)
        )
        position = 1e3 * (position + complex(*self.shift_mm))
        heights = 1e3 * (self.leds[:, 2] + self.height_change_mm)
        pupil = self._compute_pupil(coarse)
        frames = []
        for at, height, exposure in zip(position, heights, self.exposure, strict=True):
            path = np.sqrt((y - at.imag) ** 2 + height**2 + (x - at.real) ** 2)
            phase = (path / self.wavelength_um % 1 * (2 * np.pi)).astype(np.float32)
            spectrum = fft.fft2(slide * (np.cos(phase) + 1j * np.sin(phase)), norm="forward")
            image = np.abs(fft.ifft2(spectrum[band] * pupil, norm="forward")) ** 2
            image = image[SURROUND_PX:, SURROUND_PX:][: self.shape[0], : self.shape[1]]
            dose = exposure * (height**2 / (height**2 + abs(at) ** 2)) ** 2
            frames.append(
                self._record_frame(image * dose * (1 + self.uneven_leds * rng.uniform(-1, 1)), rng)
            )
        return np.array(frames)

    def _compute_pupil(self, shape):
        sine_y, sine_x = np.ix_(
            *(fft.fftfreq(n, self.pixel_um) * self.wavelength_um for n in shape)
        )
        rho = np.hypot(sine_y, sine_x) / self.na
        depth = np.sqrt(np.maximum(1 - sine_y**2 - sine_x**2, 0)) - 1
        phase = 2 * np.pi * self.defocus_um / self.wavelength_um * depth
        phase += self.coma_rad * np.sqrt(8) * (3 * rho**2 - 2) * sine_x / self.na
        return (np.clip((1.012 - rho) / 0.024, 0, 1) * np.exp(1j * phase)).astype(np.complex64)

    def _record_frame(self, image, rng):
        rows, columns = (side // self.binning for side in image.shape)
        image = image.reshape(rows, self.binning, columns, self.binning).mean((1, 3))
        if self.gaussian_noise is not None:
            return (image + rng.normal(0, self.gaussian_noise, image.shape)).astype(np.float32)
        counts = rng.poisson(image * CLEAR * 2.7) / 2.7 + rng.normal(BLACK, 0.8, image.shape)
        return counts.round().clip(0, WHITE).astype(np.uint16)

    @cached_property
    def limit(self):
        """The score of the truth itself, as far as the synthetic aperture holds it."""
        step = self.pixel_um / self.zoom / self.wavelength_um
        slide = self.slide[2]
        sine_y, sine_x = np.ix_(*(fft.fftfreq(n, step) for n in slide.shape))
        held = np.zeros(slide.shape, bool)
        for x, y, _ in self.leds / np.linalg.norm(self.leds, axis=1, keepdims=True):
            held |= np.hypot(sine_y - y, sine_x - x) < self.na
        best = fft.ifft2(fft.fft2(slide) * held)[
            SURROUND_PX * self.zoom :, SURROUND_PX * self.zoom :
        ]
        return compute_score(best[: len(self.truth), : self.truth.shape[1]], self.truth, self.zoom)

    def create_capture(self, **changes):
        camera = {"black_level": BLACK, "white_level": WHITE}
        arguments = {
            "frames": self.frames,
            "wavelength_um": self.wavelength_um,
            "pixel_um": self.pixel_um * self.binning,
            "na": self.na,
            "led_xyz_mm": self.leds,
            "exposure": self.exposure,
            **(camera if self.gaussian_noise is None else {"black_level": 0}),
        }
        return Capture.from_arrays(**arguments | changes)

    def score_result(self, result, colour=0, physics=False):
        amplitude = (result.physics_amplitude if physics else result.amplitude)[colour]
        phase = (result.physics_phase if physics else result.phase)[colour]
        return compute_score(amplitude * np.exp(1j * phase), self.truth, self.zoom, self.binning)


def create_led_grid(side, pitch_mm=4.0, height_mm=100.0):
    y, x = (np.indices((side, side)).reshape(2, -1) - (side - 1) / 2) * pitch_mm
    return np.column_stack([x, y, np.full(side * side, height_mm)])


@dataclass(frozen=True)
class Score:
    amplitude_db: float  # PSNR, with clear slide as the peak
    amplitude_ssim: float
    phase_rad: float  # RMS error, after the best plane
    phase_db: float  # PSNR, with the truth's range as the peak
    phase_ssim: float


def compute_score(field, truth, zoom, binning=1):
    """Only a scale and a phase plane are fitted out: no frame can show those."""
    for axis, side in enumerate(truth.shape):
        field = signal.resample(field, side, axis=axis)
    if binning > 1:  # a large pixel's centre lies between the small ones'
        field = fft.ifft2(ndimage.fourier_shift(fft.fft2(field), zoom * (binning - 1) / 2))
    inner = (slice(BORDER_PX * zoom, -BORDER_PX * zoom),) * 2
    field, truth = field[inner], truth[inner]
    found, true = np.abs(field), np.abs(truth).astype(float)
    found = found * (found * true).sum() / (found * found).sum()

    ratio = field * truth.conj()
    y, x = np.indices(ratio.shape)
    lag = min(ratio.shape) // 8
    slopes = [np.angle(np.vdot(r[:-lag], r[lag:])) / lag for r in (ratio, ratio.T)]
    ratio = ratio * np.exp(-1j * (slopes[0] * y + slopes[1] * x))
    error = np.angle(ratio * ratio.sum().conj())
    error -= error.mean()
    for along in (y - y.mean(), x - x.mean()):
        error -= along * (error * along).sum() / (along * along).sum()
    phase = np.angle(truth * truth.mean().conj()).astype(float)
    span = max(np.ptp(phase), 1.0)
    return Score(
        -10 * np.log10(np.mean((found - true) ** 2)),
        structural_similarity(true, found, data_range=1),
        error.std(),
        20 * np.log10(span / error.std()),
        structural_similarity(phase, phase + error, data_range=span),
    )
