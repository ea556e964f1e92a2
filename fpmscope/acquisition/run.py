"""Start a capture, or resume an incomplete one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from fpmscope.acquisition.estimate import estimate_capture, require_disk_space
from fpmscope.acquisition.frame_acquirer import FrameAcquirer
from fpmscope.acquisition.frame_specs import list_pattern_rows, plan_stacks, select_region
from fpmscope.acquisition.latency import reset_latency
from fpmscope.acquisition.microscope import Microscope
from fpmscope.acquisition.pause import Pause
from fpmscope.acquisition.scan_plan import check_field_count, plan_positions
from fpmscope.acquisition.sequencer import Sequencer, count_finished_frames
from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import Capture
from fpmscope.data.events import FrameStored, Progress, StageCode, create_emitter
from fpmscope.data.limits import check_stack_shape
from fpmscope.errors import DeviceError, ErrorCode, FpmError, RigError, StoreError
from fpmscope.region import Region
from fpmscope.rig import Board, Plan, Rig
from fpmscope.rig.design import require_feasible_design
from fpmscope.rig.plan import RoiSettings
from fpmscope.rig.validation import validate_arguments
from fpmscope.store.capture_format import CaptureHeader
from fpmscope.store.capture_store import open_capture
from fpmscope.store.capture_writer import CaptureWriter, check_capture_path, create_capture

BLACK_TOLERANCE = 0.005  # of the camera's range; more means that its settings have changed
_RESTORE_HINT = "Restore the settings, or start a new capture."


@validate_arguments
def acquire(
    microscope: Microscope,
    path: str | Path,
    plan: Plan | None = None,
    *,
    name: str = "",
    notes: str = "",
    progress: Progress = None,
    cancel: CancelToken | None = None,
    pause: Pause | None = None,
    on_frame: Callable[[FrameStored], object] | None = None,
) -> Capture:
    """Record `plan`, or else the rig's own, into a new capture, and return its first time point.

    Nothing is created until illumination is detected. After any later failure the stored frames
    are kept, and `resume` acquires the rest.
    """
    progress = create_emitter(progress).add_listener(FrameStored, on_frame)
    path, cancel = Path(path), cancel or CancelToken()
    rows, columns = microscope.camera.limits.sensor_shape
    sensor = microscope.rig.camera.changed(height_px=rows, width_px=columns)
    rig = microscope.rig.changed(camera=sensor, plan=plan or microscope.rig.plan)
    if rig.calibration and rig.calibration.simulated and not microscope.camera.info.simulated:
        raise RigError(
            "This rig was calibrated on the simulated microscope, so its values are wrong for "
            "real hardware. Use the real microscope's rig file, or calibrate on it."
        )
    check_plan(rig, path)
    with microscope.preserve_settings(rig.plan.gain_db):
        reset_latency(microscope.camera)  # every run measures it again
        roi = select_region(microscope.camera, rig.plan.roi)
        stacks = plan_stacks(rig, roi)
        positions = plan_positions(rig, microscope.stage, roi.shape)
        check_stack_shape((stacks[0].frame_count, *roi.shape), "the plan")
        progress.report_progress(StageCode.FINDING_EXPOSURE, 0)
        acquirer = FrameAcquirer(microscope, rig, cancel)
        for stack in stacks:
            acquirer.meter_exposures(list_pattern_rows(rig, stack))
        bias = acquirer.bias
        camera = sensor.changed(black_level=acquirer.black_level, white_level=bias.white_level)
        plan = rig.plan.changed(roi=RoiSettings.from_region(roi), gain_db=bias.gain_db or 0)
        dtype: Literal["uint8", "uint16"] = "uint8" if bias.pixels.itemsize == 1 else "uint16"
        source = _describe_source(microscope)
        if positions and (stage := microscope.stage):
            source["stage"] = {"origin_id": stage.origin_id, "start_um": list(stage.get_position())}
            rig = rig.changed(stage=stage.settings)
        header = CaptureHeader(
            rig=rig.changed(camera=camera, plan=plan),  # with the values that the camera applied
            shape=roi.shape,
            dtype="float32" if plan.merges_exposures else dtype,
            stacks=stacks,
            time_points=rig.plan.time_points,
            positions=positions,
            corner_px=(roi.top, roi.left),
            simulated=microscope.camera.info.simulated,
            name=name,
            notes=notes,
            source=source,
        )
        with create_capture(path, header) as writer, _add_stored_count(writer):
            Sequencer(acquirer, writer, progress).run(pause)
    return open_capture(path)


@validate_arguments
def resume(
    microscope: Microscope,
    path: str | Path,
    *,
    progress: Progress = None,
    cancel: CancelToken | None = None,
    pause: Pause | None = None,
    on_frame: Callable[[FrameStored], object] | None = None,
) -> Capture:
    """Acquire a capture's missing frames, following its stored plan."""
    progress = create_emitter(progress).add_listener(FrameStored, on_frame)
    path, cancel = Path(path), cancel or CancelToken()
    with CaptureWriter(path) as writer:
        header, rig = writer.header, writer.header.rig
        stored_fraction = count_finished_frames(writer) / header.frames_planned
        if stored_fraction < 1:
            _require_same_devices(microscope, header, path)
            require_disk_space(path, int(estimate_capture(rig).size_bytes * (1 - stored_fraction)))
            with _add_stored_count(writer), microscope.preserve_settings(rig.plan.gain_db):
                reset_latency(microscope.camera)
                roi = select_region(microscope.camera, rig.plan.roi)
                progress.report_progress(StageCode.FINDING_EXPOSURE, stored_fraction)
                acquirer = FrameAcquirer(microscope, rig, cancel)
                _require_same_levels(acquirer, roi, header)
                for stack in header.stacks:
                    acquirer.meter_exposures(list_pattern_rows(rig, stack))
                Sequencer(acquirer, writer, progress).run(pause)
    return open_capture(path)


