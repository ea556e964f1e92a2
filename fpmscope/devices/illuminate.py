"""The driver for Illuminate 1.32 and 2.32, and for the reference firmware's subset of them.

firmware_protocol/README.md specifies the commands. Replies carry no sequence number, so after an
unexpected one the driver discards all replies until the board echoes a new value.
"""

import itertools
import math
import re
import textwrap
from collections.abc import Callable

from pydantic import TypeAdapter, ValidationError

from fpmscope.devices.board import MAX_LEVEL, LedPattern
from fpmscope.devices.errors import Disconnected, LightLost
from fpmscope.devices.serial_board import MAX_ATTEMPTS, SerialBoard
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig import Board
from fpmscope.rig.board import PositionTable
from fpmscope.rig.layout import Position
from fpmscope.rig.link import LinkSettings

END_MARKER = "-==-"
REPLY_END = re.compile(rb"-==-\r?\n|ERROR\[\d+\][^\n]*\n")  # 2.32 puts no marker after an error
ERROR_REPLY = re.compile(r"error|not implemented", re.IGNORECASE)
BANNER = re.compile(r"=====|READY")
MAX_LINE_LENGTH = 63  # fits one USB packet, and an Arduino's receive buffer
POSITION_BATCH_SIZE = 50  # LEDs per reply: about 2 kB, half of the receive buffer on Windows
POSITION_REPLY = TypeAdapter(dict[str, dict[int, Position]])


class _UnexpectedReplyError(DeviceError):
    """The reply is missing or does not match the command."""


class _RejectedCommandError(_UnexpectedReplyError):
    """An error reply. A command that is corrupted in transmission also gets one."""


