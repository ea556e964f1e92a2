"""fpmscope scan"""

import re
from collections import Counter
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Context, Exit, Option

from fpmscope.cli import options
from fpmscope.cli.acquire import SIMULATION_WARNING, parse_colours
from fpmscope.cli.console import monitor_job, print_error, print_message, print_summary
from fpmscope.cli.error_hints import format_error
from fpmscope.cli.reconstruct import EXIT_FAILED_VERDICT
from fpmscope.reconstruction.methods import DEFAULT_METHOD, METHODS

if TYPE_CHECKING:
    from fpmscope.rig import Rig
    from fpmscope.workflows.batch import BatchResult

_area_option = partial(Option, rich_help_panel="The area; these replace the rig file's [plan.scan]")
_plan_option = partial(Option, rich_help_panel="Overrides of the rig file's plan")
PLAN_KEYS = ("roi", "window", "illumination", "time_points", "interval_s")
SCAN_KEYS = ("size_mm", "grid", "overlap", "plate", "wells", "skip_empty", "autofocus")


def run_scan_command(
    context: Context,
    output: Annotated[Path, Option("--output", "-o", help="The capture, NAME.ome.zarr.")],
    rig: options.RigOption = None,
    mock: options.MockOption = False,
    resume: Annotated[bool, Option("--resume", help="Finish an interrupted scan.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print duration and size.")] = False,
    home: Annotated[bool, Option("--home", help="Home the stage first.")] = False,
    reconstruct: Annotated[bool, Option(help="Reconstruct and stitch afterwards.")] = True,
    method: Annotated[str, Option(help=f"One of {', '.join(METHODS)}.")] = DEFAULT_METHOD,
    name: Annotated[str, Option(help="The sample's name.")] = "",
    notes: Annotated[str, Option(help="Text to store with the capture.")] = "",
    size_mm: Annotated[str | None, _area_option(help="WIDTHxHEIGHT, such as 15x15.")] = None,
    grid: Annotated[str | None, _area_option(help="Or COLUMNSxROWS of fields.")] = None,
    overlap: Annotated[float | None, _area_option(help="A fraction of the field.")] = None,
    centre_um: Annotated[
        str | None, _area_option(help="X,Y of the area or of well A1; by default the stage's.")
    ] = None,
    positions: Annotated[
        list[str] | None, _area_option("--position", help="X,Y or X,Y,Z in µm; repeat it.")
    ] = None,
    plate: Annotated[int | None, _area_option(help="6, 12, 24, 48, 96 or 384 wells.")] = None,
    wells: Annotated[str | None, _area_option(help="Such as A1-B3,C5; by default all.")] = None,
    skip_empty: Annotated[bool | None, _area_option("--skip-empty/--keep-empty")] = None,
    autofocus: Annotated[bool | None, _area_option("--autofocus/--no-autofocus")] = None,
    roi: Annotated[str | None, _plan_option(help="WIDTHxHEIGHT of a field, in pixels.")] = None,
    colours: Annotated[
        str | None, _plan_option("--colours", "--colors", help="Such as green, or rgb.")
    ] = None,
    window: Annotated[int | None, _plan_option(help="LEDs along each side.")] = None,
    illumination: Annotated[str | None, _plan_option(help="As for `acquire`.")] = None,
    time_points: Annotated[int | None, _plan_option(help="Repeats, for a time-lapse.")] = None,
    interval_s: Annotated[float | None, _plan_option(help="From one start to the next.")] = None,
    sample: options.SampleOption = None,
    seed: options.SeedOption = None,
) -> None:
    """Capture many fields with a motorised stage, reconstruct them, and stitch them."""
    from fpmscope.acquisition import run
    from fpmscope.devices.mock.microscope import MockMicroscope
    from fpmscope.reconstruction.methods import get_method
    from fpmscope.rig import load_rig
    from fpmscope.store.result_store import check_result_path
    from fpmscope.store.summary import summarise_path
    from fpmscope.workflows.batch import reconstruct_many
    from fpmscope.workflows.connect import connect, reconnect_for_capture
    from fpmscope.workflows.slide_scan import get_result_path

    result, simulation = get_result_path(output), options.drop_none_values(sample=sample, seed=seed)
    get_method(method)  # these two must not fail only after the capture
    check_result_path(result)
    if resume:
        summary = summarise_path(output)
        if mock and not summary.get("simulated"):
            raise BadParameter(
                f"{output} was not started on the simulated microscope: omit --mock."
            )
        mock, is_complete = summary.get("simulated", False), summary["complete"]
        open_devices = partial(reconnect_for_capture, output, load_rig(rig) if rig else None)
        capture: Any = run.resume
    else:
        if simulation and not mock:
            raise BadParameter("--sample and --seed are for the simulated microscope: add --mock.")
        effective_rig, is_complete = _load_scan_rig(rig, context.params), False
        run.check_plan(effective_rig, output)
        _print_estimate(output, effective_rig, mock)
        simulator = mock and MockMicroscope(effective_rig, **simulation)
        open_devices = partial(connect, effective_rig, simulator)
        capture = partial(run.acquire, name=name, notes=notes)
    if mock:
        print_message(SIMULATION_WARNING, "yellow")
    if dry_run:
        return
    if not is_complete:  # the devices are closed before the reconstruction, which may take hours
        with monitor_job() as (progress, cancel), open_devices() as microscope:
            if home and microscope.stage:
                microscope.stage.home(cancel)
            capture(microscope, output, progress=progress, cancel=cancel)
    summary = summarise_path(output)
    field_count, skipped_count = (
        summary["positions"] * summary["time_points"],
        summary["fields_skipped"],
    )
    print_message(f"{output} has {field_count - skipped_count} fields; {skipped_count} were empty.")
    if skipped_count == field_count:
        print_error("Every field is empty. Move the sample into the area, or add --keep-empty.")
        raise Exit(1)
    if reconstruct:
        with monitor_job() as (progress, cancel):
            outcomes = reconstruct_many([output], result, method, progress=progress, cancel=cancel)
        raise Exit(_print_outcomes(context, outcomes, result))


