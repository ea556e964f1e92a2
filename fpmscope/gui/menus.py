"""The menu bar and its shortcuts, built from the actions that the window and the pages supply."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import partial
from typing import NamedTuple

from PyQt6.QtGui import QAction, QKeySequence
from PyQt6.QtWidgets import QMenu, QMenuBar, QMessageBox, QWidget

from fpmscope import __version__

ABOUT_TEXT = f"fpmscope {__version__}\nCapture, calibrate and reconstruct Fourier ptychography."
QUICK_START_TEXT = """\
1. Microscope: connect, and check the rig's parameters.
2. Live: find the sample, and focus.
3. Acquire: name the sample, and press Acquire.
4. Reconstruct: starts automatically after a capture.
5. View: inspect, compare, measure and export.

Browse lists earlier captures and results.

On any image, scroll to zoom, drag to pan, and double-click to fit. \
Hover over a control for its description."""


class Menu(Enum):
    FILE = "&File"
    MICROSCOPE = "&Microscope"
    VIEW = "&View"
    HELP = "&Help"


class MenuAction(NamedTuple):
    text: str
    slot: Callable[[], object]
    shortcuts: str = ""  # separated by "; "
    is_enabled: Callable[[], object] = lambda: True


MenuSections = Mapping[Menu, Sequence[MenuAction | QAction | None]]


class MenuBar(QMenuBar):
    def __init__(self, parent: QWidget, *sections: MenuSections) -> None:
        """Each element of `sections` appends to its menus, after a separator."""
        super().__init__(parent)
        self._conditions: dict[QAction, Callable[[], object]] = {}
        show_text = partial(QMessageBox.information, parent)
        help_actions = [
            MenuAction("&Getting started", partial(show_text, "Help", QUICK_START_TEXT), "F1"),
            MenuAction("&About", partial(show_text, "About", ABOUT_TEXT)),
        ]
        for key in Menu:
            self.addMenu(menu := QMenu(key.value, self))
            for section in (*sections, {Menu.HELP: help_actions}):
                if key in section and not menu.isEmpty():
                    menu.addSeparator()
                for item in section.get(key, ()):
                    menu.addAction(self._create_action(item) if isinstance(item, tuple) else item)

    def refresh_actions(self) -> None:
        for action, is_enabled in self._conditions.items():
            action.setEnabled(bool(is_enabled()))

    def _create_action(self, item: MenuAction) -> QAction:
        action = QAction(item.text, self)
        action.setShortcuts(QKeySequence.listFromString(item.shortcuts))
        action.triggered.connect(lambda: item.slot())
        self._conditions[action] = item.is_enabled
        return action
