import math
import shutil
import sys
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import wakepy

import fpmscope
from fpmscope import CancelToken, Plan, Rig, acquire, connect, open_capture, resume
from fpmscope.acquisition import run, sequencer
from fpmscope.acquisition.estimate import estimate_capture
from fpmscope.acquisition.pause import Pause
from fpmscope.devices.errors import Disconnected
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.errors import Cancelled, DeviceError, ErrorCode, RigError, StoreError
from fpmscope.rig.calibration import Calibration
from fpmscope.store.capture_format import (
    CaptureHeader,
    StagePosition,
    read_capture_header,
    read_log,
)
from fpmscope.store.capture_writer import CaptureWriter
from fpmscope.workflows.connect import reconnect_for_capture
from tests.acquisition.barcode_camera import (
    SMALL_PLAN,
    compute_electrons_per_ms,
    open_barcode_microscope,
    verify_frames,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "capture.ome.zarr"


@pytest.fixture
def microscope():
    with open_barcode_microscope() as microscope:
        yield microscope


def acquire_and_cancel(microscope, path, plan=None):
    cancel = CancelToken()
    with pytest.raises(Cancelled, match="frames are safe"):
        acquire(microscope, path, plan, cancel=cancel, on_frame=lambda event: cancel.cancel())


def test_leds_are_lit_from_the_centre_outward_in_each_colour(microscope, path):
    events, fractions = [], []
    plan = SMALL_PLAN.changed(window=5, colours=("blue", "red"))
    capture = acquire(
        microscope, path, plan, name="onion", on_frame=events.append,
        progress=lambda stage, fraction: fractions.append(fraction),
    )  # fmt: skip
    assert [event.colour for event in events] == ["red"] * 25 + ["blue"] * 25
    distances = [math.dist(event.led, (9, 9)) for event in events[:25]]
    assert distances == sorted(distances)
    assert fractions == sorted(fractions) and fractions[-1] == 1
    assert len(verify_frames(path)) == 50
    assert capture.complete and capture.simulated and capture.name == "onion"
    assert capture.rig.camera.black_level == pytest.approx(200, abs=0.3)
    assert capture.rig.camera.white_level == 4095


def test_an_off_centre_region_sees_the_leds_from_its_own_centre(microscope, path):
    capture = acquire(microscope, path, SMALL_PLAN.changed(roi="32x32+2208+8"))
    assert capture.corner_px == (8, 2208)
    assert capture.stacks[0].led_xyz_mm[0] == pytest.approx([-0.8625, 0.8625, 100])


def test_camera_settings_are_restored_after_a_capture(microscope, path):
    camera = microscope.camera
    before = camera.set_roi(camera.centred_roi(64, 48)), camera.set_exposure_ms(2), 0
    acquire(microscope, path, SMALL_PLAN.changed(gain_db=6))
    assert (camera.roi, camera.exposure_ms, camera.gain_db) == before


def test_dead_leds_are_left_out(path):
    rig = Rig(plan=SMALL_PLAN)
    with open_barcode_microscope(
        rig.changed(board=rig.board.changed(dead_leds=[(9, 9), (8, 10)]))
    ) as microscope:
        acquire(microscope, path)
    leds = {led for _, _, led in verify_frames(path)}
    assert len(leds) == 7 and leds.isdisjoint([(9, 9), (8, 10)])


def test_lost_frames_are_retried_up_to_a_limit(microscope, path):
    def drop_frames(event):
        microscope.mock.frames_to_lose = 2

    assert acquire(microscope, path, on_frame=drop_frames).complete
    microscope.mock.frames_to_lose = 50
    with pytest.raises(DeviceError, check=lambda e: e.code is ErrorCode.FRAME_LOST):
        acquire(microscope, path.with_name("other"))


def test_paused_capture_clears_leds_and_acquires_no_frames(microscope, path):
    pause, states = Pause(), []

    def on_progress(stage, fraction):
        if stage == "Paused":
            states.append((microscope.mock.board.lit, microscope.mock.frame_count))
            threading.Timer(0.15, resume_capture).start()

    def resume_capture():
        states.append((microscope.mock.board.lit, microscope.mock.frame_count))
        pause.resume()

    def pause_capture(event):
        if event.led == (9, 9):
            pause.pause()

    plan = SMALL_PLAN.changed(window=5)
    assert acquire(
        microscope, path, plan, progress=on_progress, pause=pause, on_frame=pause_capture
    ).complete
    assert states[0] == states[1] and states[0][0] == {}


def test_a_paused_capture_can_be_cancelled(microscope, path):
    pause, cancel = Pause(), CancelToken()
    pause.pause()
    with pytest.raises(Cancelled):
        acquire(
            microscope, path, pause=pause, cancel=cancel,
            progress=lambda stage, fraction: stage == "Paused" and cancel.cancel(),
        )  # fmt: skip


def test_a_time_lapse_waits_in_the_dark_and_has_dark_frames_at_each_point(microscope, path):
    lit_while_waiting = []

    def on_progress(stage, fraction):
        if stage.startswith("Waiting"):
            lit_while_waiting.append(microscope.mock.board.lit)

    start_s = time.time()
    acquire(
        microscope, path, SMALL_PLAN.changed(time_points=3, interval_s=0.6), progress=on_progress
    )
    assert len(verify_frames(path)) == 27
    assert not any(lit_while_waiting)
    last = read_log(path, read_capture_header(path), 2)
    assert min(entry.unix_time_s for entry in last.frames.values()) >= start_s + 1.2


def test_a_failing_listener_does_not_stop_the_capture(microscope, path, caplog):
    assert acquire(microscope, path, on_frame=lambda event: 1 / 0).complete
    assert "ZeroDivisionError" in caplog.text


def test_the_camera_waits_for_a_slow_disk(microscope, path, monkeypatch):
    write, backlog = CaptureWriter.write, []

    def write_with_delay(writer, *arguments):
        time.sleep(0.01)
        backlog.append(microscope.mock.frame_count - len(writer.get_log().frames))
        write(writer, *arguments)

    monkeypatch.setattr(CaptureWriter, "write", write_with_delay)
    acquire(microscope, path, SMALL_PLAN.changed(window=7, exposure_ms=5, darkfield_factor=1))
    unstored = 3 * 5 + 7 + 1  # bias and metering at the maximum latency, its test, a dark frame
    assert max(backlog) <= sequencer.MAX_QUEUED_FRAMES + unstored


def test_a_capture_is_never_overwritten_or_shared(microscope, path):
    acquire_and_cancel(microscope, path, SMALL_PLAN.changed(window=5))
    with pytest.raises(StoreError, match="already exists"):
        acquire(microscope, path)
    with CaptureWriter(path), pytest.raises(StoreError, match="writ"):
        resume(microscope, path)


def test_resuming_follows_the_stored_plan(microscope, path):
    acquire_and_cancel(microscope, path, SMALL_PLAN.changed(window=5, colours=("red",)))
    before = verify_frames(path)
    assert not open_capture(path).complete
    assert resume(microscope, path).complete
    after = verify_frames(path)
    assert len(after) == 25 and after.items() >= before.items()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda microscope: setattr(microscope.mock, "sample", "usaf"), "sample was 'tissue'"),
        (lambda microscope: microscope.camera.set_pixel_format("Mono8"), "pixel_format"),
        (
            lambda microscope: setattr(
                microscope.board, "layout", microscope.rig.board.changed(serpentine=True)
            ),
            "serpentine",
        ),
        (
            lambda microscope: setattr(
                microscope.camera, "info", replace(microscope.camera.info, simulated=False)
            ),
            "started on a simulated",
        ),
    ],
)
def test_another_microscope_cannot_finish_a_capture(microscope, path, change, named):
    acquire_and_cancel(microscope, path, SMALL_PLAN.changed(window=5))
    change(microscope)
    with pytest.raises(DeviceError, match=named) as raised:
        resume(microscope, path)
    assert raised.value.code is ErrorCode.DEVICE_CHANGED


