"""The rig editor, and the design metrics of the edited rig."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from PyQt6.QtCore import QSignalBlocker, pyqtSignal
from PyQt6.QtWidgets import QCheckBox, QLayout, QLineEdit, QWidget

from fpmscope.errors import RigError
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.notice import Notice
from fpmscope.rendering.images import get_main_colour_index
from fpmscope.rig import COLOURS, Rig
from fpmscope.rig.board import GRID_KEYS
from fpmscope.rig.design import design
from fpmscope.rig.file import parse_rig, serialise_rig

Field = ui.NumberField | ui.Dropdown | QCheckBox | QLineEdit
FIELD_MEMBERS: dict[type, tuple[str, str, str]] = {  # getter, setter and signal
    ui.NumberField: ("value", "setValue", "valueChanged"),
    ui.Dropdown: ("value", "setValue", "currentIndexChanged"),
    QCheckBox: ("isChecked", "setChecked", "clicked"),
    QLineEdit: ("text", "setText", "textEdited"),
}
LABEL_WIDTH = 112
GRID_ROW_COUNT = 3  # the form rows that a position table replaces
WAVELENGTH_KEY, NM_PER_UM = "board.wavelength_um", 1000  # its fields are in nm
WAVELENGTH_RANGE_NM = 200, 2000
CENTRE_KEYS = {"board.rows": "board.centre_led.0", "board.columns": "board.centre_led.1"}


class RigForm(QWidget):
    """Keys that have no field, or whose field was not touched, pass through unchanged."""

    edited = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.fields: dict[str, Field] = {}  # by dotted key, such as "board.shift_mm.0"
        self._rig = Rig()
        self._initial_values: dict[str, Any] = {}
        self.table_label = ui.make_note()
        tip = "Specify a grid, or read the positions from the board again"
        self.remove_table = ui.make_button("Remove", tip, self._remove_table)
        self._table_row = ui.make_group(ui.make_row(self.table_label, self.remove_table))
        name_field = self._add_field(ui.make_text_field, "name", "The rig's name")
        name = ui.make_form({"Name": name_field}, LABEL_WIDTH)
        geometry = ui.make_row(
            self._build_optics_section(), self._build_board_section(), spacing=24
        )
        wiring = ui.make_row(self._build_wiring_section(), self._build_link_section(), spacing=24)
        self.setLayout(
            ui.make_column(name, geometry, ui.CollapsibleSection("Wiring and connections", wiring))
        )
        self._centred_values: dict[str, float] = {}  # what `_update_centre_led` last wrote
        for key in CENTRE_KEYS:
            self.fields[key].valueChanged.connect(partial(self._update_centre_led, key))  # type: ignore[union-attr]
        self.setValue(self._rig)

    def _build_optics_section(self) -> QLayout:
        add = partial(self._add_field, ui.NumberField)
        imaging = {
            "Aperture (NA)": add("objective.na", 0.001, 0.999, "As on the objective", "", 4, 0.01),
            "Magnification": add("objective.magnification", 0.01, 1000, "Sample to sensor", "×", 4),
            "Pixel size": add("camera.pixel_um", 0.01, 100, "On the sensor, in µm", "µm", 4, 0.05),
            "Sensor": ui.make_row(
                add("camera.width_px", 32, 32768, "The sensor's width, in pixels", "px"),
                add("camera.height_px", 32, 32768, "The sensor's height, in pixels", "px"),
            ),
        }
        light = {}
        for colour in COLOURS:
            key, tip = f"{WAVELENGTH_KEY}.{colour}", "In nm; 0 if the board lacks this colour"
            light[colour.title()] = field = add(key, 0, WAVELENGTH_RANGE_NM[1], tip, "nm", 3, 5)
            field.setSpecialValueText("none")
        optics = ui.make_heading("Objective and camera"), ui.make_form(imaging, LABEL_WIDTH)
        return ui.make_column(
            *optics, ui.make_heading("Wavelengths"), ui.make_form(light, LABEL_WIDTH), None
        )

    def _build_board_section(self) -> QLayout:
        add = partial(self._add_field, ui.NumberField)
        grid = {
            "Rows, columns": ui.make_row(
                add("board.rows", 1, 128, "Rows of LEDs"),
                add("board.columns", 1, 128, "Columns of LEDs"),
            ),
            "Pitch": add("board.pitch_mm", 0.01, 100, "From LED to LED, in mm", "mm", 3, 0.1),
            "Centre LED": ui.make_row(
                add("board.centre_led.0", 0, 127, "The row under the objective, from 0", "", 2),
                add("board.centre_led.1", 0, 127, "The column under the objective, from 0", "", 2),
            ),
            "Window": add("plan.window", 1, 128, "LEDs per side of a capture", "LEDs", 0, 2),
        }
        position = {
            "Distance": add("board.height_mm", 0.1, 5000, "Board to sample, in mm", "mm", 2),
            "Shift x, y": ui.make_row(
                add("board.shift_mm.0", -500, 500, "The centre LED's x offset", "mm", 2, 0.1),
                add("board.shift_mm.1", -500, 500, "The centre LED's y offset", "mm", 2, 0.1),
            ),
            "Rotation": add("board.rotation_deg", -360, 360, "From x towards y", "°", 2, 0.1),
        }
        self._grid_form = ui.make_form(grid, LABEL_WIDTH)
        board = ui.make_heading("LED board"), self._table_row, self._grid_form
        position_form = ui.make_form(position, LABEL_WIDTH)
        return ui.make_column(*board, ui.make_heading("Board position"), position_form, None)

    def _build_wiring_section(self) -> QLayout:
        add_flag = partial(self._add_field, ui.make_check_box)
        orders = {order.upper(): order for order in ("rgb", "rbg", "grb", "gbr", "brg", "bgr")}
        tip = "The order of the LEDs' channels"
        order = self._add_field(ui.Dropdown, "board.colour_order", tip, orders)
        flip_x = add_flag("board.flip_x", "Flip x", "Mirror the board left to right")
        flip_y = add_flag("board.flip_y", "Flip y", "Mirror the board top to bottom")
        return ui.make_column(
            ui.make_form({"Colour order": order}, LABEL_WIDTH),
            add_flag("board.serpentine", "Serpentine wiring", "Odd rows are wired in reverse"),
            add_flag("board.swap_axes", "Swap rows and columns", "Rows run along the image's x"),
            ui.make_row(flip_x, flip_y, None),
            None,
        )

    def _build_link_section(self) -> QLayout:
        triggers = {"Software": "software", "Pulse from the board": "hardware"}
        add, add_text = self._add_field, partial(self._add_field, ui.make_text_field)
        links = {
            "Serial port": add_text("link.port", "The board's, such as COM3", "automatic"),
            "Baud rate": add(ui.NumberField, "link.baud", 300, 12_000_000, "In bits per second"),
            "Camera driver": add_text("camera.producer", "Its GenTL .cti file", "automatic"),
            "Camera serial": add_text("camera.serial_number", "If there are several", "any"),
            "Trigger": add(ui.Dropdown, "camera.trigger", "What starts an exposure", triggers),
        }
        return ui.make_form(links, LABEL_WIDTH)

    def _add_field[F: Field](self, create_field: Callable[..., F], key: str, *arguments: Any) -> F:
        self.fields[key] = field = create_field(*arguments)
        getattr(field, FIELD_MEMBERS[type(field)][2]).connect(self.edited)
        return field

    def _update_centre_led(self, size_key: str, led_count: float) -> None:
        """Move the centre LED to the middle of a resized board, unless it was typed."""
        key = CENTRE_KEYS[size_key]
        field, initial = self.fields[key], self._initial_values
        assert isinstance(field, ui.NumberField)
        if field.value() in (initial[key], self._centred_values.get(key)):
            is_resized = led_count != initial[size_key]
            self._centred_values[key] = (led_count - 1) / 2 if is_resized else initial[key]
            field.setValue(self._centred_values[key])

    def _remove_table(self) -> None:
        board = self._rig.board
        shape = {} if board.layout.is_grid else dict.fromkeys(("rows", "columns"), board.max_window)
        board = board.changed(positions_mm=None, dead_leds=(), **shape)
        self._rig, self._table_removed = self._rig.changed(board=board), True
        grid_keys = tuple(f"board.{name}" for name in GRID_KEYS)
        self._show_fields([key for key in self.fields if key.startswith(grid_keys)])
        self.edited.emit()

    def setValue(self, rig: Rig) -> None:
        self._rig, self._table_removed, self._centred_values = rig, False, {}
        self._show_fields(list(self.fields))

    def _show_fields(self, keys: list[str]) -> None:
        table, board = self._build_table(), self._rig.board
        self.table_label.setText(f"Position table: {board.format_size()}")
        self._table_row.setVisible(board.positions_mm is not None)
        self.fields["board.serpentine"].setVisible(board.positions_mm is None)
        for index in range(GRID_ROW_COUNT):
            self._grid_form.setRowVisible(index, board.positions_mm is None)
        for key in keys:
            field = self.fields[key]
            container, name = _locate_key(table, key)
            value = container[name] if isinstance(name, int) else container.get(name, 0)
            value = value * NM_PER_UM if key.startswith(WAVELENGTH_KEY) else value
            with QSignalBlocker(field):
                getattr(field, FIELD_MEMBERS[type(field)][1])(value)
            self._initial_values[key] = _read_field(field)

    @property
    def modified(self) -> bool:
        return self._table_removed or any(
            _read_field(field) != self._initial_values[key] for key, field in self.fields.items()
        )

    def value(self) -> Rig:
        """Raises RigError if the fields contradict each other."""
        table = self._build_table()
        for key, field in self.fields.items():
            if (value := _read_field(field)) != self._initial_values[key]:
                container, name = _locate_key(table, key)
                container[name] = (
                    _convert_wavelength(value) if key.startswith(WAVELENGTH_KEY) else value
                )
        board, plan = table["board"], table["plan"]
        board["wavelength_um"] = {name: um for name, um in board["wavelength_um"].items() if um}
        present = [colour for colour in plan["colours"] if colour in board["wavelength_um"]]
        plan["colours"] = present or list(board["wavelength_um"])[:1] or plan["colours"]
        return parse_rig(table, "This rig")

    def _build_table(self) -> dict[str, Any]:
        table = serialise_rig(self._rig)
        table["board"]["centre_led"] = list(self._rig.board.origin)
        return table


def _convert_wavelength(wavelength_nm: float) -> float:
    low, high = WAVELENGTH_RANGE_NM
    if 0 < wavelength_nm < low:
        raise RigError(f"A wavelength must be from {low} to {high} nm, not {wavelength_nm:g} nm.")
    return round(wavelength_nm / NM_PER_UM, 6)


def _locate_key(table: dict[str, Any], key: str) -> tuple[Any, str | int]:
    """The container that holds a dotted key, and the key's last part."""
    *path, name = key.split(".")
    container = reduce(lambda part, step: part[step], path, table)
    return container, int(name) if name.isdigit() else name


