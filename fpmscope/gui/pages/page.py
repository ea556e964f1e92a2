"""The base class of the window's pages. To add a page, subclass it and list it in `table.PAGES`."""

from pathlib import Path

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtWidgets import QWidget

from fpmscope.gui.menus import MenuSections
from fpmscope.gui.session import Session


class Page(QWidget):
    open_requested = pyqtSignal(Path)  # the window opens this capture or result
    state_changed = pyqtSignal()  # the window refreshes its badge and its menu actions

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def is_simulated(self) -> bool:
        """Whether the data on this page are simulated; by default, those of the microscope."""
        return self._session.simulated

    def list_menu_actions(self) -> MenuSections:
        return {}

    def get_close_warning(self) -> str:
        """What closing the window would interrupt or discard; empty if nothing."""
        return ""
