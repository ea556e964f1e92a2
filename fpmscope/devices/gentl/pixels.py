"""Decode the bytes of a GenTL buffer to an array of counts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpmscope.devices.camera import PIXEL_FORMATS
from fpmscope.devices.errors import FrameLost, UnsupportedError
from fpmscope.devices.gentl.library import pfnc


def unpack_pixels(
    data: memoryview, pixel_format: str, shape: tuple[int, int], row_padding: int = 0
) -> NDArray[Any]:
    """Return a copy, since the buffer is reused. harvesters would not remove `row_padding`."""
    if pixel_format not in PIXEL_FORMATS:
        raise UnsupportedError(f"The camera delivers {pixel_format}, but FPM requires monochrome.")
    height, width = shape
    bits = pfnc.dict_by_names[pixel_format] >> 16 & 0xFF  # a format's code holds its pixel size
    packed = np.frombuffer(data, np.uint8)
    if len(packed) * 8 < height * (width * bits + 8 * row_padding):
        raise FrameLost("The camera delivered only part of a frame. Check its USB cable and port.")
    if row_padding:
        stride = width * bits // 8 + row_padding
        packed = packed[: height * stride].reshape(height, stride)[:, :-row_padding].ravel()
    size = -(-height * width // 4) * 4 * bits // 8  # whole groups of four pixels
    packed = packed[:size] if len(packed) >= size else np.pad(packed, (0, size - len(packed)))
    counts = pfnc.Dictionary.get_proxy(pixel_format).expand(packed)[: height * width]
    return np.array(counts).reshape(shape)
