"""What every reader returns: a lazy sequence of frames, and the file's metadata."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpmscope.data.limits import MAX_TIME_LAPSE_FRAMES, check_frame_shape
from fpmscope.errors import DataError, ErrorCode, FpmError
from fpmscope.formats.readers.orders import LedOrder

Frame = NDArray[Any]
Pattern = dict[int, float]  # the weight of each lit LED, by its index


class NoFramesError(DataError):
    """A file is valid, but contains no frames."""


class LedCoordinates(NamedTuple):
    """Each frame's LED, as its file name gives it."""

    xy: NDArray[np.float64]  # (N, 2); x is the column
    unit_mm: float | None  # None if the names have no unit


@dataclass(frozen=True)
class SourceMetadata:
    """None where the file does not specify a value."""

    wavelength_um: float | None = None
    order: LedOrder | None = None
    amplitude: bool | None = None
    led_xyz_mm: NDArray[np.float64] | None = None
    shift_mm: tuple[float, float] = (0.0, 0.0)
    rotation_deg: float = 0.0
    camera_pixel_um: float | None = None
    magnification: float | None = None
    na: float | None = None
    patterns: list[Pattern] | None = None  # of `led_xyz_mm`
    exposure_ms: NDArray[np.float64] | None = None  # of every frame of the source
    led_coordinates: LedCoordinates | None = None


@dataclass(frozen=True)
class FrameSource:
    path: Path  # the file or directory, for messages
    label: str  # text from which its colour may be inferred
    shape: tuple[int, ...]  # frames, height, width, and 3 from a colour camera
    dtype: np.dtype[Any]
    iter_frames: Callable[[], Iterator[Frame]]
    metadata: SourceMetadata = SourceMetadata()
    notes: tuple[str, ...] = ()  # the sort key, ignored files and missing frame numbers

    def __post_init__(self) -> None:
        check_frame_shape(self.shape[1], self.shape[2], self.path)
        if not 0 < self.frame_count <= (limit := MAX_TIME_LAPSE_FRAMES):
            message = f"{self.path} has {self.frame_count} frames; the limit is {limit}."
            raise DataError(message, ErrorCode.LIMIT_EXCEEDED, path=self.path)
        if self.dtype.kind not in "uif":
            raise DataError(f"{self.path} has {self.dtype} values; frames must be real numbers.")

    @property
    def frame_count(self) -> int:
        return self.shape[0]


def extract_pixel_subset(image: Frame, side_px: int = 64) -> Frame:
    """A finite float32 copy, of at most about `side_px` pixels a side."""
    step = -(-max(image.shape[:2]) // side_px)
    return np.nan_to_num(image[::step, ::step].astype(np.float32), posinf=0, neginf=0)


@contextmanager
def translate_decode_errors(path: Path) -> Iterator[None]:
    """Decoders raise arbitrary exception types for a damaged file."""
    try:
        yield
    except (FpmError, MemoryError):
        raise
    except Exception as error:
        raise DataError(
            f"Cannot read {path}: {str(error).rstrip('.') or type(error).__name__}. "
            "Check that the file is complete, and that its suffix matches its format.",
            ErrorCode.FILE_UNREADABLE,
            path=path,
        ) from error
