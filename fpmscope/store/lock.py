"""Exclusive file locks. The operating system releases one when its process exits or is killed."""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from fpmscope.errors import ErrorCode, StoreError
from fpmscope.files import translate_write_errors


def acquire_lock(file: Path, store: Path, timeout_s: float = 0) -> BaseFileLock:
    """Return the lock, already held. Any thread may release it."""
    lock = FileLock(file, thread_local=False)
    with translate_write_errors(store):
        try:
            lock.acquire(timeout=timeout_s)
        except Timeout as error:
            message = f"{store} is being written by another job. Wait for it to finish, or stop it."
            raise StoreError(message, ErrorCode.STORE_LOCKED, path=store) from error
    return lock
