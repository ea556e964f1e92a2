import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from fpmscope import open_capture
from fpmscope.cli.app import app
from fpmscope.errors import ErrorCode, FpmError
from fpmscope.formats.figure_export import export_figure
from fpmscope.formats.methods_paragraph import describe_methods
from tests.gui.stores import make_ramp, write_field
from tests.samples import make_layers, write_capture, write_result


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """100 µm wide, and transparent."""
    path = tmp_path_factory.mktemp("figure") / "$r_1$.ome.zarr"
    return write_field(path, make_ramp(shape=(100, 200))).path


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
def test_raster_has_its_size_and_a_true_scale_bar(source, tmp_path, suffix):
    options = {"colormap": "gray", "display_range": (5, 6), "colour_bar": False}
    path = export_figure(source, tmp_path / f"f{suffix}", width_mm=127, dpi=200, **options)
    with Image.open(path) as image:
        assert image.size == (1000, 500) and image.info["dpi"][0] == pytest.approx(200, abs=0.1)
        white_counts = (np.asarray(image.convert("L")) > 127).sum(axis=1)
    assert white_counts.max() == pytest.approx(200, abs=1)  # 20 µm


def test_vector_formats_have_their_size_and_keep_text(source, tmp_path):
    svg = ElementTree.parse(export_figure(source, tmp_path / "f.svg", compare=source)).getroot()
    texts = [element.text for element in svg.findall(".//{*}text")]
    assert {"20 µm", "Phase (rad)", "$r_1$"} <= set(texts)
    assert float(svg.get("width").removesuffix("pt")) == pytest.approx(89 / 25.4 * 72, abs=0.2)
    pdf = export_figure(source, tmp_path / "f.pdf", width_mm=183).read_bytes()
    width_pt = float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1])
    assert width_pt == pytest.approx(183 / 25.4 * 72, abs=0.2)


def test_command_crops_and_applies_the_range(source, tmp_path):
    flags = "--region 50x50+100+0 --range 0.5 0.75 --colormap gray --no-colour-bar --dpi 100"
    arguments = ["figure", str(source), "-o", str(tmp_path / "f.png"), *flags.split()]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    pixels = np.asarray(Image.open(tmp_path / "f.png").convert("L"), int)
    assert pixels.shape == (350, 350)
    assert pixels[5, [1, 175, -2]] == pytest.approx([0, 128, 255], abs=7)
    assert CliRunner().invoke(app, arguments).exception.code is ErrorCode.OUTPUT_EXISTS


def test_colour_result_is_a_composite_and_a_failure_is_printed(tmp_path):
    result = write_result(tmp_path / "r", make_layers(3), status="failed", simulated=True)
    text = export_figure(result.path, tmp_path / "f.svg").read_text(encoding="utf-8")
    assert "Simulated data. The reconstruction failed." in text and "Amplitude" not in text


@pytest.mark.parametrize(
    "options",
    [
        {"region": "300x50"},
        {"region": "wide"},
        {"layer": "depth"},
        {"colour": "red"},
        {"colormap": "nice"},
        {"display_range": (1, 1)},
        {"width_mm": 0},
        {"dpi": 10**6},
        {"width_mm": 1000, "dpi": 2000},
    ],
)
def test_invalid_option_is_named_and_writes_nothing(source, tmp_path, options):
    with pytest.raises(FpmError) as caught:
        export_figure(source, tmp_path / "f.png", **options)
    values = caught.value.values
    assert set(values.get("parameters") or [values["parameter"]]) == set(options)
    assert not list(tmp_path.iterdir())


def test_methods_paragraph_uses_only_the_matching_capture(tmp_path):
    capture = open_capture(write_capture(tmp_path / "c"))
    fields = {"capture": str(capture.path), "settings": {"passes": 3, "device": "cuda:1"}}
    path = write_field(tmp_path / "r", make_ramp(), "doubtful", fields, capture_id=capture.id).path
    text = CliRunner().invoke(app, ["methods", str(path)]).output
    for phrase in ("532 nm", "9 LEDs", "pitch of 4 mm", "1 to 9 ms", "synthetic NA of up to 0.16"):
        assert phrase in text
    assert "on a GPU" in text and "3 iterations" in text and "doubtful" in text
    assert "network" not in text

    shutil.rmtree(capture.path)
    write_capture(capture.path)
    assert "pitch" not in describe_methods(path) and "532 nm" in describe_methods(path)
