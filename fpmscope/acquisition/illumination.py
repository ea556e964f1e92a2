"""Derive the LED patterns of a plan's illumination from the rig's geometry.

Multiplexing follows Tian et al., Biomed. Opt. Express 5, 2376 (2014) and Optica 2, 904 (2015).
An LED's position is a complex number in pupil radii, so bright field is the unit disc.
"""

import cmath
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from fpmscope.errors import ErrorCode, RigError
from fpmscope.region import Region
from fpmscope.rig import Led, Rig
from fpmscope.rig.design import compute_isotropic_na

Pattern = tuple[Led, ...]
"""The LEDs that light one frame, the innermost first."""

Positions = Mapping[Led, complex]


@dataclass(frozen=True)
class MultiplexSettings:
    """With any geometry, the presets need at most 52 and 36 frames for 225 LEDs."""

    max_single_count: int = 25  # self-calibration and low-frequency phase need single-LED frames
    min_single_count: int = 21
    leds_per_frame: float = 7.5  # of the other LEDs, including skipped ones
    frames_per_annulus: int = 6
    # In pupil radii, around the aperture's edge: bright or dark, by the position in the frame.
    edge_margin: float = 0.15
    skips_leds: bool = False  # every second dark-field LED, and the window's corners
    corner_ratio: float = 1.06  # of the radius that the LEDs reach in all directions
    max_skipped_step: float = 1.2  # in pupil radii, between the remaining LEDs: 28% overlap


PRESETS = {
    "multiplexed": MultiplexSettings(),
    "sparse": MultiplexSettings(max_single_count=21, leds_per_frame=14, skips_leds=True),
}


def plan_patterns(rig: Rig, roi: Region | None = None) -> list[Pattern]:
    """One pattern per frame, from the centre outward, so that an incomplete capture is usable."""
    positions, illumination = compute_led_positions(rig, roi), rig.plan.illumination
    if illumination == "sequential":
        return [(led,) for led in positions]
    max_led_count = _get_max_led_count(rig)
    if illumination == "dpc":
        # The outermost LEDs carry the lowest frequencies, so the current limit removes inner ones.
        return [half[-max_led_count:] for half in split_half_discs(positions, min_led_count=2)]
    return plan_multiplexed_patterns(positions, PRESETS[illumination], max_led_count)


def compute_offset_mm(rig: Rig, roi: Region | None = None) -> complex:
    """x + iy on the sample, from the optical axis to the centre of `roi` or else of the plan's."""
    shape = rig.camera.height_px, rig.camera.width_px
    roi = roi or (rig.plan.roi.resolve_region(shape) if rig.plan.roi else Region(0, 0, *shape))
    x_px, y_px = roi.left + (roi.width - shape[1]) / 2, roi.top + (roi.height - shape[0]) / 2
    return complex(x_px, y_px) * rig.pixel_um / 1e3


def compute_led_positions(rig: Rig, roi: Region | None = None) -> Positions:
    """The plan's working LEDs, from the centre outward. All colours use the green positions."""
    positions, offset_mm = {}, compute_offset_mm(rig, roi)
    for led in rig.plan.select_leds(rig.board):
        x, y, z = rig.board.get_position_mm(led, "green")
        lateral_mm = complex(x, y) - offset_mm
        positions[led] = lateral_mm / math.hypot(abs(lateral_mm), z) / rig.objective.na
    polar = {led: (round(abs(value), 8), cmath.phase(value)) for led, value in positions.items()}
    return {led: positions[led] for led in sorted(polar, key=polar.__getitem__)}


def split_half_discs(positions: Positions, min_led_count: int = 1) -> list[Pattern]:
    """Bright field's halves at -y, +y, -x and +x, without the LEDs on the dividing line."""
    bright = {led: position for led, position in positions.items() if abs(position) < 1}
    halves = [
        tuple(led for led, position in bright.items() if (position / direction).real > 0.15)
        for direction in (-1j, 1j, -1, 1)
    ]
    if min(map(len, halves)) < min_led_count:
        raise RigError(
            f"DPC needs {min_led_count} or more bright-field LEDs on every side of the axis. "
            "Increase `window` or `height_mm`, centre the board, or choose another `illumination`.",
            ErrorCode.DEVICE_UNSUPPORTED,
            parameter="illumination",
        )
    return halves


