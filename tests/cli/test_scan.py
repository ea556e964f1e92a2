import pytest
from typer.testing import CliRunner

import fpmscope
from fpmscope.cli.app import app
from fpmscope.workflows import slide_scan

RIG = fpmscope.Rig(board={"rows": 5, "columns": 5}, plan={"window": 3, "roi": "64x64"})


@pytest.fixture
def invoke_scan(tmp_path):
    scan = fpmscope.Scan(plate=96, wells="A1-A3", size_mm=(0.1, 0.01))
    fpmscope.save_rig(RIG.changed(plan=RIG.plan.changed(scan=scan)), tmp_path / "rig.toml")
    command = ["scan", "--mock", "--rig", f"{tmp_path}/rig.toml", "-o", f"{tmp_path}/s.ome.zarr"]
    return lambda flags: CliRunner().invoke(app, command + flags.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "3 × 1 fields, 0.11 × 0.06 mm, at 3 wells"),
        ("--grid 2x4 --wells b1,b2", "2 × 4 fields, 0.08 × 0.14 mm, at 2 wells"),
        ("--position 0,0 --position=-5,9,1", "at 2 positions"),
    ],
)
def test_flags_replace_the_rig_files_area(invoke_scan, tmp_path, flags, expected):
    assert expected in invoke_scan(f"{flags} --dry-run").output
    assert not (tmp_path / "s.ome.zarr").exists()


def test_a_scan_of_only_empty_fields_fails_with_a_hint(invoke_scan):
    result = invoke_scan("--sample blank --grid 1x1 --wells A1")
    assert result.exit_code == 1 and "--keep-empty" in result.output


def test_a_complete_scan_is_resumed_into_its_result(invoke_scan, tmp_path, monkeypatch):
    assert invoke_scan("--grid 1x1 --position 40,50 --no-reconstruct").exit_code == 0
    path, calls = tmp_path / "s.ome.zarr", []
    assert fpmscope.open_capture(path).stage_xy_um == (40, 50)
    monkeypatch.setattr(slide_scan, "reconstruct_many", lambda *paths, **_: calls.append(paths))
    with fpmscope.connect(RIG, mock=True) as microscope:
        fpmscope.scan_slide(microscope, path, resume=True)
        assert not microscope.mock.frame_count
    assert calls == [([path], tmp_path / "s_result.ome.zarr", "full")]
