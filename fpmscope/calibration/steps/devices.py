"""Check that the devices respond and that the nominal design is feasible."""

from dataclasses import dataclass

from fpmscope.calibration.charts import ImageChart, render_led_map
from fpmscope.calibration.context import CalibrationContext, SignalArray
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.step_result import StepResult
from fpmscope.calibration.warning import StepWarning, WarningCode
from fpmscope.data.events import StageCode
from fpmscope.rig import Led, Rig
from fpmscope.rig.design import require_feasible_design


@dataclass(frozen=True)
class DeviceCheckFrames:
    camera: str
    board: str
    sensor_shape: tuple[int, int]
    bright_leds: list[Led]
    exposure_ms: float
    image: SignalArray


def acquire_frames(context: CalibrationContext) -> DeviceCheckFrames:
    context.progress.report_progress(StageCode.DETECTING_LIGHT, 0)
    bright = context.find_bright_leds()
    reader, camera = context.select_roi(256), context.microscope.camera
    exposure_ms = reader.find_exposure_ms(bright[0], context.colour)
    return DeviceCheckFrames(
        f"{camera.info}, {camera.pixel_format}",
        context.microscope.board.description,
        camera.limits.sensor_shape,
        bright,
        exposure_ms,
        reader.measure_signal(bright[:1], context.colour, exposure_ms)[0],
    )


def analyse_frames(frames: DeviceCheckFrames, rig: Rig, job: JobControl) -> StepResult:
    height, width = frames.sensor_shape
    rig = rig.changed(camera=rig.camera.changed(height_px=height, width_px=width))
    design = require_feasible_design(rig)
    bright_mask = {led: float(led in frames.bright_leds) for led in rig.board.leds}
    image, expected = frames.image, design.bright_field_leds
    metrics = {
        "Camera": frames.camera,
        "Sensor": f"{width} × {height} pixels",
        "LED board": frames.board,
        "Bright-field LEDs": f"{len(frames.bright_leds)} found, {expected} expected",
        "Exposure": f"{frames.exposure_ms:.3g} ms",
    }
    width_um, limits = image.shape[1] * rig.pixel_um, (0, float(image.max()))
    charts = (
        ImageChart("Under the brightest LED", image, width_um, limits=limits),
        render_led_map("Bright-field LEDs, nominal wiring", rig.board, bright_mask, limits=(0, 1)),
    )
    warnings = [
        StepWarning(WarningCode.MARGINAL_DESIGN, {"caution": text}) for text in design.cautions
    ]
    return StepResult(rig, "The camera detects the LEDs.", metrics, charts, warnings)
