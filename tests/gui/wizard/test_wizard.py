from dataclasses import replace

import pytest
from PyQt6.QtCore import Qt, QTimer
from PyQt6.QtWidgets import QApplication, QFileDialog, QMessageBox, QPushButton

from fpmscope import Plan, Rig, load_rig
from fpmscope.devices.mock.flaws import Flaws
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.gui.wizard.dialog import CalibrationWizard
from fpmscope.gui.wizard.page import LIVE, PAGES
from fpmscope.rig import Board, Camera
from tests.gui.user import SimulatedUser

ASK_QUESTION = QMessageBox.question  # the `user` fixture replaces it
RIG = Rig(
    camera=Camera(width_px=256, height_px=120),
    board=Board(wavelength_um={"green": 0.532}),
    plan=Plan(window=7),
)
ACTUAL_RIG = RIG.changed(
    objective=RIG.objective.changed(magnification=4.2),
    board=RIG.board.changed(flip_x=True, serpentine=True, shift_mm=(1.3, 0.4), rotation_deg=-2),
)


class WizardUser(SimulatedUser):
    @property
    def message(self):
        return self.window.page.result_view.notice.message.text()

    def run_step(self):
        self.click_widget(self.window.page.measure)
        self.wait_until(lambda: not self.window.busy)

    def run_all_steps(self):
        self.click_widget(self.window.page.run_all)
        self.wait_until(lambda: not self.window.busy)

    def select_step(self, name):
        steps = self.window.page.steps
        item = steps.item([step.name for step in PAGES].index(name))
        self.click_widget(steps.viewport(), steps.visualItemRect(item).center().toPointF())


@pytest.fixture
def mock():
    return MockMicroscope(sample="cells", flaws=Flaws(ACTUAL_RIG, {"green": -40}))


@pytest.fixture
def user(qtbot, worker, mock, monkeypatch):
    wizard = CalibrationWizard(None, RIG, None, mock, worker)
    user = WizardUser(qtbot, wizard)
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(user.file), ""))
    monkeypatch.setattr(QMessageBox, "question", user.record_question)
    wizard.open()
    yield user
    user.answer = QMessageBox.StandardButton.Discard
    wizard.reject()
    user.wait_until(lambda: not wizard.isVisible())
    wizard.deleteLater()


def test_from_a_fresh_build_to_a_saved_rig(user, qtbot, mock, tmp_path):
    wizard, page = user.window, user.window.page
    user.type_text(page.form.fields["name"], "<b>Bench $2$")
    assert not page.forward.isEnabled()  # until the edited parameters take effect
    for step in PAGES[:4]:
        assert page.title.text() == step.title and step.instruction in page.instruction.text()
        user.run_step()
        assert wizard.step_result, user.message
        assert page.charts.charts is wizard.step_result.charts and page.forward.text() == "Next"
        user.click_widget(page.forward)
    user.wait_until(lambda: "away from" in user.message)
    user.type_text(page.focus_offset.field, str(-round(wizard.step_result.defocus_um)))
    user.wait_until(lambda: "is in focus" in user.message)

    user.type_text(page.focus_offset.field, "0")  # "Run all" refocuses the simulation
    user.run_all_steps()
    assert wizard.step.name == "verify" and page.focus_offset.value() == pytest.approx(40, abs=4)
    for step in PAGES[:-1]:
        user.select_step(step.name)
        assert page.title.text() == step.title and wizard.step_result, user.message
        page.charts.show_charts(wizard.step_result.charts)
        page.charts.draw()

    user.file = tmp_path / "measured"
    with qtbot.waitSignal(wizard.saved, timeout=40_000) as saved:
        user.click_widget(page.forward)
    rig, path = saved.args
    assert load_rig(path) == rig and rig.name == "<b>Bench $2$"
    assert rig.board.serpentine and rig.board.flip_x and not rig.board.flip_y
    assert rig.board.shift_mm == pytest.approx(ACTUAL_RIG.board.shift_mm, abs=0.1)
    assert rig.objective.magnification == pytest.approx(4.2, rel=0.003)
    assert (tmp_path / "measured-report.pdf").exists()

    user.select_step("check")
    user.run_step()
    assert "still holds" in user.message
    user.select_step("verify")
    with qtbot.waitSignal(wizard.finished):
        user.click_widget(page.forward)
    assert not user.questions and not mock.board.lit and mock.sample == "cells"


