"""A dialog whose form starts one background task."""

from collections.abc import Callable
from typing import Any

from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QDialog, QLayout, QWidget

from fpmscope.gui.tasks import Task, describe_error
from fpmscope.gui.widgets.controls import LayoutItem, make_button, make_column, make_group, make_row
from fpmscope.gui.widgets.notice import Notice
from fpmscope.gui.widgets.progress import ProgressView

FORM_WIDTH = 520


class TaskDialog(QDialog):
    """Subclasses call `build_layout`, then `run_task` on submit. A failure leaves the form open."""

    def __init__(self, parent: QWidget, title: str) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.notice, self.progress = Notice(stacked=True), ProgressView()
        self.progress.hide()
        self.task: Task | None = None

    def build_layout(
        self, submit_text: str, on_submit: Callable[[], None], *items: LayoutItem
    ) -> None:
        self._form = make_group(*items)
        self._form.setFixedWidth(FORM_WIDTH)
        self.submit_button = make_button(submit_text, "", on_submit, "primary")
        self.submit_button.setDefault(True)
        self.cancel = make_button("Cancel", "", self.reject)
        self.buttons = buttons = make_row(None, self.cancel, self.submit_button)
        layout = make_column(self._form, self.notice, self.progress, buttons, margin=16, spacing=10)
        layout.setSizeConstraint(QLayout.SizeConstraint.SetFixedSize)
        self.setLayout(layout)

    def run_task(self, work: Callable[[Task], Any], on_success: Callable[[Any], None]) -> None:
        task = Task(self, work)
        task.progressed.connect(self.progress.update_progress)
        for signal in (task.succeeded, task.failed, task.cancelled):
            signal.connect(lambda: self._set_task(None))
        task.succeeded.connect(on_success)
        task.succeeded.connect(self.accept)
        task.failed.connect(self.show_error)
        self.notice.hide()
        self.progress.start_progress("Starting")
        self._set_task(task)
        task.start()

    def show_error(self, error: Exception) -> None:
        self.notice.show_message(describe_error(error), "bad")

    def reject(self) -> None:
        if self.task:
            self.task.cancel.cancel()
        else:
            super().reject()

    def _set_task(self, task: Task | None) -> None:
        self.task = task
        self._form.setEnabled(task is None)
        self.submit_button.setEnabled(task is None)
        self.progress.setVisible(task is not None)
