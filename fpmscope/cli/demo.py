"""fpmscope demo"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from fpmscope.cli.console import monitor_job, print_message, print_summary, print_verdict


def run_demo_command(
    output: Annotated[Path, Option("--output", "-o", help="A directory.")] = Path("fpmscope-demo"),
    sample: Annotated[Literal["tissue", "cells", "usaf"], Option(help="The slide.")] = "tissue",
    seed: Annotated[int, Option(help="Seeds the slide and rig errors.")] = 0,
) -> None:
    """Capture and reconstruct on the simulated microscope, without a window."""
    print_message("SIMULATED microscope, with errors that are unknown to the solver.", "yellow")
    with monitor_job() as (progress, cancel):
        from fpmscope.workflows.demo import run_demo

        capture, result, overview, truth = run_demo(output, sample, seed, progress, cancel)
    summary = {
        entry.colour.title(): f"resolution {entry.resolution_um:.2f} µm "
        f"(one frame: {entry.wavelength_um / capture.na:.2f} µm), "
        f"defocus {entry.defocus_um:+.1f} µm (true: {truth.defocus_um[entry.colour]:+.1f})"
        for entry in result.report.colours
    }
    print_summary(summary | {"Capture": capture.path, "Result": result.path, "Overview": overview})
    print_verdict(dict(result.report.verdict))
