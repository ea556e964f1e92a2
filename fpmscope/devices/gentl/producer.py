"""A loaded GenTL producer, and the cameras that it lists."""

import signal
import sys
import threading
from contextlib import suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from fpmscope.devices.camera import CameraInfo
from fpmscope.devices.gentl.library import LOG, SDK_ERRORS, core, format_sdk_error, gentl
from fpmscope.errors import DeviceError, ErrorCode

SIMULATOR_VENDORS = ("EMVA", "Machine Vision Games")  # TLSimu and viky

_loaded_producers: dict[Path, "Producer"] = {}


class Producer:
    def __init__(self, path: Path) -> None:
        self.path = path
        if _loaded_producers.setdefault(path, self) is not self:  # it would list no cameras
            message = "The camera is already open in this program. Disconnect it first."
            raise DeviceError(message, ErrorCode.DEVICE_BUSY)
        self._harvester = core.Harvester(logger=LOG)
        log = BufferingHandler(sys.maxsize)  # harvesters only logs initialisation errors
        LOG.addHandler(log)
        try:
            self._harvester.add_file(str(path), check_existence=True, check_validity=True)
            self._harvester.update()
            errors = [record.msg for record in log.buffer if isinstance(record.msg, SDK_ERRORS)]
            if errors and not self._harvester.device_info_list:
                raise errors[0]
        except (OSError, UnicodeError, *SDK_ERRORS) as error:
            self.close()
            raise DeviceError(
                f"The camera driver {path} cannot be loaded ({format_sdk_error(error)}). Close "
                "other programs that use it, or reinstall its 64-bit version and do not move it."
            ) from error
        finally:
            LOG.removeHandler(log)
        self.cameras = [_parse_camera_info(info) for info in self._harvester.device_info_list]

    def connect(self, camera: CameraInfo) -> Any:
        """harvesters' ImageAcquirer for one of `cameras`."""
        config = core.ParameterSet({core.ParameterKey.ENABLE_AUTO_CHUNK_DATA_UPDATE: False})
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            return self._harvester.create(self.cameras.index(camera), config=config)
        except (gentl.ResourceInUseException, gentl.AccessDeniedException) as error:
            raise DeviceError(
                f"{camera} is in use, or access is denied. Close other programs that use it, such "
                "as IC Capture or another fpmscope. On Linux, reconnect it after installing.",
                ErrorCode.DEVICE_BUSY,
            ) from error
        except (OSError, ValueError, *SDK_ERRORS) as error:  # a UnicodeDecodeError is a ValueError
            raise DeviceError(
                f"{camera} cannot be opened ({format_sdk_error(error)}). Reconnect it. If that "
                "fails, update its driver, or set another as `producer` under [camera]."
            ) from error
        finally:
            # harvesters makes Ctrl-C destroy the camera and raise nothing, leaving the LEDs on.
            if threading.current_thread() is threading.main_thread() and on_interrupt is not None:
                signal.signal(signal.SIGINT, on_interrupt)

    def close(self) -> None:
        """Also releases every camera. Accessing their features afterwards crashes the process."""
        if _loaded_producers.get(self.path) is self:
            # One at a time, since `reset` would leave the producer loaded after any error.
            while self._harvester.image_acquirers:
                with suppress(*SDK_ERRORS), self._harvester.image_acquirers.pop():
                    pass  # `__exit__` destroys it, and prevents a second attempt at exit
            with suppress(*SDK_ERRORS):
                self._harvester.reset()
            del _loaded_producers[self.path]


def _parse_camera_info(device_info: Any) -> CameraInfo:
    properties = device_info.property_dict
    vendor, model = (str(properties[key] or "Unknown") for key in ("vendor", "model"))
    serial_number = str(properties["serial_number"] or properties["id_"])
    return CameraInfo(vendor, model, serial_number, vendor.startswith(SIMULATOR_VENDORS))
