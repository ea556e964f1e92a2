"""Planning, lighting and exposing frames that have several LEDs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fpmscope import CancelToken, Plan, Rig, acquire, resume
from fpmscope.acquisition.estimate import estimate_capture
from fpmscope.acquisition.frame_specs import list_pattern_rows, plan_stacks
from fpmscope.acquisition.illumination import compute_led_positions, plan_patterns
from fpmscope.devices.mock.camera import BLACK_LEVEL, ELECTRONS_PER_COUNT
from fpmscope.errors import Cancelled, ErrorCode, FpmError
from fpmscope.region import Region
from fpmscope.rig import Board, Camera
from fpmscope.rig.imaging import Objective
from fpmscope.rig.link import LinkSettings
from fpmscope.store.summary import summarise_path
from tests.acquisition.barcode_camera import compute_electrons_per_ms, open_barcode_microscope
from tests.devices.stock_boards import LAYOUTS

MAX_FRAME_COUNTS = {"multiplexed": 52, "sparse": 36}
PLAN = Plan(roi="32x32", window=7, illumination="multiplexed")


def create_rig(illumination, **tables):
    return Rig(plan=Plan(illumination=illumination), **tables)


def check_patterns(rig):
    patterns, positions = plan_patterns(rig), compute_led_positions(rig)
    leds = [led for pattern in patterns for led in pattern]
    assert all(patterns) and len(leds) == len(set(leds))
    assert all(len({abs(positions[led]) < 1 for led in pattern}) == 1 for pattern in patterns)
    assert all(len(pattern) == 1 for pattern in patterns[:21])
    required = rig.plan.illumination == "multiplexed"
    assert {led for led in positions if required or abs(positions[led]) < 1} <= set(leds)
    return patterns


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.sampled_from(list(MAX_FRAME_COUNTS)),
    st.floats(0.04, 0.5),
    st.floats(40, 200),
    st.floats(-6, 6),
    st.sampled_from([15, 15, 1, 4, 5, 6, 9]),
    st.lists(st.tuples(st.integers(5, 13), st.integers(5, 13)), max_size=3),
)
def test_patterns_fit_any_grid(illumination, na, height_mm, shift_mm, window, dead_leds):
    board = Board(height_mm=height_mm, shift_mm=(shift_mm, 0.7), dead_leds=dead_leds)
    plan = Plan(illumination=illumination, window=window)
    patterns = check_patterns(Rig(objective=Objective(na=na), board=board, plan=plan))
    assert len(patterns) <= min(MAX_FRAME_COUNTS[illumination], window**2)


@pytest.mark.parametrize("illumination", MAX_FRAME_COUNTS)
def test_patterns_fit_a_dome(illumination):
    board = Board(positions_mm=LAYOUTS["dome"], height_mm=60)
    rig = create_rig(illumination, board=board, objective=Objective(na=0.2))
    assert len(check_patterns(rig)) < len(rig.plan.select_leds(board)) / 2


def test_sparse_skips_leds_only_if_the_others_overlap():
    def count_leds(na):
        return sum(map(len, plan_patterns(create_rig("sparse", objective=Objective(na=na)))))

    assert (count_leds(0.1), count_leds(0.04)) == (101, 177)


def test_dpc_lights_the_four_halves_of_bright_field():
    offsets = [np.subtract(half, 9) for half in plan_patterns(create_rig("DPC"))]
    assert [len(half) for half in offsets] == [8] * 4
    directions = [np.sign(half.sum(axis=0)).tolist() for half in offsets]
    assert directions == [[-1, 0], [1, 0], [0, -1], [0, 1]]


@pytest.mark.parametrize("illumination", ["multiplexed", "sparse", "dpc"])
def test_patterns_stay_within_the_current_limit(illumination):
    rig = create_rig(illumination, link=LinkSettings(current_limit_ma=70))
    patterns = plan_patterns(rig) if illumination == "dpc" else check_patterns(rig)
    assert max(map(len, patterns)) == 3


@pytest.mark.parametrize(
    ("tables", "code"),
    [
        ({"link": {"current_limit_ma": 30}}, ErrorCode.CURRENT_LIMIT),
        (
            {"link": {"templates": {"led": "{index}", "off": "x", "led_replaces": True}}},
            ErrorCode.DEVICE_UNSUPPORTED,
        ),
        ({"objective": {"na": 0.05}}, ErrorCode.DEVICE_UNSUPPORTED),
    ],
)
def test_an_unsuitable_rig_is_refused_without_a_device(tables, code):
    with pytest.raises(FpmError) as caught:
        estimate_capture(create_rig("dpc", **tables))
    assert (caught.value.code, caught.value.values["parameter"]) == (code, "illumination")


@pytest.mark.parametrize("code", [ErrorCode.CURRENT_LIMIT, ErrorCode.DEVICE_UNSUPPORTED])
def test_an_unsuitable_board_is_refused_before_the_capture_is_created(code, tmp_path, monkeypatch):
    with open_barcode_microscope() as microscope:
        if code is ErrorCode.CURRENT_LIMIT:
            microscope.board.current_limit_ma = 60  # as the firmware reports it
        else:  # firmware that shows only the last LED, and acknowledges all
            light = microscope.board.light
            monkeypatch.setattr(microscope.board, "light", lambda leds, *a: light(leds[-1:], *a))
        with pytest.raises(FpmError) as caught:
            acquire(microscope, tmp_path / "c.ome.zarr", PLAN)
        assert caught.value.code == code
        assert not list(tmp_path.iterdir()) and not microscope.mock.board.lit


def test_weighted_patterns_are_refused():
    (stack,) = plan_stacks(Rig(plan=PLAN), Region(0, 0, 2048, 2448))
    with pytest.raises(FpmError, match="weights"):
        list_pattern_rows(Rig(), stack.model_copy(update={"patterns": [{0: 1, 1: 0.5}]}))


@pytest.mark.parametrize("trigger", ["software", "hardware"])
def test_a_resumed_capture_has_each_pattern_at_its_own_exposure(trigger, tmp_path):
    path, cancel, events = tmp_path / "c.ome.zarr", CancelToken(), []
    rig = Rig(plan=PLAN.changed(window=9), camera=Camera(trigger=trigger))

    def record_frame(event):
        events.append(event)
        if len(events) == 22:
            cancel.cancel()

    with open_barcode_microscope(rig) as microscope:
        with pytest.raises(Cancelled):
            acquire(microscope, path, cancel=cancel, on_frame=record_frame)
        microscope.mock.board.damage_commands(3)
        stack = resume(microscope, path, on_frame=record_frame).stacks[0]
    patterns = plan_patterns(rig)
    assert [set(event.leds) for event in events] == list(map(set, patterns))
    rates = [compute_electrons_per_ms(rig.board.get_chain_index(led)) for led in stack.leds]
    counts = stack.frames[:, :, -4:].mean(axis=(1, 2)) - BLACK_LEVEL
    expected = np.asarray(stack.patterns) @ rates * stack.exposure / ELECTRONS_PER_COUNT
    assert counts == pytest.approx(expected, rel=0.02)
    fills = counts[25:] / (4095 - BLACK_LEVEL)
    assert fills.min() > 0.2 and fills.max() < 0.98
    summary = summarise_path(path)
    assert (summary["illumination"], summary["leds_per_frame"]) == ("multiplexed", [1, 7])
    assert summary["frames_stored"] == estimate_capture(rig).frame_count == len(patterns)
