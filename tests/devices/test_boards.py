"""One suite for the driver, on the emulator and on the compiled firmware."""

import re
import time

import pytest

from fpmscope.devices import board as board_module
from fpmscope.devices.errors import Disconnected, LightLost
from fpmscope.devices.open import open_board
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig import Board
from tests.devices.fakes import create_serial_rig, expect_error

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)
FAULTS = ["lose_commands", "damage_commands", "lose_replies", "garble_replies", "delay_replies"]


@pytest.fixture
def board(emulated_board):
    with open_board(create_serial_rig(emulated_board.url)) as board:
        yield board


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_one_led_is_on_at_a_time_in_its_colour(board, emulated_board):
    for led, colour, expected in [
        ((0, 0), "red", {0: RED}),
        ((9, 9), "green", {189: GREEN}),
        ((0, 19), "green", {19: GREEN}),
        ((19, 19), "blue", {399: BLUE}),
        ((19, 0), "white", {380: (255, 255, 255)}),
    ]:
        board.light([led], colour)
        assert emulated_board.lit == expected
        board.confirm()
    board.clear_leds()
    assert emulated_board.lit == {}
    board.confirm()


def test_rig_wiring_maps_leds_and_channels(emulated_board):
    with open_board(
        create_serial_rig(emulated_board.url, Board(serpentine=True, colour_order="gbr"))
    ) as board:
        board.light([(0, 2), (1, 2)], "red", 0.2)
        assert emulated_board.lit == {2: (0, 0, 51), 37: (0, 0, 51)}


def test_max_brightness_of_all_leds_is_within_the_current_limit(board, emulated_board):
    leds = board.layout.leds
    board.light(leds, "white", board.get_max_brightness(leds, "white"))
    assert emulated_board.lit == dict.fromkeys(range(400), (10, 10, 10))  # 941 mA; 11 would be 1035
    board.confirm()
    board.light([(0, 5)])
    assert emulated_board.lit == {5: GREEN}


@pytest.mark.parametrize(("limit_ma", "count", "expected_ma"), [(100, 6, 100), (5000, 51, 1000)])
def test_the_lower_of_the_two_current_limits_applies(emulated_board, limit_ma, count, expected_ma):
    with open_board(create_serial_rig(emulated_board.url, current_limit_ma=limit_ma)) as board:
        board.light(board.layout.leds[: count - 1])
        with expect_error(ErrorCode.CURRENT_LIMIT, f"over the limit of {expected_ma} mA"):
            board.light(board.layout.leds[:count])
        assert emulated_board.lit == dict.fromkeys(range(count - 1), GREEN)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([(20, 0)],), "no LED at row 20"),
        (([(1, -1)],), "no LED at row 1, column -1"),
        (([(0, 0)], "red\nff"), "colour = .*should be"),
        (([(0, 0)], "red", 255), "from 0 to 1"),
        (([(0, 0)], "red", float("nan")), "from 0 to 1"),
    ],
)
def test_invalid_arguments_are_not_sent_to_the_board(board, emulated_board, arguments, message):
    with expect_error(ErrorCode.INVALID_PARAMETER, message):
        board.light(*arguments)
    assert emulated_board.lit == {}


def test_a_rig_for_another_board_is_rejected_and_frees_the_port(emulated_board):
    with expect_error(ErrorCode.INVALID_RIG, "has 400 LEDs, but the rig describes 8 x 8"):
        open_board(create_serial_rig(emulated_board.url, Board(rows=8, columns=8, centre_led=None)))
    open_board(create_serial_rig(emulated_board.url)).close()


@pytest.mark.parametrize("fault", FAULTS)
def test_serial_fault_never_leaves_the_wrong_led_lit(board, emulated_board, fault):
    """FastLED issue 232 (bytes lost) and LumaViewPro issue 330 (a timeout, then a dark frame)."""
    board.light([(0, 1)])
    for count, row, colour, levels in [(1, 6, "green", GREEN), (3, 7, "red", RED)]:
        getattr(emulated_board, fault)(count)
        board.light([(row, 3)], colour)
        assert emulated_board.lit == {row * 20 + 3: levels}
        board.confirm()


def test_unresponsive_board_raises_and_receives_a_clear_command(board, emulated_board):
    board.light([(0, 1)])
    emulated_board.lose_replies(1000)
    with pytest.raises(Disconnected, match="does not answer"):
        board.light([(0, 2)])
    assert emulated_board.lit == {}


