import numpy as np
import pytest
import tifffile
from PIL import Image

from fpmscope import FpmError, measure_cells
from fpmscope.analysis.measurement import measure_field
from fpmscope.analysis.phase import unwrap_cells
from fpmscope.analysis.settings import AnalysisSettings, SegmentationSettings
from fpmscope.data.report import Diagnostic
from fpmscope.errors import ErrorCode
from tests.analysis.cultures import CELLS, PIXEL_UM, SHAPE, draw_phase, find_rows, make_result
from tests.samples import make_report

RESULT = make_result(draw_phase(CELLS))
Y_UM, X_UM = (np.indices(SHAPE) + 0.5) * PIXEL_UM
LABELS = sum(
    (np.hypot(X_UM - x, Y_UM - y) < radius + 1) * 7 * number
    for number, (x, y, _, radius) in enumerate(CELLS, 1)
).astype(np.uint16)


@pytest.mark.parametrize("seed", range(4))
def test_touching_and_wrapped_cells_are_measured(seed):
    cells = np.vstack([CELLS, (48.5, 30, 90, 8), (80, 120, 900, 13)])  # 7 rad high
    cells[:, :2] += np.random.default_rng(seed).uniform(-4, 4, 2)
    table = measure_cells(make_result(draw_phase(cells, seed=seed)))
    rows = find_rows(table, cells)
    assert len(table) == len(set(rows)) == len(cells)
    assert table["dry_mass_pg"][rows] == pytest.approx(cells[:, 2], rel=0.035)
    assert table["x_um"][rows] == pytest.approx(cells[:, 0], abs=0.5)
    assert table["y_um"][rows] == pytest.approx(cells[:, 1], abs=0.5)
    assert table["area_um2"][rows] == pytest.approx(np.pi * cells[:, 3] ** 2, rel=0.12)
    assert table["max_phase_rad"][rows[-1]] == pytest.approx(7.2, abs=0.1)
    assert table["mean_phase_rad"][rows[-1]] == pytest.approx(3.6, rel=0.08)
    assert table["circularity"][rows[1:6]].min() > 0.95
    expected_percent = 100 * np.pi * (cells[:, 3] ** 2).sum() / (np.prod(SHAPE) * PIXEL_UM**2)
    assert table.fields["confluence_percent"] == pytest.approx([expected_percent], rel=0.07)


@pytest.mark.parametrize("seed", range(5))
def test_unwrapping_recovers_random_cells(seed):
    rng, expected = np.random.default_rng(seed), np.zeros(SHAPE, np.float32)
    for x, y, peak in rng.uniform((0, 0, 2), (160, 145, 9), (9, 3)):
        dome = peak * (1 - (np.hypot(X_UM - x, Y_UM - y) / 16) ** 2)
        expected = np.maximum(expected, dome, dtype=np.float32)
    phase = np.angle(np.exp(1j * expected))
    unwrap_cells(phase)
    assert np.abs(phase - expected).max() < 1e-4


def test_an_empty_slide_gives_an_empty_table():
    table = measure_cells([make_result(draw_phase([], seed=time), time) for time in range(2)])
    assert len(table) == len(table["dry_mass_pg"]) == len(table.tracks["track_id"]) == 0
    assert table.fields["cell_count"].tolist() == [0, 0] and np.isnan(table.doubling_time_h)


def test_binning_preserves_masses_and_positions():
    options = AnalysisSettings(segmentation=SegmentationSettings(max_unbinned_px=1000))
    field = measure_field(
        make_result(draw_phase(CELLS, (362, 407), 0, 0.4), pixel_um=0.4), 0, None, options
    )
    rows = find_rows(field.cells | {"time_index": np.zeros(6)}, CELLS)
    assert field.pixel_um == 0.8
    assert field.cells["dry_mass_pg"][rows] == pytest.approx(CELLS[:, 2], rel=0.02)
    assert field.cells["x_um"][rows] == pytest.approx(CELLS[:, 0], abs=0.15)


def test_options_select_and_scale():
    table = measure_cells(
        RESULT, min_diameter_um=19, max_diameter_um=24.5, refraction_increment=0.2
    )
    assert sorted(table["dry_mass_pg"]) == pytest.approx([162, 225, 270], rel=0.02)
    assert len(measure_cells(RESULT, threshold_rad=2.6)) == 4  # the peaks are 2.4 to 2.9 rad


