"""The path that a GPU takes: batches of tiles on the torch backend."""

import numpy as np
import pytest
import torch

from fpmscope import reconstruct
from fpmscope.optics.backends import eager, selection
from fpmscope.reconstruction import tile_queue
from tests.scenes import Scene, create_led_grid

SCENE = Scene((96, 320), leds=create_led_grid(7), defocus_um=30, dark_field_exposure=60)


def assert_equal_quality(actual, expected):
    actual, expected = SCENE.score_result(actual), SCENE.score_result(expected)
    assert actual.amplitude_db > expected.amplitude_db - 0.3
    assert actual.phase_rad < 1.3 * expected.phase_rad


def test_a_batch_of_cpu_tensors_is_as_good_as_the_fused_backend(monkeypatch, small_tiles):
    expected = reconstruct(SCENE.create_capture(), "inn-iwf", device="cpu")
    assert len(expected.report.colours[0].tile_residual[0]) > 1
    monkeypatch.setattr(selection, "cpu", eager)
    monkeypatch.setattr(tile_queue, "choose_batch_size", lambda device, tile_count: tile_count)
    assert_equal_quality(reconstruct(SCENE.create_capture(), "inn-iwf", device="cpu"), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("method", ["inn-iwf", "epry", "full"])
def test_a_gpu_is_as_good_as_a_cpu_and_repeatable(method, small_tiles):
    cpu, gpu, again = (
        reconstruct(SCENE.create_capture(), method, device=name) for name in ("cpu", "cuda", "cuda")
    )
    assert_equal_quality(gpu, cpu)
    assert np.allclose(gpu.amplitude, again.amplitude, atol=1e-4)
