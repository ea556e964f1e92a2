"""The emulator and the compiled firmware against the protocol's transcripts, and each other."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fpmscope.devices.mock.firmware import FirmwareEmulator
from tests.devices.simavr import FIRMWARE_SOURCE, CompiledFirmware

TRANSCRIPTS = sorted(FIRMWARE_SOURCE.parents[1].glob("transcripts/*.txt"))
BUILDS = ["uno-APA102", "uno-WS2812", "mega-APA102", "mega-WS2812"]


def parse_indices(tokens):
    """Such as `3 7-9`."""
    spans = (command.split("-") for command in tokens)
    return [number for span in spans for number in range(int(span[0]), int(span[-1]) + 1)]


@pytest.mark.parametrize("path", TRANSCRIPTS, ids=lambda path: path.stem)
@pytest.mark.parametrize("firmware", ["emulator", *BUILDS], indirect=True)
def test_transcript(firmware, clock, path):
    unread = b""
    for number, line in enumerate(path.read_text().splitlines(), 1):
        location = f"{path.name}, line {number}"
        command, *arguments = line.split() or ["#"]
        assert command == "<" or not unread, location
        match command:
            case ">":
                unread = firmware.receive(f"{line[2:]}\n".encode())
            case "<":
                reply, _, unread = unread.partition(b"\n")
                assert reply.decode() == line[2:], location
            case "restart":
                unread = firmware.restart_controller()
            case "wait":
                clock.now_s += int(arguments[0]) / 1000
                unread = firmware.receive(b"")
            case "dark":
                assert firmware.lit == {}, location
            case "lit":
                levels = tuple(map(int, arguments[-3:]))
                assert firmware.lit == dict.fromkeys(parse_indices(arguments[:-4]), levels), (
                    location
                )
            case "pulses":
                assert firmware.pulse_count == int(arguments[0]), location
            case _:
                assert command == "#", location
    assert not unread


def test_a_line_may_arrive_in_pieces_and_end_in_cr_lf(firmware):
    assert firmware.receive(b"l.2") == b""
    assert firmware.receive(b"1\r\n") == b"LIT.1.21.0.255.0\n-==-\n"
    assert firmware.lit == {21: (0, 255, 0)}


COMMAND_NAMES = st.sampled_from(
    [*"lllxL", "ff", "lit", "sc", "sb", "ac", "tr", "machine", "version"]
)
ARGUMENTS = st.one_of(
    st.integers(0, 1).map(str),
    st.integers(0, 420).map(str),
    st.sampled_from(["", "red", "white", "007", "65536", "4294967297", "1e1", " 1", "\0", "²"]),
)
COMMANDS = st.builds(
    lambda command, rest: ".".join([command, *rest]), COMMAND_NAMES, st.lists(ARGUMENTS, max_size=3)
)
LINES = COMMANDS.map(lambda line: line.encode("latin-1")) | st.binary(max_size=12)


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(LINES, min_size=10, max_size=20))
def test_emulator_matches_the_compiled_firmware(compiled, lines):
    emulator = FirmwareEmulator(clock_s=lambda: 0)
    chip = CompiledFirmware(*compiled("uno", "WS2812"), lambda: 0)
    for line in lines:
        assert emulator.receive(line + b"\n") == chip.receive(line + b"\n")
        assert (emulator.lit, emulator.pulse_count) == (chip.lit, chip.pulse_count)
    chip.close()
