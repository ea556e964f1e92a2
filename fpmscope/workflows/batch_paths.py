"""The input and output paths of a batch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from fpmscope.errors import ErrorCode, StoreError
from fpmscope.files import get_store_name
from fpmscope.formats.readers.file_names import expand_pattern, sort_paths
from fpmscope.store.metadata import detect_store_kind


def map_captures_to_results(
    patterns: Sequence[str | Path], output: Path
) -> list[tuple[Path, Path]]:
    captures: dict[Path, Path] = {}
    is_batch = len(patterns) > 1
    for path in (path for p in patterns for path in expand_pattern(p) or [Path(p)]):
        entries = path.iterdir() if path.is_dir() and not detect_store_kind(path) else ()
        stores = [entry for entry in entries if _is_stored_capture(entry)]
        is_batch |= bool(stores)
        captures |= {store.resolve(): store for store in sort_paths(stores) or [path]}
    if not is_batch and len(captures) == 1 and not _is_plain_directory(output):
        return [(path, output) for path in captures.values()]
    if detect_store_kind(output) or output.is_file():
        message = f"{output} already exists. For several captures, output must be a directory."
        raise StoreError(message, ErrorCode.INVALID_OUTPUT_PATH, parameter="output")
    # A pattern also matches the results of an earlier run.
    paths = [path for path in captures if detect_store_kind(path) != "result"] or [*captures]
    names = _iter_result_names(paths, output)
    return [(captures[path], output / name) for path, name in zip(paths, names, strict=True)]


def _is_stored_capture(path: Path) -> bool:
    """Includes a store with a damaged header, which must be reported and not ignored."""
    kind = detect_store_kind(path)
    return not path.name.startswith(".") and (
        kind == "capture" or (not kind and path.suffix == ".zarr")
    )


def _is_plain_directory(path: Path) -> bool:
    return path.is_dir() and not detect_store_kind(path) and path.suffix.lower() != ".zarr"


def _iter_result_names(captures: list[Path], directory: Path) -> Iterator[str]:
    """The capture's name, prefixed with its parent directory's where names collide."""
    name_counts = Counter(get_store_name(path).casefold() for path in captures)
    used_names: Counter[str] = Counter()
    for path in captures:
        name = get_store_name(path)
        if name_counts[name.casefold()] > 1:
            name = f"{path.parent.name}-{name}"
        if path.parent == directory.resolve():
            name += "-result"
        used_names[name.casefold()] += 1
        count = used_names[name.casefold()]
        yield f"{name}-{count}.ome.zarr" if count > 1 else f"{name}.ome.zarr"
