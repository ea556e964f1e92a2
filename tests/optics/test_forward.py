import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import j1

from fpmscope.optics import forward, geometry, zernike
from fpmscope.optics.pupil import Pupil, compute_defocus_rad_per_um
from fpmscope.optics.windows import Windows

SIDE, PIXEL_UM, WAVELENGTH_UM = 128, 0.8, 0.5
PATCH = forward.Patch((SIDE * PIXEL_UM,) * 2, WAVELENGTH_UM)
X_UM = torch.arange(2 * SIDE) * PIXEL_UM / 2
seeded = settings(derandomize=True, deadline=None, max_examples=40)


def render_sample(sample, sines, side=SIDE, **pupil):
    spectrum = forward.to_spectrum(sample.expand(2 * SIDE, 2 * SIDE).cfloat())
    return forward.render_frames(
        spectrum, PATCH, Pupil(0.1, WAVELENGTH_UM, **pupil), np.array(sines), (side, side)
    )


def test_clear_slide_is_bright_inside_the_aperture_and_dark_outside():
    frames = render_sample(torch.ones(1), [(0, 0), (0.05, -0.07), (0, 0.12)])
    assert frames.mean((1, 2)).tolist() == pytest.approx([1, 1, 0], abs=1e-4)


def test_a_point_gives_an_airy_pattern():
    point = torch.zeros(2 * SIDE, 2 * SIDE)
    point[SIDE, SIDE] = 1
    profile = render_sample(point, [(0, 0)])[0, SIDE // 2, SIDE // 2 :][:12].numpy()
    v = 2 * np.pi * 0.1 / WAVELENGTH_UM * PIXEL_UM * np.arange(1, 12)
    assert profile[1:] / profile[0] == pytest.approx((2 * j1(v) / v) ** 2, abs=2e-3)


def test_a_blazed_grating_sends_only_the_opposite_leds_light_into_the_objective():
    sine = 40 * PATCH.sine_step[1]
    grating = forward.compute_phasor(2 * math.pi * sine / WAVELENGTH_UM * X_UM)
    frames = render_sample(grating, [(0, -sine), (0, sine)])
    assert frames.mean((1, 2)).tolist() == pytest.approx([1, 0], abs=1e-4)


def test_defocus_shows_a_weak_phase_grating_as_the_transfer_function_predicts():
    frequency, depth, distance = 8 / PATCH.size_um[1], 0.01, 60.0
    grating = forward.compute_phasor(depth * torch.cos(2 * math.pi * frequency * X_UM))
    row = render_sample(grating, [(0, 0)], defocus_um=distance)[0, 0]
    lag = (
        2
        * math.pi
        * distance
        / WAVELENGTH_UM
        * (1 - math.sqrt(1 - (WAVELENGTH_UM * frequency) ** 2))
    )
    expected = 1 + 2 * depth * math.sin(lag) * torch.cos(2 * math.pi * frequency * X_UM[::2])
    assert torch.allclose(row, expected, atol=3e-4)


def test_a_coarse_camera_averages_over_its_pixels():
    sample = 1 + 0.3 * torch.cos(2 * math.pi * 6 / PATCH.size_um[1] * X_UM)
    fine, coarse = (
        render_sample(sample, [(0, 0)], 2 * SIDE)[0, 0],
        render_sample(sample, [(0, 0)], 32)[0, 0],
    )
    assert torch.allclose(coarse, (fine.roll(2)[::8] + fine.roll(-2)[::8]) / 2, atol=1e-4)


def test_light_from_plus_x_travels_towards_minus_x():
    assert geometry.compute_sines([[30.0, 0, 40]]) == pytest.approx(np.array([[0, -0.6]]))
    assert geometry.compute_sines([[0, 0, 40.0]], (30e3, 0)) == pytest.approx(np.array([[0.6, 0]]))


@seeded
@given(st.floats(-0.6, 0.6), st.floats(-0.6, 0.6))
def test_plane_waves_have_their_sines_all_over_the_field(y, x):
    leds = geometry.locate_plane_wave_leds(np.array([[y, x]]))
    assert geometry.compute_sines(leds, (900, -1200)) == pytest.approx(np.array([[y, x]]), abs=1e-7)


def test_the_curvature_is_that_of_a_spherical_wave():
    y = (np.arange(SIDE) - SIDE // 2) * PIXEL_UM
    exact = np.exp(2j * np.pi * (np.hypot(y, 100e3) - 100e3) / WAVELENGTH_UM)
    assert PATCH.compute_curvature((SIDE, SIDE), 0.01)[:, SIDE // 2].numpy() == pytest.approx(
        exact, abs=1e-4
    )


def test_zernike_modes_are_orthonormal_and_in_nolls_order():
    axis = torch.linspace(-1, 1, 401, dtype=torch.float64)
    y, x = axis[:, None], axis[None]
    modes = torch.stack([zernike.evaluate_mode(index, y, x) for index in range(4, 16)])[
        :, y * y + x * x <= 1
    ]
    assert torch.allclose(modes @ modes.T / modes.shape[1], torch.eye(12).double(), atol=0.01)
    assert [zernike.compute_orders(j) for j in range(4, 12)] == [
        (2, 0), (2, -2), (2, 2), (3, -1), (3, 1), (3, -3), (3, 3), (4, 0),
    ]  # fmt: skip


def test_fifty_micrometres_of_defocus_have_the_theoretical_zernike_weight():
    unnormalised = 50 * compute_defocus_rad_per_um(0.1, 0.532) * math.sqrt(3)
    assert unnormalised == pytest.approx(-math.pi * 50 * 0.1**2 / (2 * 0.532), rel=0.005)


@seeded
@given(st.integers(1, 3), st.integers(0, 1000))
def test_scatter_is_the_adjoint_of_gather(tiles, seed):
    rng = np.random.default_rng(seed)
    shifts = rng.integers(-6, 6, (tiles, 4, 2))
    spectra, values = (
        torch.tensor(rng.normal(size=size)) for size in [(tiles, 20, 24), (tiles, 4, 8, 6)]
    )
    added = Windows(torch.zeros_like(spectra), shifts, (8, 6))
    added.add(slice(None), values)
    gathered = Windows(spectra, shifts, (8, 6)).gather_windows()
    assert float((gathered * values).sum()) == pytest.approx(float((spectra * added.spectra).sum()))
