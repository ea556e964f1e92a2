"""The stage's axes, backlash and focus direction, from how the image follows each move."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fpmscope.acquisition import parallax
from fpmscope.calibration.context import (
    CENTRE,
    MAIN_REGION_SCALE,
    CalibrationContext,
    SensorPosition,
    SignalArray,
)
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.step_result import StepResult
from fpmscope.calibration.warning import WarningCode, select_warnings
from fpmscope.data.events import StageCode
from fpmscope.devices.stage import Stage
from fpmscope.errors import CalibrationError, DeviceError, ErrorCode
from fpmscope.optics.geometry import Floats
from fpmscope.rig import Rig

SHORT_MOVE = 0.2  # of the region's side, so that the images overlap at any orientation
APPROACH_UM = 200.0  # above any backlash, and always travelled upwards
BASELINE_ENDS: tuple[SensorPosition, ...] = ((0.0, 0.8), (0.8, 0.0))
MIN_BACKLASH_UM = 3.0
MAX_SCALE_ERROR, MAX_SKEW_DEG = 0.1, 2.0


@dataclass(frozen=True)
class StageMeasurement:
    moves_um: Floats  # (N, 2), as (x, y) of the stage
    displacements_um: Floats  # (N, 2), of the field along the image's (x, y)
    reversal_um: Floats  # the displacement between arrivals from above and from below
    focus_scale: float | None


class _StageProbe:
    """Images the sample after moves that are relative to the stage's initial position."""

    def __init__(self, context: CalibrationContext, stage: Stage) -> None:
        self._context, self._stage, self._rig = context, stage, context.rig
        self.start = stage.get_position()
        self.side_px = context.compute_probe_size_px(MAIN_REGION_SCALE)
        self._leds = [row.leds[0] for row in parallax.select_led_pair(self._rig, context.colour)]
        self._period_um = self._rig.board.wavelength_um[context.colour] / self._rig.objective.na
        reader = context.select_roi(self.side_px)
        self._exposure_ms = 0.8 * reader.find_exposure_ms(self._leds[0], context.colour)

    def move_stage(self, offset_um: Floats, backlash_um: float = APPROACH_UM) -> None:
        x_um, y_um = (offset_um + self.start[:2]).tolist()
        self._stage.move_to(x_um, y_um, backlash_um=backlash_um, cancel=self._context.cancel)

    def acquire_image(self, position: SensorPosition = CENTRE) -> tuple[SignalArray, Floats]:
        """With the (y, x) of its corner on the sensor."""
        signals = self._acquire_signals(position, 1)
        return signals[0], np.array(self._context.microscope.camera.roi[:2], float)

    def measure_displacement_um(
        self, reference: tuple[SignalArray, Floats], position: SensorPosition = CENTRE
    ) -> Floats:
        (image, corner_px), pixel_um = self.acquire_image(position), self._rig.pixel_um
        shift_px = parallax.measure_shift_px(reference[0], image, self._period_um / pixel_um)
        if shift_px is None:
            raise CalibrationError(
                "The images before and after a move do not match. Focus on a sample with detail "
                "all over the field, and check the controller's steps per millimetre.",
                ErrorCode.NO_DETAIL,
            )
        return np.asarray((shift_px - corner_px + reference[1])[::-1] * pixel_um)

    def measure_focus_scale(self) -> float:
        """Each step is half a depth of field, towards the middle of the travel."""
        low_um, high_um = self._stage.settings.z_range_um or (0, 0)
        step_um = self._period_um / self._rig.objective.na / 2
        step_um = math.copysign(step_um, low_um + high_um - 2 * self.start.z_um)
        colour, readings_um = self._context.colour, []
        led_xyz_mm = np.array([self._rig.board.get_position_mm(led, colour) for led in self._leds])
        for step_count in (1, 2):  # the first step takes up the backlash
            z_um = self.start.z_um + step_count * step_um
            self._stage.move_to(z_um=z_um, cancel=self._context.cancel)
            signals = list(self._acquire_signals(CENTRE, 2))
            readings_um.append(parallax.measure_defocus_um(signals, led_xyz_mm, self._rig, colour))
        first_um, second_um = readings_um
        if first_um is None or second_um is None or abs((second_um - first_um) / step_um) < 0.1:
            raise CalibrationError(
                "The focus does not follow the stage's z axis. Focus on a sample with detail or, "
                "if there is no focus motor, remove `z_range_um` under [stage].",
                ErrorCode.NO_DETAIL,
            )
        return (second_um - first_um) / step_um

    def _acquire_signals(self, position: SensorPosition, led_count: int) -> SignalArray:
        reader = self._context.select_roi(self.side_px, position)
        return reader.measure_signal(
            self._leds[:led_count], self._context.colour, self._exposure_ms
        )


