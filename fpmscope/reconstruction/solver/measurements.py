"""Convert raw counts to the amplitudes that the solver compares its model with."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fpmscope.cancellation import CancelToken
from fpmscope.optics.backends.interface import FrameData
from fpmscope.optics.backends.selection import select_backend
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.compute import get_thread_buffer
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.solver.downsampling import Downsampler, locate_samples
from fpmscope.reconstruction.solver.illumination import Illumination, plan_illumination
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.reconstruction.tiling import Grid

MIN_FLOOR = 1e-7
CPU_CHUNK_FRAMES = 4
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Measurements(FrameData):
    grid: Grid
    illumination: Illumination
    centres_um: Floats  # (tile, 2)
    noise: Tensor  # (tile, frame): standard deviation of the intensity, after downsampling
    saturated_fraction: Floats  # (tile, frame)

    @cached_property
    def variances(self) -> Tensor:
        """(2, tile, frame): of the amplitude about its mean, and of its noise."""
        amplitude, fraction = self.amplitude[0], self.mask[0].mean()
        power = amplitude.square().mean((-2, -1)) / fraction
        signal = (power - (amplitude.mean((-2, -1)) / fraction).square()).clamp(min=1e-7 * power)
        # Noise was measured at intensity 1, and shot noise grows on clearer slide.
        return torch.stack([signal, self.noise.square() * power.clamp(min=1) / (4 * power + 1e-30)])


def load_measurements(
    tiles: Sequence[RawTile],
    system: SystemModel,
    grid: Grid,
    settings: SolverSettings,
    device: torch.device = CPU,
    cancel: CancelToken | None = None,
    reuse_buffer: bool = False,
) -> Measurements:
    """With `reuse_buffer`, the result is valid only until this thread's next such call."""
    centres_um = np.array([tile.centre_um for tile in tiles])
    illumination = plan_illumination(system, centres_um, settings.illumination, device)
    order = illumination.frame_order
    chunk = CPU_CHUNK_FRAMES if device.type == "cpu" else len(order)
    downsampler = Downsampler(grid, chunk, device, settings.downsampling)
    dose = system.compute_dose(centres_um)[:, order]
    noise = downsampler.frames.new_tensor(system.noise[order] * downsampler.noise_gain / dose)
    in_noise = settings.floor_in_noise if grid.cropped else settings.aliased_floor_in_noise
    floor = (in_noise * settings.noise_aware * noise + MIN_FLOOR)[..., None, None]
    axes = zip(grid.image, grid.domain, grid.corner, grid.data, strict=True)
    inside = torch.outer(*(locate_samples(*axis)[1].float() for axis in axes))
    mask = torch.stack(grid.split_lattices(inside.to(device)))
    shape = (len(mask), *dose.shape, *mask.shape[1:])
    amplitude = get_thread_buffer(shape, device) if reuse_buffer else mask.new_empty(shape)
    saturated: dict[int, Tensor] = {}
    saturated_fraction = np.zeros(dose.shape)

    scale, backend = noise.new_tensor(1 / dose)[..., None, None], select_backend(device)
    for (t, tile), start in itertools.product(enumerate(tiles), range(0, len(order), chunk)):
        if cancel is not None:
            cancel.check()
        frames, count = slice(start, start + chunk), min(chunk, len(order) - start)
        clipped = tile.correct_frames(order[frames], system, out=downsampler.frames[:count])
        for index, pixels in clipped.items():
            if start + index not in saturated:
                saturated[start + index] = torch.zeros_like(amplitude[:, :, 0])
            saturated[start + index][:, t] = _resample_mask(pixels, grid)
            saturated_fraction[t, start + index] = float(pixels.float().mean())
        views = grid.split_lattices(downsampler.downsample_frames()[:count])
        out = amplitude[:, t, frames]
        backend.store_amplitudes(views, scale[t, frames], floor[t, frames], mask, out)
    frame_data = amplitude, mask, floor, saturated, grid.field, grid.binning
    return Measurements(*frame_data, grid, illumination, centres_um, noise, saturated_fraction)


def _resample_mask(mask: Tensor, grid: Grid) -> Tensor:
    """(lattice, y, x): 1 on each sample that one of the mask's pixels overlaps."""
    image = torch.zeros(grid.image, device=mask.device)
    axes = zip(mask.nonzero().T, grid.corner, grid.image, grid.domain, strict=True)
    ends = [
        [(pixels + start) * count // side, ((pixels + start + 1) * count - 1) // side]
        for pixels, start, count, side in axes
    ]
    for rows, columns in itertools.product(*ends):
        image[rows, columns] = 1
    return torch.stack(grid.split_lattices(image))
