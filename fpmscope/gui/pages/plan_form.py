"""The acquisition plan as a form."""

from PyQt6.QtCore import QSignalBlocker, pyqtSignal
from PyQt6.QtWidgets import QWidget

from fpmscope.acquisition.estimate import estimate_capture
from fpmscope.errors import ArgumentError, RigError
from fpmscope.gui.pages.session_widgets import RoiDropdown
from fpmscope.gui.session import Session
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.progress import format_duration
from fpmscope.rig import COLOURS, Plan, Rig

HDR_BRACKETS = (8.0,)
ILLUMINATIONS = {
    "sequential": "Sequential",
    "multiplexed": "Multiplexed",
    "sparse": "Sparse",
    "dpc": "DPC",
}
ILLUMINATION_TIP = (
    "Sequential: one LED per frame, for the best image of a fixed sample.\n"
    "Multiplexed: several LEDs per frame, for living cells, time-lapses and scans.\n"
    "Sparse: fewer frames still, with less fine detail.\n"
    "DPC: four frames give a quick phase image, at twice the objective's resolution.\n"
    "The times are upper estimates for one time point with a real camera."
)


class PlanForm(QWidget):
    changed = pyqtSignal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._displayed_plan: Plan | None = None
        tip = "Capture in this colour. All three make a colour image."
        self.colours = {
            c: ui.make_toggle(c.title(), tip, self._handle_edit, "choice") for c in COLOURS
        }
        tip = "LEDs per side (squared on a ring or dome). More LEDs give finer resolution."
        self.window_leds = ui.NumberField(1, 128, tip, "per side", 0, 2)
        self.illumination = ui.Dropdown(ILLUMINATION_TIP, {v: k for k, v in ILLUMINATIONS.items()})
        self.roi = RoiDropdown(session)
        self.exposure = ui.NumberField(0.01, 60_000, "The bright-field exposure, in ms", "ms", 2)
        self.auto = ui.make_check_box("Auto", "Measure an exposure for each ring of LEDs")
        self.time_points = ui.NumberField(1, 100_000, "The number of time points")
        self.interval = ui.NumberField(0, 604_800, "The time between starts, in s", "s", 1, 10)
        self.darkfield = ui.NumberField(1, 10_000, "Ratio of dark- to bright-field exposure", "×")
        self.max_exposure = ui.NumberField(1, 60_000, "The auto-exposure limit, in ms", "ms", 0, 50)
        self.gain = ui.NumberField(0, 100, "The camera's gain, in dB. It adds noise.", "dB", 1)
        self.averages = ui.NumberField(1, 256, "Exposures averaged per frame")
        self.hdr = ui.make_check_box("HDR", "Merge a longer exposure into each frame")
        self._number_fields = {
            "window": self.window_leds,
            "darkfield_factor": self.darkfield,
            "longest_exposure_ms": self.max_exposure,
            "gain_db": self.gain,
            "averages": self.averages,
            "time_points": self.time_points,
            "interval_s": self.interval,
        }
        basic_rows = {
            "Colours": ui.make_row(*self.colours.values(), spacing=3),
            "LEDs": self.window_leds,
            "Illumination": self.illumination,
            "Region": self.roi,
            "Exposure": ui.make_row(self.exposure, self.auto),
        }
        exposure_rows = {
            "Dark field": self.darkfield,
            "Maximum": self.max_exposure,
            "Gain": self.gain,
            "Averages": ui.make_row(self.averages, self.hdr),
        }
        time_rows = {"Time points": self.time_points, "Interval": self.interval}
        time_lapse = ui.CollapsibleSection("Time-lapse", ui.make_form(time_rows))
        exposure = ui.CollapsibleSection("Advanced exposure", ui.make_form(exposure_rows))
        basic = ui.make_form(basic_rows)
        self.setLayout(ui.make_column(ui.make_heading("Capture"), basic, time_lapse, exposure))
        for field in self.findChildren(ui.NumberField):
            field.valueChanged.connect(self._handle_edit)
        for box in (self.auto, self.hdr):
            box.toggled.connect(self._handle_edit)
        self.illumination.currentIndexChanged.connect(self._handle_edit)
        session.roi_changed.connect(self._handle_edit)
        session.rig_changed.connect(self._show_rig)
        self._show_rig()

    def value(self) -> Plan:
        plan = self._session.rig.plan
        if not (colours := [name for name, box in self.colours.items() if box.isChecked()]):
            raise ArgumentError("Choose at least one colour.", parameter="colours")
        numbers = {key: field.value() for key, field in self._number_fields.items()}
        return plan.changed(
            colours=colours,
            illumination=self.illumination.value(),
            roi=self._session.roi,
            exposure_ms=None if self.auto.isChecked() else self.exposure.value(),
            hdr_brackets=(plan.hdr_brackets or HDR_BRACKETS) if self.hdr.isChecked() else (),
            **{key: int(value) if value.is_integer() else value for key, value in numbers.items()},
        )

    def setValue(self, plan: Plan) -> None:
        for name, box in self.colours.items():
            box.setChecked(name in plan.colours and box.isEnabled())
        self.illumination.setValue(plan.illumination)
        self.auto.setChecked(plan.exposure_ms is None)
        self.hdr.setChecked(bool(plan.hdr_brackets))
        self.exposure.setValue(plan.exposure_ms or 10)
        for key, field in self._number_fields.items():
            field.setValue(getattr(plan, key))

    def show_durations(self, rig: Rig) -> None:
        """Label each illumination with a real camera's time for one time point of the plan."""
        for index, (name, label) in enumerate(ILLUMINATIONS.items()):
            try:
                changed = rig.changed(plan=rig.plan.changed(illumination=name))
                seconds = estimate_capture(changed).time_point_duration_s
                text = format_duration(seconds)
            except RigError:  # selecting it shows the cause
                text = "unavailable"
            self.illumination.setItemText(index, f"{label}: {text}")

    def _show_rig(self) -> None:
        rig = self._session.rig
        with QSignalBlocker(self):
            self.window_leds.setMaximum(rig.board.max_window)
            for name, box in self.colours.items():
                box.setEnabled(name in rig.board.wavelength_um)
                box.setChecked(box.isChecked() and name in rig.board.wavelength_um)
            # The user's edits are kept unless the rig's plan has changed.
            if (plan := rig.plan.changed(roi=None)) != self._displayed_plan:
                self._displayed_plan = plan
                self.setValue(plan)
        self._handle_edit()

    def _handle_edit(self, *_: object) -> None:
        automatic = self.auto.isChecked()
        self.exposure.setEnabled(not automatic)
        self.darkfield.setEnabled(not automatic)
        self.max_exposure.setEnabled(automatic)
        self.interval.setEnabled(self.time_points.value() > 1)
        self.changed.emit()
