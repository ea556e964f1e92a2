"""Estimate the frames' noise, background and brightness, without a model of the sample."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fpmscope.errors import ErrorCode, ReconstructionError
from fpmscope.optics import forward
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.corrections import bayer
from fpmscope.reconstruction.corrections.camera_model import CameraModel, StrayLight
from fpmscope.reconstruction.corrections.settings import DEFAULT_CORRECTIONS
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.selfcal.exposure_steps import detect_exposure_steps
from fpmscope.reconstruction.selfcal.settings import DEFAULT_SELFCAL, LevelSettings
from fpmscope.reconstruction.system_model import SystemModel

CHUNK_FRAMES = 8  # few enough to stay in the CPU's cache
HOT_PIXEL_ROUNDS = 4
BLOCK_PX, ROUGH_PX = 3, 64
DARKEST_QUANTILE, DARKEST_IN_NOISE = 0.05, 1.645


def measure_levels(
    probe: RawTile,
    nominal: SystemModel,
    exposure: Floats,
    black_level: float | None,
    settings: LevelSettings = DEFAULT_SELFCAL.levels,
) -> SystemModel:
    """`nominal.dose` need only be correct up to a factor."""
    old = nominal.camera
    camera = replace(old, nominal_exposure=exposure, black_level=black_level, exposure_steps=())
    camera = replace(camera, bayer_gains=_detect_bayer_gains(probe, nominal.used, camera))
    # A rough noise estimate finds the hot pixels, which would bias the precise one.
    corner = probe.frames[:, :ROUGH_PX, :ROUGH_PX].astype(np.float32)
    corner = np.nan_to_num(corner, posinf=0, neginf=0)
    system = replace(
        nominal,
        dose=nominal.dose / old.exposure_factors,
        background=np.zeros(len(exposure)),
        noise=estimate_frame_noise(torch.from_numpy(corner), nominal),
        white_level=nominal.white_level or _detect_white_level(probe.frames),
        camera=camera,
    )
    known = 0.0 if probe.darks is not None else black_level
    offset = 0.0 if camera.bayer_gains is None else _find_offset(probe, system, known)
    for _ in range(HOT_PIXEL_ROUNDS):
        light = probe.read_light(replace(system, background=system.background + offset))
        noise = estimate_frame_noise(light, nominal)
        if np.sum(noise < 0.8 * system.noise) < len(noise) / 2 or not np.size(probe.hot or ()):
            break
        # Hot pixels had inflated the noise, which hid the weaker ones.
        system, probe.hot = replace(system, noise=noise), None
    if camera.bayer_gains is not None:
        noise *= bayer.estimate_noise_factor(camera.bayer_gains)
    system = replace(system, noise=noise)

    background = _estimate_background(light, system, exposure, known and known - offset)
    signal = light.mean((1, 2)).double().numpy() - background
    if not np.any(system.used & (signal > noise)):
        raise ReconstructionError(
            "The frames have no light above their background. Check the LEDs, the light path, "
            "the exposure and the black level.",
            ErrorCode.NO_LIGHT,
        )
    steps = detect_exposure_steps(signal, system, DEFAULT_CORRECTIONS)
    camera = replace(camera, exposure_steps=steps)
    dose = system.dose * camera.exposure_factors
    relative = np.where(system.single_led, signal / dose, 0)
    level = np.median(relative[relative >= settings.bright_fraction * relative.max()])
    used = system.used & ~find_dead_leds(relative, noise / dose, system, settings)
    system = replace(system, background=background + offset, dose=dose * level, used=used)
    return _detect_stray_light(probe, replace(system, camera=camera))


def find_bright_frames(
    probe: RawTile, system: SystemModel, settings: LevelSettings = DEFAULT_SELFCAL.levels
) -> NDArray[np.int64]:
    """The single-LED frames that direct light reached, regardless of the nominal geometry."""
    linearise = system.camera.invert_tone_curve
    means: Floats = np.nanmean(linearise(probe.frames[:, ::3, ::3]), axis=(1, 2), dtype=float)
    means = np.nan_to_num(means)
    dark = 0 if probe.darks is None else linearise(probe.darks).mean(axis=(1, 2))[probe.dark_of]
    relative = (means - dark - system.background) / system.dose
    relative[~system.single_led] = 0
    return np.flatnonzero(relative >= settings.bright_fraction * relative.max())


def _detect_bayer_gains(
    probe: RawTile, used: NDArray[np.bool_], camera: CameraModel
) -> Floats | None:
    frames = np.flatnonzero(used)
    frames = frames[np.argsort(np.nan_to_num(probe.frames[frames, ::5, ::5]).mean((1, 2)))]
    darkest, brightest = camera.invert_tone_curve(probe.frames[frames[[0, -1]]].astype(np.float32))
    gains = bayer.estimate_bayer_gains(np.nan_to_num(brightest - darkest), DEFAULT_CORRECTIONS)
    return None if gains is None else np.roll(gains, probe.corner_px, (0, 1))


def _find_offset(probe: RawTile, system: SystemModel, known: float | None) -> float:
    """The level without light, which the Bayer gains do not scale."""
    if known is not None:
        return known
    frames = system.camera.invert_tone_curve(probe.frames[system.used, ::3, ::3])
    return float(np.nanmedian(frames, axis=(1, 2)).min())


def _detect_stray_light(probe: RawTile, system: SystemModel) -> SystemModel:
    """If the outermost frames share a pattern that is significant beside the sample's light."""
    camera, radii, settings = system.camera, system.compute_frame_radii(), DEFAULT_CORRECTIONS
    dark_field = np.flatnonzero(system.single_led & (radii > 1.3))
    frames = dark_field[np.argsort(-radii[dark_field])][: settings.stray_frame_count]
    without = replace(system, camera=replace(camera, stray_light=None))
    if len(frames) < settings.stray_frame_count // 4:
        return without
    is_verified = bool(camera.stray_light and camera.stray_light.is_verified)
    stray = StrayLight(frames, system.background, is_verified)
    system = replace(system, camera=replace(camera, stray_light=stray))
    pattern, scattered = probe.split_faint_light(system)
    noise = np.median((system.noise / camera.exposure)[frames])
    threshold = settings.min_stray_ratio * float(scattered.mean()), noise * 2 / len(frames) ** 0.5
    return system if pattern.std() > np.hypot(*threshold) else without


