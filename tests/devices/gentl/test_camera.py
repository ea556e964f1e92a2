"""Failure modes of harvesters and real cameras. TLSimu's first pixel counts its frames."""

import signal
import subprocess
import sys
import time

import pytest

from fpmscope.cancellation import CancelToken
from fpmscope.devices.errors import Disconnected, FrameLost, LightLost
from fpmscope.devices.gentl import camera as driver
from fpmscope.devices.gentl import features
from fpmscope.devices.gentl.library import core, genapi, gentl
from fpmscope.devices.open import find_cameras, open_camera
from fpmscope.errors import Cancelled, DeviceError, ErrorCode
from fpmscope.rig import Camera, Rig
from tests.devices.fakes import (
    EXTRA_FEATURES,
    build_node_xml,
    expect_error,
    get_producer_settings,
    inject_features,
)


def create_rig(name="TLSimu", **keys):
    return Rig(camera=Camera(**get_producer_settings(name) | keys))


@pytest.fixture
def connect(monkeypatch):
    """Opens a camera, and exposes its node map as `.nodes`, to bypass the driver."""
    create, cameras, acquirers = core.Harvester.create, [], []

    def connect_camera(name="TLSimu", initial_values=None, **keys):
        def create_and_record(*arguments, **options):
            acquirers.append(create(*arguments, **options))
            for feature, value in (initial_values or {}).items():
                acquirers[-1].remote_device.node_map.get_node(feature).value = value
            return acquirers[-1]

        monkeypatch.setattr(core.Harvester, "create", create_and_record)
        camera = open_camera(create_rig(name, **keys))
        cameras.append(camera)
        camera.set_roi(camera.centred_roi(100, 100))
        camera.acquirer = acquirers[-1]
        camera.nodes = camera.acquirer.remote_device.node_map
        return camera

    yield connect_camera
    for camera in cameras:
        camera.close()


def get_frame_number(frame):
    return int(frame.pixels[0, 0])


def wait_for_frames(camera, count):
    deadline = time.monotonic() + 30
    while camera.acquirer.data_streams[0].num_awaiting_delivery < count:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_each_trigger_gives_the_next_frame(connect):
    camera = connect()
    numbers = [get_frame_number(camera.grab()) for _ in range(10)]
    assert numbers == list(range(numbers[0], numbers[0] + 10))


@pytest.mark.parametrize("method", ["grab", "live"])
def test_frames_that_queued_up_in_a_pause_are_not_returned(connect, method):
    """harvesters issue 383."""
    camera = connect()
    last_number = get_frame_number(camera.live())
    wait_for_frames(camera, camera.acquirer.num_buffers)
    assert get_frame_number(getattr(camera, method)()) > last_number + camera.acquirer.num_buffers


def test_a_camera_without_a_trigger_gives_no_queued_frame_either(connect):
    camera = connect("viky")
    camera.live()
    wait_for_frames(camera, camera.acquirer.num_buffers)
    camera.nodes.BouncingBallSize.value = camera.nodes.BouncingBallSize.min
    small_ball = (camera.grab().pixels < 255).sum()
    camera.live()
    wait_for_frames(camera, camera.acquirer.num_buffers)
    camera.nodes.BouncingBallSize.value = 40
    assert (camera.grab().pixels < 255).sum() > 2 * small_ball > 0


def test_unrequested_frame_is_discarded(connect):
    camera = connect()
    last_number = get_frame_number(camera.grab())
    camera.nodes.TriggerSoftware.execute()
    wait_for_frames(camera, 1)
    assert get_frame_number(camera.grab()) == last_number + 2


def test_a_lost_trigger_costs_one_frame_and_its_late_frame_is_not_returned(connect, monkeypatch):
    """ic4-examples issue 6: software triggers that gave no frame."""
    camera = connect()
    last_number = get_frame_number(camera.grab())
    with monkeypatch.context() as patch:
        patch.setattr(driver, "FRAME_TIMEOUT_S", 0.1)
        patch.setattr(driver.CameraFeatures, "execute", lambda self, name: None)
        with pytest.raises(FrameLost, match="sent no frame"):
            camera.grab()
    start = camera.acquirer.start

    def start_with_stale_frame():
        start()
        camera.nodes.TriggerSoftware.execute()
        wait_for_frames(camera, 1)

    monkeypatch.setattr(camera.acquirer, "start", start_with_stale_frame)
    assert get_frame_number(camera.grab()) == last_number + 2