def plan_multiplexed_patterns(
    positions: Positions, settings: MultiplexSettings, max_led_count: int
) -> list[Pattern]:
    """Single LEDs in and around bright field, then groups of LEDs of one annulus and one field."""
    singles = _select_single_leds(positions, settings)
    remaining = [led for led in positions if led not in singles]
    frame_count = math.ceil(len(remaining) / settings.leds_per_frame)
    fields: list[list[Led]] = [[], [], []]  # bright, at the aperture's edge, and dark
    for led in remaining:
        radius = abs(positions[led])
        fields[(radius >= 1) + (radius >= 1 + settings.edge_margin)].append(led)
    if settings.skips_leds:
        max_radius = settings.corner_ratio * compute_isotropic_na(list(positions.values()))
        dark = [led for led in fields[-1] if abs(positions[led]) <= max_radius]
        fields[-1] = _skip_alternate_leds(dark, positions, settings.max_skipped_step)
    led_count = sum(map(len, fields))
    patterns: list[Pattern] = [(led,) for led in singles]
    for leds in filter(None, fields):
        count = max(1, round(frame_count * len(leds) / led_count))
        frame_count, led_count = frame_count - count, led_count - len(leds)
        patterns += _group_leds(leds, positions, count, settings.frames_per_annulus, max_led_count)
    return patterns


def _get_max_led_count(rig: Rig) -> int:
    """In one frame, at full brightness: dimming would add PWM flicker."""
    link = rig.link
    if link.dialect == "templates" and link.templates and link.templates.led_replaces:
        code, cause = ErrorCode.DEVICE_UNSUPPORTED, "`led_replaces` is set under [link.templates]"
    elif (count := math.floor(link.current_limit_ma / link.channel_ma)) < 2:
        code, cause = ErrorCode.CURRENT_LIMIT, "`current_limit_ma` under [link] allows only one"
    else:
        return count
    message = f"illumination = {rig.plan.illumination!r} lights several LEDs at once, but {cause}."
    raise RigError(message, code, parameter="illumination", suggestion="sequential")


def _select_single_leds(positions: Positions, settings: MultiplexSettings) -> list[Led]:
    """The innermost LEDs or, if bright field has too many, an even spread over it."""
    leds = list(positions)
    bright = [led for led in leds if abs(positions[led]) < 1]
    if len(bright) <= settings.max_single_count:
        count = sum(abs(position) < 1 + settings.edge_margin for position in positions.values())
        return leds[: min(max(count, settings.min_single_count), settings.max_single_count)]
    distances, selected = dict.fromkeys(bright, math.inf), set[Led]()
    for _ in range(settings.max_single_count):
        selected.add(farthest := max(distances, key=distances.__getitem__))
        for led in bright:
            distances[led] = min(distances[led], abs(positions[led] - positions[farthest]))
    return [led for led in bright if led in selected]


def _skip_alternate_leds(leds: list[Led], positions: Positions, max_step: float) -> list[Led]:
    """A checkerboard, unless its windows would overlap too little.

    A board that is no grid numbers its LEDs along rings, so the same rule thins each ring.
    """
    kept = [led for led in leds if sum(led) % 2 == sum(leds[0]) % 2]
    distances = (abs(positions[led] - positions[kept[0]]) for led in kept[1:])
    return kept if min(distances, default=math.inf) <= max_step else leds


def _group_leds(
    leds: Sequence[Led], positions: Positions, count: int, per_annulus: int, max_led_count: int
) -> list[Pattern]:
    """`count` patterns, or more if the current limit requires it.

    The LEDs of one annulus are about equally bright, so none is lost in another's shot noise.
    Even spacing keeps their windows apart.
    """
    annulus_count, patterns = math.ceil(count / per_annulus), []
    for first, last in pairwise(count * n // annulus_count for n in range(annulus_count + 1)):
        annulus = leds[len(leds) * first // count : len(leds) * last // count]
        by_angle = sorted(annulus, key=lambda led: cmath.phase(positions[led]))
        step = max(last - first, math.ceil(len(annulus) / max_led_count))
        groups = (set(by_angle[start::step]) for start in range(step))
        patterns += [tuple(led for led in annulus if led in group) for group in groups]
    return patterns
