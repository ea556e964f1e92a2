"""A sortable, searchable table of stores. Thumbnails load only for the visible rows."""

import html
from collections.abc import Collection
from datetime import datetime
from functools import partial
from pathlib import Path

from PIL import Image
from PyQt6.QtCore import (
    QItemSelectionModel,
    QMimeData,
    QModelIndex,
    QRegularExpression,
    QSize,
    QSortFilterProxyModel,
    Qt,
    QTimer,
    QUrl,
)
from PyQt6.QtGui import QColor, QDrag, QIcon, QImage, QPixmap, QStandardItem, QStandardItemModel
from PyQt6.QtWidgets import QHeaderView, QTableView
from rich.filesize import decimal

from fpmscope.gui.tasks import LatestRequestRunner, describe_error
from fpmscope.viewmodels.catalog import CatalogEntry, load_thumbnail

COLUMN_WIDTHS = {"File": 340, "Sample": 150, "Date": 130, "Type": 190, "Notes": 0}
COLUMN_WIDTHS |= {"Verdict": 110, "Size": 90}
SORT_ROLE, SEARCH_ROLE, PATH_ROLE = (Qt.ItemDataRole.UserRole + offset for offset in range(3))
ICON_SIDE, MAX_NOTES_LENGTH, THUMBNAIL_POLL_MS = 56, 2000, 50
VERDICT_COLOURS = {"good": "#2fa862", "doubtful": "#e0a020", "failed": "#e5483f"}


