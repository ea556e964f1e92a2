"""Each export, read back by an independent library."""

import csv
import importlib.util
import json
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from pypdf import PdfReader

from fpmscope import CancelToken, export, import_capture, open_capture
from fpmscope.data.report import Verdict
from fpmscope.data.result import ResultLayout
from fpmscope.errors import Cancelled, DataError, ErrorCode, StoreError
from fpmscope.region import Region
from fpmscope.rig import Board, Plan, Rig
from fpmscope.store.capture_format import StagePosition
from fpmscope.store.capture_writer import create_capture
from fpmscope.store.result_store import create_result
from tests.samples import (
    make_frame,
    make_header,
    make_layers,
    make_report,
    write_capture,
    write_result,
)

RGB = ("red", "green", "blue")


@pytest.fixture
def result(tmp_path):
    return write_result(tmp_path / "r $a$ <b>.ome.zarr", make_layers(3, (90, 600)), simulated=True)


def test_ome_tiff_has_the_pixels_their_size_and_a_pyramid(tmp_path, result):
    second = write_result(result.path, make_layers(3, (90, 600), seed=1), time=1)
    (path,) = export(result.path, tmp_path / "r.OME.TIF")
    with Image.open(path) as pillow:
        assert pillow.n_frames == 12
        assert 1e4 / pillow.tag_v2[282] == pytest.approx(result.pixel_um)
        xml = ElementTree.fromstring(pillow.tag_v2[270].encode("latin-1"))
        pillow.seek(10)
        np.testing.assert_array_equal(pillow, second.phase[1])
    pixels = xml.find(".//{*}Pixels")
    assert (pixels.get("PhysicalSizeX"), pixels.get("PhysicalSizeYUnit")) == ("0.43125", "µm")
    assert (pixels.get("SizeT"), pixels.get("SizeC")) == ("2", "6")
    assert pixels.findall("{*}Channel")[4].get("Name") == "phase green"
    assert xml.find(".//{*}Description").text == "Simulated data."
    coarse = tifffile.imread(path, level=1)
    np.testing.assert_array_equal(coarse[1, 4], second.levels[1]["phase"][1])


def read_ome_values(path, element, attribute):
    root = ElementTree.fromstring(tifffile.tiffcomment(path))
    return [node.get(attribute) for node in root.findall(f".//{{*}}{element}")]


def read_plane_values(path, attribute):
    return [float(value) for value in read_ome_values(path, "Plane", attribute)]


def read_annotations(path):
    root = ElementTree.fromstring(tifffile.tiffcomment(path))
    return {node.get("K"): node.text for node in root.findall(".//{*}M")}


@pytest.fixture
def scan(tmp_path):
    """Two time points, 60 s apart, at two positions. Frames are 0.5 s apart."""
    rig = Rig(board=Board(rows=3, columns=3), plan=Plan(time_points=2, interval_s=60))
    positions = [StagePosition(x_um=0, y_um=0), StagePosition(x_um=500, y_um=-200)]
    header = make_header(rig=rig, time_points=2, positions=positions, corner_px=(8, 16))
    with create_capture(tmp_path / "scan", header, durable=False) as writer:
        for time, position, index in np.ndindex(2, 2, 9):
            unix_time_s = 1e9 + 60 * time + 10 * position + index / 2
            writer.write(
                time, 0, index, make_frame(time, position, index), 1, unix_time_s, position
            )
    return writer.path


def test_capture_tiff_has_the_interval_timestamps_and_position(tmp_path, scan):
    with pytest.raises(DataError) as caught:
        export(scan, tmp_path / "c.tif")
    assert caught.value.values == {"parameter": "position"}
    (path,) = export(scan, tmp_path / "c.tif", position=1)
    np.testing.assert_array_equal(tifffile.imread(path)[1, 3], make_frame(1, 1, 3))
    assert float(*read_ome_values(path, "Pixels", "TimeIncrement")) == 60
    assert "<AcquisitionDate>2001-09-09T01:46:50.000+00:00<" in tifffile.tiffcomment(path)
    assert read_plane_values(path, "DeltaT") == [t + n / 2 for t in (0, 60) for n in range(9)]
    assert read_plane_values(path, "PositionX") == pytest.approx([500 + 16 * 0.8625] * 18)
    assert read_plane_values(path, "PositionY") == pytest.approx([-200 + 8 * 0.8625] * 18)
    assert read_annotations(path)["capture_id"] == open_capture(scan).id


