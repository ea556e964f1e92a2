from hypothesis import given, settings
from hypothesis import strategies as st

from fpmscope.formats.readers.orders import (
    GRID_ORDERS,
    compute_disc_radii,
    list_disc_leds,
    list_leds_in_order,
)
from fpmscope.rig import Board


def test_the_first_steps_of_each_order():
    assert list_leds_in_order("rows", 2, 2) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert list_leds_in_order("snake", 2, 2) == [(0, 0), (0, 1), (1, 1), (1, 0)]
    assert list_leds_in_order("spiral", 3, 3)[:6] == [
        (1, 1),
        (1, 2),
        (2, 2),
        (2, 1),
        (2, 0),
        (1, 0),
    ]


def test_a_disc_is_identified_by_its_led_count():
    board = Board(rows=32, columns=32, centre_led=(14, 16))
    leds = list_disc_leds(board, compute_disc_radii(board)[293])
    assert leds == sorted(leds) == list_disc_leds(board, 9.5)
    assert leds[146] == (14, 16)


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(GRID_ORDERS), st.integers(1, 21), st.integers(1, 21))
def test_every_order_visits_every_led_once(order, rows, columns):
    assert (
        sorted(list_leds_in_order(order, rows, columns)) == Board(rows=rows, columns=columns).leds
    )