def test_reconnect_restores_the_simulation_of_a_capture(path):
    mock = MockMicroscope(seed=7, sample="cells")
    mock.focus_um = 12
    with connect(mock=mock) as microscope:
        acquire_and_cancel(microscope, path, SMALL_PLAN.changed(window=5))
    with reconnect_for_capture(path) as microscope:
        assert microscope.mock.flaws.rig.board == mock.flaws.rig.board
        assert resume(microscope, path).complete


def test_unplugged_camera_preserves_the_error_type_and_code(microscope, path):
    def disconnect_camera(event):
        microscope.mock.camera_plugged_in = False

    with pytest.raises(Disconnected, match="of 25 frames are safe") as raised:
        acquire(microscope, path, SMALL_PLAN.changed(window=5), on_frame=disconnect_camera)
    assert raised.value.code is ErrorCode.DEVICE_DISCONNECTED
    assert raised.value.values["stored_count"] == len(verify_frames(path))


@pytest.mark.parametrize(
    ("plan", "error", "words"),
    [
        (Plan(roi="64x64+2400+0"), RigError, "lies on the sensor"),
        (Plan(window=1), RigError, "cannot work"),
        (Plan(), StoreError, "needs up to 2.4 GB"),
    ],
)
def test_infeasible_plan_is_rejected_before_acquisition(
    microscope, path, monkeypatch, plan, error, words
):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**9))
    with pytest.raises(error, match=words):
        acquire(microscope, path, plan)
    assert not path.exists() and microscope.mock.frame_count == 0


