"""Tunable values of all-in-focus imaging. Distances are in depths of field, wavelength / NA²."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FocusSettings:
    max_distance: float = 1.5  # from the plane that self-calibration finds
    coarse_step: float = 0.3
    fine_step: float = 0.1  # half of it is a wavefront error of 0.05 rad RMS
    max_error_frames: int = 80  # evenly chosen; more would not improve the depth
    window_sigma: float = 0.6  # in wavelength / NA: the residuals are averaged over this Gaussian
    min_confidence: float = 0.05  # of the tile's 90th percentile; below it, depth is interpolated
    min_plane_fraction: float = 0.004  # of the tile's detail, for a plane to be solved
    phase_sigma: float = 2.0  # in wavelength / NA: coarser phase is taken from the main plane
    max_iterations: int = 3  # no plane explains the whole tile, so its fit never converges


DEFAULT_FOCUS = FocusSettings()
