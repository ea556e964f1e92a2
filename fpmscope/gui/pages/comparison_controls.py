"""Selects the second image of the result viewer, and how the two are arranged."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtWidgets import QFileDialog, QFrame

from fpmscope.data.result import Result
from fpmscope.files import get_store_name
from fpmscope.gui.session import Session
from fpmscope.gui.tasks import LatestRequestRunner
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.field_selector import FieldSelector
from fpmscope.gui.widgets.report_view import VERDICT_TONES
from fpmscope.viewmodels import result_images
from fpmscope.viewmodels.result_images import ImageSource, OpenedResult
from fpmscope.viewmodels.store_views import find_enclosing_store

DIVIDER, SIDE_BY_SIDE = "Divider", "Side by side"
ARRANGEMENTS = {DIVIDER: "One view with a draggable divider", SIDE_BY_SIDE: "Two linked views"}
OTHER_FIELD, OTHER_RESULT, CHOOSE = "field", "result", "choose"


class ComparisonControls(QFrame):
    """A bar that shows while there is a comparison. The owner lays out `dropdown` separately."""

    changed = pyqtSignal()

    def __init__(self, session: Session, is_loading: Callable[[], bool]) -> None:
        super().__init__()
        self._opened: OpenedResult | None = None
        self._other: OpenedResult | None = None  # the store that `field` selects from
        self._options: dict[str, str | None] = {}
        self._selected: str | None = None
        self._other_path = Path()  # of the result that was last chosen
        self.dropdown = ui.Dropdown("Show a second image, with the same zoom and display range")
        self.dropdown.setFixedWidth(190)
        self.arrangement, self.field = ui.ButtonSelector(ARRANGEMENTS), FieldSelector(is_loading)
        self.verdict = ui.make_label()
        self.setProperty("role", "bar")
        row = self.verdict, self.field, None, self.arrangement
        self.setLayout(ui.make_row(*row, margin=5, spacing=12, stretch=(0, 100)))
        self._loader = LatestRequestRunner(self, self._show_other_result, session.report_error)
        self.dropdown.currentIndexChanged.connect(self._handle_selection)
        self.field.changed.connect(self.changed)

    @property
    def is_side_by_side(self) -> bool:
        return bool(self.arrangement.value() == SIDE_BY_SIDE)

    def set_result(self, opened: OpenedResult, has_other_fields: bool) -> None:
        """List what `opened` can be compared with, and select nothing."""
        result, self._opened, self._selected = opened.result, opened, None
        candidates = {
            ("Compare with…", None): True,
            ("Raw frame", "raw"): opened.capture_path is not None,
            ("Physics only", "physics"): "physics_amplitude" in result.layers,
            ("Another time or position", OTHER_FIELD): has_other_fields,
            ("Another result…", CHOOSE): True,
        }
        self._options = dict(option for option, applies in candidates.items() if applies)
        self._loader.discard_requests()
        self.dropdown.set_options(self._options)
        self.hide()

    def compare_with_path(self, path: Path) -> None:
        self._loader.submit_request(partial(result_images.inspect_result, path))

    def get_source(self, source: ImageSource, has_variants: bool) -> ImageSource | None:
        """`has_variants`: the displayed kind has a raw and a physics-only counterpart."""
        other = None
        if self._selected in (OTHER_FIELD, OTHER_RESULT) and self._other:
            other = ImageSource(self._other.path, self.field.time, self.field.position)
        elif self._selected and has_variants:
            other = source._replace(variant="raw" if self._selected == "raw" else "physics")
        self.setVisible(other is not None)
        return other

    def show_loaded_result(self, result: Result | None = None) -> None:
        self.verdict.clear()
        if result and self._other and self._selected in (OTHER_FIELD, OTHER_RESULT):
            status = result.verdict.status
            self.verdict.setText(f"Left: {result.report.method}, {status}")
            ui.restyle_widget(self.verdict, role=VERDICT_TONES[status])
            ui.set_plain_tooltip(self.verdict, result.verdict.summary)
            elapsed_s = result_images.compute_elapsed_s(result, self._other.result)
            self.field.show_loaded_field(result.time, result.position, elapsed_s)

    def _handle_selection(self) -> None:
        selected = self.dropdown.value()
        if selected == CHOOSE and self._opened:
            self.dropdown.set_options(self._options, self._selected)
            start = str(self._opened.path.parent)
            if name := QFileDialog.getExistingDirectory(self, "Choose a result", start):
                self.compare_with_path(find_enclosing_store(Path(name)) or Path(name))
            return
        if selected == OTHER_RESULT and self._selected != selected:
            self.compare_with_path(self._other_path)
            return
        if selected == OTHER_FIELD and self._opened:
            self._other = self._opened
            self.field.set_fields(self._opened.times)
            self.field.step_time(-1)
        self._select_option(selected)

    def _show_other_result(self, other: OpenedResult) -> None:
        self._other, self._other_path = other, other.path
        options = {text: value for text, value in self._options.items() if value != OTHER_RESULT}
        self._options = options | {f"With {get_store_name(other.path)}": OTHER_RESULT}
        self.dropdown.set_options(self._options, OTHER_RESULT)
        self.field.set_fields(other.times)
        self._select_option(OTHER_RESULT)

    def _select_option(self, option: str | None) -> None:
        self._selected = option
        self.field.setVisible(option in (OTHER_FIELD, OTHER_RESULT) and self.field.has_choice)
        self.changed.emit()
