"""One tile of the sample, stored as the spectrum from which every LED's frame is computed."""

import math

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from fpmscope.devices.mock.samples import SampleGrid, SampleRenderer
from fpmscope.optics import forward
from fpmscope.optics.forward import Patch, Shape
from fpmscope.optics.geometry import Floats
from fpmscope.optics.pupil import Pupil
from fpmscope.optics.windows import Windows

TAPER_PX = 20  # a tile's edge tapers to its mean, so that the periodic boundary scatters no light
PADDING_PX = 160
EDGE_BAND = 0.08  # in pupil radii
CHUNK_LEDS = 4
EXACT_LEDS = 4  # a larger pattern is summed on a coarser grid, without padding


class Tile:
    """`grid` covers `patch`, and is an integer factor finer than the camera pixels of `shape`."""

    def __init__(
        self,
        sample: SampleRenderer,
        seed: int,
        grid: SampleGrid,
        patch: Patch,
        shape: Shape,
        spectrum_shape: Shape,
        height_mm: float,
    ) -> None:
        field, fine, curvature = sample(grid, patch.wavelength_um, seed), grid.shape, 1 / height_mm
        self.patch, self.shape, self.curvature_per_mm = patch, shape, curvature
        self.pixel_um, self.mean = patch.size_um[0] / shape[0], complex(field.mean())
        taper = torch.outer(*(_compute_taper(n, TAPER_PX * fine[0] // shape[0]) for n in fine))
        field = ((field - self.mean) * taper + self.mean) * patch.compute_curvature(fine, curvature)
        self.spectrum = forward.resize_spectrum(forward.to_spectrum(field), spectrum_shape)

    def render_intensity(self, pupil: Pupil, sines: Floats, weights: Floats, live: bool) -> Tensor:
        """The incoherent sum over the LEDs. With `live`, a large pattern's angles are rounded."""
        box = self.patch.compute_pupil_box(pupil.na)
        # An intensity is band-limited to twice the aperture, so the sum can use a coarser grid.
        coarse = next_fast_len(2 * box[0], real=True), next_fast_len(2 * box[1], real=True)
        if len(sines) > EXACT_LEDS and coarse[0] <= self.shape[0] and coarse[1] <= self.shape[1]:
            return self._render_pattern(pupil, sines, weights, box, coarse, live)
        total = torch.zeros(self.shape)
        for sine, weight in zip(sines, weights.tolist(), strict=True):
            total.add_(self._render_led(pupil, sine), alpha=weight)
        return total

    def _render_led(self, pupil: Pupil, sine: Floats) -> Tensor:
        spectrum, patch, shape = self.spectrum, self.patch, self.shape
        spread = math.hypot(*patch.size_um) / 2e3 * self.curvature_per_mm
        if abs(math.hypot(*sine) - pupil.na) <= spread + EDGE_BAND * pupil.na:
            # The aperture edge cuts the direct light, whose fringes extend beyond the margins.
            spectrum, patch, shape = self._pad_tile(math.hypot(*sine) + 1.05 * pupil.na)
        frame = forward.render_frames(spectrum, patch, pupil, sine[None], shape)[0]
        top, left = (shape[0] - self.shape[0]) // 2, (shape[1] - self.shape[1]) // 2
        return frame[top : top + self.shape[0], left : left + self.shape[1]]

    def _pad_tile(self, max_sine: float) -> tuple[Tensor, Patch, Shape]:
        """The tile, padded with its mean transmission."""
        height, width = (2 * next_fast_len(side // 2 + PADDING_PX) for side in self.shape)
        patch = Patch.from_pixels((height, width), self.pixel_um, self.patch.wavelength_um)
        upsample = math.ceil(2.1 * max_sine * self.pixel_um / patch.wavelength_um)
        fine = self.shape[0] * upsample, self.shape[1] * upsample
        field = forward.to_field(forward.resize_spectrum(self.spectrum, fine))
        detail = field * self.patch.compute_curvature(fine, -self.curvature_per_mm) - self.mean
        wide = height * upsample, width * upsample
        field = forward.resize_spectrum(detail, wide) + self.mean
        spectrum = forward.to_spectrum(field * patch.compute_curvature(wide, self.curvature_per_mm))
        return spectrum, patch, (height, width)

    def _render_pattern(
        self, pupil: Pupil, sines: Floats, weights: Floats, box: Shape, coarse: Shape, live: bool
    ) -> Tensor:
        shifts, remainders = self.patch.quantise_sines(sines)
        windows = Windows(self.spectrum[None], shifts[None], box)
        y, x = self.patch.compute_sine_axes(box)
        offsets = torch.tensor(remainders, dtype=torch.float32)[:, :, None, None]
        pupils = pupil.values(y, x)[None, None]
        total, pattern = torch.zeros(coarse), torch.tensor(weights[None], dtype=torch.float32)
        for first in range(0, len(sines), CHUNK_LEDS):
            leds = slice(first, first + CHUNK_LEDS)
            if not live:
                pupils = pupil.values(y + offsets[leds, 0], x + offsets[leds, 1])[None]
            prediction = forward.predict_frames(windows, leds, pupils, coarse, 1, pattern[:, leds])
            total += prediction.intensity[0, 0]
        smooth = forward.to_field(forward.resize_spectrum(forward.to_spectrum(total), self.shape))
        return smooth.real.clamp_(min=0)


def _compute_taper(count: int, width: int) -> Tensor:
    inward = torch.arange(count).minimum(count - torch.arange(count))
    return torch.sin(math.pi / 2 * (inward / width).clamp(max=1)) ** 2
