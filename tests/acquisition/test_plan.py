import itertools
import math
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fpmscope.acquisition.frame_specs import iter_frame_specs, plan_stacks
from fpmscope.region import Region
from fpmscope.rig import Board, Plan, Rig
from fpmscope.rig.plan import RoiSettings
from fpmscope.store.capture_format import CaptureHeader


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.integers(1, 24), st.integers(1, 24), st.integers(1, 30), st.floats(-30, 30), st.booleans()
)
def test_the_window_is_whole_and_holds_the_axial_led(rows, columns, window, shift_mm, swap_axes):
    board = Board(rows=rows, columns=columns, shift_mm=(shift_mm, 0.3), swap_axes=swap_axes)
    leds = Plan(window=window).select_leds(board)
    assert len(leds) == len(set(leds) & set(board.leds)) == min(window, rows) * min(window, columns)

    def get_min_distance_mm(candidates):
        return min(math.hypot(*board.get_position_mm(led, "green")[:2]) for led in candidates)

    assert get_min_distance_mm(leds) == get_min_distance_mm(board.leds)


def test_the_default_window_is_centred_on_the_axis():
    leds = Plan().select_leds(Board())
    assert (leds[0], leds[-1], len(leds)) == ((2, 2), (16, 16), 225)
    assert Plan(window=2).select_leds(Board(rows=8, columns=8)) == [(3, 3), (3, 4), (4, 3), (4, 4)]


@pytest.mark.parametrize("text", ["640x480+10+20", " 640 X 480 + 10 + 20 ", "640×480+10+20"])
def test_roi_text_variants_are_parsed(text):
    assert Plan(roi=text).roi == RoiSettings(width_px=640, height_px=480, left_px=10, top_px=20)


def test_roi_resolves_to_a_centred_or_offset_region():
    assert Plan(roi="64x32").roi.resolve_region((100, 200)) == Region(34, 68, 32, 64)
    assert Plan(roi="64x32").roi.resolve_region((100, 200), (40, 100)) == Region(30, 50, 40, 100)
    region = Region(5, 7, 32, 64)
    assert RoiSettings.from_region(region).resolve_region((100, 200)) == region


def test_frame_specs_of_a_long_time_lapse_are_generated_lazily_and_in_order():
    rig = Rig(plan=Plan(colours=("red", "blue")))
    stacks = plan_stacks(rig, Region(0, 0, 2048, 2448))
    header = CaptureHeader(rig=rig, shape=(32, 32), stacks=stacks, time_points=100_000)
    specs = list(itertools.islice(iter_frame_specs(header), 2 * 450))
    assert [spec[:4] for spec in specs] == list(itertools.product((0, 1), (0,), (0, 1), range(225)))
    assert specs[450].pattern == (((9, 9),), "red", 0.0, 0)


def test_acquisition_does_not_import_the_mock():
    code = "import sys, fpmscope.acquisition.run; sys.exit('fpmscope.devices.mock' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
