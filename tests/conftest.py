import os

import pytest

import fpmscope

# Tests run side by side, and torch's idle threads would spin on each other's cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def simulated_capture(tmp_path_factory):
    """9 x 9 green frames of 128 x 128 pixels from the simulated microscope. Never write to it."""
    path = tmp_path_factory.mktemp("simulated") / "tissue.ome.zarr"
    rig = fpmscope.Rig(plan=fpmscope.Plan(window=9, roi="128x128"))
    with fpmscope.connect(rig, mock=True) as microscope:
        fpmscope.acquire(microscope, path)
    return path
