"""The driver against an emulator of Illuminate, written from its published source."""

import pytest

from fpmscope.devices.errors import LightLost
from fpmscope.devices.mock.board import EmulatedBoard
from fpmscope.devices.open import open_board
from fpmscope.errors import DeviceError, ErrorCode, RigError
from fpmscope.rig import Board
from tests.devices.fakes import create_serial_rig, expect_error
from tests.devices.stock_boards import LAYOUTS, Illuminate


@pytest.fixture(params=["1.32", "2.32"])
def firmware(request):
    return Illuminate(request.param)


def test_leds_patterns_and_pulses(emulated_board, firmware):
    with open_board(create_serial_rig(emulated_board.url)) as board:
        assert board.description == f"Illuminate {firmware.version} on {emulated_board.url}"
        board.light(board.layout.leds, "red", 0.1)
        assert emulated_board.lit == dict.fromkeys(range(400), (26, 0, 0))
        board.light([(2, 1)], "blue")
        board.pulse()
        board.confirm()
        assert (emulated_board.lit, emulated_board.firmware.pulse_count) == ({41: (0, 0, 255)}, 1)
    assert emulated_board.lit == {}


def test_error_reply_with_or_without_marker_is_quoted_and_the_board_recovers(
    emulated_board, firmware
):
    with open_board(create_serial_rig(emulated_board.url)) as board:
        board.light([(0, 1)])
        firmware.failing_commands = ("l",)
        with pytest.raises(DeviceError, match=r"rejected 'l\.2': '(Error \(Led|ERROR\[9\])"):
            board.light([(0, 2)])
        assert emulated_board.lit == {}
        firmware.failing_commands = ()
        board.light([(0, 2)])
        assert emulated_board.lit == {2: (0, 255, 0)}


@pytest.mark.parametrize("banner_received", [True, False])
def test_restart_is_detected(emulated_board, firmware, banner_received):
    with open_board(create_serial_rig(emulated_board.url)) as board:
        board.light([(0, 1)], "red")
        (emulated_board.reboot if banner_received else firmware.restart_controller)()
        with pytest.raises(LightLost):
            board.confirm()
        board.light([(0, 1)], "red")
        assert emulated_board.lit == {1: (255, 0, 0)}


def test_a_late_acknowledgement_does_not_count_for_the_next_command(emulated_board):
    with open_board(create_serial_rig(emulated_board.url)) as board:
        board.light([(0, 1)])
        emulated_board.delay_replies()
        emulated_board.lose_commands()
        board.light([(0, 2)])
        emulated_board.lose_commands()
        board.light([(0, 3)])
        assert emulated_board.lit == {3: (0, 255, 0)}


def test_a_board_of_one_colour_shows_only_the_colour_that_the_rig_lists():
    emulated_board = EmulatedBoard(firmware=Illuminate("2.32", channels=1))
    with open_board(
        create_serial_rig(emulated_board.url, Board(wavelength_um={"red": 0.63}))
    ) as board:
        board.light([(0, 1)], "red")
        assert list(emulated_board.lit) == [1]
        with expect_error(ErrorCode.DEVICE_UNSUPPORTED, "wavelength_um"):
            board.light([(0, 1)], "green")


def connect_stock_board(positions, version="2.32"):
    return EmulatedBoard(firmware=Illuminate(version, positions=positions))


@pytest.mark.parametrize("version", ["1.32", "2.32"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_every_address_lights_the_led_at_its_position(name, version):
    positions = LAYOUTS[name]
    device = connect_stock_board(positions, version)
    with open_board(create_serial_rig(device.url)) as board:
        assert len(board.layout.leds) == len(positions)
        for led in board.layout.leds:
            board.light([led], "green")
            ((x, y, z),) = (positions[number] for number in device.lit)
            assert board.layout.get_position_mm(led, "green") == pytest.approx((x, y, z - 50 + 100))


def test_a_stock_matrix_is_addressed_by_row_and_column():
    device = connect_stock_board(LAYOUTS["matrix"])
    with open_board(create_serial_rig(device.url)) as board:
        board.layout = Board(colour_order="grb")  # as a calibration step does
        board.light([(9, 9), (9, 11), (0, 19)], "green")
        lit_xy = {LAYOUTS["matrix"][number][:2] for number in device.lit}
        assert lit_xy == {(0, 0), (8, 0), (40, -36)}


def test_a_grid_that_already_matches_the_firmware_is_kept():
    nominal = Board(rows=3, columns=4, serpentine=True, centre_led=(1, 2))
    mirrored = nominal.changed(flip_y=True, swap_axes=True, shift_mm=(3, 1))
    positions = [mirrored.get_position_mm(led, "green") for led in nominal.layout.leds_by_number]
    device = connect_stock_board(positions)
    with open_board(create_serial_rig(device.url, nominal)) as board:
        assert board.layout == nominal


def test_the_position_table_of_the_rig_has_priority():
    device = connect_stock_board(LAYOUTS["ring"])
    nominal = Board(positions_mm=LAYOUTS["dome"])
    with open_board(create_serial_rig(device.url, nominal)) as board:
        assert board.layout == nominal
        with expect_error(ErrorCode.INVALID_PARAMETER, r"use \(0, LED number\)"):
            board.light([(9, 9)])
    with expect_error(ErrorCode.INVALID_RIG, r"has 121 LEDs.*remove `positions_mm`"):
        open_board(create_serial_rig(device.url, Board(positions_mm=LAYOUTS["matrix"])))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda reply: b"ERROR[16]: Invalid.\n",
        lambda reply: reply[:70] + reply[90:],
        lambda reply: reply.replace(b'"3"', b'"33"'),
    ],
)
def test_a_corrupted_position_reply_is_requested_again(corrupt):
    device = connect_stock_board(LAYOUTS["matrix"])
    receive, pending = device.firmware.receive, [corrupt]
    device.firmware.receive = lambda data: (
        pending.pop()(receive(data)) if pending and b"pledpos" in data else receive(data)
    )
    with open_board(create_serial_rig(device.url)) as board:
        assert not pending and board.layout.positions_mm == LAYOUTS["matrix"]


def test_a_dome_deeper_than_the_height_is_rejected_and_the_port_is_released():
    device = connect_stock_board(LAYOUTS["dome"])
    with pytest.raises(RigError, match="height_mm = 10 must exceed 12"):
        open_board(create_serial_rig(device.url, Board(height_mm=10)))
    open_board(create_serial_rig(device.url)).close()
