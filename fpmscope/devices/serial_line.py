"""Serial port selection and buffered I/O, with errors converted to DeviceError."""

import errno
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import serial
from serial.tools import list_ports

from fpmscope.devices.errors import Disconnected
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig.link import LinkSettings

POLL_INTERVAL_S = 0.02
MAX_REPLY_BYTES = 65536  # longer input is not a reply

if sys.platform == "win32":
    PORT_ERRORS = (OSError,)
else:
    import termios

    PORT_ERRORS = (OSError, termios.error)  # pyserial raises the latter after a disconnection


class SerialPortInfo(NamedTuple):
    name: str
    description: str
    usb: bool


def list_serial_ports() -> list[SerialPortInfo]:
    """The system's serial ports. None of them is opened."""
    ports = sorted(list_ports.comports())
    return [SerialPortInfo(port.device, port.description, port.vid is not None) for port in ports]


def choose_port(link: LinkSettings) -> str:
    """`link.port`, else the only USB port. Probing several could disturb a laser or a stage."""
    if link.port:
        return link.port
    candidates = [port for port in list_serial_ports() if port.usb]
    if not candidates:
        raise DeviceError(
            "No LED board found: there is no USB serial port. Plug the board in with a data "
            "cable and install its USB driver, or set `port` under [link] in the rig file.",
            ErrorCode.DEVICE_NOT_FOUND,
        )
    if len(candidates) > 1:
        port_list = ", ".join(f"{port.name} ({port.description})" for port in candidates)
        raise DeviceError(
            f"There are several USB serial ports: {port_list}. "
            "Set `port` under [link] in the rig file to the LED board's.",
            ErrorCode.DEVICE_AMBIGUOUS,
        )
    return candidates[0].name


class SerialLine:
    def __init__(self, link: LinkSettings, device: str = "LED board", table: str = "link") -> None:
        self.name, self._device = choose_port(link), device
        self._input_buffer = b""
        try:
            self._port = serial.serial_for_url(
                self.name,
                baudrate=link.baud,
                timeout=POLL_INTERVAL_S,
                write_timeout=max(link.reply_timeout_s, 1),
                exclusive=True,
            )
        except (*PORT_ERRORS, ValueError) as error:
            code, hint = _classify_open_error(error, table)
            message = f"The {device}'s port {self.name} cannot be opened ({error}). {hint}"
            raise DeviceError(message, code, port=self.name) from error

    def send(self, data: bytes) -> None:
        """Use a single write, since some firmware misparses a fragmented line."""
        with self._translate_errors():
            self._port.write(data)

    def receive(self, terminator: re.Pattern[bytes], timeout_s: float) -> bytes | None:
        """The input up to and including `terminator`, or None after `timeout_s`."""
        deadline = time.monotonic() + timeout_s
        with self._translate_errors():
            while not (match := terminator.search(self._input_buffer)):
                pending_count = self._port.in_waiting
                timed_out = not pending_count and time.monotonic() >= deadline
                if timed_out or len(self._input_buffer) > MAX_REPLY_BYTES:
                    return None
                self._input_buffer += self._port.read(pending_count or 1)
        self._input_buffer = match.string[match.end() :]
        return match.string[: match.end()]

    def drain_input(self) -> bytes:
        """Remove and return all pending input."""
        unsolicited, self._input_buffer = self._input_buffer, b""
        with self._translate_errors():
            while len(unsolicited) <= MAX_REPLY_BYTES and (pending_count := self._port.in_waiting):
                unsolicited += self._port.read(pending_count)
        return unsolicited

    def close(self) -> None:
        with suppress(*PORT_ERRORS):
            self._port.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except PORT_ERRORS as error:
            message = (
                f"The {self._device} on {self.name} was disconnected. Check its cable and power."
            )
            raise Disconnected(message) from error


def _classify_open_error(error: Exception, table: str) -> tuple[ErrorCode, str]:
    number = getattr(error, "errno", None)
    if number == errno.EACCES:
        return ErrorCode.DEVICE_FAILED, "Run `sudo usermod -aG dialout $USER`, then log in again."
    # Windows reports a busy port as a PermissionError inside the message.
    if number in (errno.EAGAIN, errno.EBUSY) or "PermissionError" in str(error):
        return ErrorCode.DEVICE_BUSY, "Close the program that is using it, such as the Arduino IDE."
    return ErrorCode.DEVICE_NOT_FOUND, f"Plug it in, and check `port` and `baud` under [{table}]."
