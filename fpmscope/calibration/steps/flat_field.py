"""The vignetting of a clear field, and the exposures for white balance."""

from dataclasses import dataclass

import numpy as np
from skimage.measure import block_reduce

from fpmscope.acquisition.exposure import get_exposure_table
from fpmscope.calibration.charts import Chart, ImageChart
from fpmscope.calibration.context import SCAN_PX, CalibrationContext, SignalArray
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.step_result import (
    StepResult,
    get_colour_calibration,
    get_colours,
    get_main_colour,
    update_colour_calibration,
)
from fpmscope.calibration.warning import WarningCode, select_warnings
from fpmscope.data.events import StageCode
from fpmscope.errors import CalibrationError, ErrorCode
from fpmscope.optics.geometry import Floats, compute_falloff, compute_sines
from fpmscope.rig import Colour, Led, Rig

BLOCK_PX = 16
FLAT_FIELD_FILL = 0.4  # of the camera's range; a sample's edges ring to twice the clear level
RESIDUAL_WARNING, MAX_RESIDUAL = 0.02, 0.05  # RMS about the smooth map
MIN_CORNER_FRACTION = 0.2


@dataclass(frozen=True)
class FlatFieldFrame:
    led: Led
    exposure_ms: float
    full_scale: float
    signal: SignalArray  # of the whole sensor


def acquire_frames(context: CalibrationContext) -> dict[Colour, FlatFieldFrame]:
    fields, colours = {}, get_colours(context.rig)
    leds, led_sines = context.list_working_leds()
    led = leds[np.abs(led_sines).argmin()]
    for index, colour in enumerate(colours):
        fraction = index / len(colours)
        context.progress.report_progress(StageCode.IMAGING_CLEAR_FIELD, fraction, colour=colour)
        exposure_ms = context.select_roi(SCAN_PX).find_exposure_ms(led, colour)
        reader = context.select_roi(None)
        signal = reader.measure_signal([led], colour, exposure_ms)[0]
        fields[colour] = FlatFieldFrame(led, exposure_ms, reader.full_scale, signal)
    return fields


def analyse_frames(fields: dict[Colour, FlatFieldFrame], rig: Rig, job: JobControl) -> StepResult:
    from fpmscope.reconstruction.system_model import compute_field_terms

    metrics, max_residual, exposures_ms = {}, 0.0, {}
    charts: tuple[Chart, ...] = ()
    for index, (colour, frame) in enumerate(fields.items()):
        job.progress.report_progress(StageCode.FITTING_FLAT_FIELD, index / len(fields))
        blocks, positions_um = _compute_block_means(frame, rig)
        led_xyz_mm = [rig.board.get_position_mm(frame.led, colour)]
        blocks /= compute_falloff(compute_sines(led_xyz_mm, positions_um))[..., 0]
        terms = compute_field_terms(positions_um)
        weights = np.linalg.lstsq(terms.reshape(blocks.size, -1), blocks.ravel())[0]
        level, smooth = float(weights[0]), terms @ weights
        if smooth.min() < MIN_CORNER_FRACTION * smooth.max():
            raise CalibrationError(
                "Part of the field is almost dark. Clear the light path, or use a camera adapter "
                "whose image fills the sensor. Skip this step if you use only the centre.",
                ErrorCode.NO_LIGHT,
            )
        residual = blocks / smooth - 1
        max_residual = max(max_residual, float(residual.std()))
        if max_residual > MAX_RESIDUAL:
            message = "The field is not clear. Move to an empty area, or remove the slide."
            raise CalibrationError(message, ErrorCode.WRONG_SLIDE, residual=max_residual)
        exposures_ms[colour] = frame.exposure_ms * FLAT_FIELD_FILL * frame.full_scale / smooth.max()
        table = _update_exposure_table(rig, colour, exposures_ms[colour])
        flat_field = (weights / level).round(5).tolist()
        rig = update_colour_calibration(rig, colour, flat_field=flat_field, exposure_ms=table)
        metrics[f"Darkest corner, {colour}"] = f"{smooth.min() / level:.1%} of the centre"
        if colour == get_main_colour(tuple(fields)):
            width_um = blocks.shape[1] * BLOCK_PX * rig.pixel_um
            limit = max(0.02, float(np.abs(smooth / level - 1).max())) * 100
            title, limits = f"Flat field, {colour}", (100 - limit, 100 + limit)
            charts = (
                ImageChart(title, 100 * smooth / level, width_um, "cividis", limits, "%"),
                ImageChart("Residual: dust", 100 * residual, width_um, "gray", (-5, 5), "%"),
            )
    metrics["White balance"] = ", ".join(f"{name} {ms:.3g} ms" for name, ms in exposures_ms.items())
    warnings = select_warnings({WarningCode.DUST: max_residual > RESIDUAL_WARNING})
    return StepResult(rig, f"The field is smooth to {max_residual:.1%}.", metrics, charts, warnings)


def _compute_block_means(frame: FlatFieldFrame, rig: Rig) -> tuple[Floats, Floats]:
    """Means over blocks of pixels, and the blocks' positions in µm."""
    height, width = (side // BLOCK_PX * BLOCK_PX for side in frame.signal.shape)
    blocks = block_reduce(frame.signal[:height, :width], BLOCK_PX, np.mean).astype(float)
    centres_px = (np.moveaxis(np.indices(blocks.shape), 0, -1) + 0.5) * BLOCK_PX
    return blocks, (centres_px - np.array(frame.signal.shape) / 2) * rig.pixel_um


def _update_exposure_table(
    rig: Rig, colour: Colour, exposure_ms: float
) -> list[tuple[float, float]]:
    """The exposure table with a new first ring. The others stay, or follow the plan's factor."""
    exposure_0_db_ms = float(f"{exposure_ms * 10 ** (rig.plan.gain_db / 20):.3g}")
    fixed = rig.changed(plan=rig.plan.changed(exposure_ms=exposure_0_db_ms, roi=None))
    (edge, _), (_, dark_field_ms) = get_exposure_table(fixed, colour)
    default_rings = [(1.0, min(dark_field_ms, rig.plan.longest_exposure_ms))]
    rings = get_colour_calibration(rig, colour).exposure_ms
    outer_rings = [ring for ring in rings[1:] if ring[0] > edge]
    return [(round(min(edge, 0.99), 4), exposure_0_db_ms), *(outer_rings or default_rings)]
