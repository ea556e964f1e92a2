"""Find the capture from which a result was reconstructed."""

from contextlib import suppress
from pathlib import Path

from fpmscope.data.result import Result
from fpmscope.errors import StoreError
from fpmscope.store.metadata import read_header


def find_source_capture(result: Result) -> Path | None:
    """At its recorded path, or beside the result. Another capture of the same name is skipped."""
    if not result.report.capture or result.path is None:
        return None
    name = result.report.capture.replace("\\", "/").rpartition("/")[2]
    for path in (Path(result.report.capture), result.path.parent / name):
        with suppress(StoreError, OSError):
            capture_id = read_header(path, "capture").get("id")
            if result.capture_id in (None, capture_id):
                return path
    return None
