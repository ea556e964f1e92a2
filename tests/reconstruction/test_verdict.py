"""A wrong image is never rated good, and its diagnostic names the cause."""

from dataclasses import replace

import numpy as np
import pytest

from fpmscope import reconstruct
from fpmscope.data.report import MIN_TRUST, DiagnosticCode
from fpmscope.reconstruction.background import find_background
from fpmscope.reconstruction.settings import BackgroundSettings
from tests.scenes import BLACK, Scene, create_led_grid

SCENE = Scene((80, 80), leds=create_led_grid(9), defocus_um=20)


def solve_scene(scene, method="inn-iwf", **changes):
    result = reconstruct(scene.create_capture(**changes), method)
    return result.report.colours[0], {d.code: d.severity for d in result.verdict.diagnostics}


def test_dark_field_of_another_sample_is_detected_and_lowers_the_resolution():
    sound, _ = solve_scene(SCENE)
    assert max(sound.held_out_residual) < 0.1 and np.min(sound.trust_map) > MIN_TRUST
    assert 0.532 / 0.27 < sound.resolution_um < 0.532 / 0.2

    frames, rng = SCENE.frames.copy(), np.random.default_rng(0)
    for index in np.flatnonzero(np.hypot(*SCENE.leds.T[:2]) > 12):
        frames[index] = np.roll(frames[index], rng.integers(10, 70, 2), (0, 1))
    ruined, severities = solve_scene(SCENE, frames=frames)
    assert severities[DiagnosticCode.POOR_FIT] != "good"
    assert ruined.resolution_um > 1.2 * sound.resolution_um


def test_a_method_without_self_calibration_does_not_rate_speckle_as_good():
    scene = replace(SCENE, shape=(48, 48), leds=create_led_grid(7))
    rng = np.random.default_rng(0)
    frames = [np.roll(frame, rng.integers(48, size=2), (0, 1)) for frame in scene.frames]
    _, severities = solve_scene(scene, "epry", frames=np.array(frames))
    assert severities[DiagnosticCode.NOT_CALIBRATED] == "failed"


def test_the_trust_map_locates_a_part_that_changed_between_frames():
    scene = replace(SCENE, shape=(80, 128), leds=create_led_grid(7))
    frames = scene.frames.copy()
    frames[::2, :32, -32:] = frames[::2, :32, -32:][:, ::-1]
    entry, severities = solve_scene(scene, frames=frames)
    assert severities[DiagnosticCode.POOR_REGIONS] == "doubtful"
    assert entry.sample_trust(0.1, 0.95) < MIN_TRUST < entry.sample_trust(0.7, 0.3)


def test_structure_at_two_depths_is_not_rated_good():
    """To first order, the frames of two weak layers are the sum of each layer's contrast."""

    def create_layer(seed, defocus_um):
        def draw_sample(y, x):
            waves = np.random.default_rng(seed).normal(0, [0.6, 0.6, 9], (30, 3))
            return 0.8 + 0.012 * sum(np.sin(a * y + b * x + c) for a, b, c in waves)

        return replace(SCENE, sample=draw_sample, defocus_um=defocus_um, leds=create_led_grid(7))

    first, second = create_layer(1, -20), create_layer(2, 20)
    frames = (first.frames + second.frames.astype(float) - 2 * BLACK) / 2 + BLACK
    _, severities = solve_scene(first, frames=frames)
    causes = DiagnosticCode.THICK_SAMPLE, DiagnosticCode.POOR_FIT
    assert "doubtful" in map(severities.get, causes)


def test_a_bead_that_refracts_beyond_the_aperture_is_doubtful():
    def draw_bead(y, x):
        return np.exp(14j * np.sqrt(np.clip(1 - (y * y + x * x) / 12**2, 0, None)))

    _, severities = solve_scene(replace(SCENE, sample=draw_bead, dark_field_exposure=1))
    assert severities[DiagnosticCode.PHASE_TOO_STEEP] == "doubtful"


def test_the_edges_of_an_opaque_target_are_not_taken_for_steep_phase():
    _, severities = solve_scene(replace(SCENE, sample="usaf"))
    assert DiagnosticCode.PHASE_TOO_STEEP not in severities


@pytest.mark.parametrize("well_explained", [True, False])
def test_the_background_follows_empty_slide_and_not_a_large_cell(well_explained):
    axis_um = np.linspace(-55, 55, 64)
    radius = np.hypot(axis_um[:, None], axis_um) / 45
    cell = 3 * (1 - radius**2).clip(0)
    error = 0.3 * radius**2 + 0.01 * axis_um
    if not well_explained:
        cell, error = 1.0 * (radius < 0.3), error + 0.4 * np.cos(3 * radius)
    field = np.exp(1j * (cell + error)).astype(np.complex64)
    background = find_background(field, axis_um, axis_um, well_explained, BackgroundSettings())
    rows, columns = background.compute_phase_factors(axis_um, axis_um)
    assert np.std(rows @ columns.T - error) < 0.05
