"""The nominal system model, from the capture and its rig. Self-calibration starts from it."""

from dataclasses import replace

import numpy as np

from fpmscope.data.capture import Capture, Stack
from fpmscope.errors import ErrorCode, ReconstructionError
from fpmscope.optics.geometry import Floats, compute_falloff, compute_sines
from fpmscope.reconstruction.dpc import is_dpc_stack
from fpmscope.reconstruction.selfcal.pose import apply_pose
from fpmscope.reconstruction.system_model import ZERNIKE_TERMS, SystemModel, compute_field_terms
from fpmscope.rig import Colour
from fpmscope.rig.calibration import Calibration, ColourCalibration
from fpmscope.rig.design import require_feasible_design
from fpmscope.rig.sampling import require_min_pixel_size

MIN_FRAMES = 4


def drop_incomplete_colours(capture: Capture) -> tuple[Capture, list[Colour]]:
    """Drop the colours with too few stored frames. Also returns their names."""
    enough = tuple(stack for stack in capture.stacks if stack.stored.sum() >= MIN_FRAMES)
    kept = replace(capture, stacks=enough) if enough else capture
    return kept, [colour for colour in capture.colours if colour not in kept.colours]


def require_usable_geometry(capture: Capture) -> None:
    for stack in capture.stacks:
        require_min_pixel_size(capture.rig, stack.wavelength_um, max(capture.shape))
        board = capture.rig.board.changed(wavelength_um={stack.colour: stack.wavelength_um})
        rig = capture.rig.model_copy(update={"board": board})
        require_feasible_design(rig, stack.colour, stack.led_xyz_mm)


def build_nominal_system(capture: Capture, stack: Stack) -> SystemModel:
    """Its doses are correct only up to a factor, and its noise is zero."""
    if (stored_count := int(stack.stored.sum())) < MIN_FRAMES:
        message = (
            f"The capture has {stored_count} {stack.colour} frames, and a reconstruction needs at "
            f"least {MIN_FRAMES}. Resume the capture."
        )
        raise ReconstructionError(message, ErrorCode.CAPTURE_INCOMPLETE, path=capture.path)
    patterns, calibration = stack.patterns, capture.rig.calibration
    brightness = compute_falloff(compute_sines(stack.led_xyz_mm)) * _get_brightness(capture, stack)
    weights, peaks = patterns.weights * brightness[patterns.led_indices], np.zeros(len(patterns))
    np.maximum.at(peaks, patterns.frame_indices, weights)
    dose = stack.exposure * peaks
    system = SystemModel(
        wavelength_um=stack.wavelength_um,
        pixel_um=capture.pixel_um,
        na=capture.na,
        led_xyz_mm=stack.led_xyz_mm,
        dose=np.where(dose > 0, dose, 1),
        background=np.zeros(len(dose)),
        noise=np.zeros(len(dose)),
        used=stack.stored & (dose > 0),
        white_level=capture.rig.camera.white_level,
        multiplexing=replace(patterns, weights=weights / peaks[patterns.frame_indices]),
    )
    single_count = int(system.single_led.sum())
    if single_count < MIN_FRAMES and not is_dpc_stack(stack, capture.na):
        message = (
            f"Only {single_count} {stack.colour} frames have a single LED, and self-calibration "
            f"needs at least {MIN_FRAMES}. Use patterns that light each bright-field LED singly."
        )
        raise ReconstructionError(message, ErrorCode.INVALID_FRAMES, parameter="patterns")
    return _apply_calibration(system, calibration, capture, stack) if calibration else system


def _get_brightness(capture: Capture, stack: Stack) -> Floats:
    """(LED,): the rig's calibrated brightness, or else 1."""
    board, calibration = capture.rig.board, capture.rig.calibration
    measured = calibration.colours.get(stack.colour) if calibration else None
    if stack.leds is None or not measured or len(measured.led_brightness) != len(board.leds):
        return np.ones(len(stack.led_xyz_mm))
    return np.asarray(np.reshape(measured.led_brightness, board.layout.shape)[tuple(stack.leds.T)])


def _apply_calibration(
    system: SystemModel, calibration: Calibration, capture: Capture, stack: Stack
) -> SystemModel:
    offset_um = compute_frame_offset_um(capture)
    measured = calibration.colours.get(stack.colour, ColourCalibration())
    zernike_map = np.zeros_like(system.zernike_map)
    for term, weights in enumerate(measured.zernike_rad[:ZERNIKE_TERMS]):
        zernike_map[:, term] = weights
    # The extra curvature tilts all the light of a frame that lies off the sensor's centre.
    tilt = np.array([*offset_um * calibration.extra_curvature_per_mm / 1e3, 0, 0])
    return replace(
        system,
        led_xyz_mm=apply_pose(system.led_xyz_mm, tilt),
        edge_width=calibration.aperture_edge or system.edge_width,
        extra_curvature_per_mm=calibration.extra_curvature_per_mm,
        zernike_map=recentre_map(zernike_map, offset_um),
        flat_map=recentre_map(np.array(measured.flat_field or system.flat_map), offset_um),
        hot_um=_locate_hot_pixels_um(calibration, capture),
    )


def _locate_hot_pixels_um(calibration: Calibration, capture: Capture) -> Floats:
    sensor = capture.rig.camera.height_px, capture.rig.camera.width_px
    located = capture.corner_px is not None or capture.shape == sensor
    pixels = np.reshape(calibration.hot_pixels if located else (), (-1, 2))
    from_centre_um = (pixels - (np.array(sensor) - 1) / 2) * capture.pixel_um
    return np.asarray(from_centre_um - compute_frame_offset_um(capture))


def recentre_map(field_map: Floats, origin_um: Floats) -> Floats:
    """The same map, as weights of `compute_field_terms` about another origin."""
    points_um = 1e3 * np.mgrid[-1:2, -1:2].reshape(2, -1).T
    values = compute_field_terms(points_um + origin_um) @ field_map
    return np.asarray(np.linalg.lstsq(compute_field_terms(points_um), values)[0])


def compute_frame_offset_um(capture: Capture) -> Floats:
    """(y, x) on the sample, from the centre of the sensor to the centre of the frames."""
    if capture.corner_px is None:
        return np.zeros(2)
    sensor = np.array([capture.rig.camera.height_px, capture.rig.camera.width_px])
    return np.asarray((capture.corner_px + (capture.shape - sensor) / 2) * capture.pixel_um)
