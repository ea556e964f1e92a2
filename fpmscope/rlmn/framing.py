"""Encode any rig's spectrum as the network's input, and decode its output to a spectrum."""

import torch
from torch import Tensor

from fpmscope.optics import forward
from fpmscope.optics.forward import Patch

LOW_FREQUENCY_CUTOFF = 0.25
"""In pupil radii. Lower frequencies exceed the network's receptive field and stay unchanged."""
INPUT_GAIN = 12.0
WHITENING = (0.08, 0.25)
"""The weight at zero frequency, and the knee of the high-pass filter in cycles per pixel."""


class FieldEncoder:
    """The measured part of (tile, y, x) spectra, at mean intensity 1, low-pass phase removed."""

    def __init__(
        self, spectra: Tensor, patch: Patch, na: float, window: tuple[slice, slice]
    ) -> None:
        """`window` is the rows and columns that the frames cover, on the grid of `spectra`."""
        self.shape, self._window = (spectra.shape[1], spectra.shape[2]), window
        axes = patch.compute_sine_axes(self.shape, spectra.device)
        y, x = (axis / (LOW_FREQUENCY_CUTOFF * na) for axis in axes)
        # The clamp keeps denormal numbers, which are slow on CPUs, out of the FFTs.
        self._low_pass = (y * y + x * x).square_().clamp_(max=30).neg_().exp_()

        # The RMS amplitude of a bright-field image through the objective.
        diameters = (2 * max(1, round(na / step)) for step in patch.sine_step)
        pupil_shape = [*map(min, diameters, self.shape)]
        rows, columns = (
            slice(part.start * coarse // fine, -(-part.stop * coarse // fine))
            for part, coarse, fine in zip(window, pupil_shape, self.shape, strict=True)
        )
        field = forward.to_field(forward.resize_spectrum(spectra, pupil_shape))
        power = forward.compute_intensity(field[:, rows, columns])
        self.rms_amplitude = power.mean((1, 2), keepdim=True).sqrt().clamp(min=1e-3)

        smooth = self.to_field(spectra * self._low_pass) / self.rms_amplitude
        # Where the low-pass field vanishes its phase is undefined, and the correction fades out.
        self.carrier = smooth * (forward.compute_intensity(smooth) + 0.02**2).rsqrt_()

        # Samples are mostly low-frequency and errors high-frequency, so the input is whitened.
        min_weight, knee = WHITENING
        y, x = ((torch.arange(n, device=spectra.device) - n // 2) / n / knee for n in self.shape)
        squared = y[:, None] ** 2 + x * x
        weights = ((squared + min_weight**2) / (squared + 1)).sqrt_()
        self.images = self.encode_field(self.to_field(spectra * weights) * INPUT_GAIN)

    def crop_window(self, padded: Tensor) -> Tensor:
        return padded[:, self._window[0], self._window[1]]

    def to_field(self, spectra: Tensor) -> Tensor:
        return self.crop_window(forward.to_field(spectra))

    def to_spectra(self, field: Tensor) -> Tensor:
        padded = field.new_zeros((len(field), *self.shape))
        self.crop_window(padded).copy_(field)
        return forward.to_spectrum(padded)

    def apply_low_pass(self, field: Tensor) -> Tensor:
        return self.to_field(self.to_spectra(field) * self._low_pass)

    def encode_field(self, field: Tensor) -> Tensor:
        """(tile, 2, y, x): the components in phase and in quadrature with the carrier."""
        return torch.view_as_real(field * self.carrier.conj() / self.rms_amplitude).movedim(-1, 1)

    def decode_correction(self, channels: Tensor) -> Tensor:
        """The spectra that the network's output adds to the sample's."""
        field = torch.complex(*channels.unbind(1)) * self.carrier * self.rms_amplitude
        return self.to_spectra(field).mul_(1 - self._low_pass)
