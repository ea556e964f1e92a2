import numpy as np
import pytest
from PIL import Image
from PyQt6.QtWidgets import QApplication

from tests.gui.stores import make_ramp, write_field


@pytest.fixture
def viewer(user, window, tmp_path):
    user.drop_paths(write_field(tmp_path / "r.ome.zarr", make_ramp(shape=(160, 200))).path)
    user.wait_until(lambda: window.view.results.display_mode)
    return window.view.results


def test_figure_has_the_current_zoom_range_and_colour_map(user, viewer, tmp_path):
    viewer.view.colormap.setValue("gray")
    viewer.view.canvas.view_box.setRange(xRange=(50, 75), yRange=(40, 41), padding=0)
    user.click_widget(viewer.figure)
    dialog, user.file = user.dialog, tmp_path / "figure"
    user.wait_until(lambda: not dialog.preview.pixmap().isNull())
    user.type_text(dialog.high, "0")
    assert "range" in dialog.notice.message.text() and not dialog.submit_button.isEnabled()
    user.type_text(dialog.high, "0.75")
    user.type_text(dialog.width_mm, "50.8")
    user.click_widget(dialog.colour_bar)
    user.click_widget(dialog.submit_button)
    user.wait_until(lambda: "Saved" in user.message)
    with Image.open(tmp_path / "figure.png") as image:
        row = np.asarray(image.convert("RGB"), int)[10]
    assert len(row) == 600
    assert row[[1, -2]].ravel() == pytest.approx([170] * 3 + [255] * 3, abs=3)


def test_chosen_crop_is_copied_to_the_clipboard(user, viewer):
    user.click_widget(viewer.figure)
    dialog = user.dialog
    user.click_widget(dialog.whole)
    user.click_widget(dialog.colour_bar)
    user.drag_mouse(dialog.canvas, (79.9, 99.9), (25, 50))
    user.click_widget(dialog.copy)
    user.wait_until(lambda: "clipboard" in user.message)
    image = QApplication.clipboard().image()
    assert image.width() == 1051 and image.height() == pytest.approx(525, rel=0.06)


def test_methods_paragraph_is_copied(user, viewer):
    user.click_widget(viewer.methods)
    dialog = user.dialog
    user.wait_until(dialog.text.toPlainText)
    user.click_widget(dialog.submit_button)
    assert "532 nm" in QApplication.clipboard().text()
