import datetime
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from fpmscope import Plan, Rig, acquire, connect, load_rig, save_rig
from fpmscope.cli.app import app
from fpmscope.devices.mock.flaws import Flaws
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.errors import CalibrationError, Cancelled, ErrorCode, FpmError
from fpmscope.importing.run import import_capture
from fpmscope.rig import Board, Camera
from fpmscope.workflows import connect as connecting
from tests.benchmarks.calibration import (
    MAX_ERRORS,
    REFERENCE_DIRECTORY,
    calibrate_reference_scene,
    compute_pose_errors,
)

SMALL_RIG = Rig(
    camera=Camera(width_px=160, height_px=120),
    board=Board(wavelength_um={"green": 0.532}),
    plan=Plan(window=7),
)
ACTUAL_RIG = SMALL_RIG.changed(
    board=SMALL_RIG.board.changed(shift_mm=(1.2, -0.7), rotation_deg=2, height_mm=97)
)


def invoke_calibrate(*arguments, stdin=None):
    command = ["calibrate", *map(str, arguments)]
    return CliRunner().invoke(app, command, input=stdin, catch_exceptions=False)


@pytest.fixture
def rig_file(tmp_path):
    save_rig(SMALL_RIG, tmp_path / "rig.toml")
    return tmp_path / "rig.toml"


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    with connect(SMALL_RIG, MockMicroscope(flaws=Flaws(ACTUAL_RIG, {"green": 25}))) as microscope:
        return acquire(microscope, tmp_path_factory.mktemp("capture") / "moved.ome.zarr")


@pytest.fixture
def manual_microscope(monkeypatch):
    """Whatever is connected without --mock is a simulation whose slide never changes."""
    mock = MockMicroscope(flaws=Flaws(ACTUAL_RIG))
    monkeypatch.setattr(
        connecting, "connect", lambda rig, _: replace(connect(rig, mock), mock=None)
    )


def test_stored_capture_gives_a_dated_rig_and_a_backup(capture, rig_file):
    assert invoke_calibrate("--from", capture.path, "--check").exit_code == 3
    before = rig_file.read_bytes()
    stdout = invoke_calibrate("--from", capture.path, "--rig", rig_file, "-o", rig_file).output
    rig = load_rig(rig_file)
    assert np.all(np.less(compute_pose_errors(rig.board, ACTUAL_RIG.board), MAX_ERRORS))
    assert rig.calibration.simulated
    assert datetime.datetime.now(datetime.UTC) - rig.calibration.date < datetime.timedelta(hours=1)
    (backup,) = set(rig_file.parent.glob("*.toml")) - {rig_file}
    assert backup.read_bytes() == before and str(backup) in stdout
    assert rig_file.with_name("rig-report.pdf").read_bytes().count(b"/Type /Page ") == 1
    assert invoke_calibrate("--from", capture.path, "--check", "--rig", rig_file).exit_code == 0


@pytest.mark.skipif(not REFERENCE_DIRECTORY.exists(), reason="needs the reference data")
def test_the_misaligned_reference_scene_is_measured_to_the_targets():
    assert np.all(
        np.less(calibrate_reference_scene("misaligned", skip=["leds", "aberration"]), MAX_ERRORS)
    )


def test_user_is_prompted_for_each_slide_and_can_skip(manual_microscope, rig_file, tmp_path):
    output = tmp_path / "new.toml"
    # The sample is not a target, so that step fails and is skipped. The flat field is skipped.
    arguments = "--rig", rig_file, "-o", output, "--skip", "Wiring, leds", "--skip", "aberration"
    stdout = invoke_calibrate(*arguments, stdin="\ns\n\ns\n").output
    assert "stage micrometer" in stdout and "try again" in stdout and "in focus" in stdout
    measured = load_rig(output)
    assert measured.board.rotation_deg == pytest.approx(2, abs=0.1)
    assert measured.objective.magnification == 4 and not measured.calibration.colours


def test_empty_stdin_cancels_without_saving(manual_microscope, rig_file, tmp_path):
    with pytest.raises(Cancelled, match="--yes"):
        invoke_calibrate("--rig", rig_file, "-o", tmp_path / "new.toml", stdin="")
    assert list(tmp_path.iterdir()) == [rig_file]


def test_blank_slide_leaves_the_rig_file_unchanged(rig_file, tmp_path):
    before = rig_file.read_bytes()
    with pytest.raises(CalibrationError, match="No calibration was saved") as raised:
        invoke_calibrate(
            "--mock",
            "--sample=blank",
            "--skip=pixel-size,devices,camera",
            "--rig",
            rig_file,
            "-o",
            rig_file,
        )
    assert raised.value.code == ErrorCode.NO_DETAIL
    assert list(tmp_path.iterdir()) == [rig_file] and rig_file.read_bytes() == before


@pytest.mark.parametrize(("gain", "cause"), [(20, "saturated"), (0, "no light")])
def test_saturated_or_dark_capture_reports_the_cause(capture, tmp_path, gain, cause):
    stack = capture.stacks[0]
    order = np.lexsort(stack.leds.T[::-1])
    light = (stack.frames[:][order] - 200.0) * (
        stack.exposure[0] / stack.exposure[order, None, None]
    )
    np.save(tmp_path / "frames.npy", (200 + gain * light).clip(0, 4095).astype(np.uint16))
    board = SMALL_RIG.board.changed(rows=7, columns=7, centre_led=None)
    rig = capture.rig.changed(board=board)
    corrupt = import_capture(tmp_path / "frames.npy", rig, tmp_path / "c.ome.zarr", check=False)
    with pytest.raises(FpmError, match=cause):
        invoke_calibrate("--from", corrupt.capture.path, "-o", tmp_path / "new.toml")
    assert not list(tmp_path.glob("new*"))


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["-o", "rig.ome.zarr"], ErrorCode.INVALID_OUTPUT_PATH),
        (["-o", "rig.toml/inside.toml"], ErrorCode.WRITE_FAILED),
        (["-o", "new.toml", "--skip", "verify"], ErrorCode.INVALID_PARAMETER),
        (["-o", "new.toml", "--division-um", "0"], ErrorCode.INVALID_PARAMETER),
    ],
)
def test_invalid_options_are_rejected_before_calibration(rig_file, monkeypatch, arguments, code):
    monkeypatch.chdir(rig_file.parent)
    with pytest.raises(CalibrationError, check=lambda error: error.code == code):
        invoke_calibrate("--mock", *arguments)
