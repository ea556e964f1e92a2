"""A simulated IMX264 camera that images the emulated board's lit LEDs."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpmscope import rig
from fpmscope.cancellation import CancelToken
from fpmscope.devices.board import MAX_LEVEL
from fpmscope.devices.camera import Camera, CameraInfo, CameraLimits, Frame, Pulse, ValueRange
from fpmscope.devices.errors import Disconnected, FrameLost
from fpmscope.devices.mock.flaws import Flaws
from fpmscope.devices.mock.imaging import Imager
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.devices.mock.samples import get_renderer
from fpmscope.devices.mock.slide import TissueSection
from fpmscope.region import Region
from fpmscope.rig import Colour

ELECTRONS_PER_MS: dict[Colour, float] = {"red": 650.0, "green": 950.0, "blue": 800.0}
"""Per pixel, from the axial LED through a clear slide."""

ELECTRONS_PER_COUNT = 2.7
READ_NOISE_ELECTRONS = 2.2
BLACK_LEVEL = 200  # of 4095
FLICKER_PERIOD_MS = 10.0  # a longer exposure averages the flicker
LIVE_PERIOD_S = 1 / 35
IMAGE_CACHE_SIZE = 6  # for retakes, and for a live view that cycles through patterns


class MockCamera(Camera):
    """`grab` returns as soon as the frame is computed; `live` has a real camera's frame rate."""

    def __init__(self, microscope: MockMicroscope, settings: rig.Camera | None = None) -> None:
        sensor = microscope.flaws.rig.camera
        limits = CameraLimits(
            height_px=ValueRange(16 + sensor.height_px % 4, sensor.height_px, 4),
            width_px=ValueRange(16 + sensor.width_px % 4, sensor.width_px, 4),
            offset_step_px=(2, 2),
            exposure_ms=ValueRange(0.02, 30_000, 0.001),
            gain_db=ValueRange(0, 48, 0.1),
            pixel_formats=("Mono8", "Mono12p", "Mono16"),
        )
        info = CameraInfo("fpmscope", "simulated camera", str(microscope.seed), simulated=True)
        settings = settings or sensor
        if not settings.pixel_format and (settings.white_level or 4095) <= 255:
            settings = settings.changed(pixel_format="Mono8")  # the rig describes an 8-bit camera
        super().__init__(settings, info, limits)
        self._microscope = microscope
        self._scene_key: tuple[object, ...] = ()
        self._imager: Imager | None = None
        self._image_cache: dict[object, Tensor] = {}  # least recently used first
        self._next_live_s = 0.0
        self._is_live = False  # a live frame may approximate a large pattern
        self._frame_queue: list[NDArray[Any]] = []
        self._apply_settings()

    def _set_roi(self, roi: Region) -> None:
        self._require_connection()
        self._frame_queue.clear()

    def _set_pixel_format(self, name: str) -> None:
        self._require_connection()
        self._frame_queue.clear()

    def _set_exposure_ms(self, exposure_ms: float) -> float:
        self._require_connection()
        return round(exposure_ms, 3)

    def _set_gain_db(self, gain_db: float) -> float:
        self._require_connection()
        return round(gain_db, 1)

    def _grab_frame(self, pulse: Pulse | None, cancel: CancelToken) -> Frame:
        cancel.check()
        self._require_connection()
        microscope = self._microscope
        if self.settings.trigger == "hardware" and pulse:
            pulse_count = microscope.board.firmware.pulse_count
            pulse()
            if microscope.board.firmware.pulse_count == pulse_count:
                raise FrameLost("The simulated camera got no trigger from the LED board.")
        if microscope.frames_to_lose > 0:
            microscope.frames_to_lose -= 1
            raise FrameLost("The simulated camera lost a frame.")
        self._frame_queue.append(self._simulate_exposure(cancel))
        del self._frame_queue[: -1 - microscope.latency_frames]
        frame = self._build_frame(self._frame_queue[0].copy(), self.pixel_format, time.monotonic())
        microscope.time_s += microscope.time_scale * ((self.exposure_ms or 0) / 1e3 + LIVE_PERIOD_S)
        return replace(frame, time_s=microscope.get_unix_time_s())

    def _grab_live_frame(self, cancel: CancelToken) -> Frame:
        cancel.sleep(self._next_live_s - time.monotonic())
        self._next_live_s = time.monotonic() + max(LIVE_PERIOD_S, (self.exposure_ms or 0) / 1e3)
        self._is_live = True
        try:
            return self._grab_frame(None, cancel)
        finally:
            self._is_live = False

    def _close_device(self) -> None:
        self._imager = None
        self._image_cache.clear()

    def _require_connection(self) -> None:
        if not self._microscope.camera_plugged_in:
            raise Disconnected("The simulated camera is unplugged. Plug it in, and reconnect.")

    def _simulate_exposure(self, cancel: CancelToken) -> NDArray[Any]:
        microscope, exposure_ms = self._microscope, self.exposure_ms or 0.0
        flaws = microscope.flaws
        microscope.frame_count += 1
        rng = np.random.default_rng([microscope.seed, microscope.frame_count])
        flicker = flaws.flicker * min(1, FLICKER_PERIOD_MS / exposure_ms) * rng.normal()
        electrons = self._render_image(flaws, cancel) * (exposure_ms * max(0, 1 + flicker))
        top, left, height, width = self.roi
        rows, columns = torch.arange(top, top + height)[:, None], torch.arange(left, left + width)
        if flaws.room_light and not flaws.covered:
            pattern = 1 + flaws.room_light_contrast * torch.sin(rows / 11) * torch.sin(columns / 7)
            electrons += flaws.room_light * ELECTRONS_PER_MS["green"] * exposure_ms * pattern
        if min(flaws.bayer_response) < 1:
            electrons *= torch.tensor(flaws.bayer_response)[2 * (rows % 2) + columns % 2]
        for (y, x), electrons_per_ms in flaws.hot_pixels.items():
            if 0 <= y - top < height and 0 <= x - left < width:
                electrons.numpy()[y - top, x - left] += np.float32(electrons_per_ms) * exposure_ms

        # With read noise, the Poisson distribution is close to normal even for a few electrons.
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        sigma = (electrons + READ_NOISE_ELECTRONS**2).sqrt_()
        electrons.addcmul_(sigma, torch.randn(electrons.shape, generator=generator))
        counts = electrons.mul_(math.pow(10, (self.gain_db or 0) / 20) / ELECTRONS_PER_COUNT)
        if flaws.gamma != 1:
            full_scale = 4095 - BLACK_LEVEL
            counts = full_scale * (counts / full_scale).clamp_(min=0) ** (1 / flaws.gamma)
        pixels = counts.add_(BLACK_LEVEL + 0.5).clamp_(0, 4095).numpy().astype(np.uint16)
        if self.pixel_format == "Mono8":
            return (pixels >> 4).astype(np.uint8)
        return pixels << 4 if self.pixel_format == "Mono16" else pixels

    def _render_image(self, flaws: Flaws, cancel: CancelToken) -> Tensor:
        """Electrons per millisecond from the lit LEDs."""
        microscope, board = self._microscope, flaws.rig.board
        y_um, x_um, focus_um = microscope.locate_slide()
        sample = get_renderer(microscope.sample, microscope.time_s)
        if microscope.sample == "tissue":
            sample = TissueSection(sample)
        lit = {} if flaws.covered else dict(microscope.board.lit)
        scene_key = flaws, sample, self.roi, y_um, x_um
        if self._imager is None or scene_key != self._scene_key:
            self._scene_key, self._image_cache = scene_key, {}
            self._imager = Imager(flaws, sample, microscope.seed, self.roi, (y_um, x_um))
        key = focus_um, tuple(lit.items()), self._is_live and len(lit) > 1
        if (image := self._image_cache.pop(key, None)) is None:
            image = torch.zeros(self.roi.shape)
            # Chain indices and channels map to emitters by the actual wiring.
            leds = {board.layout.leds_by_number[index]: rgb for index, rgb in lit.items()}
            leds = {led: rgb for led, rgb in leds.items() if led not in board.dead_leds}
            for colour in board.wavelength_um:
                wire = board.colour_order.index(colour[0])
                if levels := {led: rgb[wire] / MAX_LEVEL for led, rgb in leds.items() if rgb[wire]}:
                    arguments = colour, levels, focus_um, cancel, self._is_live
                    intensity = self._imager.render_intensity(*arguments)
                    image.add_(intensity, alpha=ELECTRONS_PER_MS[colour])
        self._image_cache = dict([*self._image_cache.items(), (key, image)][-IMAGE_CACHE_SIZE:])
        return image
