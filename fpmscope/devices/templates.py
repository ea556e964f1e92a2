"""The driver for custom protocols, which the rig file defines as command templates."""

import itertools
import re
import time
from collections.abc import Mapping

from fpmscope.devices.board import MAX_LEVEL, LedPattern
from fpmscope.devices.errors import Disconnected, LightLost, UnsupportedError
from fpmscope.devices.serial_board import SerialBoard
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig import Board, Led
from fpmscope.rig.link import PLACEHOLDER, CommandTemplates, LinkSettings

TemplateValues = Mapping[str, int | str]
BITS_PER_BYTE = 10  # with the start and stop bits
OPENUC2_TASK = "/ledarr_act"


def render_template(template: str, values: TemplateValues, encoding: str) -> bytes:
    """The bytes of one command or reply."""

    def replace_placeholder(match: re.Match[str]) -> str:
        name, offset, spec = match.groups("")
        value = values[name]
        if isinstance(value, str):
            return value
        value += int(offset or 0)
        if encoding == "text":
            return format(value, spec)
        size = 2 if spec.startswith("u16") else 1
        if value >= 256**size:
            raise DeviceError(
                f"{match[0]} in [link.templates] is {value}, which does not fit. "
                f"Use {{{name}:u16be}} or {{{name}:u16le}} for two bytes.",
                ErrorCode.INVALID_RIG,
            )
        return f" {value.to_bytes(size, 'little' if spec == 'u16le' else 'big').hex()} "

    filled = PLACEHOLDER.sub(replace_placeholder, template)
    return filled.encode() if encoding == "text" else bytes.fromhex(filled)


class TemplateBoard(SerialBoard):
    def __init__(self, layout: Board, link: LinkSettings, templates: CommandTemplates) -> None:
        super().__init__(layout, link)
        self._templates, self.supports_patterns = templates, not templates.led_replaces
        self._fields = {match[1] for match in PLACEHOLDER.finditer(templates.led)}
        self._sequence_numbers = itertools.cycle(range(100, 256))  # one byte, and three digits
        self._shutoff_message = templates.shutoff or "AUTO-OFF" * (OPENUC2_TASK in templates.led)
        self._shutoff_received = False
        self.description = f"command templates on {self._line.name}"
        self._initialise_board()

    def _run_handshake(self) -> None:
        # Opening the port may restart the board, and only a reply confirms that it is ready.
        time.sleep(self.link.startup_s / (2 if self._templates.reply else 1))

    def _draw_pattern(self, pattern: LedPattern) -> None:
        if self._fields.isdisjoint({"r", "g", "b", "colour"}):
            self._require_fixed_colour(pattern.colour)
        if self._fields.isdisjoint({"r", "g", "b", "brightness"}) and pattern.level != MAX_LEVEL:
            raise UnsupportedError(
                "This board cannot be dimmed: `led` in [link.templates] has neither {brightness} "
                "nor {r}, {g} and {b}. Use full brightness."
            )
        commands = [(self._templates.led, self._build_values(led, pattern)) for led in pattern.leds]
        self._check_shutoff()
        # `off` is sent even with `led_replaces`, which a firmware update can make untrue.
        self._send_with_retries([(self._templates.off, {}), *commands])
        self._check_shutoff()

    def _send_clear(self) -> None:
        try:
            self._send_with_retries([(self._templates.off, {})])
        except Disconnected:
            self._send_command(self._templates.off, {})  # the board may still receive
            raise

    def _send_pulse(self) -> None:
        if not self._templates.trigger:
            raise UnsupportedError(
                "A hardware trigger needs a `trigger` command in [link.templates]. Add one, or "
                'set `trigger = "software"` under [camera].'
            )
        if not (self._synchronised and self._execute_command(self._templates.trigger, {})):
            self._synchronised = False
            raise LightLost("The LED board did not acknowledge the camera's trigger pulse.")

    def _is_pattern_unchanged(self) -> bool:
        """A custom protocol has no status query, so only the banner indicates a restart."""
        self._synchronised &= not self._has_message(self._drain_input(), self._templates.banner)
        self._check_shutoff()
        return self._synchronised

    def _build_values(self, led: Led, pattern: LedPattern) -> TemplateValues:
        channels = self._get_channel_mask(pattern.colour)
        return {
            "row": led[0],
            "column": led[1],
            "index": self.layout.get_chain_index(led),
            **{name: pattern.level * on for name, on in zip("rgb", channels, strict=True)},
            "colour": self._get_colour_name(pattern.colour),
            "brightness": pattern.level,
        }

    def _send_with_retries(self, commands: list[tuple[str, TemplateValues]]) -> None:
        """Repeat the idempotent `commands` until the board has acknowledged them all."""

        def send_commands() -> bool:
            needs_start = self._templates.start and not self._synchronised
            batch = [(self._templates.start, {}), *commands] if needs_start else commands
            self._synchronised = False  # stays False if Ctrl-C interrupts the batch
            self._synchronised = all(self._execute_command(*command) for command in batch)
            if not self._synchronised:
                time.sleep(self.link.reply_timeout_s)  # so that a late reply is drained
            return self._synchronised

        self._retry_request(send_commands, self._templates.reply)

    def _execute_command(self, template: str, values: TemplateValues) -> bool:
        """Send one command, and return whether it was acknowledged."""
        templates, unsolicited = self._templates, self._drain_input()
        sequence, size = self._send_command(template, values)
        if not templates.reply:
            time.sleep(size * BITS_PER_BYTE / self.link.baud + self.link.settle_ms / 1000)
            return not self._has_message(unsolicited, templates.banner)
        expected = render_template(templates.reply, {"sequence": sequence}, templates.encoding)
        tokens = expected.split() if templates.encoding == "text" else [expected]
        terminator = re.compile(rb"\s*".join(map(re.escape, tokens)))
        reply = self._line.receive(terminator, self.link.reply_timeout_s)
        received = unsolicited + (reply or b"")
        self._shutoff_received |= self._has_message(received, self._shutoff_message)
        return reply is not None and not self._has_message(received, templates.banner)

    def _send_command(self, template: str, values: TemplateValues) -> tuple[int, int]:
        """Return the command's sequence number and its length in bytes."""
        sequence = next(self._sequence_numbers)
        data = render_template(template, {**values, "sequence": sequence}, self._templates.encoding)
        if self._templates.encoding == "text":
            data += self._templates.line_end.encode()
        self._line.send(data)
        return sequence, len(data)

    def _has_message(self, received: bytes, message: str) -> bool:
        return bool(message) and render_template(message, {}, self._templates.encoding) in received

    def _drain_input(self) -> bytes:
        received = self._line.drain_input()
        self._shutoff_received |= self._has_message(received, self._shutoff_message)
        return received

    def _check_shutoff(self) -> None:
        """Latched and not a LightLost, since a retry would override the board's protection."""
        if self._shutoff_received:
            raise DeviceError(
                f"The LED board on {self._line.name} reported a thermal shut-off "
                f"({self._shutoff_message!r}). Let it cool, then reconnect. Use a shorter "
                "exposure, or fewer or dimmer LEDs.",
                ErrorCode.DEVICE_OVERHEATED,
            )
