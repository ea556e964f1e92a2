"""Ring, dome and matrix boards that report their LED positions, from connection to result."""

import numpy as np
import pytest
import tifffile

import fpmscope
from fpmscope import CancelToken, Plan, Rig
from fpmscope.calibration.procedure import CalibrationProcedure
from fpmscope.calibration.step_table import STEPS
from fpmscope.devices.mock.board import EmulatedBoard
from fpmscope.devices.mock.flaws import Flaws
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.errors import Cancelled, DataError, DeviceError
from fpmscope.rig import Board, Camera
from tests.benchmarks.calibration import MAX_ERRORS, compute_pose_errors
from tests.devices.stock_boards import LAYOUTS, Illuminate

RIG = Rig(
    board=Board(wavelength_um={"green": 0.532}),
    camera=Camera(width_px=96, height_px=96),
    plan=Plan(window=9),
)


def connect_stock_board(name, version="2.32", rig=RIG, **true_board):
    """`rig` has no position table: only the firmware and the simulated optics know it."""
    board = rig.board.changed(positions_mm=LAYOUTS[name], **true_board)
    mock = MockMicroscope(flaws=Flaws(rig.changed(board=board)))
    mock.board = EmulatedBoard(firmware=Illuminate(version, positions=LAYOUTS[name]))
    return fpmscope.connect(rig, mock)


@pytest.mark.parametrize(("name", "version"), [("matrix", "2.32"), ("dome", "1.32")])
def test_a_capture_resumes_and_reconstructs(tmp_path, name, version):
    path, cancel = tmp_path / "capture.ome.zarr", CancelToken()
    with connect_stock_board(name, version) as microscope, pytest.raises(Cancelled):
        fpmscope.acquire(microscope, path, cancel=cancel, on_frame=lambda _: cancel.cancel())
    with connect_stock_board("ring") as microscope, pytest.raises(DeviceError, match="positions"):
        fpmscope.resume(microscope, path)
    with connect_stock_board(name, version) as microscope:
        capture = fpmscope.resume(microscope, path)
    (stack,) = capture.stacks
    assert capture.complete and len(stack.leds) == 81
    numbers = [capture.rig.board.get_chain_index(led) for led in stack.leds]
    assert stack.led_xyz_mm == pytest.approx(np.add(LAYOUTS[name], (0, 0, 50))[numbers])
    result = fpmscope.reconstruct(capture, method="inn-iwf")
    assert result.report.colours[0].residual < 0.05


def test_imported_frames_are_in_led_number_order(tmp_path):
    with connect_stock_board("ring") as microscope:
        capture = fpmscope.acquire(microscope, tmp_path / "a.ome.zarr", Plan(window=11))
    (stack,) = capture.stacks
    order = np.argsort(stack.leds[:, 1])
    counts = np.asarray(stack.frames[:], np.float32) - capture.rig.camera.black_level
    frames = (counts / stack.exposure[:, None, None])[order].astype(np.float32)
    tifffile.imwrite(source := tmp_path / "frames.tif", frames)
    rig = RIG.changed(board=capture.rig.board)
    with pytest.raises(DataError, match="order"):
        fpmscope.import_capture([source], rig, tmp_path / "b.ome.zarr", order="spiral")
    fpmscope.import_capture([source], rig, tmp_path / "b.ome.zarr")
    (imported,) = fpmscope.open_capture(tmp_path / "b.ome.zarr").stacks
    assert imported.led_xyz_mm == pytest.approx(stack.led_xyz_mm[order])


def test_calibration_fits_the_wiring_and_pose_of_a_dome():
    rig = RIG.changed(camera=Camera(width_px=600, height_px=600))
    pose = {"shift_mm": (0.9, -0.6), "rotation_deg": 2, "height_mm": 97, "flip_x": True}
    procedure = CalibrationProcedure(rig)
    with connect_stock_board("dome", rig=rig, dead_leds=[(0, 30)], **pose) as microscope:
        wiring = procedure.run(STEPS["wiring"], microscope)
        board = procedure.run(STEPS["geometry"], microscope).rig.board
    assert "position table" in wiring.metrics["Chain"]
    assert (board.flip_x, board.flip_y, board.dead_leds) == (True, False, ((0, 30),))
    assert np.all(np.less(compute_pose_errors(board, microscope.mock.flaws.rig.board), MAX_ERRORS))
