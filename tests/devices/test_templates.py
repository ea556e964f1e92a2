import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from fpmscope.devices.errors import Disconnected, LightLost
from fpmscope.devices.mock.board import EmulatedBoard
from fpmscope.devices.open import open_board
from fpmscope.devices.templates import render_template
from fpmscope.errors import ErrorCode, RigError
from fpmscope.rig import Board, load_rig, save_rig
from fpmscope.rig.link import CommandTemplates, LinkSettings
from tests.devices.fakes import create_serial_rig, expect_error
from tests.devices.simavr import FIRMWARE_SOURCE

OPENUC2 = FIRMWARE_SOURCE.parents[1] / "examples" / "openuc2.toml"


class RecordingFirmware:
    """A firmware that records its input, and always sends the same reply."""

    def __init__(self, reply=b""):
        self.received, self.reply = [], reply

    def restart_controller(self):
        return b"Hello, world\r\n"

    def receive(self, data):
        self.received.append(data)
        return self.reply


class FakeOpenUc2Firmware(RecordingFirmware):
    """After LedController.cpp and SerialProcess.cpp of youseetoo/uc2-esp32."""

    def __init__(self, single_clears=False):
        self.lit, self.single_clears, self.overheated = {}, single_clears, False

    def restart_controller(self):
        self.lit = {}
        if self.overheated:  # EmulatedBoard.reboot is the emulator's only unsolicited output
            return b'++\r\n{"led":{"error":"AUTO-OFF: LEDs too hot!"}}\r\n--\r\n'
        return b"rst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)\r\n"

    def receive(self, data):
        request = json.loads(data)
        assert request["task"] == "/ledarr_act"
        led = request["led"]
        if led["action"] == "off" or self.single_clears:
            self.lit = {}
        if led["action"] == "single":
            self.lit = self.lit | {led["ledIndex"]: (led["r"], led["g"], led["b"])}
        return b'++\n{"qid":%d,"success":1}\n--\n\0' % request["qid"]


def open_openuc2(single_clears=False, **overrides):
    rig, emulator = load_rig(OPENUC2), EmulatedBoard(firmware=FakeOpenUc2Firmware(single_clears))
    templates = rig.link.templates.changed(**overrides)
    return open_board(create_serial_rig(emulator.url, rig.board, templates=templates)), emulator


RELEASED_PROFILE = {"banner": "", "shutoff": "", "led_replaces": True}


def open_recording_board(response=b"", board=None, **templates):
    emulated_board = EmulatedBoard(firmware=RecordingFirmware(response))
    driver = open_board(create_serial_rig(emulated_board.url, board, templates=templates))
    return driver, emulated_board, emulated_board.firmware.received


@pytest.mark.parametrize("overrides", [{}, RELEASED_PROFILE])
@pytest.mark.parametrize("single_clears", [False, True])
def test_the_openuc2_example_drives_such_a_board_through_faults(single_clears, overrides):
    board, emulated_board = open_openuc2(single_clears, **overrides)
    with board:
        board.light([(1, 0)], "red", 0.5)
        assert emulated_board.lit == {15: (128, 0, 0)}
        emulated_board.delay_replies()
        emulated_board.lose_commands()  # so that only a reply to the earlier request arrives
        board.light([(2, 3)])
        assert emulated_board.lit == {19: (0, 255, 0)}
        assert not board.supports_patterns
        with expect_error(ErrorCode.DEVICE_UNSUPPORTED):
            board.light([(0, 0), (0, 1)])
    assert emulated_board.lit == {}


def test_openuc2_restart_invalidates_the_frame():
    board, emulator = open_openuc2()
    with board:
        board.light([(0, 0)])
        emulator.reboot()
        with pytest.raises(LightLost):
            board.confirm()


@pytest.mark.parametrize("overrides", [{}, RELEASED_PROFILE])
@pytest.mark.parametrize("next_call", ["confirm", "light", "keep-alive"])
def test_thermal_shutoff_raises_and_keeps_the_leds_off(overrides, next_call):
    board, emulator = open_openuc2(**overrides)
    with board:
        board.light([(0, 0)])
        emulator.firmware.overheated = True
        emulator.reboot()
        if next_call == "keep-alive":
            board._refresh_pattern(board.lit)
            assert emulator.lit == {}
        with expect_error(ErrorCode.DEVICE_OVERHEATED) as raised:
            board.light([(0, 1)]) if next_call == "light" else board.confirm()
        assert not isinstance(raised.value, LightLost)  # which a capture would retry
        with expect_error(ErrorCode.DEVICE_OVERHEATED):
            board.light([(0, 2)])
        assert emulator.lit == {}


def test_templates_survive_saving(tmp_path):
    rig = load_rig(OPENUC2)
    save_rig(rig, tmp_path / "rig.toml")
    assert load_rig(tmp_path / "rig.toml") == rig


