import pytest

from fpmscope.errors import RigError
from fpmscope.gui.widgets.rig_form import RigForm
from fpmscope.rig import Board, Rig, load_rig, save_rig
from tests.devices.stock_boards import LAYOUTS


def test_the_live_view_and_the_map_drive_a_ring_board(user, window, rig_file):
    save_rig(load_rig(rig_file).changed(board=Board(positions_mm=LAYOUTS["ring"])), rig_file)
    window.start_session(rig_file, mock=True)
    user.wait_until(lambda: window.live.displayed and window.live.light.map.lit)
    device, led_map = window.session.simulation.board, window.live.light.map
    assert set(device.lit) == set(range(25))
    user.click_widget(led_map, led_map.get_led_centre((0, 77)))
    user.wait_until(lambda: set(device.lit) == {77})


def test_the_rig_form_keeps_a_table_until_it_is_removed(qtbot):
    qtbot.addWidget(form := RigForm())
    rig = Rig(board=Board(positions_mm=LAYOUTS["dome"]))
    form.setValue(rig)
    assert not form.modified and not form.fields["board.rows"].isVisibleTo(form)
    form.fields["board.height_mm"].setValue(60)
    assert form.value().board == rig.board.changed(height_mm=60)
    form.remove_table.click()
    board = form.value().board
    assert (board.positions_mm, board.rows, board.height_mm) == (None, 11, 60)
    assert form.fields["board.rows"].isVisibleTo(form)


def test_wavelengths_are_typed_in_nanometres(qtbot):
    qtbot.addWidget(form := RigForm())
    field = form.fields["board.wavelength_um.red"]
    assert field.text() == "630 nm"
    field.selectAll()
    qtbot.keyClicks(field, "626\r")
    assert form.value().board.wavelength_um == {"red": 0.626, "green": 0.532, "blue": 0.47}
    field.selectAll()
    qtbot.keyClicks(field, "0.626\r")
    with pytest.raises(RigError, match=r"200 to 2000 nm, not 0\.626"):
        form.value()


def test_the_centre_led_follows_the_board_size_unless_it_was_typed(qtbot):
    qtbot.addWidget(form := RigForm())
    rows, columns = form.fields["board.rows"], form.fields["board.columns"]
    for row_count, expected in ((32, 15.5), (15, 7), (20, 9)):
        rows.setValue(row_count)
        assert form.value().board.origin == (expected, 9)
    form.fields["board.centre_led.1"].setValue(5)
    columns.setValue(16)
    assert form.value().board.origin == (9, 5)
