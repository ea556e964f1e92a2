"""The main window: the page tabs, the menus and the navigation between pages."""

import time
from functools import partial
from pathlib import Path

from PyQt6.QtCore import QSize, Qt
from PyQt6.QtGui import QAction, QActionGroup, QCloseEvent, QDragEnterEvent, QDropEvent
from PyQt6.QtWidgets import (
    QFileDialog,
    QLabel,
    QMainWindow,
    QMenu,
    QMessageBox,
    QStackedWidget,
    QTabBar,
)

from fpmscope.files import get_store_name
from fpmscope.gui import theme
from fpmscope.gui.calibration_controller import CalibrationController
from fpmscope.gui.dialogs.batch_export_dialog import BatchExportDialog
from fpmscope.gui.dialogs.export_dialog import ExportDialog
from fpmscope.gui.dialogs.figure_dialog import FigureDialog
from fpmscope.gui.dialogs.import_dialog import ImportDialog
from fpmscope.gui.dialogs.methods_dialog import MethodsDialog
from fpmscope.gui.log import LogPanel
from fpmscope.gui.menus import Menu, MenuAction, MenuBar, MenuSections
from fpmscope.gui.pages.acquire import AcquirePage
from fpmscope.gui.pages.browse import BrowsePage
from fpmscope.gui.pages.cells import CellsPage
from fpmscope.gui.pages.live import LivePage
from fpmscope.gui.pages.microscope import MicroscopePage
from fpmscope.gui.pages.page import Page
from fpmscope.gui.pages.reconstruct import ReconstructPage
from fpmscope.gui.pages.session_widgets import DeviceStatusView
from fpmscope.gui.pages.table import PAGES
from fpmscope.gui.pages.view import ViewPage
from fpmscope.gui.preferences import Preferences
from fpmscope.gui.session import Activity, Session
from fpmscope.gui.tasks import LatestRequestRunner, Task
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.canvas import Canvas
from fpmscope.gui.widgets.notice import Notice
from fpmscope.store.metadata import detect_store_kind
from fpmscope.viewmodels.store_views import find_enclosing_store

DEFAULT_SIZE, FRAME_MARGIN = QSize(1340, 690), QSize(16, 38)  # with its frame, it fits 1366 x 768
MAX_RECENT_FILES = 8
ZOOM_STEP = 1.5
SHUTDOWN_TIMEOUT_S = 15.0


