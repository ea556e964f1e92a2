"""Any exception as an FpmError, which has a code and can be shown without a traceback."""

import traceback

from fpmscope.errors import ErrorCode, FpmError


def convert_error(error: Exception) -> FpmError:
    if isinstance(error, FpmError):
        return error
    if isinstance(error, MemoryError):
        message = "Out of memory. Close other programs, or use a smaller region."
        return FpmError(message, ErrorCode.OUT_OF_MEMORY)
    prefix = "" if isinstance(error, OSError) else f"{type(error).__name__}: "
    converted = FpmError(f"{prefix}{error}")
    converted.add_note("".join(traceback.format_exception(error)))
    return converted
