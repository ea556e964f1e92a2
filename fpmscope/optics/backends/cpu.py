"""The CPU `Backend`: fused loops around FFTW, one frame at a time, so that it stays in cache."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpmscope.optics import formulas
from fpmscope.optics.backends import eager, kernels
from fpmscope.optics.backends.fft_plans import FftWorkspace, get_workspace
from fpmscope.optics.backends.interface import (
    FrameData,
    FrameGroup,
    Gradients,
    IterationResult,
    TileOptics,
)
from fpmscope.optics.backends.kernels import Pairs, Reals
from fpmscope.optics.geometry import Floats
from fpmscope.optics.windows import locate_windows

_UNIT_WEIGHT = np.ones(1, np.float32)
_EMPTY = np.empty((0, 0), np.float32)


class _Frame(NamedTuple):
    number: int
    leds: Sequence[int]
    weights: Reals
    lattice: int
    step: float


class TilePass:
    """Compares the frames of one tile with `spectra`, which may change between frames."""

    def __init__(
        self, data: FrameData, optics: TileOptics, spectra: Tensor, tile: int, led_count: int
    ) -> None:
        self._data, self._tile, self._box = data, tile, tuple(optics.pupils.shape[-2:])
        self._amplitude, self._mask = data.amplitude.numpy()[:, tile], data.mask.numpy()
        self._floor = data.floor[tile].flatten().tolist()
        shifts = optics.shifts[tile, :led_count]
        self._corners = locate_windows(spectra.shape, shifts, self._box).tolist()
        self._pupils = list(view_pairs(optics.pupils[tile]))
        self._factors = list(view_pairs(optics.lattice_factors[:, tile, 0]))
        self._outputs = np.empty((2, 1, self._mask.shape[-1]), np.float32)
        self.spectrum = view_pairs(spectra[tile])
        self.normalisation = 1 / math.prod(data.field_shape)

    def compare_frame(
        self, frame: _Frame, outputs: Reals | None = None
    ) -> tuple[FftWorkspace, float, float]:
        """The workspace, whose `field` holds the gradient; the mean loss and relative error."""
        number, leds, weights, lattice, _ = frame
        workspace = get_workspace(len(leds), self._data.field_shape, self._box)
        for index, led in enumerate(leds):
            window = self.get_window(led, lattice)
            kernels.gather_window(self.spectrum, *window, workspace.filtered[index])
        workspace.to_camera()
        saturated = self._data.saturated.get(number)
        return workspace, *kernels.project_fields(
            workspace.field,
            weights,
            self._amplitude[lattice, number],
            self._mask[lattice],
            _EMPTY if saturated is None else saturated.numpy()[lattice, self._tile],
            self._floor[number],
            self._outputs if outputs is None else outputs,
        )

    def get_window(self, led: int, lattice: int) -> tuple[int, int, Pairs, Pairs]:
        top, left = self._corners[led]
        return top, left, self._pupils[min(led, len(self._pupils) - 1)], self._factors[lattice]


def run_iteration(
    data: FrameData,
    optics: TileOptics,
    spectra: Tensor,
    groups: Sequence[FrameGroup],
    step: float,
    weights: Tensor | None,
    pupil_leds: int,
) -> IterationResult:
    losses = torch.empty((len(spectra), sum(g.frames.stop - g.frames.start for g in groups)))
    # Only a few leading frames of a few iterations take the Wirtinger step, so it is not fused.
    if leading := [group for group in groups if group.wirtinger_step]:
        result = eager.run_iteration(data, optics, spectra, leading, step, weights, pupil_leds)
        losses[:, : result.losses.shape[1]] = result.losses
        result = result._replace(losses=losses)
    else:
        pupil_power = torch.empty((len(spectra), pupil_leds, *optics.pupils.shape[-2:]))
        pupil_gradient = spectra.new_zeros((len(spectra), *optics.pupils.shape[-2:]))
        result = IterationResult(
            spectra.clone(memory_format=torch.contiguous_format),
            losses,
            pupil_gradient,
            pupil_power,
        )
    frames = list(iter_frames(groups[len(leading) :]))
    for tile, tile_losses in enumerate(losses.numpy()):
        tile_pass = TilePass(data, optics, result.spectra, tile, groups[-1].leds.stop)
        led_weights = [] if weights is None else weights[tile].tolist()
        gradient, power = view_pairs(result.pupil_gradient[tile]), result.pupil_power[tile].numpy()
        for column, frame in enumerate(frames, len(tile_losses) - len(frames)):
            workspace, tile_losses[column], _ = tile_pass.compare_frame(frame)
            workspace.to_pupil()
            for index, led in enumerate(frame.leds):
                scale = tile_pass.normalisation * (
                    led_weights[led] if led < len(led_weights) else 1
                )
                window, error = tile_pass.get_window(led, frame.lattice), workspace.error[index]
                kernels.scatter_window(
                    tile_pass.spectrum, *window, error, -step * frame.step * scale
                )
                if led < pupil_leds:
                    kernels.add_pupil_gradient(gradient, error, workspace.filtered[index], scale)
                    kernels.store_intensity(power[led], workspace.filtered[index])
    return result


def compute_gradients(
    data: FrameData,
    optics: TileOptics,
    spectra: Tensor,
    groups: Sequence[FrameGroup],
    weights: Tensor,
) -> Gradients:
    gradient = spectra.new_zeros(spectra.shape)
    log_pupils = spectra.new_zeros((*weights.shape, *optics.pupils.shape[-2:]))
    means, frames = np.empty((*weights.shape, 2), np.float32), list(iter_frames(groups))
    for tile, led_weights in enumerate(weights.tolist()):
        tile_pass = TilePass(data, optics, spectra, tile, groups[-1].leds.stop)
        for_spectrum, for_pupils = view_pairs(gradient[tile]), view_pairs(log_pupils[tile])
        for frame in frames:
            workspace, *means[tile, frame.number] = tile_pass.compare_frame(frame)
            workspace.to_pupil()
            (led,), error = frame.leds, workspace.error[0]
            scale, window = (
                tile_pass.normalisation * led_weights[led],
                tile_pass.get_window(led, frame.lattice),
            )
            kernels.scatter_window(for_spectrum, *window, error, scale)
            kernels.add_pupil_gradient(for_pupils[led], error, workspace.filtered[0], scale)
    losses, relative_errors = torch.from_numpy(means).unbind(-1)
    return Gradients(losses, gradient, log_pupils, relative_errors * weights / 2)


def compute_errors(
    data: FrameData, optics: TileOptics, spectra: Tensor, group: FrameGroup
) -> tuple[Tensor, Tensor]:
    frames = list(iter_frames([group]))
    outputs = torch.empty((len(spectra), len(frames), 2, *data.mask.shape[1:]))
    for tile, tile_outputs in enumerate(outputs.numpy()):
        tile_pass = TilePass(data, optics, spectra, tile, group.leds.stop)
        for frame, frame_outputs in zip(frames, tile_outputs, strict=True):
            tile_pass.compare_frame(frame, frame_outputs)
    power, relative_error = outputs.unbind(2)
    return power, formulas.compute_squared_error(relative_error, power)


def subtract_background(
    counts: NDArray[Any], background: Floats, darks: Sequence[Tensor] | None, out: Tensor
) -> list[float]:
    dark_frames = [_EMPTY] * len(counts) if darks is None else [dark.numpy() for dark in darks]
    return list(map(kernels.subtract_background, counts, background, dark_frames, out.numpy()))


def store_amplitudes(
    images: Sequence[Tensor], scale: Tensor, floor: Tensor, mask: Tensor, out: Tensor
) -> None:
    levels = list(zip(scale.flatten().tolist(), floor.flatten().tolist(), strict=True))
    for lattice, inside, amplitudes in zip(images, mask.numpy(), out.numpy(), strict=True):
        for image, level, amplitude in zip(lattice.numpy(), levels, amplitudes, strict=True):
            kernels.store_amplitude(image, *level, inside, amplitude)


def iter_frames(groups: Sequence[FrameGroup]) -> Iterator[_Frame]:
    for frames, leds, patterns, lattice, _, step in groups:
        for index, number in enumerate(range(frames.start, frames.stop)):
            if patterns is None:
                yield _Frame(number, (leds.start + index,), _UNIT_WEIGHT, lattice, step)
            else:
                lit = np.flatnonzero(row := patterns[index].numpy())
                yield _Frame(number, (leds.start + lit).tolist(), row[lit], lattice, step)


def view_pairs(values: Tensor) -> Pairs:
    """Shares the tensor's memory if it is contiguous, as the backend's own outputs are."""
    return values.contiguous().numpy().view(np.float32)
