"""A sample whose left and right halves lie at different depths."""

from dataclasses import replace

import numpy as np
import pytest

import fpmscope
from fpmscope.region import Region
from fpmscope.workflows.refocus import refocus_region
from tests.scenes import Scene, create_led_grid

LEFT = Scene((96, 192), leds=create_led_grid(7), defocus_um=-15)
RIGHT = replace(LEFT, defocus_um=15)
HALVES = np.s_[24:-24, 24:150], np.s_[24:-24, 234:-24]  # in the result, away from the step
FRAMES = np.concatenate([LEFT.frames[..., :96], RIGHT.frames[..., 96:]], axis=-1)


def compute_errors(amplitude, expected):
    """The RMS error in each half, against a reconstruction of a thin sample."""
    return np.array([np.std(amplitude[half] - expected[half]) for half in HALVES])


@pytest.fixture(scope="module")
def expected():
    thin = replace(LEFT, defocus_um=0).create_capture()
    return fpmscope.reconstruct(thin, "inn-iwf").amplitude[0]


def test_each_half_is_taken_from_its_own_plane(expected):
    capture = LEFT.create_capture(frames=FRAMES)
    result = fpmscope.reconstruct(capture, "inn-iwf", all_in_focus=True)
    left_um, right_um = (np.median(result.layers["depth"][0][half]) for half in HALVES)
    assert abs(right_um - left_um) == pytest.approx(30, abs=3)
    single_plane = fpmscope.reconstruct(capture, "inn-iwf")
    errors, single_errors = (
        compute_errors(r.amplitude[0], expected) for r in (result, single_plane)
    )
    assert errors.max() < 0.5 * single_errors.max()


def test_refocusing_solves_each_depth_from_the_frames(expected, tmp_path):
    np.save(tmp_path / "frames.npy", FRAMES)
    np.savetxt(tmp_path / "exposures.csv", LEFT.exposure)
    board = fpmscope.Rig().board.changed(rows=7, columns=7, centre_led=(3, 3))
    path = tmp_path / "capture.ome.zarr"
    options = {"exposures": tmp_path / "exposures.csv", "order": "rows", "check": False}
    fpmscope.import_capture([tmp_path / "frames.npy"], fpmscope.Rig(board=board), path, **options)
    result = fpmscope.reconstruct(fpmscope.open_capture(path), "inn-iwf")
    worst = compute_errors(result.amplitude[0], expected).max()
    for index, scene in enumerate((LEFT, RIGHT)):
        distance_um = scene.defocus_um - result.defocus_um[0]
        amplitude, _ = refocus_region(result, path, [0], Region(0, 0, *result.shape), distance_um)
        assert compute_errors(amplitude[0], expected)[index] < 0.5 * worst
