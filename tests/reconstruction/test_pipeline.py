"""What a caller of `reconstruct` can rely on, also for invalid data or arguments."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fpmscope import CancelToken, Capture, open_result, reconstruct
from fpmscope.data.events import create_emitter
from fpmscope.data.report import DiagnosticCode
from fpmscope.data.tile_event import TileSolved
from fpmscope.errors import Cancelled, ErrorCode, ReconstructionError, RigError
from fpmscope.reconstruction import tile_job, tile_queue
from fpmscope.reconstruction.preview import compute_preview
from tests.scenes import BLACK, Scene, create_led_grid

SCENE = Scene((96, 112), leds=create_led_grid(7), defocus_um=40)
WIDE = Scene((64, 400), leds=create_led_grid(7), defocus_um=10)


def solve_capture(capture, **options):
    return reconstruct(capture, "inn-iwf", **options)


def test_frames_in_random_order_fail_and_name_the_cause():
    leds = np.random.default_rng(0).permutation(SCENE.leds)
    verdict = solve_capture(SCENE.create_capture(led_xyz_mm=leds)).verdict
    assert verdict.status == "failed"
    assert verdict.diagnostics[0].code == DiagnosticCode.FRAMES_MISORDERED


def test_frames_of_different_samples_are_not_called_good():
    frames = SCENE.frames.copy()
    frames[::2] = replace(SCENE, seed=5).frames[::2]
    assert solve_capture(SCENE.create_capture(frames=frames)).verdict.status != "good"


def test_a_blank_slide_is_flat_and_reported_as_empty():
    result = solve_capture(replace(SCENE, sample=lambda y, x: 1).create_capture())
    assert result.amplitude.std() < 0.02 and result.phase.std() < 0.05
    assert result.verdict.status == "doubtful"
    assert result.verdict.diagnostics[0].code == DiagnosticCode.NO_DETAIL


def test_an_opaque_or_empty_tile_beside_a_sample_does_no_harm(small_tiles):

    def draw_sample(y, x):
        return np.where(
            x < -60, 0, np.where(x > 60, 1, 0.8 + 0.2 * np.sin(x + np.sin(y)) * np.cos(y / 2))
        )

    scene = replace(WIDE, shape=(96, 480), sample=draw_sample)
    result = solve_capture(scene.create_capture())
    assert np.isfinite(result.phase).all()
    assert result.amplitude[0, :, :200].mean() < 0.1
    assert result.amplitude[0, :, -200:].mean() == pytest.approx(1, abs=0.05)
    assert result.phase[0, :, -200:].std() < 0.1


def test_short_dark_field_exposures_get_advice():
    scene = Scene((96, 96), "cells", leds=create_led_grid(11), gaussian_noise=0.01)
    result = solve_capture(scene.create_capture())
    assert DiagnosticCode.NOISE_ONLY in [item.code for item in result.verdict.diagnostics]
    assert result.report.colours[0].resolution_um > 0.532 / 0.25


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"pixel_um": 9}, "more magnification"),
        ({"led_xyz_mm": SCENE.leds * [1, 1, 0.1]}, "overlap"),
    ],
)
def test_a_geometry_that_cannot_work_is_refused(change, words):
    with pytest.raises(RigError, match=words):
        solve_capture(SCENE.create_capture(**change))


def test_darkness_is_refused():
    dark = np.random.default_rng(0).normal(BLACK, 1, SCENE.frames.shape)
    with pytest.raises(ReconstructionError) as caught:
        solve_capture(SCENE.create_capture(frames=dark))
    assert caught.value.code == ErrorCode.NO_LIGHT


@pytest.mark.parametrize(
    ("parameter", "value", "code"),
    [
        ("method", "magic", ErrorCode.INVALID_PARAMETER),
        ("device", "abacus", ErrorCode.COMPUTE_UNAVAILABLE),
        ("region", (80, 0, 40, 40), ErrorCode.INVALID_PARAMETER),
        ("region", (0, 0, 20, 40), ErrorCode.INVALID_PARAMETER),
    ],
)
def test_invalid_arguments_are_rejected(parameter, value, code):
    with pytest.raises(ReconstructionError) as caught:
        reconstruct(SCENE.create_capture(), **{parameter: value})
    assert (caught.value.code, caught.value.values["parameter"]) == (code, parameter)


def test_a_colour_with_too_few_frames_is_excluded_and_reported():
    green = SCENE.create_capture()
    blue = replace(green.stacks[0], colour="blue", stored=np.arange(49) < 2)
    result = solve_capture(Capture(green.rig, (*green.stacks, blue)))
    assert result.colours == ("green",)
    diagnostic = result.verdict.diagnostics[-1]
    assert (diagnostic.code, diagnostic.colours) == (DiagnosticCode.COLOURS_MISSING, ["blue"])
    with pytest.raises(ReconstructionError) as caught:
        solve_capture(Capture(green.rig, (blue,)))
    assert caught.value.code == ErrorCode.CAPTURE_INCOMPLETE


def test_a_stored_result_equals_one_in_memory_and_leaves_no_scratch(tmp_path, small_tiles):
    fractions, previews, threads = [], [], torch.get_num_threads()
    emitter = create_emitter(lambda _, fraction: fractions.append(fraction))
    emitter = emitter.add_listener(TileSolved, previews.append)
    solve_capture(WIDE.create_capture(), output=tmp_path / "r.ome.zarr", progress=emitter)
    stored, in_memory = open_result(tmp_path / "r.ome.zarr"), solve_capture(WIDE.create_capture())
    assert np.array_equal(stored.amplitude, in_memory.amplitude)
    assert np.array_equal(stored.phase, in_memory.phase)
    assert not list(tmp_path.rglob("*.npy"))
    assert fractions[0] == 0 and fractions[-1] == 1 and len(previews) == 1 + 3
    assert torch.get_num_threads() == threads


def test_a_batch_that_runs_out_of_memory_is_split_and_gives_the_same_image(
    monkeypatch, small_tiles
):
    alone, sizes, solve_batch = solve_capture(WIDE.create_capture()), [], tile_job._solve_batch

    def solve_with_memory_limit(job, cancel):
        sizes.append(len(job.tiles))
        if len(job.tiles) > 2:
            raise torch.OutOfMemoryError
        return solve_batch(job, cancel)

    monkeypatch.setattr(tile_queue, "choose_batch_size", lambda *_: 3)
    monkeypatch.setattr(tile_job, "_solve_batch", solve_with_memory_limit)
    assert np.std(solve_capture(WIDE.create_capture()).amplitude - alone.amplitude) < 0.01
    assert sizes == [3, 1, 2]


@pytest.mark.parametrize("stage", ["Calibrating", "Reconstructing"])
def test_cancelling_leaves_nothing_behind(stage, tmp_path, small_tiles):
    cancel = CancelToken()
    with pytest.raises(Cancelled):
        solve_capture(
            WIDE.create_capture(),
            output=tmp_path / "r.ome.zarr",
            cancel=cancel,
            progress=lambda now, _: now == stage and cancel.cancel(),
        )
    assert not list(tmp_path.iterdir())


def test_a_preview_sharpens_as_frames_arrive():
    capture = SCENE.create_capture()
    rank = np.argsort(np.argsort(np.linalg.norm(SCENE.leds, axis=1)))
    errors = []
    for count in (5, 21, 49):
        preview = compute_preview(
            replace(capture, stacks=(replace(capture.stacks[0], stored=rank < count),))
        )
        errors.append(
            np.std(
                preview.amplitude / preview.amplitude.mean()
                - np.abs(SCENE.truth) / np.abs(SCENE.truth).mean()
            )
        )
    assert errors[0] > errors[1] > errors[2]
