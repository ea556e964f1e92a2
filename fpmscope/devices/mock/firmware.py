"""The reference firmware in Python. Both pass the transcripts in firmware_protocol/."""

import json
import time
from collections.abc import Callable

ChannelLevels = tuple[int, int, int]

END_MARKER = "-==-\n"
MAX_LINE_LENGTH = 127
WATCHDOG_MS = 5000
CHANNEL_MA = 20
NAMED_COLOURS: dict[str, tuple[int, ...]] = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "white": (255, 255, 255),
}
COMMAND_NAMES = {"l", "x", "ff", "lit", "sc", "sb", "ac", "tr", "machine", "version", "pprops"}
ARGUMENT_COUNT = "ERROR[2]: Wrong number of arguments."
BAD_ARGUMENT = "ERROR[8]: Invalid argument."
UNKNOWN_COMMAND = "ERROR[16]: Unknown command."


class CommandError(Exception):
    """A rejected command, which changes no state. The message is the error reply."""


class FirmwareEmulator:
    """`receive` takes the host's bytes, and returns the bytes of the replies."""

    def __init__(
        self,
        led_count: int = 400,
        current_limit_ma: int = 1000,
        clock_s: Callable[[], float] = time.monotonic,
    ) -> None:
        self.led_count = led_count
        self.current_limit_ma = current_limit_ma
        self.pulse_count = 0
        self._clock_s = clock_s
        self.restart_controller()

    def restart_controller(self) -> bytes:
        self._partial_line = b""
        self._lit_indices: frozenset[int] = frozenset()
        self._levels: ChannelLevels = (0, 0, 0)
        self._colour = NAMED_COLOURS["green"]
        self._brightness = 255
        self._auto_clear = True
        self._last_line_s = self._clock_s()
        return f"READY fpmscope\n{END_MARKER}".encode()

    @property
    def lit(self) -> dict[int, ChannelLevels]:
        """The three channel levels of each lit LED, by chain index."""
        self._check_watchdog()
        return dict.fromkeys(sorted(self._lit_indices), self._levels)

    def receive(self, data: bytes) -> bytes:
        self._check_watchdog()
        *lines, self._partial_line = (self._partial_line + data).replace(b"\r", b"\n").split(b"\n")
        return "".join(self._handle_line(line.decode("latin-1")) for line in lines if line).encode()

    def _check_watchdog(self) -> None:
        if self._clock_s() - self._last_line_s > WATCHDOG_MS / 1000:
            self._set_leds(frozenset())

    def _handle_line(self, line: str) -> str:
        if len(line) > MAX_LINE_LENGTH:
            return "ERROR[18]: Line too long.\n"
        try:
            text = self._execute_command(*line.split("."))
        except CommandError as error:
            return f"{error}\n"
        self._last_line_s = self._clock_s()
        return f"{text}\n{END_MARKER}" if text else END_MARKER

    def _execute_command(self, command: str, *arguments: str) -> str:
        match command, arguments:
            case "l", (_, *_):
                indices = frozenset(_parse_integer(text, self.led_count - 1) for text in arguments)
                return self._set_leds(indices if self._auto_clear else indices | self._lit_indices)
            case "x", ():
                return self._set_leds(frozenset())
            case "ff", ():
                return self._set_leds(frozenset(range(self.led_count)))
            case "lit", ():
                return self._format_status()
            case "sc", (_,) | (_, _, _):
                self._colour = _parse_colour(arguments)
                return "CO.{}.{}.{}".format(*self._colour)
            case "sb", (level,):
                self._brightness = _parse_integer(level, 255)
                return f"SB.{self._brightness}"
            case "ac", (flag,):
                self._auto_clear = bool(_parse_integer(flag, 1))
                return f"AC.{self._auto_clear:d}"
            case "tr", (output,):
                _parse_integer(output, 0)
                self.pulse_count += 1
                return ""
            case "machine", ():
                return ""
            case "version", ():
                return "1.0"
            case "pprops", ():
                properties = {
                    "fpmscope_protocol": 1,
                    "led_count": self.led_count,
                    "channel_ma": CHANNEL_MA,
                    "current_limit_ma": self.current_limit_ma,
                    "watchdog_ms": WATCHDOG_MS,
                }
                return json.dumps(properties, separators=(",", ":"))
        raise CommandError(ARGUMENT_COUNT if command in COMMAND_NAMES else UNKNOWN_COMMAND)

    def _set_leds(self, indices: frozenset[int]) -> str:
        first, second, third = (channel * self._brightness // 255 for channel in self._colour)
        load = len(indices) * (first + second + third)
        if load * CHANNEL_MA > self.current_limit_ma * 255:
            raise CommandError("ERROR[100]: Over the current limit.")
        self._lit_indices = indices if load else frozenset()
        self._levels = (first, second, third) if load else (0, 0, 0)
        return self._format_status()

    def _format_status(self) -> str:
        indices = self._lit_indices
        return "LIT.{}.{}.{}.{}.{}".format(len(indices), sum(indices) % 65536, *self._levels)


def _parse_integer(text: str, max_value: int) -> int:
    if not (text.isascii() and text.isdigit()):
        raise CommandError(BAD_ARGUMENT)
    if int(text) > max_value:
        raise CommandError("ERROR[10]: Argument out of range.")
    return int(text)


def _parse_colour(arguments: tuple[str, ...]) -> ChannelLevels:
    if len(arguments) == 1:
        channels = NAMED_COLOURS.get(arguments[0], ())
    else:
        channels = tuple(_parse_integer(text, 255) for text in arguments)
    if not any(channels):
        raise CommandError(BAD_ARGUMENT)
    first, second, third = (channel * 255 // max(channels) for channel in channels)
    return first, second, third
