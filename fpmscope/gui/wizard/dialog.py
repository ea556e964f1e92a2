"""The wizard's control flow: step selection, background tasks and saving."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, override

from PyQt6.QtCore import QTimer, QUrl, pyqtSignal
from PyQt6.QtGui import QDesktopServices
from PyQt6.QtWidgets import QDialog, QFileDialog, QMessageBox, QWidget

from fpmscope.calibration.profile import SavedProfile
from fpmscope.calibration.step_result import FocusResult, StepResult
from fpmscope.calibration.step_table import CHECK_STEP, CalibrationStep, Slide
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.errors import RigError
from fpmscope.gui.tasks import Task, describe_error
from fpmscope.gui.widgets.controls import make_column, restyle_widget
from fpmscope.gui.wizard.page import LIVE, PAGES, PARAMETERS, PLOTS, WizardPage
from fpmscope.rig import Rig
from fpmscope.viewmodels.interactive_calibration import InteractiveCalibration
from fpmscope.viewmodels.worker import Worker

REDRAW_INTERVAL_MS = 60
RIG_FILTER = "Rig files (*.toml)"
ACTION_TEXTS = {"devices": "Test", "verify": "Verify", "check": "Check"}


class CalibrationWizard(QDialog):
    """It opens the devices itself, and has closed them by the time that it is `finished`."""

    saved = pyqtSignal(object, object)  # the rig, and its path

    def __init__(
        self,
        parent: QWidget | None,
        rig: Rig,
        rig_path: Path | None,
        mock: bool | MockMicroscope,
        worker: Worker,
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Calibrate the microscope")
        self.calibration = InteractiveCalibration(rig, mock, worker)
        self.page = page = WizardPage(bool(mock))
        self.step: CalibrationStep = PAGES[0]
        self._path = rig_path or Path.home() / ("simulated-rig.toml" if mock else "rig.toml")
        self._failures: dict[str, str] = {}
        self._check_result: StepResult | None = None
        self._saved_rig: Rig | None = None
        self._step_task: Task | None = None
        self._live_task: Task | None = None
        self._closing = False
        self.setLayout(make_column(page))
        self.resize(1240, 720)

        page.form.setValue(rig)
        if self.calibration.mock:
            page.focus_offset.setValue(round(self.calibration.mock.focus_um))
        page.form.edited.connect(self._refresh_controls)
        page.steps.currentRowChanged.connect(self._select_step)
        page.view.changed.connect(self._sync_view)
        page.target.currentIndexChanged.connect(self._change_target)
        page.focus_offset.changed.connect(self._set_focus_offset)
        page.rotate_button.clicked.connect(self._rotate_board)
        page.back.clicked.connect(lambda: page.steps.setCurrentRow(page.steps.currentRow() - 1))
        page.measure.clicked.connect(self._toggle_measurement)
        page.run_all.clicked.connect(lambda: self._run_remaining_steps(None))
        page.forward.clicked.connect(self._advance_step)
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._draw_live)
        self._timer.start(REDRAW_INTERVAL_MS)
        # A calibrated rig most likely needs only the check.
        page.steps.setCurrentRow(PAGES.index(CHECK_STEP) if rig.calibration else 0)

    @property
    def busy(self) -> bool:
        return self._step_task is not None

    @property
    def step_result(self) -> StepResult | None:
        return self._get_step_result(self.step)

    @override
    def done(self, result: int) -> None:
        """Every way of closing ends here."""
        if self._closing or not (self._all_saved or self._confirm_discard()):
            return
        self._closing = True
        self._stop_live_task()
        if self._step_task:
            self._step_task.cancel.cancel()
        self.page.setEnabled(False)
        close_task = Task(self, lambda task: self.calibration.close())
        close_task.finished.connect(self._timer.stop)
        close_task.finished.connect(lambda: QDialog.done(self, result))
        close_task.start()

    def _get_step_result(self, step: CalibrationStep) -> StepResult | None:
        results = self.calibration.procedure.results
        return self._check_result if step is CHECK_STEP else results.get(step.name)

    @property
    def _all_saved(self) -> bool:
        procedure = self.calibration.procedure
        return procedure.rig in (procedure.nominal_rig, self._saved_rig)

    def _confirm_discard(self) -> bool:
        buttons = QMessageBox.StandardButton
        text = "The measurements are not saved. The step “Verify and save” saves them."
        choices = buttons.Discard | buttons.Cancel
        answer = QMessageBox.question(self, "Discard calibration?", text, choices, buttons.Cancel)
        return answer == buttons.Discard

    def _select_step(self, index: int) -> None:
        self.step = PAGES[index]
        self.page.show_step(self.step)
        self._show_step_result()
        if self.step.name == "devices":
            self._show_view(PARAMETERS)
        else:
            self._show_view(PLOTS if self.step_result and self.step.name != "focus" else LIVE)

    def _show_view(self, name: str) -> None:
        if self.page.view.value() == name:
            self._sync_view()
        self.page.view.setValue(name)

    def _sync_view(self) -> None:
        """The camera runs, and the LEDs are on, only while the live view is visible."""
        self._stop_live_task()
        if self.page.view.value() == PLOTS:
            self.page.charts.show_charts(self.step_result.charts if self.step_result else ())
        elif self.page.view.value() == LIVE and not (self.busy or self._closing):
            calibration, step = self.calibration, self.step
            task = Task(
                self, lambda task: calibration.run_preview(step, task.send_item, task.cancel)
            )
            task.item_sent.connect(self._show_focus_reading)
            task.failed.connect(self._handle_live_error)
            self._live_task = task.start()

    def _stop_live_task(self) -> None:
        if self._live_task:
            self._live_task.cancel.cancel()
        self._live_task = None

    def _draw_live(self) -> None:
        image = self.calibration.image
        if image is not self.page.live.image and self.page.live.isVisible():
            self.page.live.show_image(image)

    def _handle_live_error(self, error: Exception) -> None:
        self.page.live.set_placeholder("No image")
        self.page.result_view.show_failure(describe_error(error))

    def _show_focus_reading(self, reading: StepResult | Exception) -> None:
        if self.step.name == "focus":
            self._failures.pop("focus", None)
            if isinstance(reading, Exception):
                self._failures["focus"] = str(reading)
            self._show_step_result()

    def _toggle_measurement(self) -> None:
        if self._step_task:
            self._step_task.cancel.cancel()
        else:
            self._start_step(self._handle_step_result)

    def _run_remaining_steps(self, loaded_slide: Slide | None) -> None:
        """Ends after verification, or at a failure, a cancellation or a defocused sample."""
        step, operator = self.step, self.calibration.simulated_operator

        def resume_run(result: StepResult) -> None:
            self._handle_step_result(result)
            if isinstance(result, FocusResult) and operator and operator.refocus(result):
                self.page.focus_offset.setValue(round(operator.mock.focus_um))
            elif step.name == "verify" or (step.name == "focus" and not result.is_ok):
                return
            else:
                self._advance_step()
            self._run_remaining_steps(step.slide or loaded_slide)

        buttons = QMessageBox.StandardButton
        answer, choices = buttons.Ok, buttons.Ok | buttons.Cancel
        if not operator and step.slide not in (None, loaded_slide):
            choices |= buttons.NoButton if step.name == "verify" else buttons.Ignore
            answer = QMessageBox.question(self, step.title, step.instruction, choices, buttons.Ok)
        if answer == buttons.Ok:
            self._start_step(resume_run)
        elif answer == buttons.Ignore:
            self._advance_step()
            self._run_remaining_steps(loaded_slide)

    def _start_step(self, on_success: Callable[[StepResult], None]) -> None:
        page, calibration, step = self.page, self.calibration, self.step
        try:
            edited_rig = page.form.value() if page.form.modified else None
        except RigError as error:
            page.result_view.show_failure(str(error))
            return
        if edited_rig:
            if not (self._all_saved or self._confirm_discard()):
                return
            page.form.setValue(edited_rig)
        options = {"division_um": page.division.value()} if step.name == "pixel_size" else {}

        def run_step(task: Task) -> StepResult:
            if edited_rig:
                calibration.restart_procedure(edited_rig)
            return calibration.run(step, task.cancel, progress=task.report_progress, **options)

        self._failures.pop(step.name, None)
        self._start_task("Starting", run_step, on_success)
        page.result_view.show_result(None)
        self._show_view(LIVE)

    def _handle_step_result(self, result: StepResult) -> None:
        self._check_result = result if self.step is CHECK_STEP else None
        self._show_step_result()
        self._show_view(PLOTS if result.charts and self.step.name != "focus" else LIVE)

    def _start_task(
        self, stage: str, work: Callable[[Task], Any], on_success: Callable[[Any], None]
    ) -> None:
        self._stop_live_task()
        self._step_task = task = Task(self, work)
        for signal in (task.succeeded, task.failed, task.cancelled):
            signal.connect(self._clear_task)
        task.progressed.connect(self.page.progress.update_progress)
        task.succeeded.connect(on_success)
        task.failed.connect(self._handle_error)
        task.cancelled.connect(self._restore_view)
        self.page.progress.start_progress(stage)
        self._refresh_controls()
        task.start()

    def _clear_task(self) -> None:
        self._step_task = None

    def _handle_error(self, error: Exception) -> None:
        self._failures[self.step.name] = describe_error(error)
        self._restore_view()

    def _restore_view(self) -> None:
        self._show_step_result()
        self._sync_view()

    def _advance_step(self) -> None:
        procedure = self.calibration.procedure
        if self.step.name != "verify":
            self.page.steps.setCurrentRow((self.page.steps.currentRow() + 1) % len(PAGES))
        elif self._saved_rig == procedure.rig:
            self.accept()
        elif name := QFileDialog.getSaveFileName(self, "Save rig", str(self._path), RIG_FILTER)[0]:
            path = Path(name if name.lower().endswith(".toml") else f"{name}.toml")
            self._failures.pop("verify", None)
            self._start_task("Saving", lambda task: procedure.save(path), self._handle_saved)

    def _handle_saved(self, saved: SavedProfile) -> None:
        self._saved_rig, self._path = self.calibration.procedure.rig, saved.path
        self._show_step_result()
        text, report = f"Saved as {saved.path}.", QUrl.fromLocalFile(str(saved.report.absolute()))
        if saved.previous:
            text += f"\n\nThe previous rig is kept as {saved.previous.name}."
        action = "Report", lambda: QDesktopServices.openUrl(report)
        self.page.result_view.notice.show_message(text, "good", action)
        self.saved.emit(saved.rig, saved.path)

    def _change_target(self) -> None:
        if self.calibration.simulated_operator:
            self.calibration.simulated_operator.target = self.page.target.value()
            self._show_view(LIVE)

    def _set_focus_offset(self) -> None:
        if self.calibration.mock:
            self.calibration.mock.focus_um = self.page.focus_offset.value()

    def _rotate_board(self) -> None:
        rotate_board = self.calibration.rotate_board_180
        self._start_task("Rotating", lambda task: rotate_board(), lambda _: self._restore_view())

    def _show_step_result(self) -> None:
        if failure := self._failures.get(self.step.name):
            self.page.result_view.show_failure(failure)
        else:
            self.page.result_view.show_result(self.step_result)
        self._refresh_controls()

    def _refresh_controls(self) -> None:
        page, step, idle = self.page, self.step, not self.busy
        for other in PAGES:
            result = self._get_step_result(other)
            tone = None if result is None else "good" if result.is_ok else "warning"
            page.set_step_status(other, "bad" if other.name in self._failures else tone)
        # Edited parameters take effect when the step runs.
        navigable = idle and not page.form.modified
        done = self.step_result is not None and step.name not in self._failures
        page.steps.setEnabled(navigable)
        page.back.setEnabled(navigable and step not in (PAGES[0], CHECK_STEP))
        for widget in (page.form, page.division, page.target, page.rotate_button):
            widget.setEnabled(idle)
        result = self.step_result
        page.view.buttons[PLOTS].setEnabled(idle and bool(result and result.charts))
        page.progress.setVisible(self.busy)
        page.measure.setVisible(step.name != "focus" or self.busy)
        page.run_all.setEnabled(idle and step is not CHECK_STEP)
        action_text = "Repeat" if done and navigable else ACTION_TEXTS.get(step.name, "Measure")
        page.measure.setText("Stop" if self.busy else action_text)
        if step.name == "verify":
            procedure = self.calibration.procedure
            page.forward.setText("Close" if self._saved_rig == procedure.rig else "Save…")
            page.forward.setEnabled(idle and procedure.verified)
        else:
            text = "Next" if done else "Skip"
            page.forward.setText("Calibrate again" if step is CHECK_STEP else text)
            page.forward.setEnabled(navigable)
        can_advance = done and navigable and not (step is CHECK_STEP and result and result.is_ok)
        restyle_widget(page.measure, role="primary" if idle and not (done and navigable) else "")
        restyle_widget(page.forward, role="primary" if can_advance else "")
