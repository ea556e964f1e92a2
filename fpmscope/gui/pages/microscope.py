"""The Microscope page: the device connection and the rig editor."""

from functools import partial
from pathlib import Path

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtGui import QHideEvent
from PyQt6.QtWidgets import QFileDialog, QWidget

from fpmscope.gui.menus import Menu, MenuAction, MenuSections
from fpmscope.gui.pages.page import Page
from fpmscope.gui.pages.session_widgets import DeviceStatusView
from fpmscope.gui.session import Session
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.rig_form import DesignView, RigForm
from fpmscope.workflows.diagnostics.device_check import BOARD, CAMERA

RIG_FILTER = "Rig files (*.toml)"
SIDEBAR_WIDTH = 350


class MicroscopePage(Page):
    calibration_requested = pyqtSignal()

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.form, self.design = RigForm(), DesignView()
        metrics = ui.make_card(ui.make_label("Design metrics", "subtitle"), self.design)
        side = ui.make_group(self._build_device_card(), metrics, None)
        side.setFixedWidth(SIDEBAR_WIDTH)
        rig = self._build_rig_card()
        rig.setMaximumWidth(860)
        columns = ui.make_row(None, side, ui.make_column(rig, None), None, margin=10, spacing=12)
        columns.setStretch(2, 100)
        self.setLayout(ui.make_column(ui.make_scroll_area(ui.make_group(columns))))
        self.form.edited.connect(self._refresh_controls)
        session.changed.connect(self._refresh_controls)
        session.rig_changed.connect(self._show_rig)
        self._show_rig()

    def list_menu_actions(self) -> MenuSections:
        session = self._session
        idle_action = partial(MenuAction, is_enabled=lambda: not session.activity)
        device_action = partial(MenuAction, is_enabled=self.calibrate.isEnabled)  # as the buttons
        rig = [
            idle_action("Open a ri&g…", self.choose_rig),
            idle_action("&Save the rig as…", self.save_rig_as),
        ]
        devices = [
            device_action("&Find hardware", session.connect_hardware),
            device_action("Use the &simulated microscope", session.start_simulation),
            device_action("R&econnect", session.reconnect_devices, "Ctrl+R"),
            MenuAction("&Disconnect", session.disconnect_devices, "", lambda: session.ready),
            device_action("&Calibrate…", self.calibration_requested.emit),
        ]
        return {Menu.FILE: rig, Menu.MICROSCOPE: devices}

    def get_close_warning(self) -> str:
        is_unsaved = self.form.modified or self._session.has_unsaved_rig
        return "Your changes to the rig are not saved." if is_unsaved else ""

    def hideEvent(self, event: QHideEvent | None) -> None:
        """Leaving the page applies the edits, without writing the rig file."""
        session = self._session
        self.setFocus()  # commits a value that is still being edited
        if self.isHidden() and self.form.modified:  # not if the whole window is hidden
            if not session.activity and (rig := self.design.show_form(self.form)):
                session.activate_unsaved_rig(rig)
            else:
                cause = f"{session.activity} is in progress." if session.activity else ""
                text = cause or self.design.notice.message.text()
                session.show_message(f"Your changes to the rig are not in use. {text}", "warning")

    def _build_device_card(self) -> QWidget:
        session = self._session
        self.status_label = ui.make_note()
        self.find_hardware = ui.make_button(
            "Find hardware",
            "Connect the camera and the LED board",
            session.connect_hardware,
            "primary",
        )
        self.simulate = ui.make_button(
            "Try the simulated microscope",
            "Needs no hardware; includes samples",
            session.start_simulation,
        )
        self.reconnect = ui.make_button("Reconnect", "Reopen devices", session.reconnect_devices)
        self.disconnect_button = ui.make_button(
            "Disconnect", "Switch the LEDs off and close the devices", session.disconnect_devices
        )
        self.calibrate = ui.make_button(
            "Calibrate…", "Measure the LEDs and the aberration", self.calibration_requested.emit
        )
        self._offline = ui.make_group(self.find_hardware, self.simulate)
        self._online = ui.make_group(ui.make_row(self.reconnect, self.disconnect_button))
        return ui.make_card(
            ui.make_label("Microscope", "subtitle"),
            DeviceStatusView(session, CAMERA),
            DeviceStatusView(session, BOARD),
            self.status_label,
            self._offline,
            self._online,
            self.calibrate,
        )

    def _build_rig_card(self) -> QWidget:
        self.source = ui.make_note()
        self.apply = ui.make_button("Save", "Use these parameters", self._apply_rig, "primary")
        self.revert = ui.make_button("Revert", "Discard the changes", self._show_rig)
        self.load = ui.make_button("Open…", "Use another rig file", self.choose_rig)
        self.save_as = ui.make_button("Save as…", "Save the rig to another file", self.save_rig_as)
        buttons = self.load, self.save_as, self.revert, self.apply
        top = ui.make_row(ui.make_label("Rig", "subtitle"), None, *buttons)
        return ui.make_card(top, self.source, self.form)

    def choose_rig(self) -> None:
        name, _ = QFileDialog.getOpenFileName(self, "Open a rig", self._directory, RIG_FILTER)
        if name:
            self._session.open_rig(Path(name))

    def save_rig_as(self) -> None:
        if rig := self.design.show_form(self.form):
            name, _ = QFileDialog.getSaveFileName(self, "Save the rig", self._directory, RIG_FILTER)
            if name:
                path = Path(name)
                self._session.apply_rig(rig, path if path.suffix else path.with_suffix(".toml"))

    @property
    def _directory(self) -> str:
        path = self._session.rig_path
        return str(path.parent if path else Path.home())

    def _apply_rig(self) -> None:
        if rig := self.design.show_form(self.form):
            self._session.apply_rig(rig)

    def _show_rig(self) -> None:
        self.form.setValue(self._session.rig)
        self._refresh_controls()

    def _refresh_controls(self) -> None:
        session, modified = self._session, self.form.modified
        microscope, idle = session.microscope, not session.activity
        valid = self.design.show_form(self.form) is not None
        self._offline.setVisible(microscope is None)
        self._online.setVisible(microscope is not None)
        for widget in (self._offline, self._online, self.calibrate):
            widget.setEnabled(idle and not modified)
        self.load.setEnabled(idle)
        self.save_as.setEnabled(idle and valid)
        self.revert.setEnabled(modified)
        is_unsaved = session.has_unsaved_rig and not session.simulation
        self.apply.setEnabled(idle and valid and (modified or is_unsaved))
        self.apply.setText("Apply" if session.simulation else "Save")
        if modified:
            self.status_label.setText(f"{self.apply.text()} or revert the rig's changes first.")
        elif microscope:
            self.status_label.setText(f"{microscope.camera.info}\n{microscope.board.description}")
        elif session.activity:
            self.status_label.setText("This takes a few seconds.")
        else:
            self.status_label.setText(
                "Plug in the camera and the LED board, or use the simulated microscope. "
                "To view stored data, drop it on this window."
            )
        state = "Calibrated" if session.rig.calibration else "Not calibrated"
        if session.simulation:
            self.source.setText(f"{state}. Changes apply to this simulation only.")
        elif is_unsaved:
            self.source.setText(f"{state}. Your changes are in use, but not saved.")
        elif session.rig_path:
            self.source.setText(f"{state}. From {session.rig_path}")
        else:
            self.source.setText("These are the default parameters. Enter your own, and save them.")
        self.state_changed.emit()
