"""Self-calibration's tunable values, by stage."""

from dataclasses import dataclass

from fpmscope.reconstruction.settings import DEFAULT_SOLVER, SolverSettings

PROBE_MARGIN_PX = 16


@dataclass(frozen=True)
class SelectionSettings:
    # The fastest FFTs: the pupil box of a downsampled frame, and the domain of any other.
    box_samples: int = 64
    domain_range_px: tuple[int, int] = (128, 352)
    box_radii: float = 1.08  # leaves the pupil room to grow and shift
    cell_sides: float = 1.7  # each cell of the field, of this many probe sides, gets one probe
    max_cells: int = 3  # along each axis


@dataclass(frozen=True)
class LevelSettings:
    bright_fraction: float = 0.4  # of the brightest frame
    dead_fraction: float = 0.08  # of the neighbouring LEDs' frames


@dataclass(frozen=True)
class CoarseSettings:
    max_frames: int = 24
    frequency_count: int = 900
    band_radii: tuple[float, float] = (0.1, 1.9)
    defocus_range_rad: float = 4.6  # 270 um at NA 0.1
    defocus_step_rad: float = 0.15
    edge_widths: tuple[float, ...] = (0.2, 0.06)
    evaluations: int = 12
    damping: float = 0.3
    model_bias: float = 0.03  # the weak-object model's relative error in height and NA


@dataclass(frozen=True)
class JointFitSettings:
    max_evaluations: int = 30
    check_interval: int = 6
    # The fit has converged when LEDs and Zernike weights change less in one interval.
    tolerance_radii: float = 4e-4
    tolerance_rad: float = 4e-3
    min_gain: float = 0.0  # or when the loss falls by less than this fraction
    converge_shift: bool = True  # the board's shift drifts with the sample's phase slope
    history_size: int = 12
    independent_pixels: int = 1000
    coupling: float = 0.3  # scales the Hessian: the sample absorbs part of any parameter change
    ring_leds: int = 12
    edge_width_range: tuple[float, float] = (0.005, 0.12)


@dataclass(frozen=True)
class ProbeSettings:
    margin_px: int = PROBE_MARGIN_PX
    slack_radii: float = 0.04
    first_led_count: int = 56
    further_led_count: int = 36
    outer_led_count: int | None = None
    max_rounds: int = 3
    max_round_loss_ratio: float = 0.85  # for another round to follow
    min_single_led_gain: float = 0.15  # of the loss, for the LEDs to be positioned individually
    steps: tuple[float, ...] = (1.0, 1.0, 0.5)
    max_loss_ratio: float = 0.97  # for a candidate to replace the current estimate
    # Camera blur and the LEDs' size make dark field appear overexposed by up to this factor.
    min_exposure_error: float = 2.0


@dataclass(frozen=True)
class SearchSettings:
    """Limits on a probe's residual, and the searches that run beyond them."""

    converging_residual: float = 0.03  # below it, the joint fit needs no better start
    scale_search_residual: float = 0.1
    scale_step: float = 0.04  # of the logarithm of the illumination angles
    max_scale_steps: int = 6
    # An effective NA is often below the stated one, and seldom above it.
    na_range: tuple[float, float] = (0.75, 1.1)  # relative to the nominal NA
    trusted_residual: float = 0.05  # below it, an NA outside that range is accepted
    layout_search_residual: float = 0.01
    max_coarse_ratio: float = 1.1  # of the bright-field residuals, for a layout to get a trial
    max_layouts: int = 2  # that get a full fit
    layout_residual_ratio: float = 0.6  # for a layout to replace the stated one
    calibrated_residual: float = 0.02  # assumed for the fit that a rig file holds
    warm_residual_ratio: float = 2.0  # over the earlier fit's, for a warm start to be discarded


@dataclass(frozen=True)
class FindingSettings:
    max_residual: float = 0.15  # beyond it, the fitted geometry is not reported as a correction
    scale_tolerance: float = 0.05  # of the logarithms of the NA and of the illumination angles
    shift_tolerance: float = 0.02  # of the sines
    rotation_tolerance_deg: float = 3.0
    curvature_tolerance: float = 0.5  # relative to the nominal curvature


@dataclass(frozen=True)
class FieldSettings:
    map_uncertainty: float = 0.1  # of a probe's value, relative to its variation over the field
    sample_tilt_waves: float = 0.15  # across a probe; indistinguishable from a board shift
    max_curvature_uncertainty_per_mm: float = 0.004
    min_curvature_sigmas: float = 3.0
    max_displacement: float = 0.15  # of a probe's side


@dataclass(frozen=True)
class SelfcalSettings:
    selection: SelectionSettings = SelectionSettings()
    levels: LevelSettings = LevelSettings()
    coarse: CoarseSettings = CoarseSettings()
    probe: ProbeSettings = ProbeSettings()
    search: SearchSettings = SearchSettings()
    findings: FindingSettings = FindingSettings()
    main_fit: JointFitSettings = JointFitSettings()
    short_fit: JointFitSettings = JointFitSettings(max_evaluations=12)
    outer_fit: JointFitSettings = JointFitSettings(max_evaluations=12)
    field: FieldSettings = FieldSettings()
    solver: SolverSettings = DEFAULT_SOLVER


DEFAULT_SELFCAL = SelfcalSettings()
RECONSTRUCTION_SELFCAL = SelfcalSettings(
    main_fit=JointFitSettings(
        tolerance_radii=8e-4, tolerance_rad=8e-3, converge_shift=False, min_gain=0.03
    ),
    outer_fit=JointFitSettings(max_evaluations=12, min_gain=0.03),
)
"""Looser than a rig calibration: the image converges well before the pose does."""
