"""Imports another program's frames as a capture."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

from PyQt6.QtCore import QTimer, pyqtSignal
from PyQt6.QtWidgets import QFileDialog, QLineEdit, QSizePolicy, QWidget

from fpmscope.cancellation import CancelToken
from fpmscope.errors import ArgumentError, FpmError
from fpmscope.formats.readers.raw import DTYPES
from fpmscope.gui.dialogs.import_preview import SIDE_PX, LayoutPreviewView
from fpmscope.gui.dialogs.task_dialog import FORM_WIDTH, TaskDialog
from fpmscope.gui.error_hints import IMPORT_CONTROLS, format_hint
from fpmscope.gui.session import Session
from fpmscope.gui.tasks import LatestRequestRunner, Task, describe_error
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.file_field import FileField
from fpmscope.importing.preview import LayoutPreview, LayoutPreviewer
from fpmscope.importing.request import ImportRequest, parse_number_list
from fpmscope.importing.validation import ImportIssue
from fpmscope.rig import COLOURS, Rig, load_rig
from fpmscope.viewmodels import jobs
from fpmscope.viewmodels.output_paths import make_dated_path

AUTOMATIC = "From the files"
ORDERS = {
    AUTOMATIC: None,
    "Row by row": "rows",
    "Snake": "snake",
    "Spiral": "spiral",
    "Disc, row by row": "disc",
}
VALUE_TYPES = {AUTOMATIC: None, "Intensity": False, "Amplitude": True}
TABLE_FILTER = "Tables (*.csv *.tsv *.txt *.xlsx);;All files (*)"
PATTERN_FILTER = "Patterns (*.csv *.tsv *.txt *.xlsx *.mat *.h5 *.hdf5 *.npy *.npz);;All files (*)"
OPTICS_FIELDS = {  # the label and tooltip of each argument
    "na": ("NA", "The objective's numerical aperture"),
    "magnification": ("Magnification", "From the sample to the sensor"),
    "pixel_um": ("Pixel size (µm)", "Of the camera"),
    "wavelength_nm": ("Wavelength (nm)", "One for each colour, separated by commas"),
    "pitch_mm": ("LED pitch (mm)", "The distance between adjacent LEDs"),
    "height_mm": ("LED height (mm)", "The distance from the LEDs to the sample"),
}
CONTROLS = IMPORT_CONTROLS | {
    **{key: f"“{label}”" for key, (label, _) in OPTICS_FIELDS.items()},
    "grid": "“LED grid”",
    "disc_radius": "“Disc radius”",
    "patterns": "“Patterns”",
    "brackets": "“Brackets”",
    "raw_shape": "“Raw frames”",
    "raw_dtype": "“Data type”",
}
LABEL_WIDTH = 112
TYPING_DELAY_MS = 400


class ImportDialog(TaskDialog):
    imported = pyqtSignal(Path)

    def __init__(self, parent: QWidget, session: Session, sources: list[Path]) -> None:
        super().__init__(parent, "Import frames")
        self._session = session
        self._sources: list[Path] = []
        self._previewer, self._preview_cancel = LayoutPreviewer(), CancelToken()
        self._preview_runner = LatestRequestRunner(self, self._show_preview, self._show_problem)
        self.preview, self.caption = LayoutPreviewView(), ui.make_note()
        self.source = ui.make_label(wrap=True)
        self.name = _make_text_field("Part of the new capture's name", "")
        self.rig = FileField("The rig that took the frames", "Current rig", "Rig files (*.toml)")
        self.enter_optics = ui.make_check_box("No rig: enter the optics", "Type the values below")
        self.optics = {key: _make_text_field(tip, "") for key, (_, tip) in OPTICS_FIELDS.items()}
        self.grid = _make_text_field("Rows x columns, such as 15x15", "Automatic")
        self.order = ui.Dropdown("The order in which the LEDs were lit", ORDERS)
        self.disc_radius = _make_text_field("In LED pitches", "Automatic")
        self.leds = FileField("A table of each frame's LED", "The whole board", TABLE_FILTER)
        self.patterns = FileField("The LEDs of multiplexed frames", "One LED each", PATTERN_FILTER)
        self.exposures = FileField("A table of each frame's exposure", "Constant", TABLE_FILTER)
        self.brackets = _make_text_field("Exposures to merge, such as 1, 4, 16", "None")
        self.values = ui.Dropdown("Amplitude is the square root of intensity", VALUE_TYPES)
        colours = {AUTOMATIC: ()} | {name.title(): (name,) for name in COLOURS}
        self.colour = ui.Dropdown("The colour of the light", colours)
        self.raw_shape = _make_text_field(
            "Of headerless .raw, .bin or .dat files", "Width x height"
        )
        dtypes = {"Not raw": None} | {name: name for name in DTYPES}
        self.raw_dtype = ui.Dropdown("Little-endian, unless it ends in “be”", dtypes)
        self.time_lapse = ui.make_check_box("Time-lapse", "The LED sequence repeats")
        self.check = ui.make_check_box("Check", "Test these settings against the frames", True)
        self._directory = session.preferences.get_directory("captures")
        self._build_form()
        self._connect_fields()
        self.set_sources(sources)

    def _build_form(self) -> None:
        def make_pair(left: QWidget, label: str, right: QWidget) -> Any:
            name = ui.make_label(label)
            name.setFixedWidth(LABEL_WIDTH)
            name.setIndent(4)
            for field in (left, right):
                field.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            return ui.make_row(left, name, right, stretch=(1, 0, 1))

        optics = [(label, self.optics[key]) for key, (label, _) in OPTICS_FIELDS.items()]
        directory = ui.make_button("Directory…", "A file for each frame", self._choose_directory)
        files = ui.make_button("Files…", "TIFF, MAT, HDF5, NumPy or raw stacks", self._choose_files)
        rows: dict[str, Any] = {
            "Frames": ui.make_row(self.source, directory, files, stretch=(1,)),
            "Name": self.name,
            "Rig": ui.make_row(self.rig, self.enter_optics, spacing=12, stretch=(1,)),
            **{
                label: make_pair(left, *right)
                for (label, left), right in batched(optics, 2, strict=True)
            },
            "LED order": make_pair(self.order, "LED grid", self.grid),
            "Disc radius": self.disc_radius,
            "LEDs": self.leds,
            "Patterns": self.patterns,
            "Exposures": make_pair(self.exposures, "Brackets", self.brackets),
            "Colour": make_pair(self.colour, "Values", self.values),
            "Raw frames": make_pair(self.raw_shape, "Data type", self.raw_dtype),
            "": ui.make_row(self.time_lapse, self.check, None, spacing=18),
        }
        self._rows = ui.make_form(rows, LABEL_WIDTH)
        note = f"The source files are not modified. The capture is saved in {self._directory}"
        left = ui.make_column(self._rows, ui.make_note(note), None)
        self.caption.setFixedWidth(SIDE_PX)
        right = ui.make_column(self.preview, self.caption, None)
        self.build_layout("Import", self._start_import, ui.make_row(left, right, spacing=16))
        self._form.setFixedWidth(FORM_WIDTH + SIDE_PX + 96)

    def _connect_fields(self) -> None:
        self.enter_optics.toggled.connect(self._show_rig_values)
        self.rig.changed.connect(self._show_rig_values)
        dropdowns = self.order, self.values, self.colour, self.raw_dtype
        texts = self.grid, self.disc_radius, self.brackets, self.raw_shape
        timer = QTimer(self)
        timer.setSingleShot(True)
        for text_field in (*self.optics.values(), *texts):
            text_field.textEdited.connect(lambda: timer.start(TYPING_DELAY_MS))
        for signal in (
            self.time_lapse.toggled,
            *(field.changed for field in (self.leds, self.patterns, self.exposures)),
            *(field.currentIndexChanged for field in dropdowns),
            timer.timeout,
        ):
            signal.connect(self._request_preview)
        self.finished.connect(lambda: self._preview_cancel.cancel())

    def set_sources(self, sources: list[Path]) -> None:
        self._sources = sources
        self.submit_button.setEnabled(bool(sources))
        if not sources:
            self.source.setText("None chosen")
            self._show_rig_values()
            return
        first, suffix = sources[0], f" and {len(sources) - 1} more" if len(sources) > 1 else ""
        self.source.setText(first.name + suffix)
        self.name.setText(first.parent.name if suffix else first.stem)
        directory = first if first.is_dir() else first.parent
        self._session.preferences.set_value("imports", directory)
        for key in ("leds", "patterns", "exposures", "rig"):
            field, name = getattr(self, key), f"{key}.{'toml' if key == 'rig' else 'csv'}"
            field.directory = directory
            candidates = directory / name, directory.parent / name
            field.setValue(next((path for path in candidates if path.is_file()), None))

    def show_error(self, error: Exception) -> None:
        values = error.values if isinstance(error, FpmError) else {}
        dropdown = {"order": self.order, "amplitude": self.values}.get(values.get("parameter", ""))

        def retry_import() -> None:
            if dropdown:
                dropdown.setValue(values["suggestion"])
            self._start_import()

        hint = ("Apply and import", retry_import) if dropdown and "suggestion" in values else None
        text = describe_error(error, CONTROLS)
        self.notice.show_message(text, "warning" if hint else "bad", hint)

    def _choose_directory(self) -> None:
        start = self._session.preferences.get_browse_directory("imports")
        if name := QFileDialog.getExistingDirectory(self, "A directory of frames", start):
            self.set_sources([Path(name)])

    def _choose_files(self) -> None:
        start = self._session.preferences.get_browse_directory("imports")
        if names := QFileDialog.getOpenFileNames(self, "Files of frames", start)[0]:
            self.set_sources([Path(name) for name in names])

    def _load_rig(self) -> Rig | None:
        if self.enter_optics.isChecked():
            return None
        return load_rig(path) if (path := self.rig.value()) else self._session.rig

    def _show_rig_values(self) -> None:
        """The fields show a rig read-only. Without one they start empty, so nothing is assumed."""
        is_entered, values = self.enter_optics.isChecked(), {}
        with suppress(FpmError):  # the preview reports an invalid rig file
            if rig := self._load_rig():
                keys = dict(rig.objective) | dict(rig.camera) | dict(rig.board)
                values = {key: f"{keys[key]:g}" for key in self.optics if key in keys}
                wavelengths = (f"{1000 * um:g}" for um in rig.board.wavelength_um.values())
                values["wavelength_nm"] = ", ".join(wavelengths)
        for key, field in self.optics.items():
            field.setText(values.get(key, ""))
            field.setEnabled(is_entered)
        self.rig.setEnabled(not is_entered)
        self._request_preview()

    def _collect_options(self) -> dict[str, Any]:
        """The keyword arguments of `import_capture`."""
        order = None if self.leds.value() else self.order.value()
        options = {
            "order": order,
            "disc_radius": _parse_number(
                self.disc_radius.text() * (order == "disc"), "disc_radius"
            ),
            "leds": self.leds.value(),
            "patterns": self.patterns.value(),
            "exposures": self.exposures.value(),
            "brackets": parse_number_list(self.brackets.text(), "brackets"),
            "amplitude": self.values.value(),
            "colours": self.colour.value(),
            "time_lapse": self.time_lapse.isChecked(),
            "raw_shape": self.raw_shape.text().strip() or None,
            "raw_dtype": self.raw_dtype.value(),
            "grid": self.grid.text().strip() or None,
            "check": self.check.isChecked(),
        }
        for key, field in self.optics.items() if self.enter_optics.isChecked() else ():
            parse = parse_number_list if key == "wavelength_nm" else _parse_number
            options[key] = parse(field.text(), key)
        return options

    def _request_preview(self) -> None:
        self.order.setEnabled(self.leds.value() is None)
        self._rows.setRowVisible(self.disc_radius, self.order.value() == "disc")
        self._preview_runner.discard_requests()
        self._preview_cancel.cancel()
        self._preview_cancel = cancel = CancelToken()
        self.caption.clear()
        if not self._sources:
            self.preview.show_text("Choose the frames to see them laid out by LED.")
            return
        try:
            request = ImportRequest(self._sources, self._load_rig(), **self._collect_options())
        except FpmError as error:
            self._show_problem(error)
            return
        self.preview.show_text("Reading the frames…")
        self._preview_runner.submit_request(
            partial(self._previewer.compute_preview, request, cancel)
        )

    def _show_preview(self, preview: LayoutPreview) -> None:
        self.preview.show_preview(preview)
        hint = "The bright frames should be those inside the circle, the objective's aperture."
        self.caption.setText(f"{preview.summary}. {hint * bool(preview.na)}")

    def _show_problem(self, error: Exception) -> None:
        self.preview.show_text(describe_error(error, CONTROLS))

    def _start_import(self) -> None:
        session, sources = self._session, self._sources
        output = make_dated_path(self._directory, self.name.text())
        try:
            arguments = sources, self._load_rig(), output, self._collect_options()
        except FpmError as error:
            self.show_error(error)
            return

        def run_import(task: Task) -> tuple[list[str], Sequence[str]]:
            return task.call_worker(session.preview_worker, jobs.run_import, *arguments)

        def finish_import(messages: tuple[list[str], list[ImportIssue]]) -> None:
            notes, warnings = messages
            self.imported.emit(output)
            lines = [f"{w} {format_hint(w.code, w.values, CONTROLS)}" for w in warnings]
            session.show_message("\n".join(lines + notes), "warning" if warnings else "good")

        self.run_task(run_import, finish_import)


def _parse_number(text: str, parameter: str) -> float | None:
    """With a decimal point or comma. None if `text` is empty."""
    try:
        return float(text.replace(",", ".")) if text.strip() else None
    except ValueError as error:
        message = f"{parameter} must be a number without a unit, not {text!r}."
        raise ArgumentError(message, parameter=parameter) from error


def _make_text_field(tip: str, placeholder: str) -> QLineEdit:
    field = QLineEdit()
    field.setToolTip(tip)
    field.setPlaceholderText(placeholder)
    return field