def test_the_image_border_and_a_mosaic_gap_are_flagged():
    phase = draw_phase(np.vstack([CELLS, (3, 65, 200, 10)]))
    phase[150:, 140:] = np.nan
    table = measure_cells(make_result(phase))
    flagged = find_rows(table, [(3, 65), (120, 110)])
    assert set(np.flatnonzero(table["touches_border"])) == set(flagged) and len(table) == 7


def test_cells_are_flagged_where_the_verdict_is_doubtful():
    def list_flags(report):
        table = measure_cells(make_result(RESULT.physics_phase[0], report=report))
        return table["doubtful"][find_rows(table, CELLS)].tolist()

    report = make_report(status="doubtful")
    report.colours[0].trust_map = [[1, 1, 0.1], [1, 1, 1]]
    report.verdict.diagnostics = [Diagnostic(code="poor_regions", severity="doubtful")]
    assert list_flags(report) == [False, False, True, False, False, False]
    report.verdict.diagnostics = [Diagnostic(code="saturated", severity="doubtful")]
    assert all(list_flags(report)) and all(list_flags(make_report(method="dpc")))
    assert all(list_flags(make_report(settings={"slow_phase": False})))
    assert not any(list_flags(make_report()))


@pytest.mark.parametrize("kind", ["array", "png", "palette", "float", "inverted mask", "directory"])
def test_given_labels_replace_the_segmentation(kind, tmp_path):
    labels, path = np.where(LABELS == 7, 0, LABELS), tmp_path / "a_cp_masks.TIF"
    if kind in ("png", "directory", "palette"):
        image = Image.fromarray(labels.astype(np.uint8) if kind == "palette" else labels)
        if kind == "palette":
            image.putpalette(np.random.default_rng(0).bytes(768))
        image.save(path := path.with_suffix(".png"))
    elif kind == "float":
        tifffile.imwrite(path, np.float32(labels), imagej=True)
    else:
        tifffile.imwrite(path, np.uint8(255) * (labels > 0), photometric="miniswhite")
    table = measure_cells(RESULT, labels={"array": labels, "directory": tmp_path}.get(kind, path))
    assert len(table) == 5
    assert table["dry_mass_pg"][find_rows(table, CELLS[1:])] == pytest.approx(
        CELLS[1:, 2], rel=0.02
    )


@pytest.mark.parametrize(
    ("options", "code", "parameter"),
    [
        ({"labels": LABELS[1:]}, ErrorCode.INVALID_FRAMES, "labels"),
        ({"labels": LABELS / 3}, ErrorCode.INVALID_FRAMES, "labels"),
        ({"labels": [LABELS, LABELS]}, ErrorCode.FRAME_COUNT_MISMATCH, "labels"),
        ({"labels": "a_seg.npy"}, ErrorCode.FILE_UNREADABLE, "labels"),
        ({"labels": "absent.tif"}, ErrorCode.FILE_UNREADABLE, "labels"),
        ({"labels": LABELS, "threshold_rad": 1}, ErrorCode.CONFLICTING_PARAMETERS, "threshold_rad"),
        ({"movies": ["gif"]}, ErrorCode.CONFLICTING_PARAMETERS, "output"),
        ({"refraction_increment": 0.0018}, ErrorCode.INVALID_PARAMETER, "refraction_increment"),
        ({"threshold_rad": np.nan}, ErrorCode.INVALID_PARAMETER, "threshold_rad"),
        (
            {"min_diameter_um": 9, "max_diameter_um": 8},
            ErrorCode.INVALID_PARAMETER,
            "max_diameter_um",
        ),
        ({"colour": "red"}, ErrorCode.INVALID_PARAMETER, "colour"),
        ({"exclude": [99]}, ErrorCode.INVALID_PARAMETER, "exclude"),
    ],
)
def test_invalid_options_are_refused(options, code, parameter):
    with pytest.raises(FpmError) as raised:
        measure_cells(RESULT, **options)
    assert (raised.value.code, raised.value.values["parameter"]) == (code, parameter)
