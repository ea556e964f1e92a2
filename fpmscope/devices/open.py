"""Open the real devices that a rig specifies. There is no fallback to a simulation."""

from contextlib import closing
from pathlib import Path

from fpmscope.devices.board import LedBoard
from fpmscope.devices.camera import Camera, CameraInfo
from fpmscope.devices.gentl.search import select_producers
from fpmscope.devices.grbl import GrblStage
from fpmscope.devices.illuminate import IlluminateBoard
from fpmscope.devices.micromanager.camera import MicroManagerCamera
from fpmscope.devices.micromanager.stage import MicroManagerStage
from fpmscope.devices.stage import Stage
from fpmscope.devices.templates import TemplateBoard
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig import Rig


def find_cameras(rig: Rig) -> list[tuple[Path, CameraInfo]]:
    """At least one camera, each with the first producer that lists it. None is opened."""
    try:  # deferred, so that everything else works where the native libraries fail to load
        from fpmscope.devices.gentl.producer import Producer
    except ImportError as error:
        raise DeviceError(
            f"The GenICam library does not load ({error}). "
            "Reinstall it: pip install --force-reinstall genicam harvesters",
            ErrorCode.DEPENDENCY_MISSING,
        ) from error
    paths, serial_number = select_producers(rig.camera), rig.camera.serial_number
    cameras: dict[CameraInfo, Path] = {}
    failures = []
    for path in paths:
        try:
            with closing(Producer(path)) as producer:
                cameras = dict.fromkeys(producer.cameras, path) | cameras
        except DeviceError as error:  # another vendor's faulty producer must not block this camera
            failures.append(error)
    if failures and not any(serial_number in ("", info.serial_number) for info in cameras):
        messages = [*map(str, failures), *(f"Another driver lists {info}." for info in cameras)]
        raise DeviceError(" ".join(messages), failures[0].code) from failures[0]
    if cameras:
        return [(path, info) for info, path in cameras.items()]
    raise DeviceError(
        f"The driver {', '.join(map(str, paths))} detects no camera. Plug it directly into a USB 3 "
        "port, wait a few seconds, and check that the vendor's viewer lists it. Then close that.",
        ErrorCode.DEVICE_NOT_FOUND,
    )


def open_camera(rig: Rig) -> Camera:
    """Open the camera with the rig's serial number or, if that is empty, the only camera."""
    if rig.camera.driver == "micromanager":
        return MicroManagerCamera(rig.camera, rig.micromanager)
    cameras, serial_number = find_cameras(rig), rig.camera.serial_number
    matches = [pair for pair in cameras if serial_number in ("", pair[1].serial_number)]
    if len(matches) != 1:
        missing = f"No camera has the serial number {serial_number}. Connected"
        raise DeviceError(
            f"{'There are several cameras' if matches else missing}: "
            f"{'; '.join(str(info) for _, info in cameras)}. "
            "Select one with `serial_number` under [camera] in the rig file.",
            ErrorCode.DEVICE_AMBIGUOUS if matches else ErrorCode.DEVICE_NOT_FOUND,
        )
    from fpmscope.devices.gentl.camera import GenicamCamera

    return GenicamCamera(rig.camera, *matches[0])


def open_stage(rig: Rig) -> Stage | None:
    if rig.stage.driver == "micromanager":
        return MicroManagerStage(rig.stage, rig.micromanager)
    return GrblStage(rig.stage) if rig.stage.driver == "grbl" else None


def open_board(rig: Rig) -> LedBoard:
    if rig.link.dialect == "templates" and rig.link.templates:
        return TemplateBoard(rig.board, rig.link, rig.link.templates)
    return IlluminateBoard(rig.board, rig.link)
