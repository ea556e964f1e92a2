"""Patterns, positions, timestamps, offsets and checksums."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaozarrs
import zarr
from skimage.transform import downscale_local_mean

from fpmscope import open_capture, open_result
from fpmscope.data.result import ResultLayout
from fpmscope.errors import ErrorCode, StoreError
from fpmscope.store.capture_format import read_capture_header, read_log
from fpmscope.store.capture_writer import CaptureWriter
from fpmscope.store.result_format import SHARD_COLUMNS, iter_finished_fields
from fpmscope.store.result_store import create_result
from fpmscope.store.summary import summarise_path
from tests.samples import make_layers, make_report, write_capture, write_result
from tests.store.scans import (
    POSITIONS,
    RAMP,
    REGION,
    make_layout,
    write_field,
    write_scan,
    write_scan_result,
)

PIXEL_UM = 0.8625
RELEASED = Path(__file__).parent / "released"


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return write_scan(tmp_path_factory.mktemp("scan") / "capture")


@pytest.fixture(params=["written", "committed"])
def stores(request, scan, tmp_path):
    """A scan and its result, as written now and as committed when format 2 was introduced."""
    if request.param == "committed":
        return RELEASED / "capture-2.ome.zarr", RELEASED / "result-2.ome.zarr"
    return scan, write_scan_result(tmp_path / "result", scan)


def read_transforms(image):
    dataset = zarr.open_group(image, mode="r").attrs["ome"]["multiscales"][0]["datasets"][0]
    scale, translation = dataset["coordinateTransformations"]
    return scale["scale"], translation["translation"]


def test_scan_and_result_round_trip(stores):
    capture_path, result_path = stores
    capture = open_capture(capture_path, time=1, position=2)
    (stack,) = capture.stacks
    np.testing.assert_array_equal(stack.frames[:], [RAMP + 120, RAMP + 121])
    np.testing.assert_array_equal(stack.patterns, [[0, 1, 0], [0.5, 0, 1]])
    np.testing.assert_array_equal(stack.timestamps, [1e9 + 120, 1e9 + 121])
    assert (capture.position_count, capture.stage_xy_um, capture.focus_um) == (4, (2000, -50), -1)
    log = read_log(capture_path, read_capture_header(capture_path), 1, 2)
    assert [entry.led for entry in log.frames.values()] == [(0, 1), None]
    assert [open_capture(capture_path, 0, index).skipped for index in range(4)] == [0, 1, 0, 0]
    scale, translation = read_transforms(capture_path / "2")
    assert scale == [30, 1, 1, PIXEL_UM, PIXEL_UM]
    assert translation[3:] == pytest.approx([-50 + 8 * PIXEL_UM, 2000 + 12 * PIXEL_UM])

    result = open_result(result_path, time=1, position=2)
    np.testing.assert_array_equal(result.layers["depth"][0], 3 * (RAMP + 120))
    np.testing.assert_array_equal(open_result(result_path, 0, 2).amplitude[0], RAMP + 20)
    assert (result.timestamp_s, result.interval_s, result.capture_id) == (1e9 + 120, 30, capture.id)
    assert result.offset_xy_um == pytest.approx((2000 + 16 * PIXEL_UM, -50 + 10 * PIXEL_UM))
    assert result.get_metadata() == write_field(None, make_layout(capture)).get_metadata()
    scale, translation = read_transforms(result_path / "2")
    assert (scale[0], translation[:2:-1]) == (30, list(result.offset_xy_um))
    assert summarise_path(result_path)["fields_finished"] == [(0, 0), (0, 2), (1, 2)]
    for position, code in {1: ErrorCode.RESULT_INCOMPLETE, 4: ErrorCode.INVALID_PARAMETER}.items():
        with pytest.raises(StoreError) as error:
            open_result(result_path, position=position)
        assert error.value.code == code
    for image in (capture_path, capture_path / "2", result_path / "2"):
        yaozarrs.validate_zarr_store(str(image))


def test_one_stage_position_is_a_plain_image(tmp_path):
    path = write_scan(tmp_path / "capture", POSITIONS[2:3])
    write_scan_result(tmp_path / "result", path, [(0, 0)])
    assert read_transforms(path)[1][4] == pytest.approx(2000 + 12 * PIXEL_UM)
    assert read_transforms(tmp_path / "result")[1][4] == pytest.approx(2000 + 16 * PIXEL_UM)


def test_scan_resumes_and_skipped_fields_count_as_complete(scan, tmp_path):
    path = shutil.copytree(scan, tmp_path / "capture")
    (stack,) = open_capture(path, position=3).stacks
    assert not (stack.stored.any() or stack.frames[:].any() or summarise_path(path)["complete"])
    with CaptureWriter(path) as writer:
        for position in (2, 4, -1):
            with pytest.raises(StoreError):
                writer.write(0, 0, 0, RAMP, 1.0, position=position)
        for time, index in np.ndindex(2, 2):
            writer.write(time, 0, index, RAMP + index, 1.0, position=3)
    np.testing.assert_array_equal(open_capture(path, 1, 3).stacks[0].frames[1], RAMP + 1)
    summary = summarise_path(path)
    assert (summary["complete"], summary["fields_skipped"]) == (True, 2)


@pytest.mark.parametrize("field", [(1, 0), (0, 2)])
@pytest.mark.parametrize("changes", [{"method": "epry"}, {"region": REGION._replace(top=3)}])
def test_other_parameters_never_mix_with_stored_fields(scan, tmp_path, field, changes):
    path = write_scan_result(tmp_path / "result", scan, [(0, 0)])
    layout = make_layout(open_capture(scan, *field), **changes)
    with pytest.raises(StoreError) as error:
        write_field(path, layout)
    assert error.value.code == ErrorCode.OUTPUT_EXISTS
    write_field(path, layout, overwrite=True)
    assert list(iter_finished_fields(path)) == [field]


def test_mosaic_is_written_in_column_bands(tmp_path):
    layers = make_layers(shape=(8, SHARD_COLUMNS + 101))
    layout = ResultLayout(("green",), (8, SHARD_COLUMNS + 101), 0.5, tuple(layers))
    writer = create_result(tmp_path / "mosaic", layout)
    with pytest.raises(ValueError, match="out of order"):
        writer.write(0, 0, {"phase": layers["phase"][0, :, SHARD_COLUMNS:]}, SHARD_COLUMNS)
    for left in (0, SHARD_COLUMNS):
        with pytest.raises(ValueError, match="before all its pixels"):
            writer.commit(make_report())
        for top in (0, 4):
            block = np.s_[0, top : top + 4, left : left + SHARD_COLUMNS]
            writer.write(0, top, {name: image[block] for name, image in layers.items()}, left)
    result = writer.commit(make_report())
    np.testing.assert_array_equal(result.phase, layers["phase"])
    expected = downscale_local_mean(layers["phase"][0, :, :-1], 4)
    np.testing.assert_allclose(result.levels[2]["phase"][0], expected, atol=1e-6)
    (tmp_path / "mosaic/0/c/0/1/0/0/1").unlink()
    with pytest.raises(StoreError, match="missing or truncated"):
        open_result(tmp_path / "mosaic")


def flip_byte(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0xFF
    path.write_bytes(content)


def test_flipped_byte_is_detected_and_names_the_frame(tmp_path):
    path = write_capture(tmp_path / "capture")
    file, frames = path / "0/c/0/0/3/0/0", open_capture(path).stacks[0].frames
    for offset in np.random.default_rng(0).integers(file.stat().st_size, size=20):
        flip_byte(file, offset)
        with pytest.raises(StoreError, match="green frame 3 at time index 0") as error:
            frames[1:, 5:]
        assert error.value.code == ErrorCode.FILE_DAMAGED
        flip_byte(file, offset)


def test_flipped_byte_names_the_tile_of_a_result(tmp_path):
    result = write_result(tmp_path / "result", make_layers(shape=(300, 300)))
    flip_byte(result.path / "0/c/0/1/0/1/0", -80)  # in the last chunk, before the shard's index
    with pytest.raises(StoreError, match=r"row 256, column 256 of phase\[0\] at time index 0"):
        result.layers["phase"][:]
    assert result.layers["phase"][0, :256].any()


def test_import_times_are_not_timestamps(tmp_path):
    capture = open_capture(write_capture(tmp_path / "capture", source={"imported": ["a.tif"]}))
    assert (capture.stacks[0].timestamps, capture.timestamp_s) == (None, None)
