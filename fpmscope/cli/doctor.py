"""fpmscope doctor"""

import json
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, echo

from fpmscope.cli.console import monitor_job, print_message
from fpmscope.cli.options import JsonOption, MockOption, RigOption, load_rig_with_overrides

STATUS_STYLES = {"ok": None, "warning": "yellow", "failed": "bold red", "skipped": "dim"}


def run_doctor_command(
    rig: RigOption = None,
    producer: Annotated[Path | None, Option(help="The GenTL producer.", metavar="CTI")] = None,
    port: Annotated[str | None, Option(help="The LED board's port, such as COM3.")] = None,
    mock: MockOption = False,
    as_json: JsonOption = False,
) -> None:
    """Check the camera, the LED board and the light path, and print how to fix each failure."""
    from fpmscope.workflows.diagnostics.doctor import run_diagnostics

    camera, link = {"producer": str(producer)} if producer else {}, {"port": port} if port else {}
    effective_rig = load_rig_with_overrides(rig, camera=camera, link=link)
    with monitor_job() as (progress, cancel):
        diagnosis = run_diagnostics(effective_rig, mock, progress=progress, cancel=cancel)
    if as_json:
        echo(json.dumps(diagnosis.to_json(), indent=2))
    else:
        for check in diagnosis.checks:
            line = f"{check.status:8} {check.part:14} {check.message}"
            print_message(line, STATUS_STYLES[check.status])
    raise Exit(0 if diagnosis.ok else 1)