def acquire_frames(context: CalibrationContext) -> StageMeasurement | None:
    if (stage := context.microscope.stage) is None:
        return None
    context.progress.report_progress(StageCode.MEASURING_STAGE, 0)
    probe = _StageProbe(context, stage)
    try:
        return _measure_stage(context, stage, probe)
    finally:
        if not context.cancel.cancelled:  # a cancelled stage must stay stopped
            with suppress(DeviceError):
                stage.move_to(*probe.start[: 2 + stage.has_focus_axis], cancel=context.cancel)


def _measure_stage(
    context: CalibrationContext, stage: Stage, probe: _StageProbe
) -> StageMeasurement:
    origin = np.zeros(2)
    probe.move_stage(origin)
    centre = probe.acquire_image()
    # The longer baselines move this area of the sample from one side of the sensor to the other.
    references = [probe.acquire_image(end) for end in BASELINE_ENDS]
    moves_um = list(SHORT_MOVE * min(centre[0].shape) * context.rig.pixel_um * np.eye(2))
    displacements_um = []
    for move_um in moves_um:
        probe.move_stage(move_um)
        displacements_um.append(probe.measure_displacement_um(centre))
    if abs(np.linalg.det(axes := np.linalg.solve(moves_um, displacements_um).T)) < 0.01:
        message = "The image does not follow both axes of the stage. Check the motors' power."
        raise CalibrationError(message, ErrorCode.DEVICE_FAILED)
    for index, ((y, x), reference) in enumerate(zip(BASELINE_ENDS, references, strict=True)):
        context.progress.report_progress(StageCode.MEASURING_STAGE, 0.4 + 0.2 * index)
        baseline_um = 2 * (reference[1] - centre[1])[::-1] * context.rig.pixel_um
        if np.abs(baseline_um).max() > moves_um[0][0]:
            moves_um.append(np.linalg.solve(axes, baseline_um))
            probe.move_stage(moves_um[-1])
            displacements_um.append(probe.measure_displacement_um(reference, (-y, -x)))
    probe.move_stage(origin + APPROACH_UM, 0)
    probe.move_stage(origin, 0)
    reversal_um = probe.measure_displacement_um(centre)
    focus_scale = probe.measure_focus_scale() if stage.has_focus_axis else None
    return StageMeasurement(
        np.array(moves_um), np.array(displacements_um), reversal_um, focus_scale
    )


def analyse_frames(measurement: StageMeasurement | None, rig: Rig, job: JobControl) -> StepResult:
    if measurement is None:
        return StepResult(rig, "The rig has no motorised stage.")
    axes = np.linalg.lstsq(measurement.moves_um, measurement.displacements_um)[0].T
    backlash_um = float(np.abs(np.linalg.solve(axes, measurement.reversal_um)).max())
    focus_scale = measurement.focus_scale
    settings = rig.stage.changed(
        axes=axes.round(5).tolist(),
        backlash_um=round(2 * backlash_um) if backlash_um > MIN_BACKLASH_UM else 0,
        focus_scale=focus_scale and round(focus_scale, 3),
    )
    x, y = axes[0] + 1j * axes[1]
    metrics = {
        f"Stage {name}": f"{abs(axis):.3f} µm per µm, {np.angle(axis, deg=True):+z.2f}° from x"
        for name, axis in (("x", x), ("y", y))
    }
    metrics["Backlash"] = f"{backlash_um:.0f} µm"
    if focus_scale:
        metrics["Stage z"] = f"{focus_scale:+.2f} µm of defocus per µm"
    conditions = {
        WarningCode.STAGE_SCALE: max(abs(abs(x) - 1), abs(abs(y) - 1)) > MAX_SCALE_ERROR,
        WarningCode.STAGE_SKEW: abs(abs(np.angle(y / x, deg=True)) - 90) > MAX_SKEW_DEG,
    }
    summary = "The image follows the stage."
    return StepResult(
        rig.changed(stage=settings), summary, metrics, (), select_warnings(conditions)
    )