def check_plan(rig: Rig, path: Path) -> None:
    """Reject a new capture that could not be completed or used, without accessing a device."""
    check_capture_path(path)
    if not rig.plan.select_leds(rig.board):
        raise RigError("Every LED of the window is listed under `dead_leds`. Increase `window`.")
    if scan := rig.plan.scan:
        size = rig.plan.roi or rig.camera
        check_field_count(scan, (size.height_px, size.width_px), rig.pixel_um)
    for colour in rig.plan.colours:
        require_feasible_design(rig, colour)
    require_disk_space(path, estimate_capture(rig).size_bytes)


@contextmanager
def _add_stored_count(writer: CaptureWriter) -> Iterator[None]:
    try:
        yield
    except FpmError as error:
        path, stored = writer.path, count_finished_frames(writer)
        planned = writer.header.frames_planned
        note = f"{stored} of {planned} frames are safe in {path}. Resume the capture for the rest."
        if writer.header.positions:
            done, total = (
                count // writer.header.frames_per_time_point for count in (stored, planned)
            )
            note = f"{done} of {total} fields are finished in {path}. Resume the scan for the rest."
        values = {"stored_count": stored, "planned_count": planned, "capture_path": path}
        raise type(error)(f"{error}\n{note}", error.code, **error.values | values) from error


def _describe_source(microscope: Microscope) -> dict[str, Any]:
    source: dict[str, Any] = {
        "camera": asdict(microscope.camera.info),
        "pixel_format": microscope.camera.pixel_format,
        "board": microscope.board.description,
    }
    if mock := microscope.mock:
        source["simulation"] = {"seed": mock.seed, "sample": mock.sample, "focus_um": mock.focus_um}
        source["simulated_epoch_s"] = mock.epoch_s
        source["simulated_stage_axes"] = microscope.rig.stage.axes
    return source


def _get_identity(source: dict[str, Any], board: Board) -> dict[str, Any]:
    """The values that must not change during a capture."""
    identity: dict[str, Any] = source["camera"] | source.get("simulation", {}) | board.get_wiring()
    return identity | {"pixel_format": source.get("pixel_format")}


def _require_same_devices(microscope: Microscope, header: CaptureHeader, path: Path) -> None:
    if "camera" not in header.source:
        message = f"{path} was imported, so it cannot be resumed."
        raise StoreError(message, ErrorCode.WRONG_FILE_TYPE, path=path)
    if header.simulated != microscope.camera.info.simulated:
        kind = "simulated" if header.simulated else "real"
        message = f"{path} was started on a {kind} microscope, and only that can resume it."
        raise DeviceError(message, ErrorCode.DEVICE_CHANGED, keys=["simulated"])
    expected = _get_identity(header.source, header.rig.board)
    actual = _get_identity(_describe_source(microscope), microscope.board.layout)
    if keys := [key for key in expected if expected[key] != actual.get(key)]:
        changes = "; ".join(f"{k} was {expected[k]!r} and is {actual.get(k)!r}" for k in keys)
        message = f"The microscope has changed since {path} was started: {changes}. {_RESTORE_HINT}"
        raise DeviceError(message, ErrorCode.DEVICE_CHANGED, keys=keys)


def _require_same_levels(acquirer: FrameAcquirer, roi: Region, header: CaptureHeader) -> None:
    stored, black, white = header.rig.camera, acquirer.black_level, acquirer.bias.white_level
    is_same = (roi[:2], roi.shape, white) == (header.corner_px, header.shape, stored.white_level)
    if not is_same or abs(black - (stored.black_level or 0)) > BLACK_TOLERANCE * white:
        raise DeviceError(
            "The camera's region, black level or white level has changed since the capture was "
            f"started (black level {stored.black_level}, now {black}). {_RESTORE_HINT}",
            ErrorCode.DEVICE_CHANGED,
        )
