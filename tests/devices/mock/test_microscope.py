import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import fft

from fpmscope import CancelToken, Rig, connect
from fpmscope.devices.mock.flaws import Flaws, careful_build, fresh_build
from fpmscope.devices.mock.imaging import Imager
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.devices.mock.samples import SampleGrid, render_blank, render_tissue
from fpmscope.region import Region
from fpmscope.rig.calibration import Calibration

RIG = Rig()
CENTRE_ROI = Region(992, 1192, 64, 64)


def render_intensity(flaws, leds, roi=CENTRE_ROI, sample=render_tissue, focus_um=0.0):
    imager = Imager(flaws, sample, 0, roi)
    return imager.render_intensity(
        "green", dict.fromkeys(leds, 1.0), focus_um, CancelToken()
    ).numpy()


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def grab_pixels(microscope, leds, colour="green", exposure_ms=5, roi=CENTRE_ROI):
    microscope.camera.set_roi(roi)
    microscope.camera.set_exposure_ms(exposure_ms)
    microscope.board.light(leds, colour)
    return microscope.camera.grab().pixels.astype(float)


def render_reference_image(led, roi, defocus_um, margin=160):
    """The same slide under the LED's exact wave, in one piece and without the product's optics."""
    pixel, wavelength = RIG.pixel_um, 0.532
    shape = roi.height + 2 * margin, roi.width + 2 * margin
    corner = (roi.top - margin - 1023.5) * pixel, (roi.left - margin - 1223.5) * pixel
    grid = SampleGrid(corner, (2 * shape[0], 2 * shape[1]), pixel / 2)
    y, x = (start + np.arange(n) * pixel / 2 for start, n in zip(corner, grid.shape, strict=True))
    led_x, led_y, led_z = np.array(RIG.board.get_position_mm(led, "green")) * 1e3
    distance = np.sqrt((y[:, None] - led_y) ** 2 + (x - led_x) ** 2 + led_z**2)
    wave = (led_z / distance) ** 2 * np.exp(2j * np.pi * distance / wavelength)
    edge_distances = (np.minimum(np.arange(n), np.arange(n)[::-1]) / margin for n in grid.shape)
    taper = np.outer(*(np.sin(np.pi / 2 * part.clip(0, 1)) ** 2 for part in edge_distances))
    sine_y, sine_x = (fft.fftfreq(n, pixel / 2) * wavelength for n in grid.shape)
    sine = np.hypot(sine_y[:, None], sine_x)
    pupil = (0.5 - 0.5 * np.tanh((sine / 0.1 - 1) / 0.01)) * np.exp(
        2j * np.pi * defocus_um / wavelength * (np.sqrt(1 - sine**2) - 1)
    )
    field = fft.ifft2(fft.fft2(render_tissue(grid, wavelength).numpy() * wave * taper) * pupil)
    return np.abs(field[::2, ::2][margin:-margin, margin:-margin]) ** 2


@pytest.mark.parametrize("led", [(9, 9), (10, 7), (9, 11), (11, 11), (4, 14)])
def test_tiles_match_the_reference_image_of_a_point_source(led):
    roi = Region(200, 1900, 96, 528)  # two tiles, far off the axis
    actual = render_intensity(Flaws(RIG), [led], roi, focus_um=40)
    expected = render_reference_image(led, roi, 40)
    assert compute_relative_error(actual, expected) < 0.03
    assert compute_relative_error(actual[:, 248:280], expected[:, 248:280]) < 0.04


def test_a_region_is_a_crop_of_the_slide():
    flaws = careful_build(RIG)
    larger = render_intensity(flaws, [(8, 10)], Region(960, 1128, 160, 200))
    assert compute_relative_error(render_intensity(flaws, [(8, 10)]), larger[32:96, 64:128]) < 0.01


def test_an_led_at_the_edge_of_the_aperture_lights_the_near_side_only():
    flaws = Flaws(RIG.changed(board=RIG.board.changed(shift_mm=(2.05, 0))))
    row = render_intensity(flaws, [(9, 11)], Region(1008, 0, 32, 2448), render_blank)[16]
    assert row[:700].max() < 0.02
    assert row[-700:] == pytest.approx((1 - 0.092**2) ** 2, abs=0.02)
    assert np.abs(np.diff(row, 2)).max() < 2e-3  # no seam


@pytest.mark.parametrize(
    ("inner", "outer", "live", "tolerance"),
    [(0, 2.3, True, 0.02), (3.1, 7, True, 0.15), (3.1, 5.1, False, 0.001)],
)
def test_a_pattern_is_the_sum_of_its_leds(inner, outer, live, tolerance):
    leds = [led for led in RIG.board.leds if inner <= math.dist(led, (9, 9)) <= outer]
    imager = Imager(careful_build(RIG), render_tissue, 0, Region(960, 1160, 128, 128))
    summed = sum(imager.render_intensity("green", {led: 1}, 0, CancelToken()) for led in leds)
    combined = imager.render_intensity("green", dict.fromkeys(leds, 1), 0, CancelToken(), live)
    assert compute_relative_error(combined.numpy(), summed.numpy()) < tolerance


def test_focus_offset_cancels_the_hidden_defocus():
    sharp = render_intensity(Flaws(RIG), [(9, 11)])
    flaws = Flaws(RIG, defocus_um={"green": 30})
    assert compute_relative_error(render_intensity(flaws, [(9, 11)]), sharp) > 0.05
    assert compute_relative_error(render_intensity(flaws, [(9, 11)], focus_um=-30), sharp) < 1e-4


