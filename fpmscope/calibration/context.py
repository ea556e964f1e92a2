"""The open devices, as the steps use them while the rig's parameters are still unknown."""

import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpmscope.acquisition.frame_acquirer import FrameAcquirer
from fpmscope.acquisition.frame_specs import select_region
from fpmscope.acquisition.microscope import Microscope
from fpmscope.acquisition.run import acquire
from fpmscope.calibration.step_result import get_colours, get_main_colour
from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import Capture
from fpmscope.data.events import EventEmitter
from fpmscope.errors import CalibrationError, ErrorCode
from fpmscope.optics.geometry import Floats, compute_sines
from fpmscope.rig import Colour, Led, Plan, Rig
from fpmscope.rig.plan import RoiSettings

SensorPosition = tuple[float, float]
"""(y, x) on the sensor, from -1 at one edge to 1 at the other."""

Pixels = NDArray[Any]
SignalArray = NDArray[np.float32]  # counts above a dark frame
CENTRE: SensorPosition = (0.0, 0.0)

SCAN_PX = 64
INITIAL_SCAN_LEDS = 81
SEARCH_EXPOSURES_MS = (0.1, 2.5, 60.0)
MIN_SIGNAL_FRACTION = 0.004  # of the camera's range
BRIGHT_FRACTION = 0.5
DARK_REPEATS = 6
MIN_BLACK_NOISE = 5e-6  # of the camera's range
CORNERS: tuple[SensorPosition, ...] = ((-0.75, -0.75), (-0.75, 0.75), (0.75, -0.75), (0.75, 0.75))
PROBE_CYCLES = 26  # periods of the finest detail in one frame, along a region's side
PROBE_RANGE_PX = (96, 320)
MAIN_REGION_SCALE = 1.6  # the main region's side over that of the others
POSE_RADII = 1.7  # the largest illumination NA of a pose fit, in pupil radii


@dataclass(frozen=True)
class CalibrationContext:
    """The state of one acquisition. `configure_devices` turns the LEDs off on every exit."""

    microscope: Microscope
    rig: Rig  # as far as it has been measured
    directory: Path  # for temporary captures
    progress: EventEmitter
    cancel: CancelToken
    on_pixels: Callable[[Pixels], None]  # called with every frame

    @contextmanager
    def configure_devices(self) -> Iterator[None]:
        camera, board = self.microscope.camera, self.microscope.board
        if camera.limits.exposure_ms is None:
            raise CalibrationError(
                f"{camera.info} has no exposure setting, so it cannot be calibrated. "
                "Choose another camera under [camera].",
                ErrorCode.DEVICE_UNSUPPORTED,
            )
        layout, board.layout = board.layout, self.rig.board
        try:
            with self.microscope.preserve_settings(self.rig.plan.gain_db):
                yield
        finally:
            board.layout = layout

    @property
    def colour(self) -> Colour:
        return get_main_colour(get_colours(self.rig))

    def get_region(self, side_px: int, position: SensorPosition = CENTRE) -> RoiSettings:
        sensor = self.microscope.camera.limits.sensor_shape
        height, width = (min(side_px, length) for length in sensor)
        top, left = (
            round((length - side) * (1 + coordinate) / 2)
            for length, side, coordinate in zip(sensor, (height, width), position, strict=True)
        )
        return RoiSettings(width_px=width, height_px=height, left_px=left, top_px=top)

    def compute_probe_size_px(self, scale: float = 1) -> int:
        """Small regions keep the readout and the fits fast."""
        rig = self.rig
        finest_px = min(rig.board.wavelength_um.values()) / rig.objective.na / rig.pixel_um
        return 16 * round(scale * float(np.clip(PROBE_CYCLES * finest_px, *PROBE_RANGE_PX)) / 16)

    def select_roi(self, side_px: int | None, position: SensorPosition = CENTRE) -> "RoiReader":
        """Read out this square from now on, or the whole sensor for None."""
        region = self.get_region(side_px, position) if side_px else None
        select_region(self.microscope.camera, region)
        rig = self._build_auto_exposure_rig()
        return RoiReader(self, FrameAcquirer(self.microscope, rig, self.cancel))

    def acquire_captures(
        self, colours: Sequence[Sequence[Colour]], centre_scale: float, radii: float | None = None
    ) -> list[Capture]:
        """One capture per item of `colours`: at the field's centre, then at the `CORNERS`.

        The LEDs extend to `radii` pupil radii, or by default over the plan's window.
        """
        board, window = self.rig.board, self.rig.plan.window
        if radii:
            angle_rad = math.asin(min(radii * self.rig.objective.na, 0.9))
            ring_index = board.compute_ring_index(board.height_mm * math.tan(angle_rad))
            window = int(np.clip(2 * ring_index + 1, 7, 21))
        side_px = self.compute_probe_size_px()
        regions = [self.get_region(self.compute_probe_size_px(centre_scale))]
        if len(colours) > 1 and min(self.microscope.camera.limits.sensor_shape) >= 4 * side_px:
            regions += [self.get_region(side_px, corner) for corner in CORNERS]
        captures = []
        for index, region in enumerate(regions):
            rig = self._build_auto_exposure_rig(roi=region, window=window, colours=colours[index])
            capture = acquire(
                replace(self.microscope, rig=rig),
                self.directory / f"{secrets.token_hex(4)}.ome.zarr",
                progress=self.progress.limit_range(
                    index / len(regions), (index + 1) / len(regions)
                ),
                cancel=self.cancel,
                on_frame=lambda frame: self.on_pixels(frame.pixels),
            )
            rig = capture.rig.changed(calibration=self.rig.calibration)
            captures.append(replace(capture, rig=rig))
        return captures

    def list_working_leds(self) -> tuple[list[Led], NDArray[np.complex128]]:
        """The LEDs that are not dead, and their direction sines as x + iy."""
        board = self.rig.board
        leds = [led for led in board.leds if led not in board.dead_leds]
        sines = compute_sines([board.get_position_mm(led, self.colour) for led in leds])
        return leds, sines @ np.array([1j, 1])

    def find_bright_leds(self) -> list[Led]:
        """The bright-field LEDs, brightest first, for any wiring."""
        reader, board = self.select_roi(SCAN_PX), self.rig.board
        sorted_leds = board.sort_leds_by_angle()
        for leds in (sorted_leds[:INITIAL_SCAN_LEDS], sorted_leds):
            for exposure_ms in SEARCH_EXPOSURES_MS:
                signal = reader.measure_mean_signal(leds, exposure_ms)
                if signal.max() > MIN_SIGNAL_FRACTION * reader.full_scale:
                    bright = np.argsort(-signal)[: np.sum(signal > BRIGHT_FRACTION * signal.max())]
                    # With the brightest at the search boundary, brighter ones may lie beyond it.
                    if leds is sorted_leds or bright.min() < 0.4 * len(leds):
                        return [leds[index] for index in bright]
                    break
        raise CalibrationError(
            "The camera detects no LED. Uncover the camera, take anything opaque off the stage, "
            "and check that the board has power and lights up.",
            ErrorCode.NO_LIGHT,
        )

    def _build_auto_exposure_rig(self, **plan: Any) -> Rig:
        """Ignores the exposures of the plan and of an earlier calibration."""
        plan |= self.rig.plan.model_dump(include={"longest_exposure_ms", "gain_db"})
        return self.rig.changed(plan=Plan(**plan), calibration=None)


