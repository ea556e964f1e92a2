"""Files of named arrays: MATLAB's v5 and v7.3, NumPy's, and PtyLab's HDF5."""

import math
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap, read_array_header_1_0, read_array_header_2_0, read_magic
from numpy.typing import NDArray

from fpmscope.data.limits import MAX_FRAMES, MAX_UNPACKED_BYTES, MIN_SIDE_PX
from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers.source import (
    Frame,
    FrameSource,
    NoFramesError,
    SourceMetadata,
    translate_decode_errors,
)

SUFFIXES = (".mat", ".npy", ".npz", ".h5", ".hdf5", ".hdf")
BLOCK_BYTES = 400_000_000  # read at once if each frame is strided across the whole file
BAND_BYTES = 32_000_000
_PATTERN_NAME = re.compile("pattern|mask", re.IGNORECASE)


@dataclass(frozen=True)
class ArrayVariable:
    shape: tuple[int, ...]  # in the axis order of the program that wrote it
    dtype: np.dtype[Any]
    open: Callable[[], Any]  # returns a sliceable array, in the file's axis order
    reversed_axes: bool = False  # MATLAB's and Fortran's order

    def read_values(self, max_count: int = 3 * MAX_FRAMES) -> NDArray[np.float64]:
        """The values of a table or a single number."""
        if math.prod(self.shape) > max_count:
            raise ValueError(f"a variable of the shape {self.shape} should be a small table")
        values = np.asarray(self.open()[()], float)
        return values.T if self.reversed_axes else values


Variables = dict[str, ArrayVariable]


def open_array_file(path: Path, led_count: int) -> list[FrameSource]:
    """`led_count` identifies the variable and the axis that hold the frames."""
    with translate_decode_errors(path):
        variables = list_variables(path)
        name = _find_frames_variable(path, variables, led_count)
        if name == "ptychogram":
            return [_open_ptylab(path, variables)]
        axis = _find_frame_axis(variables[name].shape, led_count, path.suffix.lower() == ".mat")
        source = _make_source(path, variables[name], axis)
        if name != "imlow_HDR":
            return [source]
        # Guoan Zheng's widely used code stores amplitudes, in spiral order.
        x, y, theta = (_read_scalar(variables, key) or 0.0 for key in ("xint", "yint", "theta"))
        metadata = SourceMetadata(_read_scalar(variables, "wlength", 1e6), "spiral", amplitude=True)
        return [replace(source, metadata=replace(metadata, shift_mm=(x, y), rotation_deg=theta))]


def _open_ptylab(path: Path, variables: Variables) -> FrameSource:
    for name in ("encoder", "wavelength", "dxd", "zled", "magnification"):
        if name not in variables:
            raise DataError(f"{path} lacks {name!r}, which a PtyLab file of an FPM capture has.")
    source = _make_source(path, variables["ptychogram"], 0)
    encoder_mm, count = variables["encoder"].read_values() * 1e3, source.frame_count
    if encoder_mm.shape != (count, 2) or not np.isfinite(encoder_mm).all():
        raise DataError(f"{path}: encoder {encoder_mm.shape} must be {count} x 2 finite numbers.")
    height_mm = abs(_read_scalar(variables, "zled", 1e3) or 0.0)
    if not height_mm > 0:
        raise DataError(f"In {path}, zled must be the LEDs' distance from the sample, in metres.")
    metadata = SourceMetadata(
        wavelength_um=_read_scalar(variables, "wavelength", 1e6),
        led_xyz_mm=np.column_stack([encoder_mm[:, ::-1], np.full(count, height_mm)]),
        camera_pixel_um=_read_scalar(variables, "dxd", 1e6),
        magnification=_read_scalar(variables, "magnification"),
        na=_read_scalar(variables, "NA"),
    )
    # Bit flags: transpose (4), then flip the rows (2) and the columns (1).
    orientation = int(_read_scalar(variables, "orientation") or 0)

    def iter_frames() -> Iterator[Frame]:
        for frame in source.iter_frames():
            oriented = frame.T if orientation & 4 else frame
            yield oriented[:: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1]

    shape = (count, *source.shape[:0:-1]) if orientation & 4 else source.shape
    return replace(source, shape=shape, iter_frames=iter_frames, metadata=metadata)


def _read_scalar(variables: Variables, name: str, factor: float = 1.0) -> float | None:
    if name not in variables:
        return None
    return float(f"{variables[name].read_values().item() * factor:.7g}")  # 0.532, not 0.5319999


def _find_frames_variable(path: Path, variables: Variables, led_count: int) -> str:
    shapes = {name: entry.shape for name, entry in variables.items() if len(entry.shape) == 3}
    stacks = [name for name, shape in shapes.items() if sorted(shape)[1] >= MIN_SIDE_PX]
    stacks = [name for name in stacks if variables[name].dtype != bool]
    stacks = [name for name in stacks if not _PATTERN_NAME.search(name)] or stacks
    known = [name for name in stacks if name in ("ptychogram", "imlow_HDR")]
    candidates = known or [name for name in stacks if led_count in shapes[name][::2]] or stacks
    if len(candidates) == 1:
        return candidates[0]
    found = ", ".join([f"{name} {variables[name].shape}" for name in candidates or variables][:8])
    message = f"{path} must contain one 3-D array of frames, but has {found or 'no array'}."
    raise DataError(message, ErrorCode.AMBIGUOUS_INPUT) if candidates else NoFramesError(message)


