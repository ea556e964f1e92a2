"""A loaded Micro-Manager configuration, which the camera and the stage share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig.stage import MicroManagerSettings

CORE_ERRORS = (RuntimeError, OSError, ValueError)  # pymmcore maps CMMError to these

_lock = threading.Lock()
_cores: dict[MicroManagerSettings, tuple[Any, set[object]]] = {}  # each with its users


def acquire_core(settings: MicroManagerSettings, user: object) -> Any:
    """The CMMCorePlus. Its devices stay loaded until every `user` has called `release_core`."""
    with _lock:
        if settings not in _cores:
            _cores[settings] = _load_configuration(settings), set()
        core, users = _cores[settings]
        users.add(user)
        return core


def release_core(settings: MicroManagerSettings, user: object) -> None:
    with _lock:
        core, users = _cores[settings]
        users.discard(user)
        if not users:
            del _cores[settings]
            with suppress(*CORE_ERRORS):
                core.unloadAllDevices()


@contextmanager
def translate_errors(action: str, error_type: type[DeviceError] = DeviceError) -> Iterator[None]:
    try:
        yield
    except CORE_ERRORS as error:
        raise error_type(
            f"Micro-Manager cannot {action}: {str(error).strip().rstrip('.')}. Check the device's "
            "power and cable, and close Micro-Manager itself."
        ) from error


def _load_configuration(settings: MicroManagerSettings) -> Any:
    path = Path(settings.config).expanduser()
    if not path.is_file():
        raise DeviceError(
            f"config = {settings.config!r} under [micromanager] is not a file. Set it to the path "
            "of Micro-Manager's hardware configuration (.cfg).",
            ErrorCode.FILE_NOT_FOUND,
            path=path,
        )
    try:
        from pymmcore_plus import CMMCorePlus
    except ImportError as error:
        message = f'pymmcore-plus does not load ({error}). Install "fpmscope[micromanager]".'
        raise DeviceError(message, ErrorCode.DEPENDENCY_MISSING) from error
    core = CMMCorePlus(str(Path(settings.directory).expanduser()) if settings.directory else None)
    try:
        core.loadSystemConfiguration(path.resolve())
        core.setAutoShutter(False)  # a lamp's shutter must not open for each frame
    except CORE_ERRORS as error:
        core.unloadAllDevices()
        raise DeviceError(
            f"Micro-Manager cannot load {path}: {str(error).strip()}\nClose Micro-Manager itself, "
            "and set `directory` under [micromanager] to an installation that matches "
            f"{core.getAPIVersionInfo()}."
        ) from error
    return core
