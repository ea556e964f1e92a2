import random
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from fpmscope.formats.readers.file_names import group_series
from fpmscope.formats.readers.frame_order import parse_led_coordinates, sort_frame_files


def assert_order_is_restored(names):
    paths = [Path(f"{name}.tif") for name in names]
    (series,) = group_series(random.Random(0).sample(paths, len(paths)))
    assert sort_frame_files(series).paths == paths


@pytest.mark.parametrize("count", [9, 16, 49, 225])
@pytest.mark.parametrize(
    "format_name",
    [
        lambda n: f"t{0.25 * n:g}",
        lambda n: f"img_{9 + 0.35 * n:g}s",
        lambda n: f"sample1.{n + 1}",
        lambda n: f"exp{1000 / (n + 7):.3f}ms_{n}",
        lambda n: f"y{n // 7 - 3:+}_x{n % 7 - 3:+}",
        lambda n: f"{n:02}_{n * 5 % 7:02}_{n % 3:02}",
    ],
)
def test_numbers_give_the_order(format_name, count):
    assert_order_is_restored(map(format_name, range(count)))


@pytest.mark.parametrize("step_s", [1, 7])
@pytest.mark.parametrize("boundary", ["2022-04-05 10:00", "2022-04-05 13:00", "2023-01-01 00:00"])
@pytest.mark.parametrize(
    "pattern",
    [
        "%H-%M_%S",
        "%I-%M-%S",
        "%I.%M.%S %p",
        "img-%Y_%m_%d-%I_%M_%S_%p",
        "%d-%m-%Y %H.%M.%S",
        "%m-%d-%Y %Hh%Mm%Ss",
        "%Y%m%d_%H%M%S",
        "%Y%m%d_%H-%M-%S_gain12",
    ],
)
def test_timestamps_give_the_order(pattern, boundary, step_s):
    start = datetime.fromisoformat(boundary)
    times = (start + timedelta(seconds=step_s * index) for index in range(-12, 37))
    assert_order_is_restored(time.strftime(pattern) for time in times)


@pytest.mark.parametrize(
    ("names", "xy", "unit_mm"),
    [
        (["imgX-1Y2", "imgX+3Y-4"], [[-1, 2], [3, -4]], None),
        (["7_row-1_col-2", "8_row-3_col-0"], [[2, 1], [0, 3]], None),
        (["x-4.5mm_y0.0mm", "x0.0mm_y4.5mm"], [[-4.5, 0], [0, 4.5]], 1),
    ],
)
def test_labelled_fields_are_led_coordinates(names, xy, unit_mm):
    coordinates = parse_led_coordinates([Path(f"{name}.tif") for name in names])
    assert (coordinates.xy.tolist(), coordinates.unit_mm) == (xy, unit_mm)


def test_a_constant_stage_position_is_no_led_coordinate():
    assert parse_led_coordinates([Path("x5_y7_1.tif"), Path("x5_y7_2.tif")]) is None
