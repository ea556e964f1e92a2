import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner
from yaozarrs import validate_zarr_store

from fpmscope import open_capture, open_result
from fpmscope.cli.app import app
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.devices.mock.samples import SampleGrid, render_tissue
from fpmscope.errors import ErrorCode, StoreError
from fpmscope.workflows import demo


def test_the_demo_recovers_the_slide_in_colour(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "SIDE_PX", 160)
    arguments = ["demo", "-o", str(tmp_path / "out")]
    run = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "SIMULATED" in run.output and "Verdict: good" in run.output

    for name in ("capture.ome.zarr", "result.ome.zarr"):
        validate_zarr_store(str(tmp_path / "out" / name))
    assert np.asarray(Image.open(tmp_path / "out/overview.png")).std() > 20
    capture = open_capture(tmp_path / "out/capture.ome.zarr")
    result = open_result(tmp_path / "out/result.ome.zarr")
    assert capture.simulated and capture.colours == ("red", "green", "blue")

    imperfections = MockMicroscope().flaws
    view = SampleGrid((-79.5 * capture.pixel_um,) * 2, result.shape, result.pixel_um)
    for stack, amplitude, estimated_um in zip(
        capture.stacks, result.amplitude, result.defocus_um, strict=True
    ):
        truth = render_tissue(view, stack.wavelength_um).abs().numpy()
        assert np.corrcoef(amplitude.ravel(), truth.ravel())[0, 1] > 0.95
        assert estimated_um == pytest.approx(imperfections.defocus_um[stack.colour], abs=2)

    with pytest.raises(StoreError, match=r"capture\.ome\.zarr") as caught:
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert caught.value.code == ErrorCode.INVALID_OUTPUT_PATH
