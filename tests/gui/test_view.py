import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from PyQt6.QtCore import QPointF
from PyQt6.QtWidgets import QApplication

from fpmscope import Plan, Rig, acquire, connect, open_capture, save_rig
from fpmscope.data.report import Verdict
from fpmscope.formats.readers.orders import list_leds_in_order
from fpmscope.gui.widgets.image_view import ImageView
from fpmscope.rig import Board
from fpmscope.viewmodels.display_image import DisplayImage
from tests import samples

LAYERS = ("amplitude", "phase", "physics_amplitude", "physics_phase")
COLOURS = ("red", "green", "blue")


@pytest.fixture
def result(user, window, tmp_path):
    """The viewer, on a colour result with a network's layers, that was moved with its capture."""
    samples.write_capture(tmp_path / "c.ome.zarr", colours=COLOURS)
    verdict = Verdict(status="doubtful", summary="Noisy.", advice=["Expose longer."])
    layers = samples.make_layers(3, layers=LAYERS)
    samples.write_result(
        tmp_path / "r.ome.zarr", layers, capture="D:\\old\\c.ome.zarr", verdict=verdict
    )
    user.drop_paths(tmp_path / "r.ome.zarr" / "zarr.json")
    user.wait_until(lambda: window.view.results.display_mode)
    return window.view.results


def show_kind(user, viewer, kind):
    user.click_widget(viewer.kind.buttons[kind])
    user.wait_until(lambda: not viewer.loader.busy)
    return viewer.view.image


def test_each_view_of_a_result(user, result):
    layers = samples.make_layers(3, layers=LAYERS)
    assert result.report.verdict.message.text() == "Doubtful. Noisy.\n\nExpose longer."
    assert result.view.image.data.shape == (80, 96, 3)
    result.colour.setValue(2)
    np.testing.assert_array_equal(show_kind(user, result, "Amplitude").data, layers["amplitude"][2])
    phase = show_kind(user, result, "Phase")
    np.testing.assert_array_equal(phase.data, layers["phase"][2])
    assert phase.value_unit == "rad"
    spectrum = show_kind(user, result, "Spectrum")
    assert spectrum.data[spectrum.get_pixel_index(0, 0)] == spectrum.data.max()
    assert spectrum.size[0] == pytest.approx(0.47 / 0.43125)
    pupil = show_kind(user, result, "Pupil")
    assert pupil.data[pupil.get_pixel_index(0, 0)] == pytest.approx(0.2 * 3**0.5, abs=0.01)


def test_split_view_refocus_and_profile(user, result, tmp_path):
    sharp = show_kind(user, result, "Amplitude")
    for comparison, name in (("raw", "Raw frame"), ("physics", "Physics only")):
        result.comparison.dropdown.setValue(comparison)
        user.wait_until(lambda: not result.loader.busy)
        other = result.view.canvas.comparison_item.display_image
        assert other.name == name and other.size == pytest.approx(sharp.size)

    user.click_widget(result.view.profile)
    distance_um, values = result.view.plot.listDataItems()[0].getData()
    assert distance_um[-1] == pytest.approx(sharp.size[0] / 2, rel=0.1)
    assert set(values) <= set(sharp.data[39:41].ravel().tolist())

    shutil.rmtree(tmp_path / "c.ome.zarr")  # so that the image is propagated
    result.refocus.setValue(30)
    user.wait_until(lambda: result.display_mode.refocus_um == 30)
    assert np.abs(result.view.image.data - sharp.data).max() > 0.05
    assert "thin sample" in result.view.image.name


def test_export_writes_each_format(user, window, result, tmp_path):
    show_kind(user, result, "Phase")
    for name, file in (("OME-TIFF", "out.ome.tif"), ("PNG", "shown"), ("Zernike", "terms.csv")):
        user.click_widget(result.export)
        dialog, user.file = QApplication.activeModalWidget(), tmp_path / file
        names = [dialog.format.itemText(index) for index in range(dialog.format.count())]
        dialog.format.setCurrentText(next(text for text in names if text.startswith(name)))
        user.click_widget(dialog.submit_button)
        user.wait_until(lambda file=file: file in user.message)
    assert tifffile.imread(tmp_path / "out.ome.tif").shape[-2:] == (80, 96)
    png = np.asarray(Image.open(tmp_path / "shown.png"))
    assert png.shape[1:] == (96, 3) and tuple(png[:80].min(axis=(0, 1))) == (30, 1, 24)  # viridis
    assert "astigmatism" in (tmp_path / "terms.csv").read_text()


