import h5py
import numpy as np
import openpyxl
import pytest
from scipy import io, sparse

from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers.patterns import read_patterns
from fpmscope.rig import Board

GRID = Board(rows=2, columns=3).leds
PATTERNS = [{1: 1}, {4: 1}, {2: 1}, {0: 1, 3: 1, 5: 1}]
MATRIX = np.array([[row.get(led, 0) for led in range(6)] for row in PATTERNS])
MATRIX_LINES = [",".join(map(str, row)) for row in MATRIX]


def read_text(directory, content):
    (directory / "patterns.csv").write_text(content)
    return read_patterns(directory / "patterns.csv", 6, GRID)


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(MATRIX_LINES),
        "\n".join([",0,1,2,3,4,5", *(f"{n},{line}" for n, line in enumerate(MATRIX_LINES))]),
        "\n".join(["a,b,c,d,e,f", *MATRIX_LINES]).replace(",", ";"),
        "1\n4\n2\n0,3,5",
        "2\n5\n3\n1 4 6",
        "frame,led1,led2,led3\n4,0,3,5\n1,1,,\n2,4,,\n3,2,,",
        "frame,note,LEDs\n1,ok,1\n2,ok,4\n3,ok,2\n4,ok,0,3,5",
        "Frame;LED\n1;1\n2;4\n4;0\n3;2\n4;3\n4;5",
        "frame,row,col,weight\n0,0,1,1\n1,1,1,1\n2,0,2,1\n3,0,0,1\n3,1,0,1\n3,1,2,1\n3,1,1,0",
    ],
)
def test_table_variants_are_parsed(tmp_path, content):
    assert read_text(tmp_path, content) == PATTERNS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("2\n1,3", "from 0 or from 1"),
        ("0\n2,6", "integers from 0 to 5"),
        ("0,1,1,0\n1,0,0,1", "frames or LEDs"),
        ("3,0,0\n1,2,4", "frame 1 lists an LED twice"),
        ("frame,row,column\n1,2,0", "line 2: no LED"),
        ("1,0,0,0,0,0\n0,0,0,0,0,0", "frame 2 must light"),
        ("1,0,0,0,0,-1", "positive weights"),
    ],
)
def test_an_ambiguous_or_invalid_table_is_rejected(tmp_path, content, message):
    with pytest.raises(DataError, match=message) as caught:
        read_text(tmp_path, content)
    assert caught.value.code == ErrorCode.INVALID_TABLE


@pytest.mark.parametrize(
    "array",
    [
        MATRIX,
        MATRIX.T.astype(bool),
        sparse.csc_array(MATRIX * 1.0),
        np.moveaxis(MATRIX.reshape(4, 2, 3), 0, -1),
    ],
)
def test_the_array_is_found_in_a_mat_file(tmp_path, array):
    io.savemat(tmp_path / "a.mat", {"lit": array, "xyz": np.ones((6, 3)), "I": np.ones((9, 9, 4))})
    assert read_patterns(tmp_path / "a.mat", 6, GRID) == PATTERNS


def test_one_of_several_hdf5_datasets_is_selected_by_name(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["run/masks"], file["run/gains"] = MATRIX.reshape(4, 2, 3) / 2, MATRIX
    with pytest.raises(DataError, match=r"a\.h5:VARIABLE.*run/masks"):
        read_patterns(tmp_path / "a.h5", 6, GRID)
    assert read_patterns(tmp_path / "a.h5:run/masks", 6, GRID)[3] == {0: 0.5, 3: 0.5, 5: 0.5}


def test_a_wide_workbook_is_read_whole(tmp_path):
    workbook = openpyxl.Workbook()
    for led in (0, 99):
        workbook.active.append([int(index == led) for index in range(100)])
    workbook.save(tmp_path / "a.xlsx")
    assert read_patterns(tmp_path / "a.xlsx", 100, None) == [{0: 1}, {99: 1}]
