"""Assign each source frame its colour, LEDs and exposure, before any is copied."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fpmscope.cancellation import CancelToken
from fpmscope.data.limits import MAX_TIME_LAPSE_FRAMES, MAX_TIME_POINTS, check_stack_shape
from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers.discovery import find_sources
from fpmscope.formats.readers.orders import compute_disc_radii
from fpmscope.formats.readers.raw import RawFormat
from fpmscope.formats.readers.source import FrameSource
from fpmscope.formats.readers.tables import read_exposures
from fpmscope.importing import optics
from fpmscope.importing.colours import ColourGroup, group_by_colour
from fpmscope.importing.illumination import (
    Illumination,
    infer_board_arguments,
    resolve_illumination,
)
from fpmscope.importing.request import ImportChannel, ImportRequest
from fpmscope.importing.validation import ImportIssue
from fpmscope.optics.geometry import Floats
from fpmscope.rig import Board, Colour, Rig

UNKNOWN_FRAME_COUNT = MAX_TIME_LAPSE_FRAMES + 1  # matches no source, so the longest are found


@dataclass(frozen=True)
class ImportPlan:
    rig: Rig
    channels: list[ImportChannel]
    warnings: list[ImportIssue]
    missing_arguments: list[str]  # for which `rig` has only placeholders


def plan_import(request: ImportRequest, cancel: CancelToken) -> ImportPlan:
    _check_arguments(request)
    raw_format = RawFormat.parse_arguments(request.raw_shape, request.raw_dtype)
    lacks_radius = request.order == "disc" and request.disc_radius is None
    if not request.leds and (lacks_radius or not (request.rig or request.grid)):
        sources = find_sources(request.sources, UNKNOWN_FRAME_COUNT, raw_format)
        request = infer_board_arguments(request, optics.apply_arguments(request).board, sources)
    rig = optics.apply_arguments(request)
    frame_count = resolve_illumination(request, rig.board).frame_count
    sources = find_sources(request.sources, frame_count, raw_format)
    sources = [optics.drop_overridden_metadata(source, request) for source in sources]
    if len(by_size := {source.shape[1:3]: source.path for source in reversed(sources)}) > 1:
        sizes = "; ".join(f"{path} is {size[1]} x {size[0]}" for size, path in by_size.items())
        raise DataError(f"The frame sizes differ: {sizes}. Import them separately.")

    groups = group_by_colour(sources, rig, request, frame_count, cancel)
    rig = optics.apply_metadata(rig, {colour: groups[colour].sources[0] for colour in groups})
    channels, missing = [], []
    for colour, group in groups.items():
        illumination = resolve_illumination(request, rig.board, group.sources[0])
        channels.append(_plan_channel(colour, group, rig, illumination, request))
        missing += optics.list_missing_arguments(request, group.sources[0], illumination.board_keys)
    if len({channel.time_points for channel in channels}) > 1:
        counts = ", ".join(f"{entry.stack.colour} {entry.time_points}" for entry in channels)
        raise DataError(f"The time point counts differ: {counts}.", ErrorCode.FRAME_COUNT_MISMATCH)
    if len({channel.amplitude for channel in channels}) > 1:
        raise DataError("Some files contain amplitude and some intensity. Import them separately.")
    if (time_points := channels[0].time_points) > MAX_TIME_POINTS:
        message = f"There are {time_points} time points; the limit is {MAX_TIME_POINTS}."
        raise DataError(message, ErrorCode.LIMIT_EXCEEDED)
    rig = rig.changed(plan=rig.plan.changed(colours=tuple(groups), time_points=time_points))
    warnings = [warning for group in groups.values() for warning in group.warnings]
    return ImportPlan(rig, channels, warnings, list(dict.fromkeys(missing)))


def _check_arguments(request: ImportRequest) -> None:
    if len(request.brackets) == 1 or not all(0 < value < math.inf for value in request.brackets):
        message = "brackets must be two or more positive exposures, such as 1, 4 and 16."
        raise DataError(message, ErrorCode.INVALID_PARAMETER, parameter="brackets")
    if request.disc_radius is not None and request.order != "disc":
        message = 'disc_radius applies only to order="disc".'
        raise DataError(message, ErrorCode.CONFLICTING_PARAMETERS, parameter="disc_radius")


def _plan_channel(
    colour: Colour, group: ColourGroup, rig: Rig, illumination: Illumination, request: ImportRequest
) -> ImportChannel:
    sources, board = group.sources, rig.board
    metadata = sources[0].metadata
    _check_frame_count(sources, illumination, board, request)
    check_stack_shape((illumination.frame_count, *sources[0].shape[1:3]), sources[0].path)
    if metadata.rotation_deg and not rig.calibration:
        board = board.changed(rotation_deg=board.rotation_deg + metadata.rotation_deg)
    return ImportChannel(
        sources,
        group.rgb_index,
        request.bracket_count,
        illumination.build_stack(rig, board, colour),
        illumination.order,
        illumination.origin,
        _resolve_exposures(colour, sources, illumination, request),
        bool(metadata.amplitude) if request.amplitude is None else request.amplitude,
    )


def _resolve_exposures(
    colour: Colour, sources: list[FrameSource], illumination: Illumination, request: ImportRequest
) -> Floats:
    """In order of precedence: the exposure table, the LED table, the files' metadata."""
    count, path = illumination.frame_count, request.exposures or request.leds
    exposure_ms = illumination.table.exposure_ms
    if request.exposures:
        exposure_ms = read_exposures(Path(request.exposures), colour)
    if exposure_ms is None:
        stored = [s.metadata.exposure_ms for s in sources if s.metadata.exposure_ms is not None]
        is_complete = len(stored) == len(sources) and not request.brackets
        exposure_ms = np.concatenate(stored) if is_complete else np.ones(count)
    elif len(exposure_ms) != count:
        message = f"{path} has {len(exposure_ms)} exposures for {count} frames."
        raise DataError(message, ErrorCode.FRAME_COUNT_MISMATCH, parameter="exposures")
    return exposure_ms * min(request.brackets, default=1)


