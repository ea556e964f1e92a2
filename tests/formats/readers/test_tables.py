import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers.tables import read_exposures, read_leds
from fpmscope.optics.geometry import compute_sines
from fpmscope.rig import Board

LEDS = [[0, 0, 110], [-6.364, 9, 110], [4.5, -2, 110]]
BOARD = Board(height_mm=110)


def write_table(directory, content):
    path = directory / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        "x_mm,y_mm,z_mm\n0,0,110\n-6.364,9,110\n4.5,-2,110\n",
        "\ufeffX (mm);Y (mm);Z (mm)\r\n0;0;110\r\n-6,364;9;110\r\n;;\r\n4,5;-2;110\r\n",
        "sep=;\nRing of 3;;\nDate;2024;\n\nY;X;\n0;0;\n9;\u22126,364;\n-2;4,5;\nTotal;7;\n",
        "0 0 110\n  -6.364   9 110\n4.5 -2 110",
        "0,0\n-6.364,9\n4.5,-2",
        "1,0,0,110\n2,-6.364,9,110\n3,4.5,-2,110",
        "# x y z\n0 0 1.1e2\n# the ring\n-6.364e0 9 110\n4.5 -2 110",
        "LED\tx [m]\ty [m]\tz [cm]\nA\t0\t0\t11\nB\t-.006364\t.009\t11\nC\t.0045\t-.002\t11",
        "x,y,z\ncm,mm,mm\n0,0,-110\n-.6364,9,-110\n.45,-2,-110",
        'name,x,y\nLED 1,"0,0","0,0"\nLED 2,"-6,364",9\nLED 3,"4,5",-2',
        ",y,x\n0,0,0\n1,9,-6.364\n2,-2,4.5",
        "frame,x,y\n3,4.5,-2\n1,0,0\n2,-6.364,9",
        "x,y\n0,0\nx,y\n-6.364,9\n4.5,-2\nmeasured with a ruler",
        "x in centimetres,y (microns)\n0,0\n-.6364,9000\n.45,-2000",
        "x_in,y in mm\n0,0\n-.250551181,9\n.177165354,-2",
        "x (µm),y (µm)\n0,0\n-6364,9000\n4500,-2000".encode("cp1252"),
    ],
)
def test_led_table_variants_are_parsed(tmp_path, content):
    np.testing.assert_allclose(read_leds(write_table(tmp_path, content), BOARD).xyz_mm, LEDS)


def test_a_workbook_is_read_as_it_is(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["My board"], [], [None, "x_mm", "y_mm", "z_mm"], *([None, *led] for led in LEDS)):
        workbook.active.append(row)
    workbook.save(tmp_path / "leds.xlsx")
    np.testing.assert_allclose(read_leds(tmp_path / "leds.xlsx", BOARD).xyz_mm, LEDS)


def test_leds_by_grid_index_or_by_sines(tmp_path):
    table = read_leds(write_table(tmp_path, "Col,Row,Exposure (s)\n3,2,0.5\n0,19,2"), BOARD)
    assert table.grid == [(2, 3), (19, 0)]
    assert table.exposure_ms.tolist() == [500, 2000]
    table = read_leds(write_table(tmp_path, "NA_x,NA_y\n0.1,-0.3\n0,0"), BOARD)
    np.testing.assert_allclose(compute_sines(table.xyz_mm), [[-0.3, 0.1], [0, 0]])


@pytest.mark.parametrize(
    "content",
    [
        "exposure_ms\n0.5\n25\n1500\n",
        "0.5\n25\n1500",
        "0,5\n25,0\n1500,0",
        "Belichtung\n0,5\n25\n1500",
        "0.5,25,1500",
        "0,0.5\n1,25\n2,1500",
        "file,exposure (s)\nimg 1.tif,0.0005\nimg 2.tif,0.025\nimg 3.tif,1.5",
        "500 µs\n25 ms\n1.5 s",
        "led;red;green\n1;9;0,5\n2;9;25\n3;9;1.500,0",
    ],
)
def test_exposure_table_variants_are_parsed(tmp_path, content):
    np.testing.assert_allclose(
        read_exposures(write_table(tmp_path, content), "green"), [0.5, 25, 1500]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n0,0\n1,\n2,2", "line 3, column 2"),
        ("x,y\n#DIV/0!,0\n1,1\n2,2", "line 2, column 1"),
        ("x,y\nNaN,NaN\n1,1\n2,2", "line 2, column 1"),
        ('x,y\n0,0\n"1,500",0.5', "thousands"),
        ("a,b\n0,0\n1,1", "needs x_mm and y_mm"),
        ("row,column\n1,1\n20,1", "line 3.*count from 0"),
        ("x,y,z\n0,0,100\n1,1,0\n2,2,100", "line 3"),
        ("x,y\n0,0".encode("utf-16"), "CSV UTF-8"),
        ("x,y\n", "no rows"),
        ("x (px),y (px)\n0,0\n1,1", "'px' is unknown"),
        ("x in feet,y in feet\n0,0\n1,1", "'feet' is unknown"),
        ("theta_x,theta_y\n0,0\n1,1", "need a unit"),
        ("frame,x,y\n1,0,0\n2,1,1\n1,2,2", "line 4: frame 1 is also on line 2"),
        ("x_um,y_um\n0,0\n4.500,0", "line 3.*thousands"),
    ],
)
def test_an_ambiguous_table_is_rejected_with_its_line_number(tmp_path, content, message):
    with pytest.raises(DataError, match=message) as caught:
        read_leds(write_table(tmp_path, content), BOARD)
    assert caught.value.code == ErrorCode.INVALID_TABLE


def test_leds_by_angle(tmp_path):
    table = read_leds(write_table(tmp_path, "x (°),theta_y_rad\n45,0\n0,-0.1"), BOARD)
    np.testing.assert_allclose(table.xyz_mm, [[110, 0, 110], [0, -110 * np.tan(0.1), 110]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("frame,exposure_ms\n1,\n2,", "no exposures"),
        ("exposure\n500\n25.000", "thousands"),
        ("frame,timestamp (ms)\n1,5\n2,9", "timestamps"),
        ("frame,time_s\n" + "".join(f"{n},{n * 1.5}\n" for n in range(1, 10)), "timestamps"),
    ],
)
def test_ambiguous_exposures_are_rejected(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read_exposures(write_table(tmp_path, content), "green")


def test_an_exposure_must_be_positive(tmp_path):
    with pytest.raises(DataError) as caught:
        read_exposures(write_table(tmp_path, "exposure\n1\n0\n1"), "green")
    assert caught.value.values == {"path": tmp_path / "table.csv", "line": 3}


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.sampled_from([*'01.,;\t \n\n-e"#', "x", "y", "ms", "row", "12"]), max_size=25))
def test_any_text_gives_numbers_or_a_message(tmp_path_factory, pieces):
    path = write_table(tmp_path_factory.getbasetemp(), "".join(pieces))
    for read in (lambda: read_exposures(path, "red"), lambda: read_leds(path, BOARD).xyz_mm):
        try:
            values = read()
        except DataError as error:
            assert path.name in str(error)
        else:
            assert np.isfinite(values).all()
