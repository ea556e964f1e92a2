"""The `Backend` in eager torch operations, for any device.

The loss is the paper's mean squared change that the amplitude constraint makes to a window of the
spectrum. Its gradient is written by hand, for speed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from fpmscope.optics import formulas, forward
from fpmscope.optics.backends.interface import (
    FrameData,
    FrameGroup,
    Gradients,
    IterationResult,
    TileOptics,
)
from fpmscope.optics.geometry import Floats
from fpmscope.optics.windows import Windows


class _Comparison(NamedTuple):
    pupil: Tensor
    filtered: Tensor
    field: Tensor
    power: Tensor
    relative_error: Tensor

    @property
    def squared_error(self) -> Tensor:
        return formulas.compute_squared_error(self.relative_error, self.power)


def run_iteration(
    data: FrameData,
    optics: TileOptics,
    spectra: Tensor,
    groups: Sequence[FrameGroup],
    step: float,
    weights: Tensor | None,
    pupil_leds: int,
) -> IterationResult:
    windows = _create_windows(
        spectra.clone(memory_format=torch.contiguous_format), optics, groups[-1]
    )
    losses, pupil_gradient = [], spectra.new_zeros((len(spectra), *optics.pupils.shape[-2:]))
    pupil_power = torch.empty((len(spectra), pupil_leds, *windows.box), device=spectra.device)
    for group in groups:
        comparison = _compare_frames(data, optics, windows, group)
        losses.append(comparison.squared_error.mean((-2, -1)))
        error = _compute_window_error(data, comparison, group)
        if weights is not None and group.leds.stop <= weights.shape[1]:
            error.mul_(weights[:, group.leds, None, None])
        windows.add(group.leds, error * comparison.pupil.conj(), -step * group.step)
        if group.leds.stop <= pupil_leds:
            pupil_gradient += (error * comparison.filtered.conj()).sum(1)
            pupil_power[:, group.leds] = forward.compute_intensity(comparison.filtered)
    return IterationResult(windows.spectra, torch.cat(losses, dim=1), pupil_gradient, pupil_power)


def compute_gradients(
    data: FrameData,
    optics: TileOptics,
    spectra: Tensor,
    groups: Sequence[FrameGroup],
    weights: Tensor,
) -> Gradients:
    windows = _create_windows(spectra, optics, groups[-1])
    gradient = _create_windows(torch.zeros_like(spectra), optics, groups[-1])
    losses, floor = torch.empty_like(weights), torch.empty_like(weights)
    log_pupils = spectra.new_empty((*weights.shape, *windows.box))
    for group in groups:
        comparison = _compare_frames(data, optics, windows, group)
        losses[:, group.frames] = comparison.squared_error.mean((-2, -1))
        floor[:, group.frames] = comparison.relative_error.mean((-2, -1))
        error = _compute_window_error(data, comparison, group)
        torch.view_as_real(error).flatten(-2).mul_(weights[:, group.leds, None, None])
        torch.mul(error, comparison.filtered.conj(), out=log_pupils[:, group.leds])
        gradient.add(group.leds, error.mul_(comparison.pupil.conj()))
    return Gradients(losses, gradient.spectra, log_pupils, floor * weights / 2)


def compute_errors(
    data: FrameData, optics: TileOptics, spectra: Tensor, group: FrameGroup
) -> tuple[Tensor, Tensor]:
    comparison = _compare_frames(data, optics, _create_windows(spectra, optics, group), group)
    return comparison.power, comparison.squared_error


def subtract_background(
    counts: NDArray[Any], background: Floats, darks: Sequence[Tensor] | None, out: Tensor
) -> list[float]:
    out.copy_(torch.from_numpy(counts).to(out.device))  # converted there, which halves the transfer
    peaks = out.amax((1, 2))
    out -= out.new_tensor(background)[:, None, None]
    if darks is not None:
        out -= torch.stack([*darks])
    return peaks.tolist()


def store_amplitudes(
    images: Sequence[Tensor], scale: Tensor, floor: Tensor, mask: Tensor, out: Tensor
) -> None:
    for lattice, inside, amplitudes in zip(images, mask, out, strict=True):
        power = formulas.compute_power(lattice, scale, floor)
        torch.mul(power.clamp_(min=0).sqrt_(), inside, out=amplitudes)


def _create_windows(spectra: Tensor, optics: TileOptics, last: FrameGroup) -> Windows:
    *_, rows, columns = optics.pupils.shape
    return Windows(spectra, optics.shifts[:, : last.leds.stop], (rows, columns))


def _compare_frames(
    data: FrameData, optics: TileOptics, windows: Windows, group: FrameGroup
) -> _Comparison:
    frames, leds, patterns, lattice, *_ = group
    shared = optics.pupils.shape[1] - 1
    pupil = optics.pupils[:, leds if leds.stop <= shared else slice(shared, None)]
    pupil = pupil * optics.lattice_factors[lattice]
    filtered, field, intensity = forward.predict_frames(
        windows, leds, pupil, data.field_shape, data.binning, patterns
    )
    power = intensity.add_(data.floor[:, frames]).clamp_(min=formulas.MIN_POWER)
    mask, amplitude = data.mask[lattice], data.amplitude[lattice, :, frames]
    relative_error = formulas.compute_relative_error(mask, amplitude, power.rsqrt())
    for index, frame in enumerate(range(frames.start, frames.stop)):
        if frame in data.saturated:  # a saturated pixel is only a lower bound
            relative_error[:, index].clamp_(max=1 - data.saturated[frame][lattice])
    return _Comparison(pupil, filtered, field, power, relative_error)


def _compute_window_error(data: FrameData, comparison: _Comparison, group: FrameGroup) -> Tensor:
    """The paper's phi_l - phi_h, the gradient for `filtered`. Overwrites `comparison.field`."""
    pupil, filtered, field, power, relative_error = comparison
    box = filtered.shape[-2:]

    def expand_values(values: Tensor) -> Tensor:
        return forward.expand_to_fields(values, data.binning, group.patterns)

    if not group.wirtinger_step:
        return forward.propagate_to_pupil(field.mul_(expand_values(relative_error)), box)

    # Equation 10 descends the intensity loss; equation 9 keeps the phase of its result.
    peak = data.amplitude[group.lattice, :, group.frames].amax((-2, -1), keepdim=True).square()
    step = group.wirtinger_step / peak.clamp(min=formulas.MIN_POWER)
    scaled_error = formulas.compute_intensity_error(relative_error, power) * step
    descent = forward.propagate_to_pupil(field * expand_values(scaled_error), box)
    filtered = filtered - descent * forward.compute_intensity(pupil)
    stepped = forward.propagate_to_camera(filtered, data.field_shape)
    stepped_power = forward.detect_intensity(stepped, data.binning, group.patterns)
    stepped_power.add_(data.floor[:, group.frames]).clamp_(min=formulas.MIN_POWER)
    mask = data.mask[group.lattice].expand_as(power)
    scale = (mask - relative_error) * (power / stepped_power).sqrt_()
    change = field * expand_values(mask) - stepped * expand_values(scale)
    return forward.propagate_to_pupil(change, box)
