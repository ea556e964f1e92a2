import signal
import subprocess
import sys
import time

import pytest
from typer.testing import CliRunner

from fpmscope import open_capture
from fpmscope.cli.app import app
from fpmscope.errors import ArgumentError, RigError
from fpmscope.store.summary import summarise_path


def invoke_acquire(*arguments):
    return CliRunner().invoke(app, ["acquire", *map(str, arguments)], catch_exceptions=False)


def test_options_replace_the_rig_files_plan(tmp_path):
    rig, path = tmp_path / "rig.toml", tmp_path / "c.ome.zarr"
    rig.write_text('[plan]\nwindow = 3\nroi = "128x128"\n')
    result = invoke_acquire(
        "--mock", "--rig", rig, "--roi", "64x32", "--colours", "B, Red", "-o", path
    )
    assert "SIMULATED" in result.output and "Duration" in result.output
    capture = open_capture(path)
    assert capture.colours == ("red", "blue") and capture.stacks[0].frames.shape == (9, 32, 64)


def test_dry_run_only_prints_the_estimate(tmp_path):
    result = invoke_acquire(
        "--dry-run", "--colours", "rgb", "--roi", "512x512", "-o", tmp_path / "c"
    )
    assert "675 frames" in result.output and not any(tmp_path.iterdir())


def test_invalid_options_are_reported(tmp_path):
    with pytest.raises(RigError, match="WIDTHxHEIGHT"):
        invoke_acquire("--mock", "--roi", "512", "-o", tmp_path / "c")
    with pytest.raises(ArgumentError, match=r"'onion'.*'tissue' or 'cells'"):
        invoke_acquire("--mock", "--sample", "onion", "-o", tmp_path / "c")
    assert invoke_acquire("--sample", "usaf", "-o", tmp_path / "c").exit_code == 2


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send these signals")
@pytest.mark.parametrize(("name", "status"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_a_stopped_capture_opens_and_is_resumed(tmp_path, name, status):
    path = tmp_path / "c.ome.zarr"
    command = ["acquire", "--mock", "--roi", "64x64", "--colours", "rgb", "--window", "13"]
    with subprocess.Popen([sys.executable, "-m", "fpmscope", *command, "-o", path]) as process:
        while process.poll() is None and not (
            path.exists() and summarise_path(path)["frames_stored"]
        ):
            time.sleep(0.02)
        process.send_signal(getattr(signal, name))
    assert process.returncode == status
    before = open_capture(path)
    assert not before.complete
    stored = before.stacks[0].stored
    stored_frames = before.stacks[0].frames[:][stored]
    assert stored_frames.min() > 150

    assert "SIMULATED" in invoke_acquire("--resume", "-o", path).output
    after = open_capture(path)
    assert after.complete and (after.stacks[0].frames[:][stored] == stored_frames).all()
