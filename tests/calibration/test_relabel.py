from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fpmscope import Rig
from fpmscope.calibration.estimators.pose import apply_pose_vector, fit_pose_vector
from fpmscope.calibration.relabel import relabel_capture, rotate_board_180
from fpmscope.data.capture import Capture, Stack
from fpmscope.data.patterns import Patterns
from fpmscope.rig import Board
from fpmscope.rig.calibration import Calibration

fast_settings = settings(max_examples=30, derandomize=True, deadline=None, database=None)
shifts = st.tuples(st.floats(-6, 6), st.floats(-6, 6))
poses = {
    "shift_mm": shifts,
    "rotation_deg": st.floats(-20, 20),
    "height_mm": st.floats(50, 150),
    "colour_offset_mm": st.fixed_dictionaries({"red": shifts}),
}
flags = dict.fromkeys(("swap_axes", "flip_x", "flip_y", "serpentine"), st.booleans())
boards = st.builds(Board, rows=st.just(4), columns=st.just(5), **poses, **flags)


def get_chain_positions(board):
    return np.array(
        [board.get_position_mm(led, "red") for led in sorted(board.leds, key=board.get_chain_index)]
    )


def create_capture(board):
    leds = np.array(sorted(board.leds, key=board.get_chain_index))
    stack = Stack(
        "red",
        0.63,
        np.zeros((20, 8, 8)),
        get_chain_positions(board),
        Patterns.create_identity(20),
        np.ones(20),
        np.ones(20),
        leds,
    )
    return Capture(Rig(board=board, calibration=Calibration()), (stack,))


@fast_settings
@given(boards, boards)
def test_frames_keep_their_chain_index(old, new):
    (stack,) = relabel_capture(create_capture(old), Rig(board=new)).stacks
    assert stack.led_xyz_mm == pytest.approx(get_chain_positions(new))
    assert [new.get_chain_index(led) for led in stack.leds] == list(range(20))


@fast_settings
@given(boards, boards)
def test_listed_leds_move_as_the_grid_does(old, new):
    new = new.changed(serpentine=old.serpentine)
    capture = create_capture(old)
    listed = replace(capture, stacks=(replace(capture.stacks[0], leds=None),))
    assert relabel_capture(listed, Rig(board=new)).stacks[0].led_xyz_mm == pytest.approx(
        get_chain_positions(new)
    )


@fast_settings
@given(boards, st.fixed_dictionaries(poses))
def test_applied_pose_change_reproduces_the_fitted_positions(board, pose):
    fitted = get_chain_positions(board.changed(**pose))
    moved = apply_pose_vector(board, "red", fit_pose_vector(get_chain_positions(board), fitted))
    assert get_chain_positions(moved) == pytest.approx(fitted, abs=1e-3)


@fast_settings
@given(boards)
def test_180_degree_rotation_negates_led_positions(board):
    assert get_chain_positions(rotate_board_180(board)) == pytest.approx(
        get_chain_positions(board) * (-1, -1, 1)
    )