def _check_frame_count(
    sources: list[FrameSource], illumination: Illumination, board: Board, request: ImportRequest
) -> None:
    expected_count = illumination.frame_count * request.bracket_count
    count = sum(source.frame_count for source in sources)
    if count == expected_count or (request.time_lapse and count % expected_count == 0):
        return
    mismatched = [source for source in sources if source.frame_count != expected_count]
    if len(sources) == 1 or 0 < len(mismatched) < len(sources):
        count = mismatched[0].frame_count
        actual = f"{mismatched[0].path} has {count} frames"
    else:
        parts = ", ".join(f"{source.path} ({source.frame_count})" for source in sources[:4])
        actual = f"{parts}{', ...' * (len(sources) > 4)} have {count} frames together"
    expected = f"{illumination.origin} has {len(illumination.table)} LEDs"
    if illumination.patterns:
        expected = (
            f"{request.patterns or illumination.origin} has {illumination.frame_count} patterns"
        )
    if request.brackets:
        expected += f" of {request.bracket_count} brackets each"
    notes = [note for source in mismatched[:1] for note in source.notes]
    hints = {}  # by the parameter that they refer to
    if count % expected_count == 0:
        hints["time_lapse"] = f"If they are {count // expected_count} time points, set time_lapse."
        if len(sources) > 1:
            hints["colours"] = "If they are colours, list them in colours."
        if not request.brackets:
            hints["brackets"] = "If they are different exposures, list them in brackets."
    elif not illumination.patterns:
        hints["leds"] = "Each LED needs exactly one frame; a leds table lists those that were used."
        if count < expected_count:
            hints["patterns"] = "If several LEDs lit each frame, give patterns."
    if illumination.order and not illumination.patterns:
        if (side := math.isqrt(count)) > 1 and side**2 == count:
            hints["grid"] = f"If {side} x {side} LEDs were used, set grid to {side}x{side}."
        if count in compute_disc_radii(board):
            hints["order"] = "If they are the LEDs within a radius, set order to disc."
    message = " ".join([f"{actual}, but {expected}.", *notes, *hints.values()])
    raise DataError(message, ErrorCode.FRAME_COUNT_MISMATCH, parameters=tuple(hints))
