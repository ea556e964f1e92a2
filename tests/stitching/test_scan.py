"""Stitching of a scan's stored result, and the command."""

import numpy as np
from typer.testing import CliRunner

from fpmscope import open_result
from fpmscope.cli.app import app
from fpmscope.data.report import DiagnosticCode
from fpmscope.stitching.scan import list_mosaics, stitch_scan
from fpmscope.store.capture_format import FieldVisit, StagePosition
from fpmscope.store.capture_writer import create_capture
from tests.samples import make_header
from tests.stitching.slides import PIXEL_UM, get_corners, list_corners, make_field, make_slide


def test_each_site_and_time_point_is_stitched_once(tmp_path):
    slide, rng, corners_px = make_slide(1, 3), np.random.default_rng(0), list_corners(1, 3)
    positions = [
        StagePosition(x_um=x * PIXEL_UM + shift_um, y_um=y * PIXEL_UM, name=name)
        for name, shift_um, count in (("A1", 0, 3), ("B/2", 9000, 2), ("C3", 18000, 1))
        for y, x in corners_px[:count]
    ]
    header, result = make_header(positions=positions, time_points=2), tmp_path / "r.ome.zarr"
    with create_capture(tmp_path / "c", header, durable=False) as capture:
        capture.write_visit(0, 2, FieldVisit(skipped=True))

    def write_field(time, position):
        offset = positions[position].x_um, positions[position].y_um
        metadata = {"time": time, "position": position, "position_count": len(positions)}
        metadata |= {"offset_xy_um": offset, "capture_id": header.id, "capture": capture.path}
        make_field(slide, corners_px[position % 3] + 3 * (position % 2), rng, result, **metadata)

    for field in [(0, 0), (0, 1), (0, 3), (0, 4), (0, 5), (1, 0), (1, 1)]:
        write_field(*field)
    mosaics = stitch_scan(result)
    paths = [tmp_path / f"r-mosaic-{name}.ome.zarr" for name in ("A1", "B_2")]
    assert list_mosaics(result) == paths
    assert [(m.path, m.time) for m in mosaics] == [(paths[0], 0), (paths[0], 1), (paths[1], 0)]
    codes = [[d.code for d in m.report.verdict.diagnostics] for m in mosaics]
    assert codes == [[], [DiagnosticCode.FIELDS_MISSING], []]  # a skipped field is not missing
    np.testing.assert_allclose(np.diff(get_corners(mosaics[1]), axis=0), [[3, 115]], atol=0.1)
    assert all(mosaic.was_finished for mosaic in stitch_scan(result))

    write_field(1, 2)  # which widens the mosaic at every time point
    assert [mosaic.was_finished for mosaic in stitch_scan(result)] == [False, False, True]
    first, second = (open_result(paths[0], time) for time in (0, 1))
    assert first.shape == second.shape == (120, 374) and second.verdict.status == "good"
    assert (first.amplitude[..., -100:] == 1).all() and second.amplitude[..., -100:].std() > 0.05


def test_command_joins_separate_results(tmp_path):
    slide, rng = make_slide(1, 2), np.random.default_rng(0)
    paths = [str(tmp_path / name) for name in "abm"]
    for path, corner_px in zip(paths, list_corners(1, 2), strict=False):
        make_field(slide, corner_px, rng, path)
    arguments = ["stitch", *paths[:2], "--position", "-50,0", "--position", "3, 2", "-o", paths[2]]
    outcome = CliRunner().invoke(app, arguments)
    assert outcome.exit_code == 0, outcome.output
    np.testing.assert_allclose(get_corners(open_result(paths[2])), [[0, 0], [0, 112]], atol=0.1)
    assert "no adjacent fields" in str(CliRunner().invoke(app, ["stitch", paths[0]]).exception)
