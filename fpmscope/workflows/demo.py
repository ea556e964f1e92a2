"""Capture, reconstruct and render an overview on the simulated microscope."""

from pathlib import Path
from typing import NamedTuple

from fpmscope.acquisition.run import acquire
from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import Capture
from fpmscope.data.events import Progress, StageCode, create_emitter
from fpmscope.data.result import Result
from fpmscope.devices.mock.flaws import Flaws
from fpmscope.devices.mock.microscope import MockMicroscope, SampleName
from fpmscope.errors import ErrorCode, StoreError
from fpmscope.reconstruction.pipeline import reconstruct
from fpmscope.rendering.plots import save_overview
from fpmscope.rig import COLOURS, Plan, Rig
from fpmscope.rig.plan import RoiSettings
from fpmscope.workflows.connect import connect

SIDE_PX = 384


class DemoResult(NamedTuple):
    capture: Capture
    result: Result
    overview: Path
    truth: Flaws  # what self-calibration has to estimate


def run_demo(
    directory: Path, sample: SampleName, seed: int, progress: Progress, cancel: CancelToken
) -> DemoResult:
    """Write capture.ome.zarr, result.ome.zarr and overview.png to `directory`."""
    progress = create_emitter(progress)
    capture_path, result_path, overview = paths = [
        directory / name for name in ("capture.ome.zarr", "result.ome.zarr", "overview.png")
    ]
    if existing := [path.name for path in paths if path.exists()]:
        message = f"{directory} already contains {existing[0]}. Choose another directory."
        raise StoreError(message, ErrorCode.INVALID_OUTPUT_PATH, parameter="output")
    region = RoiSettings(width_px=SIDE_PX, height_px=SIDE_PX)
    rig = Rig(plan=Plan(colours=COLOURS if sample == "tissue" else ("green",), roi=region))
    mock = MockMicroscope(rig, seed=seed, sample=sample)
    name, capturing = f"Simulated {sample}", progress.limit_range(0, 0.25)
    with connect(rig, mock) as microscope:
        capture = acquire(microscope, capture_path, name=name, progress=capturing, cancel=cancel)
    solving = progress.limit_range(0.25, 0.95)
    result = reconstruct(capture, output=result_path, progress=solving, cancel=cancel)
    progress.report_progress(StageCode.DRAWING_OVERVIEW, 0.95)
    save_overview(capture, result, overview)
    return DemoResult(capture, result, overview, mock.flaws)
