"""fpmscope calibrate"""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fpmscope.cli.acquire import SIMULATION_WARNING
from fpmscope.cli.console import monitor_job, print_message, print_warning
from fpmscope.cli.options import MockOption, RigOption, SampleOption, SeedOption

if TYPE_CHECKING:
    from fpmscope.devices.mock.microscope import MockMicroscope
    from fpmscope.rig import Rig

EXIT_CHECK_FAILED = 3


def run_calibrate_command(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The measured rig, NAME.toml.")
    ] = None,
    rig: RigOption = None,
    mock: MockOption = False,
    capture: Annotated[
        Path | None, typer.Option("--from", help="Use a stored capture, and no microscope.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only tell whether the rig's calibration still holds.")
    ] = False,
    skip: Annotated[
        list[str] | None,
        typer.Option(
            help="Steps to leave out: devices, pixel-size, camera, wiring, focus, geometry, "
            "flat-field, leds, aberration, stage."
        ),
    ] = None,
    division_um: Annotated[float, typer.Option(help="Of the stage micrometer.")] = 10.0,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="No prompts; skip steps that need another slide.")
    ] = False,
    sample: SampleOption = None,
    seed: SeedOption = None,
) -> None:
    """Measure the microscope, and save it as a rig file with a one-page report."""
    if check == (output is not None):
        raise typer.BadParameter("Give either -o NAME.toml to calibrate, or --check.")
    if mock and capture:
        raise typer.BadParameter("--from needs no microscope: leave out --mock.")
    if not mock and (sample or seed is not None):
        raise typer.BadParameter("--sample and --seed need --mock.")

    from fpmscope.calibration.profile import check_destination
    from fpmscope.calibration.step_table import CHECK_STEP
    from fpmscope.cli.operator import TerminalOperator
    from fpmscope.rig import Rig, load_rig
    from fpmscope.store.capture_store import open_capture
    from fpmscope.workflows import calibrate as workflow
    from fpmscope.workflows.connect import connect

    nominal_rig = load_rig(rig) if rig else None
    if output:
        check_destination(output)
    operator = TerminalOperator(interactive=not (yes or mock or capture))
    with ExitStack() as devices:
        if capture:
            source: Any = open_capture(capture)
        else:
            simulation = mock and _create_mock(nominal_rig or Rig(), sample or "tissue", seed or 0)
            source = devices.enter_context(connect(nominal_rig, simulation))
        if output is None:
            if not operator.ready_for(CHECK_STEP):
                return
            with monitor_job() as (progress, cancel):
                result = workflow.check_calibration(
                    source, rig=nominal_rig, progress=progress, cancel=cancel
                )
            operator.note(CHECK_STEP, result)
            raise typer.Exit(0 if result.is_ok else EXIT_CHECK_FAILED)
        names = " ".join(skip or ()).lower().replace(",", " ").replace("-", "_").split()
        saved = workflow.calibrate(
            source, output, rig=nominal_rig, skip=names, division_um=division_um, operator=operator
        )
    print_message(f"\nSaved the rig as {saved.path}, and its report as {saved.report}.")
    if saved.previous:
        print_message(f"The rig file that was there is kept as {saved.previous}.")


def _create_mock(rig: "Rig", sample: Any, seed: int) -> "MockMicroscope":
    """With the imperfections of a fresh build, unless `rig` is calibrated."""
    from fpmscope.devices.mock.flaws import fresh_build
    from fpmscope.devices.mock.microscope import MockMicroscope

    print_warning(SIMULATION_WARNING)
    imperfections = None if rig.calibration else fresh_build(rig, seed)
    return MockMicroscope(rig, seed=seed, sample=sample, flaws=imperfections)
