"""Check each part of the microscope separately, then the light path from board to camera."""

import platform
from contextlib import ExitStack
from dataclasses import asdict

from fpmscope import __version__
from fpmscope.acquisition.microscope import Microscope
from fpmscope.cancellation import CancelToken
from fpmscope.data.events import Progress, StageCode, create_emitter
from fpmscope.devices import serial_line
from fpmscope.devices.board import LedBoard
from fpmscope.devices.camera import Camera, CameraInfo, ValueRange
from fpmscope.devices.open import find_cameras, open_board, open_camera, open_stage
from fpmscope.devices.stage import Stage
from fpmscope.errors import DeviceError
from fpmscope.rig import Rig
from fpmscope.rig.design import design
from fpmscope.workflows.connect import connect
from fpmscope.workflows.diagnostics.findings import CheckStatus, Diagnosis
from fpmscope.workflows.diagnostics.findings import FindingCode as Code
from fpmscope.workflows.diagnostics.light_check import check_illumination, get_axial_led


def run_diagnostics(
    rig: Rig | None = None,
    mock: bool = False,
    *,
    progress: Progress = None,
    cancel: CancelToken | None = None,
) -> Diagnosis:
    """The devices must not be open elsewhere. One LED lights briefly."""
    progress, diagnosis = create_emitter(progress), Diagnosis()
    rig, cancel = rig or Rig(), cancel or CancelToken()
    progress.report_progress(StageCode.CHECKING_COMPUTER, 0)
    _check_computer(diagnosis)
    _check_rig(diagnosis, rig)
    with ExitStack() as devices:
        progress.report_progress(StageCode.CHECKING_CAMERA, 0.3)
        simulation = devices.enter_context(connect(rig, mock=True)) if mock else None
        camera = simulation.camera if simulation else None
        if camera:
            _record_camera(diagnosis, camera.info, None)
            _check_frame(diagnosis, camera, cancel)
        elif rig.camera.driver == "micromanager":
            with diagnosis.record_errors("Camera"):
                opened_camera = devices.enter_context(open_camera(rig))
                _record_camera(diagnosis, opened_camera.info, None)
                _check_frame(diagnosis, opened_camera, cancel)
                camera = opened_camera
        else:
            camera = _check_cameras(diagnosis, rig, devices, cancel)
        with diagnosis.record_errors("Stage"):
            if stage := None if mock else open_stage(rig):
                _check_stage(diagnosis, devices.enter_context(stage))
        progress.report_progress(StageCode.CHECKING_LED_BOARD, 0.6)
        board = None
        with diagnosis.record_errors("LED board"):
            opened = simulation.board if simulation else devices.enter_context(_open_board(rig))
            _check_board(diagnosis, rig, opened)
            board = opened
        progress.report_progress(StageCode.CHECKING_LIGHT, 0.8)
        if not (camera and board and camera.limits.exposure_ms):
            diagnosis.add("Light", "skipped", Code.LIGHT_UNTESTED)
            return diagnosis
        with diagnosis.record_errors("Light"):
            values = check_illumination(Microscope(rig, camera, board), cancel)
            diagnosis.add("Light", "ok", Code.LIGHT_DETECTED, **values)
            if latency := camera.latency_frames:
                diagnosis.add("Light", "warning", Code.LATENCY_CORRECTED, latency_frames=latency)
    return diagnosis


def _check_computer(diagnosis: Diagnosis) -> None:
    system = f"fpmscope {__version__}, Python {platform.python_version()}, {platform.platform()}"
    try:
        import torch

        from fpmscope.reconstruction.compute import count_usable_cpus, resolve_local_device
    except (ImportError, OSError) as error:
        diagnosis.add("Computer", "failed", Code.TORCH_MISSING, system=system, reason=str(error))
        return
    device = resolve_local_device("auto")
    gpu = torch.cuda.get_device_name(device) if device.type == "cuda" else "no usable CUDA GPU"
    values = {"cpu_count": count_usable_cpus(), "torch_version": str(torch.__version__)}
    diagnosis.add("Computer", "ok", Code.COMPUTER, system=system, gpu=gpu, **values)


def _check_rig(diagnosis: Diagnosis, rig: Rig) -> None:
    with diagnosis.record_errors("Rig"):
        metrics = design(rig)
        diagnosis.add("Rig", "ok", Code.RIG_DESIGN, **asdict(metrics))
        for problem in metrics.problems:
            diagnosis.add("Rig", "failed", Code.RIG_LIMITATION, description=problem)
        for caution in metrics.cautions:
            diagnosis.add("Rig", "warning", Code.RIG_LIMITATION, description=caution)


