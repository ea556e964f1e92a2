"""The View page: the most recently opened capture or result."""

from functools import partial
from pathlib import Path

from PyQt6.QtCore import Qt, pyqtSignal
from PyQt6.QtWidgets import QStackedLayout

from fpmscope.data.capture import Capture
from fpmscope.gui.menus import Menu, MenuAction, MenuSections
from fpmscope.gui.pages.capture_viewer import CaptureViewer
from fpmscope.gui.pages.page import Page
from fpmscope.gui.pages.result_viewer import ResultViewer
from fpmscope.gui.session import Session
from fpmscope.gui.tasks import LatestRequestRunner
from fpmscope.gui.widgets.controls import make_button, make_group, make_label, make_row
from fpmscope.store.capture_store import open_capture
from fpmscope.store.metadata import read_header
from fpmscope.viewmodels.result_images import OpenedResult, inspect_result


class ViewPage(Page):
    browse_requested = pyqtSignal()
    import_requested = pyqtSignal()
    opened = pyqtSignal(Path, bool)  # and whether it is a capture

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.captures, self.results = CaptureViewer(session), ResultViewer(session)
        title = make_label("Nothing is open yet", "title")
        hint = make_label("Drop a capture, a result or a directory of frames here.", "muted")
        for text_label in (title, hint):
            text_label.setAlignment(Qt.AlignmentFlag.AlignHCenter)
        browse = make_button("Open…", "A capture or result", self.browse_requested.emit, "primary")
        importer = make_button("Import frames…", "From other software", self.import_requested.emit)
        buttons = make_row(None, browse, importer, None)
        placeholder = make_group(None, title, hint, make_label(), buttons, None)
        self._stack = QStackedLayout(self)
        for widget in (placeholder, self.captures, self.results):
            self._stack.addWidget(widget)
        self.results.open_requested.connect(self.open_requested)
        self.results.loader.busy_changed.connect(self.state_changed)
        self.captures.loader.busy_changed.connect(self.state_changed)
        self._loader = LatestRequestRunner(self, self._show_store, session.report_error)

    def list_menu_actions(self) -> MenuSections:
        step, is_enabled = self._step_image, lambda: self.isVisible() and self.viewer
        forward = MenuAction("&Next frame or time point", partial(step, 1), "PgDown", is_enabled)
        back = MenuAction("&Previous frame or time point", partial(step, -1), "PgUp", is_enabled)
        return {Menu.VIEW: [forward, back]}

    def is_simulated(self) -> bool:
        return self.captures.capture.simulated if self.captures.capture else self.results.simulated

    @property
    def viewer(self) -> CaptureViewer | ResultViewer | None:
        widget = self._stack.currentWidget()
        return widget if isinstance(widget, CaptureViewer | ResultViewer) else None

    def open_path(self, path: Path, comparison: Path | None = None) -> None:
        def load_store() -> tuple[Path, Capture | OpenedResult, Path | None]:
            is_capture = read_header(path)["kind"] == "capture"
            return path, open_capture(path) if is_capture else inspect_result(path), comparison

        self._loader.submit_request(load_store)

    def _show_store(self, loaded: tuple[Path, Capture | OpenedResult, Path | None]) -> None:
        path, store, comparison = loaded
        if isinstance(store, Capture):
            self.results.clear()
            self._stack.setCurrentWidget(self.captures)
            self.captures.show_capture(store, path)
        else:
            self.captures.clear()
            self._stack.setCurrentWidget(self.results)
            self.results.show_result(store)
            if comparison:
                self.results.comparison.compare_with_path(comparison)
        self.opened.emit(path, isinstance(store, Capture))

    def _step_image(self, offset: int) -> None:
        if self.viewer is self.captures:
            self.captures.step_frame(offset)
        else:
            self.results.field.step_time(offset)
