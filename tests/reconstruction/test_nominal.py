"""A rig's calibration, as the solver starts from it."""

from dataclasses import replace

import numpy as np
import pytest

from fpmscope import Rig
from fpmscope.data.capture import Capture, Stack
from fpmscope.data.patterns import Patterns
from fpmscope.optics.geometry import compute_sines
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.selfcal.nominal import build_nominal_system
from fpmscope.reconstruction.system_model import compute_field_terms
from fpmscope.region import Region
from fpmscope.rig.calibration import Calibration, ColourCalibration

CORNER = (100, 1900)
CENTRE_UM = (np.add(CORNER, 32) - (1024, 1224)) * Rig().pixel_um
LEDS = np.array([(9, 9), (9, 10), (10, 9), (8, 9)])


def create_off_centre_system(**measured):
    """Four frames from a corner of the sensor, and the microscope that the solver gets."""
    rig = Rig(calibration=Calibration(**measured))
    on_board = np.array([rig.board.get_position_mm(led, "green") for led in LEDS])
    seen = on_board - (CENTRE_UM[1] / 1e3, CENTRE_UM[0] / 1e3, 0)
    frames = np.full((4, 64, 64), 100, np.float32)
    stack = Stack(
        "green",
        0.532,
        frames,
        seen,
        Patterns.create_identity(4),
        np.ones(4),
        np.ones(4, bool),
        LEDS,
    )
    return stack, build_nominal_system(Capture(rig, (stack,), CORNER), stack)


def test_maps_are_read_at_the_frames_position_on_the_sensor():
    zernike, flat = np.arange(12).reshape(2, 6) / 20, (1, 0.1, -0.05, -0.1, 0.02, -0.2)
    brightness = np.linspace(0.5, 1.5, 400)
    green = ColourCalibration(zernike_rad=zernike, flat_field=flat, led_brightness=brightness)
    (_, plain), (_, calibrated) = (
        create_off_centre_system(),
        create_off_centre_system(colours={"green": green}),
    )
    at_um = np.array([20.0, -15.0])
    terms = compute_field_terms(CENTRE_UM + at_um)
    assert calibrated.compute_zernike_rad(at_um)[:2] == pytest.approx(zernike @ terms)
    expected = brightness[LEDS @ (20, 1)] * (terms @ flat)
    assert calibrated.compute_dose(at_um) / plain.compute_dose(at_um) == pytest.approx(expected)


def test_extra_curvature_tilts_the_light_off_the_axis():
    stack, system = create_off_centre_system(extra_curvature_per_mm=0.005, aperture_edge=0.04)
    tilt = system.compute_sines() - compute_sines(stack.led_xyz_mm)
    assert tilt == pytest.approx(np.tile(0.005 * CENTRE_UM / 1e3, (4, 1)), rel=0.01)
    assert (system.curvature_per_mm, system.edge_width) == (pytest.approx(0.015), 0.04)


def test_a_known_hot_pixel_is_corrected_without_a_dark_frame():
    stack, system = create_off_centre_system(hot_pixels=[(140, 1921), (0, 0)])
    stack.frames[:, 40, 21] = 900

    def measure_peak(system):
        tile = RawTile.read(stack, Region(7, 2, 49, 40), system.pixel_um)
        return float(tile.read_light(system).max())

    assert measure_peak(system) == 100
    assert measure_peak(replace(system, hot_um=np.zeros((0, 2)))) == 900
