"""Self-calibration's searches, its findings and its warm starts."""

import numpy as np
import pytest

from fpmscope import CancelToken, reconstruct
from fpmscope.data.events import NO_LISTENERS, create_emitter
from fpmscope.data.report import DiagnosticCode as Code
from fpmscope.optics.geometry import compute_sines
from fpmscope.reconstruction.compute import open_thread_pool
from fpmscope.reconstruction.selfcal import run
from fpmscope.reconstruction.selfcal.layout import find_snake_order
from fpmscope.reconstruction.selfcal.run import run_self_calibration
from fpmscope.reconstruction.settings import DEFAULT_SOLVER
from fpmscope.region import Region
from tests.scenes import Scene, create_led_grid

SCENE = Scene((96, 96), leds=create_led_grid(7), defocus_um=40)
SINES = compute_sines(SCENE.leds)


def calibrate_capture(capture, progress=NO_LISTENERS, **options):
    with open_thread_pool() as pool:
        arguments = Region(0, 0, *capture.shape), pool, progress, CancelToken(), DEFAULT_SOLVER
        return run_self_calibration(capture, *arguments, **options)[0]


def get_severities(calibration):
    return {code: severity for code, severity, _ in calibration.findings}


def measure_sine_error(system, expected=SINES):
    return np.abs(system.compute_sines() - expected).max()


def reverse_odd_rows(leds):
    grid = leds.reshape(7, 7, 3).copy()
    grid[1::2] = grid[1::2, ::-1]
    return grid.reshape(-1, 3)


@pytest.mark.parametrize(
    ("leds", "code"),
    [
        (SCENE.leds * [1, -1, 1], Code.BOARD_MIRRORED),
        (SCENE.leds[:, [1, 0, 2]], Code.BOARD_TRANSPOSED),
        (SCENE.leds[:, [1, 0, 2]] * [1, -1, 1], Code.BOARD_ROTATED_90),
    ],
)
def test_a_wrong_orientation_is_corrected_up_to_180_degrees(leds, code):
    calibration = calibrate_capture(SCENE.create_capture(led_xyz_mm=leds))
    assert get_severities(calibration) == {code: "good", Code.PHASE_SIGN_AMBIGUOUS: "good"}
    assert min(measure_sine_error(calibration.system, sign * SINES) for sign in (1, -1)) < 0.003
    assert abs(calibration.pose.rotation_deg) < 0.5


def test_a_snake_order_is_corrected():
    calibration = calibrate_capture(SCENE.create_capture(led_xyz_mm=reverse_odd_rows(SCENE.leds)))
    assert get_severities(calibration) == {Code.LED_ORDER_CORRECTED: "good"}
    assert measure_sine_error(calibration.system) < 0.003


def test_a_wide_field_resolves_a_rotation_by_180_degrees():
    scene = Scene((144, 640), leds=create_led_grid(7), defocus_um=20)
    calibration = calibrate_capture(scene.create_capture(led_xyz_mm=scene.leds * [-1, -1, 1]))
    assert get_severities(calibration) == {Code.BOARD_ROTATED_180: "good"}
    assert measure_sine_error(calibration.system) < 0.003


@pytest.mark.parametrize("seed", range(5))
def test_the_rows_of_a_rotated_disc_of_leds_are_found(seed):
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[-5:6, -5:6]
    inside = np.hypot(y, x) < rng.uniform(3, 6)
    positions = 4 * (x + 1j * y)[inside] * np.exp(2j * np.pi * rng.random()) + rng.normal()
    leds = np.column_stack([positions.real, positions.imag, np.full(len(positions), 80)])
    is_odd = (y[inside] - y[inside].min()) % 2 == 1
    order = find_snake_order(leds)
    assert np.array_equal(y[inside][order], y[inside])
    assert np.array_equal(x[inside][order], np.where(is_odd, -x[inside], x[inside]))
    assert np.array_equal(find_snake_order(leds[order]), order)
    assert np.array_equal(find_snake_order(rng.permutation(leds)), np.arange(len(leds)))


def test_a_wrong_magnification_is_reported_as_ambiguous_and_a_wrong_na_as_corrected():
    calibration = calibrate_capture(SCENE.create_capture(pixel_um=SCENE.pixel_um * 1.1))
    ((code, severity, values),) = calibration.findings
    assert (code, severity) == (Code.SCALE_AMBIGUOUS, "doubtful")
    assert values["factor"] == pytest.approx(1 / 1.1, abs=0.02)
    calibration = calibrate_capture(SCENE.create_capture(na=0.085))
    assert get_severities(calibration) == {Code.NA_CORRECTED: "good"}
    assert calibration.system.na == pytest.approx(0.1, rel=0.02)


def test_plane_waves_get_corrected_angles_and_no_board_pose():
    nominal = 1.12 * SINES + [0.03, -0.04]
    calibration = calibrate_capture(SCENE.create_capture(led_xyz_mm=None, illumination_na=nominal))
    assert get_severities(calibration) == {Code.ANGLES_CORRECTED: "good"}
    assert measure_sine_error(calibration.system) < 0.004
    assert calibration.pose is None


def test_an_earlier_report_gives_the_layout_and_a_wrong_one_is_ignored(monkeypatch):
    capture = SCENE.create_capture(led_xyz_mm=reverse_odd_rows(SCENE.leds) + np.array([1, 0, 4]))
    report = reconstruct(capture, "inn-iwf").report
    with monkeypatch.context() as patch:
        patch.setattr(run, "rank_corrections", lambda *_: pytest.fail("searched for the layout"))
        calibration = calibrate_capture(capture, initial=report)
    assert Code.LED_ORDER_CORRECTED in get_severities(calibration)
    assert measure_sine_error(calibration.system) < 0.003

    report.colours[0].illumination_na = (SINES * [1, -1]).tolist()
    calibration = calibrate_capture(SCENE.create_capture(), initial=report)
    assert not calibration.findings and measure_sine_error(calibration.system) < 0.003


def test_progress_advances_within_a_single_probe():
    fractions = []
    calibrate_capture(SCENE.create_capture(), create_emitter(lambda _, at: fractions.append(at)))
    assert fractions == sorted(fractions) and fractions[-1] == 1
    assert np.diff(fractions).max() < 0.3
