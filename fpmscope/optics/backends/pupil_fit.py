"""The loss's gradient for a parametric pupil per LED, on the CPU.

Each pupil is built, used and differentiated while it is in the cache, so none is stored.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fpmscope.optics.backends import cpu, kernels, series
from fpmscope.optics.backends.interface import FrameData, FrameGroup, TileOptics
from fpmscope.optics.backends.kernels import Pairs, Reals, compile_kernel

# Indices of an LED's parameters. Brightness (of the amplitude), NA and edge width are logarithms.
BRIGHTNESS, SINES, NA, EDGE_WIDTH, BACKGROUND = 0, slice(1, 3), 3, 4, 5
LED_PARAMETER_COUNT = 6


class PupilParameters(NamedTuple):
    sines: Reals  # (2, sample): of the flattened window
    phases: Reals  # (3, sample): the aberration, and its derivatives along both sines
    na: float
    edge_width: float
    leds: Reals  # (LED, 3): the log brightness, and the window's (y, x) offset


class PupilGradients(NamedTuple):
    losses: Tensor  # (1, frame), unweighted
    spectra: Tensor
    leds: Reals  # (LED, LED_PARAMETER_COUNT)
    phases: Reals


def compute_gradients(
    data: FrameData,
    optics: TileOptics,
    pupils: PupilParameters,
    spectra: Tensor,
    groups: Sequence[FrameGroup],
    weights: Tensor,
) -> PupilGradients:
    """As `Backend.compute_gradients` for one tile, with `pupils` in place of those of `optics`."""
    pupil, for_pupil = spectra.new_zeros((2, 1, 1, *optics.pupils.shape[-2:]))
    tile_pass = cpu.TilePass(data, optics._replace(pupils=pupil), spectra, 0, weights.shape[1])
    gradient, losses = torch.zeros_like(spectra), np.zeros(weights.shape, np.float32)
    for_spectrum, for_window = cpu.view_pairs(gradient[0]), cpu.view_pairs(for_pupil[0, 0])
    flat_pupil, flat_gradient = cpu.view_pairs(pupil).ravel(), for_window.ravel()
    for_leds = np.zeros((len(pupils.leds), LED_PARAMETER_COUNT), np.float32)
    for_phases, aperture = np.zeros_like(pupils.phases), np.empty_like(pupils.sines)
    shared, led_weights = pupils[:4], weights[0].tolist()
    for frame in cpu.iter_frames(groups):
        (led,), weight = frame.leds, led_weights[frame.number]
        _build_pupil(*shared, pupils.leds[led], aperture, flat_pupil)
        workspace, losses[0, led], relative_error = tile_pass.compare_frame(frame)
        workspace.to_pupil()
        error, scale = workspace.error[0], tile_pass.normalisation * weight
        window = tile_pass.get_window(led, frame.lattice)
        kernels.scatter_window(for_spectrum, *window, error, scale)
        kernels.add_pupil_gradient(for_window, error, workspace.filtered[0], scale)
        outputs = for_leds[led], for_phases
        _reduce_gradient(*shared, pupils.leds[led], aperture, flat_gradient, *outputs)
        for_leds[led, BACKGROUND] = relative_error * weight / 2
    return PupilGradients(torch.from_numpy(losses), gradient, for_leds, for_phases)


@compile_kernel
def _build_pupil(
    sines: Reals, phases: Reals, na: float, width: float, led: Reals, aperture: Reals, out: Pairs
) -> None:
    """`aperture` receives each sample's radius and transmission."""
    gain, offset_y, offset_x = np.exp(led[0]), led[1], led[2]
    per_sine, steepness = np.float32(1 / na), np.float32(2 / width)
    sines_y, sines_x, radii, inside = sines[0], sines[1], aperture[0], aperture[1]
    for n in range(len(radii)):
        y, x = sines_y[n] + offset_y, sines_x[n] + offset_x
        radii[n] = np.sqrt(y * y + x * x + np.float32(1e-12)) * per_sine
        inside[n] = series.compute_aperture(radii[n], steepness)
    phase, slope_y, slope_x = phases[0], phases[1], phases[2]
    for n in range(len(radii)):
        cos, sin = series.compute_phasor(phase[n] + offset_y * slope_y[n] + offset_x * slope_x[n])
        out[2 * n], out[2 * n + 1] = gain * inside[n] * cos, gain * inside[n] * sin


@compile_kernel
def _reduce_gradient(
    sines: Reals,
    phases: Reals,
    na: float,
    width: float,
    led: Reals,
    aperture: Reals,
    for_log_pupil: Pairs,
    for_led: Reals,
    for_phases: Reals,
) -> None:
    """The adjoint of `_build_pupil`. Adds to `for_phases`, and clears `for_log_pupil`."""
    offset_y, offset_x = led[1], led[2]
    sines_y, sines_x, radii, inside = sines[0], sines[1], aperture[0], aperture[1]
    slope_y, slope_x = phases[1], phases[2]
    gain = edge = edge_y = edge_x = edge_radius = tilt_y = tilt_x = np.float32(0)
    for n in range(len(radii)):
        for_amplitude, for_phase = for_log_pupil[2 * n], for_log_pupil[2 * n + 1]
        for_exponent = for_amplitude * (np.float32(1) - inside[n])
        gain += for_amplitude
        edge += for_exponent
        edge_radius += for_exponent * radii[n]
        edge_y += for_exponent / radii[n] * (sines_y[n] + offset_y)
        edge_x += for_exponent / radii[n] * (sines_x[n] + offset_x)
        tilt_y += for_phase * slope_y[n]
        tilt_x += for_phase * slope_x[n]
    for index in range(3):
        out, factor = for_phases[index], led[index] if index else np.float32(1)
        for n in range(len(out)):
            out[n] += factor * for_log_pupil[2 * n + 1]
    for n in range(len(for_log_pupil)):
        for_log_pupil[n] = 0
    steepness = 2 / width
    for_led[BRIGHTNESS] = gain
    for_led[1] = tilt_y - steepness * edge_y / na**2
    for_led[2] = tilt_x - steepness * edge_x / na**2
    for_led[NA] = steepness * edge_radius
    for_led[EDGE_WIDTH] = steepness * (edge_radius - edge)
