"""A camera's GenICam features. The set differs by vendor, model and firmware."""

import time
from contextlib import suppress
from typing import Any

from fpmscope.devices.camera import PIXEL_FORMATS, CameraLimits, ValueRange
from fpmscope.devices.errors import UnsupportedError
from fpmscope.devices.gentl.library import LOG, SDK_ERRORS, genapi

FeatureValue = bool | int | float | str

USER_SET_TIMEOUT_S = 5.0
POLL_INTERVAL_S = 0.01

REQUIRED_FEATURES: dict[str, FeatureValue] = {
    "ExposureAuto": "Off",
    "GainAuto": "Off",
    "BlackLevelAuto": "Off",
    "ExposureMode": "Timed",
    "ToneMappingEnable": False,
    "LUTEnable": False,
    "TestPattern": "Off",
    "AcquisitionMode": "Continuous",
    "AcquisitionBurstFrameCount": 1,
    "BinningHorizontal": 1,
    "BinningVertical": 1,
    "DecimationHorizontal": 1,
    "DecimationVertical": 1,
    "ReverseX": False,
    "ReverseY": False,
}
"""Any other value breaks the linearity or the geometry that the reconstruction assumes."""

OPTIONAL_FEATURES: dict[str, FeatureValue] = {
    "Sharpness": 0,
    "Denoise": 0,
    "Contrast": 0,
    "OffsetAutoCenter": "Off",
    "AcquisitionFrameRateEnable": False,
    "ChunkModeActive": False,
    "TriggerSelector": "FrameStart",
    "TriggerActivation": "RisingEdge",
}


