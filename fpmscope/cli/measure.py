"""fpmscope measure"""

from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

from fpmscope.cli.console import monitor_job, print_summary, print_warning

LABELS_HELP = "Label images from Cellpose or Fiji: a TIFF stack, a PNG, or a directory of them."
STEP_HELP = "The farthest that a cell moves between time points; 1.5 cell diameters."
DRIFT_HELP = "Subtract the cells' common motion. Turn it off for collective migration."


class MovieSuffix(StrEnum):
    MP4 = auto()
    GIF = auto()


def run_measure_command(
    results: Annotated[list[Path], Argument(help="A result, or several in time order.")],
    output: Annotated[Path, Option("--output", "-o", help="A directory for the files.")],
    movies: Annotated[
        list[MovieSuffix] | None, Option("--movie", case_sensitive=False, help="Write a movie.")
    ] = None,
    labels: Annotated[list[Path] | None, Option(help=LABELS_HELP)] = None,
    threshold_rad: Annotated[float | None, Option(help="Above the background; automatic.")] = None,
    min_diameter_um: Annotated[float | None, Option(help="Omit smaller objects; 3.")] = None,
    max_diameter_um: Annotated[float | None, Option(help="Omit larger objects.")] = None,
    refraction_increment: Annotated[float, Option(help="In µm³/pg, which is ml/g.")] = 0.18,
    interval_s: Annotated[float | None, Option(help="Replaces the stored timestamps.")] = None,
    max_step_um: Annotated[float | None, Option(help=STEP_HELP)] = None,
    correct_drift: Annotated[bool, Option(help=DRIFT_HELP)] = True,
    exclude: Annotated[list[int] | None, Option(help="A track_id to omit; repeatable.")] = None,
    colour: Annotated[str | None, Option("--colour", "--color", help="red, green or blue.")] = None,
    position: Annotated[int | None, Option(help="One stage position of a scan, from 0.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier files.")] = False,
) -> None:
    """Weigh and track cells: dry mass, speed, divisions and growth curves."""
    from fpmscope.analysis.run import measure_cells

    with monitor_job() as (progress, cancel):
        table = measure_cells(
            results,
            output=output,
            movies=cast(Any, [suffix.value for suffix in movies or ()]),
            labels=labels or None,
            threshold_rad=threshold_rad,
            min_diameter_um=min_diameter_um,
            max_diameter_um=max_diameter_um,
            refraction_increment=refraction_increment,
            interval_s=interval_s,
            max_step_um=max_step_um,
            correct_drift=correct_drift,
            exclude=exclude or (),
            colour=cast(Any, colour and colour.lower()),
            position=position,
            overwrite=overwrite,
            progress=progress,
            cancel=cancel,
        )
    print_summary({**table.format_summary(), "Files": output})
    if warning := table.warning_text:
        print_warning(warning)