def test_restart_during_a_frame_is_detected_and_settings_are_restored(board, emulated_board):
    """Illuminate issue 12: a heavy load causes a brown-out, which clears the pattern."""
    board.light([(0, 1)], "blue", 0.2)
    emulated_board.reboot()
    for _ in range(2):
        with pytest.raises(LightLost):
            board.confirm()
    board.light([(0, 1)], "blue", 0.2)
    assert emulated_board.lit == {1: (0, 0, 51)}
    board.confirm()


def test_restart_between_frames_is_recovered(board, emulated_board):
    board.light([(0, 1)], "red")
    emulated_board.reboot()
    board.light([(0, 2)], "red")
    assert emulated_board.lit == {2: RED}


def test_watchdog_timeout_is_detected_after_host_suspension(board, emulated_board, clock):
    board.light([(0, 1)])
    clock.now_s += 6
    with pytest.raises(LightLost):
        board.confirm()


def test_keep_alive_prevents_watchdog_timeout_in_a_long_exposure(
    emulated_board, clock, monkeypatch
):
    monkeypatch.setattr(board_module, "KEEP_ALIVE_S", 0.01)
    received, receive = [], emulated_board.firmware.receive

    def receive_and_record(data):
        clock.now_s += 2 * bool(received)  # two seconds pass between consecutive commands
        received.append(data)
        return receive(data)

    with open_board(create_serial_rig(emulated_board.url)) as board:
        board.light([(0, 1)])
        monkeypatch.setattr(emulated_board.firmware, "receive", receive_and_record)
        wait_until(lambda: clock.now_s > 5)
        board.confirm()
        assert emulated_board.lit == {1: GREEN}


def test_keep_alive_restores_the_pattern_after_a_restart(emulated_board, monkeypatch):
    monkeypatch.setattr(board_module, "KEEP_ALIVE_S", 0.01)
    with open_board(create_serial_rig(emulated_board.url)) as board:
        board.light([(0, 1)], "red")
        emulated_board.reboot()
        wait_until(lambda: emulated_board.lit == {1: RED})
        with pytest.raises(LightLost):  # a frame exposed during the restart is still invalid
            board.confirm()


def test_a_trigger_pulse_is_never_sent_twice(board, emulated_board):
    board.pulse()
    assert emulated_board.firmware.pulse_count == 1
    emulated_board.lose_replies()
    with pytest.raises(LightLost):
        board.pulse()
    assert emulated_board.firmware.pulse_count == 2


def test_unplugging_raises_disconnected_and_the_board_reopens(board, emulated_board):
    board.light([(0, 1)])
    emulated_board.unplug()
    for operation in (board.confirm, board.pulse, board.clear_leds):
        with pytest.raises(Disconnected, match="was disconnected"):
            operation()
    board.close()
    with pytest.raises(DeviceError, match=re.escape(f"{emulated_board.url} cannot be opened")):
        open_board(create_serial_rig(emulated_board.url))
    emulated_board.plug_in()
    with open_board(create_serial_rig(emulated_board.url)) as reopened:
        reopened.light([(0, 2)])
        assert emulated_board.lit == {2: GREEN}


def test_port_in_use_is_reported(board, emulated_board):
    with expect_error(ErrorCode.DEVICE_BUSY):
        open_board(create_serial_rig(emulated_board.url))


def test_an_error_leaves_the_board_cleared_and_closed(emulated_board):
    with (
        pytest.raises(ZeroDivisionError),
        open_board(create_serial_rig(emulated_board.url)) as board,
    ):
        board.light([(0, 1)])
        raise ZeroDivisionError
    assert emulated_board.lit == {}
    board.close()
    with pytest.raises(Disconnected, match="closed"):
        board.light([(0, 1)])


def test_ctrl_c_during_a_pattern_clears_the_leds(board, emulated_board, monkeypatch):
    write = emulated_board.write

    def write_and_interrupt(host, data):
        write(host, data)
        if data == b"ac.0\n":
            raise KeyboardInterrupt

    monkeypatch.setattr(emulated_board, "write", write_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        board.light(board.layout.leds[:40])
    assert emulated_board.lit == {}
    board.light([(0, 1)])
    board.light([(0, 2)])
    assert emulated_board.lit == {2: GREEN}
