"""The jobs of the window's worker processes. Each imports torch only when it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpmscope.data.binning import halve_image
from fpmscope.data.capture import Capture
from fpmscope.data.result import Result
from fpmscope.data.tile_event import TileSolved
from fpmscope.region import Region
from fpmscope.rendering.figure import FigureLayout, Panel, render_figure
from fpmscope.rendering.images import is_transparent
from fpmscope.rig import Colour, Rig
from fpmscope.store.capture_store import open_capture
from fpmscope.viewmodels.display_image import DisplayImage, make_phase_image
from fpmscope.viewmodels.worker import JobContext
from fpmscope.workflows.batch import reconstruct_series
from fpmscope.workflows.batch_plan import FieldIndex, hash_weights, plan_series

PREVIEW_SIDE_PX = 192
PUPIL_PX = 192
DPC_BINNING_THRESHOLD_PX = 1200


@dataclass(frozen=True)
class ReconstructionRequest:
    capture: Path
    method: str
    region: Region | None = None
    weights: Path | None = None
    unwrap: bool = False
    device: str = "auto"
    all_in_focus: bool = False


@dataclass(frozen=True)
class DisplayTile:
    """A TileSolved event, prepared for display."""

    time: int
    colour: Colour
    region: Region  # in the capture's pixels
    amplitude: NDArray[np.float32]
    phase: NDArray[np.float32]
    pupil_phase: NDArray[np.float32]  # NaN outside the aperture
    error_curve: tuple[float, ...]
    position: int = 0


def warm_up_solver() -> None:
    """Load the solver and run it once, so that the first real job starts at full speed."""
    import tensorstore  # noqa: F401

    from fpmscope.reconstruction import dpc, pipeline, preview, refocus  # noqa: F401

    steps = np.array([(y, x) for y in (-0.04, 0, 0.04) for x in (-0.04, 0, 0.04)])
    frames = np.random.default_rng(0).uniform(0.9, 1, (len(steps), 64, 64))
    capture = Capture.from_arrays(
        frames, wavelength_um=0.5, pixel_um=1, na=0.1, illumination_na=steps
    )
    preview.compute_preview(capture)


def warm_up_preview() -> None:
    import torch

    torch.set_num_threads(1)  # leaves the other cores to acquisition
    warm_up_solver()


def run_reconstruction(context: JobContext, request: ReconstructionRequest, output: Path) -> Path:
    """Reconstruct every field as a batch does, and send a DisplayTile for each solved tile.

    Returns the result to show: a scan's first stitched slide, or else `output`.
    """
    from fpmscope.reconstruction.preview import compute_preview
    from fpmscope.stitching.scan import list_mosaics

    options: dict[str, Any] = dict(vars(request), overwrite=False)
    series = plan_series(options.pop("capture"), output, hash_weights(request.weights), options)
    capture, started = open_capture(request.capture, *series.fields[0]), series.fields[:1]

    def send_tile(tile: TileSolved) -> None:
        context.send_item(_make_display_tile(tile, capture.colours[tile.colour], started[-1]))

    region = request.region and request.region.crop_centre(PREVIEW_SIDE_PX)
    send_tile(compute_preview(capture, region))
    progress = context.progress.add_listener(FieldIndex, started.append)
    progress = progress.add_listener(TileSolved, send_tile)
    outcomes = list(reconstruct_series(series, progress, context.cancel))
    has_result = any(outcome.report for outcome in outcomes)
    for outcome in outcomes:
        # An interrupted time-lapse may end in a field with too few frames to solve.
        if outcome.error and (outcome.is_complete or not has_result):
            raise outcome.error
    return next(iter(list_mosaics(output)), output)


def compute_preview_image(
    context: JobContext, path: Path, time: int, colour: Colour, region: Region, position: int = 0
) -> DisplayImage:
    from fpmscope.reconstruction.preview import compute_preview

    capture = open_capture(path, time, position)
    index = capture.colours.index(colour)
    preview = compute_preview(capture, region, index)
    pixel_um = preview.region.width * capture.pixel_um / preview.amplitude.shape[1]
    source = f"from {capture.stacks[index].stored.sum()} {colour} frames"
    if is_transparent(preview.amplitude, preview.phase):
        return make_phase_image(preview.phase, pixel_um, f"Phase {source}")
    return DisplayImage(preview.amplitude, pixel_um, name=f"Amplitude {source}")


def compute_dpc_image(
    context: JobContext,
    frames: NDArray[Any],
    patterns: list[NDArray[np.float64]],
    rig: Rig,
    colour: Colour,
    corner: tuple[float, float],
) -> DisplayImage:
    from fpmscope.reconstruction.dpc import dpc_phase

    wavelength_um, na, pixel_um = rig.board.wavelength_um[colour], rig.objective.na, rig.pixel_um
    intensity = frames - np.float32(rig.camera.black_level or 0)
    if max(intensity.shape) > DPC_BINNING_THRESHOLD_PX and 2 * pixel_um < wavelength_um / (2 * na):
        intensity, pixel_um = halve_image(intensity), 2 * pixel_um
    phase = dpc_phase(intensity, patterns, pixel_um=pixel_um, wavelength_um=wavelength_um, na=na)
    return replace(make_phase_image(phase, pixel_um, "DPC phase"), corner=corner)


def refocus_result(
    context: JobContext, result: Result, *arguments: Any
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """`arguments` are those of `refocus_region` after `result`."""
    from fpmscope.workflows.refocus import refocus_region

    return refocus_region(result, *arguments)


def run_import(
    context: JobContext, sources: list[Path], rig: Rig | None, output: Path, options: dict[str, Any]
) -> tuple[list[str], Sequence[str]]:
    """Returns the notes and the warnings."""
    from fpmscope.importing.run import import_capture

    options |= {"progress": context.progress, "cancel": context.cancel}
    imported = import_capture(sources, rig, output, **options)
    return imported.notes, imported.warnings


def run_export(
    context: JobContext, source: Path, output: Path, options: dict[str, Any]
) -> list[Path]:
    from fpmscope.formats.export import export

    return export(source, output, progress=context.progress, cancel=context.cancel, **options)


def run_figure(
    context: JobContext, panels: list[Panel], layout: FigureLayout, file_format: str
) -> bytes:
    return render_figure(panels, layout, file_format)


def list_gpus(context: JobContext) -> dict[str, str]:
    """Each GPU's name, by its `device` argument."""
    import torch

    return {f"cuda:{n}": torch.cuda.get_device_name(n) for n in range(torch.cuda.device_count())}


def _make_display_tile(tile: TileSolved, colour: Colour, field: FieldIndex) -> DisplayTile:
    pupil = tile.pupil
    inside = np.abs(pupil) > 0.2 * np.abs(pupil).max()
    phase = np.where(inside, np.angle(pupil), np.nan).astype(np.float32)
    # An oblong tile samples the pupil more finely along its longer side.
    rows, columns = (
        np.linspace(indices[0], indices[-1], PUPIL_PX).round().astype(int)
        for indices in (np.flatnonzero(inside.any(axis)) for axis in (1, 0))
    )
    images = tile.amplitude, tile.phase, phase[np.ix_(rows, columns)]
    error_curve = tuple(map(float, tile.error_curve))
    return DisplayTile(field.time, colour, tile.region, *images, error_curve, field.position)
