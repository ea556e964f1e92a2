"""How quick and how smooth the window is: python -m tests.benchmarks.window [PART...]

The parts are start, live, stalls, preview, memory, slide, time_lapse and browser. They need a
display, such as xvfb-run's. `stalls` runs a full-frame capture and reconstruction, and takes about
two minutes. `slide`, `time_lapse` and `browser` first write synthetic stores.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from PyQt6.QtCore import QEvent, QEventLoop, QObject, Qt, QTimer

from fpmscope.acquisition.microscope import Microscope
from fpmscope.data.result import ResultLayout
from fpmscope.devices.open import open_board
from fpmscope.gui import session
from fpmscope.gui.app import create_application
from fpmscope.gui.preferences import Preferences
from fpmscope.gui.window import MainWindow
from fpmscope.rig import COLOURS, Plan, Rig, save_rig
from fpmscope.store.result_format import SHARD_COLUMNS
from fpmscope.store.result_store import create_result
from tests import samples
from tests.benchmarks.acquisition import InstantCamera

FIRST_PAINT_SCRIPT = """
import os, sys
from pathlib import Path
from fpmscope.cli import main
from fpmscope.gui import app
directory, preferences = Path(sys.argv.pop()), app.Preferences
app.Preferences = lambda: preferences(directory, directory)
app.MainWindow.start_session = lambda *_: os._exit(0)
main()
"""


def wait_until(condition):
    loop, timer = QEventLoop(), QTimer()
    timer.timeout.connect(lambda: condition() and loop.quit())
    timer.start(10)
    loop.exec()


def run_event_loop(seconds):
    deadline = time.perf_counter() + seconds
    wait_until(lambda: time.perf_counter() > deadline)


@contextmanager
def open_window(plan=None):
    """Connected to the simulated microscope if there is a `plan`."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        window = MainWindow(Preferences(directory, directory))
        window.session.notified.connect(lambda text, tone: tone == "bad" and sys.exit(text))
        window.acquire.auto_reconstruct.setChecked(False)
        window.show()
        run_event_loop(0.1)
        try:
            if plan:
                save_rig(Rig(plan=plan), directory / "rig.toml")
                window.start_session(directory / "rig.toml", mock=True)
            yield window
        finally:
            window.release_resources()
            window.close()


@contextmanager
def monitor_stalls(label):
    """Prints the longest time for which the event loop was blocked."""
    tick_times, timer = [time.perf_counter()], QTimer()
    timer.setTimerType(Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: tick_times.append(time.perf_counter()))
    timer.start(5)
    yield
    gaps_ms = 1e3 * np.diff([*tick_times, time.perf_counter()])
    print(
        f"longest stall {label}: {gaps_ms.max():.0f} ms in {gaps_ms.sum() / 1e3:.0f} s (target 100)"
    )


def measure_start():
    seconds = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as directory:
            start_time = time.perf_counter()
            subprocess.run(
                [sys.executable, "-c", FIRST_PAINT_SCRIPT, "--mock", directory], check=True
            )
            seconds.append(time.perf_counter() - start_time)
    print(f"window up after {np.median(seconds):.2f} s (target 1.5)")


class StreamingCamera(InstantCamera):
    def _grab_live_frame(self, cancel):
        return self._grab_frame(None, cancel)


class PaintCounter(QObject):
    """Counts the different frames that reach the screen."""

    def __init__(self, live):
        super().__init__()
        self.times, self._live = set(), live
        live.view.canvas.viewport().installEventFilter(self)

    def eventFilter(self, watched, event):
        if event.type() == QEvent.Type.Paint and self._live.displayed:
            self.times.add(self._live.displayed.frame.time_s)
        return False


def measure_live():
    def connect_instant_camera(rig, mock, progress):
        board = open_board(rig.changed(link=mock.link))
        return Microscope(rig, StreamingCamera(rig, board), board, mock)

    connect, session.connect = session.connect, connect_instant_camera
    with open_window(Plan()) as window:
        wait_until(lambda: window.live.displayed)
        run_event_loop(6)  # for the worker processes to finish loading
        counter, start_time = PaintCounter(window.live), time.perf_counter()
        run_event_loop(4)
        rate = len(counter.times) / (time.perf_counter() - start_time)
        print(f"full frames drawn: {rate:.0f} a second (target 30)")
    session.connect = connect


def run_capture(window):
    window.start_capture()
    wait_until(lambda: window.acquire.task is None)


def measure_stalls():
    with open_window(Plan()) as window:
        with monitor_stalls("while the simulation loads"):
            wait_until(lambda: window.live.displayed)
        with monitor_stalls("in a full-frame capture"):
            run_capture(window)
        run_event_loop(1)
        with monitor_stalls("in a full-frame reconstruction"):
            start_time = time.perf_counter()
            window.start_reconstruction()
            wait_until(lambda: window.reconstruct.pupil.image)
            print(f"first preview after {time.perf_counter() - start_time:.2f} s (target 2)")
            wait_until(lambda: window.view.results.display_mode)
        with monitor_stalls("while zooming into the result"):
            for _ in range(30):
                window.view.results.view.canvas.zoom_view(1.1)
                run_event_loop(0.03)


