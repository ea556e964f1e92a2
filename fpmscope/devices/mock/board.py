"""An LED board behind an in-process serial port, with fault injection."""

import errno
import itertools
import threading
from collections import deque
from functools import partialmethod
from typing import Literal
from weakref import WeakValueDictionary

import serial

from fpmscope.devices.mock.firmware import ChannelLevels, FirmwareEmulator

Fault = Literal["lose command", "damage command", "lose reply", "garble reply", "delay reply"]

BOARDS: WeakValueDictionary[str, "EmulatedBoard"] = WeakValueDictionary()  # by URL

serial.protocol_handler_packages.append(__name__.rpartition(".")[0])  # for protocol_emulated.py
_board_ids = itertools.count(1)


class EmulatedBoard:
    """Use `url` as a rig's `link.port`. It is valid for the lifetime of this object.

    Each fault applies to the next `count` commands. Faults are queued in the order of the calls.
    """

    def __init__(self, led_count: int = 400, firmware: FirmwareEmulator | None = None) -> None:
        self.firmware = firmware or FirmwareEmulator(led_count)
        self.url = f"emulated://board-{next(_board_ids)}"
        self.plugged_in = True
        self._host: object | None = None
        self._output_buffer = bytearray()
        self._delayed_reply = b""
        self._faults: deque[Fault] = deque()
        self._condition = threading.Condition()
        BOARDS[self.url] = self

    @property
    def lit(self) -> dict[int, ChannelLevels]:
        """The channel levels of each lit LED, in wire order, by chain index."""
        with self._condition:
            return self.firmware.lit

    def _queue_faults(self, fault: Fault, count: int = 1) -> None:
        self._faults.extend([fault] * count)

    lose_commands = partialmethod(_queue_faults, "lose command")
    damage_commands = partialmethod(_queue_faults, "damage command")  # `l.123` arrives as `l.12`
    lose_replies = partialmethod(_queue_faults, "lose reply")
    garble_replies = partialmethod(_queue_faults, "garble reply")
    delay_replies = partialmethod(_queue_faults, "delay reply")  # until the host's next command

    def reboot(self) -> None:
        """Restart as after a brown-out: LEDs off, default settings, and a banner."""
        with self._condition:
            self._delayed_reply = b""
            self._output_buffer += self.firmware.restart_controller()
            self._condition.notify_all()

    def unplug(self) -> None:
        """Disconnect USB data and power. An open port fails permanently."""
        with self._condition:
            self.plugged_in, self._host = False, None
            self.reboot()

    def plug_in(self) -> None:
        with self._condition:
            self.plugged_in = True
            self._faults.clear()

    def connect(self, host: object) -> None:
        """Opening the port restarts the board, as it does an Arduino."""
        with self._condition:
            if not self.plugged_in:
                raise serial.SerialException(errno.ENOENT, f"no such device: {self.url}")
            if self._host is not None:
                raise serial.SerialException(errno.EBUSY, f"{self.url} is in use")
            self._host = host
            self._output_buffer.clear()
            self.reboot()

    def disconnect(self, host: object) -> None:
        with self._condition:
            if self._host is host:
                self._host = None

    def write(self, host: object, data: bytes) -> None:
        with self._condition:
            self._require_connection(host)
            fault = self._faults.popleft() if self._faults else None
            if fault == "damage command":
                data = data[:-2] + data[-1:]
            reply = b"" if fault == "lose command" else self.firmware.receive(data)
            if fault == "garble reply":
                reply = bytes(byte | 0x80 for byte in reply)
            self._output_buffer += self._delayed_reply
            self._delayed_reply = reply if fault == "delay reply" else b""
            if fault not in ("lose reply", "delay reply"):
                self._output_buffer += reply
            self._condition.notify_all()

    def count_pending_bytes(self, host: object) -> int:
        self._require_connection(host)
        return len(self._output_buffer)

    def read(self, host: object, size: int, timeout_s: float | None) -> bytes:
        with self._condition:
            self._condition.wait_for(lambda: self.count_pending_bytes(host) >= size, timeout_s)
            data = bytes(self._output_buffer[:size])
            del self._output_buffer[:size]
            return data

    def _require_connection(self, host: object) -> None:
        if self._host is not host:
            raise serial.SerialException(errno.EIO, "the device was disconnected")
