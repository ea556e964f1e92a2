"""Unique output paths that are valid on every platform."""

import os
import re
from datetime import datetime
from itertools import count
from pathlib import Path

from fpmscope.files import get_store_name

STORE_SUFFIX = ".ome.zarr"
MAX_NAME_LENGTH = 50  # characters of up to four bytes, in a file name of at most 255


def make_unique_path(directory: Path, name: str, suffix: str = STORE_SUFFIX) -> Path:
    """`name`, or else the first of name-2, name-3 and so on that does not exist."""
    paths = (directory / f"{name}{f'-{n}' if n > 1 else ''}{suffix}" for n in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def make_dated_path(directory: Path, name: str, suffix: str = STORE_SUFFIX) -> Path:
    """The date comes first, which sorts files and rules out names that Windows reserves."""
    safe_name = re.sub(r"[^\w-]+", "-", name)[:MAX_NAME_LENGTH].strip("-") or "sample"
    return make_unique_path(directory, f"{datetime.now():%Y-%m-%d_%H%M}_{safe_name}", suffix)


def make_result_path(capture: Path, fallback: Path) -> Path:
    """Beside the capture, unless that directory is read-only."""
    directory = capture.parent if os.access(capture.parent, os.W_OK) else fallback
    return make_unique_path(directory, f"{get_store_name(capture)}_result")
