"""Locate the installed GenTL producers, without loading them."""

import os
import re
from pathlib import Path

from fpmscope import rig
from fpmscope.errors import DeviceError, ErrorCode

INSTALL_HINT = (
    'For a camera of The Imaging Source, install its "IC4 GenTL Driver for USB3Vision Devices" '
    "from theimagingsource.com; for another camera, its vendor's GenTL producer. Then log in "
    "again, or set the .cti file as `producer` under [camera] in the rig file."
)
VENDOR_FILES = (
    (
        os.environ.get("PROGRAMFILES", "C:/Program Files"),
        "The Imaging Source Europe GmbH/IC4 GenTL Driver for USB3Vision*/bin/*.cti",
    ),
    ("/usr/lib", "*-linux-gnu/gentl/tis/*.cti"),
)
"""Installation paths, for a process that started before the installer set the search path."""


def find_installed_producers() -> list[Path]:
    """All installed producers, those of The Imaging Source first."""
    # harvesters ignores this variable. Some installers add the parent of the file's directory.
    entries = filter(None, os.environ.get("GENICAM_GENTL64_PATH", "").split(os.pathsep))
    globs = [(entry.strip('"'), glob) for entry in entries for glob in ("*.cti", "*/*.cti")]
    globs += VENDOR_FILES
    paths = [path.resolve() for root, glob in globs for path in sorted(Path(root).glob(glob))]
    return sorted(dict.fromkeys(paths), key=lambda path: "ic4-gentl" not in path.name)


def select_producers(settings: rig.Camera) -> list[Path]:
    """The producers to load, in order. Network producers broadcast, so none is tried on a guess."""
    if settings.producer:
        path = Path(settings.producer).expanduser()
        if path.suffix.lower() != ".cti" or not path.is_file():
            message = f"The camera driver {path} is not an existing .cti file. {INSTALL_HINT}"
            raise DeviceError(message, ErrorCode.FILE_NOT_FOUND, path=path)
        return [path.resolve()]
    if not (installed := find_installed_producers()):
        message = f"No camera driver (GenTL producer) is installed. {INSTALL_HINT}"
        raise DeviceError(message, ErrorCode.DEPENDENCY_MISSING)
    usb = [path for path in installed if re.search("u3v|usb", path.name, re.IGNORECASE)]
    if not usb and len(installed) > 1:
        raise DeviceError(
            f"Several camera drivers are installed: {', '.join(map(str, installed))}. "
            "Select one with `producer` under [camera] in the rig file.",
            ErrorCode.DEVICE_AMBIGUOUS,
        )
    return usb or installed
