"""Retake the screenshots of the window in the manual: python docs/screenshots.py [pages] [wizard]

Without a display, set QT_QPA_PLATFORM=offscreen.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image
from PyQt6.QtWidgets import QApplication

from fpmscope.gui.app import create_application
from fpmscope.gui.preferences import Preferences
from fpmscope.gui.window import DEFAULT_SIZE, MainWindow
from fpmscope.rig.plan import RoiSettings

IMAGE_DIRECTORY = Path(__file__).resolve().with_name("images")
TIMEOUT_S = 600


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("The window did not reach the expected state.")
        QApplication.processEvents()
        time.sleep(0.02)


def save_screenshot(window, name):
    settled_time = time.monotonic() + 0.3  # layouts settle over several event loop iterations
    wait_until(lambda: time.monotonic() > settled_time)
    image = Image.fromqpixmap(window.grab()).convert("RGB")
    palette = image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2)
    image = image.quantize(palette=palette, dither=Image.Dither.NONE)
    image.save(IMAGE_DIRECTORY / f"{name}.png", optimize=True)


def capture_wizard(window):
    window.calibration_controller.start()
    wait_until(lambda: window.calibration_controller.wizard)
    wizard = window.calibration_controller.wizard
    while True:
        if wizard.step.name != "focus":
            wizard.page.measure.click()
        wait_until(lambda: wizard.step_result and not wizard.busy)
        if wizard.step.name == "geometry":
            break
        wizard.page.forward.click()
    wizard.page.charts.draw()
    save_screenshot(wizard, "wizard")


def wait_for_result(window, job_count):
    def is_shown():
        jobs, options = window.queue.jobs, window.view.results.display_mode
        return len(jobs) == job_count and options and options.source.path == jobs[-1].viewed_path

    wait_until(is_shown)


def capture_pages(window):
    live, acquire, viewer = window.live, window.acquire, window.view.results
    live.light.colour.setCurrentText("RGB")
    wait_until(lambda: live.displayed.channels and live.displayed.exposure_settled)
    save_screenshot(window, "window-live")

    live.acquire_button.click()
    acquire.name.setText("tissue")
    acquire.notes.setPlainText("H&E, section 4")
    acquire.start.click()
    wait_until(lambda: acquire.task is None or len(acquire.monitor.map.lit) > 110)
    acquire.pause.click()  # so that a slow preview catches up
    wait_until(lambda: acquire.monitor.preview.image)
    acquire.pause.click()
    save_screenshot(window, "window-acquire")

    wait_for_result(window, 1)
    viewer.comparison.dropdown.setValue("raw")
    wait_until(lambda: viewer.display_mode.comparison)
    viewer.view.canvas.zoom_view(2.2)
    save_screenshot(window, "window-view")

    live.simulation.sample.setValue("cells")
    window.session.set_roi(RoiSettings(width_px=256, height_px=256))
    acquire.plan.setValue(acquire.plan.value().changed(colours=("green",)))
    acquire.name.setText("cells")
    acquire.notes.setPlainText("Unstained, day 2")
    window.start_capture()
    wait_for_result(window, 2)
    viewer.view.canvas.zoom_view(1.6)
    viewer.figure.click()
    dialog = QApplication.activeModalWidget()
    wait_until(lambda: not dialog.renderer.busy)
    save_screenshot(dialog, "window-figure")
    dialog.reject()

    window.reconstruct.method.setValue("rlmn")
    window.start_reconstruction()
    wait_for_result(window, 3)
    window.show_page(browser := window.browser)
    wait_until(lambda: browser.task is None and not browser.table.thumbnail_loader.busy)
    for job in window.queue.jobs[1:]:
        browser.table.select_path(job.output.absolute())
    save_screenshot(window, "window-browse")

    window.set_theme("light")
    window.open_paths(*(job.output for job in window.queue.jobs[1:]))
    wait_until(lambda: viewer.display_mode and viewer.display_mode.comparison)
    viewer.comparison.arrangement.setValue("Side by side")
    save_screenshot(window, "window-compare")
    window.set_theme("dark")


if __name__ == "__main__":
    IMAGE_DIRECTORY.mkdir(exist_ok=True)
    application = create_application()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        window = MainWindow(Preferences(Path(directory), Path("captures")))
        window.resize(DEFAULT_SIZE)
        window.show()
        try:
            window.start_session(None, mock=True)
            wait_until(lambda: window.live.displayed)
            parts = {"pages": capture_pages, "wizard": capture_wizard}
            for name in sys.argv[1:] or parts:
                parts[name](window)
        finally:
            window.release_resources()
