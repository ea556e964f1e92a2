"""The port and the retry policy of the serial LED board drivers."""

import time
from collections.abc import Callable

from fpmscope.devices.board import LedBoard
from fpmscope.devices.errors import Disconnected
from fpmscope.devices.serial_line import SerialLine
from fpmscope.rig import Board
from fpmscope.rig.link import LinkSettings

MAX_ATTEMPTS = 4


class SerialBoard(LedBoard):
    def __init__(self, layout: Board, link: LinkSettings) -> None:
        super().__init__(layout, link)
        self._line = SerialLine(link)
        self._synchronised = False  # whether the next reply belongs to the next command
        self._unresponsive = False  # latched, so that later calls fail without waiting

    def _retry_request(self, request: Callable[[], bool], expected: str) -> None:
        """Repeat `request` until it succeeds, for at least MAX_ATTEMPTS and `link.startup_s`."""
        attempt, deadline = 0, time.monotonic() + self.link.startup_s
        while not self._unresponsive:
            if request():
                return
            attempt += 1
            self._unresponsive = attempt >= MAX_ATTEMPTS and time.monotonic() >= deadline
        raise Disconnected(
            f"The LED board on {self._line.name} does not answer with {expected!r}. Check its "
            "power and its firmware, and `port`, `baud`, `dialect` and `templates` under [link]."
        )

    def _close_port(self) -> None:
        self._line.close()
