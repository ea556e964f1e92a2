import subprocess
import sys

import pytest
from PyQt6.QtWidgets import QMessageBox

from fpmscope.devices.mock.board import EmulatedBoard
from fpmscope.gui import theme
from fpmscope.gui.session import DeviceState
from fpmscope.gui.widgets.rig_form import RigForm
from fpmscope.rig import Board, Camera, Plan, Rig, load_rig, save_rig
from fpmscope.rig.link import LinkSettings
from tests.devices.fakes import get_producer_settings


def test_a_cold_start_offers_the_simulation_and_marks_it(user, window):
    window.start_session(None, mock=False)
    assert window.page is window.microscope and window.microscope.find_hardware.isVisible()
    assert window.session.microscope is None and not window.badge.isVisible()

    user.click_widget(window.microscope.simulate)
    user.wait_until(lambda: window.live.displayed)
    assert window.page is window.live and window.live.displayed.frame.pixels.shape == (512, 512)
    assert window.badge.isVisible() and "simulated" in window.windowTitle()
    assert window.acquire.plan.value().colours == ("red", "green", "blue")

    simulation = window.session.simulation
    user.trigger_action("Disconnect")
    user.wait_until(lambda: not window.session.activity)
    assert not simulation.board.lit and not window.badge.isVisible()
    assert window.session.roi is None


def test_missing_hardware_is_reported_and_never_simulated(user, window, rig_file):
    window.start_session(rig_file, mock=False)
    user.wait_until(lambda: user.message)
    assert "absent.cti" in user.message and window.notice.hint_button.text() == "Reconnect"
    assert window.session.device_states == {
        "Camera": DeviceState.NOT_FOUND,
        "LED board": DeviceState.NOT_CONNECTED,
    }
    assert window.session.microscope is None and not window.badge.isVisible()


def test_a_genicam_camera_is_found_and_found_again_in_the_next_run(
    user, window, window_factory, tmp_path
):
    board = EmulatedBoard(400)
    rig = Rig(
        camera=Camera(**get_producer_settings("TLSimu")),
        link=LinkSettings(port=board.url, startup_s=0.2),
    )
    save_rig(rig, tmp_path / "real.toml")
    user.file = tmp_path / "real.toml"
    user.click_widget(window.microscope.load)
    user.click_widget(window.microscope.find_hardware)
    user.wait_until(lambda: window.live.displayed)
    assert len(board.lit) == 21 and window.live.displayed.frame.pixel_format == "Mono8"
    assert not window.live.simulation.isVisible() and not window.live.camera.exposure.isEnabled()
    assert window.close() and not board.lit

    user.window = reopened = window_factory()
    reopened.start_session(None, mock=False)
    user.wait_until(lambda: reopened.live.displayed)


def test_invalid_rig_file_prevents_connection(user, window, tmp_path):
    (tmp_path / "bad.toml").write_text("[board]\npitch = 4\n")
    window.start_session(tmp_path / "bad.toml", mock=True)
    assert "pitch_mm" in user.message and not window.session.activity


def test_form_shows_design_metrics_and_rig_is_persisted(user, window, window_factory):
    page = window.microscope
    assert page.design.values["Overlap"].text() == "75%"
    user.type_text(page.form.fields["board.height_mm"], "20")
    assert "overlap" in page.design.notice.message.text()
    user.type_text(page.form.fields["board.height_mm"], "80")
    assert page.design.values["Overlap"].text() == "69%" and not page.design.notice.isVisible()
    user.type_text(page.form.fields["board.centre_led.0"], "25")
    assert "centre_led" in page.design.notice.message.text() and not page.apply.isEnabled()
    user.type_text(page.form.fields["board.centre_led.0"], "9")

    assert not window.close() and "not saved" in user.questions[0]
    user.click_widget(page.apply)
    user.trigger_action("Light theme")
    window.resize(1100, 600)
    assert window.close()

    theme.apply_theme("dark")
    reopened = window_factory()
    reopened.start_session(None, mock=False)
    assert reopened.session.rig.board.height_mm == 80 and not reopened.session.activity
    assert theme.get_theme() is theme.THEMES["light"] and reopened.height() == 600


