"""Results with constant, known pixel values, for the tests of the viewer and the browser."""

import numpy as np

from fpmscope.data.result import ResultLayout
from fpmscope.store.result_store import create_result
from tests.samples import make_report

PIXEL_UM = 0.5


def write_field(path, phase, status="good", report_fields=None, **metadata):
    """One time point and position of a transparent sample, whose phase is the array `phase`."""
    layers = {"amplitude": np.ones(phase.shape, np.float32), "phase": np.float32(phase)}
    layout = ResultLayout(("green",), phase.shape, PIXEL_UM, tuple(layers), **metadata)
    writer = create_result(path, layout)
    writer.write(0, 0, layers)
    return writer.commit(make_report(status=status, **(report_fields or {})))


def make_ramp(max_value=1.0, shape=(80, 100)):
    """From 0 at the left edge to `max_value` at the right."""
    return np.tile(np.linspace(0, max_value, shape[1]), (shape[0], 1))
