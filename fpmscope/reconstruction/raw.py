"""A tile's raw counts, and their correction for camera defects."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from fpmscope.data.capture import Frames, Stack
from fpmscope.optics.backends.selection import select_backend
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.corrections import bayer
from fpmscope.reconstruction.corrections.stray_light import estimate_stray_light
from fpmscope.reconstruction.settings import DEFAULT_SOLVER, RawSettings
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.reconstruction.tiling import compute_centre_um
from fpmscope.region import Region

DEFAULT_RAW = DEFAULT_SOLVER.raw


@dataclass(frozen=True)
class _LazyCrop:
    """The same region of all frames, read on demand."""

    whole: Frames
    region: Region

    @property
    def shape(self) -> tuple[int, ...]:
        return self.whole.shape[0], self.region.height, self.region.width

    def __getitem__(self, frames: Any, /) -> NDArray[Any]:
        counts = np.asarray(self.whole[frames, self.region.rows, self.region.columns])
        fast = counts.dtype in (np.uint8, np.uint16, np.float32)
        return counts if fast else counts.astype(np.float32)


@dataclass
class RawTile:
    source: Frames  # (N, h, w), in the stack's order
    centre_um: Floats
    darks: NDArray[Any] | None = None  # (D, h, w)
    dark_of: NDArray[np.int64] | None = None  # (N,) the dark frame that goes with each frame
    hot: tuple[NDArray[np.int64], NDArray[np.int64]] | None = None  # rows and columns
    settings: RawSettings = DEFAULT_RAW
    corner_px: tuple[int, int] = (0, 0)  # in the frames
    _faint_light: tuple[Floats, tuple[Tensor, Tensor]] | None = field(default=None, init=False)

    @classmethod
    def open(
        cls, stack: Stack, tile: Region, pixel_um: float, settings: RawSettings = DEFAULT_RAW
    ) -> Self:
        """For one pass over the frames, of which only a few are in memory at a time."""
        _, height, width = stack.frames.shape
        centre_um = compute_centre_um(tile, (height, width), pixel_um)
        raw = cls(_LazyCrop(stack.frames, tile), centre_um, settings=settings, corner_px=tile[:2])
        if stack.darks is not None and stack.dark_exposure:
            mismatch = np.abs(stack.exposure[:, None] - np.array(stack.dark_exposure))
            raw.darks = _LazyCrop(stack.darks, tile)[:]
            raw.dark_of = np.nan_to_num(mismatch).argmin(1)
        return raw

    @classmethod
    def read(
        cls, stack: Stack, tile: Region, pixel_um: float, settings: RawSettings = DEFAULT_RAW
    ) -> Self:
        raw = cls.open(stack, tile, pixel_um, settings)
        raw.source = raw.frames
        return raw

    @property
    def frames(self) -> NDArray[Any]:
        return self.source[:]

    def correct_frames(
        self, indices: NDArray[np.int64], system: SystemModel, out: Tensor
    ) -> dict[int, Tensor]:
        """Write the LEDs' light, in linear counts, into `out`. Returns the saturation masks."""
        camera, saturated = system.camera, self._correct_pixels(indices, system, out)
        if camera.stray_light and camera.stray_light.is_verified:
            exposure = out.new_tensor(camera.exposure[indices])[:, None, None]
            out.addcmul_(exposure, self.split_faint_light(system)[0].to(out.device), value=-1)
        if camera.bayer_gains is not None:
            gains = bayer.expand_gains(camera.bayer_gains, self.corner_px, (2, 2))
            out.copy_(bayer.interpolate_weak_pixels(out, gains, system.cutoff_per_px))
        return saturated

    def read_light(self, system: SystemModel, indices: NDArray[np.int64] | None = None) -> Tensor:
        """By default all frames, corrected pixel by pixel, so that their noise is still white."""
        indices = np.arange(self.source.shape[0]) if indices is None else indices
        light = torch.empty((len(indices), *self.source.shape[1:]))
        self._correct_pixels(indices, system, light)
        return light

    def split_faint_light(self, system: SystemModel) -> tuple[Tensor, Tensor]:
        """Per unit exposure: the stray light, and the sample's light in the faintest frames."""
        stray = system.camera.stray_light
        assert stray is not None
        if self._faint_light is None or self._faint_light[0] is not stray.background:
            exposure = system.camera.exposure[stray.frames]
            rates = self.read_light(replace(system, background=stray.background), stray.frames)
            rates /= rates.new_tensor(exposure)[:, None, None]
            noise = float(np.median(system.noise[stray.frames] / exposure))
            self._faint_light = stray.background, estimate_stray_light(rates, noise)
        return self._faint_light[1]

    def _correct_pixels(
        self, indices: NDArray[np.int64], system: SystemModel, out: Tensor
    ) -> dict[int, Tensor]:
        if self.hot is None:
            rows, columns = np.nonzero(self._detect_hot_pixels(system))
            self.hot = rows, columns
        (rows, columns), around = self.hot, _find_neighbours(*self.hot, self.source.shape)
        chosen, camera = self.source[indices], system.camera
        if chosen.dtype.kind == "f" and not np.isfinite(chosen.sum(dtype=np.float32)):
            chosen = _fill_non_finite(chosen)
        chosen[:, rows, columns] = 0
        chosen, darks = camera.invert_tone_curve(chosen), None
        if self.dark_of is not None:
            smooth = torch.from_numpy(camera.invert_tone_curve(self._smooth_darks)).to(out.device)
            darks = [smooth[index] for index in self.dark_of[indices]]
        backend, background = select_backend(out.device), system.background[indices]
        peaks = backend.subtract_background(chosen, background, darks, out)
        level = np.array(self.settings.saturation_fraction * (system.white_level or np.inf))
        level = camera.invert_tone_curve(level)
        saturated = {
            index: torch.from_numpy(chosen[index] >= level).to(out.device)
            for index, peak in enumerate(peaks)
            if peak >= level
        }
        if camera.bayer_gains is not None:
            out /= bayer.expand_gains(camera.bayer_gains, self.corner_px, out.shape).to(out.device)
        if len(rows):
            out[:, rows.tolist(), columns.tolist()] = out[:, around[0], around[1]].mean(dim=1)
        return saturated

    @cached_property
    def _smooth_darks(self) -> NDArray[np.float32]:
        """Blurred, or a dark frame's noise would appear in all frames as if it were detail."""
        assert self.darks is not None and self.hot is not None
        darks = self.darks.astype(np.float32)
        rows, columns = self.hot
        around = _find_neighbours(rows, columns, darks.shape)
        darks[:, rows, columns] = np.median(darks[:, around[0], around[1]], axis=1)
        return np.asarray(ndimage.uniform_filter(darks, (0, 5, 5)))

    def _detect_hot_pixels(self, system: SystemModel) -> NDArray[np.bool_]:
        """Pixels that, in all the faintest frames, are sharper than the objective can resolve."""
        radii = np.where(system.used, system.compute_frame_radii(self.centre_um), 0)
        faint = [n for n in np.argsort(-radii)[: self.settings.faint_frame_count] if radii[n] > 1.2]
        hot = np.zeros(self.source.shape[1:], bool)
        known = np.rint((system.hot_um - self.centre_um) / system.pixel_um).astype(int)
        known += np.array(hot.shape) // 2
        hot[tuple(known[np.all((known >= 0) & (known < hot.shape), axis=1)].T)] = True
        if self.darks is not None:
            darks = self.darks.max(axis=0, keepdims=True)
            hot |= find_spikes(darks, 0.5, system.noise.min(), self.settings)
        if len(faint) > 2:
            ratio = math.exp(-((math.pi * system.cutoff_per_px) ** 2)) / 2
            frames = self.source[faint]
            if system.camera.bayer_gains is not None:  # or each strong pixel would be a spike
                gains = bayer.expand_gains(system.camera.bayer_gains, self.corner_px, hot.shape)
                frames = (frames - np.nanquantile(frames, 0.1)) / gains.numpy()
            hot |= find_spikes(frames, ratio, system.noise[faint].max(), self.settings)
        return hot