@dataclass(frozen=True)
class RoiReader:
    """Single frames of one region."""

    context: CalibrationContext
    acquirer: FrameAcquirer

    @property
    def full_scale(self) -> float:
        return self.acquirer.bias.white_level - self.acquirer.black_level

    def grab_pixels(self, leds: Sequence[Led], colour: Colour, exposure_ms: float) -> Pixels:
        pixels = self.acquirer.acquire_frame(leds, colour, exposure_ms).pixels
        self.context.on_pixels(pixels)
        return pixels

    def measure_signal(
        self, leds: Sequence[Led], colour: Colour, exposure_ms: float
    ) -> SignalArray:
        """(LEDs, y, x) counts above a dark frame."""
        dark = self.grab_pixels((), colour, exposure_ms).astype(np.float32)
        return np.stack([self.grab_pixels([led], colour, exposure_ms) - dark for led in leds])

    def find_exposure_ms(self, led: Led, colour: Colour) -> float:
        return self.acquirer.find_led_exposure_ms(led, colour)

    def measure_mean_signal(self, leds: Sequence[Led], exposure_ms: float) -> Floats:
        """Per LED, in the main colour."""
        dark = self._measure_mean((), exposure_ms)
        return np.array([self._measure_mean([led], exposure_ms) - dark for led in leds])

    def measure_black_noise(self, exposure_ms: float) -> float:
        """The standard deviation of the dark frame's mean, since a real black level drifts."""
        means = [self._measure_mean((), exposure_ms) for _ in range(DARK_REPEATS)]
        return max(float(np.std(means, ddof=1)), MIN_BLACK_NOISE * self.full_scale)

    def _measure_mean(self, leds: Sequence[Led], exposure_ms: float) -> float:
        return float(self.grab_pixels(leds, self.context.colour, exposure_ms).mean())


def require_bright_field_leds(count: int, min_count: int) -> None:
    if count < min_count:
        hint = "Centre the board under the objective, or move it further from the sample."
        message = f"{count} LEDs are in bright field, and this step needs {min_count}. {hint}"
        raise CalibrationError(message, ErrorCode.INVALID_RIG, count=count, min_count=min_count)
