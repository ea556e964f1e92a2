"""The worker job that exports several stores. One that fails does not stop the others."""

from pathlib import Path

from fpmscope.errors import Cancelled, FpmError
from fpmscope.files import get_store_name
from fpmscope.formats.export import export
from fpmscope.store import capture_format, result_format
from fpmscope.store.metadata import detect_store_kind
from fpmscope.viewmodels.output_paths import make_unique_path
from fpmscope.viewmodels.worker import JobContext


def export_stores(
    context: JobContext, sources: list[Path], directory: Path, suffix: str
) -> tuple[list[Path], list[str]]:
    """Returns the files written, and a message for each source that failed."""
    paths, failures = [], []
    for index, source in enumerate(sources):
        progress = context.progress.limit_range(index / len(sources), (index + 1) / len(sources))
        try:
            positions = _list_positions(source)
            for position in positions:
                name = get_store_name(source) + f"_position-{position + 1}" * (positions != [0])
                output = make_unique_path(directory, name, suffix)
                paths += export(
                    source, output, position=position, progress=progress, cancel=context.cancel
                )
        except Cancelled:
            raise
        except FpmError as error:
            failures.append(f"{source.name}: {error}")
    return paths, failures


def _list_positions(store: Path) -> list[int]:
    """The stage positions that have data, or else the first, whose export reports the cause."""
    if detect_store_kind(store) == "result":
        return sorted({position for _, position in result_format.iter_finished_fields(store)}) or [
            0
        ]
    header = capture_format.read_capture_header(store)
    return [
        position
        for position in range(header.position_count)
        if capture_format.read_log(store, header, 0, position).frames
    ] or [0]
