"""The base class of real and simulated cameras."""

import math
import re
import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fpmscope import rig
from fpmscope.cancellation import CancelToken
from fpmscope.devices.device import Device
from fpmscope.devices.errors import UnsupportedError
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.region import Region
from fpmscope.rig.validation import validate_arguments

PIXEL_FORMATS = (
    *("Mono12p", "Mono12Packed", "Mono12", "Mono14", "Mono16"),
    *("Mono10p", "Mono10Packed", "Mono10", "Mono8"),
)
"""In order of preference. Mono16 adds no information to Mono12p, and is a third larger."""

Pulse = Callable[[], None]  # makes the LED board pulse the camera's trigger line


def get_white_level(pixel_format: str) -> int:
    """The count from which a pixel is saturated."""
    bits = int(re.findall(r"\d+", pixel_format)[0])
    # 12-bit data in the high bits stops near 4095 * 16, and its low bits need not be zero.
    return 4094 * 16 if bits == 16 else (1 << bits) - 1


class ValueRange(NamedTuple):
    low: float
    high: float
    step: float = 0  # 0: continuous

    def snap_value(self, value: float) -> float:
        """The allowed value that is closest to `value`."""
        if math.isnan(value):
            raise DeviceError("A camera setting must be a number.", ErrorCode.INVALID_PARAMETER)
        value = min(max(value, self.low), self.high)
        if not self.step:
            return value
        max_step_count = math.floor((self.high - self.low) / self.step + 1e-9)
        step_count = min(round((value - self.low) / self.step), max_step_count)
        return min(self.low + step_count * self.step, self.high)


@dataclass(frozen=True)
class CameraInfo:
    vendor: str
    model: str
    serial_number: str
    simulated: bool = False

    def __str__(self) -> str:
        return f"{self.vendor} {self.model} (serial number {self.serial_number})"


@dataclass(frozen=True)
class CameraLimits:
    """The ranges that the camera reports. None marks an unsupported feature."""

    height_px: ValueRange
    width_px: ValueRange
    offset_step_px: tuple[int, int] | None  # (y, x)
    exposure_ms: ValueRange | None
    gain_db: ValueRange | None
    pixel_formats: tuple[str, ...]  # the supported subset of PIXEL_FORMATS
    software_trigger: bool = True
    hardware_trigger: bool = True

    @property
    def sensor_shape(self) -> tuple[int, int]:
        return int(self.height_px.high), int(self.width_px.high)


@dataclass(frozen=True)
class Frame:
    pixels: NDArray[Any]  # (h, w) uint8 or uint16 counts as delivered; owned by the caller
    pixel_format: str  # as delivered, which may differ from the requested one
    white_level: float
    exposure_ms: float | None  # as the camera reports it; None if unsupported
    gain_db: float | None
    time_s: float  # of arrival, since the epoch
    camera_time_s: float | None = None  # the camera's clock, with an arbitrary origin


