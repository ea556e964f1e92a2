"""The tunable values of stitching."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StitchSettings:
    min_overlap_px: int = 12  # in result pixels; a narrower overlap is not measured
    search_fraction: float = 0.75  # of the overlap's short side: the largest relative stage error
    max_search_samples: int = 250_000  # a larger overlap is binned for the coarse search
    highpass_px: int = 9  # fields differ in their low spatial frequencies
    min_correlation: float = 0.3  # below this, an overlap is empty or does not match
    min_detail: float = 0.002  # RMS amplitude; fainter detail does not count as a match
    chance_sigmas: float = 8.0  # over the square root of the area, subtracted from a correlation
    distance_penalty: float = 0.1  # at the edge of the search; decides on periodic samples
    outlier_px: float = 1.0  # a shift that disagrees with the others by more loses weight
    stage_weight: float = 1e-6  # of a nominal shift, relative to a measured one
    overlap_cells: tuple[int, int] = (3, 8)  # across and along an overlap
    # Priors keep the overlaps' errors from accumulating across a large slide. These two are
    # relative to the weight of one cell of an overlap.
    offset_prior: float = 1e-4
    gain_prior: float = 1e-3
    # The usual error of a field's own tilt and curvature, at its edge. The prior has heavy tails.
    tilt_rad: float = 0.1
    curvature_rad: float = 0.04
    correlated_cells: float = 24.0  # a phase error is smooth, so this many cells count as one
    clear_gain_range: float = 0.03  # fields this near the highest gain contain clear slide
    lanczos_radius_px: int = 4
    trust_samples: tuple[int, int] = (32, 256)  # per side of a field's and of a mosaic's trust map


DEFAULT_STITCHING = StitchSettings()
