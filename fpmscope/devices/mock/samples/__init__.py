"""Procedural samples. Each is a seeded function of position, so overlapping grids agree.

A renderer takes (grid, wavelength_um, seed), and returns the complex transmission: 1 is clear.
"""

from collections.abc import Callable

from torch import Tensor

from fpmscope.devices.mock.samples.cells import render_cells
from fpmscope.devices.mock.samples.culture import TIME_STEP_S, CultureRenderer
from fpmscope.devices.mock.samples.drawing import SampleGrid
from fpmscope.devices.mock.samples.targets import render_blank, render_micrometer, render_usaf
from fpmscope.devices.mock.samples.tissue import render_tissue

SampleRenderer = Callable[[SampleGrid, float, int], Tensor]

SAMPLES: dict[str, SampleRenderer] = {
    "tissue": render_tissue,
    "cells": render_cells,
    "culture": CultureRenderer(),
    "usaf": render_usaf,
    "micrometer": render_micrometer,
    "blank": render_blank,
}

__all__ = ["SAMPLES", "SampleGrid", "SampleRenderer", "get_renderer"]


def get_renderer(name: str, time_s: float) -> SampleRenderer:
    """Renderers compare equal while the sample is unchanged, so they can key a cache."""
    if name == "culture":
        return CultureRenderer(time_s // TIME_STEP_S * TIME_STEP_S)
    return SAMPLES[name]
