"""Stitching of fields whose slide and errors are known."""

import tracemalloc

import numpy as np
import pytest

from fpmscope import CancelToken, FpmError, open_result
from fpmscope.data.report import DiagnosticCode
from fpmscope.errors import Cancelled, ErrorCode
from fpmscope.stitching import mosaic as mosaic_module
from fpmscope.stitching.run import stitch
from fpmscope.store import result_format
from tests.samples import make_layers, write_result
from tests.stitching.slides import (
    BORDER_PX,
    PIXEL_UM,
    SHAPE,
    cut_region,
    get_corners,
    list_corners,
    make_field,
    make_scan,
    make_slide,
)

INNER = slice(BORDER_PX, -BORDER_PX), slice(BORDER_PX, -BORDER_PX)


def remove_quadratic(values):
    """No overlap can show a quadratic phase that all fields share."""
    y, x = np.indices(values.shape).reshape(2, -1)
    terms = np.c_[np.ones(values.size), y, x, y * y, y * x, x * x]
    return values.ravel() - terms @ np.linalg.lstsq(terms, values.ravel())[0]


@pytest.mark.parametrize(
    ("seed", "contrast", "unwrap"), [(0, 0.12, False), (1, 0, False), (2, 0.12, True)]
)
def test_mosaic_matches_the_slide(seed, contrast, unwrap):
    slide = make_slide(3, 3, seed, contrast, phase_rad=3 if unwrap else 0.5)
    fields, positions_um, true_px = make_scan(slide, 3, 3, seed, parameters={"unwrap": unwrap})
    mosaic = stitch(fields, positions_um)
    origin_px = true_px.min(axis=0)
    np.testing.assert_allclose(get_corners(mosaic), true_px - origin_px, atol=0.1)
    np.testing.assert_allclose(mosaic.shape, np.ptp(true_px, axis=0) + SHAPE, atol=0.6)
    amplitude, phase = (image[INNER] for image in cut_region(slide, origin_px, mosaic.shape))
    actual = mosaic.amplitude[0][INNER]
    assert np.abs(actual * amplitude.mean() / actual.mean() - amplitude).max() < 0.015
    error = (mosaic.phase[0][INNER] - phase).astype(float)
    if not unwrap:
        error = np.unwrap(np.unwrap(error, axis=1), axis=0)
    assert np.abs(remove_quadratic(error)).max() < 0.05
    np.testing.assert_allclose(mosaic.layers["depth"][0][INNER], 7, rtol=1e-5)
    assert mosaic.verdict.status == "good"


def test_empty_overlap_keeps_the_stage_position_and_gap_is_clear_slide():
    rng, nominal_px = np.random.default_rng(0), list_corners(2, 2)[:3]
    slides = (make_slide(2, 2, seed, 0.003, 0) for seed in range(3))
    fields = [
        make_field((amplitude, phase / 100), corner_px, rng, status=status)
        for (amplitude, phase), corner_px, status in zip(
            slides, nominal_px, ("good", "failed", "good"), strict=True
        )
    ]
    mosaic = stitch(fields, nominal_px[:, ::-1] * PIXEL_UM)
    np.testing.assert_allclose(get_corners(mosaic), nominal_px - BORDER_PX, atol=0.01)
    assert (mosaic.amplitude[0, -1, -1], mosaic.phase[0, -1, -1]) == (1, 0)
    entry = mosaic.report.colours[0]
    assert (entry.sample_trust(0.1, 0.1), entry.sample_trust(0.9, 0.9)) == (1, 0)
    poor, unregistered = mosaic.verdict.diagnostics
    assert (mosaic.verdict.status, poor.values["positions"]) == ("failed", [2])
    assert unregistered.code == DiagnosticCode.FIELDS_UNREGISTERED


def test_stored_mosaic_is_streamed_in_column_bands(tmp_path, monkeypatch):
    monkeypatch.setattr(mosaic_module, "MAX_THREADS", 1)
    fields, positions_um, _ = make_scan(make_slide(1, 2), 1, 2)
    positions_um = [*positions_um, *positions_um + np.array([600, 300])]
    expected = stitch(fields * 2, positions_um)
    for module in (mosaic_module, result_format):
        monkeypatch.setattr(module, "SHARD_COLUMNS", 256)
    stitch(fields, positions_um[:2], output=tmp_path / "imports")
    tracemalloc.start()
    stitch(fields * 2, positions_um, output=tmp_path / "m")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < sum(layer.nbytes for layer in expected.layers.values()) / 2
    stored = open_result(tmp_path / "m")
    assert len(stored.levels) == 3
    np.testing.assert_allclose(stored.amplitude, expected.amplitude, atol=1e-5)
    np.testing.assert_allclose(np.sin(stored.phase - expected.phase), 0, atol=1e-4)


def test_cancel_leaves_no_output(tmp_path):
    fields, positions_um, _ = make_scan(make_slide(1, 2), 1, 2)
    cancel = CancelToken()
    with pytest.raises(Cancelled):
        stitch(
            fields,
            positions_um,
            output=tmp_path / "m",
            progress=lambda *_: cancel.cancel(),
            cancel=cancel,
        )
    assert not any(tmp_path.iterdir())


def test_invalid_input(tmp_path):
    fields, positions_um, _ = make_scan(make_slide(1, 2), 1, 2)
    other = write_result(tmp_path / "other", make_layers(3))
    for arguments, options, code in [
        (([],), {}, ErrorCode.INVALID_PARAMETER),
        ((fields,), {}, ErrorCode.INVALID_PARAMETER),
        ((fields, [[0, 0]]), {}, ErrorCode.INVALID_PARAMETER),
        ((fields, [[0, 0], ["a", 0]]), {}, ErrorCode.INVALID_PARAMETER),
        ((fields, [[0, 0], [np.nan, 0]]), {}, ErrorCode.INVALID_PARAMETER),
        ((fields, [[0, 0], [1e9, 0]]), {}, ErrorCode.LIMIT_EXCEEDED),
        ((fields, [[0, 0], [4e5, 4e5]]), {}, ErrorCode.OUT_OF_MEMORY),
        (([fields[0], other], positions_um), {}, ErrorCode.CONFLICTING_PARAMETERS),
        ((fields, positions_um), {"output": other.path}, ErrorCode.OUTPUT_EXISTS),
        (
            ([other], [[0, 0]]),
            {"output": other.path, "overwrite": True},
            ErrorCode.INVALID_OUTPUT_PATH,
        ),
    ]:
        with pytest.raises(FpmError) as raised:
            stitch(*arguments, **options)
        assert raised.value.code == code
