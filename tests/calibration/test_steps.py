import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from fpmscope import CancelToken, Plan, Rig, acquire, calibrate
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.relabel import rotate_board_180
from fpmscope.calibration.step_table import STEPS, analyse_step
from fpmscope.calibration.steps.flat_field import FlatFieldFrame
from fpmscope.calibration.warning import WarningCode
from fpmscope.data.events import NO_LISTENERS
from fpmscope.data.patterns import Patterns
from fpmscope.devices.mock.camera import BLACK_LEVEL, ELECTRONS_PER_COUNT
from fpmscope.devices.mock.flaws import Flaws, careful_build, fresh_build
from fpmscope.devices.mock.imaging import compute_true_pupil
from fpmscope.errors import CalibrationError, Cancelled, ErrorCode, FpmError
from fpmscope.optics.geometry import compute_falloff, compute_sines
from fpmscope.optics.pupil import compute_defocus_rad_per_um
from fpmscope.reconstruction.system_model import compute_field_terms
from fpmscope.rig import Board, Camera
from fpmscope.rig.calibration import Calibration
from fpmscope.workflows.calibrate import check_calibration
from tests.benchmarks.calibration import MAX_ERRORS, WIRING_KEYS, compute_pose_errors

GREEN_RIG = Rig(board=Board(wavelength_um={"green": 0.532}), plan=Plan(window=9))
SMALL_RIG = GREEN_RIG.changed(camera=Camera(width_px=160, height_px=120), plan=Plan(window=7))


def parse_metric(result, name):
    return float(result.metrics[name].split()[0].rstrip("%"))


def get_warning_codes(result):
    assert all(str(warning) for warning in result.warnings)  # every text field has a value
    return [warning.code for warning in result.warnings]


def expect_error_code(code):
    return pytest.raises(FpmError, check=lambda error: error.code == code)


def build_aligned_rig(rig):
    """Imperfect parts, on a board with the nominal pose."""
    return careful_build(rig.changed(calibration=Calibration()))


def test_a_fresh_build_is_measured_to_the_targets(create_harness):
    imperfections = fresh_build(Rig(), 4)
    harness = create_harness(Rig(), imperfections, "micrometer", 4)
    harness.run("pixel_size")
    harness.mock.sample = "tissue"
    assert harness.run("wiring").is_ok
    focus_result = harness.run("focus")
    assert focus_result.defocus_um == pytest.approx(imperfections.defocus_um["green"], abs=8)
    assert get_warning_codes(focus_result) == [WarningCode.OUT_OF_FOCUS]
    assert focus_result.warnings[0].values["direction"] == "towards"
    harness.mock.focus_um -= focus_result.defocus_um
    assert harness.run("focus").is_ok
    rig = harness.run("geometry").rig
    for key in WIRING_KEYS:
        assert getattr(rig.board, key) == getattr(imperfections.rig.board, key)
    assert np.all(np.less(compute_pose_errors(rig.board, imperfections.rig.board), MAX_ERRORS))
    assert rig.objective.na == pytest.approx(imperfections.rig.objective.na, rel=0.005)
    assert not harness.mock.board.lit


def test_wiring_needs_neither_the_pixel_size_nor_focus_nor_stain(create_harness):
    imperfections = fresh_build(Rig(), 2)
    board = create_harness(Rig(), imperfections, "cells", 2).run("wiring").rig.board
    assert board.serpentine and board.dead_leds
    for key in WIRING_KEYS:
        assert getattr(board, key) == getattr(imperfections.rig.board, key)


def test_geometry_detects_180_degree_rotation_and_the_user_can_override_it(create_harness):
    rig = GREEN_RIG.changed(
        board=Board(rows=7, columns=7, wavelength_um={"green": 0.532}), plan=Plan(window=7)
    )
    expected = rotate_board_180(rig.board.changed(shift_mm=(0.8, 0)))
    harness = create_harness(rig, Flaws(rig.changed(board=expected)))
    actual = harness.run("geometry")
    assert WarningCode.ROTATED_180 in get_warning_codes(actual)
    assert actual.rig.board.flip_x and actual.rig.board.flip_y
    assert np.all(np.less(compute_pose_errors(actual.rig.board, expected), MAX_ERRORS))
    assert abs(actual.rig.calibration.extra_curvature_per_mm) < 3e-4
    harness.procedure.rotate_board_180()
    board = harness.run("wiring").rig.board
    assert not (board.flip_x or board.flip_y)


def test_dark_field_resolves_180_degree_rotation_without_edge_leds(create_harness):
    coarse = GREEN_RIG.changed(board=GREEN_RIG.board.changed(pitch_mm=10, height_mm=165))
    actual = create_harness(
        coarse, Flaws(coarse.changed(board=rotate_board_180(coarse.board))), seed=6
    ).run("wiring")
    assert actual.is_ok and actual.rig.board.flip_x and actual.rig.board.flip_y


