"""fpmscope stitch"""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from fpmscope.cli import console
from fpmscope.cli.reconstruct import EXIT_FAILED_VERDICT

RESULTS_HELP = "The result of a scan, or one result for each field."
OUTPUT_HELP = "The mosaic. For a scan, the default is NAME-mosaic.ome.zarr."
POSITION_HELP = "A field's approximate position in µm, rightwards and downwards; one per RESULT."


def run_stitch_command(
    results: Annotated[list[Path], Argument(metavar="RESULT", help=RESULTS_HELP)],
    output: Annotated[Path | None, Option("--output", "-o", help=OUTPUT_HELP)] = None,
    positions_um: Annotated[
        list[str] | None, Option("--position", metavar="X,Y", help=POSITION_HELP)
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace another result.")] = False,
) -> None:
    """Join overlapping fields into one mosaic. `reconstruct` does this for a scan by itself."""
    from fpmscope.stitching.run import stitch
    from fpmscope.stitching.scan import StitchedMosaic, stitch_scan
    from fpmscope.store.result_store import open_result

    with console.monitor_job() as (progress, cancel):
        if len(results) == 1 and not positions_um:
            mosaics = stitch_scan(
                results[0], output, overwrite=overwrite, progress=progress, cancel=cancel
            )
        elif output is None:
            raise BadParameter("It is required for separate results.", param_hint="--output")
        else:
            fields = [open_result(path) for path in results]
            positions = [text.split(",") for text in positions_um] if positions_um else None
            mosaic = stitch(
                fields,
                positions,
                output=output,
                overwrite=overwrite,
                progress=progress,
                cancel=cancel,
            )
            mosaics = [StitchedMosaic(output, mosaic.time, mosaic.report, was_finished=False)]
    is_time_lapse = any(item.time for item in mosaics)
    for item in mosaics:
        label = f"{item.path}" + f", time point {item.time + 1}" * is_time_lapse
        console.print_message(
            f"Skipped {label}: finished." if item.was_finished else f"Wrote {label}"
        )
        console.print_verdict(dict(item.report.verdict))
    has_failed = any(item.report.verdict.status == "failed" for item in mosaics)
    raise Exit(EXIT_FAILED_VERDICT if has_failed else 0)
