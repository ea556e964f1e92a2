"""Captures of four half-disc frames."""

from dataclasses import replace

import numpy as np
import pytest

from fpmscope import CancelToken, open_result, reconstruct
from fpmscope.data.report import DiagnosticCode
from fpmscope.errors import Cancelled, ErrorCode, ReconstructionError
from fpmscope.reconstruction import dpc_pipeline
from fpmscope.reconstruction.preview import compute_preview
from tests.scenes import Scene, create_led_grid


def draw_sample(y, x):
    """Absorption and a weak phase, each of 30 waves with periods from 6 to 25 µm."""
    rng = np.random.default_rng(0)
    rates = 2 * np.pi / rng.uniform(6, 25, (2, 30)) * np.exp(2j * np.pi * rng.random((2, 30)))
    absorption, phase = (
        sum(np.cos(k.real * x + k.imag * y + 99 * abs(k)) for k in row) for row in rates
    )
    return np.exp(0.01 * absorption + 0.03j * phase)


LEDS = create_led_grid(5)
LEDS = LEDS[np.hypot(*LEDS.T[:2]) < 10]
HALVES = np.array([sign * LEDS[:, axis] > 0 for axis in (1, 0) for sign in (-1, 1)], float)
SCENE = Scene((128, 144), draw_sample, leds=LEDS, gaussian_noise=1e-3, defocus_um=25)


def create_capture(frames=None):
    frames = np.tensordot(HALVES, SCENE.frames, 1) if frames is None else frames
    return SCENE.create_capture(frames=frames + 3, patterns=HALVES, exposure=None, black_level=3)


@pytest.mark.parametrize("tile_px", [448, 112], ids=["1 tile", "4 tiles"])
def test_the_stored_result_has_the_phase_and_the_defocus(tile_px, tmp_path, monkeypatch):
    monkeypatch.setattr(dpc_pipeline, "SETTINGS", replace(dpc_pipeline.SETTINGS, tile_px=tile_px))
    reconstruct(create_capture(), output=tmp_path / "r.ome.zarr")
    result, truth = open_result(tmp_path / "r.ome.zarr"), SCENE.truth[::2, ::2]
    inner = np.s_[16:-16, 16:-16]
    assert np.std((result.phase[0] - np.angle(truth))[inner]) < 0.4 * np.angle(truth).std()
    assert np.std((result.amplitude[0] / abs(truth))[inner]) < 0.3 * abs(truth).std()
    assert result.defocus_um[0] == pytest.approx(25, abs=5)
    assert (result.report.method, result.pixel_um) == ("dpc", SCENE.pixel_um)
    assert result.verdict.status == "good"
    assert [item.code for item in result.verdict.diagnostics] == [DiagnosticCode.DPC]


def test_a_region_matches_the_preview():
    result = reconstruct(capture := create_capture(), region=(8, 40, 96, 64))
    assert np.array_equal(compute_preview(capture, result.report.region_px).phase, result.phase[0])


def test_unrelated_or_empty_frames_are_not_rated_good():
    frames = np.tensordot(HALVES, SCENE.frames, 1)
    shifted = np.array([np.roll(frame, 30 * index, 1) for index, frame in enumerate(frames)])
    noise = np.random.default_rng(0).normal(8, 0.01, frames.shape)
    for values, code in (shifted, DiagnosticCode.POOR_FIT), (noise, DiagnosticCode.NO_DETAIL):
        verdict = reconstruct(create_capture(values)).verdict
        assert verdict.status != "good" and verdict.diagnostics[0].code == code


def test_a_failure_leaves_no_output(tmp_path):
    frames, cancel = np.tensordot(HALVES, SCENE.frames, 1), CancelToken()
    output = tmp_path / "r.ome.zarr"
    cancel.cancel()
    with pytest.raises(Cancelled):
        reconstruct(create_capture(), output=output, cancel=cancel)
    frames[2] = 0
    with pytest.raises(ReconstructionError) as caught:
        reconstruct(create_capture(frames), output=output)
    assert caught.value.code == ErrorCode.NO_LIGHT and not list(tmp_path.iterdir())