def _find_frame_axis(shape: tuple[int, ...], led_count: int, is_matlab: bool) -> int:
    """First or last: the one of length `led_count`, or else the one that gives square frames."""

    def score_axis(axis: int) -> tuple[bool, ...]:
        is_square, is_conventional = shape[1] == shape[2 - axis], axis == (2 if is_matlab else 0)
        return shape[axis] == led_count, shape[axis] % led_count == 0, is_square, is_conventional

    return max((0, 2), key=score_axis)


def _make_source(path: Path, variable: ArrayVariable, axis: int) -> FrameSource:
    count, sides = variable.shape[axis], [n for k, n in enumerate(variable.shape) if k != axis]

    def iter_frames() -> Iterator[Frame]:
        with translate_decode_errors(path):
            leading = (axis == 0) != variable.reversed_axes
            for plane in (_iter_first_axis if leading else _iter_last_axis)(variable.open()):
                yield plane.T if variable.reversed_axes else plane

    return FrameSource(path, path.stem, (count, *sides), variable.dtype, iter_frames)


def _iter_first_axis(array: Any) -> Iterator[Frame]:
    depth = (getattr(array, "chunks", None) or (1,))[0]  # or each chunk is decoded repeatedly
    step = min(depth, _count_items_per_block(BLOCK_BYTES, array.shape[1:], array.dtype))
    for start in range(0, array.shape[0], step):
        yield from array[start : start + step]


def _iter_last_axis(array: Any) -> Iterator[Frame]:
    height, width, count = array.shape
    step = _count_items_per_block(BLOCK_BYTES, (height, width), array.dtype)
    rows = _count_items_per_block(BAND_BYTES, (width, count), array.dtype)
    rows = max(rows, (getattr(array, "chunks", None) or (1,))[0])
    for start in range(0, count, step):
        block = np.empty((min(step, count - start), height, width), array.dtype)
        for top in range(0, height, rows):
            band = array[top : top + rows, :, start : start + step]
            for row, values in enumerate(band, start=top):  # a row at a time stays in the cache
                block[:, row] = values.T
        yield from (frame.copy() for frame in block)  # a view would keep the block alive
        del block


def _count_items_per_block(max_bytes: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return max(1, max_bytes // (math.prod(shape) * dtype.itemsize))


def list_variables(path: Path) -> Variables:
    if path.suffix.lower() == ".npy":
        shape, npy = open_memmap(path, "r").shape, _MappedNpyFile(path)
        return {path.stem: ArrayVariable(shape, npy.dtype, lambda: npy, npy.is_fortran)}
    if path.suffix.lower() == ".npz":
        return _list_npz_variables(path)
    import h5py

    if not h5py.is_hdf5(path):
        return _list_matlab_v5_variables(path)
    variables: Variables = {}

    def visit_item(name: str, item: Any) -> None:
        # A dataset without allocated storage was never written, whatever its shape.
        if isinstance(item, h5py.Dataset) and item.shape is not None and item.id.get_storage_size():
            is_matlab = path.suffix.lower() == ".mat" or file.userblock_size == 512
            shape = item.shape[::-1] if is_matlab else item.shape
            variables[name] = ArrayVariable(
                shape, item.dtype, lambda: h5py.File(path)[name], is_matlab
            )

    with h5py.File(path, "r") as file:
        file.visititems(visit_item)
    return variables


def _list_matlab_v5_variables(path: Path) -> Variables:
    from scipy import io, sparse

    def load_variable(name: str) -> Any:
        values = io.loadmat(path, variable_names=[name], spmatrix=False)[name]
        if np.iscomplexobj(values):
            raise DataError(f"{name} in {path} is complex; frames must be real numbers.")
        return (values.toarray() if sparse.issparse(values) else values).T

    dtypes = {"logical": "bool", "sparse": "double"}
    return {
        name: ArrayVariable(
            shape,
            np.dtype(dtypes.get(kind, kind)),
            partial(load_variable, name),
            reversed_axes=True,
        )
        for name, shape, kind in io.whosmat(path)
        if kind.startswith(("double", "single", "int", "uint", *dtypes))
    }


def _list_npz_variables(path: Path) -> Variables:
    def load_variable(name: str, size_bytes: int) -> Any:
        if size_bytes > MAX_UNPACKED_BYTES:
            message = f"{path} decompresses to over {MAX_UNPACKED_BYTES // 10**9} GB. Use .npy."
            raise DataError(message, ErrorCode.LIMIT_EXCEEDED, path=path)
        with np.load(path, allow_pickle=False) as archive:
            return archive[name]

    variables = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                is_v1 = read_magic(file) == (1, 0)
                shape, _, dtype = (read_array_header_1_0 if is_v1 else read_array_header_2_0)(file)
            name, size_bytes = member.removesuffix(".npy"), math.prod(shape) * dtype.itemsize
            variables[name] = ArrayVariable(shape, dtype, partial(load_variable, name, size_bytes))
    return variables


class _MappedNpyFile:
    """Maps the file again for each slice, so that read pages do not stay resident."""

    def __init__(self, path: Path) -> None:
        array = open_memmap(path, "r")
        self._path, self.dtype, self.is_fortran = path, array.dtype, array.flags.fnc
        self.shape = array.shape[::-1] if self.is_fortran else array.shape

    def __getitem__(self, key: Any) -> Any:
        array = open_memmap(self._path, "r")
        return np.array((array.T if self.is_fortran else array)[key])
