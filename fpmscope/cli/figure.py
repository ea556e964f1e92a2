"""fpmscope figure, and fpmscope methods"""

from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

from fpmscope.cli.console import print_message
from fpmscope.cli.options import RegionOption, drop_none_values

ResultArgument = Annotated[Path, Argument(help="A result.")]
TimeOption = Annotated[int, Option(help="The time point's index, from 0.")]
PositionOption = Annotated[int, Option(help="The stage position's index, from 0.")]
LAYER_HELP = "amplitude, phase, physics_amplitude, physics_phase or depth."
RANGE_HELP = "The values at the two ends of the colour map."


def run_figure_command(
    source: ResultArgument,
    output: Annotated[Path, Option("--output", "-o", help="A .png, .tif, .pdf or .svg file.")],
    layer: Annotated[str | None, Option(help=LAYER_HELP)] = None,
    colour: Annotated[str | None, Option("--colour", "--color", help="red, green or blue.")] = None,
    time: TimeOption = 0,
    position: PositionOption = 0,
    region: RegionOption = None,
    compare: Annotated[Path | None, Option(help="A second result, drawn to the right.")] = None,
    display_range: Annotated[
        tuple[float, float] | None, Option("--range", metavar="LOW HIGH", help=RANGE_HELP)
    ] = None,
    colormap: Annotated[str | None, Option(help="A matplotlib colour map, such as magma.")] = None,
    width_mm: Annotated[float | None, Option(help="The figure's width. Default: 89.")] = None,
    dpi: Annotated[int | None, Option(help="Pixels per inch. Default: 300.")] = None,
    scale_bar: bool = True,
    colour_bar: bool = True,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Save a result as a publication figure, with a scale bar and a colour bar.

    --region is in the result's pixels. A transparent sample shows its phase by default.
    """
    from fpmscope.formats.figure_export import export_figure

    export_figure(
        source,
        output,
        layer=layer and layer.lower().replace("-", "_"),
        colour=cast(Any, colour and colour.lower()),
        time=time,
        position=position,
        region=region,
        compare=compare,
        display_range=display_range,
        colormap=colormap,
        scale_bar=scale_bar,
        colour_bar=colour_bar,
        overwrite=overwrite,
        **drop_none_values(width_mm=width_mm, dpi=dpi),
    )
    print_message(f"Wrote {output}")


def run_methods_command(
    source: ResultArgument, time: TimeOption = 0, position: PositionOption = 0
) -> None:
    """Print a methods paragraph with the parameters of a result and its capture."""
    from fpmscope.formats.methods_paragraph import describe_methods

    print_message(describe_methods(source, time, position))
