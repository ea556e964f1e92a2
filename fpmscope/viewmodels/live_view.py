"""The live acquisition loop: applies the current settings and publishes the latest frame."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpmscope.acquisition.exposure import compute_next_exposure_ms
from fpmscope.acquisition.frame_acquirer import grab_lit_frame
from fpmscope.acquisition.frame_specs import select_region
from fpmscope.acquisition.microscope import Microscope
from fpmscope.cancellation import CancelToken
from fpmscope.devices.camera import Frame
from fpmscope.devices.errors import FrameLost
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.optics.geometry import compute_sines
from fpmscope.rendering import images
from fpmscope.rig import COLOURS, Colour, Led, Rig
from fpmscope.rig.plan import RoiSettings
from fpmscope.viewmodels import jobs
from fpmscope.viewmodels.display_image import DisplayImage
from fpmscope.viewmodels.worker import Worker

MAX_AUTO_EXPOSURE_MS = 300.0  # keeps the frame rate interactive
CONFIRM_INTERVAL_S = 1.0
MAX_LOST_FRAMES = 5
FOCUS_SIDE_PX = 512
DARK_FIELD_LEDS = 24
WHITE_PERCENTILE = 99


class LiveMode(StrEnum):
    BRIGHT = "Bright"
    DARK = "Dark"
    DPC = "DPC"
    SELECTED = "LEDs"


@dataclass(frozen=True)
class LiveSettings:
    mode: LiveMode = LiveMode.BRIGHT
    selected_leds: tuple[Led, ...] = ()
    colour: Colour | None = "green"  # None: a composite of one frame in each of the board's colours
    exposure_ms: float | None = None  # None: automatic
    gain_db: float = 0.0
    roi: RoiSettings | None = None


@dataclass(frozen=True)
class LiveView:
    image: DisplayImage  # in µm from the sensor's corner
    frame: Frame
    settings: LiveSettings
    lit_leds: tuple[Led, ...]
    sharpness: float
    saturated_fraction: float
    exposure_settled: bool  # false while the automatic exposure is still searching
    channels: tuple[Frame, ...] = ()  # of a composite; `frame` is that of the main colour

    @property
    def values(self) -> NDArray[Any]:
        """The unscaled data of `image`; (colour, y, x) for a composite."""
        return np.stack([f.pixels for f in self.channels]) if self.channels else self.image.data


class LivePatterns:
    """The LEDs of each illumination mode."""

    def __init__(self, rig: Rig, colour: Colour) -> None:
        leds = [led for led in rig.board.leds if led not in rig.board.dead_leds]
        angles = compute_sines([rig.board.get_position_mm(led, colour) for led in leds])
        self.sines = dict(zip(leds, angles, strict=True))
        radii = dict(zip(leds, np.hypot(*angles.T) / rig.objective.na, strict=True))
        by_radius = sorted(leds, key=radii.__getitem__)
        self.bright = tuple(led for led in by_radius if radii[led] < 1) or tuple(by_radius[:1])
        # LEDs just outside the NA are still bright field at the edge of the field of view.
        dark = [led for led in by_radius if radii[led] > 1.25] or by_radius[-1:]
        edge = radii[dark[:DARK_FIELD_LEDS][-1]] * 1.001
        self.dark = tuple(led for led in dark if radii[led] <= edge)

    def split_bright_field(self) -> list[tuple[Led, ...]]:
        """The top, bottom, left and right halves of bright field."""
        halves = [
            tuple(led for led in self.bright if sign * self.sines[led][axis] > 1e-3)
            for axis in (0, 1)
            for sign in (1, -1)
        ]
        if not all(halves):
            raise DeviceError(
                "DPC needs bright-field LEDs on every side of the axis. Centre the board, "
                "or increase its distance from the sample.",
                ErrorCode.DEVICE_UNSUPPORTED,
            )
        return halves


def measure_sharpness(pixels: NDArray[Any]) -> float:
    """The RMS gradient at the centre of a frame, divided by the mean. Maximal in focus."""
    top, left = (max(0, side - FOCUS_SIDE_PX) // 2 for side in pixels.shape)
    centre = pixels[top : top + FOCUS_SIDE_PX, left : left + FOCUS_SIDE_PX].astype(np.float32)
    # Adjacent rows share edges but not noise, so their product has no noise bias.
    energy = 0.0
    for image in (centre, centre.T):
        gradient = image[:, 2:] - image[:, :-2]
        energy += float(np.mean(gradient[1:] * gradient[:-1]))
    return float(max(energy, 0.0) ** 0.5 / max(float(centre.mean()), 1e-6))


class LiveLoop:
    """Assign `settings` and read `latest_view` from any thread while `run` blocks on another."""

    def __init__(self, worker: Worker) -> None:
        self.settings = LiveSettings()
        self.latest_view: LiveView | None = None
        self._worker = worker
        self._auto_ms: dict[tuple[LiveMode, Colour], float] = {}

    def run(self, microscope: Microscope, cancel: CancelToken) -> None:
        """Runs until it raises Cancelled or an error, then switches the LEDs off."""
        try:
            while True:
                self._stream_views(microscope, cancel)
        finally:
            with suppress(DeviceError):
                microscope.board.clear_leds()

    def _stream_views(self, microscope: Microscope, cancel: CancelToken) -> None:
        """Returns when `settings` changes."""
        settings, lost_count = self.settings, 0
        acquire_view = self._apply_settings(settings, microscope, cancel)
        while self.settings == settings:
            cancel.check()
            try:
                self.latest_view, lost_count = acquire_view(), 0
            except FrameLost:
                lost_count += 1
                if lost_count > MAX_LOST_FRAMES:
                    raise

    def _apply_settings(
        self, settings: LiveSettings, microscope: Microscope, cancel: CancelToken
    ) -> Callable[[], LiveView]:
        """Configure the camera, and return a function that acquires one view."""
        rig, camera, board = microscope.rig, microscope.camera, microscope.board
        colours = [name for name in COLOURS if name in rig.board.wavelength_um]
        colour = settings.colour or colours[images.get_main_colour_index(colours)]
        patterns = LivePatterns(rig, colour)
        select_region(camera, settings.roi)
        camera.set_gain_db(settings.gain_db)
        corner = (camera.roi.top * rig.pixel_um, camera.roi.left * rig.pixel_um)
        template = DisplayImage(np.empty((0, 0)), rig.pixel_um, corner, value_unit="counts")
        applied: tuple[Sequence[Led], float, Colour] | None = None
        confirmed_time = 0.0

        def acquire_frame(leds: Sequence[Led], colour: Colour = colour) -> Frame:
            nonlocal applied, confirmed_time
            exposure_ms = settings.exposure_ms or self._auto_ms.get((settings.mode, colour), 2.0)
            requested = leds, exposure_ms, colour
            if requested == applied:
                if time.monotonic() > confirmed_time + CONFIRM_INTERVAL_S:
                    applied = None  # if `confirm` raises, the next call relights the LEDs
                    board.confirm()
                    applied, confirmed_time = requested, time.monotonic()
                return camera.live(cancel)
            # Triggered, because streamed frames may predate the pattern.
            brightness = board.get_max_brightness(leds, colour)
            frame = grab_lit_frame(microscope, leds, colour, exposure_ms, cancel, brightness)
            applied, confirmed_time = requested, time.monotonic()
            return frame

        def make_view(frame: Frame, leds: tuple[Led, ...], colour: Colour = colour) -> LiveView:
            key = settings.mode, colour
            raw = replace(template, data=frame.pixels, white_level=frame.white_level)
            previous_ms = self._auto_ms.get(key)
            if settings.exposure_ms is None and frame.exposure_ms and leds:
                self._auto_ms[key] = _adjust_exposure_ms(frame, rig.camera.black_level or 0)
            saturated = float(np.mean(raw.sample >= frame.white_level))
            focus, settled = measure_sharpness(frame.pixels), self._auto_ms.get(key) == previous_ms
            return LiveView(raw, frame, settings, leds, focus, saturated, settled)

        def acquire_composite(leds: tuple[Led, ...]) -> LiveView:
            views = {name: make_view(acquire_frame(leds, name), leds, name) for name in colours}
            black_level = rig.camera.black_level or 0
            planes = {name: _normalise_channel(views[name], black_level) for name in colours}
            pixels = images.merge_channels(planes)
            return replace(
                views[colour],
                image=DisplayImage(pixels, rig.pixel_um, corner, limits=(0, 255), white_level=255),
                saturated_fraction=max(view.saturated_fraction for view in views.values()),
                exposure_settled=all(view.exposure_settled for view in views.values()),
                channels=tuple(view.frame for view in views.values()),
            )

        if settings.mode is not LiveMode.DPC:
            presets = {LiveMode.BRIGHT: patterns.bright, LiveMode.DARK: patterns.dark}
            leds = presets.get(settings.mode, settings.selected_leds)
            leds = leds if board.supports_patterns else leds[:1]
            if settings.colour is None:
                return lambda: acquire_composite(leds)
            return lambda: make_view(acquire_frame(leds), leds)

        if not board.supports_patterns:
            raise DeviceError(
                "Live DPC needs a board that lights several LEDs at once.",
                ErrorCode.DEVICE_UNSUPPORTED,
            )
        halves = patterns.split_bright_field()
        angles = [np.array([patterns.sines[led] for led in half]) for half in halves]

        def acquire_dpc_view() -> LiveView:
            frames = [acquire_frame(half) for half in halves]
            stack = np.stack([frame.pixels for frame in frames])
            phase = self._worker.call(
                jobs.compute_dpc_image, stack, angles, rig, colour, corner, cancel=cancel
            )
            return replace(make_view(frames[-1], patterns.bright), image=phase)

        return acquire_dpc_view


def _normalise_channel(view: LiveView, black_level: float) -> images.Uint8Image:
    """Amplitude, white-balanced on the brightest pixels. Only saturated pixels are 255."""
    frame, sample = view.frame, view.image.sample
    white = max(float(np.percentile(sample, WHITE_PERCENTILE)) - black_level, 1)
    intensity = np.fmax(np.arange(int(frame.white_level) + 1) - black_level, 0) / white
    table = np.minimum(images.to_grey(np.sqrt(intensity), 0, images.WHITE_AMPLITUDE), 254)
    table[-1] = 255
    return np.asarray(np.take(table, frame.pixels, mode="clip"), np.uint8)


def _adjust_exposure_ms(frame: Frame, black_level: float) -> float:
    """The next exposure, with hysteresis so that the view does not flicker."""
    current_ms, proposed_ms = frame.exposure_ms or 0.0, compute_next_exposure_ms(frame, black_level)
    is_settled = 0.7 * current_ms < proposed_ms < 1.4 * current_ms
    return current_ms if is_settled else min(proposed_ms, MAX_AUTO_EXPOSURE_MS)
