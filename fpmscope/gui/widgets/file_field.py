"""An optional file path, with buttons to choose and to clear it."""

from pathlib import Path

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtWidgets import QFileDialog, QWidget

from fpmscope.gui.widgets.controls import escape_mnemonics, make_button, make_row


class FileField(QWidget):
    changed = pyqtSignal()

    def __init__(self, tip: str, placeholder: str, name_filter: str) -> None:
        """`placeholder` names the default that applies while no file is selected."""
        super().__init__()
        self.setToolTip(tip)
        self.directory: Path | None = None
        self._placeholder, self._name_filter = placeholder, name_filter
        self.browse_button = make_button("", tip, self._choose_file, "path")
        self.reset = make_button("Reset", placeholder, lambda: self.setValue(None), "flat")
        self.setLayout(make_row(self.browse_button, self.reset, stretch=(1,)))
        self.setValue(None)

    def value(self) -> Path | None:
        return self._path

    def setValue(self, path: Path | None) -> None:
        self._path = path
        self.browse_button.setText(escape_mnemonics(path.name) if path else f"{self._placeholder}…")
        self.reset.setVisible(path is not None)
        self.changed.emit()

    def _choose_file(self) -> None:
        start = str(self._path or self.directory or "")
        if name := QFileDialog.getOpenFileName(self, "Choose a file", start, self._name_filter)[0]:
            self.setValue(Path(name))
