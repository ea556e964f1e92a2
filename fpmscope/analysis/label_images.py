"""Label images from another program, such as Cellpose or Fiji."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from natsort import natsorted
from numpy.typing import NDArray
from PIL import Image as Pillow
from scipy import ndimage

from fpmscope.analysis.table import Labels
from fpmscope.errors import DataError, ErrorCode, FpmError

LabelSource = str | Path | np.ndarray
TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = (*TIFF_SUFFIXES, ".png")


class LabelImages:
    """One image of `shape` for each time point, read when it is needed."""

    def __init__(
        self, sources: LabelSource | Sequence[LabelSource], count: int, shape: tuple[int, int]
    ) -> None:
        self._shape = shape
        self._frames: list[tuple[str, Callable[[], NDArray[Any]]]] = []
        for source in [sources] if isinstance(sources, LabelSource) else sources:
            if isinstance(source, np.ndarray):
                for plane in source if source.ndim == 3 else [source]:
                    self._add_frame("labels", plane.shape, partial(np.asarray, plane))
            elif (path := Path(source)).is_dir():
                for file in natsorted(path.glob("[!.]*"), str):
                    if file.suffix.lower() in SUFFIXES:
                        self._add_file(file)
            else:
                self._add_file(path)
        if len(self._frames) != count:
            message = f"labels has {len(self._frames)} images, but there are {count} time points."
            raise DataError(
                f"{message} Give one for each.", ErrorCode.FRAME_COUNT_MISMATCH, parameter="labels"
            )

    def read_labels(self, frame: int) -> Labels:
        """Numbered from 1. A binary mask, as from Fiji's threshold, is split into its regions."""
        name, read_pixels = self._frames[frame]
        pixels = _call_decoder(name, read_pixels)
        values = np.union1d(pixels, [0]) if pixels.dtype.kind in "buif" else np.array([-1])
        if values[0] < 0 or np.any(values % 1 != 0):
            message = f"{name} is not a label image: it must hold 0 and positive whole numbers."
            raise DataError(message, parameter="labels")
        labels = ndimage.label(pixels)[0] if len(values) == 2 else np.searchsorted(values, pixels)
        return np.asarray(labels, np.int32)

    def _add_file(self, path: Path) -> None:
        def add_pages() -> None:
            if path.suffix.lower() in TIFF_SUFFIXES:
                with tifffile.TiffFile(path) as tiff:
                    for index, page in enumerate(tiff.pages):
                        read_page = partial(tifffile.imread, path, key=index)
                        self._add_frame(str(path), page.shape, read_page)
            else:
                with Pillow.open(path, formats=["PNG"]) as image:
                    shape = image.size[::-1] + (3,) * (len(image.getbands()) > 1)
                self._add_frame(str(path), shape, partial(_read_png, path))

        if path.suffix.lower() not in SUFFIXES:
            message = f"{path} is not a TIFF or PNG label image. In Cellpose, save masks as either."
            raise DataError(message, ErrorCode.FILE_UNREADABLE, parameter="labels")
        _call_decoder(str(path), add_pages)

    def _add_frame(self, name: str, shape: tuple[int, ...], read: Callable[[], Any]) -> None:
        if shape != self._shape:
            raise DataError(
                f"{name} has the shape {shape}, but the result has {self._shape}. Segment the "
                "result's exported OME-TIFF at full size, and save the labels as one grey channel.",
                parameter="labels",
            )
        self._frames.append((name, read))


def _read_png(path: Path) -> NDArray[Any]:
    with Pillow.open(path) as image:  # a palette image gives its indices
        return np.asarray(image)


def _call_decoder[T](name: str, decode: Callable[[], T]) -> T:
    try:
        return decode()
    except FpmError:
        raise
    except Exception as error:  # decoders raise arbitrary types for a damaged file
        reason = getattr(error, "strerror", None) or error
        message = f"Cannot read {name}: {reason}. Check the path, and that the file is complete."
        raise DataError(message, ErrorCode.FILE_UNREADABLE, parameter="labels") from error
