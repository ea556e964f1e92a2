"""Import without a rig, and of discs, patterns, brackets, raw frames and LEDs named in files."""

import numpy as np
import pytest
import tifffile
from scipy import io

from fpmscope import export, import_capture
from fpmscope.errors import DataError, ErrorCode
from fpmscope.rig import Board, Rig

RIG = Rig(board=Board(rows=3, columns=3))
FRAMES = np.random.default_rng(0).integers(100, 200, (25, 16, 20), np.uint16)
OPTICS = {"na": 0.2, "magnification": 8, "pixel_um": 4, "pitch_mm": 3, "height_mm": 60}


@pytest.fixture
def run_import(tmp_path):
    """Imports an array, or else all files in `tmp_path`."""

    def import_frames(frames=None, rig=RIG, **options):
        if frames is not None:
            np.save(tmp_path / "frames.npy", frames)
        return import_capture(tmp_path, rig, tmp_path / "c", **{"check": False} | options).capture

    return import_frames


def test_arguments_replace_a_rig_and_none_has_a_default(run_import):
    with pytest.raises(DataError) as caught:
        run_import(FRAMES, None, na=0.2, magnification=8, pitch_mm=3)
    assert caught.value.code == ErrorCode.RIG_REQUIRED
    assert caught.value.values["parameters"] == ("pixel_um", "wavelength_nm", "height_mm")
    with pytest.raises(DataError, match="from 200 to 2000 nm"):
        run_import(FRAMES, None, wavelength_nm=0.63, **OPTICS)
    capture = run_import(FRAMES, None, wavelength_nm=630, **OPTICS)
    assert (capture.na, capture.pixel_um, capture.colours) == (0.2, 0.5, ("red",))
    assert capture.stacks[0].wavelength_um == 0.63
    assert capture.stacks[0].led_xyz_mm[[1, 12]].tolist() == [[-3, -6, 60], [0, 0, 60]]


def test_arguments_override_a_rig(run_import):
    capture = run_import(FRAMES[:6], grid="2x3", height_mm=50)
    assert capture.stacks[0].led_xyz_mm[0].tolist() == [-4, -2, 50]


@pytest.mark.parametrize(
    ("count", "rig", "first_xy_mm"),
    [(21, Rig(), [-3, -6]), (21, None, [-3, -6]), (12, None, [-1.5, -4.5])],
)
def test_the_radius_of_a_disc_follows_from_the_frame_count(run_import, count, rig, first_xy_mm):
    options = {"order": "disc", "wavelength_nm": 530, **OPTICS}
    with pytest.raises(DataError, match="nearest discs have"):
        run_import(FRAMES[:22], rig, **options)
    stack = run_import(FRAMES[:count], rig, **options).stacks[0]
    assert stack.led_xyz_mm[0, :2].tolist() == first_xy_mm


@pytest.mark.parametrize(
    "name", ["{n}_col{column}_row{row}", "x{x}_y{y}", "x{x_mm}mm_y{y_mm}mm", "x{x_mm}_y{y_mm}"]
)
def test_coordinates_in_file_names_give_the_leds(tmp_path, run_import, name):
    for n, index in enumerate([4, 1, 3, 5, 7, 0, 2, 6, 8]):
        y, x = index // 3 - 1, index % 3 - 1
        fields = {"row": y + 2, "column": x + 2, "x": x, "y": y, "x_mm": 4 * x, "y_mm": 4 * y}
        tifffile.imwrite(tmp_path / f"{name.format(n=n, **fields)}.tif", FRAMES[index])
    stack = run_import().stacks[0]
    np.testing.assert_array_equal(stack.frames[:][np.lexsort(stack.led_xyz_mm.T)], FRAMES[:9])


@pytest.mark.parametrize("file_count", [1, 9])
def test_headerless_frames(tmp_path, run_import, file_count):
    for index, frames in enumerate(np.split(FRAMES[:9], file_count), start=5):
        frames.astype(">u2").tofile(tmp_path / f"image{index}.RAW")
    for options, message in [({}, "raw_shape"), ({"raw_shape": "21x16"}, "raw_dtype must")]:
        with pytest.raises(DataError, match=message):
            run_import(**options)
    with pytest.raises(DataError, match="not a multiple"):
        run_import(raw_shape="21x16", raw_dtype="uint16be")
    capture = run_import(raw_shape="20x16", raw_dtype="uint16be")
    np.testing.assert_array_equal(capture.stacks[0].frames[:], FRAMES[:9], strict=True)


@pytest.mark.parametrize("is_interleaved", [True, False])
def test_brackets_are_merged_without_saturated_pixels(tmp_path, run_import, is_interleaved):
    rng = np.random.default_rng(1)
    levels = np.array([2, 5, 9, 40, 2500, 200, 20, 3, 1])[:, None, None]
    signal = levels * rng.uniform(0.2, 1.4, (9, 32, 32))
    stacks = [np.clip(rng.normal(k * signal + 60, 2), 0, 4095).round() for k in (16, 1, 4)]
    if is_interleaved:
        stacks = [np.stack(stacks, axis=1).reshape(27, 32, 32)]
    for index, stack in enumerate(stacks):
        np.save(tmp_path / f"{index}.npy", stack.astype(np.uint16))
    with pytest.raises(DataError) as caught:
        run_import(brackets=[2, 8, 32], check=True)
    assert caught.value.code == ErrorCode.EXPOSURE_MISMATCH
    stack = run_import(brackets=[32, 2, 8], check=True).stacks[0]
    error = stack.frames[:] - 60 - signal
    assert stack.exposure.tolist() == [2] * 9
    assert np.abs(error.mean(axis=(1, 2))).max() < 0.2
    assert error[0].std() < 0.2  # the shortest exposure alone has 2


def test_multiplexed_frames_import_and_survive_an_export(tmp_path):
    patterns = np.array([np.eye(9)[4], [0, 1, 0, 0.5, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1, 0, 1, 1]])
    path, exposures = tmp_path / "a.mat", tmp_path / "exposures.csv"
    io.savemat(path, {"I": np.moveaxis(FRAMES[:3], 0, -1), "patterns": patterns})
    exposures.write_text("2\n30\n45")
    with pytest.raises(DataError) as caught:
        import_capture(path, RIG, tmp_path / "c")
    assert "patterns" in caught.value.values["parameters"]
    first = import_capture(path, RIG, tmp_path / "c", patterns=path, exposures=exposures)
    second = import_capture(export(tmp_path / "c", tmp_path / "c.ome.tif"), RIG, tmp_path / "again")
    lit = patterns.any(axis=0)
    for imported in (first, second):
        stack = imported.capture.stacks[0]
        np.testing.assert_array_equal(stack.patterns, patterns[:, lit])
        np.testing.assert_array_equal(stack.frames[:], FRAMES[:3])
        assert stack.led_xyz_mm[[0, -1]].tolist() == [[0, -4, 100], [4, 4, 100]]
        assert stack.exposure.tolist() == [2, 30, 45]
