import copy

import numpy as np
import pytest
import torch
from scipy import ndimage

from fpmscope import reconstruct
from fpmscope.errors import DataError, ErrorCode, ReconstructionError
from fpmscope.optics import forward
from fpmscope.reconstruction.data_consistency import compute_consistency
from fpmscope.reconstruction.enhance import estimate_noise
from fpmscope.reconstruction.methods import METHODS
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.reconstruction.tiling import Grid
from fpmscope.rlmn.weights import load_network, save_network
from fpmscope.training.pairs import solve_simulation
from fpmscope.training.simulation import Simulation
from tests.scenes import Scene, create_led_grid

INNER = np.s_[..., 16:-16, 16:-16]
LEDS = create_led_grid(11, pitch_mm=4.5)


def draw_star(y, x):
    """Nothing like it is among the training slides."""
    spokes = np.sin(18 * np.arctan2(y, x)) * np.tanh(np.hypot(y, x) / 14) ** 2
    return (0.7 + 0.2 * spokes) * np.exp(0.3j * np.cos(np.hypot(y - 9, x) / 1.3))


def create_scene(sample, noise, **optics):
    return Scene((96, 96), sample, leds=LEDS, gaussian_noise=noise, **optics)


def measure_gain_db(scene, result):
    return (
        scene.score_result(result).amplitude_db
        - scene.score_result(result, physics=True).amplitude_db
    )


@pytest.mark.parametrize(
    ("method", "optics"),
    [("full", {}), ("rlmn", {"wavelength_um": 0.47, "pixel_um": 0.6, "na": 0.14})],
)
def test_an_unfamiliar_noisy_sample_improves_and_keeps_its_low_frequency_phase(method, optics):
    scene = create_scene(draw_star, 1e-3, **optics)
    result = reconstruct(scene.create_capture(), method)
    assert measure_gain_db(scene, result) > 1
    assert result.report.colours[0].network_used[0][0] > 0.9
    change = (result.phase - result.physics_phase)[0]
    assert np.abs(ndimage.gaussian_filter(change, 20)).max() < 2e-3


def test_a_clean_image_is_not_harmed_and_runs_repeat():
    scene = create_scene(draw_star, 0)
    first, second = (reconstruct(scene.create_capture(), "rlmn", device="cpu") for _ in range(2))
    assert measure_gain_db(scene, first) > -0.2
    assert np.array_equal(first.amplitude, second.amplitude)


def test_a_blank_slide_only_gets_blanker():
    result = reconstruct(create_scene("blank", 1e-3).create_capture(), "full")
    for after, before in (
        (result.amplitude, result.physics_amplitude),
        (result.phase, result.physics_phase),
    ):
        assert after[INNER].std() < before[INNER].std()
        assert np.ptp(after[INNER]) < np.ptp(before[INNER])


def test_frames_of_nothing_but_noise_gain_no_structure():
    scene, noise = (
        create_scene("blank", 0),
        np.random.default_rng(0).normal(0, 3, (len(LEDS), 96, 96)),
    )
    with pytest.raises(ReconstructionError) as caught:
        reconstruct(scene.create_capture(frames=noise), "full")
    assert caught.value.code == ErrorCode.NO_LIGHT
    glow = 20 * (np.hypot(*LEDS.T[:2]) < 10)[:, None, None]
    result = reconstruct(scene.create_capture(frames=noise + glow), "rlmn")
    assert result.amplitude[INNER].std() <= result.physics_amplitude[INNER].std()


@pytest.mark.parametrize("perturbation", [3, 1e37])
def test_weights_that_invent_structure_leave_the_physics_image(tmp_path, perturbation):
    network = copy.deepcopy(load_network())
    network.upsample.weight.data.normal_(
        0, perturbation, generator=torch.Generator().manual_seed(0)
    )
    save_network(network, path := tmp_path / "wild.safetensors", {})
    result = reconstruct(create_scene(draw_star, 3e-4).create_capture(), "rlmn", weights=path)
    assert result.report.colours[0].network_used[0][0] < 0.01
    assert np.allclose(result.amplitude[INNER], result.physics_amplitude[INNER], atol=1e-4)


@torch.inference_mode()
def test_the_check_refuses_one_added_speck_and_nothing_else():
    scene, ones = create_scene(draw_star, 3e-4), np.ones(len(LEDS))
    optics = scene.wavelength_um, scene.pixel_um, scene.na, LEDS
    system = SystemModel(*optics, ones, 0 * ones, 3e-4 * ones, ones > 0)
    domain, raw = Grid.from_system(scene.shape, system), RawTile(scene.frames, np.zeros(2))
    method = METHODS["inn-iwf"]
    problem, state = solve_simulation(Simulation(raw, system, domain, None), method)
    noise = estimate_noise(problem, state, method)
    side = 2 * domain.domain[0]
    physics, middle = forward.resize_spectrum(state.spectra, (side, side)), side // 2

    y, x = (torch.arange(side) - middle - offset for offset in (-40, 36))
    for period_px in (4.5, 7, 20):  # seen by the outermost LEDs, by nearer ones, in bright field
        speck = 0.15 * torch.exp(-(y[:, None] ** 2 + x**2) / 50) * torch.cos(x * 6.28 / period_px)
        proposed = physics + forward.to_spectrum(speck)
        fraction = compute_consistency(problem, state, method.consistency, noise, proposed)[0]
        row, column = ((middle + offset) * len(fraction) // side for offset in (-40, 36))
        assert fraction[row, column] == 0 and fraction[len(fraction) * 2 // 3 :].min() == 1


def test_bad_weights_are_refused_before_any_work(tmp_path):
    (path := tmp_path / "w.safetensors").write_text("no weights")
    dark = create_scene("blank", 0).create_capture(frames=np.zeros((len(LEDS), 40, 40)))
    with pytest.raises(DataError) as caught:
        reconstruct(dark, weights=path)
    assert path.name in str(caught.value)


def test_one_pass_keeps_a_thick_clear_cell_clear():
    def draw_cell(y, x):
        return np.exp(3.5j / (1 + np.exp(np.hypot(y, x) / 1.5 - 12)))

    scene = Scene((128, 128), draw_cell, leds=create_led_grid(9))
    assert scene.score_result(reconstruct(scene.create_capture(), "rlmn")).amplitude_db > 38
