"""The resolution, overlap and sampling of a rig, and whether they permit a reconstruction."""

import cmath
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fpmscope.errors import RigError
from fpmscope.rig.base import Colour
from fpmscope.rig.model import Rig
from fpmscope.rig.sampling import require_min_pixel_size
from fpmscope.rig.validation import validate_arguments

MIN_OVERLAP = 0.1  # below this, neighbouring spectra do not constrain the phase
RECOMMENDED_OVERLAP = 0.35
MAX_LEDS_COMPARED = 49  # the innermost, which lie furthest apart in angle

LedPositions = Iterable[Iterable[float]]  # importing NumPy would slow `fpmscope info` by a quarter


@dataclass(frozen=True)
class DesignMetrics:
    """Metrics for one colour. Resolutions are full periods, on the sample."""

    colour: Colour
    wavelength_um: float
    pixel_um: float
    leds: int
    bright_field_leds: int
    illumination_na: float  # reached in every direction
    synthetic_na: float
    raw_resolution_um: float  # of one frame under the axial LED
    resolution_um: float
    overlap: float  # the fraction of the pupil's area that neighbouring LEDs have in common
    sampling: float  # 1: a frame's intensity is just sampled; 0.5: only the pupil itself is
    problems: tuple[str, ...]  # why the rig cannot work; empty if it can
    cautions: tuple[str, ...]  # what reduces the quality


@validate_arguments
def design(
    rig: Rig, colour: Colour | None = None, led_xyz_mm: LedPositions | None = None
) -> DesignMetrics:
    """Metrics for `led_xyz_mm`, or else for the plan's window; by default in the plan's colour."""
    board, plan, wavelengths = rig.board, rig.plan, rig.board.wavelength_um
    colour = colour or next(name for name in (*plan.colours, *wavelengths) if name in wavelengths)
    if colour not in wavelengths:
        raise RigError(f"The board has no {colour} LEDs. Add {colour} to board.wavelength_um.")
    if led_xyz_mm is None:
        led_xyz_mm = [board.get_position_mm(led, colour) for led in plan.select_leds(board)]
    sines = sorted((complex(x, y) / math.hypot(x, y, z) for x, y, z in led_xyz_mm), key=abs)
    wavelength_um, na = wavelengths[colour], rig.objective.na

    illumination_na = compute_isotropic_na(sines)
    bright_count = sum(abs(sine) < na for sine in sines)
    step = min(_measure_neighbour_distance(sines) / (2 * na), 1.0)  # in pupil diameters
    overlap = 2 / math.pi * (math.acos(step) - step * math.sqrt(1 - step**2))
    sampling = wavelength_um / (4 * na * rig.pixel_um)

    problems: list[str] = []
    cautions: list[str] = []
    if bright_count == 0:
        problems.append(
            "No LED is within the objective's NA, so there is no bright-field frame. "
            "Centre the board under the objective, or correct board.shift_mm."
        )
    if overlap < RECOMMENDED_OVERLAP:
        (problems if overlap < MIN_OVERLAP else cautions).append(
            f"The spectra of neighbouring LEDs overlap by {overlap:.0%}, and a reliable phase "
            f"needs {RECOMMENDED_OVERLAP:.0%}. Increase board.height_mm, or use a board of finer "
            "pitch or an objective of higher NA."
            if len(sines) > 1
            else "One LED cannot give a phase. Use a window of at least 3 LEDs a side."
        )
    if sampling < 0.5:
        (problems if sampling < 0.2 else cautions).append(
            f"A camera pixel covers {rig.pixel_um:.3g} µm of the sample, and this objective needs "
            f"at most {wavelength_um / (2 * na):.3g} µm in {colour}. Use more magnification or a "
            "camera with smaller pixels, or correct objective.magnification and camera.pixel_um."
        )
    if bright_count == len(sines) > 1 and plan.illumination != "dpc":
        cautions.append(
            "Every LED is in bright field, so the resolution can at most double. "
            "Use a wider window, or move the board nearer to the sample."
        )
    return DesignMetrics(
        colour=colour,
        wavelength_um=wavelength_um,
        pixel_um=rig.pixel_um,
        leds=len(sines),
        bright_field_leds=bright_count,
        illumination_na=illumination_na,
        synthetic_na=na + illumination_na,
        raw_resolution_um=wavelength_um / na,
        resolution_um=wavelength_um / (na + illumination_na),
        overlap=overlap,
        sampling=sampling,
        problems=tuple(problems),
        cautions=tuple(cautions),
    )


def require_feasible_design(
    rig: Rig, colour: Colour | None = None, led_xyz_mm: LedPositions | None = None
) -> DesignMetrics:
    """The design, or a RigError that says why the rig cannot work."""
    metrics = design(rig, colour, led_xyz_mm)
    require_min_pixel_size(rig, metrics.wavelength_um)
    if metrics.problems:
        raise RigError(" ".join(["This rig cannot work.", *metrics.problems]), metrics=metrics)
    return metrics


def compute_isotropic_na(sines: Sequence[complex]) -> float:
    """The illumination NA that LEDs of these complex sines reach in all directions."""
    directions = (cmath.rect(1, math.tau * step / 16) for step in range(16))
    return max(0.0, min(max((sine * direction).real for sine in sines) for direction in directions))


def _measure_neighbour_distance(sines: list[complex]) -> float:
    """The median distance from an inner LED to its nearest neighbour, excluding duplicates."""
    inner = sines[:MAX_LEDS_COMPARED]
    return statistics.median(
        min((abs(sine - other) for other in inner if other != sine), default=math.inf)
        for sine in inner[:9]
    )
