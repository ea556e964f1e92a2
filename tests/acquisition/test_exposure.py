from dataclasses import replace

import numpy as np
import pytest

from fpmscope import Plan, Rig, acquire, connect
from fpmscope.acquisition.exposure import find_peak_counts
from fpmscope.devices.mock.flaws import Flaws, careful_build
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig.calibration import Calibration, ColourCalibration


@pytest.fixture
def capture_with(tmp_path_factory):
    def acquire_capture(rig=None, sample="tissue", imperfections=None, **plan):
        rig = rig or Rig()
        path = tmp_path_factory.mktemp("capture") / "c.ome.zarr"
        with connect(rig, MockMicroscope(rig, sample=sample, flaws=imperfections)) as microscope:
            try:
                return acquire(microscope, path, Plan(**{"roi": "64x64", **plan}))
            except DeviceError:
                assert not path.exists() and microscope.mock.board.lit == {}
                raise

    return acquire_capture


def test_peak_excludes_hot_pixels_and_includes_small_features():
    pixels = np.full((200, 100), 300, np.uint16)
    pixels[::2, 50] = 4095
    assert find_peak_counts(pixels, 200) == 300
    pixels[151, 20:23] = 1600, 2000, 1500
    assert find_peak_counts(pixels, 200) == 2000


@pytest.mark.parametrize("sample", ["tissue", "cells", "usaf"])
def test_automatic_exposure_fills_the_range_with_few_exposures(capture_with, sample):
    stack = capture_with(sample=sample, roi="128x128").stacks[0]
    peaks = np.array([find_peak_counts(frame, 200) for frame in stack.frames[:]])
    assert peaks.max() < 4050
    assert (peaks - 200)[stack.exposure < 300].min() > 0.07 * 3895
    assert stack.exposure[-20:].min() > 5 * stack.exposure[0]
    assert sorted(stack.dark_exposure) == sorted(set(stack.exposure))
    assert len(stack.dark_exposure) <= 7


def test_stuck_pixel_cluster_does_not_reduce_exposure_and_is_stored_unchanged(capture_with):
    stuck = {(1020, x): 1e7 for x in (1220, 1221, 1222)}
    clean, defective = (
        capture_with(imperfections=Flaws(Rig(), hot_pixels=hot), window=9).stacks[0]
        for hot in ({}, stuck)
    )
    assert np.mean(clean.exposure == defective.exposure) > 0.9
    assert (defective.frames[:, 28, 28:31] == 4095).all()


def test_colours_share_their_dark_field_exposures(capture_with):
    capture = capture_with(colours=("red", "green", "blue"), window=9)
    assert len({stack.exposure[0] for stack in capture.stacks}) == 3
    assert len(capture.stacks[0].dark_exposure) <= 8


def test_large_board_shift_causes_no_saturation(capture_with):
    rig = Rig()
    moved = rig.changed(board=rig.board.changed(shift_mm=(5.5, -2.5)))
    stack = capture_with(imperfections=Flaws(moved), window=9).stacks[0]
    assert stack.frames[:].max() < 4095


def test_an_led_that_lights_one_corner_of_the_frame_is_exposed_for_that_corner(capture_with):
    # A near board makes the angle change across a small frame as it does across a full one.
    rig = Rig()
    rig = rig.changed(board=rig.board.changed(height_mm=10, pitch_mm=0.37))
    stack = capture_with(rig, "blank", Flaws(rig), roi="192x192", window=7).stacks[0]
    frames = (stack.frames[:] - 200.0) / stack.exposure[:, None, None]
    lit_fraction = (frames > frames[0].mean() / 2).mean(axis=(1, 2))
    assert ((lit_fraction > 0.01) & (lit_fraction < 0.4)).any()
    assert stack.frames[:].max() < 4095


def test_a_fixed_exposure_holds_unless_it_saturates(capture_with):
    stack = capture_with(exposure_ms=4, darkfield_factor=10, window=9).stacks[0]
    assert set(stack.exposure) == {4, 40} and stack.exposure[0] == 4
    stack = capture_with(exposure_ms=100, window=3).stacks[0]
    assert stack.exposure.max() < 15 and stack.frames[:].max() < 4095


def test_a_calibrated_exposure_table_is_used_and_embedded(capture_with):
    table = ColourCalibration(exposure_ms=((0.14, 9.0), (0.5, 70.0)))
    rig = Rig(calibration=Calibration(colours={"green": table}))
    capture = capture_with(rig, gain_db=6, roi="128x128", window=7)
    exposures = capture.stacks[0].exposure
    assert (exposures[0], exposures[-1]) == pytest.approx((9 / 1.995, 70 / 1.995), rel=1e-3)
    assert capture.rig.calibration == rig.calibration


def test_averages_and_brackets_lower_the_noise_and_keep_the_scale(capture_with):
    def acquire_frames(**plan):
        rig = Rig()
        capture = capture_with(rig, "usaf", Flaws(rig), exposure_ms=2, window=3, **plan)
        return capture.stacks[0].frames[:] - 200.0

    exact = acquire_frames(averages=100)
    noise, plans = {}, {"one": {}, "four": {"averages": 4}, "hdr": {"hdr_brackets": (4, 16)}}
    for name, plan in plans.items():
        error = acquire_frames(**plan) - exact
        assert abs(error[exact > 600].mean()) < 1 and abs(error[exact < 150].mean()) < 0.5
        noise[name] = error[exact < 150].std()
    assert noise["four"] == pytest.approx(noise["one"] / 2, rel=0.15)
    assert noise["hdr"] < noise["one"] / 3.5


def test_a_covered_camera_is_named_before_anything_is_stored(capture_with):
    with pytest.raises(DeviceError, check=lambda e: e.code is ErrorCode.NO_LIGHT):
        capture_with(imperfections=replace(careful_build(Rig()), covered=True))


def test_dead_central_led_is_not_reported_as_a_covered_camera(capture_with):
    rig = Rig()
    imperfections = Flaws(rig.changed(board=rig.board.changed(dead_leds=[(9, 9)])))
    stack = capture_with(imperfections=imperfections, window=3).stacks[0]
    assert stack.exposure[1:].max() < 15


def test_saturation_at_minimum_exposure_is_reported(capture_with):
    imperfections = Flaws(Rig(), led_brightness={((9, 9), "green"): 1e4})
    with pytest.raises(DeviceError, check=lambda e: e.code is ErrorCode.SATURATED):
        capture_with(imperfections=imperfections)
