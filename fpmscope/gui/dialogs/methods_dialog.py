"""Shows a result's methods paragraph, to edit and copy."""

from pathlib import Path

from PyQt6.QtWidgets import QPlainTextEdit, QWidget

from fpmscope.formats.methods_paragraph import describe_methods
from fpmscope.gui.dialogs.task_dialog import TaskDialog
from fpmscope.gui.tasks import LatestRequestRunner
from fpmscope.gui.widgets.controls import make_note


class MethodsDialog(TaskDialog):
    def __init__(self, parent: QWidget, path: Path, time: int, position: int) -> None:
        super().__init__(parent, "Methods")
        self.text = QPlainTextEdit()
        self.text.setFixedHeight(280)
        note = make_note("From the stored parameters. Add the sample and the makes of the devices.")
        self.build_layout("Copy", self._copy_text, note, self.text)
        loader = LatestRequestRunner(self, self.text.setPlainText, self.show_error)
        loader.submit_request(lambda: describe_methods(path, time, position))

    def _copy_text(self) -> None:
        self.text.selectAll()
        self.text.copy()
        self.accept()
