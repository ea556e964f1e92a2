"""The device failures that callers distinguish."""

from fpmscope.errors import DeviceError, ErrorCode


class UnsupportedError(DeviceError):
    """The device lacks a requested feature."""

    code = ErrorCode.DEVICE_UNSUPPORTED


class FrameLost(DeviceError):
    """A frame did not arrive, but the devices respond. Repeat `light` and `grab`."""

    code = ErrorCode.FRAME_LOST


class LightLost(FrameLost):
    """The board restarted or switched off, so the last frame's illumination is unknown."""

    code = ErrorCode.LIGHT_LOST


class StageTimeout(DeviceError):
    """The stage did not reach its target, and was stopped. The move can be repeated."""

    code = ErrorCode.STAGE_TIMEOUT


class Disconnected(DeviceError):
    """A device is unplugged or unresponsive. Close it and reconnect."""

    code = ErrorCode.DEVICE_DISCONNECTED