def _check_cameras(
    diagnosis: Diagnosis, rig: Rig, devices: ExitStack, cancel: CancelToken
) -> Camera | None:
    """Grab a frame from each camera that matches the rig. Return a unique match, still open."""
    detected: list[tuple[str, CameraInfo]] = []
    with diagnosis.record_errors("Camera driver"):
        detected = [(str(path), info) for path, info in find_cameras(rig)]
        diagnosis.add("Camera driver", "ok", Code.PRODUCERS, paths=", ".join(dict(detected)))
    serials = [info.serial_number for _, info in detected]
    matching = [serial for serial in serials if rig.camera.serial_number in ("", serial)]
    status: CheckStatus = "failed" if len(matching) == 1 else "warning"
    working_camera = None
    for path, info in detected:
        cancel.check()
        _record_camera(diagnosis, info, path)
        if info.serial_number not in matching:
            diagnosis.add("Camera", "skipped", Code.OTHER_CAMERA, camera=str(info))
            continue
        settings = rig.camera.changed(producer=path, serial_number=info.serial_number)
        with diagnosis.record_errors("Camera", status), ExitStack() as cleanup:
            camera = cleanup.enter_context(open_camera(rig.changed(camera=settings)))
            _check_frame(diagnosis, camera, cancel)
            if len(matching) == 1:
                working_camera = camera
                devices.push(cleanup.pop_all())
    if detected and len(matching) != 1:
        status = "warning" if any(record["frame"] for record in diagnosis.cameras) else "failed"
        diagnosis.add("Camera", status, Code.SERIAL_NUMBER_REQUIRED, serials=", ".join(serials))
    return working_camera


def _record_camera(diagnosis: Diagnosis, info: CameraInfo, producer: str | None) -> None:
    diagnosis.cameras.append({**asdict(info), "producer": producer, "frame": None, "limits": None})


def _check_frame(diagnosis: Diagnosis, camera: Camera, cancel: CancelToken) -> None:
    """Complete the last camera record."""
    record, limits, settings = diagnosis.cameras[-1], camera.limits, camera.settings
    record["limits"] = {
        name: value._asdict() if isinstance(value, ValueRange) else value
        for name, value in vars(limits).items()
    }
    frame = camera.grab(cancel=cancel)
    height, width = frame.pixels.shape
    record["frame"] = {"shape": [height, width], "pixel_format": frame.pixel_format}
    name = str(camera.info) + ", simulated," * camera.info.simulated
    values = {"camera": name, "width": width, "height": height, "pixel_format": frame.pixel_format}
    diagnosis.add("Camera", "ok", Code.FRAME_RECEIVED, **values)
    values["height"], values["width"] = limits.sensor_shape
    for code, applies in {
        Code.SENSOR_MISMATCH: limits.sensor_shape != (settings.height_px, settings.width_px),
        Code.LOW_BIT_DEPTH: frame.pixel_format == "Mono8",
        Code.NO_EXPOSURE_CONTROL: limits.exposure_ms is None,
        Code.NO_SOFTWARE_TRIGGER: not limits.software_trigger and settings.trigger == "software",
    }.items():
        if applies:
            diagnosis.add("Camera", "warning", code, **values)


def _check_stage(diagnosis: Diagnosis, stage: Stage) -> None:
    """Without moving it."""
    position = stage.get_position()._asdict()
    diagnosis.add("Stage", "ok", Code.STAGE_POSITION, stage=stage.description, **position)
    if stage.settings.axes is None:
        diagnosis.add("Stage", "warning", Code.STAGE_UNCALIBRATED)


def _check_board(diagnosis: Diagnosis, rig: Rig, board: LedBoard) -> None:
    led, colour = get_axial_led(rig.changed(board=board.layout))
    board.light([led], colour)
    board.confirm()
    board.clear_leds()
    values = {"board": board.description, "colour": colour, "led": board.layout.format_led(led)}
    if rig.link.templates and not rig.link.templates.reply:
        diagnosis.add("LED board", "warning", Code.BOARD_UNCONFIRMED, **values)
    else:
        diagnosis.add("LED board", "ok", Code.BOARD_ACKNOWLEDGED, **values)


def _open_board(rig: Rig) -> LedBoard:
    """If the rig's port fails, the error lists the available ports."""
    try:
        return open_board(rig)
    except DeviceError as error:
        if not rig.link.port:
            raise
        ports = [f"{port.name} ({port.description})" for port in serial_line.list_serial_ports()]
        message = f"{error} Available serial ports: {', '.join(ports) or 'none'}."
        raise type(error)(message, error.code, **error.values) from error