def test_small_field_warns_of_180_degree_ambiguity(create_harness):
    tiny = GREEN_RIG.changed(camera=Camera(width_px=96, height_px=96))
    result = create_harness(tiny, Flaws(tiny)).run("wiring")
    assert get_warning_codes(result) == [WarningCode.ROTATION_AMBIGUOUS]


@pytest.mark.parametrize(("target", "magnification"), [("micrometer", 3.62), ("usaf", 4.41)])
def test_the_pixel_size_comes_from_either_target(create_harness, target, magnification):
    actual_rig = GREEN_RIG.changed(
        objective=GREEN_RIG.objective.changed(magnification=magnification)
    )
    actual = (
        create_harness(GREEN_RIG, Flaws(actual_rig, {"green": 20}), target, 1).run("pixel_size").rig
    )
    assert actual.objective.magnification == pytest.approx(magnification, rel=0.002)


@pytest.mark.parametrize("sample", ["tissue", "blank"])
def test_no_pixel_size_is_read_from_another_slide(create_harness, sample):
    with expect_error_code(ErrorCode.WRONG_SLIDE):
        create_harness(SMALL_RIG, Flaws(SMALL_RIG), sample).run("pixel_size")


def test_camera_levels_gain_and_hot_pixels_are_measured(create_harness):
    imperfections = replace(Flaws(SMALL_RIG), hot_pixels={(3, 150): 2.0, (100, 17): 200.0})
    actual = create_harness(SMALL_RIG, imperfections).run("camera")
    assert actual.is_ok
    assert actual.rig.camera.black_level == pytest.approx(BLACK_LEVEL, abs=0.1)
    assert set(actual.rig.calibration.hot_pixels) == set(imperfections.hot_pixels)
    assert parse_metric(actual, "Gain") == pytest.approx(ELECTRONS_PER_COUNT, rel=0.08)


@pytest.mark.parametrize(
    ("fault", "code"),
    [({"room_light": 0.003}, WarningCode.ROOM_LIGHT), ({"flicker": 0.05}, WarningCode.FLICKER)],
)
def test_room_light_and_flicker_produce_warnings(create_harness, fault, code):
    result = create_harness(SMALL_RIG, replace(Flaws(SMALL_RIG), **fault)).run("camera")
    assert get_warning_codes(result) == [code]


def test_a_camera_with_gamma_is_refused(create_harness, monkeypatch):
    harness = create_harness(SMALL_RIG, Flaws(SMALL_RIG))
    linear = harness.microscope.camera._simulate_exposure

    def expose_with_gamma(cancel):
        light = (linear(cancel) - float(BLACK_LEVEL)).clip(0) / (4095 - BLACK_LEVEL)
        return (BLACK_LEVEL + (4095 - BLACK_LEVEL) * light**0.7).astype(np.uint16)

    monkeypatch.setattr(harness.microscope.camera, "_simulate_exposure", expose_with_gamma)
    with expect_error_code(ErrorCode.NONLINEAR_FRAMES):
        harness.run("camera")


@pytest.mark.parametrize(
    ("step", "sample", "fault", "code"),
    [
        ("devices", "tissue", {"covered": True}, ErrorCode.NO_LIGHT),
        ("geometry", "tissue", {"covered": True}, ErrorCode.NO_LIGHT),
        ("camera", "tissue", {"room_light": 0.05}, ErrorCode.STRAY_LIGHT),
        ("wiring", "blank", {}, ErrorCode.NO_DETAIL),
        ("focus", "blank", {}, ErrorCode.NO_DETAIL),
        ("geometry", "blank", {}, ErrorCode.NO_DETAIL),
        ("verify", "blank", {}, ErrorCode.NO_DETAIL),
        ("flat_field", "tissue", {}, ErrorCode.WRONG_SLIDE),
    ],
)
def test_failed_step_has_an_error_code_and_changes_nothing(
    create_harness, step, sample, fault, code
):
    harness = create_harness(SMALL_RIG, replace(Flaws(SMALL_RIG), **fault), sample)
    with expect_error_code(code):
        harness.run(step)
    assert (harness.procedure.rig, harness.procedure.results) == (SMALL_RIG, {})
    assert not harness.mock.board.lit


def test_cancelled_step_changes_nothing_and_clears_the_leds(create_harness):
    harness, cancel = create_harness(SMALL_RIG, Flaws(SMALL_RIG)), CancelToken()
    with pytest.raises(Cancelled):
        harness.run(
            "wiring", cancel=cancel, on_pixels=lambda _: harness.mock.board.lit and cancel.cancel()
        )
    assert harness.procedure.rig == SMALL_RIG
    assert not harness.mock.board.lit


