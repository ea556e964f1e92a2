from pathlib import Path, PurePath
from typing import Literal

import numpy as np
import pytest

from fpmscope import Plan, Rig
from fpmscope.errors import ArgumentError, RigError
from fpmscope.rig import Board
from fpmscope.rig.validation import PositiveFloat, validate_arguments


@validate_arguments
def get_arguments(
    path: str | Path,
    *,
    region: tuple[int, int] | None = None,
    names: list[Literal["a", "b"]] = (),
    size_um: PositiveFloat = 1,
    overwrite: bool = False,
):
    return path, region, names, size_um, overwrite


def test_equivalent_types_are_passed_unchanged():
    path = PurePath("a")
    values = {
        "region": np.array([1, 2]),
        "names": iter("ab"),
        "size_um": np.float32(2),
        "overwrite": np.True_,
    }
    returned = get_arguments(path, **values)
    assert list(map(id, returned)) == [id(path), *map(id, values.values())]
    assert list(values["names"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": None}, "path = None: should be str or Path"),
        ({"region": (1, 2, 3)}, r"region = \(1, 2, 3\): should be \(int, int\) or None"),
        ({"region": "64"}, "region = '64'"),
        ({"names": ["c"]}, "'a' or 'b'"),
        ({"size_um": "1"}, "should be float"),
        ({"size_um": 0}, "size_um = 0: should be greater than 0"),
        ({"size_um": np.nan}, "finite"),
        ({"overwrite": "no"}, "should be bool"),
        ({"size": 1}, "'size'.*Parameters: path, region"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        get_arguments(**{"path": "a"} | arguments)


def test_type_error_in_function_body_is_not_converted():
    with pytest.raises(TypeError):
        validate_arguments(lambda value: value + "text")(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Plan(window=0), "window = 0: should be greater than or equal to 1"),
        (lambda: Plan(colors=["red"]), "Did you mean colours"),
        (lambda: Plan(7), "keyword arguments: window"),
        (lambda: Plan(roi="8x8"), "roi.width_px"),
        (lambda: Plan().changed(time_points=100_001), "time_points = 100001.*100000"),
        (lambda: Rig(camera={"pixel_um": -1}), "camera.pixel_um = -1"),
        (lambda: Rig(board=Plan()), "Board object"),
        (lambda: Board(wavelength_um={"red": 626}), "626.*micrometres"),
        (lambda: setattr(Rig(), "name", "a"), r"changed\(name="),
    ],
)
def test_invalid_model_raises_rig_error(call, message):
    with pytest.raises(RigError, match=message):
        call()
