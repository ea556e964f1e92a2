"""The entry point, and the commands that work on files."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from fpmscope import save_rig
from fpmscope.cli.app import app
from fpmscope.store.capture_format import StagePosition
from fpmscope.store.capture_writer import create_capture
from tests.samples import (
    make_frame,
    make_header,
    make_layers,
    start_result,
    write_capture,
    write_result,
)


def run_fpmscope(*arguments, python_options=(), **environment):
    command = [sys.executable, *python_options, "-m", "fpmscope", *map(str, arguments)]
    return subprocess.run(
        command,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=os.environ | environment,
    )


def invoke_cli(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


def test_help_and_info_load_no_heavy_library(tmp_path):
    capture, result = write_capture(tmp_path / "c"), write_result(tmp_path / "r")
    for arguments in (["--help"], ["info", capture], ["info", result.path]):
        run = run_fpmscope(*arguments, python_options=["-X", "importtime"])
        assert run.returncode == 0
        loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
        assert "typer" in loaded
        assert not loaded & {"torch", "PyQt6", "tensorstore", "numpy", "scipy", "matplotlib"}


def test_info_counts_the_led_frames_of_a_capture_that_is_being_written(tmp_path):
    with create_capture(tmp_path / "c", make_header(("red", "blue"), time_points=3)) as writer:
        writer.write_dark(0, make_frame(0, 0, 0), 1.0)
        writer.write(0, 1, 2, make_frame(0, 1, 2), 1.0)
        writer.write(1, 0, 2, make_frame(1, 0, 2), 1.0)
        summary = json.loads(invoke_cli("info", writer.path, "--json").stdout)
        assert "2 of 54 stored, INCOMPLETE" in invoke_cli("info", writer.path).stdout
    assert (summary["frames_planned"], summary["frames_stored"], summary["complete"]) == (
        54,
        2,
        False,
    )


def test_info_shows_patterns_positions_and_the_interval(tmp_path):
    plain = make_header()
    stack = plain.stacks[0].model_copy(update={"patterns": [{4: 1.0}, {0: 1.0, 1: 1.0, 2: 1.0}]})
    rig = plain.rig.changed(plan=plain.rig.plan.changed(time_points=4, interval_s=90))
    positions = [StagePosition(x_um=x, y_um=0) for x in (0, 500)]
    changes = {"rig": rig, "stacks": [stack], "positions": positions, "time_points": 4}
    with create_capture(tmp_path / "scan", plain.model_copy(update=changes)) as writer:
        text = " ".join(invoke_cli("info", writer.path).stdout.split())
    assert "Patterns 1 to 3 LEDs per frame Time points 4 Positions 2 Interval 90 s" in text
    text = invoke_cli("info", write_capture(tmp_path / "plain")).stdout
    assert not any(label in text for label in ("Patterns", "Positions", "Interval"))


def test_info_on_an_unfinished_result_a_failed_one_and_a_rig(tmp_path):
    writer, _ = start_result(tmp_path / "r", make_layers())
    assert "UNFINISHED" in invoke_cli("info", tmp_path / "r").stdout
    writer.discard_output()
    assert (
        "DO NOT USE"
        in invoke_cli("info", write_result(tmp_path / "r", status="failed").path).stdout
    )
    save_rig(make_header().rig, tmp_path / "rig.toml")
    assert "overlap 75%" in invoke_cli("info", tmp_path / "rig.toml").stdout


def test_user_text_is_printed_verbatim_in_a_limited_encoding(tmp_path):
    path = write_capture(tmp_path / "c", name="[/red] :smile: [bold]", notes="細胞 \x1b[2J")
    run = run_fpmscope("info", path, PYTHONIOENCODING="cp1252")
    assert "[/red] :smile: [bold]" in run.stdout
    assert "\x1b" not in run.stdout


def test_an_error_is_one_message_and_status_1(tmp_path):
    run = run_fpmscope("info", tmp_path / "[nothing]")
    assert (run.returncode, run.stderr.strip()) == (
        1,
        f"Error: {tmp_path / '[nothing]'} does not exist.",
    )


def test_mock_before_a_command_is_never_ignored(tmp_path):
    assert invoke_cli("--mock", "info", write_capture(tmp_path / "c")).exit_code == 2


def test_import_reconstruct_and_export_of_noise_report_failure(tmp_path):
    noise = np.random.default_rng(0).gamma(2, 300, (25, 8, 8)).repeat(6, 1).repeat(6, 2)
    np.save(tmp_path / "noise.npy", noise)
    save_rig(make_header(side=5).rig, tmp_path / "rig.toml")
    capture, out = tmp_path / "c.ome.zarr", tmp_path / "out"
    run = invoke_cli(
        "import",
        tmp_path / "*.npy",
        "--rig",
        tmp_path / "rig.toml",
        "--order",
        "SNAKE",
        "--no-check",
        "-o",
        capture,
    )
    assert "order snake" in run.stdout
    run = invoke_cli("reconstruct", capture, "--method", "gs", "-o", out / "c.ome.zarr")
    assert (run.exit_code, "DO NOT USE" in run.stdout) == (3, True)

    run = invoke_cli(
        "reconstruct", tmp_path / "gone.ome.zarr", capture, "--method", "gs", "-o", out
    )
    assert run.exit_code == 1
    assert "0 reconstructed, 1 skipped as finished, 1 not" in run.stdout
    assert "gone.ome.zarr" in run.stderr.splitlines()[-2]
    assert (
        invoke_cli("export", out / "c.ome.zarr", "--layer", "Phase", "-o", out / "c.png").exit_code
        == 0
    )
    assert (out / "c.png").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send these to another process")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_cancels_the_job_and_runs_cleanup(number):
    code = """
from fpmscope.cli import main
from fpmscope.cli.app import app
from fpmscope.cli.console import monitor_job

@app.command()
def wait():
    with monitor_job() as (progress, cancel):
        try:
            print("started", flush=True)
            cancel.sleep(60)
        finally:
            print("released", cancel.cancelled)
main()
"""
    command = [sys.executable, "-c", code, "wait"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        run.stdout.readline()
        run.send_signal(number)
        assert run.communicate(timeout=30) == ("released True\n", "Cancelled.\n")
    assert run.returncode == 130
