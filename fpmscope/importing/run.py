"""Copy another program's frames into a capture, and validate them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import cycle
from operator import call
from pathlib import Path
from typing import Literal

import numpy as np

from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import Capture
from fpmscope.data.events import EventEmitter, Progress, StageCode, create_emitter
from fpmscope.errors import DataError, ErrorCode
from fpmscope.files import get_store_name, open_draft, translate_write_errors
from fpmscope.formats.readers.orders import LedOrder
from fpmscope.formats.readers.source import Frame
from fpmscope.importing.brackets import fit_bracket_merger
from fpmscope.importing.plan import ImportPlan, plan_import
from fpmscope.importing.request import ImportChannel, ImportRequest
from fpmscope.importing.validation import (
    DuplicateDetector,
    ImportIssue,
    check_import,
    check_raw_format,
)
from fpmscope.rig import COLOURS, Colour, Rig, load_rig
from fpmscope.rig.design import require_feasible_design
from fpmscope.rig.sampling import require_min_pixel_size
from fpmscope.rig.validation import validate_arguments
from fpmscope.store.capture_format import CaptureHeader
from fpmscope.store.capture_store import open_capture
from fpmscope.store.capture_writer import (
    CaptureWriter,
    check_capture_path,
    commit_capture,
    create_capture,
)

REQUEST_FIELDS = {field.name for field in fields(ImportRequest)}
WRITER_THREADS = 2
COPY_PROGRESS_FRACTION = 0.9


@dataclass(frozen=True)
class ImportResult:
    capture: Capture
    notes: list[str]  # how the files were read
    warnings: list[ImportIssue]  # suspected mismatches without a certain fix


@validate_arguments
def import_capture(
    sources: str | Path | Sequence[str | Path],
    rig: Rig | str | Path | None,
    output: str | Path,
    *,
    order: LedOrder | None = None,
    disc_radius: float | None = None,
    leds: str | Path | None = None,
    patterns: str | Path | None = None,
    exposures: str | Path | None = None,
    brackets: Sequence[float] = (),
    amplitude: bool | None = None,
    colours: Sequence[Colour] = (),
    time_lapse: bool = False,
    raw_shape: str | None = None,
    raw_dtype: str | None = None,
    na: float | None = None,
    magnification: float | None = None,
    pixel_um: float | None = None,
    wavelength_nm: float | Sequence[float] = (),
    pitch_mm: float | None = None,
    height_mm: float | None = None,
    grid: str | None = None,
    check: bool = True,
    progress: Progress = None,
    cancel: CancelToken | None = None,
) -> ImportResult:
    """Copy files, directories or glob patterns into the new capture `output`, atomically.

    Arguments that are None come from the files, then from `rig`. The arguments from `na` to `grid`
    replace a rig, or override its values. If the frames contradict an argument, the error's
    `parameter` and `suggestion` give the fix. docs/your-own-data.md describes each one.
    """
    arguments = {name: value for name, value in locals().items() if name in REQUEST_FIELDS}
    progress = create_emitter(progress)
    output, cancel = Path(output), cancel or CancelToken()
    check_capture_path(output)
    progress.report_progress(StageCode.READING_FILES, 0)
    request = replace(
        ImportRequest(**arguments),
        sources=[sources] if isinstance(sources, str | Path) else list(sources),
        rig=load_rig(rig) if isinstance(rig, str | Path) else rig,
        brackets=list(brackets),
        wavelength_nm=np.ravel(wavelength_nm).tolist(),
    )
    try:
        return _run_import(request, output, progress, cancel)
    except DataError as error:
        if order or error.code != ErrorCode.FRAME_ORDER_MISMATCH:
            raise
        order = error.values["suggestion"]
        warning = ImportIssue(f"{error} That order was used.", error.code, **error.values)
    result = _run_import(replace(request, order=order), output, progress, cancel)
    return replace(result, warnings=[warning, *result.warnings])


def _run_import(
    request: ImportRequest, output: Path, progress: EventEmitter, cancel: CancelToken
) -> ImportResult:
    plan = plan_import(request, cancel)
    rig, channels = plan.rig, plan.channels
    if missing := plan.missing_arguments:
        message = f"{channels[0].sources[0].path} needs a rig, or else {', '.join(missing)}."
        raise DataError(message, ErrorCode.RIG_REQUIRED, parameter="rig", parameters=(*missing,))
    for channel in channels if request.check else ():
        wavelength_um = rig.board.wavelength_um[channel.stack.colour]
        require_min_pixel_size(rig, wavelength_um, max(channel.sources[0].shape[1:3]))
        require_feasible_design(rig, channel.stack.colour, channel.stack.led_xyz_mm)
    with ExitStack() as cleanup:
        with translate_write_errors(output):
            draft = cleanup.enter_context(open_draft(output.absolute().parent)) / output.name
        copy_progress = progress.limit_range(0, COPY_PROGRESS_FRACTION if request.check else 1)
        # The source files remain, so frames need not be flushed to disk one by one.
        with create_capture(draft, _build_header(plan, request, output), durable=False) as writer:
            warnings = plan.warnings + _copy_frames(
                channels, request, writer, copy_progress, cancel
            )
        if request.check:
            progress.report_progress(StageCode.CHECKING_FRAMES, COPY_PROGRESS_FRACTION)
            capture = open_capture(draft)
            if request.raw_shape:
                check_raw_format(capture.stacks[0])
            warnings += check_import(capture, channels, cancel)
        cancel.check()
        commit_capture(draft, output)
    progress.report_progress(StageCode.DONE, 1)
    notes = [note for channel in channels for note in _iter_notes(rig, channel)]
    return ImportResult(open_capture(output), list(dict.fromkeys(notes)), warnings)


def _build_header(plan: ImportPlan, request: ImportRequest, output: Path) -> CaptureHeader:
    rig, channels = plan.rig, plan.channels
    sources = [source for channel in channels for source in channel.sources]
    dtype: Literal["uint8", "uint16", "float32"] = "float32"
    if channels[0].amplitude:
        # The counts may have been scaled or offset too, so the solver estimates the levels.
        rig = rig.changed(camera=rig.camera.changed(black_level=None, white_level=None))
    elif not request.brackets and all(np.can_cast(source.dtype, np.uint16) for source in sources):
        dtype = "uint8" if all(source.dtype.itemsize == 1 for source in sources) else "uint16"
    paths = [str(source.path.resolve()).encode(errors="replace").decode() for source in sources]
    return CaptureHeader(
        rig=rig,
        shape=(sources[0].shape[1], sources[0].shape[2]),
        dtype=dtype,
        stacks=[channel.stack for channel in channels],
        time_points=channels[0].time_points,
        name=get_store_name(output),
        source={"imported": paths, "amplitude": channels[0].amplitude, "order": channels[0].order},
    )


def _copy_frames(
    channels: list[ImportChannel],
    request: ImportRequest,
    writer: CaptureWriter,
    progress: EventEmitter,
    cancel: CancelToken,
) -> list[ImportIssue]:
    """Reading overlaps with compression, and the buffer bounds the frames in memory."""
    detectors = [DuplicateDetector(channel) for channel in channels]

    def iter_writes() -> Iterator[Callable[[], None]]:
        for colour, channel in enumerate(channels):
            frames = _iter_intensities(channel, request, writer.header, cancel)
            for number, (frame, exposure_ms) in enumerate(zip(frames, cycle(channel.exposure_ms))):
                if request.check:
                    detectors[colour].add_frame(number, frame)
                time, index = divmod(number, channel.stack.frame_count)
                yield partial(writer.write, time, colour, index, frame, float(exposure_ms))

    with ThreadPoolExecutor(WRITER_THREADS) as pool:
        for count, _ in enumerate(pool.map(call, iter_writes(), buffersize=WRITER_THREADS), 1):
            cancel.check()
            progress.report_progress(StageCode.COPYING_FRAMES, count / writer.header.frames_planned)
    return [warning for detector in detectors for warning in detector.list_warnings()]


def _iter_intensities(
    channel: ImportChannel, request: ImportRequest, header: CaptureHeader, cancel: CancelToken
) -> Iterator[Frame]:
    if request.brackets:
        merger = fit_bracket_merger(channel, header.rig.camera, request, cancel)
        yield from map(merger.merge_images, channel.iter_brackets())
        return
    for (image,) in channel.iter_brackets():
        frame = image.astype(header.dtype, copy=False)
        # Noise can make an amplitude negative, so squaring must keep the sign.
        yield frame * np.abs(frame) if channel.amplitude else frame


def _iter_notes(rig: Rig, channel: ImportChannel) -> Iterator[str]:
    colour, first = channel.stack.colour, channel.sources[0]
    values = "amplitude" if channel.amplitude else "intensity"
    more = f" and {len(channel.sources) - 1} more" if len(channel.sources) > 1 else ""
    order = f"order {channel.order}" if channel.order else f"LEDs as in {channel.led_origin}"
    yield (
        f"{colour.title()}, {rig.board.wavelength_um[colour] * 1000:.0f} nm: "
        f"{channel.stack.frame_count} frames of {values}, {order}, from {first.path}{more}."
    )
    if patterns := channel.stack.patterns:
        led_count, max_count = len(channel.stack.led_xyz_mm), max(map(len, patterns))
        yield f"The patterns use {led_count} LEDs, up to {max_count} in a frame."
    if channel.bracket_count > 1:
        yield f"Each frame was merged from {channel.bracket_count} exposures."
    if first.metadata.magnification is not None:
        yield f"From the file: NA {rig.objective.na:g}, {rig.pixel_um:.4g} µm pixels at the sample."
    if len(first.shape) == 4:
        yield f"The images are RGB, so their {COLOURS[channel.rgb_index]} channel was used."
    for source in channel.sources:
        yield from source.notes
