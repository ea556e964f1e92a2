"""Cooperative cancellation of long work."""

import threading
import time

from fpmscope.errors import Cancelled


class CancelToken:
    """Set from any thread; the work calls `check` between its steps."""

    def __init__(self) -> None:
        self._event = threading.Event()

    def cancel(self) -> None:
        self._event.set()

    @property
    def cancelled(self) -> bool:
        return self._event.is_set()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled("Cancelled.")

    def sleep(self, seconds: float) -> None:
        """Wait, but raise as soon as the work is cancelled."""
        deadline = time.monotonic() + seconds
        # In short steps, because on Windows a wait is deaf to Ctrl-C.
        while (remaining_s := deadline - time.monotonic()) > 0 and not self._event.wait(
            min(remaining_s, 0.2)
        ):
            pass
        self.check()