def test_leaving_the_page_applies_rig_edits_without_saving_them(user, window, rig_file):
    page, session = window.microscope, window.session
    session.open_rig(rig_file)
    user.type_text(page.form.fields["board.centre_led.0"], "25")
    assert not user.find_action("Use the simulated microscope").isEnabled()
    window.show_page(window.acquire)
    assert "not in use" in user.message and "centre_led" in user.message

    window.show_page(page)
    user.type_text(page.form.fields["board.centre_led.0"], "8")
    window.show_page(window.acquire)
    assert session.rig.board.origin == (8, 9) and load_rig(rig_file).board.origin == (9, 9)
    assert not window.close() and "not saved" in user.questions[0]
    window.show_page(page)
    user.click_widget(page.apply)
    assert load_rig(rig_file).board.origin == (8, 9) and window.close()


def test_form_preserves_keys_without_a_field(qtbot):
    board = Board(rows=8, columns=8, rotation_deg=1.234567, dead_leds=((1, 2),))
    rig = Rig(board=board, plan=Plan(averages=3, colours=("green", "blue")))
    form = RigForm()
    qtbot.addWidget(form)
    form.setValue(rig)
    form.fields["board.wavelength_um.blue"].setValue(0)
    edited_rig = form.value()
    assert (edited_rig.board.rotation_deg, edited_rig.board.dead_leds) == (1.234567, ((1, 2),))
    assert edited_rig.board.origin == (3.5, 3.5) and edited_rig.plan == Plan(averages=3)
    assert list(edited_rig.board.wavelength_um) == ["red", "green"]


def test_a_simulation_never_changes_the_rig_file(user, window, live, rig_file):
    window.show_page(window.microscope)
    user.type_text(window.microscope.form.fields["objective.na"], "0.12")
    user.click_widget(window.microscope.apply)
    user.wait_until(lambda: window.session.ready)
    assert window.session.microscope.rig.objective.na == 0.12
    assert load_rig(rig_file).objective.na == 0.1


def test_corrupt_preferences_do_not_affect_valid_ones(tmp_path, window_factory):
    (tmp_path / "home").mkdir()
    text = "[General]\ntheme=mauve\ngeometry=zz,1\npanels=00ff\ncaptures=kept\nunfinished=gone\n"
    (tmp_path / "home" / "window.ini").write_text(text)
    window = window_factory()
    assert (
        window.acquire.directory_button.text() == "kept"
        and theme.get_theme() is theme.THEMES["dark"]
    )


def test_minimum_window_size_fits_1280_by_600(window):
    minimum_size = window.minimumSizeHint()
    assert minimum_size.width() <= 1280 and minimum_size.height() <= 600


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_sigterm_during_capture_switches_leds_off_and_exits_cleanly(tmp_path, rig_file):
    command = [sys.executable, "-m", "tests.gui.sigterm_app", str(rig_file), str(tmp_path)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)
    assert run.returncode == 0 and "Traceback" not in run.stderr, run.stderr
    assert run.stdout.split() == ["shown-without-torch", "dark", "no-children", "resumable"]


def test_closing_during_capture_requires_confirmation(user, window, live):
    window.acquire.plan.time_points.setValue(50)
    user.trigger_action("Acquire")
    user.wait_until(lambda: window.acquire.monitor.map.lit)
    assert not window.close() and window.acquire.task and "resumed" in user.questions[0]

    board, user.answer = window.session.microscope.board, QMessageBox.StandardButton.Close
    assert window.close()
    assert board.closed and not window.session.simulation.board.lit


def test_wizard_gets_the_devices_and_its_rig_is_applied(user, window, live, tmp_path):
    session, simulation = window.session, window.session.simulation
    user_rig_path = session.rig_path
    user.trigger_action("Calibrate")
    user.wait_until(lambda: window.calibration_controller.wizard)
    wizard = window.calibration_controller.wizard
    assert session.microscope is None and wizard.calibration.mock is simulation
    assert not user.find_action("Reconnect").isEnabled()

    wizard.saved.emit(session.rig.changed(name="measured"), tmp_path / "measured.toml")
    wizard.reject()
    user.wait_until(lambda: session.ready and live.displayed)
    assert session.microscope.rig.name == "measured" and session.simulation is simulation
    assert session.rig_path == user_rig_path
