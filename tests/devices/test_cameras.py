"""One suite for the mock camera, the simulated GenTL producers and Micro-Manager's demo."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fpmscope.devices.camera import ValueRange, get_white_level
from fpmscope.devices.errors import Disconnected
from fpmscope.devices.open import open_camera
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.region import Region
from fpmscope.rig import Camera, Rig
from fpmscope.workflows.connect import connect
from tests.devices.demo_adapters import create_demo_rig
from tests.devices.fakes import expect_error, get_producer_settings, inject_features

WITH_LEVELS = pytest.mark.parametrize("camera", ["mock", "TLSimu with levels"], indirect=True)


@pytest.fixture(params=["mock", "viky", "TLSimu", "Micro-Manager"])
def camera(request, monkeypatch, tmp_path):
    if request.param.startswith("Micro-Manager"):
        with open_camera(create_demo_rig(tmp_path)) as camera:
            yield camera
        return
    if request.param == "mock":
        with connect(Rig(camera=Camera(width_px=256, height_px=192)), mock=True) as microscope:
            yield microscope.camera
        return
    if request.param == "TLSimu with levels":
        inject_features(monkeypatch)
    with open_camera(
        Rig(camera=Camera(**get_producer_settings(request.param.split()[0])))
    ) as camera:
        yield camera


def set_small_roi(camera):
    camera.set_roi(camera.centred_roi(120, 160))
    return camera


def test_camera_opens_with_full_sensor_and_simulated_flag(camera):
    frame = camera.grab()
    assert frame.pixels.shape == camera.limits.sensor_shape == camera.roi[2:]
    assert (frame.pixel_format, frame.white_level) == (camera.pixel_format, camera.white_level)
    assert camera.info.simulated


@pytest.mark.parametrize(
    "camera", ["mock", "viky", "TLSimu with levels", "Micro-Manager"], indirect=True
)
def test_any_region_becomes_one_that_the_camera_allows(camera):
    rows, columns = camera.limits.sensor_shape
    for requested in [(13, 27, 101, 131), (-5, 10**6, 1, 150), np.array([10**6, 0, 110, 10**6])]:
        roi = camera.set_roi(Region(*requested))
        assert 0 <= roi.top <= rows - roi.height and 0 <= roi.left <= columns - roi.width
        assert camera.grab().pixels.shape == camera.live().pixels.shape == roi[2:]
    assert camera.set_roi(Region(13, 27, 101, 131))[2:] == pytest.approx((101, 131), abs=2)
    assert camera.set_roi(None) == (0, 0, rows, columns)


def test_frame_reports_its_actual_pixel_format(camera):
    for name in set_small_roi(camera).limits.pixel_formats:
        camera.set_pixel_format(name.upper())
        frame = camera.grab()
        assert frame.pixels.dtype == (np.uint8 if frame.pixel_format == "Mono8" else np.uint16)
        assert frame.white_level == camera.white_level == get_white_level(frame.pixel_format)
    with expect_error(ErrorCode.DEVICE_UNSUPPORTED, f"RGB8.*{camera.limits.pixel_formats[-1]}"):
        camera.set_pixel_format("RGB8")


def test_stream_continues_and_does_not_overwrite_earlier_frames(camera):
    """harvesters issue 129: frames stopped once the buffers had run out."""
    first = set_small_roi(camera).live()
    original_pixels = first.pixels.copy()
    frames = [camera.live() for _ in range(20)] + [camera.grab() for _ in range(20)]
    assert np.array_equal(first.pixels, original_pixels) and first.pixels.flags.writeable
    times = [frame.time_s for frame in frames]
    assert times == sorted(times)


@WITH_LEVELS
def test_frame_reports_the_applied_exposure_and_gain(camera):
    set_small_roi(camera).grab()
    assert camera.set_exposure_ms(np.float32(2.5)) == pytest.approx(2.5)
    assert camera.set_gain_db(3.04) == pytest.approx(3.0)
    for frame in (camera.grab(), camera.live()):
        assert (frame.exposure_ms, frame.gain_db) == pytest.approx((2.5, 3.0))
    assert camera.set_exposure_ms(0) == pytest.approx(0.02)
    assert camera.set_exposure_ms(1e9) == pytest.approx(30_000)
    with expect_error(ErrorCode.INVALID_PARAMETER):
        camera.set_exposure_ms(float("nan"))


@pytest.mark.parametrize("camera", ["viky", "TLSimu", "Micro-Manager"], indirect=True)
def test_setting_an_unsupported_feature_raises(camera):
    with expect_error(ErrorCode.DEVICE_UNSUPPORTED, "exposure"):
        camera.set_exposure_ms(5)
    with expect_error(ErrorCode.DEVICE_UNSUPPORTED, "gain_db"):
        camera.set_gain_db(5)
    assert set_small_roi(camera).grab().exposure_ms is None


def test_closing_it_under_a_live_view_is_an_error_and_no_crash(camera):
    running, errors = threading.Event(), []

    def poll_live_frames():
        try:
            while camera.live():
                running.set()
        except DeviceError as error:
            errors.append(error)

    set_small_roi(camera)
    viewer = threading.Thread(target=poll_live_frames)
    viewer.start()
    assert running.wait(30)
    camera.close()
    viewer.join()
    assert isinstance(errors[0], Disconnected)
    for operation in (camera.grab, lambda: camera.set_roi(None), lambda: camera.set_gain_db(0)):
        with pytest.raises(Disconnected, match="closed"):
            operation()


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 50), st.integers(0, 500), st.integers(1, 16), st.floats(-1e3, 1e3))
def test_the_nearest_allowed_value(low, span, step, value):
    allowed = range(low, low + span + 1, step)
    nearest = ValueRange(low, low + span, step).snap_value(value)
    assert nearest in allowed
    assert abs(nearest - value) == pytest.approx(min(abs(other - value) for other in allowed))
