"""The figure of growth curves."""

from pathlib import Path

import numpy as np

from fpmscope.analysis.overlay import TRACK_COLOURS, compute_growth_curves, get_time_axis
from fpmscope.analysis.table import CellTable


def save_growth_plot(table: CellTable, path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(13, 4), dpi=110, layout="constrained")
    cells, total, histogram = figure.subplots(1, 3)
    time_name, time_label = get_time_axis(table)
    for colour, points in zip(TRACK_COLOURS, compute_growth_curves(table), strict=True):
        cells.plot(*points.T, ".-", color=0.8 * colour / 255, linewidth=1, markersize=3)
    cells.set(title="Each cell", xlabel=time_label, ylabel="Dry mass (pg)")
    total.plot(table.fields[time_name], table.fields["total_dry_mass_pg"] / 1000, "o-")
    total.set(title="All cells in the field", xlabel=time_label, ylabel="Dry mass (ng)")
    histogram.hist(table["dry_mass_pg"][table.is_complete], bins=30)
    histogram.set(title="All time points", xlabel="Dry mass (pg)", ylabel="Measurements")
    for axes in (cells, total):
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.grid(alpha=0.3)
    title = f"{table.parameters['source']}."
    if np.isfinite(table.doubling_time_h):
        title += f" Doubling time: {table.doubling_time_h:.3g} h."
    figure.suptitle(f"{title} {table.warning_text}", parse_math=False)
    figure.savefig(path)
