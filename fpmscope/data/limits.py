"""Input size limits. A larger value is far more likely to come from a damaged header."""

from fpmscope.errors import DataError, ErrorCode

MIN_SIDE_PX = 16
MAX_SIDE_PX = 32_768
MAX_FRAME_PX = 2**28
MAX_FRAMES = 16_384  # of one colour at one time point: a board of 128 x 128
MAX_TIME_POINTS = 100_000
MAX_POSITIONS = 100_000
MAX_TIME_LAPSE_FRAMES = 1_000_000  # in one imported file
MAX_RESULT_SIDE_PX = 2**20  # a stitched slide of 100 mm at 0.1 um per pixel
MAX_METADATA_BYTES = 64_000_000
MAX_UNPACKED_BYTES = 8_000_000_000  # of a file that cannot be read in parts
MAX_TABLE_BYTES = 10_000_000
MAX_TABLE_ROWS = 100_000


def check_stack_shape(shape: tuple[int, ...], source: object) -> None:
    """Require a (frames, height, width) within the limits."""
    if len(shape) != 3:
        raise DataError(f"{source} has the shape {shape}, and should be (frames, height, width).")
    count, height, width = shape
    if not 1 <= count <= MAX_FRAMES:
        message = f"{source} has {count} frames; a colour can have 1 to {MAX_FRAMES}."
        raise DataError(message, ErrorCode.LIMIT_EXCEEDED)
    check_frame_shape(height, width, source)


def check_frame_shape(height: int, width: int, source: object) -> None:
    short_px, long_px = sorted((height, width))
    if short_px < MIN_SIDE_PX or long_px > MAX_SIDE_PX or height * width > MAX_FRAME_PX:
        raise DataError(
            f"{source} has frames of {width} x {height} pixels; the limit is {MIN_SIDE_PX} to "
            f"{MAX_SIDE_PX} per side, and {MAX_FRAME_PX // 10**6} megapixels.",
            ErrorCode.LIMIT_EXCEEDED,
        )