def test_the_sensor_is_linear_and_noisy_and_saturates():
    with connect(mock=MockMicroscope(sample="blank", flaws=Flaws(RIG))) as microscope:
        dark = grab_pixels(microscope, [])
        short, long = (grab_pixels(microscope, [(9, 9)], exposure_ms=ms) for ms in (2, 8))
        assert dark.mean() == pytest.approx(200, abs=0.1)
        assert dark.std() == pytest.approx(math.hypot(2.2 / 2.7, 12**-0.5), rel=0.1)
        assert long.mean() - 200 == pytest.approx(4 * (short.mean() - 200), rel=0.002)
        assert (long.mean() - 200) / long.var() == pytest.approx(2.7, rel=0.1)
        assert (grab_pixels(microscope, [(9, 9)], exposure_ms=50) == 4095).all()


def test_hot_pixels_stay_on_the_sensor_and_grow_with_exposure():
    flaws = Flaws(RIG, hot_pixels={(1000, 1200): 27.0})
    with connect(mock=MockMicroscope(flaws=flaws)) as microscope:
        assert grab_pixels(microscope, [], exposure_ms=100)[8, 8] == pytest.approx(1200, abs=80)
        moved = grab_pixels(microscope, [], exposure_ms=10, roi=Region(990, 1180, 32, 32))
        assert moved[10, 20] == pytest.approx(300, abs=25)


def test_camera_image_follows_the_actual_wiring():
    board = RIG.board.changed(serpentine=True, colour_order="grb", dead_leds=[(8, 9)])
    mock = MockMicroscope(flaws=Flaws(RIG.changed(board=board)))
    with connect(RIG.changed(board=board), mock) as matched:
        expected = grab_pixels(matched, [(9, 10)], "red")
        assert grab_pixels(matched, [(8, 9)]).mean() == pytest.approx(200, abs=0.2)
    with connect(RIG, mock) as mismatched:
        assert compute_relative_error(grab_pixels(mismatched, [(9, 9)], "green"), expected) < 0.03
        assert compute_relative_error(grab_pixels(mismatched, [(9, 10)], "red"), expected) > 0.1


def test_room_light_flicker_and_a_cover():
    mock = MockMicroscope(sample="blank", flaws=Flaws(RIG, room_light=0.05, flicker=0.04))
    with connect(mock=mock) as microscope:
        room = grab_pixels(microscope, []).mean() - 200
        levels = np.array(
            [grab_pixels(microscope, [(9, 9)]).mean() - 200 - room for _ in range(60)]
        )
        assert room / levels.mean() == pytest.approx(0.05, rel=0.05)
        assert levels.std() / levels.mean() == pytest.approx(0.04, rel=0.3)
        mock.flaws = replace(mock.flaws, covered=True)
        assert grab_pixels(microscope, [(9, 9)]).mean() == pytest.approx(200, abs=0.2)


def test_seed_reproduces_imperfections_and_noise():
    images = []
    for seed in (4, 4, 5):
        with connect(mock=MockMicroscope(seed=seed)) as microscope:
            images.append(grab_pixels(microscope, [(9, 9)]))
    assert np.array_equal(images[0], images[1])
    assert compute_relative_error(images[0], images[2]) > 0.1


def test_a_new_imager_reuses_tiles_only_for_the_same_geometry():
    grids = []

    def render_and_record(grid, wavelength_um, seed):
        grids.append(grid)
        return render_tissue(grid, wavelength_um, seed)

    images = [render_intensity(Flaws(RIG), [(9, 11)], sample=render_and_record) for _ in range(2)]
    assert np.array_equal(*images) and len(grids) == 1
    lower = Flaws(RIG.changed(board=RIG.board.changed(height_mm=90)))
    render_intensity(lower, [(9, 11)], sample=render_and_record)
    assert len(grids) == 2


def test_careful_build_has_small_pose_errors_and_none_when_calibrated():
    flaws = careful_build(RIG, 2)
    board = flaws.rig.board
    assert 0.5 < math.hypot(*board.shift_mm) < 1.2 and 1 <= abs(board.rotation_deg) <= 2
    assert 1 < abs(board.height_mm - 100) < 3 and len(set(flaws.defocus_um.values())) == 3
    assert not (board.swap_axes or board.flip_x or board.flip_y or board.serpentine)
    rebuilt = careful_build(flaws.rig.changed(calibration=Calibration()), 2)
    assert rebuilt.rig.board == board and replace(rebuilt, rig=flaws.rig) == flaws


def test_fresh_builds_cover_every_wiring_within_their_bounds():
    builds = [fresh_build(RIG, seed) for seed in range(60)]
    boards = [build.rig.board for build in builds]
    assert len({(board.swap_axes, board.flip_x, board.flip_y) for board in boards}) == 8
    assert len({board.colour_order for board in boards}) == 6
    assert {board.serpentine for board in boards} == {False, True}
    assert any(board.dead_leds for board in boards)
    for values, bound in (
        ([math.hypot(*board.shift_mm) for board in boards], 6),
        ([board.rotation_deg for board in boards], 5),
        ([board.height_mm - 100 for board in boards], 10),
        ([build.defocus_um["green"] for build in builds], 100),
        ([build.rig.objective.magnification - 4 for build in builds], 0.4),
    ):
        assert 0.85 * bound < np.abs(values).max() <= bound
