"""Exports the viewer's capture or result."""

from pathlib import Path

from PyQt6.QtWidgets import QFileDialog, QWidget

from fpmscope.files import get_store_name
from fpmscope.formats.export import FORMATS, PNG, TIFF, ZERNIKE
from fpmscope.gui.dialogs.task_dialog import TaskDialog
from fpmscope.gui.pages.capture_viewer import CaptureViewer
from fpmscope.gui.pages.result_viewer import ResultViewer
from fpmscope.gui.session import Session
from fpmscope.gui.widgets.controls import Dropdown, make_form, make_label, make_note
from fpmscope.viewmodels import jobs
from fpmscope.viewmodels.output_paths import make_unique_path
from fpmscope.viewmodels.store_views import ImageKind


class ExportDialog(TaskDialog):
    def __init__(
        self, parent: QWidget, session: Session, viewer: CaptureViewer | ResultViewer
    ) -> None:
        super().__init__(parent, "Export")
        self._session, self._viewer = session, viewer
        kind = "capture" if isinstance(viewer, CaptureViewer) else "result"
        formats = {entry.name: entry for entry in FORMATS if kind in entry.kinds}
        self.format = Dropdown("What to write", formats)
        name = make_label(get_store_name(viewer.path), wrap=True)
        form = make_form({kind.title(): name, "Format": self.format})
        note = make_note("Exports hold the whole image. For the current view, use File > Figure.")
        self.build_layout("Export…", self._start_export, form, note)

    def _start_export(self) -> None:
        session, viewer, file_format = self._session, self._viewer, self.format.value()
        suffixes = file_format.suffixes
        directory = Path(session.preferences.get_text("exports") or viewer.path.parent)
        default_path = make_unique_path(directory, get_store_name(viewer.path), suffixes[0])
        name_filter = f"{file_format.name} (*{' *'.join(suffixes)})"
        name, _ = QFileDialog.getSaveFileName(self, "Export", str(default_path), name_filter)
        if not name:
            return
        path = Path(name)
        if not name.lower().endswith(suffixes):
            # The file dialog confirmed overwriting `name`, but not the suffixed path.
            path = make_unique_path(path.parent, path.name, suffixes[0])
        session.preferences.set_value("exports", path.parent)
        time = None if file_format in (TIFF, ZERNIKE) else viewer.time_point
        options: dict[str, object] = {"time": time, "position": viewer.position}
        if file_format is PNG and isinstance(viewer, ResultViewer) and viewer.opened:
            kind, colours = viewer.kind.value(), viewer.opened.result.colours
            colour = None if kind is ImageKind.COLOUR else colours[viewer.colour.value()]
            options |= {"layer": kind.layer, "colour": colour}
        arguments = jobs.run_export, viewer.path, path, options | {"overwrite": path.exists()}
        worker = session.preview_worker
        self.run_task(lambda task: task.call_worker(worker, *arguments), self._report_saved)

    def _report_saved(self, paths: list[Path]) -> None:
        self._session.show_message(f"Saved {', '.join(map(str, paths))}")
