"""Files as each format's version wrote them. They must open for ever: never rewrite `released/`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fpmscope
from fpmscope import load_rig, open_capture, open_result
from fpmscope.data.result import ResultLayout
from fpmscope.errors import StoreError
from fpmscope.region import Region
from fpmscope.rig import file as rig_file
from fpmscope.store.capture_writer import CaptureWriter
from fpmscope.store.metadata import read_header
from fpmscope.store.result_store import create_result
from fpmscope.store.versions import FORMAT_VERSIONS
from tests.samples import make_report

RELEASED = Path(__file__).parent / "released"
RAMP = np.arange(16 * 20).reshape(16, 20)


def test_every_version_has_its_file():
    assert (RELEASED / f"rig-{rig_file.VERSION}.toml").exists()
    for kind, version in FORMAT_VERSIONS.items():
        assert (RELEASED / f"{kind}-{version}.ome.zarr").exists()


def test_rig_1():
    rig = load_rig(RELEASED / "rig-1.toml")
    assert (rig.name, rig.pixel_um, rig.plan.roi.width_px) == ("Bench 2", 0.8625, 64)
    np.testing.assert_allclose(rig.board.get_position_mm((0, 1), "red"), (1.25, -8, 95), atol=1e-12)
    assert rig.calibration.hot_pixels == ((3, 4),)
    assert rig.calibration.colours["red"].led_brightness == (1.0, 0.5)


def test_capture_1_opens_and_resumes(tmp_path):
    path = shutil.copytree(RELEASED / "capture-1.ome.zarr", tmp_path / "c")
    capture = open_capture(path)
    assert (capture.name, capture.corner_px, capture.simulated) == ("ramp", (8, 12), True)
    assert capture.rig == load_rig(RELEASED / "rig-1.toml")
    (stack,) = capture.stacks
    assert (stack.colour, stack.stored.tolist()) == ("red", [False, True])
    assert (stack.exposure[1], stack.dark_exposure) == (2.5, (2.5,))
    np.testing.assert_array_equal(stack.frames[1], RAMP)
    np.testing.assert_array_equal(stack.darks[0], 60.5)
    with CaptureWriter(path) as writer:
        writer.write(0, 0, 0, stack.frames[1], 1.0)
    assert open_capture(path).complete


def test_result_1():
    result = open_result(RELEASED / "result-1.ome.zarr")
    assert (result.pixel_um, result.defocus_um, result.colours) == (0.43125, (12.5,), ("green",))
    assert (result.verdict.status, result.report.colours[0].zernike_rad[6]) == ("good", 0.3)
    np.testing.assert_array_equal(result.amplitude[0], RAMP / 256)
    np.testing.assert_array_equal(result.phase[0], -RAMP / 128)


def read_metadata_files(path):
    return {file.relative_to(path): file.read_bytes() for file in path.rglob("zarr.json")}


def test_interrupted_time_lapse_1_resumes_in_format_1(tmp_path):
    original = RELEASED / "series-capture-1.ome.zarr"
    path = shutil.copytree(original, tmp_path / "c")
    capture = open_capture(path, time=1)
    (stack,) = capture.stacks
    assert (stack.stored.sum(), capture.position_count, capture.interval_s) == (3, 1, 0.05)
    assert stack.patterns.is_identity
    assert capture.timestamp_s > open_capture(path).timestamp_s
    frames = stack.frames[stack.stored]
    with fpmscope.connect(mock=True) as microscope:
        fpmscope.resume(microscope, path)
    assert all(open_capture(path, time).complete for time in range(3))
    np.testing.assert_array_equal(open_capture(path, 1).stacks[0].frames[stack.stored], frames)
    assert read_metadata_files(path) == read_metadata_files(original)


def test_time_lapse_result_1_is_continued_in_format_1(tmp_path):
    original = RELEASED / "series-result-1.ome.zarr"
    path = shutil.copytree(original, tmp_path / "r")
    capture, first = open_capture(RELEASED / "series-capture-1.ome.zarr", 1), open_result(original)
    assert (first.capture_id, first.offset_xy_um) == (capture.id, (0, 0))

    def write_time_point(method, **options):
        parameters = {"method": method, "unwrap": False, "weights": None}
        region, upsampling = Region(0, 0, 32, 32), first.shape[0] // 32
        layout = ResultLayout.from_capture(
            capture, region, upsampling, (*first.layers,), parameters
        )
        writer = create_result(path, layout, **options)
        writer.write(0, 0, dict.fromkeys(first.layers, first.phase[0] + 1))
        return writer.commit(make_report())

    with pytest.raises(StoreError, match="other parameters"):
        write_time_point("epry")
    np.testing.assert_array_equal(write_time_point("gs").phase, first.phase + 1)
    np.testing.assert_array_equal(open_result(path).phase, first.phase)
    assert (path / "zarr.json").read_bytes() == (original / "zarr.json").read_bytes()
    assert read_header(path)["version"] == 1
    write_time_point("epry", overwrite=True)
    assert read_header(path)["version"] == 2
