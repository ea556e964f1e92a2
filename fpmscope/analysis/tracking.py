"""Link cells from one time point to the next, by position and dry mass."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import signal, sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from fpmscope.analysis.measurement import MeasuredField
from fpmscope.analysis.settings import AnalysisSettings
from fpmscope.analysis.table import Columns
from fpmscope.data.binning import halve_image
from fpmscope.data.result import Image

Detections = NDArray[Any]  # of DETECTION
Indices = NDArray[np.intp]
DETECTION = np.dtype(
    [
        ("xy_um", float, 2),  # in the image of the latest time point
        ("mass_pg", float),
        ("touches_border", bool),
        ("time_h", float),
        ("track_id", int),
        ("parent_id", int),
        ("is_merged", bool),  # several cells, so that its split is no division
        ("gap", int),  # time points since it was seen
    ]
)
UNLINKED_COST = 1.25  # a link over the maximum step costs 1


class CellTracker:
    """Holds only the latest cells, so that its memory does not grow with the time-lapse."""

    def __init__(self, options: AnalysisSettings) -> None:
        self._options, self._settings = options, options.tracking
        self._track_count, self._max_step_um = 0, 1.0
        self._active, self._lost = np.zeros(0, DETECTION), np.zeros(0, DETECTION)
        self._thumbnail: Image | None = None
        self.drift_xy_um = np.zeros(2)  # of the sample in the image, since the first time point

    def track_cells(self, field: MeasuredField, time_h: float) -> Columns:
        """The columns track_id, parent_id and speed_um_per_h of the next time point's cells."""
        cells, options, settings = field.cells, self._options, self._settings
        current = np.zeros(len(cells["x_um"]), DETECTION)
        current["xy_um"] = np.column_stack([cells["x_um"], cells["y_um"]])
        current["mass_pg"] = cells["dry_mass_pg"].clip(min=1e-6)
        current["touches_border"], current["time_h"] = cells["touches_border"], time_h
        if len(current):
            diameter_um = 2 * math.sqrt(np.median(cells["area_um2"]) / math.pi)
            self._max_step_um = options.max_step_um or settings.max_step_diameters * diameter_um
        if options.correct_drift:
            drift_um = self._estimate_drift(field, current)
            self.drift_xy_um = self.drift_xy_um + drift_um
            for detections in (self._active, self._lost):
                detections["xy_um"] += drift_um
        speeds = self._assign_tracks(current)
        ids = {name: current[name].copy() for name in ("track_id", "parent_id")}
        return ids | {"speed_um_per_h": speeds}

    def _assign_tracks(self, current: Detections) -> NDArray[np.float64]:
        previous, lost, speeds = self._active, self._lost, np.full(len(current), np.nan)
        sources, targets, _ = self._link_cells(previous, current)
        is_kept, has_ended = np.ones(len(sources), bool), np.zeros(len(previous), bool)
        for link, _ in self._find_splits(current, previous, targets, sources):
            is_kept[link], current["is_merged"][targets[link]] = False, True
        for link, sibling in self._find_splits(previous, current, sources, targets):
            is_kept[link], has_ended[sources[link]] = False, True
            if not (parent := previous[sources[link]])["is_merged"]:
                current["parent_id"][[targets[link], sibling]] = parent["track_id"]

        def extend_tracks(earlier: Detections, indices: Indices) -> None:
            for name in ("track_id", "parent_id", "is_merged"):
                current[name][indices] = earlier[name]
            step_um = np.linalg.norm(current["xy_um"][indices] - earlier["xy_um"], axis=1)
            speeds[indices] = step_um / (current["time_h"][indices] - earlier["time_h"])

        extend_tracks(previous[sources[is_kept]], targets[is_kept])
        has_ended[sources[is_kept]] = True
        is_assigned = (current["track_id"] > 0) | (current["parent_id"] > 0) | current["is_merged"]
        unassigned = np.flatnonzero(~is_assigned)
        found, targets, _ = self._link_cells(lost, current[unassigned])
        extend_tracks(lost[found], unassigned[targets])

        new = np.flatnonzero(current["track_id"] == 0)
        current["track_id"][new] = self._track_count + 1 + np.arange(len(new))
        self._track_count += len(new)
        lost = np.concatenate([np.delete(lost, found), previous[~has_ended]])
        lost["gap"] += 1
        self._active, self._lost = current, lost[lost["gap"] <= self._settings.max_gap]
        return speeds

    def _find_pairs(self, first: Detections, second: Detections) -> tuple[Indices, Indices, Any]:
        """The pairs within the maximum step, and their distances as fractions of it."""
        trees = KDTree(first["xy_um"]), KDTree(second["xy_um"])
        pairs = trees[0].sparse_distance_matrix(trees[1], self._max_step_um, output_type="ndarray")
        return pairs["i"], pairs["j"], pairs["v"] / self._max_step_um

    def _link_cells(self, first: Detections, second: Detections) -> tuple[Indices, Indices, float]:
        """The one-to-one links of least total cost, and that cost."""
        rows, columns, steps = self._find_pairs(first, second)
        log_ratios = np.log(second["mass_pg"][columns] / first["mass_pg"][rows])
        costs = steps**2 + self._settings.mass_weight * np.minimum(log_ratios**2, 1)
        # Each row has a column of its own for no link. A stored 0 would count as no edge.
        links = sparse.coo_array((1 + costs, (rows, columns)), shape=(len(first), len(second)))
        matrix = sparse.hstack([links, (1 + UNLINKED_COST) * sparse.eye_array(len(first))], "csr")
        rows, columns = min_weight_full_bipartite_matching(matrix)
        is_link = columns < len(second)
        return rows[is_link], columns[is_link], float(matrix[rows, columns].sum())

    def _find_splits(
        self, wholes: Detections, parts: Detections, linked_wholes: Indices, linked_parts: Indices
    ) -> Iterator[tuple[int, int]]:
        """Each (link, unlinked part) whose two parts together have the mass of the link's whole."""
        settings, unlinked = self._settings, np.setdiff1d(np.arange(len(parts)), linked_parts)
        links, others, steps = self._find_pairs(wholes[linked_wholes], parts[unlinked])
        whole_pg, others = wholes["mass_pg"][linked_wholes[links]], unlinked[others]
        masses_pg = parts["mass_pg"][np.array([linked_parts[links], others])]
        errors = np.abs(np.log(masses_pg.sum(axis=0) / whole_pg))
        max_errors = np.abs(np.log(masses_pg[0] / whole_pg)).clip(max=settings.division_tolerance)
        is_even = masses_pg.min(axis=0) > settings.min_daughter_fraction * masses_pg.sum(axis=0)
        used_links, used_parts = set(), set()
        for index in np.argsort(errors + steps):
            link, part = links[index], others[index]
            is_free = link not in used_links and part not in used_parts
            if is_free and is_even[index] and errors[index] < max_errors[index]:
                used_links.add(link)
                used_parts.add(part)
                yield link, part

    def _estimate_drift(self, field: MeasuredField, current: Detections) -> NDArray[np.float64]:
        """The cells' common (x, y) step, unless their own motion could explain it."""
        settings, image, pixel_um = self._settings, field.phase, field.pixel_um
        while max(image.shape) > settings.drift_image_px and min(image.shape) > 1:
            image, pixel_um = halve_image(image), 2 * pixel_um
        earlier, self._thumbnail, previous = self._thumbnail, image, self._active
        if earlier is None or min(len(previous), len(current)) < settings.min_drift_cells:
            return np.zeros(2)
        # Correlation finds a jump of the stage that is longer than the maximum step.
        correlation = signal.correlate(image - image.mean(), earlier - earlier.mean(), method="fft")
        peak = np.array(np.unravel_index(correlation.argmax(), correlation.shape))
        shifted = previous.copy()
        shifted["xy_um"] += (peak + 1 - image.shape)[::-1] * pixel_um
        candidates = (self._link_cells(cells, current) for cells in (previous, shifted))
        sources, targets, _ = min(candidates, key=lambda links: links[2])
        before, after = previous[sources], current[targets]
        is_whole = ~(before["touches_border"] | after["touches_border"])
        steps_um = (after["xy_um"] - before["xy_um"])[is_whole]
        if len(steps_um) < settings.min_drift_cells:
            return np.zeros(2)
        error_um = math.sqrt(steps_um.var(axis=0, ddof=1).mean() / len(steps_um))
        drift_um = np.median(steps_um, axis=0)
        is_significant = np.linalg.norm(drift_um) > settings.drift_significance * error_um
        return np.asarray(drift_um * is_significant)
