"""The exposure search, and the policies that fill the camera's range without saturating it.

Each colour has its own bright-field exposure. All other exposures are levels of one geometric
series that the colours share, because each distinct exposure costs a dark frame.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpmscope.acquisition.frame_specs import PatternRow
from fpmscope.devices.camera import Camera, Frame
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig import Colour, Led, Rig

_ROWS_PER_BLOCK = 32


@dataclass(frozen=True)
class ExposureSettings:
    """A fill is a fraction of the range from the black level to the white level."""

    target_fill: float = 0.6  # of the peak; oblique bright field needs the headroom
    ring_fill: float = 0.8  # maximum for a ring's innermost LED, which is usually its brightest
    underexposed_fill: float = 0.08
    saturated_fill: float = 0.98  # sensors become nonlinear before they clip
    min_signal_fill: float = 0.02  # above a dark frame
    bracket_fill: float = 0.9  # a longer bracket contributes only the pixels below this
    defect_fill: float = 0.2  # in a dark frame
    max_defect_fraction: float = 0.002  # of the pixels; more indicates stray light
    hot_pixel_contrast: float = 1.5  # over both neighbours; the objective cannot produce it
    level_ratio: float = 3.0
    initial_ms: float = 5.0
    max_trials: int = 10  # for bright field
    metered_patterns: int = 3  # the innermost LED may be dead
    min_pair_fraction: float = 0.75  # of the sum of two LEDs' signals, when both are on


DEFAULT_SETTINGS = ExposureSettings()


class Trial(NamedTuple):
    frame: Frame
    exposure_ms: float  # as requested; `frame` has the actual exposure
    fill: float
    saturated: bool


ExposurePolicy = Callable[[Sequence[Trial]], float | None]
"""Given the trials so far, returns the next exposure in ms, or None to accept the last trial."""


def find_exposure(
    measure: Callable[[float], Trial], policy: ExposurePolicy, initial_ms: float, camera: Camera
) -> Trial:
    """Call `measure` with each exposure that `policy` requests, and return the accepted trial."""
    trials, limits = [], camera.limits.exposure_ms
    exposure_ms: float | None = initial_ms
    while exposure_ms is not None:
        trials.append(measure(exposure_ms))
        if trials[-1].saturated and (limits is None or exposure_ms <= limits.low):
            raise DeviceError(
                "The image saturates even at the camera's shortest exposure. Lower `gain_db`, "
                "block ambient light, or put a neutral-density filter above the LEDs.",
                ErrorCode.SATURATED,
            )
        exposure_ms = policy(trials)
    return trials[-1]


def find_peak_counts(
    pixels: NDArray[Any], black: float, settings: ExposureSettings = DEFAULT_SETTINGS
) -> float:
    """The maximum without hot pixels. For speed, only the brightest rows are searched."""
    row_peaks = pixels.max(axis=1)
    row_order = np.argsort(row_peaks)[::-1]
    peak = -math.inf
    for start in range(0, len(pixels), _ROWS_PER_BLOCK):
        if row_peaks[row_order[start]] <= peak:
            break
        rows = pixels[row_order[start : start + _ROWS_PER_BLOCK]] - np.float32(black)
        mirrored = np.pad(rows, ((0, 0), (1, 1)), "reflect")
        neighbour_max = np.maximum(mirrored[:, :-2], mirrored[:, 2:])
        is_hot = rows > settings.hot_pixel_contrast * neighbour_max
        peak = max(peak, black + float(np.where(is_hot, neighbour_max, rows).max()))
    return peak


def measure_fill(frame: Frame, black: float, settings: ExposureSettings) -> float:
    return (find_peak_counts(frame.pixels, black, settings) - black) / (frame.white_level - black)


def compute_next_exposure_ms(frame: Frame, black: float = 0.0) -> float:
    """One step towards the target fill, for a stream of frames under constant illumination."""
    fill = measure_fill(frame, black, DEFAULT_SETTINGS)
    return (frame.exposure_ms or 0.0) * _compute_exposure_factor(fill, DEFAULT_SETTINGS)


def choose_bright_field_exposure(
    max_ms: float, settings: ExposureSettings, trials: Sequence[Trial]
) -> float | None:
    """The policy that converges to within 10% of the target fill."""
    _, exposure_ms, fill, _ = trials[-1]
    next_ms = min(float(f"{exposure_ms * _compute_exposure_factor(fill, settings):.2g}"), max_ms)
    converged = next_ms == exposure_ms or abs(fill / settings.target_fill - 1) < 0.1
    return None if converged or len(trials) == settings.max_trials else next_ms


def _compute_exposure_factor(fill: float, settings: ExposureSettings) -> float:
    return 1 / 4 if fill >= settings.saturated_fill else settings.target_fill / max(fill, 0.02)


def get_exposure_table(rig: Rig, colour: Colour) -> list[tuple[float, float]]:
    """Each ring's maximum illumination NA and exposure, from the plan or else the calibration."""
    plan = rig.plan
    if plan.exposure_ms is not None:
        # An LED near the aperture's edge is bright field for one side of the frame.
        size = plan.roi or rig.camera
        half_diagonal_mm = math.hypot(size.width_px, size.height_px) / 2 * rig.pixel_um / 1e3
        edge_na = 1.3 * rig.objective.na + half_diagonal_mm / rig.board.height_mm
        return [(edge_na, plan.exposure_ms), (1.0, plan.exposure_ms * plan.darkfield_factor)]
    if rig.calibration and colour in rig.calibration.colours:
        gain = 10 ** (plan.gain_db / 20)
        return [(na, ms / gain) for na, ms in sorted(rig.calibration.colours[colour].exposure_ms)]
    return []


