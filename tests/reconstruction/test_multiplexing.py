"""Captures whose frames are lit by several LEDs."""

from dataclasses import replace

import numpy as np
import pytest

from fpmscope import reconstruct
from fpmscope.errors import ErrorCode, ReconstructionError
from tests.scenes import Scene

SCENE = Scene((96, 96), defocus_um=30, shift_mm=(0.4, -0.3), gaussian_noise=0)
OUTWARD = np.argsort(np.hypot(*SCENE.leds.T[:2]), kind="stable")
INNER, OUTER = OUTWARD[:21], OUTWARD[21:]
BY_ANGLE = OUTER[np.argsort(np.arctan2(*SCENE.leds[OUTER].T[:2]))]


def create_patterns(led_groups):
    """Unequal weights, and an order of frames that is unrelated to that of the LEDs."""
    rng = np.random.default_rng(0)
    lit = np.array([np.isin(np.arange(81), group) for group in led_groups])
    return rng.permutation(lit * rng.uniform(0.3, 1, lit.shape))


def create_capture(patterns):
    frames = np.tensordot(patterns, SCENE.frames, 1)
    frames += np.random.default_rng(1).normal(0, 1e-4, frames.shape)
    return SCENE.create_capture(frames=frames, patterns=patterns, exposure=None)


@pytest.fixture(scope="module")
def sequential_db():
    capture = create_capture(create_patterns(OUTWARD))
    return SCENE.score_result(reconstruct(capture, "inn-iwf")).amplitude_db


@pytest.mark.parametrize(
    ("outer_groups", "max_loss_db"),
    [(BY_ANGLE.reshape(4, 15).T, 1), (BY_ANGLE.reshape(10, 6), 2)],
    ids=["disjoint windows", "overlapping windows"],
)
def test_multiplexed_frames_nearly_match_sequential_frames(
    outer_groups, max_loss_db, sequential_db
):
    patterns = create_patterns([*INNER, *outer_groups])
    result = reconstruct(create_capture(patterns))
    min_db = sequential_db - max_loss_db
    assert replace(SCENE, leds=SCENE.leds[INNER]).limit.amplitude_db < min_db  # needs outer LEDs
    for physics in (True, False):
        assert SCENE.score_result(result, physics=physics).amplitude_db > min_db
    report = result.report.colours[0]
    assert len(report.illumination_na) == len(report.led_residual) == 81
    assert report.defocus_um == pytest.approx(30, abs=1.5)
    assert (result.verdict.status, result.verdict.diagnostics) == ("good", [])


def test_patterns_without_single_led_frames_are_rejected():
    with pytest.raises(ReconstructionError) as caught:
        reconstruct(create_capture(create_patterns(OUTWARD.reshape(27, 3))))
    assert caught.value.code == ErrorCode.INVALID_FRAMES
    assert caught.value.values["parameter"] == "patterns"
