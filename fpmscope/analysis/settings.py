"""The tunable values of cell analysis."""

import math
from dataclasses import dataclass

from fpmscope.errors import ArgumentError

REFRACTION_INCREMENT_RANGE = (0.05, 0.5)  # refuses a value in other units, such as 0.0018 dl/g


@dataclass(frozen=True)
class SegmentationSettings:
    min_diameter_um: float = 3.0  # by default, and not for given labels
    smoothing_um: float = 0.6
    # The reconstruction's low-frequency errors have slopes of about 0.01 rad/µm.
    min_edge_rad_per_um: float = 0.03
    # Each pass: a flat region's maximum offset from the last estimate in rad, the area in µm² above
    # which it is background anyway, and the smoothing of the new estimate in µm.
    background_passes: tuple[tuple[float, float, float], ...] = ((0.15, 8000, 12), (0.06, 8000, 2))
    envelope_block_um: float = 64.0  # wider than a cell
    min_threshold_rad: float = 0.06
    noise_factor: float = 4.0
    # Of the maximum within `smoothing_um`: the outline, and the core whose necks separate cells.
    edge_fractions: tuple[float, float] = (0.2, 0.35)
    min_peak_ratio: float = 3.0  # a cell's maximum over the threshold
    max_saddle_ratio: float = 0.95  # two peaks are two cells if the saddle between them is lower
    mass_margin_um: float = 1.4  # holds the part of a cell's edge that is below the threshold
    max_confluence: float = 0.9  # above it, too little background is left to measure against
    max_unbinned_px: int = 4_000_000


@dataclass(frozen=True)
class TrackingSettings:
    max_step_diameters: float = 1.5
    max_gap: int = 2  # time points for which a cell may be missing
    mass_weight: float = 0.5  # of the squared log mass ratio, against the squared relative step
    division_tolerance: float = 0.25  # log ratio of the daughters' total mass to the parent's
    min_daughter_fraction: float = 0.25
    min_drift_cells: int = 5
    drift_significance: float = 3.5  # standard errors
    drift_image_px: int = 512


@dataclass(frozen=True)
class AnalysisSettings:
    """The user's options. None selects the automatic value."""

    threshold_rad: float | None = None
    min_diameter_um: float | None = None  # of the circle with the cell's area
    max_diameter_um: float | None = None
    refraction_increment: float = 0.18  # µm³/pg
    interval_s: float | None = None
    max_step_um: float | None = None
    correct_drift: bool = True
    segmentation: SegmentationSettings = SegmentationSettings()
    tracking: TrackingSettings = TrackingSettings()

    def __post_init__(self) -> None:
        for name, value, low in (
            ("threshold_rad", self.threshold_rad, 0),
            ("min_diameter_um", self.min_diameter_um or None, 0),
            ("max_diameter_um", self.max_diameter_um, self.min_diameter_um or 0),
            ("interval_s", self.interval_s, 0),
            ("max_step_um", self.max_step_um, 0),
        ):
            if value is not None and not low < value < math.inf:
                message = f"{name} = {value} must be finite and greater than {low:g}."
                raise ArgumentError(message, parameter=name)
        low, high = REFRACTION_INCREMENT_RANGE
        if not low <= (value := self.refraction_increment) <= high:
            message = f"refraction_increment = {value} must be from {low} to {high} µm³/pg (ml/g)."
            raise ArgumentError(message, parameter="refraction_increment")
