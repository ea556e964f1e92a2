"""The default camera of a Micro-Manager configuration."""

from typing import Any

from fpmscope import rig
from fpmscope.cancellation import CancelToken
from fpmscope.devices.camera import Camera, CameraInfo, CameraLimits, Frame, Pulse, ValueRange
from fpmscope.devices.errors import FrameLost, UnsupportedError
from fpmscope.devices.micromanager.core import acquire_core, release_core, translate_errors
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.region import Region
from fpmscope.rig.stage import MicroManagerSettings

DEMO_LIBRARY = "DemoCamera"
DEFAULT_EXPOSURE_MS = ValueRange(0.02, 30_000)  # for an adapter that states no limits
MIN_SIDE_PX = 16


class MicroManagerCamera(Camera):
    """Gain, binning and bit depth stay as configured: their properties differ by adapter."""

    def __init__(self, settings: rig.Camera, installation: MicroManagerSettings) -> None:
        self._installation, self._core = installation, acquire_core(installation, self)
        try:
            with translate_errors("open the camera"):
                super().__init__(settings, *self._read_description())
            self._apply_settings()
        except BaseException:
            self._close_device()
            raise

    def _read_description(self) -> tuple[CameraInfo, CameraLimits]:
        core = self._core
        if not (label := core.getCameraDevice()):
            message = (
                f"{self._installation.config} has no default camera. Add one in Micro-Manager."
            )
            raise DeviceError(message, ErrorCode.DEVICE_NOT_FOUND)
        if core.getNumberOfComponents() != 1 or core.getBytesPerPixel() > 2:
            raise UnsupportedError(
                f"The camera {label} does not deliver monochrome frames of 8 to 16 bits. Set its "
                "PixelType in the configuration's System/Startup preset."
            )
        library = core.getDeviceLibrary(label)
        info = CameraInfo(library, core.getDeviceName(label), label, library == DEMO_LIBRARY)
        self._bit_depth = core.getImageBitDepth()
        bit_count = 8 if core.getBytesPerPixel() == 1 else max(10, 2 * -(-self._bit_depth // 2))
        exposure_ms = DEFAULT_EXPOSURE_MS
        if core.hasProperty(label, "Exposure") and core.hasPropertyLimits(label, "Exposure"):
            low_ms = max(core.getPropertyLowerLimit(label, "Exposure"), exposure_ms.low)
            exposure_ms = ValueRange(low_ms, core.getPropertyUpperLimit(label, "Exposure"))
        core.clearROI()
        return info, CameraLimits(
            height_px=ValueRange(MIN_SIDE_PX, core.getImageHeight(), 1),
            width_px=ValueRange(MIN_SIDE_PX, core.getImageWidth(), 1),
            offset_step_px=(1, 1),
            # The demo's test pattern ignores the LEDs, so its exposure cannot be metered.
            exposure_ms=None if info.simulated else exposure_ms,
            gain_db=None,
            pixel_formats=(f"Mono{bit_count}",),
            hardware_trigger=False,
        )

    def _get_white_level(self, pixel_format: str) -> float:
        return min(super()._get_white_level(pixel_format), (1 << self._bit_depth) - 1)

    def _set_roi(self, roi: Region) -> None:
        """Adapters round a region without stating their steps, so frames are cropped to `roi`."""
        core = self._core
        with translate_errors("set the camera's region"):
            core.clearROI()
            if roi.shape != self.limits.sensor_shape:
                try:
                    core.setROI(*map(int, (roi.left, roi.top, roi.width, roi.height)))
                except RuntimeError:
                    core.clearROI()
            left, top, width, height = core.getROI()
            self._crop = Region(roi.top - top, roi.left - left, *roi.shape)
            if min(self._crop) < 0 or not self._crop.is_inside((height, width)):
                core.clearROI()
                self._crop = roi

    def _set_pixel_format(self, name: str) -> None:
        """The configured format is the only one."""

    def _set_exposure_ms(self, exposure_ms: float) -> float:
        with translate_errors("set the exposure"):
            self._core.setExposure(float(exposure_ms))
            return float(self._core.getExposure())

    def _set_gain_db(self, gain_db: float) -> float:
        raise UnsupportedError("Set the gain in the Micro-Manager configuration.")

    def _grab_frame(self, pulse: Pulse | None, cancel: CancelToken) -> Frame:
        cancel.check()
        with translate_errors("acquire a frame", FrameLost):
            self._core.snapImage()
            image: Any = self._core.getImage()
        top, left, height, width = self._crop
        pixels = image[top : top + height, left : left + width].copy()
        if pixels.shape != self.roi.shape:
            raise FrameLost(f"The frame has shape {image.shape}, not {self.roi.shape}. Reconnect.")
        return self._build_frame(pixels, self.pixel_format)

    def _grab_live_frame(self, cancel: CancelToken) -> Frame:
        return self._grab_frame(None, cancel)

    def _close_device(self) -> None:
        release_core(self._installation, self)
