"""Simulated captures on random microscopes, with the errors that remain after self-calibration."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from fpmscope.optics import forward
from fpmscope.optics.geometry import Floats, compute_falloff
from fpmscope.optics.pupil import Pupil
from fpmscope.reconstruction.enhance import HEADROOM
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.system_model import ZERNIKE_TERMS, SystemModel
from fpmscope.reconstruction.tiling import Grid, find_fft_size
from fpmscope.rig import Rig
from fpmscope.training.images import ImageSet
from fpmscope.training.slides import draw_slide
from fpmscope.training.textures import sample_log_uniform

SLIDE_OVERSAMPLING = 1.5
"""Relative to the network's grid, because real samples have more detail than is measured."""
PAPERS_RIG_PROBABILITY = 0.3


@dataclass(frozen=True)
class Simulation:
    raw: RawTile
    system: SystemModel  # the solver's model, with calibration errors
    grid: Grid
    truth: Tensor  # the spectrum over the grid's domain, with the illumination's curvature


def simulate_capture(rng: Generator, side_px: int, rig: Rig | None, images: ImageSet) -> Simulation:
    """The frames cover at least `side_px` of the network's pixels along each axis."""
    if rig is None and rng.random() < PAPERS_RIG_PROBABILITY:
        rig = Rig(plan=Rig().plan.changed(colours=("red", "green", "blue")))
    nominal = _sample_random_system(rng) if rig is None else _sample_rig_system(rig, rng)
    # Half the captures are calibrated perfectly, and the others up to the rms errors below.
    error_scale = max(0, rng.uniform(-1, 1))
    aberration = rng.normal(0, 0.5, ZERNIKE_TERMS) * rng.random() / np.arange(1, ZERNIKE_TERMS + 1)
    nominal = nominal.add_zernike(aberration + error_scale * rng.normal(0, 0.02, ZERNIKE_TERMS))
    sines = nominal.compute_sines() * (1 + error_scale * rng.normal(0, 0.002))
    offsets = rng.normal(0, 0.004, 2) + rng.normal(0, 0.003, sines.shape)
    sines += error_scale * nominal.na * offsets

    synthetic_na = np.abs(nominal.compute_sines()).max() + nominal.na
    zoom = 2 * HEADROOM * synthetic_na * nominal.pixel_um / nominal.wavelength_um
    data_px = max(32, math.ceil(side_px / zoom) + 1)
    grid = Grid.from_system((data_px, data_px), nominal)
    side = find_fft_size(grid.domain[0] * zoom * SLIDE_OVERSAMPLING)
    wavefront = grid.patch.compute_curvature((side, side), nominal.curvature_per_mm)
    truth = forward.to_spectrum(draw_slide(rng, side, images) * wavefront)

    pupil = Pupil(nominal.na, nominal.wavelength_um, tuple(aberration))
    inside = slice(grid.corner[0], grid.corner[0] + data_px)
    light = torch.cat(
        [
            forward.render_frames(truth, grid.patch, pupil, chunk, grid.domain)[:, inside, inside]
            for chunk in np.array_split(sines, math.ceil(len(sines) / 8))
        ]
    )
    frames, nominal = _add_noise(light, nominal, rng)
    gain_error = error_scale * np.where(nominal.compute_radii() < 1.35, 0.005, 0.07)
    nominal = replace(
        nominal,
        dose=nominal.dose * np.exp(rng.normal(0, gain_error)),
        noise=nominal.noise * np.exp(rng.normal(0, 0.07)),
        background=error_scale * rng.normal(0, 0.2) * nominal.noise.min() + nominal.background,
    )
    return Simulation(RawTile(frames.numpy(), np.zeros(2)), nominal, grid, truth)


def _sample_rig_system(rig: Rig, rng: Generator) -> SystemModel:
    colours = [colour for colour in rig.plan.colours if colour in rig.board.wavelength_um]
    colour = (colours or list(rig.board.wavelength_um))[rng.integers(max(1, len(colours)))]
    selected = rig.plan.select_leds(rig.board)
    leds = np.array([rig.board.get_position_mm(led, colour) for led in selected])
    # Each field position sees the board with a lateral offset.
    half_mm = np.array([rig.camera.width_px, rig.camera.height_px]) * rig.pixel_um / 2e3
    leds[:, :2] += rng.uniform(-half_mm, half_mm) * rng.integers(2)
    return _create_system(rig.board.wavelength_um[colour], rig.pixel_um, rig.objective.na, leds)


def _sample_random_system(rng: Generator) -> SystemModel:
    na, wavelength_um = sample_log_uniform(rng, 0.05, 0.4), rng.uniform(0.45, 0.66)
    step = sample_log_uniform(rng, 0.28, 0.85)  # between LEDs, in pupil radii
    half_side = min(sample_log_uniform(rng, 1.1, 7), 9 * step, 1 / na)
    steps = np.arange(-round(half_side / step), round(half_side / step) + 1)
    positions = (steps[:, None] + 1j * steps).ravel()
    if rng.random() < 0.3:
        positions = positions[np.abs(positions) <= steps[-1] + 0.5]
    positions = (positions + complex(*rng.uniform(-0.5, 0.5, 2)) * rng.integers(2)) * step * na
    positions *= np.exp(1j * rng.normal(0, 0.03))
    height_mm = rng.uniform(50, 150)
    leds = np.stack([positions.real, positions.imag, np.ones(len(positions))], 1) * height_mm
    pixel_um = sample_log_uniform(rng, 0.25, 1.0) * wavelength_um / (2 * na)
    return _create_system(wavelength_um, pixel_um, na, leds)


def _create_system(wavelength_um: float, pixel_um: float, na: float, leds: Floats) -> SystemModel:
    ones = np.ones(len(leds))
    return SystemModel(wavelength_um, pixel_um, na, leds, ones, 0 * ones, 0 * ones, ones > 0)


def _add_noise(light: Tensor, system: SystemModel, rng: Generator) -> tuple[Tensor, SystemModel]:
    """Add the paper's Gaussian noise or a camera's. Also returns the model with those levels."""
    seed = int(rng.integers(2**63))
    normal_noise = torch.randn(light.shape, generator=torch.Generator().manual_seed(seed))
    if rng.random() < 0.5:
        sigma = sample_log_uniform(rng, 2e-5, 2e-3) * (rng.random() < 0.9)
        return light.add_(normal_noise, alpha=sigma), replace(system, noise=system.noise + sigma)

    # In electrons. Dark-field exposure is equal, longer by one factor, or set per LED.
    clear, radii = sample_log_uniform(rng, 1500, 60_000), system.compute_radii()
    dose = clear * compute_falloff(system.compute_sines())
    max_factor = max(1, sample_log_uniform(rng, 0.5, 300))
    peaks = light.amax((1, 2)).numpy() * dose
    if rng.random() < 0.5:
        dose *= np.where(radii > 1.5, max_factor, 1)
    else:
        dose *= np.clip(clear / (peaks + 1e-9), 1, max_factor)
    white = clear * rng.uniform(1.8, 3)
    read_noise, quantum = sample_log_uniform(rng, 1.5, 12), white / 2 ** rng.choice([8, 12, 12])
    variance = read_noise**2 + quantum**2 / 12
    electrons = light.mul_(light.new_tensor(dose)[:, None, None])
    noise = np.sqrt(electrons.mean((1, 2)).clamp(max=white).double().numpy() + variance)
    electrons.addcmul_(normal_noise, (electrons + variance).sqrt_()).clamp_(max=white)
    return electrons, replace(system, dose=dose, noise=noise, white_level=white)
