import os

import pytest
from PyQt6.QtWidgets import QFileDialog, QMessageBox

from fpmscope.gui import job_queue, session
from fpmscope.gui.preferences import Preferences
from fpmscope.gui.window import MainWindow
from fpmscope.rig import Camera, Plan, Rig, save_rig
from fpmscope.viewmodels import jobs
from fpmscope.viewmodels.worker import Worker
from tests.gui.user import SimulatedUser

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")


class SharedWorker(Worker):
    """Starts with its first job and outlives each window, to load torch only once."""

    def __init__(self):
        super().__init__(jobs.warm_up_preview)
        self._start_requested = False

    def call(self, *arguments, **keywords):
        self._start_requested = True
        return super().call(*arguments, **keywords)

    def start(self):
        return super().start() if self._start_requested else None

    def close(self):
        pass


@pytest.fixture(scope="session")
def worker():
    shared = SharedWorker()
    yield shared
    Worker.close(shared)


@pytest.fixture
def rig_file(tmp_path):
    """A small rig. Its camera driver does not exist, so no real device is ever looked for."""
    camera = Camera(width_px=160, height_px=128, producer=str(tmp_path / "absent.cti"))
    path = tmp_path / "rig.toml"
    save_rig(Rig(camera=camera, plan=Plan(window=7, roi="64x64")), path)
    return path


@pytest.fixture
def window_factory(qtbot, tmp_path, worker, monkeypatch):
    """Opens a window. All of a test's windows share their preferences, as successive runs do."""
    for module in (session, job_queue):
        monkeypatch.setattr(module, "Worker", lambda warm_up: worker)

    def open_window():
        window = MainWindow(Preferences(tmp_path / "home", tmp_path / "data"))
        qtbot.addWidget(window, before_close_func=MainWindow.release_resources)
        window.resize(1340, window.height())  # the offscreen display is smaller than any real one
        window.show()
        return window

    return open_window


@pytest.fixture
def window(window_factory):
    return window_factory()


@pytest.fixture
def user(qtbot, window, monkeypatch):
    """Answers file dialogs with `user.file`, and questions with `user.answer`."""
    user = SimulatedUser(qtbot, window)
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(user.file))
    for name in ("getOpenFileName", "getSaveFileName"):
        monkeypatch.setattr(QFileDialog, name, lambda *_: (str(user.file), ""))
    monkeypatch.setattr(QMessageBox, "question", user.record_question)
    return user


@pytest.fixture
def live(user, window, rig_file):
    """The Live page of a window that is connected to the simulated microscope."""
    window.start_session(rig_file, mock=True)
    user.wait_until(lambda: window.live.displayed and window.live.displayed.exposure_settled)
    return window.live
