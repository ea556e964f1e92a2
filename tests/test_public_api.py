"""Every documented call rejects invalid arguments with an FpmError."""

import inspect
from pkgutil import resolve_name

import numpy as np
import pytest

import fpmscope
from fpmscope.reconstruction.dpc import dpc_phase
from fpmscope.reconstruction.refocus import refocus

FUNCTION_NAMES = [
    *(name for name in fpmscope.__all__ if name.islower()),
    "Capture.from_arrays",
    "Plan",
    "Rig",
    "devices.mock.flaws.fresh_build",
    "devices.mock.microscope.MockMicroscope",
    "reconstruction.dpc.dpc_phase",
    "reconstruction.refocus.refocus",
    "rig.design.design",
]


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_unknown_keyword_and_wrong_types(name):
    function = resolve_name(f"fpmscope.{name}")
    with pytest.raises(fpmscope.FpmError, match=r"unknown_keyword|missing a required"):
        function(unknown_keyword=1)
    with pytest.raises(fpmscope.FpmError, match="should be"):
        function(**dict.fromkeys(inspect.signature(function).parameters, object()))


def test_wavelength_in_nanometres():
    frames, optics = np.ones((2, 32, 32), np.float32), {"pixel_um": 1, "wavelength_um": 626}
    sines = [[0, 0.05], [0, -0.05]]
    for call in (
        lambda: fpmscope.Capture.from_arrays(frames, na=0.1, illumination_na=sines, **optics),
        lambda: refocus(*frames, distance_um=1, **optics),
        lambda: dpc_phase(frames, [sines[:1], sines[1:]], na=0.1, **optics),
    ):
        with pytest.raises(fpmscope.FpmError, match=r"626.*(nm|nanometres).*0\.626"):
            call()
