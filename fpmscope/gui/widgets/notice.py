"""A non-modal message bar with an optional action."""

from collections.abc import Callable

from PyQt6.QtCore import Qt, pyqtSignal
from PyQt6.QtWidgets import QFrame

from fpmscope.gui.widgets import controls as ui

HintAction = tuple[str, Callable[[], object]]
"""A button's label and callback."""


class Notice(QFrame):
    """Hidden while its text is empty. The tones are info, good, warning and bad."""

    dismissed = pyqtSignal()

    def __init__(self, closable: bool = False, stacked: bool = False) -> None:
        super().__init__()
        self.message = ui.make_label(wrap=True)
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.hint_button = ui.make_button("", "", self._run_hint_action)
        self._hint: HintAction | None = None
        buttons = ui.make_row(self.hint_button)
        if closable:
            buttons.addWidget(ui.make_button("Dismiss", "", self.dismissed.emit, "flat"))
            self.dismissed.connect(self.hide)
        layout = (ui.make_column if stacked else ui.make_row)(self.message, buttons, margin=8)
        layout.setStretch(0, int(not stacked))
        self.setLayout(layout)
        self.hide()

    def show_message(self, text: str, tone: str = "info", hint: HintAction | None = None) -> None:
        self.message.setText(text)
        self._hint = hint
        self.hint_button.setText(ui.escape_mnemonics(hint[0]) if hint else "")
        self.hint_button.setVisible(hint is not None)
        ui.restyle_widget(self, tone=tone)
        self.setVisible(bool(text))

    def _run_hint_action(self) -> None:
        self.hide()
        if self._hint:
            self._hint[1]()
