"""Frames that several LEDs light."""

from dataclasses import replace

import numpy as np

from fpmscope import open_capture
from fpmscope.data.events import FrameStored
from fpmscope.data.patterns import Patterns
from fpmscope.viewmodels import store_views
from fpmscope.viewmodels.capture_preview import CaptureTracker
from tests import samples


def test_frames_and_leds_are_looked_up_through_the_patterns(tmp_path):
    capture = open_capture(samples.write_capture(tmp_path / "c.ome.zarr"))
    stack = capture.stacks[0]  # 3 × 3 LEDs in row order
    patterns = Patterns.from_rows([{0: 1, 4: 1, 8: 1}, {4: 1, 5: 1}, {2: 1}], 9)
    stack = replace(stack, patterns=patterns, stored=np.arange(3) < 2, exposure=np.ones(3))
    capture = replace(capture, stacks=(stack,))
    assert store_views.find_axial_frame(stack) == 1
    assert store_views.find_led_frames(stack, (1, 1)) == [0, 1]
    assert store_views.list_lit_leds(stack, 1) == [(1, 1), (1, 2)]
    assert store_views.list_lit_leds(stack, stack.stored) == [(0, 0), (1, 1), (1, 2), (2, 2)]
    assert store_views.describe_frame(capture, 0, 0).startswith("3 LEDs")
    assert store_views.describe_frame(capture, 0, 2).startswith("LED 0, 2")


def test_tracker_lists_the_leds_of_each_position(tmp_path):
    tracker = CaptureTracker(tmp_path)
    frame = FrameStored(np.zeros((2, 2)), ((0, 0), (1, 1)), "green", 0, 1.0)
    for event in (frame, replace(frame, leds=((2, 2),)), replace(frame, position=1)):
        tracker.on_frame(event)
    assert frame.led is None and tracker.count_stored_frames(frame) == 2
    assert tracker.get_stored_leds(frame) == [(0, 0), (1, 1), (2, 2)]
