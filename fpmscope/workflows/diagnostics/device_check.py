"""After a failure, find the devices that no longer respond."""

from collections.abc import Callable

from fpmscope.acquisition.microscope import Microscope
from fpmscope.devices.errors import FrameLost
from fpmscope.errors import DeviceError, ErrorCode

CAMERA, BOARD, STAGE = "Camera", "LED board", "Stage"


def find_disconnected_devices(microscope: Microscope) -> list[str]:
    disconnected = []
    probes: dict[str, Callable[[], object]] = {
        CAMERA: microscope.camera.live,
        BOARD: microscope.board.clear_leds,
    }
    if microscope.stage:
        probes[STAGE] = microscope.stage.get_position
    for name, probe in probes.items():
        try:
            probe()
        except FrameLost:
            pass  # slow, but connected
        except DeviceError as error:
            if error.code is not ErrorCode.STAGE_NOT_HOMED:
                disconnected.append(name)
    return disconnected
