"""The locking and lifetime that all devices have in common."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from fpmscope.devices.errors import Disconnected


class Device(ABC):
    """A context manager that serialises calls from several threads."""

    def __init__(self, name: str) -> None:
        self.closed = False
        self._device_name, self._lock = name, threading.RLock()

    def close(self) -> None:
        """Release the device. Idempotent, and raises no device error."""
        with self._lock:
            if not self.closed:
                self.closed = True
                self._close_device()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _lock_device(self) -> Iterator[None]:
        with self._lock:
            if self.closed:  # a call into a closed GenTL producer crashes the process
                raise Disconnected(f"{self._device_name} is closed. Connect to it again.")
            yield

    @abstractmethod
    def _close_device(self) -> None: ...
