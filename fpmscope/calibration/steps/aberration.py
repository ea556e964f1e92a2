"""The pupil's Zernike terms over the field, from fits at several field positions."""

import numpy as np
from numpy.typing import ArrayLike

from fpmscope.calibration.charts import Chart, ChartSeries, ImageChart, LineChart
from fpmscope.calibration.context import CORNERS, CalibrationContext
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.step_result import (
    StepResult,
    get_colour_calibration,
    get_colours,
    get_main_colour,
    update_colour_calibration,
)
from fpmscope.calibration.warning import WarningCode, select_warnings
from fpmscope.data.capture import Capture
from fpmscope.data.events import StageCode
from fpmscope.optics.geometry import Floats
from fpmscope.optics.zernike import DEFOCUS, NAMES
from fpmscope.rig import Colour, Rig

ABERRATION_WARNING_RAD = 0.8
MIN_POSITIONS = 4
MIN_COVERAGE = 0.4  # of the sensor's sides, to extrapolate a map to its corners
PUPIL_RADII = 1.3  # the largest illumination NA


def acquire_frames(context: CalibrationContext) -> list[Capture]:
    return context.acquire_captures([get_colours(context.rig)] * (1 + len(CORNERS)), 1, PUPIL_RADII)


def analyse_frames(captures: list[Capture], rig: Rig, job: JobControl) -> StepResult:
    from fpmscope.calibration.estimators.probes import Probe, create_probes, fit_probes
    from fpmscope.optics.pupil import compute_defocus_rad_per_um
    from fpmscope.reconstruction.selfcal import field
    from fpmscope.reconstruction.system_model import compute_field_terms
    from fpmscope.rendering import images

    colours = captures[0].colours
    main = get_main_colour(colours)
    sensor_um = np.array([rig.camera.height_px, rig.camera.width_px]) * rig.pixel_um
    maps: dict[Colour, Floats] = {}
    mapped = True
    for colour, colour_job in job.split_by_colour(colours):
        probes, fitter = create_probes(captures, rig, colour), Probe.fit_pupil
        if not get_colour_calibration(rig, colour).led_brightness:
            fitter = Probe.fit_all_parameters
            if not _is_field_covered([probe.raw.centre_um for probe in probes], sensor_um):
                probes = probes[:1]
        fits = [fit for _, fit in fit_probes(probes, fitter, StageCode.FITTING_PUPIL, colour_job)]
        positions_um = np.array([fit.at_um for fit in fits])
        maps[colour] = field.fit_field_maps(fits).zernike_map
        if not _is_field_covered(positions_um, sensor_um):
            mean_weights = compute_field_terms(positions_um).mean(0) @ maps[colour]
            maps[colour], mapped = np.outer(compute_field_terms((0, 0)), mean_weights), False

    na, wavelengths_um = rig.objective.na, rig.board.wavelength_um
    per_um = {name: compute_defocus_rad_per_um(na, wavelengths_um[name]) for name in colours}
    focus_um = maps[main][0, 0] / per_um[main]  # of this slide only, so it is not stored
    metrics = {}
    for colour, weights in maps.items():
        weights[0, 0] -= focus_um * per_um[colour]
        rig = update_colour_calibration(rig, colour, zernike_rad=weights.T.round(4).tolist())
        if colour != main:
            metrics[f"Focus of {colour}"] = f"{weights[0, 0] / per_um[colour]:+.1f} µm from {main}"

    grid_um = np.moveaxis(np.mgrid[-0.5:0.5:41j, -0.5:0.5:49j], 0, -1) * sensor_um
    error_rad = np.linalg.norm(compute_field_terms(grid_um) @ maps[main], axis=-1)
    axial = maps[main][0]
    strongest, on_axis = int(np.abs(axial).argmax()), float(np.linalg.norm(axial))
    metrics = {
        "On the axis": f"{on_axis:.2f} rad RMS",
        "Worst corner": f"{error_rad.max():.2f} rad RMS" if mapped else "not measured",
        "Strongest term": f"{NAMES[DEFOCUS + strongest]}, {axial[strongest]:+.2f} rad",
        **metrics,
    }
    pupil = images.compute_pupil_phase(dict(enumerate(axial.tolist(), DEFOCUS)))
    limit = max(0.1, float(np.nanmax(np.abs(pupil))))
    indices = DEFOCUS + np.arange(len(axial))
    series = [ChartSeries(indices, weights[0], colour, "dots") for colour, weights in maps.items()]
    title, limits = f"Pupil on the axis, {main}", (-limit, limit)
    charts: list[Chart] = [
        ImageChart(title, pupil, None, images.PUPIL_COLORMAP, limits, "rad"),
        LineChart("Zernike terms on the axis", "Noll index", "rad", series),
    ]
    if mapped:
        title, limits = "Aberration over the field", (0.0, float(error_rad.max()))
        charts.append(ImageChart(title, error_rad, sensor_um[1], "cividis", limits, "rad RMS"))
    conditions = {
        WarningCode.STRONG_ABERRATION: on_axis > ABERRATION_WARNING_RAD,
        WarningCode.FIELD_NOT_COVERED: not mapped and len(captures) > 1,
    }
    summary = f"The aberration on the axis is {on_axis:.2f} rad RMS."
    return StepResult(rig, summary, metrics, charts, select_warnings(conditions, rms_rad=on_axis))


def _is_field_covered(positions_um: ArrayLike, sensor_um: Floats) -> bool:
    positions = np.asarray(positions_um)
    spans_um = np.ptp(positions, axis=0)
    return len(positions) >= MIN_POSITIONS and all(spans_um > MIN_COVERAGE * sensor_um)