class MainWindow(QMainWindow):
    def __init__(self, preferences: Preferences) -> None:
        super().__init__()
        self.preferences = preferences
        name = preferences.get_text("theme")
        theme.apply_theme(name if name in theme.THEMES else "dark")
        self.log = LogPanel()
        self.session = session = Session(self, preferences)
        self.queue = session.queue
        self.calibration_controller = CalibrationController(self, session)
        self.pages = {title: page_type(session) for title, page_type in PAGES.items()}
        self.microscope, self.live = self.get_page(MicroscopePage), self.get_page(LivePage)
        self.acquire, self.view = self.get_page(AcquirePage), self.get_page(ViewPage)
        self.reconstruct, self.browser = self.get_page(ReconstructPage), self.get_page(BrowsePage)
        self._build_layout()
        self.menus = MenuBar(self, *self._list_menu_sections())
        self.setMenuBar(self.menus)
        self._connect_pages()
        self.setAcceptDrops(True)
        available = screen.availableSize() if (screen := self.screen()) else DEFAULT_SIZE
        self.resize(DEFAULT_SIZE.boundedTo(available - FRAME_MARGIN))
        self.restoreGeometry(preferences.get_layout("geometry"))
        self.restoreState(preferences.get_layout("panels"))
        self._closed = False
        self._refresh_status()

    def _build_layout(self) -> None:
        self.tabs, self._stack = QTabBar(), QStackedWidget()
        self.tabs.setDrawBase(False)
        self.tabs.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        for index, (name, page) in enumerate(self.pages.items()):
            self.tabs.addTab(name)
            self.tabs.setTabToolTip(index, f"Ctrl+{index + 1}")
            self._stack.addWidget(page)
            page.open_requested.connect(self.open_paths)
            page.state_changed.connect(self._refresh_status)
        self.tabs.currentChanged.connect(self._stack.setCurrentIndex)
        self.badge = ui.make_label("SIMULATED: NOT REAL DATA", "simulated")
        self.notice = Notice(closable=True)
        top = ui.make_row(self.tabs, None, ui.make_column(None, self.badge, None))
        top.setContentsMargins(4, 0, 12, 0)
        items = ui.make_group(top, role="bar"), self.notice, self._stack
        self.setCentralWidget(ui.make_group(ui.make_column(*items, spacing=1, stretch=(0, 0, 1))))
        self.addDockWidget(Qt.DockWidgetArea.BottomDockWidgetArea, self.log)
        self.resizeDocks([self.log], [130], Qt.Orientation.Vertical)
        self.log.hide()

        self.capture_status, self.solver_status = (ui.make_label(role="muted") for _ in range(2))
        states = [DeviceStatusView(self.session, device) for device in self.session.device_states]
        status_row = ui.make_row(*states, None, self.capture_status, self.solver_status, spacing=18)
        status_row.setContentsMargins(10, 0, 10, 0)
        if status_bar := self.statusBar():
            status_bar.setSizeGripEnabled(False)
            status_bar.addPermanentWidget(ui.make_group(status_row), 1)

    def _list_menu_sections(self) -> list[MenuSections]:
        self.recent_menu, themes = QMenu("Open &recent", self), QActionGroup(self)
        self._add_recent_paths()
        for name, colours in theme.THEMES.items():
            action = QAction(f"&{name.title()} theme", themes)
            action.setCheckable(True)
            action.setChecked(colours is theme.get_theme())
            action.triggered.connect(lambda _, name=name: self.set_theme(name))
        if log_action := self.log.toggleViewAction():
            log_action.setShortcut("Ctrl+L")
        viewer = self.view.results
        files = [
            MenuAction("&Open a capture or result…", self.browse_stores, "Ctrl+O"),
            self.recent_menu.menuAction(),
            MenuAction("&Import frames…", self.import_frames, "Ctrl+I"),
            MenuAction("&Export…", self.show_export_dialog, "Ctrl+E", lambda: self.view.viewer),
            MenuAction(
                "&Figure…", self.show_figure_dialog, "Ctrl+Shift+E", lambda: self.view.viewer
            ),
            MenuAction("&Methods paragraph…", self.show_methods_dialog, "", lambda: viewer.opened),
        ]
        pages = [
            MenuAction(f"&{number} {title}", partial(self.show_page, page), f"Ctrl+{number}")
            for number, (title, page) in enumerate(self.pages.items(), start=1)
        ]
        zoom = [
            MenuAction("Zoom &in", partial(self._zoom_canvas, ZOOM_STEP), "Ctrl++; Ctrl+="),
            MenuAction("Zoom &out", partial(self._zoom_canvas, 1 / ZOOM_STEP), "Ctrl+-"),
            MenuAction("&Fit", partial(self._zoom_canvas, None), "Ctrl+0"),
        ]
        can_reconstruct = self.reconstruct.start.isEnabled
        jobs = [
            MenuAction("&Acquire", self.start_capture, "F6", lambda: self.session.ready),
            MenuAction("&Reconstruct", self.start_reconstruction, "F7", can_reconstruct),
        ]
        return [
            {Menu.FILE: files, Menu.VIEW: pages},
            {Menu.VIEW: zoom},
            *(page.list_menu_actions() for page in self.pages.values()),
            {Menu.MICROSCOPE: jobs, Menu.VIEW: themes.actions()},
            {Menu.FILE: [MenuAction("&Quit", self.close, "Ctrl+Q")], Menu.VIEW: [log_action]},
        ]

    def _connect_pages(self) -> None:
        session, view = self.session, self.view
        session.notified.connect(self.notice.show_message)
        session.connected.connect(self._handle_connected)
        for signal in (session.changed, self.queue.changed, self._stack.currentChanged):
            signal.connect(self._refresh_status)
        self._stack.currentChanged.connect(self._handle_page_change)
        self.microscope.calibration_requested.connect(self.calibration_controller.start)
        self.live.acquire_requested.connect(lambda: self.show_page(self.acquire))
        self.acquire.captured.connect(self._handle_captured)
        self.acquire.progressed.connect(partial(_show_progress, self.capture_status))
        self.queue.progressed.connect(self._show_solver_progress)
        self.browser.reconstruct_requested.connect(self._reconstruct_captures)
        self.browser.compare_requested.connect(view.open_path)
        self.browser.export_requested.connect(
            lambda sources: BatchExportDialog(self, session, sources).open()
        )
        self.queue.job_completed.connect(self._handle_reconstructed)
        view.opened.connect(self._handle_opened)
        view.browse_requested.connect(self.browse_stores)
        view.import_requested.connect(self.import_frames)
        view.results.export.clicked.connect(self.show_export_dialog)
        view.results.figure.clicked.connect(self.show_figure_dialog)
        view.results.methods.clicked.connect(self.show_methods_dialog)
        view.results.measure.clicked.connect(self._measure_cells)
        view.captures.export_requested.connect(self.show_export_dialog)
        view.captures.resume_requested.connect(self._resume_capture)
        view.captures.reconstruct_requested.connect(self.start_reconstruction)

    def start_session(self, rig_path: Path | None, mock: bool) -> None:
        """Call once the window is visible: load the rig, and connect if so configured."""
        stored_path = self.preferences.get_text("rig")
        path = rig_path or (Path(stored_path) if stored_path else None)
        if path is None or self.session.open_rig(path):
            if mock:
                self.session.start_simulation(keep_rig=rig_path is not None)
            elif rig_path or self.preferences.get_flag("connect_at_start", False):
                self.session.connect_hardware()
        self.queue.worker.start()

    @property
    def page(self) -> Page:
        return list(self.pages.values())[self.tabs.currentIndex()]

    @property
    def recent_paths(self) -> list[str]:
        return self.preferences.get_text("recent").splitlines()

    def get_page[P: Page](self, page_type: type[P]) -> P:
        return next(page for page in self.pages.values() if isinstance(page, page_type))

    def show_page(self, page: Page) -> None:
        self.tabs.setCurrentIndex(self._stack.indexOf(page))

    def set_theme(self, name: str) -> None:
        theme.apply_theme(name)
        self.preferences.set_value("theme", name)

    def browse_stores(self) -> None:
        recent_paths, default = self.recent_paths, self.preferences.get_browse_directory("captures")
        start = Path(recent_paths[0]).parent if recent_paths else default
        title = "Open a capture, a result or a directory of frames"
        if name := QFileDialog.getExistingDirectory(self, title, str(start)):
            self.open_paths(Path(name))

    def open_paths(self, *paths: Path) -> None:
        """Open stores, a directory of stores or a rig file; offer to import anything else."""
        first = paths[0].absolute()
        self.notice.hide()
        store = find_enclosing_store(first)
        if store and len(paths) > 1 and not all(p.absolute().is_relative_to(store) for p in paths):
            self._open_stores([path.absolute() for path in paths])
        elif not store and any(map(detect_store_kind, first.glob("*/"))):
            self.browser.show_directory(first)
            self.show_page(self.browser)
        elif store and self.page is self.reconstruct and detect_store_kind(store) == "capture":
            self.reconstruct.select_capture(store)
            self._refresh_status()
        elif store or first.suffix == ".zarr" or not first.exists():
            self.view.open_path(store or first)
        elif len(paths) == 1 and first.suffix.lower() == ".toml":
            if self.session.activity:
                self.session.show_message("The rig is in use. Open it later.", "warning")
            elif self.session.open_rig(first):
                self.show_page(self.microscope)
        else:
            self.import_frames(*paths)

    def import_frames(self, *sources: Path) -> None:
        self.session.preview_worker.start()
        dialog = ImportDialog(self, self.session, list(sources))
        dialog.imported.connect(self.open_paths)
        dialog.open()

    def show_export_dialog(self) -> None:
        if viewer := self.view.viewer:
            self.session.preview_worker.start()
            ExportDialog(self, self.session, viewer).open()

    def show_figure_dialog(self) -> None:
        if (viewer := self.view.viewer) and viewer.view.image:
            self.session.preview_worker.start()
            self.view.results.stop_playback()
            FigureDialog(self, self.session, viewer).open()

    def show_methods_dialog(self) -> None:
        viewer = self.view.results
        MethodsDialog(self, viewer.path, viewer.time_point, viewer.position).open()

    def start_capture(self) -> None:
        self.show_page(self.acquire)
        self.acquire.start_capture()

    def start_reconstruction(self) -> None:
        if self.page is self.view and self.view.viewer is self.view.captures:
            self.reconstruct.select_capture(self.view.captures.path)
        self.show_page(self.reconstruct)
        self.reconstruct.enqueue_job()

    def release_resources(self) -> None:
        """Cancel all tasks, switch the LEDs off and close the devices. Idempotent."""
        if self._closed:
            return
        self._closed = True
        self.preferences.set_value("geometry", self.saveGeometry())
        self.preferences.set_value("panels", self.saveState())
        tasks, deadline = self.findChildren(Task), time.monotonic() + SHUTDOWN_TIMEOUT_S
        for task in tasks:
            task.blockSignals(True)
            task.cancel.cancel()
        # Image loads cannot be cancelled and need no cleanup, so they are joined last.
        for task in (task for task in tasks if not isinstance(task.parent(), LatestRequestRunner)):
            task.wait(max(0, deadline - time.monotonic()))
        self.calibration_controller.close_devices()
        self.session.close()
        for task in tasks:
            task.wait(max(0, deadline - time.monotonic()))
        self.log.detach_handler()

    def closeEvent(self, event: QCloseEvent | None) -> None:
        warnings = [text for page in self.pages.values() if (text := page.get_close_warning())]
        if event and warnings and not self._closed:
            close, cancel = QMessageBox.StandardButton.Close, QMessageBox.StandardButton.Cancel
            text = "\n\n".join([*warnings, "Close fpmscope?"])
            if QMessageBox.question(self, "Close fpmscope", text, close | cancel, cancel) != close:
                event.ignore()
                return
        self.release_resources()

    def dragEnterEvent(self, event: QDragEnterEvent | None) -> None:
        if event and event.source() is None and _get_dropped_paths(event):  # not a browser's row
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent | None) -> None:
        if event and (paths := _get_dropped_paths(event)):
            self.open_paths(*paths)

    def _refresh_status(self) -> None:
        simulated = self.session.simulated
        self.badge.setVisible(self.page.is_simulated())
        self.setWindowTitle("fpmscope (simulated microscope)" if simulated else "fpmscope")
        if self.session.activity is not Activity.CAPTURING:
            self.capture_status.clear()
        self.solver_status.setVisible(bool(self.queue.unfinished_jobs))
        self.menus.refresh_actions()

    def _show_solver_progress(self, stage: str, fraction: float) -> None:
        """Names the job, because the page may show another capture or result."""
        running, *waiting = self.queue.unfinished_jobs
        name = self.fontMetrics().elidedText(running.name, Qt.TextElideMode.ElideMiddle, 260)
        queued = f" (+{len(waiting)} waiting)" * bool(waiting)
        _show_progress(self.solver_status, f"{name}{queued}: {stage}", fraction)

    def _open_stores(self, paths: list[Path]) -> None:
        """Compare two results, or select any other stores in the browser."""
        if len(paths) == 2 and set(map(detect_store_kind, paths)) == {"result"}:
            self.view.open_path(*paths)
        else:
            self.browser.show_directory(paths[0].parent, paths)
            self.show_page(self.browser)

    def _measure_cells(self) -> None:
        self.show_page(page := self.get_page(CellsPage))
        page.measure_result(self.view.results.path, self.view.results.position)

    def _reconstruct_captures(self, paths: list[Path]) -> None:
        if paths:
            self.reconstruct.select_capture(paths[0])
            self.reconstruct.enqueue_captures(paths)
            self.show_page(self.reconstruct)

    def _handle_page_change(self) -> None:
        if self.notice.property("tone") == "good":
            self.notice.hide()
        if self.page is self.acquire and self.acquire.task is None:
            self.acquire.monitor.show_live(self.live.displayed)

    def _handle_connected(self) -> None:
        self.session.preview_worker.start()
        if self.page is self.microscope and not self.live.draw_times:
            self.show_page(self.live)

    def _resume_capture(self, path: Path) -> None:
        self.show_page(self.acquire)
        self.acquire.resume_capture(path)

    def _handle_captured(self, path: Path) -> None:
        self._add_recent_paths(path)
        self.reconstruct.select_capture(path)
        if self.acquire.auto_reconstruct.isChecked():
            self.reconstruct.enqueue_job()
            if self.page is self.acquire:
                self.show_page(self.reconstruct)
        else:
            self._show_saved_message(f"Saved {path}", path)
        self._refresh_status()

    def _handle_reconstructed(self, output: Path, path: Path) -> None:
        self._add_recent_paths(path)
        if self.page is self.reconstruct and not self.queue.unfinished_jobs:
            self.view.open_path(path)
        elif not (self.notice.isVisible() and self.notice.property("tone") == "bad"):
            self._show_saved_message(f"{get_store_name(path)} is ready.", path)

    def _handle_opened(self, path: Path, is_capture: bool) -> None:
        self._add_recent_paths(path)
        if is_capture:
            self.reconstruct.select_capture(path)
        else:
            self.session.preview_worker.start()
        self.show_page(self.view)
        self._refresh_status()

    def _show_saved_message(self, text: str, path: Path) -> None:
        self.session.show_message(text, "good", ("View", partial(self.open_paths, path)))

    def _add_recent_paths(self, *paths: Path) -> None:
        names = list(dict.fromkeys([*map(str, paths), *self.recent_paths]))[:MAX_RECENT_FILES]
        self.preferences.set_value("recent", "\n".join(names))
        self.recent_menu.clear()
        for path in map(Path, names):
            label = ui.escape_mnemonics(path.name)
            self.recent_menu.addAction(label, partial(self.open_paths, path))
        self.recent_menu.setEnabled(bool(names))

    def _zoom_canvas(self, factor: float | None) -> None:
        """Zoom the canvas under the pointer, or else the widest. A `factor` of None fits it."""
        if canvases := [canvas for canvas in self.page.findChildren(Canvas) if canvas.isVisible()]:
            canvas = max(canvases, key=lambda canvas: (canvas.underMouse(), canvas.width()))
            if factor:
                canvas.zoom_view(factor)
            else:
                canvas.fit_view()


def _show_progress(label: QLabel, stage: str, fraction: float) -> None:
    label.setText(f"{stage}, {fraction:.0%}" if fraction >= 0.005 else f"{stage}…")


def _get_dropped_paths(event: QDropEvent) -> list[Path]:
    urls = data.urls() if (data := event.mimeData()) else []
    return [Path(url.toLocalFile()) for url in urls if url.isLocalFile()]
