"""Atomic file writes, and store names."""

import errno
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import tenacity

from fpmscope.errors import ErrorCode, StoreError

DRAFT_PREFIX, DRAFT_LOCK = ".fpmscope-draft-", ".lock"

# On Windows, virus scanners and indexers briefly deny access to new files. Retries for about 4 s.
retry_permission_error = tenacity.retry(
    retry=tenacity.retry_if_exception_type(PermissionError),
    wait=tenacity.wait_exponential(multiplier=0.02, max=1),
    stop=tenacity.stop_after_attempt(10),
    reraise=True,
)


@contextmanager
def translate_write_errors(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"Cannot write {target}: {error.strerror or error}. "
            "Check the free disk space and the write permission.",
            ErrorCode.DISK_FULL if error.errno == errno.ENOSPC else ErrorCode.WRITE_FAILED,
            path=target,
        ) from error


@contextmanager
def open_draft(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory in `parent`, and delete those that killed processes left there.

    A draft is in use exactly while its lock is held.
    """
    from filelock import FileLock  # imports asyncio, which would slow `--help`

    for draft in parent.glob(f"{DRAFT_PREFIX}*/"):
        with suppress(OSError):  # includes the timeout
            FileLock(draft / DRAFT_LOCK).acquire(timeout=0).lock.release()
            shutil.rmtree(draft)
    # Not tempfile.mkdtemp: on Windows, files would keep its owner-only permissions.
    draft = parent / f"{DRAFT_PREFIX}{secrets.token_hex(4)}"
    draft.mkdir(parents=True)
    try:
        with FileLock(draft / DRAFT_LOCK, thread_local=False):
            yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def replace_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a draft file, which replaces `path` if the block succeeds."""
    with open_draft(path.parent) as directory:
        temporary_path = directory / path.name
        yield temporary_path
        if path.exists():
            sync_file(temporary_path)
        replace_path(temporary_path, path)


@retry_permission_error
def replace_path(source: Path, target: Path) -> None:
    source.replace(target)


@retry_permission_error
def sync_file(path: Path) -> None:
    """Flush `path` to disk, so that a power failure cannot lose it after its predecessor."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def get_store_name(path: Path) -> str:
    """`smear` for smear.ome.zarr."""
    return re.sub(r"(\.ome)?\.zarr$", "", path.resolve().name, flags=re.IGNORECASE)


def drop_from_page_cache(path: Path) -> None:
    """Let the next file reuse this one's pages: allocating new ones can halve the throughput."""
    if sys.platform == "linux":
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
