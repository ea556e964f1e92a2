import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaozarrs
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from ome_zarr_models.v05 import Image
from skimage.transform import downscale_local_mean

from fpmscope import open_capture, open_result
from fpmscope.errors import StoreError
from fpmscope.store.pyramid import STRIP_ROWS, PyramidWriter
from tests.samples import make_layers, make_report, start_result, write_capture, write_result

ALL_LAYERS = ("amplitude", "phase", "physics_amplitude", "physics_phase")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.ome.zarr"


def test_every_layer_colour_and_level_round_trips(path):
    layers = make_layers(3, (300, 1101), layers=ALL_LAYERS)
    write_result(path, layers, rows=77)
    result = open_result(path)
    for layer, expected in layers.items():
        np.testing.assert_array_equal(getattr(result, layer), expected, strict=True)
    assert result.report == make_report(("red", "green", "blue"))
    assert [level["phase"].shape[1:] for level in result.levels] == [
        (300, 1101),
        (150, 550),
        (75, 275),
    ]
    coarse = downscale_local_mean(layers["phase"][2, :, :1100], 4)
    np.testing.assert_allclose(result.levels[2]["phase"][2], coarse, atol=1e-6)
    np.testing.assert_array_equal(zarr.open_array(path / "0")[0, 4, 0], layers["phase"][1])


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.integers(8, 1200), st.integers(1, 700))
def test_a_pyramid_is_the_same_for_strips_of_any_height(height, rows):
    image = np.random.default_rng(0).random((height, 9), np.float32)
    stored = {level: [] for level in range(3)}

    def store_strip(level, top, strip):
        assert top == sum(map(len, stored[level]))
        assert top % STRIP_ROWS == 0
        stored[level].append(strip.copy())

    pyramid = PyramidWriter(image.shape, 3, store_strip)
    for top in range(0, height, rows):
        pyramid.add(image[top : top + rows])
    for level, strips in stored.items():
        step = 2**level
        cropped = image[: height // step * step, : 9 // step * step]
        np.testing.assert_allclose(
            np.vstack(strips), downscale_local_mean(cropped, step), atol=1e-6
        )


def test_external_validators_accept_both_kinds(tmp_path, path):
    write_result(path, make_layers(3, (64, 1100)))
    for store in (path, write_capture(tmp_path / "capture.ome.zarr", time_points=2)):
        yaozarrs.validate_zarr_store(str(store))
        assert Image.from_zarr(zarr.open_group(store, mode="r")).ome_attributes.version == "0.5"


def test_an_unfinished_result_does_not_open_and_a_discarded_one_leaves_nothing(path):
    writer, _ = start_result(path, make_layers())
    with pytest.raises(StoreError, match="unfinished"):
        open_result(path)
    assert "ome" not in zarr.open_group(path, mode="r").attrs
    with pytest.raises(StoreError, match="another job"):
        start_result(path, make_layers())
    writer.discard_output()
    assert not path.exists()


def test_what_a_killed_run_left_is_replaced(tmp_path, path):
    writer, _ = start_result(tmp_path / "running", make_layers(shape=(600, 40)))
    shutil.copytree(tmp_path / "running", path, ignore=shutil.ignore_patterns("*.lock"))
    writer.discard_output()
    np.testing.assert_array_equal(write_result(path).phase, make_layers()["phase"])


def test_a_rerun_replaces_a_result_only_when_it_finishes(path):
    old, new = make_layers(shape=(64, 1100)), make_layers(seed=1, layers=ALL_LAYERS)
    write_result(path, old)
    start_result(path, new)[0].discard_output()
    np.testing.assert_array_equal(open_result(path).phase, old["phase"])
    write_result(path, new)
    np.testing.assert_array_equal(open_result(path).physics_phase, new["physics_phase"])
    assert not (path / "1").exists()


def test_time_points_are_written_in_any_order_and_at_once(path):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda time: write_result(path, make_layers(seed=time), time), [3, 0, 4, 1]))
    write_result(path, make_layers(seed=9), time=1)
    for time, seed in {0: 0, 1: 9, 3: 3, 4: 4}.items():
        np.testing.assert_array_equal(
            open_result(path, time).phase, make_layers(seed=seed)["phase"]
        )
    with pytest.raises(StoreError, match="no finished time index 2"):
        open_result(path, 2)
    with pytest.raises(StoreError, match="other time points"):
        write_result(path, make_layers(shape=(20, 20)), time=2)


def test_only_a_result_is_ever_replaced(tmp_path):
    capture = write_capture(tmp_path / "capture.ome.zarr")
    (tmp_path / "thesis.docx").write_text("mine")
    for target in (capture, capture / "0", capture / "new", tmp_path, tmp_path / "thesis.docx"):
        with pytest.raises(StoreError, match="Choose another"):
            write_result(target)
    assert open_capture(capture).complete
    with pytest.raises(StoreError, match="is a capture"):
        open_result(capture)


def test_a_report_with_nan_is_strict_json_and_survives(path):
    write_result(path, seconds=math.nan)
    json.loads((path / "reports/0.json").read_text(), parse_constant=pytest.fail)
    assert math.isnan(open_result(path).report.seconds)


def test_a_truncated_newer_or_invalid_result_is_rejected(path):
    write_result(path)
    original = json.dumps(json.loads((path / "zarr.json").read_text()))
    for old, new, message in [
        ('"version": 2', '"version": 7', "Update fpmscope"),
        ("[80, 96]", "[80000000,96]", "shape"),
        ("[80, 96]", "[80000,96000]", "claims"),
    ]:
        (path / "zarr.json").write_text(original.replace(old, new))
        with pytest.raises(StoreError, match=message):
            open_result(path)
    (path / "zarr.json").write_text(original)
    (path / "0/c/0/1/0/0/0").unlink()
    with pytest.raises(StoreError, match="missing or truncated"):
        open_result(path)
