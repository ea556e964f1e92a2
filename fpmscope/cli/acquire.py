"""fpmscope acquire"""

import re
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Context, Option

from fpmscope.cli import options
from fpmscope.cli.console import monitor_job, print_message, print_summary, print_warning
from fpmscope.errors import DeviceError, ErrorCode

if TYPE_CHECKING:
    from fpmscope.rig import Rig

SIMULATION_WARNING = "SIMULATED microscope: no hardware is used."
COLOUR_INITIALS = str.maketrans({"r": "red ", "g": "green ", "b": "blue "})


def _plan_option(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="Overrides of the rig file's plan")


def run_acquire_command(
    context: Context,
    output: Annotated[Path, Option("--output", "-o", help="The capture, NAME.ome.zarr.")],
    rig: options.RigOption = None,
    mock: options.MockOption = False,
    resume: Annotated[bool, Option("--resume", help="Finish an incomplete capture.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print duration and size.")] = False,
    name: Annotated[str, Option(help="The sample's name.")] = "",
    notes: Annotated[str, Option(help="Text to store with the capture.")] = "",
    roi: Annotated[str | None, _plan_option("WIDTHxHEIGHT, centred, or add +LEFT+TOP.")] = None,
    colours: Annotated[
        str | None, _plan_option("Such as green, or red,blue, or rgb.", "--colours", "--colors")
    ] = None,
    window: Annotated[int | None, _plan_option("LEDs along each side.")] = None,
    illumination: Annotated[
        str | None, _plan_option("sequential, multiplexed (faster), sparse or dpc.")
    ] = None,
    exposure_ms: Annotated[float | None, _plan_option("Fixed bright-field exposure.")] = None,
    gain_db: Annotated[float | None, _plan_option("The camera's gain.")] = None,
    averages: Annotated[int | None, _plan_option("Exposures averaged for each LED.")] = None,
    hdr: Annotated[str | None, _plan_option("Exposure multiples to merge, such as 4,16.")] = None,
    time_points: Annotated[int | None, _plan_option("Repeats, for a time-lapse.")] = None,
    interval_s: Annotated[float | None, _plan_option("From one start to the next.")] = None,
    sample: options.SampleOption = None,
    seed: options.SeedOption = None,
) -> None:
    """Capture the frames of a plan. Ctrl-C stops it and keeps the stored frames."""
    from fpmscope.acquisition.run import acquire, check_plan
    from fpmscope.devices.mock.microscope import MockMicroscope
    from fpmscope.rig import Plan, load_rig
    from fpmscope.workflows.connect import connect

    plan = {key: context.params.get(key) for key in Plan.model_fields}
    plan |= {"colours": parse_colours(colours), "hdr_brackets": _split_list(hdr)}
    plan = options.drop_none_values(**plan)
    simulation = options.drop_none_values(sample=sample, seed=seed)
    if resume:
        if plan or simulation or name or notes:
            print_warning("A capture is resumed with its stored plan; other options are ignored.")
        _resume_capture(output, load_rig(rig) if rig else None, mock, dry_run)
        return
    if simulation and not mock:
        raise BadParameter("--sample and --seed are for the simulated microscope: add --mock.")
    effective_rig = options.load_rig_with_overrides(rig, plan=plan)
    simulator = MockMicroscope(effective_rig, **simulation) if mock else False
    check_plan(effective_rig, output)
    _print_estimate(output, effective_rig, mock)
    if not dry_run:
        with monitor_job() as (progress, cancel), connect(effective_rig, simulator) as microscope:
            acquire(microscope, output, name=name, notes=notes, progress=progress, cancel=cancel)
        _print_capture_summary(output)


def _split_list(text: str | None) -> list[str] | None:
    return None if text is None else re.findall(r"[^\s,;]+", text.lower())


def parse_colours(text: str | None) -> list[str] | None:
    text = text and re.sub(r"\b[rgb]+\b", lambda m: m[0].translate(COLOUR_INITIALS), text.lower())
    return _split_list(text)


def _resume_capture(output: Path, rig: "Rig | None", mock: bool, dry_run: bool) -> None:
    from fpmscope.acquisition.run import resume
    from fpmscope.store.capture_format import read_capture_header
    from fpmscope.store.summary import summarise_path
    from fpmscope.workflows.connect import reconnect_for_capture

    if "simulation" in read_capture_header(output).source:
        print_message(SIMULATION_WARNING, "yellow")
    elif mock:
        message = f"{output} was not started on the simulated microscope. Omit --mock."
        raise DeviceError(message, ErrorCode.CONFLICTING_PARAMETERS)
    summary = summarise_path(output)
    print_message("{frames_stored} of {frames_planned} frames are in {path}.".format_map(summary))
    if not (summary["complete"] or dry_run):
        with monitor_job() as (progress, cancel), reconnect_for_capture(output, rig) as microscope:
            resume(microscope, output, progress=progress, cancel=cancel)
        _print_capture_summary(output)


def _print_estimate(output: Path, rig: "Rig", simulated: bool) -> None:
    from rich.filesize import decimal

    from fpmscope.acquisition.estimate import estimate_capture, get_free_bytes
    from fpmscope.acquisition.illumination import plan_patterns

    plan, cost, size = rig.plan, estimate_capture(rig, simulated), rig.plan.roi or rig.camera
    if simulated:
        print_message(SIMULATION_WARNING, "yellow")
    repeats = f", {plan.time_points} times" if plan.time_points > 1 else ""
    leds = {led for pattern in plan_patterns(rig) for led in pattern}
    illumination = "" if plan.illumination == "sequential" else f" ({plan.illumination})"
    summary = {
        "Plan": f"{len(leds)} LEDs{illumination} in {', '.join(plan.colours)}{repeats}: "
        f"{cost.frame_count} frames of {size.width_px} x {size.height_px}",
        "Duration": f"up to about {timedelta(seconds=max(1, round(cost.duration_s)))}",
        "Size": f"up to {decimal(cost.size_bytes)}, of {decimal(get_free_bytes(output))} free",
    }
    print_summary(summary)
    if plan.time_points > 1 and 0 < plan.interval_s < cost.time_point_duration_s:
        print_warning("A time point may exceed the interval. The next then starts immediately.")


def _print_capture_summary(output: Path) -> None:
    from fpmscope.store.summary import summarise_path

    summary = summarise_path(output)
    exposed = "exposed for {:.3g} to {:.3g} ms".format(*summary["exposure_ms"])
    print_message(f"Stored {summary['frames_stored']} frames in {output}, {exposed}.")
