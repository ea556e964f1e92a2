import inspect

import numpy as np
from PyQt6.QtWidgets import QApplication

from fpmscope import import_capture, open_capture
from fpmscope.gui.dialogs.import_dialog import CONTROLS


def test_every_control_is_a_parameter_of_import_capture():
    assert set(CONTROLS) <= set(inspect.signature(import_capture).parameters)


def test_multiplexed_frames_are_previewed_and_imported_without_a_rig(user, window, tmp_path):
    levels = np.array([1000, 10, 10])[:, None, None]
    np.save(tmp_path / "frames.npy", np.random.default_rng(0).poisson(levels, (3, 32, 32)))
    (tmp_path / "patterns.csv").write_text("4\n0,1,2,3\n5,6,7,8")
    user.drop_paths(tmp_path / "frames.npy")
    dialog = QApplication.activeModalWidget()
    assert dialog.optics["na"].text() == "0.1" and not dialog.optics["na"].isEnabled()
    user.click_widget(dialog.enter_optics)
    user.type_text(dialog.grid, "3x3")
    user.wait_until(lambda: dialog.preview.preview)
    assert dialog.preview.preview.frame_indices.tolist() == [1, 1, 1, 1, 0, 2, 2, 2, 2]
    image = dialog.preview.grab().toImage()
    centre = image.rect().center()
    assert image.pixelColor(centre).value() > 200 > image.pixelColor(centre / 3).value()

    user.click_widget(dialog.submit_button)
    user.wait_until(dialog.notice.isVisible)
    assert "“Pixel size (µm)”" in dialog.notice.message.text()
    for field, text in zip(
        dialog.optics.values(), ["0.08", "4", "6,5", "470", "5", "60"], strict=True
    ):
        user.type_text(field, text)
    user.click_widget(dialog.submit_button)
    user.wait_until(lambda: window.reconstruct.capture)
    capture = open_capture(window.reconstruct.capture)
    assert (capture.na, capture.pixel_um, capture.colours) == (0.08, 1.625, ("blue",))
    assert capture.stacks[0].patterns.shape == (3, 9)
    assert capture.stacks[0].led_xyz_mm[0].tolist() == [-5, -5, 60]
