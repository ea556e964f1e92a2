"""Every planned pattern, through each driver and firmware."""

import pytest

from fpmscope.acquisition.illumination import plan_patterns
from fpmscope.devices.mock.board import EmulatedBoard
from fpmscope.devices.open import open_board
from fpmscope.rig import Board, Plan, Rig
from tests.devices.fakes import create_serial_rig
from tests.devices.stock_boards import Illuminate

BOARD = Board(serpentine=True)
PATTERNS = [
    pattern
    for illumination in ("multiplexed", "sparse", "dpc")
    for pattern in plan_patterns(Rig(board=BOARD, plan=Plan(illumination=illumination)))
]
TEMPLATES = {"start": "ac.0", "led": "l.{index}", "off": "x", "reply": "-==-"}


def check_patterns(emulated_board, **link):
    rig = create_serial_rig(emulated_board.url)
    with open_board(rig.changed(board=BOARD, link=rig.link.changed(**link))) as board:
        for pattern in dict.fromkeys(PATTERNS):
            board.light(pattern, "green")
            board.confirm()
            expected = dict.fromkeys(map(BOARD.get_chain_index, pattern), (0, 255, 0))
            assert emulated_board.lit == expected
    assert not emulated_board.lit


def test_the_reference_firmware_lights_exactly_the_planned_leds(emulated_board):
    check_patterns(emulated_board)


@pytest.mark.parametrize("version", ["1.32", "2.32"])
def test_illuminate_lights_exactly_the_planned_leds(version):
    check_patterns(EmulatedBoard(firmware=Illuminate(version)))


def test_a_template_board_lights_exactly_the_planned_leds():
    check_patterns(EmulatedBoard(), dialect="templates", templates=TEMPLATES)
