import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fpmscope import Plan, Rig, load_rig, save_rig
from fpmscope.errors import RigError
from fpmscope.rig import Board
from tests.devices.stock_boards import LAYOUTS


def load_board(tmp_path, text):
    (tmp_path / "rig.toml").write_text(f"[board]\n{text}")
    return load_rig(tmp_path / "rig.toml").board


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.integers(2, 7), st.integers(2, 7), st.integers(1, 8), st.randoms())
def test_a_shuffled_table_of_a_grid_has_its_geometry(rows, columns, window, random):
    pose = {"shift_mm": (0.7, -0.4), "rotation_deg": 11, "flip_x": True}
    grid = Board(rows=rows, columns=columns, pitch_mm=2.5, **pose)
    leds = random.sample(grid.leds, rows * columns)
    table = Board(positions_mm=[grid.layout.positions_mm[led][:2] for led in leds], **pose)
    assert (table.rows, table.columns, table.pitch_mm) == (rows, columns, 2.5)
    assert [table.get_chain_index(led) for led in leds] == list(range(len(leds)))
    assert all(
        table.get_position_mm(led, "red") == grid.get_position_mm(led, "red") for led in leds
    )
    assert Plan(window=window).select_leds(table) == Plan(window=window).select_leds(grid)


@pytest.mark.parametrize(("window", "count"), [(1, 1), (2, 9), (5, 25), (6, 49), (15, 121)])
def test_a_window_on_a_dome_selects_whole_inner_rings(window, count):
    board = Board(positions_mm=LAYOUTS["dome"], dead_leds=[(0, 3)])
    assert Plan(window=window).select_leds(board) == [(0, n) for n in range(count) if n != 3]
    assert board.max_window == math.sqrt(121)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_table_survives_a_rig_file(tmp_path, name):
    rig = Rig(board=Board().changed(positions_mm=LAYOUTS[name], height_mm=60))
    save_rig(rig, tmp_path / "rig.toml")
    assert load_rig(tmp_path / "rig.toml") == rig


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("positions_mm = [[0, 0]]", "positions_mm.*at least 2"),
        ("positions_mm = [[0, 0], [1]]", "positions_mm.*at least 2"),
        ("positions_mm = [[0, 0], [1, nan]]", "positions_mm = nan"),
        ("positions_mm = [[0, 0], [1, 1, 50]]", "z for every LED or for none"),
        ("positions_mm = [[0, 0], [1, 2], [0, 0]]", "LEDs 0 and 2 the same position"),
        ("positions_mm = [[0, 0], [1, 2]]\ndead_leds = [[0, 2]]", r"dead_leds \[0, 2\]"),
        ("wavelength_um = { red = 626 }", "626 looks like nanometres, so write 0.626"),
        ("wavelength_um = { red = 6.26e-7 }", r"from 0.2 to 2 micrometres\.$"),
    ],
)
def test_an_invalid_board_names_the_cause(tmp_path, text, expected):
    with pytest.raises(RigError, match=expected):
        load_board(tmp_path, text)
