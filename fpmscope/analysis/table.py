"""The measurements of a time-lapse: by cell, by track and by field."""

import math
from collections.abc import Iterable, KeysView, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fpmscope.analysis.image_store import CellImages
from fpmscope.errors import ArgumentError
from fpmscope.rig.validation import validate_arguments

Columns = dict[str, NDArray[Any]]
"""Arrays of equal length. A name ends in its unit."""
Labels = NDArray[np.int32]
"""(y, x): 0 for background, and one positive value for each cell."""

WARNINGS = {  # by parameter
    "simulated": "Simulated data.",
    "failed": "The reconstruction failed.",
    "lacks_low_frequencies": "This method underestimates dry mass.",
}
CELL_COLUMNS = (
    "time_index", "time_h", "track_id", "parent_id", "x_um", "y_um", "dry_mass_pg", "area_um2",
    "circularity", "mean_phase_rad", "max_phase_rad", "speed_um_per_h", "trust", "touches_border",
    "doubtful",
)  # fmt: skip


def compute_mass_per_rad(
    wavelength_um: float, pixel_um: float, increment_um3_per_pg: float
) -> float:
    """The dry mass in pg of one pixel with a phase of 1 rad."""
    return wavelength_um * pixel_um**2 / (math.tau * increment_um3_per_pg)


