"""Validation of the import arguments, on a simulated capture and on real ones."""

import copy
from pathlib import Path

import numpy as np
import pytest

from fpmscope import import_capture, open_capture
from fpmscope.errors import DataError, ErrorCode, RigError
from fpmscope.formats.readers.orders import list_leds_in_order
from fpmscope.rig import Board, Rig

SIDE = 9
RIG = Rig(board=Board(rows=SIDE, columns=SIDE))
REFERENCE_DATA = Path(__file__).parents[3] / "shared" / "real"
needs_reference_data = pytest.mark.skipif(
    not REFERENCE_DATA.is_dir(), reason="no reference data here"
)


@pytest.fixture(scope="module")
def intensities(simulated_capture):
    """(row, column, y, x) intensities at one exposure."""
    stack = open_capture(simulated_capture).stacks[0]
    counts = np.maximum(stack.frames[:] - stack.darks[0].mean(), 0) / stack.exposure[:, None, None]
    return counts[np.lexsort(stack.leds.T[::-1])].reshape(SIDE, SIDE, *counts.shape[1:])


def get_fix(error):
    return {error.values["parameter"]: error.values["suggestion"]}


def import_frames(directory, intensities, actual_order="rows", rig=RIG, **options):
    np.save(
        directory / "frames.npy",
        [intensities[led] for led in list_leds_in_order(actual_order, SIDE, SIDE)],
    )
    return import_capture(directory / "frames.npy", rig, directory / "c.ome.zarr", **options)


@pytest.mark.parametrize(
    ("actual_order", "declared_order"),
    [("spiral", "rows"), ("rows", "snake"), ("rows", "spiral")],
)
def test_a_wrong_order_is_refused_with_the_right_one(
    tmp_path, intensities, actual_order, declared_order
):
    with pytest.raises(DataError) as caught:
        import_frames(tmp_path, intensities, actual_order, order=declared_order)
    assert caught.value.code == ErrorCode.FRAME_ORDER_MISMATCH
    assert get_fix(caught.value) == {"order": actual_order}
    assert [path.name for path in tmp_path.iterdir()] == ["frames.npy"]
    assert not import_frames(tmp_path, intensities, actual_order, **get_fix(caught.value)).warnings


def test_an_omitted_order_is_inferred_from_the_frames_and_reported(tmp_path, intensities):
    imported = import_frames(tmp_path, intensities, "snake")
    assert [get_fix(warning) for warning in imported.warnings] == [{"order": "snake"}]
    assert imported.capture.stacks[0].leds[SIDE].tolist() == [1, SIDE - 1]


def test_a_tone_curve_is_left_to_the_reconstruction(tmp_path, intensities):
    assert not import_frames(tmp_path, intensities**0.5).warnings


def test_the_repeated_frames_of_a_frozen_camera_are_reported(tmp_path, intensities):
    frames = intensities.copy()
    frames[0, 1:3] = frames[0, 0]
    frames[-1, -2:] = 0  # blank frames are equal without a fault
    (warning,) = import_frames(tmp_path, frames).warnings
    assert (warning.code, warning.values["frames"]) == (ErrorCode.FRAME_LOST, [1, 2])


@pytest.mark.parametrize(
    ("raw_shape", "raw_dtype", "parameter"),
    [("96x128", "uint16", "raw_shape"), ("128x96", "uint16be", "raw_dtype")],
)
def test_a_wrong_raw_format_is_refused(tmp_path, intensities, raw_shape, raw_dtype, parameter):
    (intensities[:, :, :96] * 4000 / intensities.max() + 60).astype("<u2").tofile(
        tmp_path / "a.raw"
    )
    with pytest.raises(DataError) as caught:
        import_capture(tmp_path, RIG, tmp_path / "c", raw_shape=raw_shape, raw_dtype=raw_dtype)
    assert caught.value.values["parameter"] == parameter
    options = {"raw_shape": "128x96", "raw_dtype": "uint16"}
    assert not import_capture(tmp_path, RIG, tmp_path / "c", **options).warnings


def test_missing_exposures_give_a_warning(tmp_path, intensities):
    radius = np.hypot(*np.indices((SIDE, SIDE)) - SIDE // 2)
    exposure_factors = np.where(radius > 4, 30, 1)[..., None, None]
    (warning,) = import_frames(tmp_path, intensities * exposure_factors).warnings
    for issue in (warning, copy.deepcopy(warning)):
        assert issue.startswith("In green, outer dark-field frames")
        assert (issue.code, issue.values) == (
            ErrorCode.EXPOSURE_MISMATCH,
            {"parameter": "exposures"},
        )


def test_a_board_that_is_off_centre_gets_a_warning(tmp_path, intensities):
    rig = Rig(board=RIG.board.changed(centre_led=(2, 2)))
    assert "centre_led" in import_frames(tmp_path, intensities, rig=rig).warnings[0]


def test_frames_that_are_all_bright_suggest_no_order(tmp_path):
    np.save(tmp_path / "frames.npy", np.random.default_rng(0).poisson(1000, (9, 24, 24)))
    rig = Rig(board=Board(rows=3, columns=3))
    assert not import_capture(tmp_path / "frames.npy", rig, tmp_path / "c").warnings


def test_a_rig_that_cannot_work_is_refused(tmp_path, intensities):
    with pytest.raises(RigError, match="overlap"):
        import_frames(tmp_path, intensities, rig=Rig(board=RIG.board.changed(height_mm=10)))


@needs_reference_data
@pytest.mark.parametrize(
    ("name", "options", "frames"),
    [
        ("blood", {}, [225, 225, 225]),
        ("usaf", {"amplitude": True}, [121]),
        ("ring", {"leds": REFERENCE_DATA / "ring" / "leds.csv"}, [93]),
    ],
)
def test_real_captures_import_from_their_raw_files(tmp_path, name, options, frames):
    imported = import_capture(
        REFERENCE_DATA / name, REFERENCE_DATA / name / "rig.toml", tmp_path / "c", **options
    )
    assert [stack.stored.sum() for stack in imported.capture.stacks] == frames
    assert not imported.warnings


@needs_reference_data
def test_a_wrong_order_is_found_on_a_real_bar_target(tmp_path):
    usaf = REFERENCE_DATA / "usaf"
    with pytest.raises(DataError) as caught:
        import_capture(usaf, usaf / "rig.toml", tmp_path / "c", order="snake")
    assert get_fix(caught.value) == {"order": "rows"}
