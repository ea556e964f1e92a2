"""The failures that a user can correct."""

from enum import StrEnum, auto
from typing import Any


class ErrorCode(StrEnum):
    """The kind of failure. Programs, tests and the front ends' hints use it, never the message."""

    UNEXPECTED = auto()
    CANCELLED = auto()
    INVALID_PARAMETER = auto()
    CONFLICTING_PARAMETERS = auto()
    LIMIT_EXCEEDED = auto()
    OUT_OF_MEMORY = auto()
    DEPENDENCY_MISSING = auto()

    FILE_NOT_FOUND = auto()
    FILE_UNREADABLE = auto()
    FILE_DAMAGED = auto()
    WRONG_FILE_TYPE = auto()
    FORMAT_TOO_NEW = auto()
    WRITE_FAILED = auto()
    DISK_FULL = auto()
    INVALID_OUTPUT_PATH = auto()
    OUTPUT_EXISTS = auto()  # and `overwrite` would replace it
    CAPTURE_EXISTS = auto()  # which nothing replaces
    CAPTURE_INCOMPLETE = auto()
    RESULT_INCOMPLETE = auto()
    STORE_LOCKED = auto()

    INVALID_RIG = auto()
    RIG_REQUIRED = auto()
    INVALID_TABLE = auto()
    AMBIGUOUS_INPUT = auto()
    INVALID_FRAMES = auto()
    FRAME_COUNT_MISMATCH = auto()
    FRAME_ORDER_MISMATCH = auto()
    EXPOSURE_MISMATCH = auto()
    BRIGHTNESS_MISMATCH = auto()
    COLOUR_MISMATCH = auto()
    NONLINEAR_FRAMES = auto()

    DEVICE_NOT_FOUND = auto()
    DEVICE_AMBIGUOUS = auto()
    DEVICE_BUSY = auto()
    DEVICE_FAILED = auto()
    DEVICE_UNSUPPORTED = auto()  # the device lacks what was requested
    DEVICE_CHANGED = auto()
    DEVICE_DISCONNECTED = auto()
    DEVICE_OVERHEATED = auto()
    STAGE_REQUIRED = auto()
    STAGE_NOT_CALIBRATED = auto()
    STAGE_NOT_HOMED = auto()
    STAGE_POSITION_LOST = auto()
    STAGE_LIMIT = auto()
    STAGE_TIMEOUT = auto()
    CURRENT_LIMIT = auto()
    FRAME_LOST = auto()
    LIGHT_LOST = auto()
    TRIGGER_LATENCY = auto()
    NO_LIGHT = auto()
    STRAY_LIGHT = auto()
    SATURATED = auto()

    NO_DETAIL = auto()
    POOR_FIT = auto()
    WRONG_SLIDE = auto()
    NOT_VERIFIED = auto()
    COMPUTE_UNAVAILABLE = auto()
    CLUSTER_FAILED = auto()
    WORKER_DIED = auto()
    INVALID_WEIGHTS = auto()
    TRAINING_DIVERGED = auto()
    TRAINING_RUN_EXISTS = auto()
    TRAINING_RUN_MISSING = auto()


class FpmError(Exception):
    """Base of all errors that are shown without a traceback.

    The message names the cause and the remedy in terms of Python parameters and rig keys. The
    command line and the window add their own flag or control for `code`, filled in from `values`.
    """

    code = ErrorCode.UNEXPECTED  # each subclass has its default

    def __init__(self, message: str = "", code: ErrorCode | None = None, **values: Any) -> None:
        super().__init__(message)
        self.code, self.values = code or self.code, values


class ArgumentError(FpmError):
    """A call does not match the function's signature, or an argument is out of range."""

    code = ErrorCode.INVALID_PARAMETER


class RigError(FpmError):
    """A rig file is unreadable, or describes a microscope that cannot work."""

    code = ErrorCode.INVALID_RIG


class DataError(FpmError):
    """Input frames, tables or weights are invalid."""

    code = ErrorCode.INVALID_FRAMES


class StoreError(FpmError):
    """A capture or result cannot be opened or written."""

    code = ErrorCode.FILE_UNREADABLE


class DeviceError(FpmError):
    """A device is missing, unresponsive or rejects a command."""

    code = ErrorCode.DEVICE_FAILED


class ReconstructionError(FpmError):
    """A reconstruction cannot run as requested."""

    code = ErrorCode.POOR_FIT


class CalibrationError(FpmError):
    """A calibration step cannot measure its parameters."""

    code = ErrorCode.POOR_FIT


class Cancelled(FpmError):
    """The user stopped the work."""

    code = ErrorCode.CANCELLED
