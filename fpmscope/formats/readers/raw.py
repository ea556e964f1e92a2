"""Headerless frames, whose size and data type the user states."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from fpmscope.data.limits import check_frame_shape
from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers.source import Frame, FrameSource, translate_decode_errors

SUFFIXES = (".raw", ".bin", ".dat")
DTYPES = {
    "uint8": "u1",
    "uint16": "<u2",
    "uint16be": ">u2",
    "int16": "<i2",
    "uint32": "<u4",
    "float32": "<f4",
    "float32be": ">f4",
    "float64": "<f8",
}


def parse_size(text: str, parameter: str, example: str) -> tuple[int, int]:
    """The two positive integers of "AxB"."""
    if not (match := re.fullmatch(r"\s*([1-9]\d{0,8})\s*[xX×]\s*([1-9]\d{0,8})\s*", text)):
        message = f"{parameter} must be {example}, not {text!r}."
        raise DataError(message, ErrorCode.INVALID_PARAMETER, parameter=parameter)
    return int(match[1]), int(match[2])


@dataclass(frozen=True)
class RawFormat:
    """Frames stored row by row, without padding."""

    height: int
    width: int
    dtype: np.dtype[Any]

    @classmethod
    def parse_arguments(cls, raw_shape: str | None, raw_dtype: str | None) -> Self | None:
        if raw_shape is None and raw_dtype is None:
            return None
        width, height = parse_size(raw_shape or "", "raw_shape", "WIDTHxHEIGHT, such as 640x480")
        check_frame_shape(height, width, "raw_shape")
        if (code := DTYPES.get(str(raw_dtype).lower())) is None:
            message = f"raw_dtype must be one of {', '.join(DTYPES)}, not {raw_dtype!r}."
            raise DataError(message, ErrorCode.INVALID_PARAMETER, parameter="raw_dtype")
        return cls(height, width, np.dtype(code))

    def count_frames(self, path: Path) -> int:
        frame_bytes, size = self.height * self.width * self.dtype.itemsize, path.stat().st_size
        if size % frame_bytes or not size:
            raise DataError(
                f"{path} has {size} bytes, which is not a multiple of the {frame_bytes} bytes of "
                f"a {self.width} x {self.height} {self.dtype.name} frame. Check raw_shape and "
                "raw_dtype; headers and packed pixels are not supported.",
                parameters=("raw_shape", "raw_dtype"),
            )
        return size // frame_bytes

    def is_stack(self, path: Path) -> bool:
        return self.count_frames(path) > 1

    def open_stack(self, path: Path, led_count: int) -> list[FrameSource]:
        shape = self.count_frames(path), self.height, self.width

        def iter_frames() -> Iterator[Frame]:
            with translate_decode_errors(path), path.open("rb") as file:
                for _ in range(shape[0]):
                    yield np.fromfile(file, self.dtype, self.height * self.width).reshape(shape[1:])

        return [FrameSource(path, path.stem, shape, self.dtype, iter_frames)]

    def read_frame(self, path: Path) -> Frame:
        if (count := self.count_frames(path)) > 1:
            raise DataError(f"{path} has {count} frames, but the other files have one each.")
        return next(self.open_stack(path, 1)[0].iter_frames())
