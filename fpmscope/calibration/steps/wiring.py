"""The board's chain order, colour order, orientation and dead LEDs."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fpmscope.calibration.charts import ImageChart, render_led_map
from fpmscope.calibration.context import (
    BRIGHT_FRACTION,
    SCAN_PX,
    CalibrationContext,
    SignalArray,
    require_bright_field_leds,
)
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.relabel import format_orientation, rotate_board_180
from fpmscope.calibration.step_result import (
    StepResult,
    get_colours,
    get_main_colour,
    update_calibration,
)
from fpmscope.calibration.warning import WarningCode, select_warnings
from fpmscope.data.events import StageCode
from fpmscope.errors import CalibrationError
from fpmscope.optics.geometry import Floats
from fpmscope.rig import COLOURS, Board, Colour, Led, Rig

WIRING_KEYS = ("serpentine", "colour_order", "swap_axes", "flip_x", "flip_y")
SHIFT_TOLERANCE_PITCHES = 0.3
WIRING_LEDS = 24
LOW_SIGNAL_FRACTION, LOW_SIGNAL_EXPOSURE_FACTOR = 0.005, 30
SIDES = (-1, 0), (1, 0), (0, -1), (0, 1)


@dataclass(frozen=True)
class WiringFrames:
    """LEDs and colours follow the nominal wiring, which may be wrong."""

    rate: Floats  # counts per millisecond under every LED, row by row
    rate_noise: Floats
    bright_indices: list[int]  # into `rate`
    frames: dict[Colour, SignalArray]  # under the bright LEDs
    near_indices: list[int]
    sides_px: Floats  # (sides, 2): from the sensor's centre
    side_signal: Floats  # (sides, near LEDs)


def acquire_frames(context: CalibrationContext) -> WiringFrames:
    leds, colour = context.rig.board.leds, context.colour
    context.progress.report_progress(StageCode.SCANNING_LEDS, 0)
    brightest = context.find_bright_leds()[0]
    reader = context.select_roi(SCAN_PX)
    exposure_ms = reader.find_exposure_ms(brightest, colour)
    signal = reader.measure_mean_signal(leds, exposure_ms)
    times_ms = np.full(len(leds), exposure_ms)
    context.progress.report_progress(StageCode.SCANNING_FAINT_LEDS, 0.3)
    faint = np.flatnonzero(signal < LOW_SIGNAL_FRACTION * reader.full_scale)
    max_ms = max(exposure_ms, context.rig.plan.longest_exposure_ms)
    longer_ms = min(LOW_SIGNAL_EXPOSURE_FACTOR * exposure_ms, max_ms)
    signal[faint] = reader.measure_mean_signal([leds[n] for n in faint], longer_ms)
    times_ms[faint] = longer_ms
    noise = reader.measure_black_noise(longer_ms)

    rate = signal / times_ms
    bright_count = int(np.sum(rate > BRIGHT_FRACTION * rate.max()))
    by_rate = np.argsort(-rate).tolist()
    bright = by_rate[: bright_count : math.ceil(bright_count / WIRING_LEDS)]
    near = by_rate[: 2 * bright_count + 12]

    context.progress.report_progress(StageCode.COMPARING_COLOURS, 0.7)
    reader = context.select_roi(context.compute_probe_size_px())
    frames, bright_leds = {}, [leds[n] for n in bright]
    for name in get_colours(context.rig):
        colour_ms = reader.find_exposure_ms(bright_leds[0], name)
        frames[name] = reader.measure_signal(bright_leds, name, colour_ms)
    context.progress.report_progress(StageCode.COMPARING_FIELD_SIDES, 0.85)
    sides_px, side_signal, camera = [], [], context.microscope.camera
    for side in SIDES:
        reader = context.select_roi(2 * SCAN_PX, side)
        side_signal.append(reader.measure_mean_signal([leds[n] for n in near], exposure_ms / 2))
        margin_px = np.subtract(camera.limits.sensor_shape, camera.roi[2:]) / 2
        sides_px.append(camera.roi[:2] - margin_px)
    return WiringFrames(
        rate, noise / times_ms, bright, frames, near, np.array(sides_px), np.array(side_signal)
    )


def analyse_frames(frames: WiringFrames, rig: Rig, job: JobControl) -> StepResult:
    from fpmscope.calibration.estimators import pose
    from fpmscope.calibration.estimators.probes import Probe
    from fpmscope.calibration.estimators.spectra import identify_colours
    from fpmscope.reconstruction.selfcal import coarse
    from fpmscope.reconstruction.selfcal.levels import find_dead_leds

    nominal = rig.board
    require_bright_field_leds(len(frames.bright_indices), coarse.MIN_FRAMES)
    colour = get_main_colour(tuple(frames.frames))
    chain_indices = np.array([nominal.get_chain_index(led) for led in nominal.leds])

    def get_positions(board: Board, selection: list[int] | slice) -> Floats:
        leds = [board.layout.leds_by_number[n] for n in chain_indices[selection]]
        return np.array([board.get_position_mm(led, colour) for led in leds])

    nominal_mm = get_positions(nominal, frames.bright_indices)
    Probe.from_frames(frames.frames[colour], nominal_mm, rig, colour).require_detail()
    requested_colours = identify_colours(frames.frames, rig)
    letters = {requested[0]: actual[0] for actual, requested in requested_colours.items()}
    order = "".join(letters.get(letter, letter) for letter in nominal.colour_order)
    # A position table fixes the LED numbering, so only a grid has a chain order to find.
    chains = [False] if nominal.positions_mm else [nominal.serpentine, not nominal.serpentine]
    candidates = [
        board.changed(serpentine=serpentine, colour_order=order)
        for serpentine in chains
        for board in pose.list_orientations(nominal)
    ]
    layouts = [get_positions(board, frames.bright_indices) for board in candidates]
    probe = Probe.from_frames(frames.frames[requested_colours[colour]], layouts[0], rig, colour)
    best = pose.select_best_layout(probe, layouts, job)
    if not best.is_significant:
        raise CalibrationError(
            "No wiring fits the frames significantly better than the others. Focus on a thin, "
            "stained sample, and check the board's rows, columns, pitch and height."
        )
    board = pose.apply_pose_vector(candidates[best.index], colour, best.pose_vector)

    near_mm = get_positions(board, frames.near_indices)
    agreement = pose.measure_side_agreement(frames.sides_px, frames.side_signal, near_mm)
    agreement *= pose.get_curvature_sign(rig)
    is_resolved = abs(agreement) >= 1
    if agreement < -0.5:
        board = rotate_board_180(board)
    leds = [board.layout.leds_by_number[n] for n in chain_indices]
    led_xyz_mm, used = get_positions(board, slice(None)), np.ones(len(leds), bool)
    full_model = replace(probe.system, led_xyz_mm=led_xyz_mm, used=used, multiplexing=None)
    dead = np.flatnonzero(find_dead_leds(frames.rate, frames.rate_noise, full_model))
    board = board.changed(dead_leds=sorted(leds[n] for n in dead))

    axial = min(board.leds, key=lambda led: math.hypot(*board.get_position_mm(led, colour)[:2]))
    chain = "serpentine" if board.serpentine else "straight"
    colour_note = "" if len(frames.frames) == len(COLOURS) else ", nominal"
    metrics = {
        "LED on the axis": board.format_led(axial),
        "Chain": "not tested: the position table numbers the LEDs" if board.positions_mm else chain,
        "Colour order": board.colour_order.upper() + colour_note,
        "Orientation": format_orientation(board),
        "Dead LEDs": _format_leds(board.dead_leds),
        "Next best wiring": f"fits {best.residual_ratio:.1f} times worse",
    }
    summary = "The wiring is known" + ("." if is_resolved else ", up to a 180° rotation.")
    charts = [_plot_led_signal(frames.rate, leds, board, axial)]
    warnings = select_warnings({WarningCode.ROTATION_AMBIGUOUS: not is_resolved})
    return StepResult(_apply_wiring(rig, board), summary, metrics, charts, warnings)


def _apply_wiring(rig: Rig, board: Board) -> Rig:
    old = rig.board
    if any(getattr(old, key) != getattr(board, key) for key in WIRING_KEYS):
        rig = rig.changed(board=board.changed(colour_offset_mm={}))
        return update_calibration(rig, colours={}, extra_curvature_per_mm=0.0)
    shift_rad = math.dist(old.shift_mm, board.shift_mm) / old.height_mm
    if rig.calibration and shift_rad < SHIFT_TOLERANCE_PITCHES * old.pitch_rad:
        board = old.changed(dead_leds=board.dead_leds)  # its pose is more precise than this one
    return rig.changed(board=board)


def _plot_led_signal(rate: Floats, leds: list[Led], board: Board, axial: Led) -> ImageChart:
    log_signal = np.log10(np.maximum(rate / rate.max(), 1e-6))
    values = dict(zip(leds, log_signal.tolist(), strict=True))
    markers = (axial, 0.35, "nominal"), *((led, 0.7, "red") for led in board.dead_leds)
    title = "Signal per LED; red: dead"
    limits = float(np.quantile(log_signal, 0.02)), 0.0
    return render_led_map(title, board, values, markers, limits=limits, unit="log₁₀")


def _format_leds(leds: tuple[Led, ...]) -> str:
    text = ", ".join(f"({row}, {column})" for row, column in leds[:8])
    return f"{text} and {len(leds) - 8} more" if len(leds) > 8 else text or "none"
