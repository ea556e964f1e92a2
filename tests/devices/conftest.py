import functools

import pytest

from fpmscope.devices.mock.board import EmulatedBoard
from fpmscope.devices.mock.firmware import FirmwareEmulator
from tests.devices import simavr
from tests.devices.fakes import ManualClock, require_dependency


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """Builds the firmware for a controller and an LED type, once."""
    require_dependency(simavr.is_installed(), "simavr or the AVR compiler")
    bridge = simavr.build_bridge(tmp_path_factory.mktemp("bridge"))

    @functools.cache
    def build_firmware(controller, led_type):
        directory = tmp_path_factory.mktemp("firmware")
        return bridge, simavr.build_firmware(directory, controller, led_type), controller

    return build_firmware


@pytest.fixture(params=["emulator", "uno-APA102", "uno-WS2812"])
def firmware(request, clock):
    if request.param == "emulator":
        yield FirmwareEmulator(clock_s=clock)
        return
    build = request.getfixturevalue("compiled")(*request.param.split("-"))
    firmware = simavr.CompiledFirmware(*build, clock)
    yield firmware
    firmware.close()


@pytest.fixture
def emulated_board(firmware):
    """The board behind the serial port."""
    return EmulatedBoard(firmware=firmware)
