import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fpmscope import Plan, Rig, Scan, load_rig, save_rig
from fpmscope.errors import RigError
from fpmscope.rig.stage import StageSettings


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.floats(0.01, 20), st.floats(0.1, 0.75), st.integers(32, 3000), st.floats(0.1, 2))
def test_the_grid_is_the_smallest_that_covers_the_area(size_mm, overlap, side_px, pixel_um):
    scan, side_um = Scan(size_mm=(size_mm, 0.001), overlap=overlap), side_px * pixel_um
    columns, rows = scan.compute_grid((100, side_px), pixel_um)
    assert rows == [0] and columns[0] == -columns[-1]
    assert 2 * columns[-1] + side_um >= 1e3 * size_mm - 0.01
    assert np.all(np.diff(columns) <= (1 - overlap) * side_um + 1e-6)
    assert len(columns) == 1 or columns[-2] - columns[0] + side_um < 1e3 * size_mm


@pytest.mark.parametrize("wells", ["A1-B2, C5", "b02 - a1;c5", "A1:B2 C5 A1,"])
def test_wells_are_visited_in_a_serpentine_from_a1(wells):
    sites = Scan(plate=96, wells=wells, plate_axes=("-y", "+x")).list_sites((10, 20))
    assert [site.name for site in sites] == ["A1", "A2", "B2", "B1", "C5"]
    assert (sites[-1].x_um, sites[-1].y_um) == (18_010, -35_980)
    assert Scan(plate=384, grid="2x3").count_fields((64, 64), 1) == 384 * 6


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (Scan, {"plate": 24, "wells": "E1"}, "A1 to D6"),
        (Scan, {"plate": 24, "wells": "A0"}, "A1 to D6"),
        (Scan, {"plate": 24, "wells": "first"}, "A1-B3"),
        (Scan, {"wells": "A1"}, "number of wells"),
        (Scan, {"grid": "5"}, "5x4"),
        (Scan, {"grid": "2x2", "size_mm": "1x1"}, "not both"),
        (Scan, {"positions": [[0, 0, 0, "a/b"]]}, "name"),
        (StageSettings, {"driver": "micromanager"}, "travel limits"),
        (StageSettings, {"z_range_um": [5, -5]}, "minimum"),
        (StageSettings, {"axes": [[1, 1], [1, 1]]}, "invertible"),
    ],
)
def test_invalid_keys_are_explained(model, keys, message):
    with pytest.raises(RigError, match=message):
        model(**keys)


def test_a_scan_and_its_stage_survive_a_rig_file(tmp_path):
    scan = Scan(positions=[(1, 2), {"x_um": 3, "y_um": 4, "z_um": 5, "name": "tumour"}])
    rig = Rig(plan=Plan(scan=scan), stage={"axes": [[0.1, -1], [1, 0.2]]})
    save_rig(rig, tmp_path / "rig.toml")
    assert load_rig(tmp_path / "rig.toml") == rig
    assert rig.stage.convert_to_stage(*rig.stage.convert_to_slide(3, 4)) == pytest.approx((3, 4))