def test_text_commands_without_a_reply():
    board, _, received = open_recording_board(
        start="INIT",
        led="P {row+1:02d},{column+1} {colour} {brightness:02X}",
        off="C",
        line_end="\r",
    )
    with board:
        board.light([(0, 4), (11, 0)], "blue")
    assert received == [b"INIT\r", b"C\r", b"C\r", b"P 01,5 blue FF\r", b"P 12,1 blue FF\r", b"C\r"]


def test_binary_commands_with_a_reply_and_a_trigger():
    board, _, received = open_recording_board(
        b"\x06",
        Board(colour_order="grb"),
        encoding="hex",
        led="AA{index:u16be} {r}{g}{b} 55",
        off="aa ff",
        trigger="AB",
        reply="06",
        led_replaces=True,
    )
    with board:
        board.light([(15, 10)], "green")
        board.pulse()
        assert received[1:] == [b"\xaa\xff", b"\xaa\x01\x36\xff\x00\x00\x55", b"\xab"]


def test_a_number_that_does_not_fit_its_byte_is_not_wrapped():
    board, _, received = open_recording_board(encoding="hex", led="01 {index}", off="00")
    with board, expect_error(ErrorCode.INVALID_RIG, r"is 256, which does not fit.*u16be"):
        board.light([(12, 16)])
    assert set(received) == {b"\x00"}


def test_request_that_the_template_cannot_encode_is_rejected():
    board, _, _ = open_recording_board(led="{index}", off="x")
    with board:
        with expect_error(ErrorCode.DEVICE_UNSUPPORTED, "wavelength_um"):
            board.light([(0, 0)], "red")
        with expect_error(ErrorCode.DEVICE_UNSUPPORTED, "brightness"):
            board.light([(0, 0)], "green", 0.5)
        with expect_error(ErrorCode.DEVICE_UNSUPPORTED, "`trigger`"):
            board.pulse()


def test_the_wrong_reply_is_no_acknowledgement():
    with pytest.raises(Disconnected, match="does not answer with 'OK'"):
        open_recording_board(b"what?\n", led="{index}", off="x", reply="OK")


def test_banner_signals_a_restart_and_the_start_command_is_resent():
    board, emulated_board, received = open_recording_board(
        b"OK\n", start="go", led="{index}", off="x", reply="OK", banner="Hello"
    )
    with board:
        board.light([(0, 3)])
        board.confirm()
        emulated_board.reboot()
        with pytest.raises(LightLost):
            board.confirm()
        board.light([(0, 3)])
        assert received[-3:] == [b"go\n", b"x\n", b"3\n"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("led = 'L{idx}'\noff = 'x'", r"cannot use \{idx\}.*row, column, index"),
        ("led = 'L{row}'\noff = 'x'", "must address an LED"),
        ("led = 'L{index}'\noff = 'x{index}'", "`off` cannot use"),
        ("led = 'L{index:999999999d}'\noff = 'x'", "must look like 03d"),
        ("led = 'L{index}{row.__class__}'\noff = 'x'", "cannot use"),
        ("led = 'L{index} {r-1}'\noff = 'x'", "cannot use"),
        ("encoding = 'hex'\nled = 'A {index}'\noff = '00'", "pairs of hex digits"),
        ("encoding = 'hex'\nled = '{index:03d}'\noff = '00'", "u16be"),
        ("led = 'L{index}'\noff = 'x'\nline_end = '\\r'", "double quotes"),
        ("led = 'L{index}'\noff = 'x'\nreply = ' '", "only whitespace"),
    ],
)
def test_invalid_template_is_rejected_on_load(tmp_path, table, message):
    path = tmp_path / "rig.toml"
    path.write_text(f"[link.templates]\n{table}")
    with pytest.raises(RigError, match=message):
        load_rig(path)


def test_a_rig_file_cannot_make_pyserial_write_a_file():
    with pytest.raises(ValidationError, match="must be a serial port"):
        LinkSettings.model_validate({"port": "spy://loop://?file=notes.txt"})


TEMPLATE_FRAGMENTS = [
    "{",
    "}",
    "{index}",
    "{row+1}",
    "{r:02X}",
    "{g:u8}",
    "{colour}",
    ":",
    "A5",
    " ",
    "é",
    '"',
]


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.sampled_from(TEMPLATE_FRAGMENTS), max_size=5), st.sampled_from(["text", "hex"]))
def test_a_template_that_is_accepted_can_be_sent(pieces, encoding):
    try:
        templates = CommandTemplates.model_validate(
            {"encoding": encoding, "led": "".join(pieces) + "{index}", "off": "00"}
        )
    except ValidationError:
        return
    values = {"index": 7, "row": 1, "r": 255, "g": 0, "colour": "red"}
    assert render_template(templates.led, values, encoding).endswith(
        b"7" if encoding == "text" else b"\x07"
    )
