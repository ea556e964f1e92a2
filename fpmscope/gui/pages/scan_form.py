"""The area of a scan as a form."""

import math

from PyQt6.QtCore import QSignalBlocker, pyqtSignal
from PyQt6.QtWidgets import QLineEdit, QWidget

from fpmscope.errors import ArgumentError
from fpmscope.gui.widgets import controls as ui
from fpmscope.rig.scan import PLATES, Scan, ScanSite

RECTANGLE, POSITIONS, WELLS = "Rectangle", "Positions", "Wells"
INSTRUCTIONS = {
    RECTANGLE: "Drag the yellow rectangle or its corners on the map.",
    POSITIONS: "Click on the map to add a position, and again to remove it.",
    WELLS: "Move the stage to the middle of well A1, and press “Centre on the stage”.",
}


class ScanForm(QWidget):
    """Coordinates are the stage's. Keys without a field pass through from `setValue`."""

    changed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self._scan, self.sites = Scan(), list[ScanSite]()
        self.centre_um: tuple[float, float] | None = None  # None follows the stage
        self.mode, self.instruction = ui.ButtonSelector(INSTRUCTIONS), ui.make_note()
        self.width_mm, self.height_mm = (
            ui.NumberField(0, 1000, f"The {side} to cover; 0 for one field", "mm", 2, 0.5)
            for side in ("width", "height")
        )
        self.overlap = ui.NumberField(10, 75, "Of neighbouring fields", "%", 0, 5)
        self.plate = ui.Dropdown("The plate", {f"{count} wells": count for count in PLATES})
        self.wells = QLineEdit()
        self.wells.setPlaceholderText("all, or such as A1-B3, C5")
        self.skip_empty = ui.make_check_box("Skip empty fields", "Store no frames of clear glass")
        self.autofocus = ui.make_check_box("Focus", "Focus each field, if there is a focus motor")
        self.use_stage = ui.make_button("", "Use the stage's current position")
        self._plate_rows = ui.make_group(ui.make_form({"Plate": self.plate, "Wells": self.wells}))
        rows = {"Size": ui.make_row(self.width_mm, self.height_mm), "Overlap": self.overlap}
        items = self.mode, self.instruction, self._plate_rows, ui.make_form(rows), self.use_stage
        flags = ui.make_row(self.skip_empty, self.autofocus, None)
        self.setLayout(ui.make_column(ui.make_heading("Area"), *items, flags))
        self.plate.setValue(96)
        self.mode.changed.connect(self._handle_mode_change)
        for field in (self.width_mm, self.height_mm, self.overlap):
            field.valueChanged.connect(self.changed)
        for signal in (self.plate.currentIndexChanged, self.wells.textChanged):
            signal.connect(self.changed)
        for box in (self.skip_empty, self.autofocus):
            box.toggled.connect(self.changed)
        self._sizes_mm = dict.fromkeys(INSTRUCTIONS, (0.0, 0.0))  # each mode keeps its own
        self._previous_mode = RECTANGLE
        self._handle_mode_change()

    def value(self) -> Scan:
        mode = self.mode.value()
        if mode == POSITIONS and not self.sites:
            raise ArgumentError("There is no position yet.")
        return self._scan.changed(
            size_mm=[max(field.value(), 1e-3) for field in (self.width_mm, self.height_mm)],
            grid=None,
            overlap=self.overlap.value() / 100,
            centre_um=None if mode == POSITIONS else self.centre_um,
            positions=self.sites if mode == POSITIONS else (),
            plate=self.plate.value() if mode == WELLS else None,
            wells=self.wells.text() if mode == WELLS else "",
            skip_empty=self.skip_empty.isChecked(),
            autofocus=self.autofocus.isChecked(),
        )

    def setValue(self, scan: Scan, size_mm: tuple[float, float]) -> None:
        with QSignalBlocker(self):
            self._scan, self.sites, self.centre_um = scan, list(scan.positions), scan.centre_um
            self.mode.setValue(POSITIONS if scan.positions else WELLS if scan.plate else RECTANGLE)
            self.overlap.setValue(100 * scan.overlap)
            self.plate.setValue(scan.plate)
            self.wells.setText(scan.wells)
            self.skip_empty.setChecked(scan.skip_empty)
            self.autofocus.setChecked(scan.autofocus)
        self.set_area(scan.centre_um, size_mm)

    def set_area(self, centre_um: tuple[float, float] | None, size_mm: tuple[float, float]) -> None:
        with QSignalBlocker(self):
            self.centre_um = centre_um
            for field, length_mm in zip((self.width_mm, self.height_mm), size_mm, strict=True):
                field.setValue(math.floor(100 * length_mm + 1e-6) / 100)  # not up: that adds a row
        self.changed.emit()

    def toggle_site(self, site: ScanSite, radius_um: float) -> None:
        """Remove the sites within `radius_um` or, if there is none, add `site`."""
        point = site.x_um, site.y_um
        kept = [s for s in self.sites if math.dist((s.x_um, s.y_um), point) > radius_um]
        self.sites = kept if len(kept) < len(self.sites) else [*kept, site]
        self.changed.emit()

    def _handle_mode_change(self) -> None:
        mode = self.mode.value()
        self._sizes_mm[self._previous_mode] = self.width_mm.value(), self.height_mm.value()
        self._previous_mode = mode
        self.instruction.setText(INSTRUCTIONS[mode])
        self._plate_rows.setVisible(mode == WELLS)
        self.use_stage.setText(
            "Add the stage's position" if mode == POSITIONS else "Centre on the stage"
        )
        self.set_area(self.centre_um, self._sizes_mm[mode])