def test_result_tiff_has_the_interval_timestamps_and_region_offset(tmp_path, scan):
    layers, parameters = make_layers(shape=(64, 64)), {"method": "<a> & b"}
    for time in range(2):
        capture = open_capture(scan, time, 1)
        layout = ResultLayout.from_capture(
            capture, Region(2, 4, 32, 32), 2, tuple(layers), parameters
        )
        writer = create_result(tmp_path / "r", layout)
        writer.write(0, 0, {name: image[0] for name, image in layers.items()})
        writer.commit(make_report())
    (path,) = export(tmp_path / "r", tmp_path / "r.tif", position=1)
    assert float(*read_ome_values(path, "Pixels", "TimeIncrement")) == 60
    assert read_plane_values(path, "DeltaT") == [0, 0, 60, 60]
    assert read_plane_values(path, "PositionX") == pytest.approx([500 + 20 * 0.8625] * 4)
    assert read_plane_values(path, "PositionY") == pytest.approx([-200 + 10 * 0.8625] * 4)
    assert json.loads(read_annotations(path)["parameters"])["method"] == "<a> & b"


def write_pattern_capture(path, patterns):
    header = make_header()
    stacks = [header.stacks[0].model_copy(update={"patterns": patterns})]
    with create_capture(path, header.model_copy(update={"stacks": stacks})) as writer:
        for index in range(len(patterns)):
            writer.write(0, 0, index, make_frame(0, 0, index), 1.0)
    return path


def test_multi_led_patterns_are_kept_by_tiff_and_refused_by_ptylab(tmp_path):
    capture = write_pattern_capture(tmp_path / "c", [{4: 1}, {0: 1, 8: 0.5}])
    with pytest.raises(DataError) as caught:
        export(capture, tmp_path / "c.h5")
    assert caught.value.code == ErrorCode.INVALID_OUTPUT_PATH
    assert [*tmp_path.iterdir()] == [capture]
    annotation = read_annotations(*export(capture, tmp_path / "c.tif"))["illumination green"]
    assert json.loads(annotation)["patterns"] == [{"4": 1}, {"0": 1, "8": 0.5}]


def test_ptylab_gets_the_led_and_weight_of_single_led_patterns(tmp_path):
    capture = write_pattern_capture(tmp_path / "c", [{4: 1}, {3: 0.5}])
    with h5py.File(*export(capture, tmp_path / "c.h5")) as file:
        np.testing.assert_allclose(file["encoder"], [[0, 0], [0, -0.004]], atol=1e-12)
        np.testing.assert_allclose(
            file["ptychogram"], [make_frame(0, 0, 0) / 2, make_frame(0, 0, 1)]
        )


def test_one_layer_of_one_time_point(tmp_path):
    result = write_result(tmp_path / "r", time=2)
    (path,) = export(result.path, tmp_path / "r.tif", layer="phase", time=2)
    np.testing.assert_array_equal(tifffile.imread(path), result.phase[0])


def test_a_capture_as_ome_tiff_imports_again(tmp_path):
    capture = open_capture(write_capture(tmp_path / "c", colours=RGB, time_points=2), 1)
    (path,) = export(capture.path, tmp_path / "c.ome.tif")
    import_capture(path, capture.rig, tmp_path / "again", time_lapse=True, check=False)
    reimported = open_capture(tmp_path / "again", 1)
    np.testing.assert_array_equal(reimported.stacks[2].frames[:], capture.stacks[2].frames[:])
    xml = tifffile.tiffcomment(*export(reimported.path, tmp_path / "again.tif"))
    assert "DeltaT" not in xml and "AcquisitionDate" not in xml  # an import time is neither