class CameraFeatures:
    def __init__(self, node_map: Any) -> None:
        self._nodes, self._get_node = node_map, node_map.get_node

    @property
    def exposure_feature(self) -> str:
        return "ExposureTime" if self.has_feature("ExposureTime") else "ExposureTimeAbs"

    def read_limits(self, trigger_line: str) -> CameraLimits:
        self.set_offsets(0, 0)  # an offset reduces the maximum size
        height, width, top, left = map(self.get_range, ("Height", "Width", "OffsetY", "OffsetX"))
        if height is None or width is None:
            raise UnsupportedError("The camera reports no frame size. Update its driver.")
        range_us = self.get_range(self.exposure_feature)
        sources, formats = map(self.get_choices, ("TriggerSource", "PixelFormat"))
        has_software_source = "Software" in sources or "Any" in sources
        return CameraLimits(
            height_px=height._replace(high=height.snap_value(height.high)),
            width_px=width._replace(high=width.snap_value(width.high)),
            offset_step_px=(int(top.step), int(left.step)) if top and left else None,
            exposure_ms=ValueRange(*(us / 1000 for us in range_us)) if range_us else None,
            gain_db=self.get_range("Gain"),
            pixel_formats=tuple(name for name in PIXEL_FORMATS if name in formats),
            software_trigger=self.has_feature("TriggerSoftware") and has_software_source,
            hardware_trigger=trigger_line in sources,
        )

    def set_offsets(self, top: int, left: int) -> None:
        for name, offset in (("OffsetY", top), ("OffsetX", left)):
            if self.get(name) is not None:
                self.set(name, offset)

    def has_feature(self, name: str) -> bool:
        return bool(self._nodes.has_node(name) and genapi.is_implemented(self._get_node(name)))

    def is_writable(self, name: str) -> bool:
        return self.has_feature(name) and bool(genapi.is_writable(self._get_node(name)))

    def get(self, name: str) -> Any:
        """None if the feature is missing or currently unreadable."""
        readable = self.has_feature(name) and genapi.is_readable(self._get_node(name))
        return self._get_node(name).value if readable else None

    def get_choices(self, name: str) -> tuple[str, ...]:
        return () if self.get(name) is None else tuple(self._get_node(name).symbolics)

    def get_range(self, name: str) -> ValueRange | None:
        if self.get(name) is None:
            return None
        node = self._get_node(name)
        has_increment = isinstance(node, genapi.IInteger) or node.has_inc()
        return ValueRange(node.min, node.max, node.inc if has_increment else 0)

    def set(self, name: str, value: FeatureValue) -> None:
        node = self._get_node(name)
        # The SDK rejects NumPy scalars. A switch is a Boolean or an enumeration, by vendor.
        if isinstance(node, genapi.IInteger):
            value = round(float(value))
        elif isinstance(node, genapi.IFloat):
            value = float(value)
        elif isinstance(node, genapi.IBoolean):
            value = value not in (False, "Off")
        else:
            value = _format_enum_value(value)
        if not (genapi.is_readable(node) and node.value == value):
            node.value = value

    def set_nearest(self, name: str, value: float) -> float:
        """Round `value` to the increment, which the camera requires; return the value read back."""
        allowed = self.get_range(name)
        self.set(name, allowed.snap_value(value) if allowed else value)
        return float(self._get_node(name).get_value(False, True))

    def try_set(self, name: str, value: FeatureValue) -> None:
        if self.is_writable(name):
            with suppress(*SDK_ERRORS):
                self.set(name, value)

    def require_value(self, name: str, value: FeatureValue) -> None:
        """Set `value`, unless the feature is missing or has vendor-specific enumeration entries."""
        if self.get(name) is None:
            return
        is_choice = isinstance(self._get_node(name), genapi.IEnumeration)
        if is_choice and _format_enum_value(value) not in self.get_choices(name):
            return
        try:
            self.set(name, value)
        except SDK_ERRORS as error:
            raise UnsupportedError(
                f"The camera keeps {name} at {self.get(name)}, but FPM requires {value}. Restore "
                "its factory settings in the vendor's viewer, and reconnect it."
            ) from error

    def execute(self, name: str) -> None:
        self._get_node(name).execute()

    def is_responding(self) -> bool:
        """Read a register, bypassing the SDK's cache. Nothing else detects a disconnection."""
        try:
            self._get_node("Width").get_value(False, True)
        except SDK_ERRORS:
            return False
        return True

    def make_linear(self) -> None:
        """Reset the settings that another program may have changed."""
        self._try_execute("AcquisitionStop")  # a killed program leaves the camera streaming
        self.try_set("TLParamsLocked", 0)
        self.try_set("UserSetSelector", "Default")
        if self.get("UserSetSelector") == "Default" and self.is_writable("UserSetLoad"):
            self._load_user_set()
        for name, value in REQUIRED_FEATURES.items():
            self.require_value(name, value)
        self.try_set("GammaEnable", False)
        # An integer gamma has a vendor-specific scale, on which 1 is not neutral.
        if self.get("GammaEnable") is not False and isinstance(self.get("Gamma"), float):
            self.require_value("Gamma", 1.0)
        for name, value in OPTIONAL_FEATURES.items():
            self.try_set(name, value)

    def _load_user_set(self) -> None:
        """The command is asynchronous, and overwrites any feature that is set before it ends."""
        self._try_execute("UserSetLoad")
        deadline = time.monotonic() + USER_SET_TIMEOUT_S
        while time.monotonic() < deadline:
            with suppress(*SDK_ERRORS):  # a busy camera may refuse the read
                if self._get_node("UserSetLoad").is_done():
                    break
            time.sleep(POLL_INTERVAL_S)
        else:  # not an error, which would lock out a camera that never clears the register
            LOG.warning("UserSetLoad did not report completion in %g s.", USER_SET_TIMEOUT_S)
        for feature in self._nodes.nodes:  # `set` compares with the cached value
            feature.node.invalidate_node()

    def _try_execute(self, command: str) -> None:
        if self.is_writable(command):
            with suppress(*SDK_ERRORS):
                self.execute(command)


def _format_enum_value(value: FeatureValue) -> str:
    return ("On" if value else "Off") if isinstance(value, bool) else str(value)
