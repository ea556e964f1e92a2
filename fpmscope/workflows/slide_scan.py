"""A whole scan: an overview to choose the area on, then capture, reconstruction and stitching."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from fpmscope.acquisition import run
from fpmscope.acquisition.frame_acquirer import FrameAcquirer
from fpmscope.acquisition.frame_specs import select_region
from fpmscope.acquisition.microscope import Microscope
from fpmscope.acquisition.parallax import Signal, select_led_pair
from fpmscope.acquisition.scan_plan import check_reachable, require_stage
from fpmscope.cancellation import CancelToken
from fpmscope.data.events import Progress, create_emitter
from fpmscope.errors import ArgumentError
from fpmscope.files import get_store_name
from fpmscope.reconstruction.methods import DEFAULT_METHOD, get_method
from fpmscope.rig import Plan, Scan
from fpmscope.rig.validation import validate_arguments
from fpmscope.store.capture_format import StagePosition
from fpmscope.store.result_store import check_result_path
from fpmscope.workflows.batch import BatchResult, reconstruct_many

CAPTURE_FRACTION = 0.5  # of the progress


@validate_arguments
def scan_slide(
    microscope: Microscope,
    path: str | Path,
    plan: Plan | None = None,
    *,
    result: str | Path | None = None,
    method: str = DEFAULT_METHOD,
    resume: bool = False,
    name: str = "",
    notes: str = "",
    progress: Progress = None,
    cancel: CancelToken | None = None,
    on_outcome: Callable[[BatchResult], None] = lambda outcome: None,
) -> list[BatchResult]:
    """Capture the plan's scan as `path`, reconstruct its fields as `result`, and stitch them.

    With `resume`, the scan that `path` holds is continued from wherever it was interrupted.
    Returns the outcome of each field, followed by that of each mosaic.
    """
    progress, result = create_emitter(progress), Path(result or get_result_path(Path(path)))
    get_method(method)  # these two must not fail only after the capture
    check_result_path(result)
    events = progress.limit_range(0, CAPTURE_FRACTION)
    if resume:
        run.resume(microscope, path, progress=events, cancel=cancel)
    elif (plan or microscope.rig.plan).scan is None:
        message = "The plan has no scan. Pass one, such as Plan(scan=Scan(size_mm=(5, 5)))."
        raise ArgumentError(message, parameter="plan")
    else:
        run.acquire(microscope, path, plan, name=name, notes=notes, progress=events, cancel=cancel)
    events = progress.limit_range(CAPTURE_FRACTION, 1)
    return reconstruct_many(
        [path], result, method, progress=events, cancel=cancel, on_outcome=on_outcome
    )


def get_result_path(capture: Path) -> Path:
    return capture.with_name(f"{get_store_name(capture)}_result.ome.zarr")


def iter_overview_frames(
    microscope: Microscope, plan: Plan, positions: Sequence[StagePosition], cancel: CancelToken
) -> Iterator[Signal]:
    """One oblique bright-field frame at each position, without focusing. Nothing is stored."""
    stage = require_stage(microscope.stage, Scan(autofocus=False))
    check_reachable(stage, positions)
    rig = microscope.rig.changed(plan=plan)
    row = select_led_pair(rig, "green" if "green" in plan.colours else plan.colours[0])[0]
    with microscope.preserve_settings(plan.gain_db):
        select_region(microscope.camera, plan.roi)
        acquirer = FrameAcquirer(microscope, rig, cancel)
        acquirer.meter_exposures([row])
        for field in positions:
            stage.move_to(*stage.settings.convert_to_stage(field.x_um, field.y_um), cancel=cancel)
            pixels = acquirer.acquire_metered_frame(row)[0].pixels
            yield np.subtract(pixels, acquirer.black_level, dtype=np.float32)
