"""fpmscope reconstruct"""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option

from fpmscope.cli import console
from fpmscope.cli.error_hints import format_error
from fpmscope.cli.info import summarise_colours
from fpmscope.cli.options import DeviceOption, RegionOption
from fpmscope.reconstruction.methods import DEFAULT_METHOD, METHODS

if TYPE_CHECKING:
    from fpmscope.workflows.batch_field import BatchResult

EXIT_FAILED_VERDICT = 3  # 1 is for a capture without any result
ALL_IN_FOCUS_HELP = "For a thick or uneven sample: focus every point, and add a depth map. Slower."
OVERWRITE_HELP = "Recompute finished results, and replace those of other captures."


def run_reconstruct_command(
    context: Context,
    captures: Annotated[list[Path], Argument(metavar="CAPTURE", help="Or directories of them.")],
    output: Annotated[Path, Option("--output", "-o", help="The result, or a batch's directory.")],
    method: Annotated[str, Option(help=f"One of {', '.join(METHODS)}.")] = DEFAULT_METHOD,
    device: DeviceOption = "auto",
    region: RegionOption = None,
    weights: Annotated[Path | None, Option(help="Network weights from `fpmscope train`.")] = None,
    unwrap: Annotated[bool, Option("--unwrap", help="Unwrap the phase.")] = False,
    all_in_focus: Annotated[bool, Option("--all-in-focus", help=ALL_IN_FOCUS_HELP)] = False,
    scheduler: Annotated[str | None, Option(help="A Dask scheduler's address or file.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help=OVERWRITE_HELP)] = False,
) -> None:
    """Reconstruct amplitude and phase from captures. Finished results are skipped.

    The fields of a scan are then stitched into NAME-mosaic.ome.zarr, beside the result.
    """
    from fpmscope.workflows.batch import reconstruct_many

    with console.monitor_job() as (progress, cancel):
        on_outcome = partial(_print_batch_result, context)
        # Every option is the keyword of the same name.
        results = reconstruct_many(
            **context.params, progress=progress, cancel=cancel, on_outcome=on_outcome
        )
    counts = Counter(result.state for result in results if result.error or not result.is_mosaic)
    failed = [r for r in results if r.report and r.report.verdict.status == "failed"]
    if len(results) > 1:
        console.print_message(
            f"\n{counts['done']} reconstructed, {counts['skipped']} skipped as finished, "
            f"{counts['error']} not reconstructed."
        )
        for result in results:
            if result.error:
                console.print_error(f"Not reconstructed: {result.label}: {result.error}")
        for result in failed:
            console.print_error(f"FAILED its verdict: {result.label}")
    raise Exit(1 if counts["error"] else EXIT_FAILED_VERDICT if failed else 0)


def _print_batch_result(context: Context, result: "BatchResult") -> None:
    label = result.label
    if result.error:
        prefix = "" if label in result.message else f"{label}: "
        console.print_error(f"Error: {prefix}{format_error(result.error, context.command)}")
    if not (report := result.report):
        return
    if result.state == "skipped":
        text = f"Skipped {label}: {result.result} is finished (--overwrite recomputes it)."
        console.print_message(text)
    else:
        details = f"{report.method}, {report.seconds:.1f} s" + ", simulated" * report.simulated
        console.print_message(f"Wrote {result.result} from {label} ({details})")
        if result.position is None and not result.is_mosaic:
            console.print_summary(summarise_colours(map(dict, report.colours)))
    if result.warning:
        console.print_warning(result.warning)
    if (result.state == "done" and result.position is None) or report.verdict.status != "good":
        console.print_verdict(dict(report.verdict))
