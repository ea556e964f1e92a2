"""Build the capture's rig from the rig file, the files' metadata and the optical arguments."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fpmscope.data.capture import classify_wavelength
from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers.raw import parse_size
from fpmscope.formats.readers.source import FrameSource
from fpmscope.importing.request import ImportRequest
from fpmscope.rig import Colour, Rig
from fpmscope.rig.file import parse_rig, serialise_rig

# The rig's section and the SourceMetadata field of each argument, which has the name of its key.
OPTICS_KEYS = {
    "na": ("objective", "na"),
    "magnification": ("objective", "magnification"),
    "pixel_um": ("camera", "camera_pixel_um"),
    "pitch_mm": ("board", ""),
    "height_mm": ("board", ""),
}


def apply_arguments(request: ImportRequest) -> Rig:
    """`request.rig`, or else the default rig, with the optical arguments in place of its values."""
    table = serialise_rig(request.rig or Rig())
    board = table["board"]
    if "positions_mm" in board and (request.grid or request.pitch_mm):
        message = "grid and pitch_mm need a grid, but the rig has board.positions_mm. Omit them."
        raise DataError(message, ErrorCode.CONFLICTING_PARAMETERS, parameters=("grid", "pitch_mm"))
    for key, (section, _) in OPTICS_KEYS.items():
        if (value := getattr(request, key)) is not None:
            table[section][key] = value
    if request.grid:
        shape = parse_size(request.grid, "grid", "ROWSxCOLUMNS, such as 15x15")
        if shape != (board["rows"], board["columns"]) or request.rig is None:
            board.pop("centre_led", None)
        board["rows"], board["columns"] = shape
    if request.wavelength_nm:
        board["wavelength_um"] = _assign_wavelengths(request.wavelength_nm, request.colours)
    return parse_rig(table, "The optical arguments")


def _assign_wavelengths(
    values_nm: Sequence[float], colours: Sequence[Colour]
) -> dict[Colour, float]:
    if len(colours) != len(values_nm):
        colours = [classify_wavelength(value / 1000) for value in values_nm]
    if len(set(colours)) < len(values_nm) or not all(200 <= value <= 2000 for value in values_nm):
        given = ", ".join(f"{value:g}" for value in values_nm)
        message = (
            f"wavelength_nm must be from 200 to 2000 nm, and one for each colour, not {given}."
        )
        raise DataError(message, ErrorCode.INVALID_PARAMETER, parameter="wavelength_nm")
    return {colour: value / 1000 for colour, value in zip(colours, values_nm, strict=True)}


def drop_overridden_metadata(source: FrameSource, request: ImportRequest) -> FrameSource:
    """An argument takes precedence over the file's value."""
    changes: dict[str, Any] = {"wavelength_um": None} if request.wavelength_nm else {}
    changes |= {
        name: None for key, (_, name) in OPTICS_KEYS.items() if name and getattr(request, key)
    }
    return replace(source, metadata=replace(source.metadata, **changes))


def apply_metadata(rig: Rig, first_sources: dict[Colour, FrameSource]) -> Rig:
    """`rig`, with its optical parameters overridden by the files' metadata."""
    table = serialise_rig(rig)
    board = table["board"]
    overrides: dict[str, float] = {}
    for colour, source in first_sources.items():
        metadata, path = source.metadata, source.path
        for key, (section, name) in OPTICS_KEYS.items():
            if (value := getattr(metadata, name, None)) is not None:
                if overrides.setdefault(key, value) != value:
                    raise DataError(f"{path} differs from the other files in {section}.{key}.")
                table[section][key] = value
        if metadata.wavelength_um is not None:
            board["wavelength_um"][colour] = metadata.wavelength_um
        if colour not in board["wavelength_um"]:
            message = f"{path} is {colour}, but the rig's board.wavelength_um has no {colour}."
            parameters = ("wavelength_nm",)
            raise DataError(
                message, ErrorCode.COLOUR_MISMATCH, parameter="colours", parameters=parameters
            )
        if any(metadata.shift_mm) and "calibration" not in table:  # a measured pose supersedes it
            offset = board["colour_offset_mm"].get(colour, (0, 0))
            board["colour_offset_mm"][colour] = np.add(offset, metadata.shift_mm).tolist()
    return parse_rig(table, f"The optical metadata of {next(iter(first_sources.values())).path}")


def list_missing_arguments(
    request: ImportRequest, source: FrameSource, board_keys: Sequence[str]
) -> list[str]:
    """Without a rig, no optical value has a default. `board_keys` locate the LEDs."""
    fields = {key: name for key, (_, name) in OPTICS_KEYS.items() if name}
    fields |= {"wavelength_nm": "wavelength_um"} | dict.fromkeys(board_keys, "")
    return [
        key
        for key, name in fields.items()
        if not (request.rig or getattr(request, key) or getattr(source.metadata, name, None))
    ]
