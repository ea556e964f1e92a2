"""Assign the frames of a capture to the LED positions of another rig."""

from dataclasses import replace

import numpy as np

from fpmscope.data.capture import Capture, Stack
from fpmscope.errors import CalibrationError, ErrorCode
from fpmscope.optics.geometry import Floats
from fpmscope.rig import Board, Colour, Rig


def relabel_capture(capture: Capture, rig: Rig) -> Capture:
    """With the optics, board and calibration of `rig`. The camera's levels stay the capture's."""
    old = get_capture_rig(capture)
    camera = old.camera.changed(pixel_um=rig.camera.pixel_um)
    stacks = tuple(_relabel_stack(stack, old.board, rig.board) for stack in capture.stacks)
    return replace(capture, rig=rig.changed(camera=camera), stacks=stacks)


def get_capture_rig(capture: Capture) -> Rig:
    """The capture's rig. An explicit LED table gets a board with the default pose."""
    if not all(stack.patterns.is_identity for stack in capture.stacks):
        raise CalibrationError(
            "Calibration needs one LED per frame, and this capture has multi-LED patterns. "
            "Calibrate on a sequential capture, or on the microscope.",
            ErrorCode.INVALID_FRAMES,
        )
    rig, stack = capture.rig, capture.stacks[0]
    if stack.leds is not None or rig.calibration:
        return rig
    pose_keys = ("shift_mm", "rotation_deg", "colour_offset_mm", "swap_axes", "flip_x", "flip_y")
    board = rig.board.changed(**{key: getattr(Board(), key) for key in pose_keys})
    return rig.changed(board=board.changed(height_mm=float(np.median(stack.led_xyz_mm[:, 2]))))


def rotate_board_180(board: Board) -> Board:
    """Every LED at the opposite side of the axis."""
    return board.changed(
        flip_x=not board.flip_x,
        flip_y=not board.flip_y,
        shift_mm=(-board.shift_mm[0], -board.shift_mm[1]),
        colour_offset_mm={name: (-x, -y) for name, (x, y) in board.colour_offset_mm.items()},
    )


def format_orientation(board: Board) -> str:
    x, y = ("-x" if board.flip_x else "+x"), ("-y" if board.flip_y else "+y")
    columns, rows = (y, x) if board.swap_axes else (x, y)
    if not board.layout.is_grid:
        return f"the table's x runs along {columns}, its y along {rows}"
    return f"columns count along {columns}, rows along {rows}"


def _relabel_stack(stack: Stack, old: Board, new: Board) -> Stack:
    colour, leds = stack.colour, None
    if stack.leds is None:
        old_origin, old_axes = _compute_axes(old, colour)
        new_origin, new_axes = _compute_axes(new, colour)
        local_mm = np.linalg.solve(old_axes[:, :2].T, (stack.led_xyz_mm - old_origin)[:, :2].T).T
        displacement_mm = new_origin - old_origin + local_mm @ (new_axes - old_axes)
    else:
        old_leds = stack.leds.tolist()
        leds = np.array([new.layout.leds_by_number[old.get_chain_index(led)] for led in old_leds])
        displacement_mm = np.subtract(
            [new.get_position_mm(led, colour) for led in leds.tolist()],
            [old.get_position_mm(led, colour) for led in old_leds],
        )
    stack = replace(stack, led_xyz_mm=stack.led_xyz_mm + displacement_mm, leds=leds)
    return replace(stack, wavelength_um=new.wavelength_um.get(colour, stack.wavelength_um))


def _compute_axes(board: Board, colour: Colour) -> tuple[Floats, Floats]:
    """The board's origin, and the unit vectors of its x and y axes."""
    points = np.array([board.transform_point_mm(x, y, colour) for x, y in ((0, 0), (1, 0), (0, 1))])
    return points[0], points[1:] - points[0]
