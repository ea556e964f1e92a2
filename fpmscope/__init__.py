"""Capture, calibrate and reconstruct with a Fourier ptychographic microscope."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Names load on first use, so that `fpmscope --help` pays for neither torch nor Qt.
_MODULE_BY_NAME = {
    "CancelToken": "cancellation",
    "Capture": "data.capture",
    "FpmError": "errors",
    "Plan": "rig",
    "Result": "data.result",
    "Rig": "rig",
    "Scan": "rig",
    "acquire": "acquisition.run",
    "calibrate": "workflows.calibrate",
    "connect": "workflows.connect",
    "describe_methods": "formats.methods_paragraph",
    "export": "formats.export",
    "export_figure": "formats.figure_export",
    "import_capture": "importing.run",
    "load_rig": "rig",
    "measure_cells": "analysis.run",
    "open_capture": "store.capture_store",
    "open_result": "store.result_store",
    "reconstruct": "reconstruction.pipeline",
    "reconstruct_many": "workflows.batch",
    "resume": "acquisition.run",
    "save_rig": "rig",
    "scan_slide": "workflows.slide_scan",
    "stitch": "stitching.run",
    "stitch_scan": "stitching.scan",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'fpmscope' has no attribute {name!r}")
    return getattr(import_module(f"fpmscope.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