def _load_scan_rig(path: Path | None, flags: dict[str, Any]) -> "Rig":
    scan = options.drop_none_values(**{key: flags[key] for key in SCAN_KEYS})
    if flags["centre_um"]:
        scan["centre_um"] = _split_coordinates(flags["centre_um"])
    if flags["positions"]:
        scan["positions"] = list(map(_split_coordinates, flags["positions"]))
    stored = options.load_rig_with_overrides(path).plan.scan
    if not (stored or scan.keys() & {"size_mm", "grid", "positions", "plate"}):
        raise BadParameter("Give the area: --size-mm, --grid, --position or --plate.")
    table = stored.model_dump(mode="json", exclude_none=True) if stored else {}
    for group in ({"size_mm", "grid"}, {"positions", "plate", "wells", "centre_um"}):
        if (group - {"wells", "centre_um"}) & scan.keys():
            table = {key: value for key, value in table.items() if key not in group}
    plan = {key: flags[key] for key in PLAN_KEYS} | {"colours": parse_colours(flags["colours"])}
    return options.load_rig_with_overrides(
        path, plan=options.drop_none_values(**plan, scan=table | scan)
    )


def _split_coordinates(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)


def _print_estimate(output: Path, rig: "Rig", simulated: bool) -> None:
    from rich.filesize import decimal

    from fpmscope.acquisition.estimate import estimate_capture, get_free_bytes
    from fpmscope.acquisition.scan_plan import describe_scan

    cost = estimate_capture(rig, simulated)
    summary = {
        "Scan": describe_scan(rig),
        "Frames": f"{cost.frame_count} in {', '.join(rig.plan.colours)}",
        "Capture": f"up to about {timedelta(seconds=max(1, round(cost.duration_s)))}",
        "Size": f"up to {decimal(cost.size_bytes)}, of {decimal(get_free_bytes(output))} free",
    }
    print_summary(summary)


def _print_outcomes(context: Context, outcomes: list["BatchResult"], result: Path) -> int:
    """Returns the exit status, as `fpmscope reconstruct` has it."""
    verdicts = Counter[str]()
    for outcome in outcomes:
        if outcome.error:
            print_error(f"{outcome.label}: {format_error(outcome.error, context.command)}")
        elif outcome.report and outcome.result == result:
            verdicts[(verdict := outcome.report.verdict).status] += 1
            if verdict.status != "good":
                print_error(f"{outcome.label}: {verdict.status}. {verdict.summary}", "yellow")
    print_message(f"Verdicts: {', '.join(f'{n} {status}' for status, n in verdicts.items())}.")
    for path in dict.fromkeys(outcome.result for outcome in outcomes if outcome.report):
        print_message(f"Wrote {path}")
    has_error = any(outcome.error for outcome in outcomes)
    return 1 if has_error else EXIT_FAILED_VERDICT if verdicts["failed"] else 0
