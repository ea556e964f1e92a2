"""Widgets that reflect the session's state and are shared between pages."""

from PyQt6.QtWidgets import QWidget

from fpmscope.gui.session import DeviceState, Session
from fpmscope.gui.widgets.controls import Dropdown, make_label, make_row, restyle_widget
from fpmscope.rig.plan import RoiSettings

STATE_ROLES = {
    DeviceState.NOT_CONNECTED: "muted",
    DeviceState.CONNECTING: "warning",
    DeviceState.CONNECTED: "good",
    DeviceState.NOT_FOUND: "bad",
    DeviceState.CONNECTION_LOST: "bad",
}
ROI_SIDES_PX = (1024, 512, 256, 128)


class DeviceStatusView(QWidget):
    def __init__(self, session: Session, device: str) -> None:
        super().__init__()
        self._session, self._device = session, device
        self.dot, self.text = make_label("●"), make_label()
        self.setLayout(make_row(self.dot, self.text, None, spacing=5))
        session.changed.connect(self._refresh_status)
        self._refresh_status()

    def _refresh_status(self) -> None:
        state = self._session.device_states[self._device]
        simulated = state is DeviceState.CONNECTED and self._session.simulated
        self.text.setText(f"{self._device}: {'simulated' if simulated else state.value}")
        restyle_widget(self.dot, role=STATE_ROLES[state])


class RoiDropdown(Dropdown):
    """The part of the sensor that the live view shows and a capture records."""

    def __init__(self, session: Session) -> None:
        super().__init__("The part of the sensor to show and capture. Smaller is faster.")
        self._session = session
        self.currentIndexChanged.connect(lambda: session.set_roi(self.value()))
        session.roi_changed.connect(self._refresh_options)
        session.rig_changed.connect(self._refresh_options)
        self._refresh_options()

    def _refresh_options(self) -> None:
        camera, roi = self._session.rig.camera, self._session.roi
        options: dict[str, RoiSettings | None] = {"Whole sensor": None}
        for side in ROI_SIDES_PX:
            if side < min(camera.width_px, camera.height_px):
                options[f"{side} × {side} px"] = RoiSettings(width_px=side, height_px=side)
        if roi and roi not in options.values():
            options[f"{roi.width_px} × {roi.height_px}, custom"] = roi
        self.set_options(options, roi)
