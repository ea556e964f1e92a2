"""pyserial's handler for emulated:// URLs. It needs no pseudo-terminal, which Windows lacks."""

import errno
from collections.abc import Buffer

from serial import SerialBase, SerialException

from fpmscope.devices.mock.board import BOARDS


class Serial(SerialBase):
    def open(self) -> None:
        if (board := BOARDS.get(self.port or "")) is None:
            raise SerialException(errno.ENOENT, f"no such device: {self.port}")
        board.connect(self)
        self._board = board
        self.is_open = True

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._board.disconnect(self)

    @property
    def in_waiting(self) -> int:
        return self._board.count_pending_bytes(self)

    def read(self, size: int = 1, /) -> bytes:
        return self._board.read(self, size, self.timeout)

    def write(self, data: Buffer, /) -> int:
        self._board.write(self, bytes(data))
        return memoryview(data).nbytes

    def _reconfigure_port(self) -> None:
        """pyserial calls this when a setting changes. No setting affects an emulated port."""
