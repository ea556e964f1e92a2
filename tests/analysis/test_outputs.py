import csv

import av
import numpy as np
import openpyxl
import pytest
import yaozarrs
import zarr
from PIL import Image
from typer.testing import CliRunner

from fpmscope import CancelToken, FpmError, measure_cells
from fpmscope.cli.app import app
from fpmscope.errors import Cancelled, ErrorCode
from tests.analysis.cultures import PIXEL_UM, SHAPE, write_time_lapse


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_time_lapse(tmp_path_factory.mktemp("cells") / "=1+1 $x_$ <b>.ome.zarr")


@pytest.fixture(scope="module")
def output(source):
    arguments = [source, "-o", source.parent / "out", "--movie", "mp4", "--movie", "gif"]
    result = CliRunner().invoke(app, ["measure", *map(str, arguments), "--exclude", "2"])
    assert result.exit_code == 0, result.output
    return source.parent / "out"


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_tables_match_the_measurements(source, output):
    table, rows = measure_cells(source), read_rows(output / "cells.csv")
    assert [float(row["dry_mass_pg"]) for row in rows] == pytest.approx(table["dry_mass_pg"])
    assert [row["excluded"] for row in rows[:3]] == ["0", "1", "0"]
    assert rows[0]["speed_um_per_h"] == "" and rows[-1]["time_h"] == "2.0"
    assert [row["cell_count"] for row in read_rows(output / "fields.csv")] == ["5"] * 3

    workbook = openpyxl.load_workbook(output / "cells.xlsx")
    header, first, *_ = workbook["cells"].values
    assert first[header.index("dry_mass_pg")] == pytest.approx(table["dry_mass_pg"][0])
    name = workbook["parameters"]["B2"]
    assert (name.value, name.data_type) == ("=1+1 $x_$ <b>", "s")


def test_labels_are_valid_ome_zarr_and_hold_track_ids(output):
    yaozarrs.validate_zarr_store(str(output / "cells.ome.zarr"))
    labels = zarr.open_array(output / "cells.ome.zarr/labels/cells/0", mode="r")
    for row in read_rows(output / "cells.csv"):
        y, x = (int(float(row[name]) / PIXEL_UM) for name in ("y_um", "x_um"))
        assert labels[int(row["time_index"]), 0, 0, y, x] == int(row["track_id"])


@pytest.mark.parametrize("suffix", ["mp4", "gif"])
def test_movies_keep_the_pixel_size(output, suffix):
    if suffix == "gif":
        with Image.open(output / "cells.gif") as gif:
            frames = [
                gif.seek(index) or np.array(gif.convert("L")) for index in range(gif.n_frames)
            ]
    else:
        with av.open(str(output / "cells.mp4")) as container:
            frames = [frame.to_ndarray(format="gray") for frame in container.decode(video=0)]
    assert len(frames) == 3
    phase = zarr.open_array(output / "cells.ome.zarr/0", mode="r")[0, 0, 0]
    assert np.corrcoef(frames[0][: SHAPE[0], : SHAPE[1]].ravel(), phase.ravel())[0, 1] > 0.85
    bar = frames[0][SHAPE[0] + 13, :40] > 128
    assert bar.sum() * PIXEL_UM == 20
    timestamps = [frame[SHAPE[0] :, -120:] > 128 for frame in frames]
    assert (timestamps[0] != timestamps[1]).sum() > 5


def test_existing_files_are_replaced_only_on_request(source, tmp_path):
    (tmp_path / "tracks.csv").write_text("mine")
    with pytest.raises(FpmError) as raised:
        measure_cells(source, output=tmp_path)
    assert raised.value.code is ErrorCode.OUTPUT_EXISTS

    cancel = CancelToken()
    options = {"output": tmp_path, "overwrite": True}
    with pytest.raises(Cancelled):
        measure_cells(
            source,
            progress=lambda _, done: done > 0.9 and cancel.cancel(),
            cancel=cancel,
            **options,
        )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    (tmp_path / "cells.ome.zarr").mkdir()
    assert measure_cells(source, **options).images.read_frame(2)[1].max() == 6
    assert len(read_rows(tmp_path / "tracks.csv")) == 6


def test_a_result_is_never_overwritten(source, tmp_path):
    write_time_lapse(tmp_path / "cells.ome.zarr", 1)
    for directory in (tmp_path, source):
        with pytest.raises(FpmError) as raised:
            measure_cells(source, output=directory, overwrite=True)
        assert raised.value.code is ErrorCode.INVALID_OUTPUT_PATH
