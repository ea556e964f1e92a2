"""One suite for the mock, GRBL on its emulator, and Micro-Manager's demo stages."""

import subprocess
import sys
import threading

import pytest

from fpmscope import CancelToken, Rig
from fpmscope.devices import grbl
from fpmscope.devices.errors import Disconnected
from fpmscope.devices.mock.board import EmulatedBoard
from fpmscope.devices.mock.stage import BACKLASH_UM, MockStage, StageMechanics
from fpmscope.devices.open import open_stage
from fpmscope.errors import Cancelled, ErrorCode
from fpmscope.rig.stage import StageSettings
from tests.devices.demo_adapters import STAGE_LIMITS, create_demo_rig
from tests.devices.fakes import expect_error
from tests.devices.grbl_emulator import GrblEmulator

FAST = {"settle_ms": 0, "speed_mm_per_s": 1000}


@pytest.fixture(autouse=True)
def shorten_timeouts(monkeypatch):
    monkeypatch.setattr(grbl.GrblStage, "poll_interval_s", 0.001)
    monkeypatch.setattr(grbl, "REPLY_TIMEOUT_S", 0.05)
    monkeypatch.setattr(grbl, "STARTUP_S", 0.1)


def open_grbl(emulator, **settings):
    controller = EmulatedBoard(firmware=emulator)
    settings = {"driver": "grbl", "port": controller.url} | STAGE_LIMITS | FAST | settings
    stage = open_stage(Rig(stage=settings))
    stage.controller = controller
    return stage


@pytest.fixture(params=["mock", "GRBL", "GRBL in inches and WPos", "Micro-Manager"])
def stage(request, tmp_path):
    mechanics = StageMechanics(0)
    if request.param == "mock":
        stage = MockStage(mechanics, StageSettings(**STAGE_LIMITS | FAST))
    elif request.param == "Micro-Manager":
        stage = open_stage(create_demo_rig(tmp_path, **FAST))
    else:
        stage = open_grbl(
            GrblEmulator(mechanics, {10: 0, 13: 1} if "WPos" in request.param else {})
        )
    stage.mechanics = mechanics
    with stage:
        yield stage


def interrupt_long_move(stage, interrupt, **keywords):
    """Calls `interrupt` once the driver reports that the stage is moving."""
    stage.mechanics.moves_to_stall, is_moving = 1, stage._is_moving
    threads = [threading.Thread(target=interrupt)]

    def poll_stage():
        stage._is_moving = is_moving
        assert is_moving()
        threads[0].start()
        return True

    stage._is_moving = poll_stage
    try:
        stage.move_to(9000, 9000, **keywords)
    finally:
        threads[0].join()


def test_opening_moves_nothing_and_each_axis_reaches_its_target(stage):
    assert (
        stage.get_position() == pytest.approx((0, 0, 0), abs=3) and not stage.mechanics.move_count
    )
    stage.move_to(120, -80, 15)
    stage.move_to(y_um=40)
    assert stage.get_position() == pytest.approx((120, 40, 15), abs=3)


def test_a_target_beyond_the_limits_moves_no_axis(stage):
    for target in [(9001, 0), (100, 100, -201), (float("nan"), 0)]:
        with expect_error(ErrorCode.STAGE_LIMIT, "range_um"):
            stage.move_to(*target)
    assert stage.get_position() == pytest.approx((0, 0, 0), abs=3)


@pytest.mark.parametrize("cause", ["cancel", "stop"])
def test_an_interrupted_move_stops_the_stage(stage, cause):
    cancel = CancelToken()
    with pytest.raises(Cancelled):
        interrupt_long_move(
            stage, cancel.cancel if cause == "cancel" else stage.stop, cancel=cancel
        )
    assert not stage._is_moving() and stage.get_position().x_um < 8000


def test_closing_stops_a_move_on_another_thread(stage):
    with pytest.raises(Disconnected):
        interrupt_long_move(stage, stage.close)
    assert not stage.mechanics.is_moving


def test_a_timeout_stops_the_stage_and_the_move_can_be_repeated(stage):
    settings, stage.mechanics.moves_to_stall = stage.settings, 1
    stage.settings = settings.changed(timeout_s=0.001)
    with expect_error(ErrorCode.STAGE_TIMEOUT, "x = 1500"):
        stage.move_to(1500)
    assert not stage._is_moving()
    stage.settings = settings
    stage.move_to(100)
    assert stage.get_position().x_um == pytest.approx(100, abs=3)


def test_backlash_is_removed_by_arriving_from_below():
    errors_um = {}
    for backlash_um in (0, 20):
        mechanics = StageMechanics(1)
        with MockStage(mechanics, StageSettings(backlash_um=backlash_um)) as stage:
            errors = [
                stage.move_to(-50 * n) or mechanics.actual_um[0] + 50 * n for n in range(1, 41)
            ]
        errors_um[backlash_um] = sum(errors) / len(errors)
    assert errors_um == pytest.approx({0: BACKLASH_UM, 20: 0}, abs=0.5)


def test_the_stage_stops_at_interpreter_exit():
    script = """
import atexit
from fpmscope.devices.mock.stage import *
mechanics = StageMechanics(0, is_moving=True)
atexit.register(lambda: print(mechanics.is_moving))
MockStage(mechanics, StageSettings())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_grbl_with_homing_refuses_to_move_until_it_is_homed():
    with open_grbl(emulator := GrblEmulator(settings={22: 1})) as stage:
        assert emulator.commands == ["$$"]
        with expect_error(ErrorCode.STAGE_NOT_HOMED):
            stage.move_to(100)
        stage.home()
        stage.move_to(100)
        emulator.trigger_limit_switch()
        with expect_error(ErrorCode.STAGE_NOT_HOMED):
            stage.move_to(200)
        stage.home()
        stage.move_to(200)
        assert emulator.mechanics.reported_um[0] == 200


def test_grbl_never_moves_after_a_restart_has_zeroed_its_position():
    with open_grbl(emulator := GrblEmulator()) as stage:
        stage.move_to(5000)
        stage.controller.reboot()
        for _ in range(2):
            with expect_error(ErrorCode.STAGE_POSITION_LOST):
                stage.move_to(6000)
        assert emulator.mechanics.reported_um[0] == 5000


def test_grbl_faults_have_their_own_errors():
    with open_grbl(GrblEmulator(settings={20: 1})) as stage:
        with expect_error(ErrorCode.STAGE_LIMIT, "soft limits"):
            stage.move_to(8500)
        stage.controller.lose_replies(1)
        stage.move_to(10)
        with expect_error(ErrorCode.DEVICE_UNSUPPORTED, r"\$22"):
            stage.home()
        stage.controller.unplug()
        with expect_error(ErrorCode.DEVICE_DISCONNECTED, "stage"):
            stage.move_to(20)
    with expect_error(ErrorCode.DEVICE_UNSUPPORTED, "0.9j"):
        open_grbl(GrblEmulator(banner="Grbl 0.9j ['$' for help]\r\n"))
    with expect_error(ErrorCode.DEVICE_DISCONNECTED, "GRBL"):
        open_grbl(None)  # an LED board
    with open_grbl(GrblEmulator(banner="")) as stage:  # a board that does not restart
        stage.move_to(10)
