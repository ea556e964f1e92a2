"""The solver against scenes with a known truth, given only the nominal parameters."""

from dataclasses import replace

import numpy as np
import pytest

from fpmscope import Capture, reconstruct
from fpmscope.data.events import NO_LISTENERS
from fpmscope.data.report import DiagnosticCode
from fpmscope.data.tile_event import TileSolved
from fpmscope.optics.geometry import compute_sines
from fpmscope.reconstruction.dpc import dpc_phase
from fpmscope.reconstruction.methods import METHODS
from fpmscope.reconstruction.refocus import refocus
from tests.scenes import BLACK, Scene, compute_score, create_led_grid

LAB = Scene((128, 144), defocus_um=35, coma_rad=0.1, uneven_leds=0.1)


def solve_capture(capture, **options):
    return reconstruct(capture, "inn-iwf", **options)


def draw_speckle(y, x):
    """Fine absorbing detail all over, which gives every LED something to scatter."""
    rng = np.random.default_rng(1)
    y, x = y.astype(np.float32), x.astype(np.float32)
    waves = sum(
        np.sin(a * y + b * x + c) for a, b, c in rng.normal(0, [0.9, 0.9, 9], (300, 3)).tolist()
    )
    return 0.8 + 0.006 * waves


def assert_near_the_limit(scene, result, lost_db=1.5):
    quality = scene.score_result(result)
    assert quality.amplitude_db > min(scene.limit.amplitude_db - lost_db, 38)  # noise sets in
    assert quality.phase_rad < np.hypot(scene.limit.phase_rad, 0.09)


@pytest.fixture(scope="module")
def lab():
    return solve_capture(LAB.create_capture())


def test_aberration_is_found_and_removed(lab):
    raw = np.sqrt(LAB.frames[40] - float(BLACK))
    assert (
        LAB.score_result(lab).amplitude_db > compute_score(raw + 0j, LAB.truth, 2).amplitude_db + 10
    )
    assert_near_the_limit(LAB, lab)
    assert lab.defocus_um[0] == pytest.approx(35, abs=1)
    assert lab.report.colours[0].zernike_rad[8] == pytest.approx(0.1, abs=0.02)
    assert lab.verdict.status == "good"


def test_clear_slide_has_amplitude_one_and_the_report_records_the_settings(lab):
    assert np.median(lab.amplitude[0] / np.abs(LAB.truth)) == pytest.approx(1, abs=0.06)
    assert lab.pixel_um == pytest.approx(0.8625 * 144 / lab.amplitude.shape[2])
    entry = lab.report.colours[0]
    assert 0.532 / 0.27 < entry.resolution_um < 0.532 / 0.2
    assert len(entry.led_residual) == 81 and entry.error_curve[-1] < entry.error_curve[0]
    assert lab.report.settings["wirtinger_step"] and "torch" in lab.report.versions


def test_the_order_of_the_leds_and_the_unit_of_the_frames_do_not_matter(lab):
    order = np.random.default_rng(0).permutation(81)
    shuffled = LAB.create_capture(
        frames=(LAB.frames[order] - float(BLACK)) * 1e-6,
        led_xyz_mm=LAB.leds[order],
        exposure=LAB.exposure[order] * 1e3,
        black_level=0,
        white_level=None,
    )
    assert (
        LAB.score_result(solve_capture(shuffled)).amplitude_db
        > LAB.score_result(lab).amplitude_db - 0.5
    )


def test_a_displaced_board_is_found(lab):
    scene = replace(LAB, shift_mm=(2.1, -1.3), rotation_deg=-3, height_change_mm=6, defocus_um=-150)
    result = solve_capture(scene.create_capture())
    pose = result.report.colours[0].pose
    assert pose.shift_mm == pytest.approx((2.1, -1.3), abs=0.2)  # with the sample's own slope
    assert pose.rotation_deg == pytest.approx(-3, abs=0.15)
    assert pose.height_change_mm == pytest.approx(6, abs=1)
    assert result.defocus_um[0] == pytest.approx(-150, abs=2)
    assert scene.score_result(result).amplitude_db > LAB.score_result(lab).amplitude_db - 3


def test_a_wrong_nominal_aperture_and_dark_field_exposure_are_found(lab):
    dark = np.linalg.norm(compute_sines(LAB.leds), axis=1) > 0.1
    result = solve_capture(
        LAB.create_capture(na=0.11, exposure=LAB.exposure * np.where(dark, 5, 1))
    )
    assert result.report.colours[0].na == pytest.approx(0.1, rel=0.02)
    assert LAB.score_result(result).amplitude_db > LAB.score_result(lab).amplitude_db - 3


