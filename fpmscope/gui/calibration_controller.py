"""Release the devices to the calibration wizard, and activate the rig that it saves."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from PyQt6.QtCore import QObject
from PyQt6.QtWidgets import QWidget

from fpmscope.gui.session import Activity, Session
from fpmscope.rig import Rig

if TYPE_CHECKING:
    from fpmscope.gui.wizard.dialog import CalibrationWizard


class CalibrationController(QObject):
    def __init__(self, window: QWidget, session: Session) -> None:
        super().__init__(window)
        self._window, self._session = window, session
        self.wizard: CalibrationWizard | None = None
        self._should_reconnect = False

    def start(self) -> None:
        session = self._session
        self._should_reconnect = session.microscope is not None
        session.preview_worker.start()
        # Its charts load matplotlib, so it is imported on demand and off the GUI thread.
        task = session.release_devices(
            Activity.CALIBRATING, lambda: import_module("fpmscope.gui.wizard.dialog")
        )
        task.succeeded.connect(self._open_wizard)

    def close_devices(self) -> None:
        """When the program ends with the wizard open, once its tasks have stopped."""
        if self.wizard:
            self.wizard.calibration.close()

    def _open_wizard(self) -> None:
        from fpmscope.gui.wizard.dialog import CalibrationWizard

        session = self._session
        path, mock = (None, session.simulation) if session.simulation else (session.rig_path, False)
        self.wizard = CalibrationWizard(
            self._window, session.rig, path, mock, session.preview_worker
        )
        self.wizard.saved.connect(self._activate_rig)
        self.wizard.finished.connect(self.wizard.deleteLater)
        self.wizard.finished.connect(self._handle_finished)
        self.wizard.open()

    def _activate_rig(self, rig: Rig, path: Path) -> None:
        self._should_reconnect = True
        rig_path = None if self._session.simulation else path
        self._session.activate_rig(rig, rig_path, same_microscope=True)

    def _handle_finished(self) -> None:
        self.wizard = None
        self._session.restore_devices(self._should_reconnect)