def test_a_simulated_calibration_is_refused_on_real_hardware(path):
    with open_barcode_microscope(
        Rig(plan=SMALL_PLAN, calibration=Calibration(simulated=True))
    ) as microscope:
        assert acquire(microscope, path).complete
        microscope.camera.info = replace(microscope.camera.info, simulated=False)
        with pytest.raises(RigError, match="calibrated on the simulated"):
            acquire(microscope, path.with_name("real"))


def test_the_estimate_follows_the_plan(microscope, path):
    plan = SMALL_PLAN.changed(exposure_ms=100, time_points=3, interval_s=60)
    estimated = estimate_capture(Rig(plan=plan))
    assert estimated.frame_count == 27
    assert estimated.duration_s == pytest.approx(120 + 9 * 0.113, abs=0.05)
    plan = SMALL_PLAN.changed(roi="256x256")
    acquire(microscope, path, plan)
    stored = sum(file.stat().st_size for file in path.rglob("*"))
    assert stored < estimate_capture(Rig(plan=plan)).size_bytes < 10 * stored


def test_missing_hardware_does_not_fall_back_to_the_mock(tmp_path):
    rig = Rig()
    rig = rig.changed(camera=rig.camera.changed(producer=str(tmp_path / "absent.cti")))
    with pytest.raises(DeviceError):
        fpmscope.connect(rig)


@pytest.mark.parametrize(
    ("pixel_format", "dtype", "black"), [("Mono8", np.uint8, 12), ("Mono16", np.uint16, 3200)]
)
def test_other_pixel_formats_are_stored_as_delivered(path, pixel_format, dtype, black):
    rig = Rig(plan=SMALL_PLAN)
    with open_barcode_microscope(
        rig.changed(camera=rig.camera.changed(pixel_format=pixel_format))
    ) as microscope:
        capture = acquire(microscope, path)
    frames, camera = capture.stacks[0].frames[:], capture.rig.camera
    assert frames.dtype == dtype
    assert camera.black_level == pytest.approx(black, rel=0.01)
    assert 0.5 < frames[0].max() / camera.white_level < 0.8


@pytest.mark.parametrize("inhibitor", ["available", "no session bus", "release fails"])
def test_time_lapse_inhibits_sleep_where_possible(microscope, path, monkeypatch, caplog, inhibitor):
    def raise_error(*arguments):
        raise RuntimeError("the session bus is closed")

    if inhibitor == "no session bus":
        if sys.platform != "linux":
            pytest.skip("only Linux uses D-Bus")
        monkeypatch.delenv("DBUS_SESSION_BUS_ADDRESS", raising=False)
    else:
        monkeypatch.setenv("WAKEPY_FAKE_SUCCESS", "1")
    if inhibitor == "release fails":
        monkeypatch.setattr("wakepy.core.mode.deactivate_method", raise_error)
    modes = []
    acquire(
        microscope, path, SMALL_PLAN.changed(time_points=2),
        on_frame=lambda frame: modes.append((mode := wakepy.current_mode(), mode.active)),
    )  # fmt: skip
    assert len(verify_frames(path)) == 18
    assert {active for _, active in modes} == {inhibitor != "no session bus"}
    assert ("cannot be inhibited" in caplog.text) == (inhibitor == "no session bus")
    assert modes[0][0].active == (inhibitor == "release fails")


def test_patterns_of_several_leds_are_acquired_at_each_position(microscope, path, monkeypatch):
    def build_header(stacks, **fields):
        rows = [{0: 1.0}, {1: 1.0, 2: 1.0, 5: 1.0}]
        positions = [StagePosition(x_um=x_um, y_um=0) for x_um in (0, 100)]
        stacks = [stack.model_copy(update={"patterns": rows}) for stack in stacks]
        return CaptureHeader(stacks=stacks, **fields | {"positions": positions})

    monkeypatch.setattr(run, "CaptureHeader", build_header)
    events = []
    acquire(microscope, path, on_frame=events.append)
    assert [event.led for event in events] == [(9, 9), None] * 2
    for position in (0, 1):
        (stack,) = open_capture(path, position=position).stacks
        chain_indices = map(microscope.rig.board.get_chain_index, stack.leds)
        rates = np.asarray(stack.patterns) @ list(map(compute_electrons_per_ms, chain_indices))
        measured = (stack.frames[:, :, -8:].mean(axis=(1, 2)) - 200) / stack.exposure
        assert measured[1] / measured[0] == pytest.approx(rates[1] / rates[0], rel=0.02)
        assert set(stack.exposure) == set(stack.dark_exposure)
