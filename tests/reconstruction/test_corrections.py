"""Faults of real cameras are estimated from the frames, corrected and reported."""

import numpy as np
import pytest

from fpmscope import reconstruct
from fpmscope.data.report import DiagnosticCode
from fpmscope.reconstruction.selfcal.levels import _detect_white_level
from tests.scenes import BLACK, CLEAR, WHITE, Scene, create_led_grid

SCENE = Scene((80, 80), leds=create_led_grid(11), defocus_um=20, uneven_leds=0.05)


def solve_scene(**changes):
    """The amplitude's PSNR, and the values of each diagnostic."""
    result = reconstruct(SCENE.create_capture(**changes), "inn-iwf")
    assert result.verdict.status == "good"
    values = {item.code: item.values for item in result.verdict.diagnostics}
    return SCENE.score_result(result).amplitude_db, values


@pytest.fixture(scope="module")
def clean_db():
    amplitude_db, values = solve_scene()
    assert not [code for code in values if code.endswith("_corrected")]
    return amplitude_db


def test_a_tone_curve_is_inverted(clean_db):
    linear = (SCENE.frames - float(BLACK)).clip(0) / (WHITE - BLACK)
    frames = np.rint(255 * linear ** (1 / 2.2)).astype(np.uint8)
    amplitude_db, values = solve_scene(frames=frames, black_level=0, white_level=255)
    assert values[DiagnosticCode.TONE_CURVE_CORRECTED]["exponent"] == pytest.approx(2.2, abs=0.15)
    assert amplitude_db > clean_db - 2


def test_a_bayer_mosaic_and_an_exposure_step_are_corrected(clean_db):
    frames = (SCENE.frames - float(BLACK)) * np.tile([[0.15, 1], [1, 0.3]], (40, 40)) + BLACK
    amplitude_db, values = solve_scene(frames=frames.round(), exposure=None)
    assert DiagnosticCode.BAYER_CORRECTED in values
    step = values[DiagnosticCode.EXPOSURE_CORRECTED]
    assert step["count"] == np.sum(SCENE.exposure > 1)
    assert step["factor"] == pytest.approx(SCENE.dark_field_exposure, rel=0.15)
    assert amplitude_db > clean_db - 2


def test_a_pattern_of_stray_light_is_subtracted(clean_db):
    y, x = np.indices(SCENE.shape)
    stray = 0.004 * CLEAR * (1 + np.sin(y / 5) * np.sin(x / 3)) * SCENE.exposure[:, None, None]
    amplitude_db, values = solve_scene(frames=(SCENE.frames + stray).clip(max=WHITE))
    assert DiagnosticCode.STRAY_LIGHT_CORRECTED in values
    assert amplitude_db > clean_db - 2


def test_a_white_level_is_found_under_compression_noise_but_not_in_shot_noise():
    rng = np.random.default_rng(0)
    assert _detect_white_level(rng.normal(240, 1, 20_000).round()) is None
    clipped = rng.normal(260, 30, 20_000).round().clip(max=249)
    assert _detect_white_level(clipped + (clipped == 249) * rng.poisson(0.3, 20_000)) == 249
