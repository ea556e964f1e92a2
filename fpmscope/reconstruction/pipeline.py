"""From a capture to a result: self-calibrate, solve the tiles, join them, and assess the fit."""

import hashlib
import time
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from fpmscope import __version__
from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import Capture
from fpmscope.data.events import Progress, StageCode, create_emitter
from fpmscope.data.report import Report
from fpmscope.data.result import Result, ResultLayout
from fpmscope.data.tile_event import TileSolved
from fpmscope.errors import ErrorCode, ReconstructionError
from fpmscope.reconstruction import compute
from fpmscope.reconstruction.all_in_focus.layer import write_depth
from fpmscope.reconstruction.all_in_focus.planes import solve_tiles_in_focus
from fpmscope.reconstruction.assessment import Assessment, select_validated_tiles
from fpmscope.reconstruction.dpc import is_dpc_stack
from fpmscope.reconstruction.dpc_pipeline import reconstruct_dpc
from fpmscope.reconstruction.methods import DEFAULT_METHOD, get_method
from fpmscope.reconstruction.mosaic.blend import Mosaic
from fpmscope.reconstruction.mosaic.layers import list_layers, write_layers
from fpmscope.reconstruction.preview import compute_preview, create_tile_event
from fpmscope.reconstruction.selfcal import nominal
from fpmscope.reconstruction.selfcal.run import run_self_calibration
from fpmscope.reconstruction.tile_job import SolvedTile, TileJob, solve_tiles
from fpmscope.reconstruction.tile_queue import solve_colours
from fpmscope.reconstruction.tiling import choose_upsampling, split_region, validate_region
from fpmscope.reconstruction.verdict import build_verdict
from fpmscope.rig.validation import validate_arguments
from fpmscope.rlmn.weights import load_network
from fpmscope.store.result_store import create_result


@validate_arguments
def reconstruct(
    capture: Capture,
    method: str = DEFAULT_METHOD,
    *,
    output: str | Path | None = None,
    overwrite: bool = False,
    region: tuple[int, int, int, int] | None = None,
    device: str = "auto",
    weights: str | Path | None = None,
    unwrap: bool = False,
    all_in_focus: bool = False,
    executor: Executor | None = None,
    progress: Progress = None,
    cancel: CancelToken | None = None,
    recipe: dict[str, Any] | None = None,
    initial: Report | None = None,
) -> Result:
    """Reconstruct amplitude and phase; into memory, or into the OME-Zarr store `output`.

    `region` is (top, left, height, width) in camera pixels. `weights` replaces the network's own.
    `all_in_focus` takes each point of a thick sample from its own plane, and adds a depth layer.
    `executor` solves the tiles elsewhere, as on a Dask cluster that shares this one's storage.
    `overwrite` allows `output` to be the result of another capture, which is then replaced.
    `recipe` is stored with the result, for `reconstruct_many` to compare.
    `initial` is the report of an earlier result from the same rig. Self-calibration starts from it.
    A DPC capture has a closed-form solution, which replaces `method`.
    """
    progress = create_emitter(progress)
    start_time = time.perf_counter()
    cancel = cancel or CancelToken()
    settings, torch_device = get_method(method), compute.resolve_device(device, executor, cancel)
    capture, excluded_colours = nominal.drop_incomplete_colours(capture)
    nominal.require_usable_geometry(capture)
    region_px = validate_region(region or (0, 0, *capture.shape), capture.shape)
    if all(is_dpc_stack(stack, capture.na) for stack in capture.stacks):
        if all_in_focus:
            message = "A DPC capture has no depth information, so all_in_focus cannot be used."
            code = ErrorCode.CONFLICTING_PARAMETERS
            raise ReconstructionError(message, code, parameter="all_in_focus")
        arguments = capture, region_px, excluded_colours, output, progress, cancel
        return reconstruct_dpc(*arguments, recipe=recipe, overwrite=overwrite)
    weights_path = None if weights is None else Path(weights).resolve()
    if settings.network or weights is not None:
        # Refuses an invalid file before any work. A worker's device may not exist here.
        load_network(weights_path, torch.device("cpu") if executor else torch_device)
    nominal_models = [nominal.build_nominal_system(capture, stack) for stack in capture.stacks]
    upsampling = choose_upsampling(nominal_models)
    rows = split_region(region_px, nominal_models, settings.tiling)
    weights_sha256 = weights_path and hashlib.sha256(weights_path.read_bytes()).hexdigest()
    parameters = {"method": settings.name, "unwrap": unwrap, "weights": weights_sha256}
    parameters |= {"all_in_focus": True} if all_in_focus else {}  # absent in older results
    layers = list_layers(settings.network) + ("depth",) * all_in_focus
    layout = ResultLayout.from_capture(capture, region_px, upsampling, layers, parameters)
    tile_count = len(rows) * len(rows[0])
    calibration_fraction = 0.08 + 0.6 / tile_count
    solver_progress = progress.limit_range(calibration_fraction, 0.98)

    def on_tile(colour: int, tile: SolvedTile, fraction: float) -> None:
        solver_progress.report_progress(StageCode.RECONSTRUCTING, fraction)
        if progress.has_listener(TileSolved):
            progress.emit(create_tile_event(tile, colour))

    with ExitStack() as cleanup:
        writer = create_result(output, layout, recipe=recipe, overwrite=overwrite)
        cleanup.push(lambda failure, *_: writer.discard_output() if failure else None)
        pool = cleanup.enter_context(compute.open_thread_pool())
        if progress.has_listener(TileSolved) and region is None:
            progress.emit(compute_preview(capture))
        emitter = progress.limit_range(0, calibration_fraction)
        calibrations = run_self_calibration(
            capture, region_px, pool, emitter, cancel, settings, initial=initial
        )

        options = upsampling, torch_device, writer.scratch, weights_path, device
        jobs = [
            TileJob(
                stack,
                calibration.system,
                settings,
                (),
                *options,
                validated=select_validated_tiles(stack, calibration, rows, settings),
            )
            for stack, calibration in zip(capture.stacks, calibrations, strict=True)
        ]
        solve = solve_tiles_in_focus if all_in_focus else solve_tiles
        colours = solve_colours(jobs, rows, pool, executor, cancel, on_tile, solve)
        assessments = []
        for colour, tiles in enumerate(cleanup.enter_context(closing(colours))):
            mosaic = Mosaic(tiles, region_px, capture.pixel_um, upsampling, settings)
            write_layers(writer, colour, mosaic, unwrap, cancel)
            if all_in_focus:
                write_depth(writer, colour, tiles, region_px, upsampling)
            stack, calibration = capture.stacks[colour], calibrations[colour]
            assessments.append(Assessment(stack, calibration, tiles, mosaic, settings))

        run = {"device": str(torch_device), "unwrap": unwrap, "weights": weights and str(weights)}
        library_versions = {name: version(name) for name in ("torch", "numpy", "scipy")}
        report = Report(
            method=settings.name,
            verdict=build_verdict(assessments, excluded_colours, settings.verdict),
            colours=[assessment.report for assessment in assessments],
            region_px=region_px,
            settings=asdict(settings) | run | {"all_in_focus": all_in_focus},
            versions={"fpmscope": __version__} | library_versions,
            seconds=time.perf_counter() - start_time,
            simulated=capture.simulated,
            capture=capture.path and str(capture.path),
        )
        result = writer.commit(report)
    progress.report_progress(StageCode.DONE, 1)
    return result
