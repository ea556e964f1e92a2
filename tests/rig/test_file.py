from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fpmscope import Plan, Rig, load_rig, save_rig
from fpmscope.errors import RigError
from fpmscope.rig import Board
from fpmscope.rig.calibration import Calibration, ColourCalibration
from fpmscope.rig.design import require_feasible_design

REFERENCE_DIRECTORY = Path(__file__).parents[3] / "shared" / "real"


def write_and_load_rig(directory, content):
    path = directory / "rig.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_rig(path)


@pytest.mark.parametrize(
    ("board", "origin"),
    [
        ("", (9, 9)),
        ("pitch_mm = 3", (9, 9)),
        ("rows = 20\ncolumns = 20", (9.5, 9.5)),
        ("rows = 15\ncolumns = 8", (7, 3.5)),
        ("rows = 32\ncolumns = 32\ncentre_led = [15, 16]", (15, 16)),
    ],
)
def test_the_origin_survives_saving_and_copying(tmp_path, board, origin):
    rig = write_and_load_rig(tmp_path, f"\ufeff[board]\r\n{board}")
    save_rig(rig, tmp_path / "again.toml")
    for copy in (
        rig.board,
        load_rig(tmp_path / "again.toml").board,
        rig.board.changed(rows=rig.board.rows),
        rig.board.model_copy(update={"rows": rig.board.rows}),
        Board.model_validate(rig.board.model_dump()),
    ):
        assert copy.origin == origin


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.text(st.characters(codec="utf-8")), st.floats(-50, 50), st.integers(1, 40), st.booleans())
def test_what_is_saved_loads_unchanged(tmp_path_factory, name, number, rows, flip):
    rig = Rig(
        name=name,
        board=Board(
            rows=rows, rotation_deg=number, flip_x=flip, colour_offset_mm={"red": (number, 0)}
        ),
        plan=Plan(roi="64x48+8+2", colours=("blue", "red")),
        calibration=Calibration(hot_pixels=((3, 4),), colours={"red": ColourCalibration()}),
    )
    path = tmp_path_factory.getbasetemp() / "round trip.toml"
    save_rig(rig, path)
    assert load_rig(path) == rig


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[board]\npich_mm = 4", "board.pich_mm .* Did you mean board.pitch_mm"),
        ("[board]\nheight = 4", "Did you mean board.height_mm"),
        ("[camera]\nNA = 0.1", "Did you mean objective.na"),
        ("[objectiv]\nna = 0.1", "Did you mean objective"),
        ("[objective]\nna = 10", "objective.na = 10: should be less than 1"),
        ("[board]\npitch_mm = nan", "board.pitch_mm"),
        ("[board]\nwavelength_um = { green = 532 }", "0.532"),
        ("[board]\nrows = 8\ncolumns = 8\ncentre_led = [9, 9]", "centre_led .* not on a board"),
        ("board = 4", r"headed \[board\]"),
        ("[board]\npitch_mm = 4,5", "line 2"),
        ("name = 'µ'".encode("utf-16"), "UTF-8"),
        ("# nothing but a comment\n", "is empty"),
        ("version = 3\nfuture = 1", "Update fpmscope"),
    ],
)
def test_invalid_rig_file_error_names_the_cause(tmp_path, content, message):
    with pytest.raises(RigError, match=message):
        write_and_load_rig(tmp_path, content)


def test_a_rig_that_could_not_be_loaded_does_not_replace_a_good_file(tmp_path):
    save_rig(Rig(), tmp_path / "rig.toml")
    invalid_rig = Rig().model_copy(update={"board": Board().model_copy(update={"pitch_mm": -1.0})})
    with pytest.raises(RigError, match="pitch_mm"):
        save_rig(invalid_rig, tmp_path / "rig.toml")
    assert load_rig(tmp_path / "rig.toml") == Rig()


@pytest.mark.skipif(not REFERENCE_DIRECTORY.is_dir(), reason="no reference data here")
@pytest.mark.parametrize("name", ["blood", "usaf", "ring"])
def test_other_labs_rigs_load_and_can_work(name):
    assert not require_feasible_design(load_rig(REFERENCE_DIRECTORY / name / "rig.toml")).cautions
