"""Pixel I/O through tensorstore. docs/formats.md compares its speed with zarr-python's."""

import re
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fpmscope.files import retry_permission_error, translate_write_errors
from fpmscope.store.array_format import CHUNK_PX
from fpmscope.store.metadata import check_utf8_path, make_corruption_error, translate_read_errors

if TYPE_CHECKING:
    from tensorstore import TensorStore


def open_array(path: Path, *, durable: bool = False) -> "TensorStore":
    """`durable` flushes each write to disk."""
    import tensorstore  # slow to import, and the window starts without it

    check_utf8_path(path.resolve().parent)
    spec = {
        "driver": "zarr3",
        "kvstore": {"driver": "file", "path": path.resolve().as_posix()},
        "store_data_equal_to_fill_value": True,
        # Writers hold their own lock on the store; files are still replaced atomically.
        "context": {"file_io_sync": durable, "file_io_locking": {"mode": "none"}},
    }
    with translate_read_errors(path.parent, f"{path.name}/zarr.json"):
        return tensorstore.open(spec).result()


def write_pixels(array: "TensorStore", index: Any, pixels: NDArray[Any], store: Path) -> None:
    with translate_write_errors(store):
        _write_shards(array, index, pixels)


@retry_permission_error  # tensorstore renames each file that it writes
def _write_shards(array: "TensorStore", index: Any, pixels: NDArray[Any]) -> None:
    """Raises OSError, where tensorstore reports I/O errors as ValueError."""
    try:
        array[index].write(pixels, can_reference_source_data_indefinitely=True).result()
    except ValueError as error:
        code = re.search(r"os_error_code='(\d+)'", str(error))
        cause = str(error)[: code.start()].rpartition(": ")[2] if code else str(error)
        number = int(code[1]) if code else 0  # an errno, or on Windows a winerror
        raise OSError(number, cause.strip(), None, number) from error


@dataclass(frozen=True)
class StoredPlanes:
    """(n, y, x) planes on disk, indexed as a NumPy array. Thread-safe and picklable."""

    directory: Path
    planes: tuple[int | slice, ...]  # their index along (t, c, z)
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    label: str  # names a plane in errors; {} is its index

    @cached_property
    def _array(self) -> "TensorStore":
        return open_array(self.directory)[self.planes].translate_to[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), astuple(self)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any, /) -> NDArray[Any]:
        import tensorstore

        parts = list(key) if isinstance(key, tuple) else [key]
        axis = next((axis for axis, part in enumerate(parts) if part is Ellipsis), len(parts))
        del parts[axis : axis + 1]
        if len(parts) > 3:
            raise IndexError("Stored planes have three axes.")
        parts[axis:axis] = [slice(None)] * (3 - len(parts))
        view = self._array[tuple(map(_normalise_index, parts, self.shape))]
        # NumPy allocates huge pages, which avoids a page fault every 4 kB.
        pixels = np.empty(view.shape, self.dtype)
        try:
            tensorstore.array(pixels, copy=False, write=True).write(view.translate_to[0]).result()
        except ValueError as error:
            reason = f"{self._locate_damage(parts)} cannot be read or fails its checksum"
            raise make_corruption_error(self.directory.parent, reason) from error
        return pixels

    def _locate_damage(self, parts: list[Any]) -> str:
        """Name the first unreadable chunk of a selection, by reading one pixel of each."""
        planes, tops, lefts = (
            np.unique(np.arange(length)[part] // step * step)
            for part, length, step in zip(parts, self.shape, (1, *CHUNK_PX), strict=True)
        )
        for plane in planes:
            if self._array[plane].oindex[tops, lefts].read().exception():
                for top, left in product(tops, lefts):
                    if self._array[plane, top, left].read().exception():
                        return f"the tile at row {top}, column {left} of {self.label.format(plane)}"
        return f"array {self.directory.name}"


def _normalise_index(index: Any, length: int) -> Any:
    """Tensorstore neither clips slices nor supports negative indices."""
    if not isinstance(index, slice):
        return np.arange(length)[index]
    if not (indices := range(length)[index]):
        return slice(0, 0)
    return slice(indices[0], indices[-1] + (1 if indices.step > 0 else -1), indices.step)