class IlluminateBoard(SerialBoard):
    def __init__(self, layout: Board, link: LinkSettings) -> None:
        super().__init__(layout, link)
        self._echo_values = itertools.cycle(range(1, 100))
        self._colour_state: tuple[str, int] | None = None  # the firmware's colour and level
        self._reports_status = False  # the reference firmware does; Illuminate only acknowledges
        self._single_colour = False
        self._initialise_board()

    def _run_handshake(self) -> None:
        # Bytes that reach an Arduino's bootloader can keep it from starting the firmware.
        self._line.receive(REPLY_END, self.link.startup_s / 2)
        self._send_with_retries(self._identify_firmware)

    def _draw_pattern(self, pattern: LedPattern) -> None:
        self._send_with_retries(lambda: self._send_pattern(pattern))

    def _send_clear(self) -> None:
        try:
            self._send_with_retries(lambda: self._execute_command("x", self._format_status(None)))
        except Disconnected:
            self._line.send(b"\nx\n")  # the board may still receive, although it does not reply
            raise

    def _send_pulse(self) -> None:
        try:
            self._execute_without_retry("tr.0")
        except _UnexpectedReplyError as error:  # no retry: the pulse may have been emitted
            raise LightLost(f"The camera's trigger pulse failed. {error}") from error

    def _is_pattern_unchanged(self) -> bool:
        try:
            if self._reports_status:
                self._execute_without_retry("lit", self._format_status(self.lit))
            else:  # after a restart this gets the long reply
                self._execute_without_retry("ac.1", "AC.1")
        except _UnexpectedReplyError:
            return False
        return True

    def _identify_firmware(self) -> None:
        version = self._execute_command("version")
        try:
            listing = self._execute_command("pprops")
        except _RejectedCommandError:
            self._synchronise_protocol()
            listing = self._execute_command("pp")  # its name in 1.32
        pairs = re.findall(r'"(\w+)"\s*:\s*(\d+(?:\.\d+)?)', listing)
        properties = {key: float(value) for key, value in pairs}
        if "led_count" not in properties:
            raise _UnexpectedReplyError(f"Its properties have no led_count: {listing[:80]!r}.")
        self._reports_status = "fpmscope_protocol" in properties
        self._single_colour = properties.get("color_channel_count") == 1
        scale = self.link.channel_ma / (properties.get("channel_ma") or self.link.channel_ma)
        firmware_limit_ma = properties.get("current_limit_ma", math.inf) * scale
        self.current_limit_ma = min(self.link.current_limit_ma, firmware_limit_ma)
        firmware = "fpmscope firmware" if self._reports_status else "Illuminate"
        self.description = f"{firmware} {version[:20]} on {self._line.name}"
        led_count = int(properties["led_count"])
        if self.layout.positions_mm is None:
            self._reported_positions_mm = self._read_positions(led_count)
            self.layout = self.layout  # the setter applies the positions
        if led_count != len(self.layout.leds):
            has_table = self.layout.positions_mm is not None
            keys = "or remove `positions_mm`" if has_table else "`rows` and `columns`"
            raise DeviceError(
                f"The board on {self._line.name} has {led_count} LEDs, but the rig describes "
                f"{self.layout.format_size()}. Correct {keys} under [board], or the LED count "
                "in the firmware.",
                ErrorCode.INVALID_RIG,
            )

    def _read_positions(self, count: int) -> PositionTable | None:
        """Each LED's (x, y, z) in mm, or None if the firmware has no `pledpos` command."""
        positions: dict[int, Position] = {}
        rejection_count = 0  # a corrupted command is also rejected, but not on every attempt
        while (start := len(positions)) < count:
            command = f"pledpos.{start}.{min(start + POSITION_BATCH_SIZE, count)}"
            try:
                reply = self._execute_command(command)
                positions |= POSITION_REPLY.validate_json(reply)["led_position_list_cartesian"]
            except _RejectedCommandError:
                if positions:
                    raise
                self._synchronise_protocol()
                if (rejection_count := rejection_count + 1) == MAX_ATTEMPTS:
                    return None
                continue
            except (ValidationError, KeyError) as error:
                raise _UnexpectedReplyError(f"Invalid positions: {reply[:80]!r}.") from error
            if len(positions) == start or positions.keys() != set(range(len(positions))):
                raise _UnexpectedReplyError(f"Its reply to {command!r} omits LED numbers.")
        return tuple(positions[number] for number in range(count)) or None

    def _send_pattern(self, pattern: LedPattern) -> None:
        self._send_colour(pattern)
        sent_count = 0
        indices = " ".join(str(self.layout.get_chain_index(led)) for led in pattern.leds)
        lines = textwrap.wrap(indices, MAX_LINE_LENGTH - len("l.\n"))
        for index, arguments in enumerate(map(str.split, lines)):
            if index == 1:
                self._execute_command("ac.0", "AC.0")
            sent_count += len(arguments)
            status = self._format_status(pattern, sent_count)
            self._execute_command(f"l.{'.'.join(arguments)}", status)
        if len(lines) > 1:
            self._execute_command("ac.1", "AC.1")

    def _send_colour(self, pattern: LedPattern) -> None:
        colour_name = self._get_colour_name(pattern.colour)
        if self._colour_state == (colour_name, pattern.level):
            return
        self._colour_state = None
        if self._single_colour:
            self._require_fixed_colour(pattern.colour)
        else:
            levels = (str(MAX_LEVEL * on) for on in self._get_channel_mask(pattern.colour))
            self._execute_command(f"sc.{colour_name}", f"CO.{'.'.join(levels)}")
        self._execute_command(f"sb.{pattern.level}", f"SB.{pattern.level}")
        self._colour_state = colour_name, pattern.level

    def _format_status(self, pattern: LedPattern | None, count: int | None = None) -> str:
        """The reference firmware's expected status with the first `count` LEDs of `pattern` on."""
        if not self._reports_status:
            return ""
        if pattern is None:
            return "LIT.0.0.0.0.0"
        indices = [self.layout.get_chain_index(led) for led in pattern.leds[:count]]
        levels = ".".join(str(pattern.level * on) for on in self._get_channel_mask(pattern.colour))
        return f"LIT.{len(indices)}.{sum(indices) % 65536}.{levels}"

    def _send_with_retries(self, commands: Callable[[], object]) -> None:
        """Repeat the idempotent `commands` until the board has acknowledged them all."""
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                if not self._synchronised:
                    self._synchronise_protocol()
                self._synchronised = False  # stays False if Ctrl-C interrupts a pattern
                commands()
                self._synchronised = True
                return
            except _UnexpectedReplyError as error:
                if attempt == MAX_ATTEMPTS:
                    raise DeviceError(
                        f"The LED board on {self._line.name} failed {MAX_ATTEMPTS} times. {error} "
                        "Check its cable, its power supply and its firmware."
                    ) from error

    def _execute_without_retry(self, command: str, expected: str = "") -> None:
        if not self._synchronised:
            self._line.drain_input()  # raises if the cause is an unplugged cable
            raise _UnexpectedReplyError("An earlier command got no reply.")
        self._execute_command(command, expected)

    def _synchronise_protocol(self) -> None:
        """Discard late replies and banners, and reset the board's settings."""
        self._colour_state = None
        self._retry_request(self._check_echo, END_MARKER)
        self._execute_command("ac.1", "AC.1")

    def _check_echo(self) -> bool:
        self._line.drain_input()
        self._line.send(b"machine\n")
        if self._read_reply() is None:
            return False
        level = next(self._echo_values)  # the brightness takes effect only at the next draw
        self._line.send(f"sb.{level}\n".encode())
        replies = itertools.islice(iter(self._read_reply, None), MAX_ATTEMPTS + 2)
        return any(f"SB.{level}" in reply.split() for reply in replies)

    def _execute_command(self, command: str, expected: str = "") -> str:
        """Send `command`, and return its reply, which must contain the token `expected`."""
        was_synchronised, self._synchronised = self._synchronised, False
        if unsolicited := self._line.drain_input().strip():
            raise _UnexpectedReplyError(f"It may have restarted: it sent {unsolicited[:80]!r}.")
        self._line.send(f"{command}\n".encode())
        if (reply := self._read_reply()) is None:
            raise _UnexpectedReplyError(f"It did not answer {command!r}.")
        if ERROR_REPLY.search(reply):
            raise _RejectedCommandError(f"It rejected {command!r}: {reply[:200]!r}.")
        if BANNER.search(reply) or (expected and expected not in reply.split()):
            raise _UnexpectedReplyError(f"It answered {command!r} with {reply[:80]!r}.")
        self._synchronised = was_synchronised
        return reply

    def _read_reply(self) -> str | None:
        reply = self._line.receive(REPLY_END, self.link.reply_timeout_s)
        return reply.decode("ascii", "replace").replace(END_MARKER, "").strip() if reply else None
