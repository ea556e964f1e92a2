"""The driver for a GenICam camera.

To exclude stale frames, the stream stays open between grabs only while each software trigger has
produced exactly one frame. In every other case it restarts.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from fpmscope import rig
from fpmscope.cancellation import CancelToken
from fpmscope.devices.camera import Camera, CameraInfo, Frame, Pulse
from fpmscope.devices.errors import Disconnected, FrameLost
from fpmscope.devices.gentl.features import CameraFeatures
from fpmscope.devices.gentl.library import SDK_ERRORS, format_sdk_error
from fpmscope.devices.gentl.producer import Producer
from fpmscope.devices.gentl.stream import FrameStream
from fpmscope.errors import DeviceError
from fpmscope.region import Region

TriggerMode = Literal["software", "hardware", "free run"]

FRAME_TIMEOUT_S = 3.0  # beyond the exposure, before a frame counts as lost
READOUT_S = 0.1  # the DMK 33UX264 needs about 0.03


class GenicamCamera(Camera):
    def __init__(self, settings: rig.Camera, producer_path: Path, info: CameraInfo) -> None:
        self.info, self._producer = info, Producer(producer_path)
        self._mode: TriggerMode | None = None  # None: not streaming
        self._idle = True  # no exposure is in progress
        self._discard_until_s = 0.0  # an aborted frame may arrive until this time
        try:
            acquirer = self._producer.connect(info)
            self._features = CameraFeatures(acquirer.remote_device.node_map)
            self._stream = FrameStream(acquirer)
            with self._handle_errors(DeviceError):
                self._features.make_linear()
                super().__init__(settings, info, self._features.read_limits(settings.trigger_line))
            self._apply_settings()
            with suppress(FrameLost):
                self.grab()  # only a frame reveals the pixel format that is actually delivered
        except BaseException:
            self._producer.close()
            raise

    def _set_roi(self, roi: Region) -> None:
        with self._pause_stream():
            self._features.set_offsets(0, 0)
            self._features.set("Height", roi.height)
            self._features.set("Width", roi.width)
            self._features.set_offsets(roi.top, roi.left)

    def _set_pixel_format(self, name: str) -> None:
        with self._pause_stream():
            self._features.set("PixelFormat", name)

    def _set_exposure_ms(self, exposure_ms: float) -> float:
        with self._pause_stream():
            feature = self._features.exposure_feature
            return self._features.set_nearest(feature, exposure_ms * 1000) / 1000

    def _set_gain_db(self, gain_db: float) -> float:
        with self._pause_stream():
            return self._features.set_nearest("Gain", gain_db)

    def _grab_frame(self, pulse: Pulse | None, cancel: CancelToken) -> Frame:
        with self._handle_errors(FrameLost):
            if pulse:
                self._arm_trigger("hardware", cancel)
                pulse()
            elif self.limits.software_trigger:
                self._arm_trigger("software", cancel)
                self._features.execute("TriggerSoftware")
            else:
                self._restart_stream("free run")
                self._fetch_frame(cancel)  # the first frame may be stale
            frame = self._fetch_frame(cancel)
            self._idle = self._mode != "free run"
            if self._mode != "software":  # noise on the line could trigger under the wrong LED
                self._stop_stream()
            return frame

    def _grab_live_frame(self, cancel: CancelToken) -> Frame:
        with self._handle_errors(FrameLost):
            if self._mode != "free run":
                self._restart_stream("free run")
            self._stream.discard_stale_frames()
            return self._fetch_frame(cancel)

    def _close_device(self) -> None:
        with suppress(*SDK_ERRORS):
            self._stop_stream()
            self._features.try_set("TriggerMode", "Off")  # otherwise other programs get no frames
        self._producer.close()

    def _arm_trigger(self, mode: TriggerMode, cancel: CancelToken) -> None:
        if self._mode == mode and self._stream.pending_count:
            self._idle = False  # an unrequested frame; another may follow
        if self._mode != mode or not self._idle:
            self._restart_stream(mode)
            while time.monotonic() < self._discard_until_s:
                cancel.check()
                self._stream.discard_frames(1)
            self._stream.discard_frames(self._stream.pending_count)
        self._idle = False

    def _restart_stream(self, mode: TriggerMode) -> None:
        self._stop_stream()
        features = self._features
        if mode == "free run":
            features.try_set("TriggerMode", "Off")
        else:
            software = "Software" if "Software" in features.get_choices("TriggerSource") else "Any"
            source = self.settings.trigger_line if mode == "hardware" else software
            if features.get("TriggerSource") != source:
                features.set("TriggerMode", "Off")  # some cameras lock the source while it is on
                features.set("TriggerSource", source)
            features.set("TriggerMode", "On")
        if rate := features.get_range("AcquisitionFrameRate"):
            features.try_set("AcquisitionFrameRate", rate.high)  # it also limits the trigger rate
        self._mode, self._idle = mode, mode != "free run"
        self._stream.start()

    def _stop_stream(self) -> None:
        if self._mode is None:
            return
        try:
            if not self._idle:  # the camera may still deliver this frame, after the next start
                delay_s = READOUT_S
                if self._features.is_writable("AcquisitionAbort"):
                    self._features.execute("AcquisitionAbort")
                else:
                    delay_s += (self.exposure_ms or 0) / 1000
                self._discard_until_s = max(self._discard_until_s, time.monotonic() + delay_s)
        finally:
            self._mode, self._idle = None, True
            self._stream.stop()

    def _fetch_frame(self, cancel: CancelToken) -> Frame:
        timeout_s = (self.exposure_ms or 0) / 1000 + FRAME_TIMEOUT_S
        pixels, pixel_format, camera_time_s = self._stream.fetch_frame(timeout_s, cancel)
        if pixels.shape != self.roi.shape:
            raise FrameLost(f"The frame has shape {pixels.shape}, not {self.roi.shape}. Reconnect.")
        self.pixel_format = pixel_format
        return self._build_frame(pixels, pixel_format, camera_time_s)

    @contextmanager
    def _pause_stream(self) -> Iterator[None]:
        """Wraps a settings change, which a streaming camera may apply one frame late."""
        with self._handle_errors(DeviceError):
            self._stop_stream()
            yield

    @contextmanager
    def _handle_errors(self, error_type: type[DeviceError]) -> Iterator[None]:
        """Stop the stream, and convert SDK errors to `error_type` or Disconnected."""
        try:
            yield
        except BaseException as error:
            with suppress(*SDK_ERRORS):
                self._stop_stream()
            if isinstance(error, (FrameLost, *SDK_ERRORS)) and not self._features.is_responding():
                raise Disconnected(f"{self.info} was disconnected. Check its USB cable.") from error
            if not isinstance(error, SDK_ERRORS):
                raise
            message = f"{self.info} failed: {format_sdk_error(error)}. Reconnect it."
            raise error_type(message) from error
