"""Imports torch for the simulated camera without blocking other threads."""

import ctypes
import gc
import os
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path


@cache
def load_simulation() -> None:
    # `import` holds the GIL while a large library initialises; a call through
    # ctypes does not. On Windows, torch loads its libraries that way itself.
    if sys.platform == "linux" and (spec := find_spec("torch")) and spec.origin:
        for name, scope in (("global_deps", os.RTLD_GLOBAL), ("cpu", os.RTLD_LOCAL)):
            library = Path(spec.origin).with_name("lib") / f"libtorch_{name}.so"
            ctypes.CDLL(None).dlopen(bytes(library), os.RTLD_NOW | scope)
    # Each full collection would pause all threads to traverse torch's long-lived objects.
    gc.disable()
    try:
        import_module("fpmscope.devices.mock.camera")
        gc.freeze()
    finally:
        gc.enable()