def estimate_frame_noise(frames: torch.Tensor, system: SystemModel) -> Floats:
    """From the frequencies beyond the optical cutoff, or else from the highest sampled ones."""
    _, height, width = frames.shape
    window = torch.outer(torch.hann_window(height), torch.hann_window(width))
    cycles = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width))
    limit = 2.2 * system.cutoff_per_px
    dark = (cycles >= min(limit, 0.6)).flatten().float()
    chunks = (part - part.mean((1, 2), keepdim=True) for part in torch.split(frames, CHUNK_FRAMES))
    spectra = (torch.fft.rfft2(chunk.mul_(window)) for chunk in chunks)
    powers = [forward.compute_intensity(spectrum).flatten(1) @ dark for spectrum in spectra]
    variance = torch.cat(powers) / (dark.sum() * window.square().sum())
    return np.asarray(variance.sqrt().double().numpy())


def _detect_white_level(frames: NDArray[Any]) -> float | None:
    """A camera that clips leaves many pixels at one value, and few just under it.

    Compression or sharpening after the clip can scatter some of them above that value.
    """
    top = np.nanmax(frames)
    if not 0 < top < np.inf:
        return None
    values, counts = np.unique(frames[frames >= 0.9 * top], return_counts=True)
    for index, ratio in ((len(values) - 1, 1), (int(counts.argmax()), 10)):
        under = counts[:index][values[:index] >= 0.99 * values[index]].sum()
        if counts[index] > max(20, ratio * under) and under > 0:
            return float(values[index])
    return None


def _estimate_background(
    light: torch.Tensor, system: SystemModel, exposure: Floats, known: float | None
) -> Floats:
    """Dark-field frames fall to their background between scatterers."""
    blocks = torch.nn.functional.avg_pool2d(light, BLOCK_PX).flatten(1)
    darkest = np.quantile(blocks.numpy(), DARKEST_QUANTILE, axis=1)
    floors = darkest + DARKEST_IN_NOISE * system.noise / BLOCK_PX
    # Several LEDs fill each other's minima, which would be mistaken for stray light.
    candidates = system.used if known is None else system.single_led
    dark_field = candidates & (system.compute_frame_radii() > 1.3)
    background = np.full(len(floors), known or 0, float)
    if not dark_field.any():
        return background
    # Stray light grows with the exposure, so it is scaled from the faintest frames to the others.
    faintest = np.flatnonzero(dark_field)[np.argsort(floors[dark_field])]
    faintest = faintest[: max(1, len(faintest) // 4)]
    floor, noise = np.median(floors[faintest]), np.median(system.noise[faintest])
    if known is None:
        return np.asarray(background + floor)
    if floor - known > noise:
        return np.asarray(background + (floor - known) * exposure / np.median(exposure[faintest]))
    return background


def find_dead_leds(
    relative: Floats,
    noise: Floats,
    system: SystemModel,
    settings: LevelSettings = DEFAULT_SELFCAL.levels,
) -> NDArray[np.bool_]:
    """Neighbours' windows overlap, so a working LED is never far darker than nearly all of them."""
    alive = np.flatnonzero(system.single_led)
    dead = np.zeros(len(relative), bool)
    if len(alive) > 8:
        positions = system.compute_sines()[system.first_leds[alive]]
        nearest = np.linalg.norm(positions[:, None] - positions, axis=-1).argsort(axis=1)[:, 1:7]
        expected = np.sort(relative[alive][nearest], axis=1)[:, 1]
        too_dark = relative[alive] < settings.dead_fraction * expected
        dead[alive] = too_dark & (expected > 5 * noise[alive])
    return dead
