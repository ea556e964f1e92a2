from dataclasses import replace

import pytest

from fpmscope.reconstruction.methods import METHODS


@pytest.fixture
def small_tiles(monkeypatch):
    """Limits the tiles of the method "inn-iwf" to 200 pixels."""
    method = METHODS["inn-iwf"]
    tiling = replace(method.tiling, max_side_range_px=(200, 200))
    monkeypatch.setitem(METHODS, "inn-iwf", replace(method, tiling=tiling))
