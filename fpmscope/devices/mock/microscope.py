"""The simulated microscope's state: sample, focus offset, LED board and imperfections."""

import math
import time
from typing import Literal, get_args

from fpmscope.devices.mock.board import EmulatedBoard
from fpmscope.devices.mock.flaws import Flaws, careful_build
from fpmscope.devices.mock.stage import StageMechanics
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig import Rig
from fpmscope.rig.link import LinkSettings
from fpmscope.rig.validation import validate_arguments

SampleName = Literal["tissue", "cells", "culture", "usaf", "micrometer", "blank"]
SAMPLE_NAMES: tuple[SampleName, ...] = get_args(SampleName)
TIME_DEPENDENT_SAMPLES = ("culture",)
MAX_SEED = 2**32 - 1


class MockMicroscope:
    """Persists across connections, as hardware does. Any thread may set its attributes.

    `seed` determines the imperfections, the sample and the noise. Only tests may read `flaws`.
    To inject a fault, set `frames_to_lose`, `latency_frames`, `camera_plugged_in` or
    `stage.moves_to_stall`, or call a method of `board`.
    """

    @validate_arguments
    def __init__(
        self,
        rig: Rig | None = None,
        *,
        seed: int = 0,
        sample: SampleName = "tissue",
        flaws: Flaws | None = None,
    ) -> None:
        if not 0 <= seed <= MAX_SEED:
            message = f"seed = {seed} must be from 0 to {MAX_SEED}."
            raise DeviceError(message, ErrorCode.INVALID_PARAMETER, parameter="seed")
        self.seed = seed
        self.sample = sample
        self.focus_um = 0.0  # adds to the defocus
        self.flaws = flaws or careful_build(rig or Rig(), seed)
        self.board = EmulatedBoard(len(self.flaws.rig.board.leds))
        self.camera_plugged_in = True
        self.frames_to_lose = 0
        self.latency_frames = 0  # each trigger delivers the frame of this many triggers earlier
        self.frame_count = 0
        self.stage = StageMechanics(seed)
        self.time_s = 0.0  # simulated: each exposure adds its duration times `time_scale`
        self.time_scale = 1.0
        self.epoch_s = time.time()  # the Unix time of `time_s` = 0

    @property
    def has_simulated_clock(self) -> bool:
        """Whether timestamps follow `time_s`, so that a time-lapse does not wait."""
        return self.sample in TIME_DEPENDENT_SAMPLES

    def get_unix_time_s(self) -> float:
        return self.epoch_s + self.time_s if self.has_simulated_clock else time.time()

    def advance_clock(self, unix_time_s: float) -> None:
        if self.has_simulated_clock:
            self.time_s = max(self.time_s, unix_time_s - self.epoch_s)

    def locate_slide(self) -> tuple[float, float, float]:
        """The slide's point (y, x) on the optical axis, and its focus offset, in µm."""
        truth, (*stage_xy_um, z_um) = self.flaws.rig.stage, self.stage.actual_um
        x_um, y_um = truth.convert_to_slide(*stage_xy_um)
        x_mm, y_mm = x_um / 1e3, y_um / 1e3
        warp = 0.8 * x_mm - 0.6 * y_mm + 3 * (math.sin(1.3 * x_mm) + math.sin(0.9 * y_mm))
        focus_um = self.focus_um + (truth.focus_scale or 1) * z_um + self.flaws.slide_warp_um * warp
        return y_um, x_um, focus_um

    @property
    def link(self) -> LinkSettings:
        """The settings that connect the real board driver to the emulated board."""
        return LinkSettings(port=self.board.url, settle_ms=0, reply_timeout_s=0.05, startup_s=0.2)
