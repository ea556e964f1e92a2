"""The pathology TIFF, read back by OpenSlide; and the streamed TIFF of a large result."""

from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from openslide import OpenSlide

from fpmscope import export
from fpmscope.errors import DataError
from fpmscope.formats.writers import ome_tiff, png, rgb_slide, tiles
from tests.samples import make_layers, write_capture, write_result


@pytest.mark.parametrize("max_classic_bytes", [2**32, 0], ids=["TIFF", "BigTIFF"])
def test_openslide_reads_size_colours_and_scale(tmp_path, monkeypatch, max_classic_bytes):
    monkeypatch.setattr(rgb_slide, "CLASSIC_TIFF_BYTES", max_classic_bytes)
    monkeypatch.setattr(tiles, "READ_COLUMNS", 1024)
    amplitude = np.ones((3, 601, 1203), np.float32) * np.float32([0.96, 1, 1.04])[:, None, None]
    amplitude[:, 500:, 1000:] *= np.float32([0.8, 0.2, 0.6])[:, None, None]
    layers = {"amplitude": amplitude, "phase": 0 * amplitude}
    result = write_result(tmp_path / "r", layers, simulated=True)
    (path,) = export(result.path, tmp_path / "slide.RGB.tif")
    with OpenSlide(path) as slide:
        assert slide.level_dimensions == ((1203, 601), (601, 300), (300, 150))
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(result.pixel_um)
        for level, size in enumerate(slide.level_dimensions):
            pixels = np.asarray(slide.read_region((0, 0), level, size))
            assert pixels[0, 0].tolist() == pixels[0, -1].tolist() == [245, 245, 245, 255]
            assert pixels[-1, -1].tolist() == [196, 49, 147, 255]
    with tifffile.TiffFile(path) as tiff:  # as an OME-TIFF, whose pyramid is in the sub-IFDs
        assert tiff.pages.first.subifds == tuple(page.offset for page in tiff.pages[1:])
        assert tiff.series[0].shape == (601, 1203, 3) and tiff.is_bigtiff != bool(max_classic_bytes)
        image = ElementTree.fromstring(tiff.ome_metadata).find("{*}Image")
    assert float(image.find("{*}Pixels").get("PhysicalSizeX")) == result.pixel_um
    assert image.find("{*}Description").text == "Simulated data."


def test_small_single_colour_result_is_grey_and_capture_is_refused(tmp_path):
    (path,) = export(write_result(tmp_path / "r").path, tmp_path / "r.rgb.tif")
    with OpenSlide(path) as slide:
        pixels = np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3]
    assert pixels.shape == (80, 96, 3) and pixels.std() > 20 and not np.ptp(pixels, axis=2).any()
    with pytest.raises(DataError, match="cannot be saved"):
        export(write_capture(tmp_path / "c"), tmp_path / "c.rgb.tif")


def test_large_result_is_tiled_in_tiff_and_refused_as_png(tmp_path, monkeypatch):
    monkeypatch.setattr(ome_tiff, "MAX_UNTILED_PX", 1000)
    monkeypatch.setattr(png, "MAX_PIXELS", 1000)
    result = write_result(tmp_path / "r", make_layers(shape=(520, 530)))
    with tifffile.TiffFile(export(result.path, tmp_path / "r.ome.tif")[0]) as tiff:
        assert tiff.pages.first.is_tiled and len(tiff.series[0].levels) == 2
        np.testing.assert_array_equal(tiff.asarray(), [result.amplitude[0], result.phase[0]])
    with pytest.raises(DataError, match=r"\.rgb\.tif"):
        export(result.path, tmp_path / "r.png")
