"""The solver's tunable values, by stage. A gain is the fraction by which the loss falls."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TilingSettings:
    overlap_px: int = 48  # wide, because low-frequency phase is least accurate at a tile's edges
    # Unconstrained sample around a small and a large tile, because coherent light spreads far.
    margins_px: tuple[int, int] = (32, 24)
    large_tile_px: int = 300
    max_side_range_px: tuple[int, int] = (192, 560)
    max_samples: float = 45e6  # of all frames of a tile; selects the maximum side in that range


@dataclass(frozen=True)
class RawSettings:
    faint_frame_count: int = 6  # searched for hot pixels
    hot_in_noise: float = 6.0
    saturation_fraction: float = 0.998  # of the white level


@dataclass(frozen=True)
class DownsamplingSettings:
    radius_samples: float = 5.3
    noise_to_signal: float = 1e-3  # the filter's error is 0.2% of the contrast, more at the edges


@dataclass(frozen=True)
class IlluminationSettings:
    inner_radius: float = 1.3  # in pupil radii: these LEDs determine pupil and low-frequency phase
    min_inner_count: int = 21
    edge_distances: tuple[float, float] = (0.04, 0.13)  # pupil radii, for LED weights of 0 and 1
    max_group_size: int = 4
    group_lookahead: int = 24
    max_overlap: float = 1.5  # of a multiplexed frame's windows, times its step; 2 is unstable


@dataclass(frozen=True)
class PupilSettings:
    zernike_prior_rad: float = 0.1
    amplitude_prior: float = 0.02
    independent_pixels: int = 500  # weighs a frame against the priors: its errors are correlated
    max_amplitude_step: float = 0.2
    # The sample's step is not normalised, so it diverges if the pupil can grow without bound.
    max_amplitude: float = 2.0
    epry_damping: float = 1e-3


@dataclass(frozen=True)
class LowFrequencySettings:
    max_rounds: int = 6
    min_gain: float = 0.25
    target_residual: float = 0.002
    round_tolerance_rad: float = 0.35  # a round that adds more RMS phase has seldom converged
    # Strong phase converges slowly: L-BFGS continues while `stride` steps change it by this RMS.
    tolerance_rad: float = 0.1
    stride: int = 4
    min_evaluations: int = 12
    max_evaluations: int = 40
    history_size: int = 6
    # Total variation. Its weight scales with the loss, so that poor frames deform the phase less.
    prior_weight: float = 0.3
    # Per LED: on empty slide, only light from outside acts. More makes isolated cells lighter.
    empty_prior_weight: float = 1e-3
    # Phase differences between cells: the prior is strongest between these, and spares slopes.
    prior_range_rad: tuple[float, float] = (0.01, 0.1)
    empty_tilt_stiffness: float = 3e-3  # per LED and cycle²: empty slide does not show its slope


@dataclass(frozen=True)
class PhaseBasisSettings:
    # In pupil radii: a mode's scale grows as its frequency falls, within this range.
    frequency_range: tuple[float, float] = (0.02, 0.3)
    scale: float = 0.022
    blur_cells: float = 1.5
    empty_scatter: float = 1e-4  # fraction of all the light
    min_scatter: float = 0.1  # fraction of the tile's mean


@dataclass(frozen=True)
class ScheduleSettings:
    initial_damping: float = 0.05  # per frame; iterations fix a weak start sooner than a wrong one
    wirtinger_step_size: float = 2.0
    max_inner_iterations: int = 6
    # The predicted gain that a pupil step needs. Early on, low-frequency phase biases the step.
    inner_pupil_gain: float = 0.15
    pupil_gain: float = 0.01
    max_iterations: int = 16
    # The gain that justifies another iteration. An imperfect model improves slowly, for longer.
    min_gain: float = 0.6
    poor_fit_min_gain: float = 0.001
    # The LEDs of one frame separate slowly, and momentum more than halves the iterations for it.
    multiplexed_min_gain: float = 0.04
    multiplexed_momentum: float = 0.7
    # Decreasing steps average the noise over overlapping LEDs, and over the lattices.
    final_steps: tuple[float, ...] = (0.5, 0.3, 0.2)
    single_pass_steps: tuple[float, ...] = (1.0, 0.6, 0.35, 0.2)  # one for each lattice
    adaptive_min_gain: float = 0.01


@dataclass(frozen=True)
class ConsistencySettings:
    """The check of the network's output against the frames."""

    led_spacing: float = 0.75  # in pupil radii; such LEDs still cover every measured frequency
    # The increase in loss over the noise variance across which the network is faded out. Even the
    # true sample causes an increase, because the solver's estimate fits some of the noise.
    fade_range: tuple[float, float] = (0.8, 1.6)
    min_noise: float = 3e-4  # of the amplitude; no camera is better
    min_relative_noise: float = 3e-3  # of the frame's own amplitude
    model_error_fraction: float = 0.25  # of the solver's own loss, which counts as noise


