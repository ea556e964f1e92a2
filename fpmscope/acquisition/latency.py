"""Measure how many triggers late a camera delivers its frames."""

from collections.abc import Callable

import numpy as np

from fpmscope.devices.camera import Camera
from fpmscope.errors import DeviceError, ErrorCode

MAX_LATENCY_FRAMES = 2
MIN_CONTRAST = 0.01  # of the camera's range
LIT_THRESHOLD = 0.25  # of the contrast between the brightest and the darkest frame


def reset_latency(camera: Camera) -> None:
    """Assume the maximum until it is measured, so that metering uses no stale frame."""
    camera.latency_frames, camera.latency_measured = MAX_LATENCY_FRAMES, False


def measure_latency(camera: Camera, acquire_level: Callable[[bool], float]) -> None:
    """Light one frame among dark ones, and set `camera.latency_frames` from its index.

    `acquire_level(lit)` grabs once and returns the level as a fraction of the camera's range.
    It must not retry: an extra trigger would shift the index.
    """
    reset_latency(camera)
    levels = [acquire_level(False)]
    camera.latency_frames = 0
    try:
        levels += [acquire_level(index == 0) for index in range(MAX_LATENCY_FRAMES + 2)]
    finally:
        reset_latency(camera)
    signals = np.subtract(levels, min(levels))
    lit_indices = np.flatnonzero(signals > max(LIT_THRESHOLD * signals.max(), MIN_CONTRAST)) - 1
    if len(lit_indices) != 1 or not 0 <= lit_indices[0] <= MAX_LATENCY_FRAMES:
        raise DeviceError(
            "The camera's frames are not synchronised with the LEDs. With an LED on for only the "
            f"second of {len(levels)} frames, their levels were "
            f"{', '.join(f'{level:.0%}' for level in levels)} of full scale. Only a constant "
            f"trigger latency of up to {MAX_LATENCY_FRAMES} frames can be corrected. Raise "
            "`settle_ms` under [link], block ambient light, reconnect the camera, or "
            "change `trigger` under [camera].",
            ErrorCode.TRIGGER_LATENCY,
            levels=levels,
        )
    camera.latency_frames, camera.latency_measured = int(lit_indices[0]), True