class Camera(Device):
    """A monochrome camera with a linear response.

    Each setter applies the nearest value that the camera allows, and returns the applied value.
    A driver implements the abstract methods, and calls `_apply_settings` once it is open.
    """

    def __init__(self, settings: rig.Camera, info: CameraInfo, limits: CameraLimits) -> None:
        super().__init__(str(info))
        self.settings, self.info, self.limits = settings, info, limits
        self.roi = Region(0, 0, *limits.sensor_shape)
        self.pixel_format = ""
        self.exposure_ms: float | None = None
        self.gain_db: float | None = None
        self.latency_frames = 0  # the trigger latency: `grab` discards this many frames
        self.latency_measured = False
        self._requested_ms: float | None = None

    @property
    def white_level(self) -> float:
        return self._get_white_level(self.pixel_format)

    @validate_arguments
    def set_roi(self, roi: Region | None) -> Region:
        """Read out a region, or with None the whole sensor."""
        roi = self._snap_roi(roi or Region(0, 0, *self.limits.sensor_shape))
        with self._lock_device():
            self._set_roi(roi)
            self.roi = roi
        return roi

    @validate_arguments
    def centred_roi(self, height: int, width: int) -> Region:
        """The allowed region of about this size that is nearest the centre of the sensor."""
        _, _, height, width = self._snap_roi(Region(0, 0, height, width))
        rows, columns = self.limits.sensor_shape
        return self._snap_roi(Region((rows - height) // 2, (columns - width) // 2, height, width))

    @validate_arguments
    def set_exposure_ms(self, exposure_ms: float) -> float:
        with self._lock_device():
            if self.limits.exposure_ms is None:
                raise UnsupportedError(f"{self.info} has no exposure setting. FPM requires one.")
            allowed_ms = self.limits.exposure_ms.snap_value(exposure_ms)
            # A change may restart the stream, and the sequencer calls this before every frame.
            if self.exposure_ms is None or allowed_ms not in (self._requested_ms, self.exposure_ms):
                self._requested_ms = None
                self.exposure_ms, self._requested_ms = self._set_exposure_ms(allowed_ms), allowed_ms
            return self.exposure_ms

    def set_gain_db(self, gain_db: float) -> float:
        with self._lock_device():
            if self.limits.gain_db is None:
                if gain_db == 0:
                    return 0.0
                raise UnsupportedError(f"{self.info} has no gain setting. Leave `gain_db` at 0.")
            self.gain_db = self._set_gain_db(self.limits.gain_db.snap_value(gain_db))
            return self.gain_db

    def set_pixel_format(self, name: str) -> str:
        supported = {known.lower(): known for known in self.limits.pixel_formats}
        if name.lower() not in supported:
            raise UnsupportedError(
                f"{self.info} has no pixel format {name!r}. "
                f"Set `pixel_format` under [camera] to one of {', '.join(supported.values())}."
            )
        with self._lock_device():
            self._set_pixel_format(supported[name.lower()])
            self.pixel_format = supported[name.lower()]
        return self.pixel_format

    @validate_arguments
    def grab(self, pulse: Pulse | None = None, cancel: CancelToken | None = None) -> Frame:
        """A frame with the current settings, whose exposure starts after this call.

        `pulse` is called only if the rig selects a hardware trigger, so always pass the board's.
        Raises FrameLost if no frame arrives, and Disconnected if the camera does not respond.
        """
        with self._lock_device():
            pulse = pulse if self.settings.trigger == "hardware" else None
            for _ in range(self.latency_frames):
                self._grab_frame(pulse, cancel or CancelToken())
            return self._grab_frame(pulse, cancel or CancelToken())

    @validate_arguments
    def live(self, cancel: CancelToken | None = None) -> Frame:
        """Run without a trigger, and wait for the newest frame that was not returned before.

        For display only: its exposure may predate the last LED change. Raises as `grab` does.
        """
        with self._lock_device():
            return self._grab_live_frame(cancel or CancelToken())

    def _apply_settings(self) -> None:
        """Apply the rig's settings and the full-sensor region to a newly opened camera."""
        supported = [name for name in PIXEL_FORMATS if name in self.limits.pixel_formats]
        if not supported:
            raise UnsupportedError(f"{self.info} has no monochrome format. FPM requires one.")
        if self.settings.trigger == "hardware" and not self.limits.hardware_trigger:
            raise UnsupportedError(
                f"{self.info} has no trigger input {self.settings.trigger_line!r}. Under [camera], "
                'correct `trigger_line` or set `trigger = "software"`.'
            )
        self.set_pixel_format(self.settings.pixel_format or supported[0])
        self.set_roi(None)
        self.set_gain_db(0)
        if self.limits.exposure_ms:
            self.set_exposure_ms(10)

    def _build_frame(
        self, pixels: NDArray[Any], pixel_format: str, camera_time_s: float | None = None
    ) -> Frame:
        """Attach the current settings and the arrival time to `pixels`."""
        levels = self._get_white_level(pixel_format), self.exposure_ms, self.gain_db
        return Frame(pixels, pixel_format, *levels, time.time(), camera_time_s)

    def _get_white_level(self, pixel_format: str) -> float:
        return min(get_white_level(pixel_format), self.settings.white_level or math.inf)

    def _snap_roi(self, roi: Region) -> Region:
        limits = self.limits
        height = int(limits.height_px.snap_value(roi.height))
        width = int(limits.width_px.snap_value(roi.width))
        if limits.offset_step_px is None:
            return Region(0, 0, height, width)
        (rows, columns), (y_step, x_step) = limits.sensor_shape, limits.offset_step_px
        top = ValueRange(0, rows - height, y_step).snap_value(roi.top)
        left = ValueRange(0, columns - width, x_step).snap_value(roi.left)
        return Region(int(top), int(left), height, width)

    @abstractmethod
    def _set_roi(self, roi: Region) -> None: ...

    @abstractmethod
    def _set_pixel_format(self, name: str) -> None: ...

    @abstractmethod
    def _set_exposure_ms(self, exposure_ms: float) -> float:
        """Return the exposure that the camera reports afterwards."""

    @abstractmethod
    def _set_gain_db(self, gain_db: float) -> float:
        """Return the gain that the camera reports afterwards."""

    @abstractmethod
    def _grab_frame(self, pulse: Pulse | None, cancel: CancelToken) -> Frame:
        """Arm, then call `pulse` or, if that is None, trigger by software."""

    @abstractmethod
    def _grab_live_frame(self, cancel: CancelToken) -> Frame: ...
