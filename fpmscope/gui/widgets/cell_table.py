"""A sortable table of one time point's cells."""

from typing import Any

import numpy as np
from PyQt6.QtCore import QAbstractTableModel, QModelIndex, Qt, pyqtSignal
from PyQt6.QtGui import QColor
from PyQt6.QtWidgets import QHeaderView, QTableView

from fpmscope.analysis.table import Columns
from fpmscope.gui import theme

COLUMNS = {  # title and format
    "track_id": ("Cell", "d"),
    "dry_mass_pg": ("Dry mass\n(pg)", ".1f"),
    "area_um2": ("Area\n(µm²)", ".0f"),
    "flags": ("Flags", "s"),
    "growth_rate_pg_per_h": ("Growth\n(pg/h)", "z.1f"),
    "doubling_time_h": ("Doubling\n(h)", ".3g"),
    "speed_um_per_h": ("Speed\n(µm/h)", ".1f"),
    "circularity": ("Circularity", ".2f"),
    "mean_phase_rad": ("Mean phase\n(rad)", ".2f"),
    "max_phase_rad": ("Maximum\n(rad)", ".2f"),
    "x_um": ("x (µm)", ".1f"),
    "y_um": ("y (µm)", ".1f"),
    "parent_id": ("Parent", "d"),
}
FLAGS = {"excluded": "excluded", "touches_border": "border", "doubtful": "doubtful"}
_NAMES, _ROOT, _Role = list(COLUMNS), QModelIndex(), Qt.ItemDataRole


class _CellModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.rows: Columns = {"track_id": np.zeros(0, int)}
        self._sort_name, self._is_descending = "track_id", False

    def set_rows(self, rows: Columns) -> None:
        self.beginResetModel()
        keys = rows.get(self._sort_name, rows["track_id"])
        order = np.argsort(keys, kind="stable")
        if self._is_descending:  # unknown values stay last
            order = np.argsort(-keys, kind="stable") if keys.dtype.kind == "f" else order[::-1]
        self.rows = {name: column[order] for name, column in rows.items()}
        self.endResetModel()

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        self._sort_name, self._is_descending = _NAMES[column], order is order.DescendingOrder
        self.set_rows(self.rows)

    def rowCount(self, parent: QModelIndex = _ROOT) -> int:
        return len(self.rows["track_id"])

    def columnCount(self, parent: QModelIndex = _ROOT) -> int:
        return len(COLUMNS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        is_title = role == _Role.DisplayRole and orientation is Qt.Orientation.Horizontal
        return COLUMNS[_NAMES[section]][0] if is_title else None

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        name, row = _NAMES[index.column()], index.row()
        if role == _Role.DisplayRole:
            value = self.rows[name][row]
            is_blank = value != value or (name == "parent_id" and not value)
            return "" if is_blank else format(value, COLUMNS[name][1])
        if role == _Role.ForegroundRole and self.rows["excluded"][row]:
            return QColor(theme.get_theme().faint)
        if role == _Role.TextAlignmentRole and name != "flags":
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        return None


class CellTableView(QTableView):
    """The selection is a track, and persists across sorting and time points."""

    track_activated = pyqtSignal(int)

    def __init__(self) -> None:
        super().__init__()
        self._model, self._selected_id = _CellModel(), 0
        self.setModel(self._model)
        self.setSelectionBehavior(self.SelectionBehavior.SelectRows)
        self.setSelectionMode(self.SelectionMode.SingleSelection)
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        self.setSortingEnabled(True)
        if (rows := self.verticalHeader()) is not None:
            rows.hide()
            rows.setDefaultSectionSize(self.fontMetrics().height() + 8)
        if (columns := self.horizontalHeader()) is not None:
            columns.setResizeContentsPrecision(20)
            columns.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self._model.modelReset.connect(lambda: self.select_track(self._selected_id))

    def show_rows(self, rows: Columns) -> None:
        flags = [
            ", ".join(text for text, is_set in zip(FLAGS.values(), row, strict=True) if is_set)
            for row in zip(*(rows[name] for name in FLAGS), strict=True)
        ]
        self._model.set_rows(rows | {"flags": np.array(flags, str)})

    def clear_rows(self) -> None:
        self._model.set_rows({"track_id": np.zeros(0, int)})

    def select_track(self, track_id: int) -> None:
        self._selected_id = track_id
        self.clearSelection()
        for row in np.flatnonzero(self._model.rows["track_id"] == track_id).tolist():
            self.selectRow(row)

    def currentChanged(self, current: QModelIndex, previous: QModelIndex) -> None:
        super().currentChanged(current, previous)
        if current.isValid():
            track_id = int(self._model.rows["track_id"][current.row()])
            if track_id != self._selected_id:
                self._selected_id = track_id
                self.track_activated.emit(track_id)