def test_vignetting_is_mapped_and_the_colours_are_balanced():
    rig, led, shape = Rig(), (9, 9), (2048, 2448)
    at_um = (np.moveaxis(np.indices(shape, np.float32), 0, -1) - (1023.5, 1223.5)) * rig.pixel_um
    expected = np.array([1, 0.02, -0.05, -0.1, 0, -0.1])
    falloff = compute_falloff(compute_sines([rig.board.get_position_mm(led, "green")], at_um))[
        ..., 0
    ]
    light = (1000 * falloff * (compute_field_terms(at_um) @ expected)).astype(np.float32)
    fields = {
        "red": FlatFieldFrame(led, 5, 4000, light / 2),
        "green": FlatFieldFrame(led, 5, 4000, light),
    }
    colours = analyse_step(
        STEPS["flat_field"], fields, rig, JobControl(NO_LISTENERS, CancelToken())
    ).rig.calibration.colours
    assert colours["green"].flat_field == pytest.approx(expected, abs=2e-3)
    red, green = (colours[name].exposure_ms[0][1] for name in fields)
    assert red == pytest.approx(2 * green, rel=0.01)


def test_brightness_exposures_and_aberration_are_found_and_reach_a_capture(
    create_harness, tmp_path
):
    imperfections = build_aligned_rig(GREEN_RIG)
    harness = create_harness(GREEN_RIG, imperfections)
    harness.run("leds")
    rig = harness.run("aberration").rig
    measured = rig.calibration.colours["green"]

    actual = np.array(measured.led_brightness)
    expected = np.array([imperfections.led_brightness[led, "green"] for led in rig.board.leds])
    assert np.sum(actual != 1) > 70
    assert np.std((actual / expected)[actual != 1]) < 0.5 * np.std(expected)
    for at_um in [(0, 0), (-800, 900)]:
        pupil = compute_true_pupil(
            imperfections, "green", np.array(at_um), -imperfections.defocus_um["green"]
        )
        weights = np.pad(pupil.zernike_rad, (0, 4))
        weights[0] += pupil.defocus_um * compute_defocus_rad_per_um(pupil.na, pupil.wavelength_um)
        error = np.array(measured.zernike_rad) @ compute_field_terms(at_um) - weights
        assert np.linalg.norm(error) < 0.04 < 0.4 * np.linalg.norm(weights)

    plan = rig.plan.changed(roi="64x64", window=3)
    capture = acquire(replace(harness.microscope, rig=rig), tmp_path / "next.ome.zarr", plan)
    assert capture.rig.calibration == rig.calibration
    assert capture.stacks[0].exposure[0] == pytest.approx(measured.exposure_ms[0][1])


def test_only_a_verified_rig_is_saved(create_harness, tmp_path):
    moved = SMALL_RIG.changed(board=SMALL_RIG.board.changed(shift_mm=(1.5, 0), rotation_deg=3))
    harness, path = create_harness(SMALL_RIG, Flaws(moved)), tmp_path / "rig.toml"
    with expect_error_code(ErrorCode.POOR_FIT):
        harness.run("verify")
    with expect_error_code(ErrorCode.NOT_VERIFIED):
        harness.procedure.save(path)

    harness.run("geometry")
    verification = harness.run("verify")
    assert (
        parse_metric(verification, "Residual after")
        < parse_metric(verification, "Residual before") / 5
    )
    assert harness.procedure.verified
    harness.procedure.rotate_board_180()
    assert harness.procedure.results.keys() == {"wiring"}
    with expect_error_code(ErrorCode.NOT_VERIFIED):
        harness.procedure.save(path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({}, None),
        ({"shift_mm": (0.6, 0)}, WarningCode.BOARD_SHIFTED),
        ({"flip_x": True}, WarningCode.ORIENTATION_CHANGED),
    ],
)
def test_check_step_reports_pose_changes(create_harness, change, code):
    actual = create_harness(
        SMALL_RIG, build_aligned_rig(SMALL_RIG.changed(board=SMALL_RIG.board.changed(**change)))
    ).run("check")
    assert get_warning_codes(actual) == ([code] if code else [])


def test_capture_with_multi_led_patterns_is_rejected(create_harness, tmp_path):
    microscope = create_harness(SMALL_RIG, Flaws(SMALL_RIG)).microscope
    capture = acquire(microscope, tmp_path / "c.ome.zarr", Plan(window=3, roi="64x64"))
    patterns = Patterns.from_rows(({index: 1, (index + 1) % 9: 1} for index in range(9)), 9)
    capture = replace(capture, stacks=(replace(capture.stacks[0], patterns=patterns),))
    with pytest.raises(CalibrationError, match="one LED per frame"):
        calibrate(capture, tmp_path / "rig.toml")
    with expect_error_code(ErrorCode.INVALID_FRAMES):
        check_calibration(capture, rig=SMALL_RIG)


def test_step_modules_have_both_functions_and_import_no_torch():
    script = """
import sys
from fpmscope.calibration.step_table import CHECK_STEP, STEPS
for step in (*STEPS.values(), CHECK_STEP):
    assert step.load_module().acquire_frames and step.load_module().analyse_frames
    assert "torch" not in sys.modules, step.name
"""
    subprocess.run([sys.executable, "-c", script], check=True)