@pytest.mark.parametrize("layer", ["amplitude", "phase"])
def test_the_scale_bar_of_a_png_has_its_true_length(tmp_path, result, layer):
    (path,) = export(result.path, tmp_path / "r.png", layer=layer)
    image = np.asarray(Image.open(path))
    bar = (image[90:] == 0).all(axis=-1)[12]
    start = bar.argmax()
    assert np.argmin(bar[start:]) == round(50 / result.pixel_um)
    if layer == "amplitude":
        expected = np.moveaxis(result.amplitude, 0, -1) / 1.1 * 255
        np.testing.assert_allclose(image[:90], expected, atol=0.51)


def test_zernike_terms_as_csv(tmp_path, result):
    (path,) = export(result.path, tmp_path / "z.csv")
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert len(rows) == 12
    row = rows[5]
    assert (row["colour"], row["name"]) == ("green", "oblique astigmatism")
    assert (row["n"], row["m"]) == ("2", "-2")
    assert float(row["rms_rad"]) == 0.05


def test_the_report_is_one_page_and_users_text_stays_text(tmp_path, result):
    verdict = Verdict(
        status="failed", summary="It is $x^$ mirrored.", advice=["Flip it. " * 60] * 9
    )
    write_result(result.path, make_layers(3, (90, 600)), verdict=verdict, simulated=True)
    (page,) = PdfReader(export(result.path, tmp_path / "r.pdf")[0]).pages
    text = re.sub(r"\s", "", page.extract_text())
    for expected in ("r$a$<b>(simulated)", "Verdict:failed", "$x^$mirrored", "+12.5"):
        assert expected in text


def test_ptylab_gets_light_per_exposure_and_a_file_for_each_colour(tmp_path):
    capture = open_capture(write_capture(tmp_path / "c", colours=("red", "blue")))
    red, blue = export(capture.path, tmp_path / "c.hdf5")
    assert (red.name, blue.name) == ("c-red.hdf5", "c-blue.hdf5")
    with h5py.File(blue) as file:
        np.testing.assert_allclose(file["ptychogram"][3], (make_frame(0, 1, 3) - 7) / 4)
        np.testing.assert_allclose(file["encoder"][3], [0, -0.004], atol=1e-12)
    reimported = import_capture([blue, red], None, tmp_path / "again", check=False).capture
    assert (reimported.colours, reimported.pixel_um, reimported.na) == (
        capture.colours,
        capture.pixel_um,
        0.1,
    )
    np.testing.assert_allclose(reimported.stacks[1].led_xyz_mm, capture.stacks[1].led_xyz_mm)


def test_ptylab_led_positions_are_relative_to_the_region_centre(tmp_path):
    path = write_capture(tmp_path / "c")
    with h5py.File(export(path, tmp_path / "c.h5", region="32x32+16+4")[0]) as file:
        np.testing.assert_allclose(file["ptychogram"][1], (make_frame(0, 0, 1)[4:36, 16:] - 7) / 2)
        np.testing.assert_allclose(file["encoder"][4], [0, -8 * 0.8625e-6], atol=1e-12)


