"""The real program, which gets a SIGTERM in the middle of a capture. Run by a test."""

import multiprocessing
import signal
import sys
from pathlib import Path

from fpmscope.gui import app
from fpmscope.gui.preferences import Preferences
from fpmscope.store.capture_writer import CaptureWriter


class SigtermWindow(app.MainWindow):
    def start_session(self, rig_path, mock):
        windows.append(self)
        if self.isVisible() and not {"torch", "matplotlib"} & set(sys.modules):
            print("shown-without-torch")
        super().start_session(rig_path, mock)
        self.acquire.plan.time_points.setValue(1000)
        self.session.connected.connect(self.start_capture)
        self.acquire.progressed.connect(
            lambda _, done: done and signal.raise_signal(signal.SIGTERM)
        )


if __name__ == "__main__":
    rig_file, directory = map(Path, sys.argv[1:])
    windows = []
    app.MainWindow, app.Preferences = SigtermWindow, lambda: Preferences(directory, directory)
    exit_code = app.run_application(rig_file, mock=True)
    print("lit" if windows[0].session.simulation.board.lit else "dark")
    print("children" if multiprocessing.active_children() else "no-children")
    with CaptureWriter(Path(Preferences(directory).get_text("unfinished"))):
        print("resumable")
    sys.exit(exit_code)
