import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from fpmscope import FpmError, measure_cells
from fpmscope.devices.mock.samples import SampleGrid, get_renderer
from fpmscope.devices.mock.samples.culture import list_cells
from tests.analysis import cultures
from tests.analysis.cultures import CELLS, draw_phase, find_rows, make_result, make_series


def test_speed_growth_and_doubling_time(tmp_path):
    table = measure_cells(cultures.write_time_lapse(tmp_path / "r.ome.zarr", 4))
    tracks = table.tracks
    assert len(table) == 24 and tracks["last_time_index"].tolist() == [3] * 6
    assert tracks["mean_speed_um_per_h"] == pytest.approx([2] * 6, abs=0.1)
    expected = tracks["mean_dry_mass_pg"] * np.log(2) / 20
    assert tracks["growth_rate_pg_per_h"] == pytest.approx(expected, rel=0.15)
    assert table.doubling_time_h == pytest.approx(20, rel=0.05)
    assert not table.fields["drift_x_um"].any()  # the cells' own motion is no drift


def test_the_mock_culture_is_tracked_through_its_divisions():
    grid, times_h = SampleGrid((-110, -110), (220, 220), 1.0), np.arange(0, 27, 1.5)
    fields = (get_renderer("culture", 3600 * time_h)(grid, 0.532, 1) for time_h in times_h)
    results = [make_result(f.angle().numpy(), t, pixel_um=1) for t, f in enumerate(fields)]
    table = measure_cells(results, interval_s=5400)
    errors = []
    for index, time_h in enumerate(times_h):
        y, x, mass_pg, _ = np.array(list_cells(grid, 3600 * time_h, 1))
        y, x = y + 110.5, x + 110.5
        is_inside = (np.minimum(x, y) > 20) & (np.maximum(x, y) < 200)
        rows = find_rows(table, np.column_stack([x, y])[is_inside], index)
        errors += list(table["dry_mass_pg"][rows] / mass_pg[is_inside] - 1)
    assert np.percentile(np.abs(errors), 90) < 0.02
    assert table.doubling_time_h == pytest.approx(20, rel=0.02)
    cycle_h = table.tracks["cycle_time_h"][np.isfinite(table.tracks["cycle_time_h"])]
    assert len(cycle_h) >= 2 and cycle_h == pytest.approx(20, abs=1.6)
    assert set(np.unique(table.tracks["parent_id"], return_counts=True)[1][1:]) == {2}


@pytest.mark.parametrize("drift_um", [(3, -2), (-14, 12)])
def test_drift_is_subtracted_from_the_speeds(drift_um):
    results = make_series([CELLS, CELLS + np.array([*drift_um, 0, 0])])
    table = measure_cells(results, max_step_um=10)
    assert [table.fields[f"drift_{axis}_um"][1] for axis in "xy"] == pytest.approx(
        drift_um, abs=0.1
    )
    assert table["speed_um_per_h"][6:].max() < 0.2
    uncorrected = measure_cells(results, correct_drift=False)
    assert uncorrected["speed_um_per_h"][6:] == pytest.approx([np.hypot(*drift_um)] * 6, abs=0.2)


def test_a_missed_cell_keeps_its_track():
    table = measure_cells(make_series([CELLS, CELLS[1:], CELLS[1:], CELLS]))
    assert len(table.tracks["track_id"]) == 6


def test_two_cells_that_overlap_and_part_have_not_divided():
    def make_pair(gap_um):
        return [(70 - gap_um, 70, 120, 10), (70 + gap_um, 70, 190, 10)]

    table = measure_cells(make_series(map(make_pair, (11, 1, 11))))
    assert table.fields["cell_count"].tolist() == [2, 1, 2] and not table["parent_id"].any()
    assert table["dry_mass_pg"][3:] == pytest.approx(table["dry_mass_pg"][:2], rel=0.03)


def test_times_are_never_invented():
    first, second = make_series([CELLS, CELLS * [1, 1, 1.1, 1]])
    undated = [replace(result, timestamp_s=None) for result in (first, second)]
    assert np.isnan(measure_cells(undated).doubling_time_h)
    assert measure_cells(undated, interval_s=7200).doubling_time_h == pytest.approx(14.5, rel=0.05)
    for results in ([second, first], [first, replace(second, pixel_um=1)], []):
        with pytest.raises(FpmError, match="results"):
            measure_cells(results)


def test_no_images_are_retained(tmp_path):
    phase, allocated = draw_phase(CELLS[:1]), []
    results = [make_result(phase, time, tmp_path / "r.ome.zarr") for time in range(8)]
    tracemalloc.start()
    try:
        measure_cells(
            results, progress=lambda *_: allocated.append(tracemalloc.get_traced_memory())
        )
    finally:
        tracemalloc.stop()
    assert allocated[7][0] - allocated[2][0] < phase.nbytes
