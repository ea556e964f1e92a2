"""Solve one colour of a DPC capture: fit the defocus, then invert overlapping tiles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from fpmscope.data.capture import Capture, Stack
from fpmscope.data.result import Image
from fpmscope.errors import ErrorCode, ReconstructionError
from fpmscope.optics import forward
from fpmscope.optics.geometry import Floats
from fpmscope.optics.pupil import Pupil, compute_aperture, compute_defocus_rad_per_um
from fpmscope.reconstruction import dpc
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.selfcal.levels import estimate_frame_noise
from fpmscope.reconstruction.selfcal.nominal import build_nominal_system
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.reconstruction.tiling import compute_centre_um, find_fft_size, split_length
from fpmscope.region import Region


@dataclass(frozen=True)
class DpcSettings:
    tile_px: int = 448  # the LEDs' angles are constant within a tile
    overlap_px: int = 64
    margin_px: int = 32
    probe_px: int = 128
    band_radii: tuple[float, float] = (0.3, 1.7)  # in pupil radii: used to fit the defocus
    whitening_floor: float = 3.0  # of the band's mean power: weaker frequencies bias the fit
    defocus_range_rad: float = 1.0  # Zernike weight: 59 um at NA 0.1
    defocus_step_rad: float = 0.2
    detail_in_noise: float = 2.0
    clear_quantile: float = 0.9  # of the amplitude


@dataclass(frozen=True)
class DpcSolution:
    amplitude: Image
    phase: Image
    system: SystemModel
    clear_level: float  # counts per unit of `system.dose`
    powers: Floats  # (tile row, tile column, 3): of the contrast, of its explained part, of noise
    saturated_fraction: float


class DpcSolver:
    def __init__(self, capture: Capture, stack: Stack, settings: DpcSettings) -> None:
        self._stack, self._settings = stack, settings
        system = build_nominal_system(capture, stack)
        black_level = 0 if stack.darks is not None else capture.rig.camera.black_level or 0
        self._system = replace(system, background=system.background + black_level)
        self._frame_indices = np.flatnonzero(system.used)
        self._weights = np.asarray(system.patterns)[system.used]

    def solve_region(self, region: Region, on_tile: Callable[[float], object]) -> DpcSolution:
        """`on_tile` is called with the finished fraction, and may raise to cancel."""
        settings = self._settings
        height, tops = split_length(region.height, settings.tile_px, settings.overlap_px)
        width, lefts = split_length(region.width, settings.tile_px, settings.overlap_px)
        tiles = [Region(top, left, height, width) for top in tops for left in lefts]
        self._calibrate_system(region)
        window = torch.outer(*(_compute_ramps(n, settings.overlap_px) for n in (height, width)))
        total, weight = torch.zeros(region.shape, dtype=torch.complex64), torch.zeros(region.shape)
        powers, saturated_fraction = [], 0.0
        for index, tile in enumerate(tiles):
            on_tile(index / len(tiles))
            area = tile._replace(top=region.top + tile.top, left=region.left + tile.left)
            frames, fraction = self._read_frames(area)
            inversion, noise_power = self._invert_tile(frames, area)
            level = self._compute_log_level(frames, area)
            total[tile.rows, tile.columns] += window * (inversion.log_field + level / 2)
            weight[tile.rows, tile.columns] += window
            powers.append((inversion.power, inversion.explained_power, noise_power))
            saturated_fraction = max(saturated_fraction, fraction)
        total /= weight
        amplitude, phase = total.real.exp().numpy(), total.imag.contiguous().numpy()
        clear = float(np.quantile(amplitude[::4, ::4], settings.clear_quantile))
        amplitude /= clear
        tile_powers = np.reshape(powers, (len(tops), len(lefts), 3))
        return DpcSolution(
            amplitude, phase, self._system, clear**2, tile_powers, saturated_fraction
        )

    def _calibrate_system(self, region: Region) -> None:
        """Measure the noise, and fit the defocus on the probe with the most contrast."""
        settings, probe = self._settings, region.crop_centre(self._settings.probe_px)
        counts = np.asarray(self._stack.frames[:, probe.rows, probe.columns], np.float32)
        noise = estimate_frame_noise(torch.from_numpy(np.nan_to_num(counts)), self._system)
        self._system = system = replace(self._system, noise=noise)
        tops = {region.top + (region.height - probe.height) * n // 4 for n in (1, 2, 3)}
        lefts = {region.left + (region.width - probe.width) * n // 4 for n in (1, 2, 3)}
        areas = (Region(top, left, *probe.shape) for top, left in product(tops, lefts))
        candidates = [(area, self._read_frames(area)[0]) for area in areas]
        signals = np.max([frames.mean((1, 2)).numpy() for _, frames in candidates], axis=0)
        if (signals <= noise[self._frame_indices]).any():
            raise ReconstructionError(
                "A DPC frame has no light above its background. Check the LEDs, the light path, "
                "the exposure and the black level.",
                ErrorCode.NO_LIGHT,
            )
        probe, frames = max(candidates, key=lambda item: float(item[1].std((1, 2)).sum()))

        inversion, noise_power = self._invert_tile(frames, probe)
        if inversion.power > settings.detail_in_noise * noise_power:
            self._system = system.add_zernike(np.array([self._fit_defocus_rad(frames, probe)]))

    def _fit_defocus_rad(self, frames: Tensor, probe: Region) -> float:
        """From the parallax between the frames, at the middle frequencies.

        The lowest are the strongest, but depend more on the board's position than on the focus.
        """
        settings, system = self._settings, self._system
        window = torch.outer(*map(torch.hann_window, probe.shape))
        spectra = forward.to_spectrum(dpc.compute_contrast(frames) * window)
        y, x = (torch.fft.fftshift(torch.fft.fftfreq(side)) for side in probe.shape)
        radii, (low, high) = torch.hypot(y[:, None], x) / system.cutoff_per_px, settings.band_radii
        band, power = (radii > low) & (radii < high), forward.compute_intensity(spectra).sum(0)
        spectra *= band / (power + settings.whitening_floor * power[band].mean()).sqrt()

        def compute_loss(defocus_rad: float) -> float:
            gain = self._compute_gain(probe, probe.shape, defocus_rad)
            return -dpc.invert_spectra(forward.resize_spectrum(spectra, gain.shape[1:]), gain)[1]

        limit, step = settings.defocus_range_rad, settings.defocus_step_rad
        best = min(np.arange(-limit, limit + step / 2, step), key=compute_loss)
        bounds, options = (best - step, best + step), {"xatol": step / 20}
        return float(minimize_scalar(compute_loss, bounds=bounds, options=options).x)

    def _read_frames(self, area: Region) -> tuple[Tensor, float]:
        """Without their background. Also returns the largest saturated fraction of a frame."""
        frames = torch.empty((len(self._frame_indices), *area.shape))
        raw = RawTile.open(self._stack, area, self._system.pixel_um)
        masks = raw.correct_frames(self._frame_indices, self._system, out=frames).values()
        return frames, max((float(mask.float().mean()) for mask in masks), default=0.0)

    def _locate_centre_um(self, area: Region) -> Floats:
        _, height, width = self._stack.frames.shape
        return compute_centre_um(area, (height, width), self._system.pixel_um)

    def _compute_gain(self, area: Region, shape: forward.Shape, change_rad: float = 0) -> Tensor:
        """`change_rad` is added to the system's Zernike weight of defocus."""
        system, centre_um = self._system, self._locate_centre_um(area)
        defocus_rad, *others = system.compute_zernike_rad(centre_um).tolist()
        rad_per_um = compute_defocus_rad_per_um(system.na, system.wavelength_um)
        zernike_rad = (0.0, *others) if any(others) else ()  # the modes are slow to evaluate
        defocus_um = (defocus_rad + change_rad) / rad_per_um
        pupil = Pupil(system.na, system.wavelength_um, zernike_rad, defocus_um)
        sines = system.compute_sines(centre_um)
        return dpc.compute_gain(sines, self._weights, shape, system.pixel_um, pupil)

    def _invert_tile(self, frames: Tensor, area: Region) -> tuple[dpc.Inversion, float]:
        """Also returns the part of the contrast's power that is noise."""
        height, width = (find_fft_size(side + self._settings.margin_px) for side in area.shape)
        gain = self._compute_gain(area, (height, width))
        means = frames.mean((1, 2)).clamp(min=1e-30).double().numpy()
        variance = np.sum((self._system.noise[self._frame_indices] / means) ** 2)
        inversion = dpc.invert_frames(frames, gain, (height - area.height, width - area.width))
        return inversion, float(variance * gain[0].numel() / (height * width))

    def _compute_log_level(self, frames: Tensor, area: Region) -> float:
        """The tile's mean log transmittance, up to a constant of the whole capture."""
        centre_um = self._locate_centre_um(area)
        direct = compute_aperture(torch.from_numpy(self._system.compute_radii(centre_um))) ** 2
        dose = self._system.compute_dose(centre_um)[self._frame_indices]
        expected = torch.from_numpy(dose * (self._weights @ direct.numpy()))
        floors = dpc.MIN_TRANSMITTANCE * frames.mean((1, 2), keepdim=True).clamp(min=1e-30)
        return float((frames.maximum(floors).log().mean((1, 2)) - expected.log()).mean())


def _compute_ramps(length: int, width: int) -> Tensor:
    """Blending weights that fall towards both ends, where a tile is least accurate."""
    inward = torch.arange(length).minimum(torch.arange(length).flip(0)) + 1
    return (inward / width).clamp(max=1) ** 2
