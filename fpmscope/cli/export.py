"""fpmscope export"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from fpmscope.cli.console import monitor_job, print_message
from fpmscope.cli.options import RegionOption

LAYER_HELP = "amplitude, phase, physics_amplitude, physics_phase or depth."


def run_export_command(
    context: Context,
    source: Annotated[Path, Argument(help="A result or a capture.")],
    output: Annotated[Path, Option("--output", "-o", help="The file; its suffix sets the format.")],
    layer: Annotated[str | None, Option(help=LAYER_HELP)] = None,
    colour: Annotated[str | None, Option("--colour", "--color", help="red, green or blue.")] = None,
    time: Annotated[int | None, Option(help="One time point of a time-lapse, from 0.")] = None,
    position: Annotated[int | None, Option(help="One stage position of a scan, from 0.")] = None,
    region: RegionOption = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Save a result or a capture for other programs.

    A result as **.ome.tif** (every layer, for Fiji), **.rgb.tif** (a colour slide, for QuPath and
    OpenSlide), **.png** (with a scale bar), **.pdf** (a one-page
    report) or **.csv** (Zernike terms). A capture as **.ome.tif** or **.hdf5** (PtyLab, the only
    format that takes --region).
    """
    from fpmscope.formats.export import export

    # Every option is the keyword of the same name.
    options: dict[str, Any] = context.params | {"layer": layer and layer.lower().replace("-", "_")}
    options |= {"colour": colour and colour.lower()}
    with monitor_job() as (progress, cancel):
        for path in export(**options, progress=progress, cancel=cancel):
            print_message(f"Wrote {path}")
