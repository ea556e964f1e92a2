"""Exports several captures or results to one directory."""

from collections.abc import Mapping
from pathlib import Path

from PyQt6.QtWidgets import QFileDialog, QWidget

from fpmscope.formats.export import FORMATS
from fpmscope.gui.dialogs.task_dialog import TaskDialog
from fpmscope.gui.session import Session
from fpmscope.gui.widgets import controls as ui
from fpmscope.store.metadata import StoreKind
from fpmscope.viewmodels.batch_export import export_stores

MAX_LISTED_FAILURES = 5


class BatchExportDialog(TaskDialog):
    def __init__(
        self, parent: QWidget, session: Session, sources: Mapping[Path, StoreKind]
    ) -> None:
        super().__init__(parent, "Export")
        self._session, self._sources = session, sources
        formats = {entry.name: entry for entry in FORMATS if entry.kinds & set(sources.values())}
        self.format, self.summary = ui.Dropdown("What to write", formats), ui.make_note()
        self.format.currentIndexChanged.connect(self._show_summary)
        form = ui.make_form({"Format": self.format})
        self.build_layout("Choose a directory…", self._start_export, form, self.summary)
        self._show_summary()

    def _list_sources(self) -> list[Path]:
        return [path for path, kind in self._sources.items() if kind in self.format.value().kinds]

    def _show_summary(self) -> None:
        count, total_count = len(self._list_sources()), len(self._sources)
        self.summary.setText(
            f"This format applies to {count} of the {total_count} selected. Files are named after "
            "their source, one per stage position, and replace no other file."
        )

    def _start_export(self) -> None:
        session, sources = self._session, self._list_sources()
        start = session.preferences.get_text("exports") or str(sources[0].parent)
        if name := QFileDialog.getExistingDirectory(self, "Export to", start):
            session.preferences.set_value("exports", name)
            arguments = export_stores, sources, Path(name), self.format.value().suffixes[0]
            self.run_task(
                lambda task: task.call_worker(session.preview_worker, *arguments),
                lambda outcome: self._report_outcome(name, *outcome),
            )

    def _report_outcome(self, directory: str, paths: list[Path], failures: list[str]) -> None:
        lines = [f"Files saved in {directory}: {len(paths)}."]
        if failures:
            lines += [f"Failed: {len(failures)}.", *failures[:MAX_LISTED_FAILURES]]
        self._session.show_message("\n".join(lines), "bad" if failures else "good")