@pytest.mark.skipif(not importlib.util.find_spec("PtyLab"), reason="PtyLab is not installed")
def test_ptylab_itself_loads_the_file(tmp_path, simulated_capture):
    (path,) = export(simulated_capture, tmp_path / "c.hdf5")
    code = (
        "import sys, PtyLab; data = PtyLab.ExperimentalData(sys.argv[1], operationMode='FPM');"
        "print(data.ptychogram.shape, float(data.NA), float(data.zled))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, path], text=True, cwd=tmp_path)
    assert "(81, 128, 128) 0.1 0.1" in output


def test_missing_frames_are_not_exported_as_black(tmp_path):
    with create_capture(tmp_path / "c", make_header()) as writer:
        writer.write(0, 0, 4, make_frame(0, 0, 4), 1.0)
    with pytest.raises(StoreError) as caught:
        export(writer.path, tmp_path / "c.tif")
    assert caught.value.code == ErrorCode.CAPTURE_INCOMPLETE
    with h5py.File(export(writer.path, tmp_path / "c.h5")[0]) as file:
        assert len(file["ptychogram"]) == len(file["encoder"]) == 1


def test_an_existing_file_is_kept_after_an_error_or_a_cancel(tmp_path, result):
    raw = tmp_path / "frames.tif"
    raw.write_text("raw frames")
    with pytest.raises(StoreError) as caught:
        export(result.path, raw)
    assert caught.value.code == ErrorCode.OUTPUT_EXISTS
    cancel = CancelToken()
    with pytest.raises(Cancelled):
        export(
            result.path,
            raw,
            overwrite=True,
            cancel=cancel,
            progress=lambda _, fraction: fraction and cancel.cancel(),
        )
    assert raw.read_text() == "raw frames"
    assert {*tmp_path.iterdir()} == {raw, result.path}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("r.jpg", {}, r"\.png"),
        ("r.h5", {}, "A result cannot"),
        ("r.png", {"layer": "physics_phase"}, "amplitude, phase"),
        ("r.csv", {"layer": "phase"}, "does not apply"),
    ],
)
def test_an_unsupported_export_lists_the_alternatives(tmp_path, result, name, options, message):
    with pytest.raises(DataError, match=message):
        export(result.path, tmp_path / name, **options)


EXPORT_WITH_SIZE_LIMIT = """
import resource, signal, sys
from fpmscope import FpmError, export
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[1]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for limit, source, output in zip(*[iter(sys.argv[2:])] * 3):
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), -1))
    try:
        export(source, output, overwrite=True)
    except FpmError as error:
        print(error)
"""
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX limits and byte paths")


def export_with_size_limit(signal_action, *cases):
    arguments = [str(value) for case in cases for value in case]
    command = [sys.executable, "-B", "-c", EXPORT_WITH_SIZE_LIMIT, signal_action, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)


@posix_only
def test_failed_write_gives_an_error_and_keeps_the_old_file_in_every_format(tmp_path, result):
    capture = write_capture(tmp_path / "c")
    cases = [(limit, capture, tmp_path / f"{limit}.h5") for limit in (100, 5000, 50_000)]
    cases += [(300, capture, tmp_path / "c.tif")]
    cases += [(300, result.path, tmp_path / f"r.{end}") for end in ("tif", "png", "pdf", "csv")]
    outputs = [output for *_, output in cases]
    for output in outputs:
        output.write_text("old")
    process = export_with_size_limit("SIG_IGN", *cases)
    assert (process.returncode, process.stdout.count("Cannot write")) == (0, len(cases))
    assert {output.read_text() for output in outputs} == {"old"}
    assert {*tmp_path.iterdir()} == {capture, result.path, *outputs}


@posix_only
def test_next_export_removes_the_draft_of_a_killed_one_but_not_of_a_running_one(tmp_path, result):
    directory = tmp_path / "exports"
    assert export_with_size_limit("SIG_DFL", (300, result.path, directory / "a.tif")).returncode < 0
    assert len(list(directory.iterdir())) == 1

    def export_concurrently(stage, fraction):
        export(result.path, directory / "c.csv", overwrite=True)

    export(result.path, directory / "b.tif", progress=export_concurrently)
    assert {path.name for path in directory.iterdir()} == {"b.tif", "c.csv"}


def test_file_that_appears_during_an_export_is_kept(tmp_path, result):
    output = tmp_path / "r.tif"
    with pytest.raises(StoreError, match="already exists"):
        export(result.path, output, progress=lambda *_: output.write_text("other"))
    assert output.read_text() == "other"


@posix_only
def test_non_utf8_name_is_refused(tmp_path, result):
    with pytest.raises(StoreError, match="not valid UTF-8"):
        export(result.path, tmp_path / os.fsdecode(b"r\xe9.tif"))