def measure_preview():
    """The sharpening preview runs only while its page shows."""
    with open_window(Plan(roi="512x512")) as window:
        wait_until(lambda: window.live.displayed)
        run_capture(window)
        seconds = []
        for page in (window.view, window.acquire):
            window.show_page(page)
            start_time = time.perf_counter()
            window.acquire.start_capture()
            wait_until(lambda: window.acquire.task is None)
            seconds.append(time.perf_counter() - start_time)
        print(f"a capture with its preview takes {seconds[1] / seconds[0]:.2f} times as long")


def measure_memory():
    with open_window(Plan(roi="256x256", window=9)) as window:
        wait_until(lambda: window.live.displayed)
        sizes_mb = []
        for _ in range(20):
            window.show_page(window.live)
            run_event_loop(0.2)
            run_capture(window)
            processes = [psutil.Process(), *psutil.Process().children()]
            sizes_mb.append(sum(process.memory_info().rss for process in processes) / 1e6)
        sizes_text = ", ".join(f"{size:.0f}" for size in sizes_mb[4::5])
        print(f"memory of all processes after 5, 10, 15 and 20 captures: {sizes_text} MB")


def write_textured_result(path, side_px, colours, **metadata):
    """`side_px` is a multiple of 512."""
    layout = ResultLayout(colours, (side_px, side_px), 0.43, ("amplitude", "phase"), **metadata)
    writer, texture = create_result(path, layout), samples.make_layers(3, (512, 512))["amplitude"]
    for colour in range(len(colours)):
        for left in range(0, side_px, SHARD_COLUMNS):
            strip = np.tile(
                texture[colour].round(2), (1, min(side_px - left, SHARD_COLUMNS) // 512)
            )
            for top in range(0, side_px, 512):
                writer.write(colour, top, dict.fromkeys(layout.layers, strip), left)
    writer.commit(samples.make_report(colours))


def open_result_timed(window, path, label):
    start_time, viewer = time.perf_counter(), window.view.results
    with monitor_stalls(f"while {label} opens"):
        window.open_paths(path)
        wait_until(lambda: viewer.display_mode)
    print(f"{label} shown after {time.perf_counter() - start_time:.2f} s")
    return viewer


def measure_slide(side_px=16384):
    with open_window() as window:
        path = window.preferences.config_directory / "slide.ome.zarr"
        write_textured_result(path, side_px, COLOURS)
        initial_bytes = psutil.Process().memory_info().rss
        viewer = open_result_timed(window, path, f"a colour slide of {side_px} x {side_px} pixels")
        canvas = viewer.view.canvas
        with monitor_stalls("while zooming and panning on it"):
            while canvas.screen_pixel_size > viewer.result.pixel_um:
                canvas.zoom_view(1.1)
                run_event_loop(0.03)
            for _ in range(60):
                canvas.view_box.translateBy(x=20 * canvas.screen_pixel_size)
                run_event_loop(0.03)
        wait_until(lambda: viewer.view.image.detail and not viewer.loader.busy)
        added_mb = (psutil.Process().memory_info().rss - initial_bytes) / 1e6
        print(f"memory added by the slide: {added_mb:.0f} MB")


def measure_time_lapse(time_count=300):
    with open_window() as window:
        path = window.preferences.config_directory / "series.ome.zarr"
        for index in range(time_count):
            write_textured_result(path, 1024, ("green",), time=index, interval_s=60)
        viewer = open_result_timed(window, path, f"a time-lapse of {time_count} time points")
        initial_bytes, start_time = psutil.Process().memory_info().rss, time.perf_counter()
        with monitor_stalls("while it plays"):
            viewer.field.play.click()
            wait_until(lambda: viewer.result.time == time_count - 1)
        rate = (time_count - 1) / (time.perf_counter() - start_time)
        added_mb = (psutil.Process().memory_info().rss - initial_bytes) / 1e6
        print(f"{rate:.1f} time points a second (at most 10), memory added: {added_mb:.0f} MB")


def measure_browser(capture_count=1000):
    """Each capture has the 675 frame files of a colour capture, but small frames."""
    with open_window() as window:
        directory, browser = window.preferences.get_directory("captures"), window.browser
        first = samples.write_capture(directory / "0.ome.zarr", colours=COLOURS, side=15)
        for index in range(1, capture_count):
            shutil.copytree(first, directory / f"{index}.ome.zarr", copy_function=os.link)
        start_time = time.perf_counter()
        with monitor_stalls(f"while {capture_count} captures are listed"):
            window.show_page(browser)
            for label, condition in (
                ("first rows", lambda: browser.table.entries),
                ("all rows", lambda: len(browser.table.entries) == capture_count),
                ("all sizes", lambda: browser.task is None),
            ):
                wait_until(condition)
                print(f"{label} after {time.perf_counter() - start_time:.2f} s")
        with monitor_stalls("while scrolling, selecting, sorting and searching"):
            for row in range(0, capture_count, 20):
                browser.table.scrollTo(browser.table.rows.index(row, 0))
                run_event_loop(0.03)
            for action, *arguments in (
                (browser.table.selectAll,),
                (browser.table.sortByColumn, 0, Qt.SortOrder.AscendingOrder),
                *((browser.search.setText, query) for query in ("1", "17", "")),
            ):
                action(*arguments)
                run_event_loop(0.1)


if __name__ == "__main__":
    application = create_application()
    benchmarks = {
        name.removeprefix("measure_"): function
        for name, function in dict(globals()).items()
        if name.startswith("measure_")
    }
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