@dataclass(frozen=True, eq=False, repr=False)
class CellTable:
    """One row per cell and time point. `table[name]` is a column, and `dict(table)` all of them."""

    measurements: Columns
    time_points: Columns  # time_index, time_h, field_area_um2, drift_x_um, drift_y_um
    parameters: Mapping[str, Any]
    images: CellImages | None = None
    excluded_tracks: frozenset[int] = frozenset()

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __len__(self) -> int:
        return len(self["track_id"])

    def __repr__(self) -> str:
        return f"CellTable({len(self)} rows: {', '.join(self.keys())})"

    def keys(self) -> KeysView[str]:
        return self.columns.keys()

    @validate_arguments
    def exclude_tracks(self, track_ids: Iterable[int]) -> Self:
        """A copy in which exactly these tracks are flagged, and omitted from all statistics."""
        excluded = frozenset(map(int, track_ids))
        if unknown := sorted(excluded - set(self["track_id"].tolist())):
            message = f"There is no track_id {unknown[0]} to exclude. Use an id from the table."
            raise ArgumentError(message, parameter="exclude")
        return replace(self, excluded_tracks=excluded)

    @cached_property
    def columns(self) -> Columns:
        is_excluded = np.isin(self.measurements["track_id"], list(self.excluded_tracks))
        return self.measurements | {"excluded": is_excluded}

    @property
    def is_complete(self) -> NDArray[np.bool_]:
        """The rows whose cell is wholly in the image, and not excluded."""
        return np.asarray(~(self["excluded"] | self["touches_border"]))

    @cached_property
    def fields(self) -> Columns:
        """One row per time point."""
        points, is_counted = self.time_points, ~self["excluded"]
        groups = np.searchsorted(points["time_index"], self["time_index"])

        def sum_rows(values: NDArray[Any], selected: NDArray[np.bool_]) -> NDArray[Any]:
            return np.bincount(groups[selected], values[selected], len(points["time_index"]))

        mass_pg, ones, is_complete = self["dry_mass_pg"], np.ones(len(self)), self.is_complete
        area_um2 = sum_rows(self["area_um2"], is_counted)
        return points | {
            "cell_count": sum_rows(ones, is_counted).astype(int),
            "confluence_percent": _divide_values(100 * area_um2, points["field_area_um2"]),
            "total_dry_mass_pg": sum_rows(mass_pg, is_counted),
            "mean_dry_mass_pg": _divide_values(
                *(sum_rows(v, is_complete) for v in (mass_pg, ones))
            ),
        }

    @cached_property
    def tracks(self) -> Columns:
        """One row per track. Mass and growth come from its rows that do not touch the border."""
        ids, first, groups = np.unique(self["track_id"], return_index=True, return_inverse=True)
        last = len(self) - 1 - np.unique(self["track_id"][::-1], return_index=True)[1]
        mass_pg, time_h, speeds = self["dry_mass_pg"], self["time_h"], self["speed_um_per_h"]
        is_usable = ~self["touches_border"] & (mass_pg > 0)

        def compute_means(values: NDArray[Any], selected: NDArray[np.bool_]) -> NDArray[Any]:
            sums = (np.bincount(groups[selected], v, len(ids)) for v in (values[selected], None))
            return _divide_values(*sums)

        def fit_slopes(values: NDArray[Any]) -> NDArray[Any]:
            centred_h = time_h - compute_means(time_h, is_usable)[groups]
            moments = (compute_means(centred_h * v, is_usable) for v in (values, centred_h))
            return _divide_values(*moments)

        rate_per_h = fit_slopes(np.log(mass_pg.clip(min=1e-6)))
        parent_ids = self["parent_id"][first]
        # The time at which each track's daughters appear.
        division_h = np.full(len(ids), np.nan)
        is_daughter = parent_ids > 0
        division_h[np.searchsorted(ids, parent_ids[is_daughter])] = time_h[first][is_daughter]
        return {
            "track_id": ids,
            "parent_id": parent_ids,
            "first_time_index": self["time_index"][first],
            "last_time_index": self["time_index"][last],
            "divides": np.isin(ids, parent_ids),
            "mean_dry_mass_pg": compute_means(mass_pg, is_usable),
            "mean_speed_um_per_h": compute_means(speeds, is_usable & np.isfinite(speeds)),
            "growth_rate_pg_per_h": fit_slopes(mass_pg),
            "specific_growth_rate_per_h": rate_per_h,
            "doubling_time_h": _divide_values(math.log(2), rate_per_h),
            "cycle_time_h": np.where(is_daughter, division_h - time_h[first], np.nan),
            "doubtful": np.bincount(groups, self["doubtful"], len(ids)) > 0,
            "excluded": self["excluded"][first],
        }

    @property
    def doubling_time_h(self) -> float:
        """From the tracks' median specific growth rate, weighted by duration. NaN if no growth."""
        tracks = self.tracks
        rates = tracks["specific_growth_rate_per_h"]
        if not (is_used := np.isfinite(rates) & ~tracks["excluded"]).any():
            return math.nan
        weights = (tracks["last_time_index"] - tracks["first_time_index"])[is_used]
        rate = np.quantile(rates[is_used], 0.5, method="inverted_cdf", weights=weights)
        return float(_divide_values(math.log(2), rate))

    @property
    def warning_text(self) -> str:
        """What every image and plot of these cells must carry."""
        return " ".join(text for name, text in WARNINGS.items() if self.parameters[name])

    def format_summary(self) -> dict[str, str]:
        """Rows for display."""
        fields, tracks = self.fields, self.tracks
        is_series, is_included = len(fields["time_index"]) > 1, ~tracks["excluded"]

        def format_ends(name: str, style: str) -> str:
            ends = fields[name][[0, -1] if is_series else [0]]
            return " to ".join(format(value, style) for value in ends)

        rows = {
            "Cells": format_ends("cell_count", "d"),
            "Confluence": format_ends("confluence_percent", ".1f") + " %",
        }
        for title, values, unit in (
            ("Median mass", self["dry_mass_pg"][self.is_complete], "pg"),
            ("Median speed", tracks["mean_speed_um_per_h"][is_included], "µm/h"),
        ):
            if len(values := values[np.isfinite(values)]):
                rows[title] = f"{np.median(values):.1f} {unit}"
        if is_series:
            rows["Divisions"] = str(np.count_nonzero(tracks["divides"] & is_included))
        if math.isfinite(doubling_h := self.doubling_time_h):
            rows["Doubling time"] = f"{doubling_h:.3g} h"
        elif is_series and np.isnan(fields["time_h"]).any():
            rows["Doubling time"] = "unknown: the interval is not stored"
        if count := np.count_nonzero(self["doubtful"] & ~self["excluded"]):
            rows["Doubtful"] = f"{count} of {len(self)} measurements"
        return rows


def _divide_values(numerator: Any, denominator: Any) -> NDArray[np.float64]:
    """NaN where the denominator is not positive."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))