def test_single_displaced_leds_are_found():
    jitter = np.random.default_rng(2).normal(0, 0.3, (81, 3)) * [1, 1, 0]
    scene = replace(LAB, leds=LAB.leds + jitter)
    entry = solve_capture(scene.create_capture(led_xyz_mm=LAB.leds)).report.colours[0]
    before, after = (
        np.std(guess - compute_sines(scene.leds))
        for guess in (compute_sines(LAB.leds), entry.illumination_na)
    )
    assert after < 0.6 * before


def test_faults_of_real_frames_cost_little(lab):
    frames = LAB.frames + np.uint16(30)  # a black level that the capture does not specify
    frames[[31, 50]] = BLACK + 30
    rows, columns = np.random.default_rng(3).integers(0, 128, (2, 25))
    frames[:, rows, columns] += 900
    frames = frames.clip(max=2300)
    capture = LAB.create_capture(frames=frames, black_level=None, white_level=None)
    stack = replace(capture.stacks[0], stored=~np.isin(np.arange(81), [0, 23, 77]))
    result = solve_capture(replace(capture, stacks=(stack,)))
    assert LAB.score_result(result).amplitude_db > LAB.score_result(lab).amplitude_db - 2
    assert result.report.colours[0].black_level == pytest.approx(BLACK + 30, abs=5)
    values = {item.code: item.values for item in result.verdict.diagnostics}
    assert values[DiagnosticCode.DARK_FRAMES] == {"frame_numbers": [32, 51]}
    assert values[DiagnosticCode.FRAMES_MISSING] == {"count": 3, "total": 81}


def create_ring_leds():
    circles = [
        radius * np.exp(2j * np.pi * np.arange(n) / n)
        for radius, n in [(0, 1), (7, 8), (14, 14), (21, 20)]
    ]
    positions = np.concatenate(circles)
    return np.column_stack([positions.real, positions.imag, np.full(len(positions), 100)])


@pytest.mark.parametrize(
    "change",
    [
        {"leds": create_led_grid(8, 5)},
        {"leds": create_ring_leds()},
        {"binning": 2, "shape": (160, 160)},
        {"binning": 4, "shape": (192, 192)},
        {"shape": (32, 91)},
        {"sample": "cells", "defocus_um": 0},
        {
            "na": 0.3,
            "pixel_um": 0.3,
            "leds": create_led_grid(7, 10, 70),
            "defocus_um": 4,
            "wavelength_um": 0.47,
        },
    ],
    ids=["even grid", "rings", "aliased", "undersampled", "tiny", "transparent", "20x"],
)
def test_other_rigs_and_samples(change):
    scene = replace(LAB, **change)
    result = solve_capture(scene.create_capture())
    assert_near_the_limit(scene, result, lost_db=1.5 if scene.binning < 4 else 4)
    assert result.defocus_um[0] == pytest.approx(scene.defocus_um, abs=3)
    assert result.verdict.status == "good"


def test_plane_waves_can_be_specified_by_their_sines():
    scene = replace(LAB, leds=create_led_grid(9, 4e3, 1e5))
    result = solve_capture(
        scene.create_capture(led_xyz_mm=None, illumination_na=compute_sines(scene.leds))
    )
    assert_near_the_limit(scene, result)


def test_low_frequency_phase_is_continuous_across_tiles_and_unwraps(small_tiles):
    def draw_sample(y, x):
        hill = 5 * np.exp(-((x - 30) ** 2 + y**2) / (2 * 22**2))
        return draw_speckle(y, x) * np.exp(1j * (hill + 0.3 * np.sin(x / 30)))

    scene = Scene((200, 480), draw_sample, leds=create_led_grid(7), defocus_um=20)
    result = solve_capture(scene.create_capture(), unwrap=True)
    assert len(result.report.colours[0].tile_residual[0]) == 3
    assert scene.score_result(result).phase_rad < 0.04 * 5
    assert np.ptp(result.phase[0]) == pytest.approx(5.3, abs=0.7)
    assert np.abs(np.diff(result.phase[0], axis=1)).max() < 0.5
    by_column = (result.amplitude[0] / np.abs(scene.truth)).mean(axis=0)[24:-24]
    assert np.ptp(by_column) < 0.03 * by_column.mean()


def test_a_lens_that_is_not_telecentric_leaves_no_quadratic_phase():
    scene = Scene((160, 640), draw_speckle, leds=create_led_grid(7), extra_curvature_per_mm=0.012)
    result = solve_capture(scene.create_capture())
    assert result.report.colours[0].curvature_per_mm == pytest.approx(0.022, abs=0.003)
    assert scene.score_result(result).phase_rad < 0.15


