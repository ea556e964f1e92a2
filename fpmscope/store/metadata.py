"""A store's group attributes: OME-Zarr 0.5 for other programs, and the fpmscope header.

zarr-python writes them. They are read as plain JSON, because importing zarr would slow down `info`.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fpmscope.data.limits import MAX_METADATA_BYTES
from fpmscope.errors import DataError, ErrorCode, StoreError
from fpmscope.files import retry_permission_error
from fpmscope.store.versions import FORMAT_VERSIONS
from fpmscope.store.versions import StoreKind as StoreKind

AXES = ("t", "c", "z", "y", "x")
CHANNEL_COLOURS = {"red": "FF0000", "green": "00FF00", "blue": "0000FF", "grey": "FFFFFF"}


def make_corruption_error(store: Path, reason: str) -> StoreError:
    message = f"{store} is damaged: {reason}. If it is a copy, copy the whole directory again."
    return StoreError(message, ErrorCode.FILE_DAMAGED, path=store)


@contextmanager
def translate_read_errors(store: Path, item: str) -> Iterator[None]:
    """Report missing or invalid content as damage to `item`."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        reason = f"{item} is not valid ({'.'.join(map(str, first['loc']))}: {first['msg']})"
        raise make_corruption_error(store, reason) from error
    except DataError as error:
        raise make_corruption_error(store, str(error).rstrip(".")) from error
    except FileNotFoundError as error:
        raise make_corruption_error(store, f"{item} is missing") from error
    except OSError as error:
        raise StoreError(f"Cannot read {item} of {store}: {error.strerror}.", path=store) from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise make_corruption_error(store, f"{item} cannot be read") from error


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_METADATA_BYTES:
        message = f"{path.name} is larger than {MAX_METADATA_BYTES // 10**6} MB."
        raise DataError(message, ErrorCode.LIMIT_EXCEEDED, path=path)
    return path.read_bytes()


def read_json(path: Path) -> Any:
    return json.loads(read_bytes(path))


def detect_store_kind(path: Path) -> StoreKind | None:
    """None if `path` is not a store."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError, DataError):
        kind = read_json(path / "zarr.json")["attributes"]["fpmscope"]["kind"]
        return next((known for known in FORMAT_VERSIONS if known == kind), None)
    return None


def get_image_directory(store: Path, position: int, position_count: int) -> Path:
    """A store with one position is an OME-Zarr image; a scan has one image per position."""
    return store if position_count == 1 else store / str(position)


def check_index(store: Path, parameter: str, index: int, count: int) -> None:
    if not 0 <= index < count:
        message = f"{store} has no {parameter} index {index}; the range is 0 to {count - 1}."
        raise StoreError(message, ErrorCode.INVALID_PARAMETER, parameter=parameter, path=store)


def make_output_path_error(message: str, path: str | Path) -> StoreError:
    return StoreError(message, ErrorCode.INVALID_OUTPUT_PATH, path=path)


def check_utf8_path(path: str | Path) -> None:
    """Names are stored in metadata, and tensorstore accepts only UTF-8 paths."""
    try:
        str(path).encode()
    except UnicodeEncodeError as error:
        escaped = os.fsencode(path).decode(errors="backslashreplace")
        message = f"The path {escaped} is not valid UTF-8. Choose another name, or rename it."
        raise make_output_path_error(message, escaped) from error


def check_outside_store(path: Path) -> None:
    if any(map(detect_store_kind, path.resolve().parents)):
        message = f"{path} is inside a capture or result. Choose another directory."
        raise make_output_path_error(message, path)


def read_header(store: Path, kind: StoreKind | None = None) -> dict[str, Any]:
    """The `fpmscope` attribute of a store, with its kind and version validated."""
    if not store.exists():
        raise StoreError(f"{store} does not exist.", ErrorCode.FILE_NOT_FOUND, path=store)
    with translate_read_errors(store, "zarr.json"):
        group = read_json(store / "zarr.json") if (store / "zarr.json").is_file() else {}
        header = dict(group.get("attributes", {}).get("fpmscope", {}))
        if not header:
            message = (
                f"{store} is not an fpmscope {kind or 'capture or result'}. Give the .ome.zarr "
                "directory itself; frames from another program must be imported first."
            )
            raise StoreError(message, ErrorCode.WRONG_FILE_TYPE, path=store)
        if kind and header["kind"] != kind:
            message = f"{store} is a {header['kind']}, but a {kind} is required."
            raise StoreError(message, ErrorCode.WRONG_FILE_TYPE, path=store, kind=header["kind"])
        if header["version"] > (max_version := FORMAT_VERSIONS[header["kind"]]):
            message = (
                f"{store} has {header['kind']} format {header['version']}, and this fpmscope "
                f"reads up to {max_version}. Update fpmscope."
            )
            raise StoreError(message, ErrorCode.FORMAT_TOO_NEW, path=store)
    return header


@retry_permission_error
def create_group(path: Path, attributes: dict[str, Any]) -> None:
    import zarr  # slow to import, and only writers need it

    zarr.create_group(path, attributes=attributes)


def build_header_attributes(kind: StoreKind, header: dict[str, Any]) -> dict[str, Any]:
    return {"fpmscope": {"kind": kind, "version": FORMAT_VERSIONS[kind], **header}}


def build_ome_attributes(
    name: str,
    pixel_um: float,
    channels: Sequence[tuple[str, str, float, float]],
    offset_xy_um: tuple[float, float],
    interval_s: float,
    levels: int = 1,
) -> dict[str, Any]:
    """A channel is (label, display colour, black level, white level)."""
    datasets = []
    for level in range(levels):
        size_um = pixel_um * 2**level
        x_um, y_um = (offset_um + (size_um - pixel_um) / 2 for offset_um in offset_xy_um)
        transforms = [
            {"type": "scale", "scale": [interval_s or 1, 1, 1, size_um, size_um]},
            {"type": "translation", "translation": [0, 0, 0, y_um, x_um]},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": transforms})
    axes = [
        {"name": "t", "type": "time", **({"unit": "second"} if interval_s else {})},
        {"name": "c", "type": "channel"},
        {"name": "z", "type": "space"},
        *({"name": axis, "type": "space", "unit": "micrometer"} for axis in "yx"),
    ]
    omero_channels = [
        {
            "label": label,
            "color": CHANNEL_COLOURS[colour],
            "active": colour != "grey",
            "window": {"min": low, "max": high, "start": low, "end": high},
        }
        for label, colour, low, high in channels
    ]
    image = {"name": name, "axes": axes, "datasets": datasets}
    ome = {"version": "0.5", "multiscales": [image], "omero": {"channels": omero_channels}}
    return {"ome": ome}
