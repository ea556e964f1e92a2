"""How well freshly built simulated rigs are calibrated, and how long a whole calibration takes.

    python -m tests.benchmarks.calibration          one whole calibration, timed
    python -m tests.benchmarks.calibration 20       also 20 rigs, and the reference data (minutes)

Targets: under 60 s on two cores; the wiring always right; 0.1 mm, 0.1° and 0.5 mm in height.
"""

import importlib.util
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from fpmscope import Rig, calibrate, connect
from fpmscope.devices.mock.flaws import fresh_build
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.importing.run import import_capture
from fpmscope.rig import Board
from fpmscope.workflows.calibrate import Operator

REFERENCE_DIRECTORY = Path(__file__).parents[3] / "shared"
WIRING_KEYS = ("serpentine", "colour_order", "swap_axes", "flip_x", "flip_y", "dead_leds")
MAX_ERRORS = 0.1, 0.1, 0.5, 0.1
NON_GEOMETRY_STEPS = ("devices", "camera", "flat_field", "leds", "aberration")
POSES = (
    ("misaligned", {}),
    ("lab", {"board_shift_mm": (-4.5, 3.8), "board_rotation_deg": -4.8, "height_error_mm": 9.5}),
    ("lab", {"board_shift_mm": (2.5, 1), "height_error_mm": -10, "defocus_um": -90}),
    ("cells", {"board_shift_mm": (-1.5, 2), "board_rotation_deg": 3, "height_error_mm": 5}),
    ("bars", {"board_shift_mm": (0, -5.9), "board_rotation_deg": -2, "height_error_mm": -8}),
)


def compute_pose_errors(actual, expected):
    """The shift's in mm, the rotation's in degrees, the height's, and the worst colour offset's."""
    offsets = [
        np.hypot(*np.subtract(actual.colour_offset_mm[colour], offset))
        for colour, offset in expected.colour_offset_mm.items()
    ]
    return (
        np.hypot(*np.subtract(actual.shift_mm, expected.shift_mm)),
        abs(actual.rotation_deg - expected.rotation_deg),
        abs(actual.height_mm - expected.height_mm),
        max(offsets, default=0),
    )


def calibrate_mock(seed, skip=()):
    """The measured board and the true one."""
    imperfections = fresh_build(Rig(), seed)
    with (
        tempfile.TemporaryDirectory() as directory,
        connect(mock=MockMicroscope(seed=seed, flaws=imperfections)) as microscope,
    ):
        saved = calibrate(microscope, Path(directory, "rig.toml"), skip=skip)
    return saved.rig.board, imperfections.rig.board


def calibrate_reference_scene(name, skip=(), **changes):
    """The errors of a calibration from frames that an independent simulator made."""
    spec = importlib.util.spec_from_file_location(
        "scenes", REFERENCE_DIRECTORY / "bench" / "scenes.py"
    )
    scenes = sys.modules["scenes"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(scenes)
    setup = replace(scenes.SETUPS[name], **changes)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        scenes.write(scenes.simulate(setup), directory)
        files = (directory / file for file in ("frames.tif", "rig.toml", "capture.ome.zarr"))
        capture = import_capture(*files, exposures=directory / "exposures.csv", check=False).capture
        actual = calibrate(capture, directory / "measured.toml", skip=skip).rig.board
    expected = Board(
        shift_mm=setup.board_shift_mm,
        rotation_deg=setup.board_rotation_deg,
        height_mm=setup.height_mm + setup.height_error_mm,
    )
    return compute_pose_errors(actual, expected)


def calibrate_ring_dataset():
    class PrintingOperator(Operator):
        def note(self, step, outcome):
            print("ring:", outcome.metrics, *outcome.warnings)

    ring = REFERENCE_DIRECTORY / "real" / "ring"
    with tempfile.TemporaryDirectory() as directory:
        stored = Path(directory, "ring.ome.zarr")
        imported = import_capture(
            ring / "frames", ring / "rig.toml", stored, leds=ring / "leds.csv"
        )
        calibrate(imported.capture, Path(directory, "ring.toml"), operator=PrintingOperator())


def main(rig_count=0):
    start = time.perf_counter()
    calibrate_mock(0)
    seconds = time.perf_counter() - start
    print(f"A whole calibration, with the simulation's own work: {seconds:.0f} s")
    table, correct_count = [], 0
    for seed in range(rig_count):
        actual, expected = calibrate_mock(seed, NON_GEOMETRY_STEPS)
        wrong_keys = [key for key in WIRING_KEYS if getattr(actual, key) != getattr(expected, key)]
        correct_count += not wrong_keys
        table.append(compute_pose_errors(actual, expected))
        print(f"{seed:3}", np.round(table[-1], 3), *wrong_keys, flush=True)
    if rig_count:
        worst = np.max(table, axis=0)
        print(f"Wiring right on {correct_count} of {rig_count} rigs")
        print("Worst: shift {:.3f} mm, {:.3f}°, height {:.2f} mm, offset {:.3f} mm".format(*worst))
        if REFERENCE_DIRECTORY.exists():
            for name, changes in POSES:
                table.append(calibrate_reference_scene(name, **changes))
                print(name, np.round(table[-1][:3], 3), flush=True)
            calibrate_ring_dataset()
        return int(correct_count < rig_count or np.any(np.array(table) > MAX_ERRORS))
    return int(seconds > 60)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
