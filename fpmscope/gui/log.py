"""The log, as a panel of the window."""

import logging
from types import SimpleNamespace

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtWidgets import QDockWidget, QPlainTextEdit

MAX_LINES = 2000


class LogPanel(QDockWidget):
    """Shows the package's log records, from any thread, until `detach_handler`."""

    _line_logged = pyqtSignal(str)

    def __init__(self) -> None:
        super().__init__("Log")
        self.setObjectName("log")
        self.setFeatures(QDockWidget.DockWidgetFeature.DockWidgetClosable)
        self.text_view = QPlainTextEdit()
        self.text_view.setReadOnly(True)
        self.text_view.setMaximumBlockCount(MAX_LINES)
        self.setWidget(self.text_view)
        self._line_logged.connect(self.text_view.appendPlainText)
        self._handler = logging.StreamHandler(SimpleNamespace(write=self._line_logged.emit))
        self._handler.terminator = ""
        self._handler.setFormatter(logging.Formatter("%(asctime)s  %(message)s", "%H:%M:%S"))
        logger = logging.getLogger("fpmscope")
        logger.setLevel(logging.INFO)
        logger.addHandler(self._handler)

    def detach_handler(self) -> None:
        logging.getLogger("fpmscope").removeHandler(self._handler)
