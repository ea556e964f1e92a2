"""A histogram of one time point's cells, and the growth curves of the time-lapse."""

import numpy as np
import pyqtgraph as pg
from PyQt6.QtWidgets import QWidget

from fpmscope.analysis.overlay import TRACK_COLOURS, compute_growth_curves, get_time_axis
from fpmscope.analysis.table import CellTable, Columns
from fpmscope.gui import theme
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.plot import ThemedPlot

HISTOGRAM_COLUMNS = {
    "Dry mass (pg)": "dry_mass_pg",
    "Area (µm²)": "area_um2",
    "Circularity": "circularity",
    "Mean phase (rad)": "mean_phase_rad",
    "Maximum phase (rad)": "max_phase_rad",
    "Speed (µm/h)": "speed_um_per_h",
    "Growth (pg/h)": "growth_rate_pg_per_h",
}
GROWTH_COLUMNS = {
    "Dry mass of each cell (pg)": "",
    "Total dry mass (pg)": "total_dry_mass_pg",
    "Cell count": "cell_count",
    "Confluence (%)": "confluence_percent",
}
PLOT_HEIGHT = 120


class CellPlots(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._table: CellTable | None = None
        self._rows: Columns = {}
        self.histogram_column = ui.Dropdown("Without excluded and border cells", HISTOGRAM_COLUMNS)
        self.growth_column = ui.Dropdown("The quantity to plot against time", GROWTH_COLUMNS)
        self.histogram = ThemedPlot(y_label="Cells", height=PLOT_HEIGHT)
        self.growth = ThemedPlot(height=PLOT_HEIGHT + 20)
        self._time_line = pg.InfiniteLine(pen=theme.get_theme().faint)
        self.selected_curve = pg.PlotDataItem(pen=pg.mkPen(theme.MARKER_COLOUR, width=3))
        self._growth_group = ui.make_group(self.growth_column, self.growth)
        items = self.histogram_column, self.histogram, self._growth_group
        self.setLayout(ui.make_column(ui.make_group(*items, margin=6, role="sidebar")))
        self.histogram_column.currentIndexChanged.connect(self._plot_histogram)
        self.growth_column.currentIndexChanged.connect(self._plot_growth)

    def show_table(self, table: CellTable) -> None:
        self._table = table
        self._growth_group.setVisible(len(table.time_points["time_index"]) > 1)
        self._plot_growth()

    def show_rows(self, rows: Columns, frame: int) -> None:
        self._rows = rows
        if (table := self._table) is not None:
            self._time_line.setValue(table.time_points[get_time_axis(table)[0]][frame])
        self._plot_histogram()

    def select_track(self, track_id: int) -> None:
        if (table := self._table) is not None:
            rows = (table["track_id"] == track_id) & table.is_complete
            times = table[get_time_axis(table)[0]][rows]
            self.selected_curve.setData(times, table["dry_mass_pg"][rows])

    def _plot_histogram(self) -> None:
        self.histogram.clear()
        if (table := self._table) is None or not (rows := self._rows):
            return
        name = self.histogram_column.value()
        values = rows[name][~(rows["excluded"] | rows["touches_border"])]
        series = table[name][table.is_complete] if name in table else values
        # The bins are those of the whole time-lapse, so that they do not move during playback.
        bin_count = int(np.clip(2 * np.sqrt(len(table) / len(table.fields["time_h"])), 8, 40))
        edges = np.histogram_bin_edges(series[np.isfinite(series)], bin_count)
        counts, _ = np.histogram(values[np.isfinite(values)], edges)
        accent = theme.get_theme().accent
        self.histogram.plot(edges, counts, stepMode="center", fillLevel=0, brush=accent, pen=accent)

    def _plot_growth(self) -> None:
        self.growth.clear()
        if (table := self._table) is None:
            return
        time_name, time_label = get_time_axis(table)
        self.growth.setLabel("bottom", time_label)
        self.growth.addItem(self._time_line, ignoreBounds=True)
        if name := self.growth_column.value():
            pen = pg.mkPen(theme.get_theme().accent, width=2)
            self.growth.plot(table.fields[time_name], table.fields[name], pen=pen)
            return
        for colour, points in zip(TRACK_COLOURS, compute_growth_curves(table), strict=True):
            if len(points):
                self.growth.plot(
                    *points.T, pen=pg.mkPen(*(colour // 5 * 4).tolist()), connect="finite"
                )
        self.growth.addItem(self.selected_curve)