def find_ring_index(table: list[tuple[float, float]], na: float) -> int:
    return min(bisect_left(table, (na - 1e-6,)), len(table) - 1)


Ring = int | tuple[Led, ...]
"""The index of a ring of single LEDs, or a pattern of several, which has its own exposure."""


class RingExposures:
    """One colour's exposure for each ring of LEDs, updated as the capture proceeds outward."""

    def __init__(
        self, rig: Rig, colour: Colour, bright_field_ms: float, settings: ExposureSettings
    ) -> None:
        self._plan, self._settings = rig.plan, settings
        self._table = get_exposure_table(rig, colour)
        self._rings: dict[Ring, float] = {n: ms for n, (_, ms) in enumerate(self._table)}
        self._rings[-1] = self._previous_ms = bright_field_ms
        self._mismatch_counts = Counter[Ring]()

    def get_ring(self, row: PatternRow) -> Ring:
        if len(row.leds) > 1 and self._plan.exposure_ms is None:
            return row.leds
        return find_ring_index(self._table, row.na) if self._table else row.radius_pitches

    def get_initial_ms(self, ring: Ring) -> float:
        if not isinstance(ring, int):
            return self._rings.get(ring, self._previous_ms)
        return self._rings[max(n for n in self._rings if isinstance(n, int) and n <= ring)]

    def choose_exposure(self, ring: Ring, trials: Sequence[Trial]) -> float | None:
        """The policy that retakes a saturated frame, or an underexposed one, at another level."""
        (_, exposure_ms, fill, saturated), settings = trials[-1], self._settings
        if saturated:
            return self._round_down_to_level(0.8 * exposure_ms)
        if self._plan.exposure_ms is not None or any(trial.saturated for trial in trials):
            return None
        if ring in self._rings and fill >= settings.underexposed_fill:
            return None
        next_ms = self._round_down_to_level(exposure_ms * settings.ring_fill / max(fill, 1e-3))
        return next_ms if next_ms > 1.5 * exposure_ms else None

    def record_exposure(self, ring: Ring, exposure_ms: float) -> None:
        """A ring keeps its first frame's exposure, and replaces it on every second mismatch."""
        self._previous_ms = exposure_ms
        if self._rings.setdefault(ring, exposure_ms) != exposure_ms:
            self._mismatch_counts[ring] += 1
            if self._mismatch_counts[ring] % 2 == 0:
                self._rings[ring] = exposure_ms

    def _round_down_to_level(self, exposure_ms: float) -> float:
        max_ms, ratio = self._plan.longest_exposure_ms, self._settings.level_ratio
        return max_ms / ratio ** max(0, math.ceil(math.log(max_ms / exposure_ms, ratio)))