def test_an_incomplete_transfer_is_a_lost_frame_and_the_next_one_comes(connect, monkeypatch):
    """tiscamera issue 561."""
    camera = connect()
    last_number = get_frame_number(camera.grab())
    with monkeypatch.context() as patch:
        patch.setattr(gentl.Buffer, "is_complete", lambda self: False)
        for get_frame in (camera.grab, camera.live):
            with pytest.raises(FrameLost, match="arrived damaged"):
                get_frame()
    assert get_frame_number(camera.grab()) > last_number + 2


@pytest.mark.parametrize(
    ("method", "failing"), [("grab", None), ("set_roi", None), ("live", "flush_buffer_queue")]
)
def test_an_unplugged_camera_is_reported_and_opens_again(connect, monkeypatch, method, failing):
    """harvesters issue 375: no timeout fired. Here the frames just stop, and registers fail."""
    camera = connect()
    camera.live() if method == "live" else camera.grab()

    def make_failing_method(error):
        def raise_error(*arguments):
            raise error

        return raise_error

    with monkeypatch.context() as patch:
        patch.setattr(driver, "FRAME_TIMEOUT_S", 0.1)
        patch.setattr(gentl.DataStream, "num_awaiting_delivery", property(lambda self: 0))
        patch.setattr(
            gentl.EventManagerNewBuffer,
            "update_event_data",
            make_failing_method(gentl.TimeoutException),
        )
        for access in ("read", "write"):
            patch.setattr(
                gentl.Port, access, make_failing_method(gentl.IoException("no such device"))
            )
        if failing:
            patch.setattr(
                gentl.DataStream, failing, make_failing_method(gentl.IoException("no such device"))
            )
        with pytest.raises(Disconnected, match="was disconnected"):
            camera.set_roi(None) if method == "set_roi" else getattr(camera, method)()
        camera.close()
    assert connect().grab().pixels.shape == (100, 100)


def test_a_camera_left_in_single_frame_mode_streams(connect):
    """harvesters issue 148."""
    camera = connect(initial_values={"AcquisitionMode": "SingleFrame", "TriggerMode": "On"})
    assert camera.nodes.AcquisitionMode.value == "Continuous"
    assert len({get_frame_number(camera.live()) for _ in range(3)}) == 3


def test_the_data_is_made_linear_and_the_frame_rate_does_not_throttle(connect, monkeypatch):
    """tiscamera issue 108, for the frame rate."""
    inject_features(monkeypatch)
    camera = connect()
    camera.grab()
    expected = {"ExposureAuto": "Off", "GainAuto": "Off", "ToneMappingEnable": False, "Gamma": 1}
    expected |= {"Sharpness": 0, "Gain": 0, "AcquisitionFrameRate": 35}
    expected |= {"OffsetY": 1998, "OffsetX": 2000}
    assert {name: camera.nodes.get_node(name).value for name in expected} == expected
    assert camera.roi == (1998, 2000, 100, 100)


def test_nonstandard_feature_types_are_accepted(connect, monkeypatch):
    nonstandard_nodes = [
        build_node_xml("Enumeration", "BinningHorizontal", ["X1", "X2"]),
        build_node_xml("Enumeration", "LUTEnable", ["On", "Off"]),
        build_node_xml("Integer", "Gamma", 100, Min=1, Max=500),
        build_node_xml("Float", "ExposureTimeAbs", 100, Min=10, Max=1e6),
    ]
    inject_features(monkeypatch, nonstandard_nodes)
    camera = connect()
    camera.set_exposure_ms(3)
    assert (camera.nodes.LUTEnable.value, camera.nodes.Gamma.value) == ("Off", 100)
    assert camera.nodes.ExposureTimeAbs.value == 3000 == camera.grab().exposure_ms * 1000


def test_a_camera_that_a_killed_program_left_locked_opens(connect):
    assert connect(initial_values={"TLParamsLocked": 1}).grab().pixels.shape == (100, 100)


def test_camera_with_locked_gamma_is_rejected_and_released(connect, monkeypatch):
    with monkeypatch.context() as patch:
        inject_features(patch, [build_node_xml("Float", "Gamma", 2.2, locked=True)])
        with expect_error(ErrorCode.DEVICE_UNSUPPORTED, r"keeps Gamma at 2\.2"):
            open_camera(create_rig())
    assert connect().grab()