@dataclass(frozen=True)
class ResidualSettings:
    noise_allowance: float = 1.3  # a model fitted to noisy frames misses new ones by a little more
    detail_in_noise: float = 2.0
    min_detail: float = 1e-3
    well_explained: float = 0.01  # a residual below which further fitting gains nothing


@dataclass(frozen=True)
class MosaicSettings:
    overlap_segments: int = 4
    tilt_prior_weight: float = 1.0  # of a tile's own tilt, relative to one segment
    unwrap_rows: int = 1024  # tall strips let the unwrapping route around a phase vortex


@dataclass(frozen=True)
class BackgroundSettings:
    max_side_points: int = 128
    significance: float = 3.0  # of a quadratic term over the higher orders, for it to be removed
    sample_rms_rad: tuple[float, float] = (0.02, 0.06)  # its own low orders: poor fit, good fit
    empty_tolerance_rad: tuple[float, float] = (0.12, 0.08)  # poor fit, good fit
    # The fractions of the image, and of its border, that must be empty slide to define its phase.
    min_empty_area: float = 0.08
    min_empty_border: float = 0.35
    min_higher_order_gain: float = 0.2  # in the border's empty fraction
    min_higher_order_area: float = 0.3


@dataclass(frozen=True)
class ValidationSettings:
    tile_count: int = 3  # that are cross-validated
    fold_count: int = 5  # one fold is held out
    max_dark_field_radius: float = 2.5  # of the held-out frames that are rated, in pupil radii
    steps: tuple[float, ...] = (1.0, 1.0, 0.5)
    ring_width_radii: float = 0.1
    min_correlation: float = 1 / 7  # the usual threshold of Fourier ring correlation
    depth_band_radii: tuple[float, float] = (0.4, 1.6)
    slope_range: tuple[float, float] = (0.125, 0.55)  # of the synthetic NA: sloped, and steep
    block_px: int = 16
    max_map_frames: int = 16


@dataclass(frozen=True)
class VerdictSettings:
    doubtful_residual: float = 0.15
    failed_residual: float = 0.35
    # Fractions that are reported, and that make the result doubtful.
    saturated_fractions: tuple[float, float] = (0.01, 0.3)
    noise_only_fractions: tuple[float, float] = (0.5, 0.95)
    doubtful_dark_field_residual: float = 0.3  # of held-out frames
    untrusted_fractions: tuple[float, float] = (0.0, 0.05)  # of the trust map
    max_depth_spread: float = 0.1  # in depths of field, wavelength / NA²
    max_steep_fraction: float = 0.08
    # A convex phase across the image may be one object, if the image is no wider than this.
    max_object_um: float = 500
    max_convex_rms_rad: float = 0.1


@dataclass(frozen=True)
class SolverSettings:
    """The field names are keys of a result's report."""

    name: str
    description: str
    passes: int | None = None  # over all frames; None iterates to convergence
    step: float = 1.0
    adaptive_step: bool = False  # halve the step after a pass with too small a gain
    wirtinger_step: bool = True
    pupil: Literal["fixed", "zernike", "free"] = "zernike"
    noise_aware: bool = True  # compare sqrt(intensity + floor), which discounts faint pixels
    self_calibration: bool = True
    slow_phase: bool = True  # recover the low-frequency phase
    network: bool = False

    floor_in_noise: float = 3.0
    aliased_floor_in_noise: float = 0.7  # on a coarse camera, some apparent noise is aliased detail
    tiling: TilingSettings = TilingSettings()
    raw: RawSettings = RawSettings()
    downsampling: DownsamplingSettings = DownsamplingSettings()
    illumination: IlluminationSettings = IlluminationSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    pupil_update: PupilSettings = PupilSettings()
    low_frequency: LowFrequencySettings = LowFrequencySettings()
    phase_basis: PhaseBasisSettings = PhaseBasisSettings()
    consistency: ConsistencySettings = ConsistencySettings()
    residuals: ResidualSettings = ResidualSettings()
    mosaic: MosaicSettings = MosaicSettings()
    background: BackgroundSettings = BackgroundSettings()
    validation: ValidationSettings = ValidationSettings()
    verdict: VerdictSettings = VerdictSettings()


DEFAULT_SOLVER = SolverSettings("inn-iwf", "Physics only: self-calibration and INN_IWF")
