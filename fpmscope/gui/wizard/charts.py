"""A step's charts, in the window's colours."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from fpmscope.calibration.charts import Chart
from fpmscope.gui import theme

FONT_POINTS = 9


class ChartView(FigureCanvasQTAgg):
    def __init__(self) -> None:
        super().__init__(Figure(layout=ConstrainedLayoutEngine(w_pad=0.15, h_pad=0.1)))  # type: ignore[no-untyped-call]
        self.charts: Sequence[Chart] = ()

    def show_charts(self, charts: Sequence[Chart]) -> None:
        self.charts = charts
        self.figure.clear()
        self.figure.set_facecolor(theme.get_theme().panel)
        row_count = 1 if len(charts) < 3 else 2
        for index, chart in enumerate(charts, 1):
            axes = self.figure.add_subplot(row_count, math.ceil(len(charts) / row_count), index)
            chart.draw_chart(axes)
            for child_axes in axes.findobj(Axes):  # itself, and its colour bar
                _apply_theme(child_axes)
        self.draw_idle()  # type: ignore[no-untyped-call]


def _apply_theme(axes: Axes) -> None:
    colours = theme.get_theme()
    axes.set_facecolor(colours.panel)
    axes.tick_params(which="both", colors=colours.muted, labelsize=FONT_POINTS)
    axes.spines[:].set_color(colours.faint)
    axes.title.set(color=colours.text, size=FONT_POINTS + 1)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(color=colours.muted, size=FONT_POINTS)