def test_colours_get_their_own_focus_and_are_registered_and_balanced():
    def create_colour_capture(wavelength_um, defocus_um, offset_um):
        scene = Scene(
            (128, 128),
            lambda y, x: draw_speckle(y, x - offset_um),
            wavelength_um=wavelength_um,
            defocus_um=defocus_um,
        )
        return scene.create_capture(
            frames=(scene.frames - float(BLACK)) * wavelength_um**4, black_level=0, white_level=None
        )

    red, green = create_colour_capture(0.63, -30, 1.5), create_colour_capture(0.532, 15, 0)
    result = solve_capture(Capture(green.rig, red.stacks + green.stacks))
    assert result.colours == ("red", "green")
    assert result.defocus_um == pytest.approx((-30, 15), abs=1.5)
    inner = result.amplitude[:, 30:-30, 30:-30].reshape(2, -1)
    assert np.corrcoef(inner)[0, 1] > 0.9
    assert inner[0].mean() == pytest.approx(inner[1].mean(), rel=0.03)


def test_a_region_is_that_part_of_the_whole(lab):
    part = solve_capture(LAB.create_capture(), region=(20, 41, 70, 90))
    assert part.report.region_px == (20, 41, 70, 90)
    same = lab.amplitude[0, 40:180, 82:262]
    assert (
        np.std((part.amplitude[0] / part.amplitude.mean() - same / same.mean())[8:-8, 8:-8]) < 0.02
    )


def test_the_papers_comparisons_rank_as_their_models_allow():
    scene = Scene((96, 96), leds=create_led_grid(7), defocus_um=50, gaussian_noise=0)
    names = [name for name, method in METHODS.items() if not method.network]
    results = {name: reconstruct(scene.create_capture(), name) for name in names}
    db = {name: scene.score_result(result).amplitude_db for name, result in results.items()}
    loss = {name: result.report.colours[0].error_curve[-1] for name, result in results.items()}
    assert loss["epry"] < loss["as"] < loss["gs"]
    assert min(db["innm"], db["inn-iwf-paper"]) > max(db["gs"], db["as"], db["jiang"]) + 3
    assert db["inn-iwf"] > max(db.values()) - 0.5


def test_a_free_pupil_stays_bounded_on_frames_that_no_sample_explains():
    scene = Scene((64, 64), leds=create_led_grid(5), defocus_um=50)
    gains = np.random.default_rng(0).uniform(0.05, 1, (25, 1, 1))
    previews = []
    capture = scene.create_capture(exposure=scene.exposure * gains.ravel(), na=0.13)
    emitter = NO_LISTENERS.add_listener(TileSolved, previews.append)
    result = reconstruct(capture, "epry", region=(0, 0, 64, 64), progress=emitter)
    assert np.abs(previews[0].pupil).max() < 2.01
    curve = result.report.colours[0].error_curve
    assert np.isfinite(result.amplitude).all() and curve[-1] < 2 * curve[0]


def test_refocusing_brings_a_defocused_image_back():
    y, x = np.indices((96, 128)) * 0.4
    amplitude = (1 - 0.7 * np.exp(-((y - 20) ** 2 + (x - 25) ** 2) / 2)).astype(np.float32)
    optics = {"pixel_um": 0.4, "wavelength_um": 0.5}
    blurred = refocus(amplitude, 0 * amplitude, distance_um=30, **optics)
    assert blurred[0].min() > 0.7
    # Beyond an absorber, the light that it sheds lags: the phase at its centre turns positive.
    assert blurred[1][50, 62] > 0.1
    assert refocus(*blurred, distance_um=-30, **optics)[0] == pytest.approx(amplitude, abs=0.01)


def test_dpc_gives_a_weak_phase_with_its_sign_and_size():
    def draw_sample(y, x):
        return np.exp(0.1j * (np.sin(x / 2) + np.cos(y / 1.6)))

    scene = Scene((128, 128), draw_sample, leds=create_led_grid(6, 3.6), gaussian_noise=0)
    directions = compute_sines(scene.leds)
    bright = np.linalg.norm(directions, axis=1) < 0.1
    halves = [bright & (sign * directions[:, axis] > 0) for axis in (0, 1) for sign in (1, -1)]
    frames = [scene.frames[half].sum(axis=0) for half in halves]
    phase = dpc_phase(
        frames, [directions[half] for half in halves], pixel_um=0.8625, wavelength_um=0.532, na=0.1
    )
    truth = np.angle(scene.truth[::2, ::2])
    assert np.std((phase - truth)[16:-16, 16:-16]) < 0.25 * truth.std()
