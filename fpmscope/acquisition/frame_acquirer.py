"""Acquire single frames: under confirmed illumination, correctly exposed, and retried if lost."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from fpmscope.acquisition import exposure
from fpmscope.acquisition.exposure import ExposureSettings, RingExposures, Trial, find_exposure
from fpmscope.acquisition.frame_specs import PatternRow
from fpmscope.acquisition.latency import MAX_LATENCY_FRAMES, measure_latency, reset_latency
from fpmscope.acquisition.microscope import Microscope
from fpmscope.cancellation import CancelToken
from fpmscope.devices.camera import Frame
from fpmscope.devices.errors import FrameLost, UnsupportedError
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig import Colour, Led, Rig

MAX_ATTEMPTS = 5
Leds = Sequence[Led]


def grab_lit_frame(
    microscope: Microscope,
    leds: Leds,
    colour: Colour,
    exposure_ms: float,
    cancel: CancelToken,
    brightness: float = 1.0,
) -> Frame:
    """Light, grab and confirm, without a retry. Raises FrameLost or LightLost."""
    camera, board = microscope.camera, microscope.board
    cancel.check()
    if camera.limits.exposure_ms and exposure_ms != camera.exposure_ms:
        camera.set_exposure_ms(exposure_ms)
    board.light(leds, colour, brightness)
    frame = camera.grab(board.pulse, cancel)
    board.confirm()
    return frame


class FrameAcquirer:
    """Uses the camera's current region and gain. The caller turns the LEDs off afterwards."""

    def __init__(
        self,
        microscope: Microscope,
        rig: Rig,
        cancel: CancelToken,
        settings: ExposureSettings = exposure.DEFAULT_SETTINGS,
    ) -> None:
        self.microscope, self.cancel = microscope, cancel
        self._camera, self._rig, self._settings = microscope.camera, rig, settings
        self._exposures: dict[Colour, RingExposures] = {}
        self._defect_indices = np.empty(0, np.int64)  # into the flattened frame
        if not self._camera.latency_measured:
            reset_latency(self._camera)
        self.bias = self.acquire_frame((), "green", 0.0)  # the shortest exposure, with no LED
        self.black_level = round(float(self.bias.pixels.mean()), 2)
        if self._camera.limits.exposure_ms and self.black_level > self.bias.white_level / 2:
            raise DeviceError(
                "With the LEDs off, the mean count exceeds half of the white level. Block ambient "
                "light, lower `gain_db`, and check `white_level` under [camera].",
                ErrorCode.STRAY_LIGHT,
            )
        self._record_defects(self.bias)

    def acquire_frame(self, leds: Leds, colour: Colour, exposure_ms: float) -> Frame:
        """One exposure, retaken if the frame or its illumination is lost."""
        return _retry_lost_frames(
            partial(grab_lit_frame, self.microscope, leds, colour, exposure_ms, self.cancel)
        )

    def measure_trial(self, leds: Leds, colour: Colour, exposure_ms: float) -> Trial:
        frame = self.acquire_frame(leds, colour, exposure_ms)
        fill = self._measure_fill(frame)
        return Trial(frame, exposure_ms, fill, fill >= self._settings.saturated_fill)

    def meter_exposures(self, rows: Sequence[PatternRow]) -> None:
        """Find one colour's bright-field exposure and, if it is unknown, the trigger latency.

        A board that cannot light the patterns is refused.
        """
        colour, largest = rows[0].colour, max((row.leds for row in rows), key=len)
        self.microscope.board.build_pattern(largest, colour)
        candidates = [row.leds for row in rows[: self._settings.metered_patterns]]
        if self._camera.limits.exposure_ms:
            leds, exposure_ms = self._meter_bright_field(candidates, colour)
            self._exposures[colour] = RingExposures(self._rig, colour, exposure_ms, self._settings)
            self.ensure_latency(leds, colour, exposure_ms)
            if len(largest) > 1:
                pair = list(dict.fromkeys(chain(leds, *candidates, largest)))[:2]
                self._require_additive_leds(pair, colour, exposure_ms / 2)
        elif self._camera.info.simulated:  # a producer's test pattern ignores the LEDs
            self._camera.latency_frames = 0
        else:
            leds = max(candidates, key=lambda leds: self.measure_trial(leds, colour, 1).fill)
            self.ensure_latency(leds, colour, 1)

    def find_led_exposure_ms(self, led: Led, colour: Colour) -> float:
        """The exposure that a capture would use if `led` were the axial LED."""
        row = PatternRow((led,), colour, na=0.0, radius_pitches=0)
        self.meter_exposures([row])
        return self.acquire_metered_frame(row)[1]

    def acquire_metered_frame(self, row: PatternRow) -> tuple[Frame, float]:
        """The frame to store, and the exposure that was requested for it."""
        measure = partial(self.measure_trial, row.leds, row.colour)
        if exposures := self._exposures.get(row.colour):
            ring = exposures.get_ring(row)
            policy = partial(exposures.choose_exposure, ring)
            trial = find_exposure(measure, policy, exposures.get_initial_ms(ring), self._camera)
            exposures.record_exposure(ring, trial.exposure_ms)
        else:  # without exposure control all frames are equal, so the value is arbitrary
            trial = measure(1)
        return self._merge_exposures(trial, row.leds, row.colour), trial.exposure_ms

    def acquire_dark_frame(self, exposure_ms: float) -> Frame:
        dark = self.measure_trial((), "green", exposure_ms)
        self._record_defects(dark.frame)
        return self._merge_exposures(dark, (), "green")

    def ensure_latency(self, leds: Leds, colour: Colour, exposure_ms: float) -> None:
        def acquire_level(lit: bool) -> float:
            arguments = leds if lit else (), colour, exposure_ms, self.cancel
            return self._measure_fill(grab_lit_frame(self.microscope, *arguments))

        if not self._camera.latency_measured:
            _retry_lost_frames(lambda: measure_latency(self._camera, acquire_level))

    def _require_additive_leds(self, pair: Leds, colour: Colour, exposure_ms: float) -> None:
        """Most boards cannot report what is lit, and some show only the last LED of a pattern."""
        dark, first, second, both = (
            float(self.acquire_frame(leds, colour, exposure_ms).pixels.mean())
            for leds in ((), pair[:1], pair[1:], pair)
        )
        expected = first + second - 2 * dark
        if both - dark < self._settings.min_pair_fraction * expected:
            raise UnsupportedError(
                f"Two LEDs together gave {max(both - dark, 0) / expected:.0%} of the sum of their "
                "light, so the board does not light several at once. Check its firmware and its "
                'power supply, or use illumination = "sequential".',
                parameter="illumination",
                suggestion="sequential",
            )

    def _record_defects(self, dark: Frame) -> None:
        """A cluster of hot pixels would be metered as a bright feature."""
        black, settings = self.black_level, self._settings
        limit = black + settings.defect_fill * (dark.white_level - black)
        indices = np.flatnonzero(dark.pixels > limit)
        if len(indices) <= settings.max_defect_fraction * dark.pixels.size:
            self._defect_indices = np.union1d(self._defect_indices, indices)

    def _measure_fill(self, frame: Frame) -> float:
        defect_values = frame.pixels.take(self._defect_indices)
        frame.pixels.put(self._defect_indices, 0)  # a copy would cost more than the search
        fill = exposure.measure_fill(frame, self.black_level, self._settings)
        frame.pixels.put(self._defect_indices, defect_values)
        return fill

    def _meter_bright_field(self, candidates: Sequence[Leds], colour: Colour) -> tuple[Leds, float]:
        """The first candidate that the camera detects, and its exposure."""
        plan, settings = self._rig.plan, self._settings
        max_ms = max(plan.longest_exposure_ms, plan.exposure_ms or 0)
        policy = partial(exposure.choose_bright_field_exposure, max_ms, settings)
        for leds in candidates:
            measure = partial(self.measure_trial, leds, colour)
            lit = find_exposure(measure, policy, min(settings.initial_ms, max_ms), self._camera)
            dark = self.measure_trial((), colour, lit.exposure_ms)
            if lit.fill - dark.fill > settings.min_signal_fill:
                return leds, lit.exposure_ms
        raise DeviceError(
            f"The camera detects no light from the {colour} LEDs nearest the axis. Uncover the "
            "camera, block ambient light, and check the board's power and `centre_led` under "
            f"[board]. A trigger latency above {MAX_LATENCY_FRAMES} frames has the same effect.",
            ErrorCode.NO_LIGHT,
            colour=colour,
        )

    def _merge_exposures(self, trial: Trial, leds: Leds, colour: Colour) -> Frame:
        """Add the plan's averages and brackets, in counts at the trial's exposure."""
        first, plan, black = trial.frame, self._rig.plan, np.float32(self.black_level)
        if not plan.merges_exposures:
            return first
        signal = first.pixels - black
        weight = np.ones_like(signal)  # in units of the first exposure
        max_counts = self._settings.bracket_fill * (first.white_level - black)
        for factor in np.repeat([1, *plan.hdr_brackets], plan.averages)[1:].tolist():
            frame = self.acquire_frame(leds, colour, trial.exposure_ms * factor)
            ratio = (frame.exposure_ms or 1) / (first.exposure_ms or 1)
            counts = frame.pixels - black
            linear = counts < max_counts if factor > 1 else True
            np.add(signal, counts, out=signal, where=linear)
            np.add(weight, ratio, out=weight, where=linear)
        return replace(first, pixels=signal / weight + black)


def _retry_lost_frames[T](operation: Callable[[], T]) -> T:
    for _ in range(MAX_ATTEMPTS):
        try:
            return operation()
        except FrameLost as error:
            lost = error
    message = f"{MAX_ATTEMPTS} consecutive frames failed. {lost}"
    raise DeviceError(message, lost.code, **lost.values) from lost