def find_spikes(
    images: NDArray[Any], ratio: float, noise: float, settings: RawSettings = DEFAULT_RAW
) -> NDArray[np.bool_]:
    """Pixels that rise above the noise in every image, with under `ratio` of it around them."""
    levels: NDArray[Any] = np.quantile(images[:, ::8, ::8], 0.1, axis=(1, 2), keepdims=True)
    excess: NDArray[Any] = images - levels.astype(np.float32)
    rows, columns = np.nonzero(excess.min(axis=0) > settings.hot_in_noise * float(noise))
    around = _find_neighbours(rows, columns, images.shape)
    sharp = excess[:, around[0], around[1]].mean(axis=1) < ratio * excess[:, rows, columns]
    found = np.zeros(images.shape[1:], bool)
    found[rows, columns] = sharp.all(axis=0)
    return found


def _find_neighbours(
    rows: NDArray[np.int64], columns: NDArray[np.int64], shape: tuple[int, ...]
) -> Any:
    """(2, 4, pixels) indices of the four neighbours, mirrored at the tile's edge."""
    steps = np.array([[-1, 1, 0, 0], [0, 0, -1, 1]])[..., None]
    last = np.array(shape[-2:])[:, None, None] - 1
    return last - np.abs(last - np.abs(np.array([rows, columns])[:, None] + steps))


def _fill_non_finite(frames: NDArray[Any]) -> NDArray[Any]:
    """Each NaN or infinite pixel takes the value of the nearest finite one."""
    for frame in frames:
        invalid = ~np.isfinite(frame)
        nearest = ndimage.distance_transform_edt(invalid, return_indices=True)[1]
        frame[:] = np.nan_to_num(frame[tuple(nearest)], posinf=0, neginf=0)
    return frames
