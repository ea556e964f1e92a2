"""Find the frames among the given files, directories and glob patterns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers import arrays, file_names, images, raw
from fpmscope.formats.readers.frame_order import parse_led_coordinates, sort_frame_files
from fpmscope.formats.readers.source import Frame, FrameSource, NoFramesError, SourceMetadata
from fpmscope.store.metadata import detect_store_kind


class FileReader(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    open_file: Callable[[Path, int], list[FrameSource]]  # given the path and the LED count
    is_stack: Callable[[Path], bool] = Path.is_file  # if false, it is one frame of an image series
    read_frame: Callable[[Path], Frame] = images.read_image  # of such a file


# To add a format, write a module with its `open_file`, and add a row.
READERS = (
    FileReader("TIFF, PNG, BMP", images.SUFFIXES, images.open_tiff, images.is_stack),
    FileReader("MAT, NumPy, HDF5", arrays.SUFFIXES, arrays.open_array_file),
)


Readers = dict[str, FileReader]  # by suffix


def find_sources(
    inputs: Sequence[str | Path], led_count: int, raw_format: raw.RawFormat | None = None
) -> list[FrameSource]:
    """`led_count` distinguishes the frames from unrelated files next to them."""
    readers = {suffix: reader for reader in READERS for suffix in reader.suffixes}
    if raw_format:
        functions = raw_format.open_stack, raw_format.is_stack, raw_format.read_frame
        readers = dict.fromkeys(raw.SUFFIXES, FileReader("raw", raw.SUFFIXES, *functions))
    matches = {pattern: file_names.expand_pattern(pattern) for pattern in inputs}
    if missing := next((pattern for pattern in matches if not matches[pattern]), None):
        raise DataError(f"{missing} does not exist.", ErrorCode.FILE_NOT_FOUND, path=missing)
    paths = list(dict.fromkeys(path for group in matches.values() for path in group))
    sources = _find_in_files(paths, led_count, readers, is_explicit=True)
    for directory in filter(Path.is_dir, paths):
        sources += _find_in_directory(directory, led_count, readers)
    if not sources:
        names = ", ".join(reader.name for reader in READERS)
        raise NoFramesError(
            f"There are no frames in {_format_items(inputs)}. Use {names} files, or headerless "
            f"{', '.join(raw.SUFFIXES)} files with raw_shape and raw_dtype.",
            parameters=("raw_shape", "raw_dtype"),
        )
    return sources


def _find_in_directory(directory: Path, led_count: int, readers: Readers) -> list[FrameSource]:
    """Its own frames, or else those of its subdirectories, such as red, green and blue."""
    if kind := detect_store_kind(directory):
        raise NoFramesError(f"{directory} is already an fpmscope {kind}, and needs no import.")
    paths = _list_directory(directory)
    subdirectories = [path for path in paths if path.is_dir() and not detect_store_kind(path)]
    sources: list[FrameSource] = []
    try:
        sources = _find_in_files(paths, led_count, readers)
    except NoFramesError:
        if not subdirectories:
            raise
    if any(source.frame_count > 1 for source in sources):
        return sources
    nested_sources: list[FrameSource] = []
    for path in subdirectories:
        with suppress(NoFramesError):
            nested_sources += _find_in_files(_list_directory(path), led_count, readers)
    return _filter_sources(nested_sources, led_count) or sources


def _list_directory(directory: Path) -> list[Path]:
    return file_names.sort_paths([path for path in directory.iterdir() if path.name[0] != "."])


def _find_in_files(
    paths: list[Path], led_count: int, readers: Readers, is_explicit: bool = False
) -> list[FrameSource]:
    """With `is_explicit`, the user named each stack, so none is ignored as unrelated."""
    paths = [path for path in paths if path.suffix.lower() in readers and path.is_file()]
    stacks: list[FrameSource] = []
    image_groups, failures = [], []
    for group in file_names.group_series(paths):
        reader = readers[group[0].suffix.lower()]
        try:
            if reader.is_stack(group[0]):
                stacks += [source for path in group for source in reader.open_file(path, led_count)]
            else:
                image_groups.append(group)
        except DataError as error:
            failures.append((group, error))

    sequences = _select_sequences(image_groups, led_count)
    if all(stack.frame_count <= max(map(len, sequences), default=0) for stack in stacks):
        sources = [_open_sequence(files, readers[files[0].suffix.lower()]) for files in sequences]
        used_paths = {path for sequence in sequences for path in sequence}
    else:
        stacks.sort(key=lambda stack: paths.index(stack.path))
        sources = stacks if is_explicit else _filter_sources(stacks, led_count)
        used_paths = {source.path for source in sources}

    suffixes = {source.path.suffix.lower() for source in sources}
    frame_count = sum(source.frame_count for source in sources)
    for group, failure in failures:
        is_frame_file = len(group) > 1 or group[0].suffix.lower() in suffixes
        if frame_count < 2 or (is_frame_file and not isinstance(failure, NoFramesError)):
            raise failure
    if ignored_names := [path.name for path in paths if path not in used_paths]:
        note = f"Ignored, as not part of the frames: {_format_items(ignored_names)}."
        sources = [replace(source, notes=(*source.notes, note)) for source in sources]
    return sources


def _select_sequences(groups: list[list[Path]], led_count: int) -> list[list[Path]]:
    """`groups` are series of single-image files, longest first. Returns those that are frames."""
    if any(len(group) % led_count == 0 for group in groups):
        return [group for group in groups if _is_plausible_count(len(group), led_count)]
    # Names may differ in words too, as 008_bright and 009_dark do.
    for min_length in (2, 1):
        merged = [path for group in groups if len(group) >= min_length for path in group]
        counter = sort_frame_files(merged).counter if merged else []
        is_consecutive = counter and min_length == 2 and counter[-1] - counter[0] < len(counter)
        if is_consecutive or len(counter) == led_count:
            return [merged]
    return [group for group in groups if len(group) == len(groups[0]) > 1] or groups[:1]


def _filter_sources(sources: list[FrameSource], led_count: int) -> list[FrameSource]:
    if not any(source.frame_count % led_count == 0 for source in sources):
        return sources  # the parts of one stack, or else a wrong count that must be reported
    return [source for source in sources if _is_plausible_count(source.frame_count, led_count)]


def _is_plausible_count(count: int, led_count: int) -> bool:
    """A stack that lacks only some of its frames is an error to report, not an unrelated file."""
    return count % led_count == 0 or 2 * count > led_count


def _open_sequence(paths: list[Path], reader: FileReader) -> FrameSource:
    label = f"{paths[0].absolute().parent.name} {paths[0].stem}"
    paths, sort_key, counter = sort_frame_files(paths)
    notes = [f"The files are sorted by {sort_key}: {paths[0].name} to {paths[-1].name}."]
    if counter and (missing := sorted(set(range(counter[0], counter[-1])) - set(counter))):
        notes.append(f"The file numbers skip {_format_items(missing)}.")
    source = images.open_image_files(paths, label, reader.read_frame)
    metadata = SourceMetadata(led_coordinates=parse_led_coordinates(paths))
    return replace(source, notes=tuple(notes), metadata=metadata)


def _format_items(items: Sequence[object], max_count: int = 5) -> str:
    more = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return ", ".join(map(str, items[:max_count])) + more
