"""A step's summary, warnings and metrics."""

from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QGridLayout, QWidget

from fpmscope.calibration.step_result import FocusResult, StepResult
from fpmscope.gui.widgets.controls import make_column, make_label
from fpmscope.gui.widgets.notice import Notice


class StepResultView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.defocus_label, self.notice = make_label(role="title"), Notice()
        self.defocus_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._table = QGridLayout()
        self._table.setColumnStretch(1, 1)
        self._table.setSpacing(7)
        self._placeholder = make_label("Nothing yet.", "muted")
        parts = self._placeholder, self.defocus_label, self.notice, self._table
        self.setLayout(make_column(*parts, spacing=10))

    def show_result(self, result: StepResult | None) -> None:
        self.defocus_label.setVisible(isinstance(result, FocusResult))
        self._placeholder.setVisible(result is None)
        while (item := self._table.takeAt(0)) and (widget := item.widget()):
            widget.hide()
            widget.deleteLater()
        if result is None:
            self.notice.show_message("")
            return
        if isinstance(result, FocusResult):
            self.defocus_label.setText(f"{result.defocus_um:+z.0f} µm")
        tone = "good" if result.is_ok else "warning"
        self.notice.show_message("\n\n".join([result.summary, *map(str, result.warnings)]), tone)
        for index, (name, text) in enumerate(result.metrics.items()):
            title, value = make_label(name, "muted"), make_label(text, wrap=True)
            value.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
            self._table.addWidget(title, index, 0, Qt.AlignmentFlag.AlignTop)
            self._table.addWidget(value, index, 1)

    def show_failure(self, message: str) -> None:
        self.show_result(None)
        self._placeholder.hide()
        self.notice.show_message(message, "bad")
