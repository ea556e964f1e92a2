"""Show a region of a result in another focal plane."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import Capture
from fpmscope.data.events import NO_LISTENERS
from fpmscope.data.result import Image, Result
from fpmscope.errors import ErrorCode, StoreError
from fpmscope.reconstruction.all_in_focus.single_plane import solve_plane
from fpmscope.reconstruction.compute import open_thread_pool
from fpmscope.reconstruction.methods import get_method
from fpmscope.reconstruction.refocus import refocus
from fpmscope.reconstruction.selfcal.nominal import drop_incomplete_colours
from fpmscope.reconstruction.selfcal.run import run_self_calibration
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.region import Region
from fpmscope.store.capture_store import open_capture

MARGIN_PX = 48  # in camera pixels: light from outside a region blurs into it
PHASE_WINDOW_PX = 41  # in camera pixels: coarser phase is taken from the result

_systems_by_result: dict[str, list[SystemModel]] = {}  # only the last, for a moving slider


def refocus_region(
    result: Result,
    capture_path: Path | None,
    colours: Sequence[int],
    region: Region,
    distance_um: float,
    cancel: CancelToken | None = None,
) -> tuple[Image, Image]:
    """(colour, y, x) amplitude and phase of `region`, which is in the result's pixels.

    The plane is solved from the frames, because each LED sees another depth shifted sideways.
    Without `capture_path`, the image is propagated instead, which is valid only for a thin sample.
    """
    camera_region = result.report.region_px
    scale = result.shape[0] // camera_region.height if capture_path else 1
    margin = MARGIN_PX * (scale if capture_path else 3)
    top, left = (max(0, start - margin) // scale * scale for start in region[:2])
    bottom, right = (
        min(side, math.ceil((span.stop + margin) / scale) * scale)
        for side, span in zip(result.shape, (region.rows, region.columns), strict=True)
    )
    stored = [
        tuple(
            result.layers[name][colour, top:bottom, left:right] for name in ("amplitude", "phase")
        )
        for colour in colours
    ]
    if capture_path is None:
        images = [
            refocus(
                *image,
                pixel_um=result.pixel_um,
                wavelength_um=result.report.colours[colour].wavelength_um,
                distance_um=distance_um,
            )
            for colour, image in zip(colours, stored, strict=True)
        ]
    else:
        corner = camera_region.top + top // scale, camera_region.left + left // scale
        area = Region(*corner, (bottom - top) // scale, (right - left) // scale)
        capture = open_capture(capture_path, result.time, result.position)
        cancel = cancel or CancelToken()
        capture, systems = _calibrate_capture(capture, result, cancel)
        indices = [capture.colours.index(result.colours[colour]) for colour in colours]
        inputs = [(capture.stacks[index], systems[index]) for index in indices]
        weights = result.report.settings.get("weights")
        options = get_method(result.report.method), weights and Path(weights), cancel
        solved = solve_plane(inputs, area, distance_um, scale, *options)
        images = [
            _match_levels(*image, *reference, window_px=PHASE_WINDOW_PX * scale)
            for image, reference in zip(solved, stored, strict=True)
        ]
    inner = Region(region.top - top, region.left - left, *region.shape)
    cropped = np.array(images, np.float32)[..., inner.rows, inner.columns]
    return cropped[:, 0], cropped[:, 1]


def _calibrate_capture(
    capture: Capture, result: Result, cancel: CancelToken
) -> tuple[Capture, list[SystemModel]]:
    if result.capture_id not in (None, capture.compute_id()):
        message = f"{capture.path} is not the capture of this result, so it cannot be refocused."
        raise StoreError(message, ErrorCode.CONFLICTING_PARAMETERS, path=capture.path)
    capture, report = drop_incomplete_colours(capture)[0], result.report
    key = f"{capture.path} {capture.colours} {report.model_dump_json()}"
    if (systems := _systems_by_result.get(key)) is None:
        with open_thread_pool() as pool:
            options = pool, NO_LISTENERS, cancel, get_method(report.method)
            systems = [
                item.system for item in run_self_calibration(capture, report.region_px, *options)
            ]
        _systems_by_result.clear()
        _systems_by_result[key] = systems
    return capture, systems


def _match_levels(
    amplitude: Image, phase: Image, stored_amplitude: Image, stored_phase: Image, *, window_px: int
) -> tuple[Image, Image]:
    """A region is normalised by itself, so its brightness and background are the result's."""
    difference = np.exp(1j * (phase - stored_phase))
    smooth = ndimage.uniform_filter(ndimage.uniform_filter(difference, window_px), window_px)
    gain = np.sqrt(np.mean(stored_amplitude**2) / np.mean(amplitude**2))
    return amplitude * gain, stored_phase + np.angle(difference * smooth.conj())
