"""The deviations of a simulated microscope from its rig file."""

import cmath
import math
from dataclasses import dataclass, field, replace
from itertools import permutations

import numpy as np

from fpmscope.rig import COLOURS, Board, Colour, Led, Rig
from fpmscope.rig.validation import validate_arguments

Bounds = tuple[float, float]

HOT_PIXEL_FRACTION = 2e-5
GREEN_UM = 0.532


@dataclass(frozen=True)
class Flaws:
    """The ground truth. `Flaws(rig)` is an ideal rig; vary it with `dataclasses.replace`."""

    rig: Rig  # the actual pose, wiring, dead LEDs, magnification and stage axes
    defocus_um: dict[Colour, float] = field(default_factory=dict)  # on the axis, at focus_um = 0
    field_curvature_um: float = 0.0  # further defocus 1 mm from the axis
    zernike_rad: tuple[tuple[float, float, float], ...] = ()
    """Noll terms from 4 up, in green: each one's weight on the axis, and slopes per mm in x, y."""
    led_brightness: dict[tuple[Led, Colour], float] = field(default_factory=dict)
    hot_pixels: dict[tuple[int, int], float] = field(default_factory=dict)  # (y, x): electrons/ms
    room_light: float = 0.0  # as a fraction of the axial LED's intensity
    room_light_contrast: float = 0.0  # 0 to 1, of a fixed pattern in the room light
    gamma: float = 1.0  # the camera stores the intensity to the power 1 / gamma
    bayer_response: tuple[float, float, float, float] = (1, 1, 1, 1)  # of each 2 x 2 cell, by rows
    flicker: float = 0.0  # relative RMS variation of the LED intensity between short exposures
    covered: bool = False  # no light reaches the camera
    slide_warp_um: float = 0.0  # the slide's tilt per mm, and a third of its waves' height


@validate_arguments
def careful_build(rig: Rig, seed: int = 0) -> Flaws:
    """A rig with nominal wiring and orientation, and small pose errors unless it is calibrated."""
    if rig.stage.axes is None:
        rig = _rotate_stage(rig, np.random.default_rng([seed, 4]), 0)
    flaws = _sample_component_errors(rig, seed, defocus_um=(12, 30))
    if rig.calibration:
        return flaws
    rng = np.random.default_rng([seed, 1])
    board = _perturb_pose(rig.board, rng, (0.6, 1.1), (1, 2), (0.015, 0.025))
    return replace(flaws, rig=rig.changed(board=board))


@validate_arguments
def fresh_build(rig: Rig, seed: int = 0) -> Flaws:
    """An unaligned rig: any orientation and wiring, dead LEDs, and large pose errors."""
    rng = np.random.default_rng([seed, 2])
    board = _perturb_pose(rig.board, rng, (0, 6), (0, 5), (0, 0.1))
    flags, values = ("swap_axes", "flip_x", "flip_y", "serpentine"), (rng.random(4) < 0.5).tolist()
    leds, order = rig.board.leds, "".join(list(permutations("rgb"))[rng.integers(6)])
    board = board.changed(
        **dict(zip(flags, values, strict=True)),
        colour_order=order if len(rig.board.wavelength_um) == len(COLOURS) else "rgb",
        dead_leds=sorted(leds[index] for index in rng.permutation(len(leds))[: rng.integers(4)]),
    )
    objective = rig.objective
    objective = objective.changed(magnification=objective.magnification * rng.uniform(0.9, 1.1))
    rig = _rotate_stage(rig, rng, int(rng.integers(4)), *rng.choice([-1, 1], 2).tolist())
    flaws = _sample_component_errors(rig, seed, defocus_um=(0, 96))
    return replace(flaws, rig=rig.changed(board=board, objective=objective))


def _rotate_stage(
    rig: Rig, rng: np.random.Generator, quadrant: int, y_sign: int = 1, z_sign: int = 1
) -> Rig:
    """Axes that are off by up to 0.3° and 0.3% from a multiple of 90°."""
    x = 1j**quadrant * complex(1 + rng.uniform(-0.003, 0.003), rng.uniform(-0.005, 0.005))
    y = 1j * y_sign * x
    axes = (x.real, y.real), (x.imag, y.imag)
    return rig.changed(stage=rig.stage.changed(axes=axes, focus_scale=z_sign))


def _sample_signed_value(rng: np.random.Generator, magnitude: Bounds) -> float:
    return float(rng.choice([-1, 1]) * rng.uniform(*magnitude))


def _perturb_pose(
    board: Board, rng: np.random.Generator, shift_mm: Bounds, angle_deg: Bounds, height: Bounds
) -> Board:
    """The bounds are of each error's magnitude; those of `height` are relative."""

    def perturb_point(start: tuple[float, float], distance: Bounds) -> tuple[float, float]:
        end = complex(*start) + cmath.rect(rng.uniform(*distance), rng.uniform(0, math.tau))
        return end.real, end.imag

    offsets = dict(board.colour_offset_mm)
    for colour in ("red", "blue"):  # these dies are beside the green one, in the same package
        offsets[colour] = perturb_point(offsets.get(colour, (0, 0)), (0.2, 0.5))
    return board.changed(
        shift_mm=perturb_point(board.shift_mm, shift_mm),
        rotation_deg=board.rotation_deg + _sample_signed_value(rng, angle_deg),
        height_mm=board.height_mm * (1 + _sample_signed_value(rng, height)),
        colour_offset_mm=offsets,
    )


def _sample_component_errors(rig: Rig, seed: int, defocus_um: Bounds) -> Flaws:
    """The errors of the objective, the LEDs and the sensor, which alignment cannot remove."""
    rng = np.random.default_rng([seed, 0])
    # The magnitudes are for the default rig, and scale with depth of field and field of view.
    reference_rig = Rig()
    depth_scale = (reference_rig.objective.na / rig.objective.na) ** 2
    field_scale = reference_rig.pixel_um / rig.pixel_um
    focus_um = _sample_signed_value(rng, defocus_um)
    chromatic_um = {"red": rng.uniform(4, 10), "green": 0.0, "blue": rng.uniform(-8, -3)}
    # Defocus (a tilted slide), astigmatism, coma, trefoil, spherical.
    on_axis = rng.normal(0, [0, 0.10, 0.10, 0.06, 0.06, 0.03, 0.03, 0.06])
    per_mm = field_scale * rng.normal(0, [0.06, 0.06, 0.06, 0.04, 0.04, 0, 0, 0], (2, 8))

    emitters = [(led, colour) for led in rig.board.leds for colour in COLOURS]
    brightness = rng.uniform(0.9, 1.1, len(emitters))
    sensor_shape = rig.camera.height_px, rig.camera.width_px
    hot_count = max(3, round(HOT_PIXEL_FRACTION * math.prod(sensor_shape)))
    hot_positions = map(tuple, rng.integers(sensor_shape, size=(hot_count, 2)).tolist())
    dark_currents = 10 ** rng.uniform(0, 2.5, hot_count)
    return Flaws(
        rig,
        defocus_um={colour: depth_scale * (focus_um + chromatic_um[colour]) for colour in COLOURS},
        field_curvature_um=depth_scale * rng.uniform(2, 5) * field_scale**2,
        slide_warp_um=depth_scale * field_scale * 3,
        zernike_rad=tuple(zip(on_axis.tolist(), *per_mm.tolist(), strict=True)),
        led_brightness=dict(zip(emitters, brightness.tolist(), strict=True)),
        hot_pixels=dict(zip(hot_positions, dark_currents.tolist(), strict=True)),
    )