class CatalogTable(QTableView):
    """Qt holds the cells, so that painting and sorting need no interpreter lock."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: dict[Path, CatalogEntry] = {}
        self._items: dict[Path, list[QStandardItem]] = {}
        self._thumbnail_versions: dict[Path, int] = {}  # the `modified_ns` that each one shows
        self._source, self.rows = QStandardItemModel(self), QSortFilterProxyModel(self)
        self._source.setHorizontalHeaderLabels(COLUMN_WIDTHS)
        self.rows.setSourceModel(self._source)
        self.rows.setSortRole(SORT_ROLE)
        self.rows.setFilterRole(SEARCH_ROLE)
        self.setModel(self.rows)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setEditTriggers(QTableView.EditTrigger.NoEditTriggers)
        self.setDragDropMode(QTableView.DragDropMode.DragOnly)
        self.setVerticalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.setIconSize(QSize(ICON_SIDE, ICON_SIDE))
        self.setShowGrid(False)
        self.setTabKeyNavigation(False)
        self.setSortingEnabled(True)
        self.sortByColumn(list(COLUMN_WIDTHS).index("Date"), Qt.SortOrder.DescendingOrder)
        columns, rows, selection = (
            self.horizontalHeader(),
            self.verticalHeader(),
            self.selectionModel(),
        )
        assert columns is not None and rows is not None and selection is not None
        self.selection = selection
        rows.hide()
        rows.setDefaultSectionSize(ICON_SIDE + 6)
        columns.setHighlightSections(False)
        columns.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
        for index, width in enumerate(COLUMN_WIDTHS.values()):
            self.setColumnWidth(index, width or 100)
            if not width:
                columns.setSectionResizeMode(index, QHeaderView.ResizeMode.Stretch)
        self._blank_icon = _make_icon(Qt.GlobalColor.transparent, ICON_SIDE)
        self._verdict_icons = {key: _make_icon(QColor(c), 9) for key, c in VERDICT_COLOURS.items()}
        self.thumbnail_loader = LatestRequestRunner(self, self._show_thumbnail, describe_error)
        self.thumbnail_loader.busy_changed.connect(self._request_thumbnail)
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._request_thumbnail)
        self._timer.start(THUMBNAIL_POLL_MS)

    def show_entry(self, entry: CatalogEntry, directory: Path) -> None:
        """Add the row of `entry.path`, or update it."""
        if self.entries.get(entry.path) == entry:
            return
        is_new, self.entries[entry.path] = entry.path not in self.entries, entry
        items = self._items.get(entry.path) or [QStandardItem() for _ in COLUMN_WIDTHS]
        name, notes = entry.path.relative_to(directory).as_posix(), entry.notes[:MAX_NOTES_LENGTH]
        date = f"{datetime.fromtimestamp(entry.created_s):%Y-%m-%d %H:%M}"
        size = "" if entry.size_bytes is None else decimal(entry.size_bytes)
        texts = name, entry.sample_name, date, entry.description, notes, entry.verdict.title(), size
        sort_keys = {2: entry.created_s, 6: float(entry.size_bytes or 0)}
        for column, (item, text) in enumerate(zip(items, texts, strict=True)):
            item.setText(text)
            item.setData(sort_keys.get(column, text.casefold()), SORT_ROLE)
        items[0].setData(" ".join(texts[:-1]), SEARCH_ROLE)
        items[4].setToolTip(
            f'<p style="white-space: pre-wrap">{html.escape(notes)}</p>' * bool(notes)
        )
        items[5].setIcon(self._verdict_icons.get(entry.verdict, QIcon()))
        if is_new:
            items[0].setData(str(entry.path), PATH_ROLE)
            items[0].setIcon(self._blank_icon)
            self._items[entry.path] = items
            self._source.appendRow(items)

    def remove_other_entries(self, paths: Collection[Path]) -> None:
        if not paths:
            self._source.setRowCount(0)
        for path in self.entries.keys() - paths:
            items = self._items.pop(path)
            if paths:
                self._source.removeRow(items[0].row())
            del self.entries[path]
            self._thumbnail_versions.pop(path, None)

    def filter_rows(self, query: str) -> None:
        """Show the rows that contain every word of `query`, in any column and letter case."""
        words = "".join(f"(?=.*{QRegularExpression.escape(word)})" for word in query.split())
        self.rows.setFilterRegularExpression(QRegularExpression(f"(*UCP)(?is)^{words}"))

    def get_entry(self, index: QModelIndex) -> CatalogEntry:
        return self.entries[Path(index.siblingAtColumn(0).data(PATH_ROLE))]

    def list_selected_entries(self) -> list[CatalogEntry]:
        indices = sorted(self.selection.selectedRows(), key=QModelIndex.row)
        return [self.get_entry(index) for index in indices]

    def select_path(self, path: Path) -> None:
        index = self.rows.mapFromSource(self._items[path][0].index())
        flags = QItemSelectionModel.SelectionFlag
        self.selection.select(index, flags.Select | flags.Rows)
        self.scrollTo(index)

    def create_mime_data(self) -> QMimeData:
        data = QMimeData()
        data.setUrls(QUrl.fromLocalFile(str(entry.path)) for entry in self.list_selected_entries())
        return data

    def startDrag(self, supportedActions: Qt.DropAction) -> None:
        drag = QDrag(self)
        drag.setMimeData(self.create_mime_data())
        drag.exec(Qt.DropAction.CopyAction)  # never a move, which would take raw frames away

    def _request_thumbnail(self) -> None:
        if self.thumbnail_loader.busy or not self.isVisible():
            return
        last_row = self.rowAt(self.height())
        for row in range(
            max(self.rowAt(0), 0), self.rows.rowCount() if last_row < 0 else last_row + 1
        ):
            entry = self.get_entry(self.rows.index(row, 0))
            if self._thumbnail_versions.get(entry.path) != entry.modified_ns:
                self._thumbnail_versions[entry.path] = entry.modified_ns
                self.thumbnail_loader.submit_request(partial(_load_row_thumbnail, entry))
                return

    def _show_thumbnail(self, loaded: tuple[Path, Image.Image | None]) -> None:
        path, thumbnail = loaded
        if thumbnail and path in self._items:
            side = max(thumbnail.size)  # square, so that the names line up
            square = Image.new("RGBA", (side, side))
            square.paste(thumbnail, ((side - thumbnail.width) // 2, (side - thumbnail.height) // 2))
            image = QImage(square.tobytes(), side, side, QImage.Format.Format_RGBA8888)
            mode = Qt.TransformationMode.SmoothTransformation
            pixmap = QPixmap.fromImage(image.copy().scaledToWidth(2 * ICON_SIDE, mode))
            icon = QIcon(pixmap)
            icon.addPixmap(pixmap, QIcon.Mode.Selected)  # without the selection's tint
            self._items[path][0].setIcon(icon)


def _load_row_thumbnail(entry: CatalogEntry) -> tuple[Path, Image.Image | None]:
    return entry.path, load_thumbnail(entry)


def _make_icon(colour: QColor | Qt.GlobalColor, side: int) -> QIcon:
    pixmap = QPixmap(side, side)
    pixmap.fill(colour)
    return QIcon(pixmap)
