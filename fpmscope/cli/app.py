"""The list of commands, and the window that opens without one."""

from typing import Annotated

import typer

from fpmscope import __version__
from fpmscope.cli import (
    acquire,
    calibrate,
    demo,
    doctor,
    export,
    figure,
    import_,
    info,
    measure,
    reconstruct,
    scan,
    stitch,
    train,
)
from fpmscope.cli.options import MockOption, RigOption

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("demo")(demo.run_demo_command)
app.command("calibrate")(calibrate.run_calibrate_command)
app.command("acquire")(acquire.run_acquire_command)
app.command("scan")(scan.run_scan_command)
app.command("import")(import_.run_import_command)
app.command("reconstruct")(reconstruct.run_reconstruct_command)
app.command("stitch")(stitch.run_stitch_command)
app.command("measure")(measure.run_measure_command)
app.command("export")(export.run_export_command)
app.command("figure")(figure.run_figure_command)
app.command("methods")(figure.run_methods_command)
app.command("info")(info.run_info_command)
app.command("doctor")(doctor.run_doctor_command)
app.command("train")(train.run_train_command)


@app.callback(invoke_without_command=True)
def launch_window(
    context: typer.Context,
    mock: MockOption = False,
    rig: RigOption = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Run a Fourier ptychographic microscope. Without a command, open the window."""
    if version:
        typer.echo(f"fpmscope {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        from fpmscope.gui.app import run_application

        raise typer.Exit(run_application(rig, mock))
    if mock or rig:
        context.fail(f"Put --mock and --rig after the command {context.invoked_subcommand}.")
