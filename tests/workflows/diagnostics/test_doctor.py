import dataclasses
import json

import numpy as np
import pytest
from typer.testing import CliRunner

from fpmscope.cancellation import CancelToken
from fpmscope.cli.app import app
from fpmscope.devices import serial_line
from fpmscope.devices.gentl import search
from fpmscope.devices.mock.board import EmulatedBoard
from fpmscope.devices.mock.flaws import Flaws
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig import Board, Camera, Rig
from fpmscope.workflows.connect import connect
from fpmscope.workflows.diagnostics.doctor import run_diagnostics
from fpmscope.workflows.diagnostics.light_check import check_illumination
from tests.devices.fakes import create_serial_rig, get_producer_settings

SMALL_RIG = Rig(camera=Camera(width_px=128, height_px=96))


@pytest.fixture(autouse=True)
def no_hardware(monkeypatch):
    """Hide the GenTL producers and USB serial ports of this computer."""
    ports = [serial_line.SerialPortInfo("built-in", "a port", usb=False)]
    monkeypatch.setattr(serial_line, "list_serial_ports", lambda: ports)
    monkeypatch.setattr(search, "VENDOR_FILES", ())
    monkeypatch.delenv("GENICAM_GENTL64_PATH", raising=False)


def run_doctor(*arguments):
    return CliRunner().invoke(app, ["doctor", *map(str, arguments)], catch_exceptions=False)


def get_messages(diagnosis, part, status):
    return " ".join(c.message for c in diagnosis.checks if (c.part, c.status) == (part, status))


def test_with_nothing_connected_each_check_gives_a_hint():
    result = run_doctor()
    assert result.exit_code == 1
    assert "IC4 GenTL Driver" in result.stdout and "no USB serial port" in result.stdout
    assert json.loads(run_doctor("--json").stdout)["cameras"] == []


def test_every_camera_gives_a_frame_though_the_board_is_missing():
    result = run_doctor("--producer", get_producer_settings("viky")["producer"], "--json")
    report = json.loads(result.stdout)
    frame = {"shape": [800, 800], "pixel_format": "Mono8"}
    assert [camera["frame"] for camera in report["cameras"]] == [frame] * 3
    assert [c["part"] for c in report["checks"] if c["status"] == "failed"] == ["LED board"]
    assert (result.exit_code, report["ok"]) == (1, False)


def test_the_board_is_checked_though_the_camera_is_missing():
    board = EmulatedBoard()
    assert "acknowledged green at row 9, column 9" in run_doctor("--port", board.url).stdout
    assert board.lit == {}


def test_only_the_rigs_camera_is_opened_and_its_actual_format_is_reported():
    diagnosis = run_diagnostics(
        create_serial_rig("emulated://none").changed(
            camera=Camera(**get_producer_settings("TLSimu"))
        )
    )
    frames = {camera["serial_number"]: camera["frame"] for camera in diagnosis.cameras}
    assert frames.pop("SN_InterfaceA_0") == {"shape": [4096, 4096], "pixel_format": "Mono8"}
    assert list(frames.values()) == [None] * 3
    assert "width_px = 4096" in get_messages(diagnosis, "Camera", "warning")
    assert "serial ports: built-in (a port)" in get_messages(diagnosis, "LED board", "failed")


def test_a_rig_that_cannot_work_fails():
    diagnosis = run_diagnostics(SMALL_RIG.changed(board=Board(height_mm=15)), mock=True)
    assert "overlap" in get_messages(diagnosis, "Rig", "failed") and not diagnosis.ok


@pytest.mark.parametrize("trigger", ["software", "hardware"])
def test_the_mock_microscope_is_healthy(trigger):
    diagnosis = run_diagnostics(
        SMALL_RIG.changed(camera=SMALL_RIG.camera.changed(trigger=trigger)), mock=True
    )
    assert {check.status for check in diagnosis.checks} == {"ok"}
    light = json.loads(json.dumps(diagnosis.to_json()))["checks"][-1]
    assert (light["code"], light["values"]["trigger"]) == ("light_detected", trigger)
    assert diagnosis.cameras[0]["frame"] == {"shape": [96, 128], "pixel_format": "Mono12p"}


def run_illumination_check(configure_camera=None, **imperfections):
    mock = MockMicroscope(
        SMALL_RIG, sample="blank", flaws=dataclasses.replace(Flaws(SMALL_RIG), **imperfections)
    )
    with connect(SMALL_RIG, mock) as microscope:
        if configure_camera:
            configure_camera(microscope.camera)
        return check_illumination(microscope, CancelToken())


def test_a_lens_cap_and_ambient_light_are_distinguished():
    with pytest.raises(DeviceError, check=lambda e: e.code is ErrorCode.NO_LIGHT):
        run_illumination_check(covered=True)
    with pytest.raises(DeviceError, check=lambda e: e.code is ErrorCode.STRAY_LIGHT):
        run_illumination_check(room_light=1e4)
    with pytest.raises(DeviceError, check=lambda e: e.code is ErrorCode.SATURATED):
        run_illumination_check(led_brightness={((9, 9), "green"): 1e4})


def test_a_bright_led_is_measured_at_a_shorter_exposure():
    values = run_illumination_check(lambda camera: camera.set_gain_db(18))
    assert values["exposure_ms"] == pytest.approx(10 / 9, rel=0.01)


def test_a_gamma_curve_is_detected():
    def apply_gamma(camera):
        expose = camera._simulate_exposure
        camera._simulate_exposure = lambda cancel: np.uint16(64 * np.sqrt(expose(cancel)))

    with pytest.raises(DeviceError, check=lambda e: e.code is ErrorCode.NONLINEAR_FRAMES):
        run_illumination_check(apply_gamma)
