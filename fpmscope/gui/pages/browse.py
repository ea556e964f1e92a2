"""The Browse page: a directory's captures and results, and actions on a selection of them."""

import time
from collections.abc import Sequence
from pathlib import Path

from PyQt6.QtCore import QTimer, pyqtSignal
from PyQt6.QtGui import QHideEvent, QShowEvent
from PyQt6.QtWidgets import QFileDialog

from fpmscope.gui.menus import Menu, MenuAction, MenuSections
from fpmscope.gui.pages.page import Page
from fpmscope.gui.session import Session
from fpmscope.gui.tasks import Task
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.catalog_table import CatalogTable
from fpmscope.viewmodels.catalog import Catalog, CatalogEntry
from fpmscope.viewmodels.store_views import find_enclosing_store

BATCH_SIZE, BATCH_INTERVAL_S = 20, 0.01  # rows per update; the pause lets the window repaint
MAX_BATCH_DELAY_S = 0.2
SELECTION_DELAY_MS = 30


class BrowsePage(Page):
    """Reads the disk only while it is visible."""

    reconstruct_requested = pyqtSignal(list)  # the paths of captures
    compare_requested = pyqtSignal(Path, Path)
    export_requested = pyqtSignal(object)  # the kind of each store, by its path

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.task: Task | None = None
        self._catalog: Catalog | None = None
        self._chosen_directory: Path | None = None  # None: where captures are saved
        self._paths_to_select: set[Path] = set()
        self.table = CatalogTable()
        self.directory_button = ui.make_button("", "", self._choose_directory, "path")
        tip = "Words in the file name, sample, date, type, notes or verdict (Ctrl+F)"
        self.search = ui.make_text_field(tip, "Search")
        self.search.setClearButtonEnabled(True)
        refresh = ui.make_button("Refresh", "Read the directory again", self.refresh_entries)
        top = ui.make_label("Directory"), self.directory_button, self.search, refresh
        self.status = ui.make_label(role="muted")
        self.open = ui.make_button("Open", "Show it under View (double-click)", self._open_entry)
        self.compare = ui.make_button(
            "Compare", "Compare two selected results", self._compare_selection
        )
        self.export = ui.make_button("Export…", "Export the selection", self._export_selection)
        tip = "Queue the selected captures, with the options under Reconstruct > Advanced"
        self.reconstruct = ui.make_button("Reconstruct", tip, self._enqueue_selection, "primary")
        bottom = self.status, None, self.open, self.compare, self.export, self.reconstruct
        top_bar = ui.make_group(ui.make_row(*top, stretch=(0, 1, 1)), margin=8, role="bar")
        bottom_bar = ui.make_group(ui.make_row(*bottom), margin=8, role="bar")
        self.setLayout(ui.make_column(top_bar, self.table, bottom_bar, spacing=1))

        self._status_timer = timer = QTimer(self)  # a filter changes the selection row by row
        timer.setSingleShot(True)
        timer.timeout.connect(self._show_status)
        self.search.textChanged.connect(self.table.filter_rows)
        for signal in (self.search.textChanged, self.table.selection.selectionChanged):
            signal.connect(lambda: timer.start(SELECTION_DELAY_MS))
        self.table.activated.connect(
            lambda index: self.open_requested.emit(self.table.get_entry(index).path)
        )
        session.queue.job_completed.connect(self.refresh_entries)

    def list_menu_actions(self) -> MenuSections:
        return {Menu.VIEW: [MenuAction("&Search", self.search.setFocus, "Ctrl+F", self.isVisible)]}

    def is_simulated(self) -> bool:
        return False  # each row says so

    def show_directory(self, directory: Path, selection: Sequence[Path] = ()) -> None:
        self._chosen_directory, self._paths_to_select = directory, set(selection)
        self.search.clear()
        self.table.clearSelection()
        self.refresh_entries()

    def showEvent(self, event: QShowEvent | None) -> None:
        self.refresh_entries()

    def hideEvent(self, event: QHideEvent | None) -> None:
        self._cancel_scan()

    def refresh_entries(self) -> None:
        if not self.isVisible():
            return
        self._cancel_scan()
        default = self._session.preferences.get_directory("captures")
        directory = (self._chosen_directory or default).absolute()
        if self._catalog is None or self._catalog.directory != directory:
            self._catalog = Catalog(directory)
            self.table.remove_other_entries(())
            self.directory_button.setText(ui.escape_mnemonics(str(directory)))
            ui.set_plain_tooltip(self.directory_button, f"{directory}\nClick to change")
        catalog, displayed = self._catalog, dict(self.table.entries)

        def scan_directory(task: Task) -> set[Path]:
            batch, paths, sent_at = [], set(), time.monotonic()
            for entry in catalog.iter_entries():
                task.cancel.check()
                paths.add(entry.path)
                if displayed.get(entry.path) != entry:
                    displayed[entry.path] = entry
                    batch.append(entry)
                if len(batch) == BATCH_SIZE or time.monotonic() > sent_at + MAX_BATCH_DELAY_S:
                    task.send_item(batch)
                    batch, sent_at = [], time.monotonic()
                    time.sleep(BATCH_INTERVAL_S)
            task.send_item(batch)
            return paths

        self.task = task = Task(self, scan_directory)
        task.item_sent.connect(lambda batch: self._show_entries(task, batch, directory))
        task.succeeded.connect(lambda paths: self._finish_scan(task, paths))
        task.failed.connect(self._session.report_error)
        task.start()
        self._show_status()

    def _cancel_scan(self) -> None:
        task, self.task = self.task, None
        if task:
            task.cancel.cancel()

    def _show_entries(self, task: Task, entries: list[CatalogEntry], directory: Path) -> None:
        if task is self.task:
            for entry in entries:
                self.table.show_entry(entry, directory)
            for path in self._paths_to_select & self.table.entries.keys():
                self._paths_to_select.remove(path)
                self.table.select_path(path)
            self._status_timer.start(SELECTION_DELAY_MS)

    def _finish_scan(self, task: Task, paths: set[Path]) -> None:
        if task is self.task:
            self.task = None
            self.table.remove_other_entries(paths)
            self._show_status()

    def _list_selected_paths(self, kind: str | None = None) -> list[Path]:
        entries = self.table.list_selected_entries()
        return [entry.path for entry in entries if kind in (None, entry.kind)]

    def _show_status(self) -> None:
        kinds = [entry.kind for entry in self.table.list_selected_entries()]
        total_count, row_count = len(self.table.entries), self.table.rows.rowCount()
        parts = [
            f"{row_count} of {total_count} listed" if total_count else "",
            f"{len(kinds)} selected" if kinds else "",
            "reading…" if self.task else "",
        ]
        empty_text = "No captures or results here. Choose a directory above, or drop one."
        self.status.setText(", ".join(filter(None, parts)).capitalize() or empty_text)
        self.open.setEnabled(len(kinds) == 1)
        self.compare.setEnabled(kinds == ["result", "result"])
        self.export.setEnabled(any(kinds))
        capture_count = kinds.count("capture")
        self.reconstruct.setEnabled(capture_count > 0)
        self.reconstruct.setText("Reconstruct" + f" {capture_count}" * (capture_count > 1))

    def _choose_directory(self) -> None:
        start = str(self._catalog.directory) if self._catalog else ""
        if name := QFileDialog.getExistingDirectory(self, "Choose a directory", start):
            store = find_enclosing_store(Path(name))
            self.show_directory(store.parent if store else Path(name), [store] if store else [])

    def _open_entry(self) -> None:
        for path in self._list_selected_paths()[:1]:
            self.open_requested.emit(path)

    def _compare_selection(self) -> None:
        if len(paths := self._list_selected_paths("result")) == 2:
            self.compare_requested.emit(*paths)

    def _enqueue_selection(self) -> None:
        self.reconstruct_requested.emit(self._list_selected_paths("capture"))

    def _export_selection(self) -> None:
        entries = self.table.list_selected_entries()
        self.export_requested.emit({entry.path: entry.kind for entry in entries if entry.kind})