def test_hardware_trigger_is_armed_before_the_pulse_and_disarmed_after_it(connect, monkeypatch):
    inject_features(monkeypatch, EXTRA_FEATURES)
    camera = connect(trigger="hardware")
    states = []

    def send_pulse():  # TLSimu has no wire, so its software trigger replaces it
        nodes = camera.nodes
        states.append((camera.acquirer.is_acquiring(), nodes.TriggerMode.value))
        states.append(nodes.TriggerSource.value)
        nodes.TriggerSoftware.execute()

    def send_unacknowledged_pulse():
        send_pulse()
        wait_for_frames(camera, 1)
        raise LightLost

    last_number = get_frame_number(camera.grab(send_pulse))
    assert states == [(True, "On"), "Line1"]
    assert not camera.acquirer.is_acquiring()
    with pytest.raises(LightLost):
        camera.grab(send_unacknowledged_pulse)
    assert get_frame_number(camera.grab(send_pulse)) == last_number + 2


def test_a_hardware_trigger_needs_the_line():
    with expect_error(ErrorCode.DEVICE_UNSUPPORTED, "Line1"):
        open_camera(create_rig(trigger="hardware"))


def test_a_long_exposure_can_be_cancelled(connect, monkeypatch):
    inject_features(monkeypatch)
    camera = connect(trigger="hardware")
    camera.set_exposure_ms(30_000)
    cancel, start = CancelToken(), time.monotonic()
    with pytest.raises(Cancelled):
        camera.grab(cancel.cancel, cancel)
    assert time.monotonic() - start < 25


def test_producer_decode_error_raises_device_error(monkeypatch):
    """harvesters issue 504."""
    with monkeypatch.context() as patch:
        patch.setattr(core.Harvester, "create", lambda *_, **__: b"\xff".decode())
        with pytest.raises(DeviceError, match=r"cannot be opened.*update its driver"):
            open_camera(create_rig("viky"))
    open_camera(create_rig("viky")).close()


def test_the_serial_number_chooses_among_several():
    assert len(find_cameras(create_rig())) == 4
    with open_camera(create_rig("viky", serial_number=2)) as camera:
        assert camera.info.serial_number == "2"
        with expect_error(ErrorCode.DEVICE_BUSY):
            open_camera(create_rig("viky"))
        assert camera.grab()
    with expect_error(ErrorCode.DEVICE_AMBIGUOUS, "serial number 1"):
        open_camera(create_rig("viky", serial_number=""))
    with expect_error(ErrorCode.DEVICE_NOT_FOUND, "serial number 77"):
        open_camera(create_rig("viky", serial_number="77"))


def test_ctrl_c_keeps_its_handler(connect):
    before = signal.getsignal(signal.SIGINT)
    connect("viky")
    assert signal.getsignal(signal.SIGINT) is before


def test_a_script_keeps_its_warning_filter_and_may_exit_while_streaming():
    script = f"""
import warnings
from fpmscope.devices.open import open_camera
from fpmscope.rig import Rig
camera = open_camera(Rig.model_validate_json({create_rig().model_dump_json()!r}))
camera.live()
assert not any(rule[0] == "once" for rule in warnings.filters)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, ""), process.stderr


@pytest.mark.parametrize("module", ["GenTLProducer", "System", "Interface"])
def test_producer_initialisation_error_is_reported(monkeypatch, module):
    def raise_error(*arguments):
        raise gentl.IoException("the driver service is not running")

    with monkeypatch.context() as patch:
        patch.setattr(getattr(gentl, module), "open", raise_error)
        with pytest.raises(DeviceError, match=r"viky.cti cannot be loaded.*service is not running"):
            open_camera(create_rig("viky"))
    open_camera(create_rig("viky")).close()


USER_SET_NODES = [
    build_node_xml("Enumeration", "UserSetSelector", ["Default"]),
    '<Command Name="UserSetLoad"><Value>0</Value><CommandValue>1</CommandValue></Command>',
]


def test_features_are_set_after_user_set_load_completes(connect, monkeypatch):
    poll_count = 0

    def is_done_on_third_poll(command):
        nonlocal poll_count
        poll_count += 1
        if poll_count == 1:
            raise gentl.BusyException("the camera is busy")
        command.node.node_map.ExposureAuto.value = "Continuous"
        return poll_count == 3

    inject_features(monkeypatch, [*EXTRA_FEATURES, *USER_SET_NODES])
    monkeypatch.setattr(genapi.ICommand, "is_done", is_done_on_third_poll)
    assert connect().nodes.ExposureAuto.value == "Off"
    assert poll_count == 3


def test_user_set_load_wait_has_a_timeout(connect, monkeypatch, caplog):
    inject_features(monkeypatch, [*EXTRA_FEATURES, *USER_SET_NODES])
    monkeypatch.setattr(genapi.ICommand, "is_done", lambda command: False)
    monkeypatch.setattr(features, "USER_SET_TIMEOUT_S", 0.05)
    assert connect().nodes.ExposureAuto.value == "Off"
    assert "UserSetLoad did not report completion" in caplog.text
