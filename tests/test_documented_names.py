"""The names that a released manual shows are a contract."""

import inspect
from pkgutil import resolve_name

import pytest

PARAMETERS = {
    "acquire": "microscope path plan name notes progress cancel pause on_frame",
    "resume": "microscope path progress cancel pause on_frame",
    "connect": "rig mock progress",
    "load_rig": "path",
    "save_rig": "rig path",
    "open_capture": "path time",
    "open_result": "path time",
    "reconstruct": "capture method output region device weights unwrap executor progress cancel",
    "reconstruct_many": "captures output method region device weights unwrap scheduler overwrite",
    "Capture.from_arrays": "frames wavelength_um pixel_um na led_xyz_mm illumination_na exposure",
    "reconstruction.refocus.refocus": "amplitude phase pixel_um wavelength_um distance_um",
}
NAMES = """
    CancelToken.cancel FpmError Plan.changed Result.amplitude Result.phase Rig.changed
    Result.verdict calibrate export import_capture rig.Board rig.Camera rig.design.design
    reconstruction.dpc.dpc_phase acquisition.pause.Pause devices.open
    workflows.calibrate.Operator.ready_for workflows.calibrate.Operator.watching
    workflows.calibrate.Operator.refocus workflows.calibrate.Operator.after_failure
    devices.camera.Camera.grab devices.camera.Camera.live devices.camera.Camera.centred_roi
    devices.camera.Camera.set_roi devices.camera.Camera.set_exposure_ms
    devices.board.LedBoard.light devices.board.LedBoard.pulse devices.board.LedBoard.confirm
    devices.errors.FrameLost devices.errors.LightLost devices.errors.Disconnected
    devices.mock.microscope.MockMicroscope devices.mock.flaws.Flaws
    devices.mock.flaws.careful_build devices.mock.flaws.fresh_build
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", NAMES)
def test_name_exists(name):
    assert resolve_name(f"fpmscope.{name}") is not None


@pytest.mark.parametrize(("name", "parameters"), PARAMETERS.items())
def test_parameters_keep_their_names_and_order(name, parameters):
    expected = parameters.split()
    actual = inspect.signature(resolve_name(f"fpmscope.{name}")).parameters
    assert [parameter for parameter in actual if parameter in expected] == expected
