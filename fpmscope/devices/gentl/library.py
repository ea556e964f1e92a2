"""harvesters and genicam, imported without their side effects."""

import logging
import warnings

with warnings.catch_warnings():  # the import changes the warning filter of the whole process
    from genicam import genapi, gentl
    from harvesters import core
    from harvesters.util import pfnc

__all__ = ["LOG", "SDK_ERRORS", "core", "genapi", "gentl", "pfnc"]

SDK_ERRORS = (gentl.GenericException, genapi.GenericException)
"""The two classes are unrelated, and neither is an OSError or a TimeoutError."""

LOG = logging.getLogger(__package__)  # harvesters' own logger prints tracebacks
LOG.addHandler(logging.NullHandler())
LOG.setLevel(logging.WARNING)  # `Producer` needs these records, whatever the root logger's level


def format_sdk_error(error: Exception) -> str:
    """The SDK's message without the source location that it appends."""
    return str(error).split(" : ")[0].strip() or type(error).__name__
