"""What a capture costs when the camera is instant.

    python -m tests.benchmarks.acquisition

Targets: at most 0.5 ms of sequencing a frame, and 225 full frames stored at 70 frames/s or more
in under 1 GB of memory. It needs 3 GB in the temporary directory.
"""

import tempfile
import threading
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

from fpmscope import Plan, Rig, acquire
from fpmscope.acquisition.microscope import Microscope
from fpmscope.devices.camera import Camera, CameraInfo, CameraLimits, ValueRange
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.devices.open import open_board
from fpmscope.rig import COLOURS
from fpmscope.store.capture_writer import CaptureWriter


class InstantCamera(Camera):
    """Copies out a ready frame with shot noise, as a driver copies from its buffer."""

    def __init__(self, rig, board):
        sensor, self._board = rig.camera, board
        heights, widths = ValueRange(32, sensor.height_px, 4), ValueRange(32, sensor.width_px, 4)
        limits = CameraLimits(heights, widths, (2, 2), ValueRange(0.02, 1e4), None, ("Mono12p",))
        super().__init__(sensor, CameraInfo("fpmscope", "instant camera", "0", True), limits)
        rng = np.random.default_rng(0)
        noise = rng.standard_normal(limits.sensor_shape, np.float32)
        signal = 1200 + 1000 * np.sin(np.arange(sensor.width_px, dtype=np.float32) / 3)
        self._dark = (200.5 + noise).astype(np.uint16)
        self._lit = (200.5 + signal + np.sqrt(signal / 2.7) * noise).astype(np.uint16)
        self._apply_settings()

    def _grab_frame(self, pulse, cancel):
        pixels = self._lit if self._board.lit else self._dark
        return self._build_frame(
            pixels[: self.roi.height, : self.roi.width].copy(), self.pixel_format
        )

    def _set_exposure_ms(self, exposure_ms):
        return exposure_ms

    _set_roi = _set_pixel_format = _set_gain_db = _grab_live_frame = _close_device = (
        lambda self, *setting: None
    )


def measure_capture(plan):
    """Seconds for each frame, through the real board driver, and the bytes left on disk."""
    rig = Rig(plan=plan)
    mock = MockMicroscope(rig)
    board = open_board(rig.changed(link=mock.link))
    with (
        Microscope(rig, InstantCamera(rig, board), board) as microscope,
        tempfile.TemporaryDirectory() as directory,
    ):
        start = time.perf_counter()
        acquire(microscope, Path(directory, "capture.ome.zarr"))
        seconds = time.perf_counter() - start
        size = sum(file.stat().st_size for file in Path(directory).rglob("*"))
    return seconds / (225 * len(plan.colours) * plan.time_points), size


def main():
    small_plan = Plan(roi="64x64", colours=COLOURS, time_points=5)
    measure_capture(small_plan.changed(time_points=1))  # loads the libraries
    with patch.object(CaptureWriter, "write", lambda *frame: None):
        print(
            f"sequencing alone, 64 x 64: {measure_capture(small_plan)[0] * 1e3:.3f} ms a frame "
            "(target 0.5)"
        )
    print(f"with storing, 64 x 64: {measure_capture(small_plan)[0] * 1e3:.3f} ms a frame")

    process, peak, done = psutil.Process(), [0], threading.Event()

    def monitor_memory():
        while not done.wait(0.02):
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=monitor_memory, daemon=True).start()
    cpu_s = time.process_time()
    seconds, size = measure_capture(Plan())
    cpu_s = time.process_time() - cpu_s
    done.set()
    print(
        f"225 full frames: {1 / seconds:.0f} frames/s (target 70), {cpu_s / 225 * 1e3:.1f} ms of "
        f"CPU each, {peak[0] / 1e9:.2f} GB of memory (target 1), {size / 1e9:.2f} GB on disk"
    )


if __name__ == "__main__":
    main()
