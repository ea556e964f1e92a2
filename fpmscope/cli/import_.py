"""fpmscope import"""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from fpmscope.cli.console import monitor_job, print_message, print_warning
from fpmscope.cli.error_hints import format_error

Colour = StrEnum("Colour", ["red", "green", "blue"])
SOURCE_HELP = "Directories of TIFF, PNG or BMP frames; TIFF stacks; MAT, NumPy, HDF5 or raw files."
COLOUR_HELP = "Where the files do not specify it; once, or once per stack."
PATTERNS_HELP = "The LEDs of each multiplexed frame: a table, or FILE[:VARIABLE] for an array."
BRACKETS_HELP = "The exposures of each frame, such as 1,4,16, to merge to high dynamic range."
RAW_DTYPE_HELP = "uint8, uint16, uint16be, int16, uint32, float32, float32be or float64."

_LedOption = partial(Option, rich_help_panel="LEDs")
_FrameOption = partial(Option, rich_help_panel="Frames")
_OpticsOption = partial(Option, rich_help_panel="Optics, instead of a rig file or its values")


def run_import_command(
    context: Context,
    sources: Annotated[list[Path], Argument(metavar="SOURCE", help=SOURCE_HELP)],
    output: Annotated[Path, Option("--output", "-o", help="The capture to create.")],
    rig: Annotated[Path | None, Option(help="The rig file. Or give the optics below.")] = None,
    na: Annotated[float | None, _OpticsOption(help="The objective's numerical aperture.")] = None,
    magnification: Annotated[float | None, _OpticsOption(help="From sample to sensor.")] = None,
    pixel_um: Annotated[float | None, _OpticsOption(help="The camera's pixel size.")] = None,
    wavelength_nm: Annotated[
        list[float] | None, _OpticsOption(help="Of the LEDs; once for each colour.")
    ] = None,
    pitch_mm: Annotated[float | None, _OpticsOption(help="Between adjacent LEDs.")] = None,
    height_mm: Annotated[float | None, _OpticsOption(help="From the LEDs to the sample.")] = None,
    grid: Annotated[
        str | None, _OpticsOption(metavar="ROWSxCOLUMNS", help="Of the LEDs; square by default.")
    ] = None,
    order: Annotated[
        Literal["rows", "snake", "spiral", "disc"] | None,
        _LedOption(case_sensitive=False, metavar="ORDER", help="rows, snake, spiral or disc."),
    ] = None,
    disc_radius: Annotated[
        float | None, _LedOption(help="In LED pitches; by default from the frame count.")
    ] = None,
    leds: Annotated[Path | None, _LedOption(help="A table of each frame's LED.")] = None,
    patterns: Annotated[Path | None, _LedOption(help=PATTERNS_HELP)] = None,
    exposures: Annotated[
        Path | None, _FrameOption(help="A table of each frame's exposure.")
    ] = None,
    brackets: Annotated[str, _FrameOption(metavar="LIST", help=BRACKETS_HELP)] = "",
    amplitude: Annotated[
        bool | None, _FrameOption("--amplitude/--intensity", help="What the pixel values are.")
    ] = None,
    colour: Annotated[
        list[Colour] | None,
        _FrameOption("--colour", "--color", case_sensitive=False, help=COLOUR_HELP),
    ] = None,
    time_lapse: Annotated[
        bool, _FrameOption("--time-lapse", help="Consecutive time points.")
    ] = False,
    raw_shape: Annotated[
        str | None, _FrameOption(metavar="WIDTHxHEIGHT", help="Of headerless frames.")
    ] = None,
    raw_dtype: Annotated[str | None, _FrameOption(metavar="TYPE", help=RAW_DTYPE_HELP)] = None,
    check: Annotated[bool, Option(help="Test the arguments against the frames.")] = True,
) -> None:
    """Convert frames from another program to a capture."""
    from fpmscope.importing.request import parse_number_list
    from fpmscope.importing.run import import_capture

    arguments = dict(context.params)
    arguments["colours"] = arguments.pop("colour") or ()
    arguments["wavelength_nm"] = wavelength_nm or ()
    arguments["brackets"] = parse_number_list(brackets, "brackets")
    with monitor_job() as (progress, cancel):
        imported = import_capture(**arguments, progress=progress, cancel=cancel)
    for note in imported.notes:
        print_message(note)
    for warning in imported.warnings:
        print_warning(format_error(warning, context.command))
    print_message(f"Wrote {output}")
