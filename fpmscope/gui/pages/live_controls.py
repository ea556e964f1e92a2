"""The Live page's illumination, camera and simulation controls."""

from collections.abc import Sequence

from PyQt6.QtCore import QSignalBlocker, pyqtSignal
from PyQt6.QtWidgets import QWidget

from fpmscope.devices.mock.microscope import SAMPLE_NAMES
from fpmscope.gui import theme
from fpmscope.gui.session import Session
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.led_map import LedMap
from fpmscope.rig import COLOURS, Colour, Led
from fpmscope.viewmodels.live_view import LiveMode, LiveView

MODE_TOOLTIPS = {
    LiveMode.BRIGHT: "Bright field: the LEDs within the objective's NA",
    LiveMode.DARK: "Dark field: a ring of LEDs outside the objective's NA",
    LiveMode.DPC: "Differential phase contrast, from four half-circle patterns",
    LiveMode.SELECTED: "The LEDs that are selected on the map",
}
SAMPLE_TITLES = {
    "tissue": "Stained tissue",
    "cells": "Transparent cells",
    "usaf": "USAF target",
    "micrometer": "Stage micrometer",
    "blank": "Blank slide",
}
FOCUS_RANGE_UM = 150


class LightControls(QWidget):
    changed = pyqtSignal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._selected_leds: tuple[Led, ...] = ()
        self.mode = ui.ButtonSelector(MODE_TOOLTIPS)
        self.colour = ui.Dropdown("The LEDs' colour. RGB merges one frame of each into colour.")
        self.colour.setFixedWidth(76)
        self.map = LedMap(190, "Click to light it; Ctrl-click to add or remove it.")
        selectors = ui.make_row(self.mode, self.colour)
        self.setLayout(ui.make_column(ui.make_heading("Illumination"), selectors, self.map))
        self.mode.changed.connect(self.changed)
        self.colour.currentIndexChanged.connect(self.changed)
        self.map.clicked.connect(self._select_led)
        session.rig_changed.connect(self._show_rig)
        self._show_rig()

    def value(self) -> tuple[LiveMode, tuple[Led, ...], Colour | None]:
        return self.mode.value(), self._selected_leds, self.colour.value()

    def show_lit_leds(self, leds: Sequence[Led]) -> None:
        lit = dict.fromkeys(leds, theme.LED_COLOURS.get(self.colour.value(), theme.MARKER_COLOUR))
        if lit != self.map.lit:
            self.map.show_leds(lit)

    def _show_rig(self) -> None:
        board = self._session.rig.board
        self.map.set_board(board)
        colours = {colour.title(): colour for colour in COLOURS if colour in board.wavelength_um}
        composite = {"RGB": None} if len(colours) > 1 else {}
        self.colour.set_options({**colours, **composite}, "green")
        self._selected_leds = (board.sort_leds_by_angle()[0],)

    def _select_led(self, led: Led, additive: bool) -> None:
        lit = set(self._selected_leds if self.mode.value() is LiveMode.SELECTED else self.map.lit)
        self._selected_leds = tuple(sorted(lit ^ {led})) if additive else (led,)
        self.mode.setValue(LiveMode.SELECTED)
        self.changed.emit()


class CameraControls(QWidget):
    changed = pyqtSignal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.exposure = ui.NumberField(0.01, 10_000, "The live view's exposure, in ms", "ms", 2)
        self.exposure.setStepType(ui.NumberField.StepType.AdaptiveDecimalStepType)
        self.auto = ui.make_check_box("Auto", "Keep the peak intensity below saturation", True)
        self.gain = ui.NumberField(0, 48, "The live view's gain, in dB. It adds noise.", "dB", 1)
        self.saturation = ui.make_check_box("Mark saturation", "Show saturated pixels in red", True)
        self.status = ui.make_label(role="heading")
        exposure = ui.make_row(self.exposure, self.auto)
        gain = ui.make_row(self.gain, self.saturation)
        heading = ui.make_row(ui.make_heading("Camera"), None, self.status)
        self.setLayout(ui.make_column(heading, ui.make_form({"Exposure": exposure, "Gain": gain})))
        self.exposure.valueChanged.connect(lambda: self.auto.setChecked(False))
        self.exposure.valueChanged.connect(self.changed)
        self.auto.toggled.connect(self.changed)
        self.gain.valueChanged.connect(self.changed)
        session.connected.connect(self._show_limits)

    def value(self) -> tuple[float | None, float]:
        return None if self.auto.isChecked() else self.exposure.value(), self.gain.value()

    def show_view(self, view: LiveView, rate: float) -> None:
        if self.auto.isChecked() and view.frame.exposure_ms and not self.exposure.hasFocus():
            with QSignalBlocker(self.exposure):
                self.exposure.setValue(view.frame.exposure_ms)
        fraction = view.saturated_fraction
        saturated = f"{fraction:.1%} saturated, " if fraction >= 0.001 else ""
        self.status.setText(f"{saturated}{rate:.{0 if rate > 3 else 1}f} fps")

    def _show_limits(self) -> None:
        if microscope := self._session.microscope:
            limits = microscope.camera.limits
            ranges = {self.exposure: limits.exposure_ms, self.gain: limits.gain_db}
            for field, allowed in ranges.items():
                with QSignalBlocker(field):
                    field.setEnabled(allowed is not None)
                    field.setRange(*allowed[:2] if allowed else (0, 0))
            self.changed.emit()


class SimulationControls(QWidget):
    """The simulated sample and focus. Hidden with real hardware."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        titles = {SAMPLE_TITLES.get(name, name): name for name in SAMPLE_NAMES}
        self.sample = ui.Dropdown("The slide on the simulated stage", titles)
        self.focus = ui.Slider(-FOCUS_RANGE_UM, FOCUS_RANGE_UM, "The focus offset, in µm", "µm")
        rows = {"Sample": self.sample, "Focus offset": self.focus}
        self.setLayout(ui.make_column(ui.make_heading("Simulation"), ui.make_form(rows)))
        self.sample.currentIndexChanged.connect(self._apply_settings)
        self.focus.changed.connect(self._apply_settings)
        session.connected.connect(self._refresh_controls)
        self.hide()

    def _refresh_controls(self) -> None:
        self.setVisible(self._session.simulation is not None)
        if simulation := self._session.simulation:
            sample, focus_um = simulation.sample, simulation.focus_um
            self.sample.setValue(sample)
            self.focus.setValue(round(focus_um))

    def _apply_settings(self) -> None:
        if simulation := self._session.simulation:
            simulation.sample, simulation.focus_um = self.sample.value(), float(self.focus.value())
