"""Outlines, tracks and growth curves, in the same colours for the window, plots and movies."""

import colorsys
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpmscope.analysis.table import CellTable, Labels

TRACK_COLOURS: NDArray[np.uint8] = np.array(
    [np.multiply(colorsys.hsv_to_rgb(index * 5 % 12 / 12, 0.7, 1), 255) for index in range(12)]
).astype(np.uint8)
"""RGB. A track has the row `track_id % len(TRACK_COLOURS)`."""


def find_outlines(labels: Labels) -> Labels:
    """The labels of the pixels just inside each cell's edge, and 0 elsewhere."""
    padded = np.pad(labels, 1)
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    return np.asarray(labels * np.any([other != labels for other in neighbours], axis=0))


def get_time_axis(table: CellTable) -> tuple[str, str]:
    """The column to plot against, and its axis label."""
    has_times = np.isfinite(table.time_points["time_h"]).all()
    return ("time_h", "Time (h)") if has_times else ("time_index", "Time index")


def format_time(table: CellTable, frame: int) -> str:
    time_s = table.time_points["time_h"][frame] * 3600
    if math.isnan(time_s):
        return f"Time point {table.time_points['time_index'][frame] + 1}"
    minutes, seconds = divmod(round(time_s), 60)
    return f"{minutes // 60} h {minutes % 60:02} min {seconds:02} s"


def join_tracks(track_ids: NDArray[Any], points: NDArray[Any]) -> list[NDArray[Any]]:
    """For each of TRACK_COLOURS, its tracks' (n, 2) `points` as one line with NaN between them."""
    lines, order = [], np.argsort(track_ids, kind="stable")
    for colour in range(len(TRACK_COLOURS)):
        rows = order[track_ids[order] % len(TRACK_COLOURS) == colour]
        starts = np.flatnonzero(np.diff(track_ids[rows])) + 1
        lines.append(np.insert(points[rows].astype(float), starts, np.nan, axis=0))
    return lines


def compute_growth_curves(table: CellTable) -> list[NDArray[Any]]:
    """Points are (time, dry mass)."""
    points = np.column_stack([table[get_time_axis(table)[0]], table["dry_mass_pg"]])
    return join_tracks(table["track_id"][table.is_complete], points[table.is_complete])


def compute_track_lines(table: CellTable, frame: int) -> list[NDArray[Any]]:
    """The paths so far of the cells of `frame`. Points are (x, y) in µm, in its drifted image."""
    time_points, track_ids = table.time_points, table["track_id"]
    frames = np.searchsorted(time_points["time_index"], table["time_index"])
    is_shown = np.isin(track_ids, track_ids[frames == frame]) & (frames <= frame)
    is_shown &= ~table["excluded"]
    coordinates = [
        table[f"{axis}_um"][is_shown] - drift_um[frames[is_shown]] + drift_um[frame]
        for axis in "xy"
        for drift_um in [time_points[f"drift_{axis}_um"]]
    ]
    return join_tracks(track_ids[is_shown], np.column_stack(coordinates))
