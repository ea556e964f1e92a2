"""The stage's coordinates, with buttons that move it and home it."""

from collections.abc import Callable

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtWidgets import QWidget

from fpmscope.acquisition.microscope import Microscope
from fpmscope.devices.stage import Stage, StagePoint
from fpmscope.gui.session import Activity, Session
from fpmscope.gui.tasks import Task
from fpmscope.gui.widgets import controls as ui


class StageControls(QWidget):
    changed = pyqtSignal()  # `position`

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._task: Task | None = None
        self.position: StagePoint | None = None  # None until it is read, or if it is unknown
        self.fields = [ui.NumberField(-1e7, 1e7, f"{axis} in µm", "", 1, 100) for axis in "xyz"]
        self.fields[2].setSingleStep(5)
        self.move_button = ui.make_button("Move", "Go to these coordinates", self._move_stage)
        self.home = ui.make_button("Home", "Drive to the limit switches", self._home_stage)
        self.stop = ui.make_button("Stop", "Stop the stage", self._stop_stage)
        items = ui.make_label("Stage x, y, z (µm)"), *self.fields, self.move_button, self.home
        self.setLayout(ui.make_row(*items, self.stop, stretch=(0, 1, 1, 1)))
        session.changed.connect(self._refresh_controls)
        self._refresh_controls()

    @property
    def stage(self) -> Stage | None:
        return self._session.microscope.stage if self._session.microscope else None

    def read_position(self) -> None:
        if self.stage and self._session.ready:
            self._start_task(None, lambda stage, task: None)

    def _move_stage(self) -> None:
        self.setFocus()  # commits a value that is still being edited
        x_um, y_um, z_um = (field.value() if field.isEnabled() else None for field in self.fields)
        self._start_task(
            Activity.MOVING, lambda stage, task: stage.move_to(x_um, y_um, z_um, cancel=task.cancel)
        )

    def _home_stage(self) -> None:
        self._start_task(Activity.MOVING, lambda stage, task: stage.home(task.cancel))

    def _stop_stage(self) -> None:
        if self._task:
            self._task.cancel.cancel()

    def _start_task(self, activity: Activity | None, work: Callable[[Stage, Task], None]) -> None:
        def run_work(microscope: Microscope, task: Task) -> StagePoint:
            assert microscope.stage
            work(microscope.stage, task)
            return microscope.stage.get_position()

        task = self._session.create_device_task(activity, run_work)
        task.succeeded.connect(self._show_position)
        task.failed.connect(self._session.report_error)
        if activity:
            self._task = task
            task.cancelled.connect(self.read_position)
        task.start()

    def _show_position(self, position: StagePoint) -> None:
        self.position = position
        for field, value_um in zip(self.fields, position, strict=True):
            field.setValue(value_um)
        self.changed.emit()

    def _refresh_controls(self) -> None:
        stage, ready = self.stage, self._session.ready
        if stage is None:
            self.position = None
        for widget in (*self.fields[:2], self.move_button, self.home):
            widget.setEnabled(ready and stage is not None)
        self.fields[2].setEnabled(ready and stage is not None and stage.has_focus_axis)
        self.home.setVisible(stage is not None and stage.can_home)
        self.stop.setEnabled(self._session.activity is Activity.MOVING)