def test_raw_frames_by_led_colour_and_time(user, window, tmp_path):
    user.file = samples.write_capture(tmp_path / "c.ome.zarr", colours=COLOURS, time_points=2)
    user.trigger_action("Open a capture or result")
    viewer = window.view.captures

    def wait_for_frame(*indices):
        expected = samples.make_frame(*indices)
        user.wait_until(
            lambda: viewer.view.image and np.array_equal(viewer.view.image.data, expected)
        )

    wait_for_frame(0, 1, 4)
    user.click_widget(viewer.map, viewer.map.get_led_centre((2, 0)))
    wait_for_frame(0, 1, 6)
    user.trigger_action("Next frame or time point")
    viewer.colour.setValue(2)
    viewer.time.setValue(2)
    wait_for_frame(1, 2, 7)
    assert viewer.frame_info.text().startswith("LED 2, 1") and window.recent_paths == [
        str(user.file)
    ]


def test_a_damaged_store_is_reported(user, window, tmp_path):
    path = samples.write_capture(tmp_path / "c.ome.zarr")
    (path / "0" / "zarr.json").write_text("{")
    user.drop_paths(path)
    user.wait_until(lambda: "damaged" in user.message)
    assert window.view.viewer is None


def test_dropped_directory_is_imported_and_wrong_order_is_corrected(user, window, tmp_path):
    rig = Rig(
        board=Board(rows=9, columns=9),
        plan=Plan(window=9, roi="64x64", exposure_ms=5, darkfield_factor=1),
    )
    with connect(rig, mock=True) as microscope:
        stack = acquire(microscope, tmp_path / "c.ome.zarr").stacks[0]
    directory = tmp_path / "frames"
    directory.mkdir()
    save_rig(rig, directory / "rig.toml")
    leds = [tuple(led) for led in stack.leds.tolist()]
    for number, led in enumerate(list_leds_in_order("spiral", 9, 9)):
        tifffile.imwrite(directory / f"frame{number}.tif", stack.frames[leds.index(tuple(led))])

    user.drop_paths(directory)
    dialog = QApplication.activeModalWidget()
    assert dialog.rig.value() == directory / "rig.toml"
    dialog.order.setValue("rows")
    user.click_widget(dialog.submit_button)
    user.wait_until(dialog.notice.isVisible)
    assert "spiral" in dialog.notice.message.text()
    user.click_widget(dialog.notice.hint_button)
    user.wait_until(lambda: window.view.captures.view.image)
    np.testing.assert_array_equal(window.view.captures.view.image.data, stack.frames[0])
    assert open_capture(window.reconstruct.capture).complete


@pytest.fixture
def view(qtbot):
    view = ImageView()
    qtbot.addWidget(view)
    view.resize(700, 500)
    view.show()
    return view


def test_large_image_is_positioned_correctly_at_every_zoom(user, view):
    data = np.zeros((2048, 3000), np.float32)
    data[1200:1300, 2000:2100] = 1
    view.show_image(DisplayImage(data, 0.5, (100, -40), limits=(0, 1)).build_pyramid())
    y, x = 100 + 600, -40 + 1000
    for half_width in (800, 100, 5):
        view.canvas.view_box.setRange(
            xRange=(x - half_width, x + half_width), yRange=(y - half_width, y + half_width)
        )
        offset = half_width / 40
        assert user.get_pixel_colour(view.canvas, y + offset, x + offset) == (255, 255, 255)
        assert user.get_pixel_colour(view.canvas, y - offset, x + offset) == (0, 0, 0)
        assert user.get_pixel_colour(view.canvas, y + offset, x - offset) == (0, 0, 0)
        assert view.canvas.primary_item.image.size < 4 * 700 * 500


def test_split_line_and_contrast_handles_follow_the_mouse(user, view):
    ramp = np.tile(np.linspace(0, 1, 100), (60, 1))
    black = DisplayImage(np.zeros((30, 50)), 2, limits=(0, 1))
    view.show_image(DisplayImage(ramp, limits=(0, 1)), black)
    assert user.get_pixel_colour(view.canvas, 10, 40) == (0, 0, 0)
    user.drag_mouse(view.canvas, (10, 50), (10, 20))
    assert user.get_pixel_colour(view.canvas, 10, 40)[0] == pytest.approx(102, abs=4)
    assert user.get_pixel_colour(view.canvas, 10, 15) == (0, 0, 0)

    user.click_widget(view.histogram, QPointF(view.histogram.width() * 0.6, 10))
    assert (
        user.get_pixel_colour(view.canvas, 10, 70) == (255, 255, 255) and not view.auto.isChecked()
    )
    view.show_image(DisplayImage(ramp / 2))
    assert view.histogram.limits == pytest.approx((0, 0.6), abs=0.02)


@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_constant_image_is_drawn(view, value):
    view.show_image(DisplayImage(np.full((40, 40), value, np.float32)))
    assert not view.grab().isNull() and view.histogram.limits[0] < view.histogram.limits[1]
