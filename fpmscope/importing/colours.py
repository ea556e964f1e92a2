"""Assign each source its colour and, for RGB files, the channel that holds the signal."""

from itertools import islice
from typing import NamedTuple

import numpy as np

from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import classify_wavelength
from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers.file_names import infer_colours
from fpmscope.formats.readers.source import FrameSource, extract_pixel_subset
from fpmscope.importing.request import ImportRequest
from fpmscope.importing.validation import ImportIssue
from fpmscope.optics.geometry import Floats
from fpmscope.rig import COLOURS, Colour, Rig

WAVELENGTH_TOLERANCE_UM = 0.035  # a file's wavelength this near the rig's means the same emitter
# How much more signal another channel needs to be taken instead. The `colours` argument may select
# a weaker channel on purpose, as under white light.
INFERRED_SIGNAL_RATIO, EXPLICIT_SIGNAL_RATIO = 1.5, 3.0


class ColourGroup(NamedTuple):
    sources: list[FrameSource]
    rgb_index: int
    warnings: list[ImportIssue]


def group_by_colour(
    sources: list[FrameSource],
    rig: Rig,
    request: ImportRequest,
    led_count: int,
    cancel: CancelToken,
) -> dict[Colour, ColourGroup]:
    """In the order red, green, blue."""
    colours = _assign_colours(sources, rig, request)
    groups = {}
    for colour in filter(colours.__contains__, COLOURS):
        members = [source for source, own in zip(sources, colours, strict=True) if own == colour]
        index, warnings = COLOURS.index(colour), []
        if len(members[0].shape) == 4:
            signals = _measure_signals(members[0], led_count * request.bracket_count, cancel)
            ratio = EXPLICIT_SIGNAL_RATIO if request.colours else INFERRED_SIGNAL_RATIO
            if signals.max() > ratio * signals[index]:
                index = int(signals.argmax())
            named = infer_colours([members[0].label])
            claims = {"its name": named[0]} if named and not request.colours else {}
            if colour not in claims.values():
                claims["colours" if request.colours else "the rig"] = colour
            # A stated colour stands, as the file may be in BGR order. So do those of several files.
            is_inferred = not request.colours and len(set(colours)) == 1
            if is_inferred and COLOURS[index] in rig.board.wavelength_um:
                colour = COLOURS[index]
            warnings = _report_contradictions(members[0], claims, COLOURS[index], colour)
        groups[colour] = ColourGroup(members, index, warnings)
    return groups


def _report_contradictions(
    source: FrameSource, claims: dict[str, Colour], channel: Colour, colour: Colour
) -> list[ImportIssue]:
    """`claims` has the colour that the name, the rig or the argument gives."""
    if not (wrong := [f"{key} says {value}" for key, value in claims.items() if value != channel]):
        return []
    message = (
        f"The signal of {source.path} is in its {channel} channel, but {' and '.join(wrong)}. "
        f"That channel was imported, with the wavelength of {colour}. If the light had another "
        "colour, state it in colours."
    )
    return [ImportIssue(message, ErrorCode.COLOUR_MISMATCH, parameter="colours")]


def _measure_signals(source: FrameSource, frame_count: int, cancel: CancelToken) -> Floats:
    """The range of each channel, over the frames up to and including the central LED's row."""
    highs, lows = [], []
    for frame in islice(source.iter_frames(), frame_count * 2 // 3 + 1):
        cancel.check()
        low, high = np.quantile(extract_pixel_subset(frame), [0.01, 0.99], axis=(0, 1))
        highs.append(high)
        lows.append(low)
    return np.asarray(np.max(highs, axis=0) - np.min(lows, axis=0))


def _assign_colours(sources: list[FrameSource], rig: Rig, request: ImportRequest) -> list[Colour]:
    """In order of precedence: `request.colours`, the file's wavelength, its name, the rig."""
    if len(request.colours) in (1, len(sources)):
        return list(request.colours) * (len(sources) // len(request.colours))
    if request.colours:
        message = f"Give one colour, or one for each of the {len(sources)} stacks."
        raise DataError(message, ErrorCode.INVALID_PARAMETER, parameter="colours")
    wavelengths = rig.board.wavelength_um
    default = next(colour for colour in (*rig.plan.colours, *wavelengths) if colour in wavelengths)
    colours = infer_colours([source.label for source in sources])
    if not colours and len(request.wavelength_nm) == len(sources):
        colours = [classify_wavelength(value / 1000) for value in request.wavelength_nm]
    if not colours or len(wavelengths) == len(set(colours)) == 1:
        colours = [default] * len(sources)
    for index, source in enumerate(sources):
        if wavelength_um := source.metadata.wavelength_um:
            nearest = min(wavelengths, key=lambda colour: abs(wavelengths[colour] - wavelength_um))
            is_match = abs(wavelengths[nearest] - wavelength_um) < WAVELENGTH_TOLERANCE_UM
            colours[index] = nearest if is_match else classify_wavelength(wavelength_um)
    return colours