def _read_field(field: Field) -> Any:
    value = getattr(field, FIELD_MEMBERS[type(field)][0])()
    return value.strip() if isinstance(value, str) else value


class DesignView(QWidget):
    """A rig's design metrics, problems and cautions."""

    METRICS = (
        ("Resolution", "The finest full period in a reconstruction, in µm"),
        ("Raw resolution", "The finest full period under one LED, in µm"),
        ("Synthetic NA", "The objective's NA plus the illumination's"),
        ("Overlap", "Shared by the spectra of neighbouring LEDs; 35% or more is good"),
        ("Field of view", "On the sample, in mm"),
        ("LEDs", "In the window, and those of them in bright field"),
    )

    def __init__(self) -> None:
        super().__init__()
        self.values = {name: ui.make_label() for name, _ in self.METRICS}
        self.notice = Notice()
        for name, tip in self.METRICS:
            self.values[name].setToolTip(tip)
        self.setLayout(ui.make_column(ui.make_form(self.values, LABEL_WIDTH), self.notice))

    def show_form(self, source: RigForm) -> Rig | None:
        """Show the metrics of `source`'s rig. Returns that rig, or None if it is invalid."""
        try:
            rig = source.value()
            metrics = design(rig, rig.plan.colours[get_main_colour_index(rig.plan.colours)])
        except RigError as error:
            for widget in self.values.values():
                widget.setText("–")
            self.notice.show_message(str(error), "bad")
            return None
        pixel_mm = rig.pixel_um / 1e3
        texts = (
            f"{metrics.resolution_um:.2f} µm in {metrics.colour}",
            f"{metrics.raw_resolution_um:.2f} µm",
            f"{metrics.synthetic_na:.2f}",
            f"{metrics.overlap:.0%}",
            f"{rig.camera.width_px * pixel_mm:.2f} × {rig.camera.height_px * pixel_mm:.2f} mm",
            f"{metrics.leds}, {metrics.bright_field_leds} bright",
        )
        for widget, text in zip(self.values.values(), texts, strict=True):
            widget.setText(text)
        tone = "bad" if metrics.problems else "warning"
        self.notice.show_message("\n\n".join(metrics.problems + metrics.cautions), tone)
        return rig
