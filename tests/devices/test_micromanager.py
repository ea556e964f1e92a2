import pytest

import fpmscope
from fpmscope.devices.micromanager import camera as driver
from fpmscope.devices.mock.board import EmulatedBoard
from fpmscope.devices.open import open_camera, open_stage
from fpmscope.errors import ErrorCode
from fpmscope.workflows.diagnostics.doctor import run_diagnostics
from tests.devices.demo_adapters import CONFIGURATION, create_demo_rig
from tests.devices.fakes import expect_error


def test_a_capture_and_a_scan_run_on_the_demo_devices(tmp_path):
    board = EmulatedBoard()
    rig = create_demo_rig(tmp_path, axes=[[1, 0], [0, -1]], focus_scale=1)
    rig = rig.changed(link={"port": board.url, "settle_ms": 0})
    plan = fpmscope.Plan(window=3, roi="101x96")
    with fpmscope.connect(rig) as microscope:
        capture = fpmscope.acquire(microscope, tmp_path / "capture.ome.zarr", plan)
        assert capture.complete and capture.simulated and capture.shape == (96, 101)
        scan = fpmscope.Scan(grid=(2, 2), centre_um=(100, 200))
        fpmscope.acquire(microscope, tmp_path / "scan.ome.zarr", plan.changed(scan=scan))
        assert microscope.stage.get_position() == pytest.approx((0, 0, 0), abs=0.1)
    fields = [fpmscope.open_capture(tmp_path / "scan.ome.zarr", position=n) for n in range(4)]
    assert all(field.complete and field.stacks[0].frames[0].std() > 0 for field in fields)
    assert fields[2].stage_xy_um == pytest.approx((122.9, -179.3), abs=0.2)
    statuses = {check.part: check.status for check in run_diagnostics(rig).checks}
    assert statuses["Stage"] == "ok" and "failed" not in statuses.values()


def test_the_exposure_of_a_camera_that_is_not_a_demo_is_applied(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "DEMO_LIBRARY", "")
    with open_camera(create_demo_rig(tmp_path)) as camera:
        frames = [camera.set_exposure_ms(ms) and camera.grab() for ms in (1, 4)]
        assert [frame.exposure_ms for frame in frames] == [1, 4] and not camera.info.simulated
        assert frames[1].pixels.mean() > 2 * frames[0].pixels.mean()


def test_configuration_errors_name_the_cause_and_release_the_devices(tmp_path):
    rig = create_demo_rig(tmp_path, CONFIGURATION.replace("16bit", "32bitRGB"))
    with expect_error(ErrorCode.DEVICE_UNSUPPORTED, "PixelType"):
        open_camera(rig)
    create_demo_rig(
        tmp_path,
        CONFIGURATION.replace("Property,Core,Focus,Z\n", "").replace(
            "Device,Z,DemoCamera,DStage\n", ""
        ),
    )
    with expect_error(ErrorCode.DEVICE_NOT_FOUND, "focus device"):
        open_stage(rig)
    create_demo_rig(tmp_path, CONFIGURATION.replace("DCam", "Absent"))
    with expect_error(ErrorCode.DEVICE_FAILED, "demo.cfg"):
        open_camera(rig)
    with expect_error(ErrorCode.FILE_NOT_FOUND, r"\[micromanager\]"):
        open_camera(rig.changed(micromanager={}))