def test_a_failure_is_explained_and_the_step_can_be_repeated_or_skipped(user, mock, monkeypatch):
    wizard, page = user.window, user.window.page
    monkeypatch.setattr(mock, "flaws", replace(mock.flaws, covered=True))
    user.run_step()
    assert "Uncover the camera" in user.message and page.forward.text() == "Skip"
    monkeypatch.setattr(mock, "flaws", replace(mock.flaws, covered=False))
    mock.camera_plugged_in = False
    user.run_step()
    assert "unplugged" in user.message
    mock.camera_plugged_in = True
    user.run_step()
    assert wizard.step_result.is_ok and page.measure.text() == "Repeat"
    user.select_step("verify")
    user.run_step()
    assert "will not be saved" in user.message and not page.forward.isEnabled()


def test_stopping_keeps_nothing_and_leaving_asks_first(user, qtbot, mock):
    wizard, page = user.window, user.window.page
    user.select_step("camera")
    user.wait_until(lambda: page.view.value() == LIVE and page.live.image is not None)
    user.click_widget(page.measure)
    assert page.measure.text() == "Stop"
    user.run_step()
    assert wizard.step_result is None and wizard.calibration.procedure.rig == RIG

    user.run_step()
    qtbot.keyClick(wizard, Qt.Key.Key_Escape)
    assert "not saved" in user.questions[0] and wizard.isVisible() and page.isEnabled()


def test_enter_key_neither_discards_nor_changes_the_calibration(user, qtbot, monkeypatch):
    wizard, page = user.window, user.window.page
    user.select_step("camera")
    user.run_step()
    measured_rig, clicked = wizard.calibration.procedure.rig, []
    assert measured_rig != RIG
    user.select_step("devices")
    for button in wizard.findChildren(QPushButton):
        button.clicked.connect(lambda _, button=button: clicked.append(button.text()))
    for widget in (page.steps, page.form.fields["name"], page.rotate_button):
        qtbot.keyClick(widget, Qt.Key.Key_Return)
    assert not clicked

    with monkeypatch.context() as patch:
        patch.setattr(QMessageBox, "question", ASK_QUESTION)
        QTimer.singleShot(
            0, lambda: qtbot.keyClick(QApplication.activeModalWidget(), Qt.Key.Key_Return)
        )
        qtbot.keyClick(wizard, Qt.Key.Key_Escape)
    assert page.isEnabled() and wizard.calibration.procedure.rig == measured_rig


def test_run_all_prompts_for_each_slide_and_stops_out_of_focus(user, mock, monkeypatch):
    wizard, buttons = user.window, QMessageBox.StandardButton
    wizard.calibration.simulated_operator = None  # as on real hardware
    monkeypatch.setattr(mock, "flaws", Flaws(RIG, {"green": -40}))
    mock.sample = "tissue"
    answers = {"Pixel size": buttons.Ignore, "Wiring": buttons.Cancel, "Focus": buttons.Ok}
    with monkeypatch.context() as patch:
        patch.setattr(QMessageBox, "question", lambda _, title, *__: answers.pop(title))
        user.run_all_steps()
        assert wizard.step.name == "wiring"
        assert wizard.calibration.procedure.results.keys() == {"devices", "camera"}
        user.select_step("focus")
        user.run_all_steps()
    assert not answers and wizard.step.name == "focus" and not wizard.step_result.is_ok


def test_run_all_stops_at_a_failed_step(user, mock, monkeypatch):
    monkeypatch.setattr(mock, "flaws", replace(mock.flaws, covered=True))
    user.run_all_steps()
    assert user.window.step.name == "devices" and "Uncover the camera" in user.message
