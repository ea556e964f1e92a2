import numpy as np
import pytest
from PIL import Image

from fpmscope import open_capture
from fpmscope.rendering import images
from fpmscope.rendering.plots import save_overview
from tests.samples import make_layers, write_capture, write_result


@pytest.mark.parametrize(
    ("width_um", "bar"), [(221, (50, "50 µm")), (4000, (1000, "1 mm")), (3, (0.5, "0.5 µm"))]
)
def test_a_scale_bar_has_a_round_length(width_um, bar):
    assert images.choose_scale_bar(width_um) == bar


def test_each_colour_maps_to_its_channel_and_a_missing_one_is_interpolated():
    amplitude = np.array([images.WHITE_AMPLITUDE, 0.0]).reshape(2, 1, 1)
    assert images.to_rgb(amplitude, ("red", "blue")).tolist() == [[[255, 128, 0]]]
    assert images.to_rgb(amplitude[:1], ("blue",)).tolist() == [[[255, 255, 255]]]


def test_a_display_range_ignores_outliers_and_is_never_empty():
    image = np.tile(np.linspace(0, 1, 100), (100, 1))
    image[0, :2] = 1e6, np.nan
    assert images.compute_display_range(image) == (0, 1)
    assert images.compute_display_range(np.zeros((4, 4))) == (-0.5, 0.5)


def test_the_pupil_image_has_x_along_its_columns():
    phase = images.compute_pupil_phase({6: 1.0}, 5)
    assert (phase[2, 4], phase[4, 2]) == pytest.approx((6**0.5, -(6**0.5)))
    assert np.isnan(phase[0, 0])


def test_a_thumbnail_halves_beyond_the_stored_pyramid(tmp_path):
    result = write_result(tmp_path / "r", make_layers(shape=(64, 1100)))
    assert images.make_thumbnail(result, "phase", 600).shape == (1, 32, 550)
    assert images.make_thumbnail(result, "phase", 200).shape == (1, 8, 137)


def test_the_overview_shows_images(tmp_path):
    capture = open_capture(write_capture(tmp_path / "c"))
    save_overview(capture, write_result(tmp_path / "r"), tmp_path / "overview.png")
    with Image.open(tmp_path / "overview.png") as image:
        assert (np.asarray(image.convert("L")) < 240).mean() > 0.3
