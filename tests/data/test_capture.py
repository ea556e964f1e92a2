import numpy as np
import pytest

from fpmscope import Capture
from fpmscope.errors import DataError
from fpmscope.optics.geometry import compute_sines

FRAMES = np.ones((3, 40, 64), np.uint16)
LEDS = [[0, 0, 100], [4, 0, 100], [0, 4, 100]]
VALID_ARGUMENTS = {
    "frames": FRAMES,
    "wavelength_um": 0.63,
    "pixel_um": 1.0,
    "na": 0.1,
    "led_xyz_mm": LEDS,
}


def test_mapped_frames_are_not_copied_and_numpy_scalars_are_accepted(tmp_path):
    np.save(tmp_path / "frames.npy", FRAMES)
    frames = np.load(tmp_path / "frames.npy", mmap_mode="r")
    changes = {"frames": frames, "na": np.float32(0.25), "white_level": np.uint16(4095)}
    capture = Capture.from_arrays(**VALID_ARGUMENTS | changes)
    assert np.shares_memory(capture.stacks[0].frames, frames)
    assert (capture.colours, capture.shape, capture.na) == (("red",), (40, 64), 0.25)


def test_patterns_may_have_more_leds_than_frames():
    patterns = [[1, 0, 0.5], [0, 2, 0]]
    capture = Capture.from_arrays(**VALID_ARGUMENTS | {"frames": FRAMES[:2]}, patterns=patterns)
    np.testing.assert_array_equal(capture.stacks[0].patterns, patterns)
    np.testing.assert_array_equal(capture.stacks[0].led_xyz_mm, LEDS)


def test_plane_waves_keep_their_sines():
    expected = [[0, 0], [0.1, -0.2], [0.5, 0.3]]
    capture = Capture.from_arrays(
        **VALID_ARGUMENTS | {"led_xyz_mm": None, "illumination_na": expected}
    )
    np.testing.assert_allclose(
        compute_sines(capture.stacks[0].led_xyz_mm, (900, 900)), expected, atol=1e-8
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"frames": FRAMES[0]}, "frames, height, width"),
        ({"frames": FRAMES * 1j}, "real"),
        ({"frames": [FRAMES[0], FRAMES[0, 1:]]}, "one size"),
        ({"frames": np.broadcast_to(0, (3, 10**5, 10**5))}, "limit"),
        ({"frames": FRAMES[:2]}, r"should be \(2, 3\)"),
        ({"led_xyz_mm": None}, "exactly one"),
        ({"illumination_na": np.zeros((3, 2))}, "exactly one"),
        ({"led_xyz_mm": np.negative(LEDS)}, "positive"),
        ({"led_xyz_mm": None, "illumination_na": np.ones((3, 2))}, "sines"),
        ({"patterns": np.ones(3)}, r"should be \(3, L\)"),
        ({"patterns": np.ones((3, 2))}, r"should be \(2, 3\)"),
        ({"patterns": np.diag([1, 0, 1])}, r"patterns\[1\]"),
        ({"patterns": -np.eye(3)}, "positive weights"),
        ({"exposure": [1, 0, 1]}, r"exposure\[1\]"),
        ({"exposure": [1, np.nan, 1]}, "NaN"),
        ({"wavelength_um": 532}, "micrometres"),
        ({"na": 1.4}, "na = 1.4"),
        ({"black_level": 300, "white_level": 255}, "below white_level"),
    ],
)
def test_bad_arrays_are_named(changes, message):
    with pytest.raises(DataError, match=message):
        Capture.from_arrays(**VALID_ARGUMENTS | changes)


def test_a_region_is_centred_unless_it_has_a_corner():
    capture = Capture.from_arrays(**VALID_ARGUMENTS)
    assert capture.resolve_region("32x36") == (2, 16, 36, 32)
    assert capture.resolve_region("32X36+30+1") == (1, 30, 36, 32)
    for text in ("32x41", "32x32+33+0", "wide"):
        with pytest.raises(DataError, match="region"):
            capture.resolve_region(text)
