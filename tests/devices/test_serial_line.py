"""The driver on the operating system's own serial path, through a pseudo-terminal."""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from fpmscope.devices import serial_line
from fpmscope.devices.errors import Disconnected
from fpmscope.devices.mock.firmware import FirmwareEmulator
from fpmscope.devices.open import open_board
from fpmscope.errors import ErrorCode
from fpmscope.rig.link import LinkSettings
from tests.devices.fakes import create_serial_rig, expect_error


class PseudoTerminal:
    """A firmware behind a pseudo-terminal. Like a bootloader, it drops the initial input."""

    def __init__(self, firmware, boot_delay_s):
        import tty

        self._master_fd, self._slave_fd = os.openpty()
        tty.setraw(self._slave_fd)
        self.rig = create_serial_rig(os.ttyname(self._slave_fd), reply_timeout_s=10)
        self._unplugged = threading.Event()
        self._thread = threading.Thread(target=self._serve_requests, args=(firmware, boot_delay_s))
        self._thread.start()

    def _serve_requests(self, firmware, boot_delay_s):
        ready_s = None
        while not self._unplugged.is_set():
            if select.select([self._master_fd], [], [], 0.01)[0]:
                data = os.read(self._master_fd, 4096)
                ready_s = ready_s or time.monotonic() + boot_delay_s
                if time.monotonic() >= ready_s:
                    os.write(self._master_fd, firmware.receive(data))
        os.close(self._master_fd)
        os.close(self._slave_fd)

    def unplug(self):
        self._unplugged.set()
        self._thread.join()


@pytest.fixture
def plug_in():
    if sys.platform == "win32":
        pytest.skip("Windows has no pseudo-terminals")
    terminals = []

    def create_terminal(firmware, boot_delay_s=0):
        terminals.append(PseudoTerminal(firmware, boot_delay_s))
        return terminals[-1]

    yield create_terminal
    for terminal in terminals:
        terminal.unplug()


def test_unplugging_a_real_port(plug_in, firmware):
    """pyserial issue 417: what an unplugged port raises is no SerialException."""
    terminal = plug_in(firmware)
    with open_board(terminal.rig) as board:
        board.light([(3, 4)], "red")
        assert firmware.lit == {64: (255, 0, 0)}
        terminal.unplug()
        for operation in (board.confirm, board.clear_leds):
            with pytest.raises(Disconnected, match="was disconnected"):
                operation()


def test_a_board_that_restarts_when_its_port_opens_is_waited_for(plug_in):
    """pyserial issue 124."""
    firmware = FirmwareEmulator()
    port = plug_in(firmware, boot_delay_s=1).rig.link.port
    with open_board(create_serial_rig(port, reply_timeout_s=0.2, startup_s=3)) as board:
        board.light([(0, 1)])
        assert list(firmware.lit) == [1]


def test_two_programs_cannot_share_a_board(plug_in):
    rig = plug_in(FirmwareEmulator()).rig
    with open_board(rig), expect_error(ErrorCode.DEVICE_BUSY):
        open_board(rig)


def test_device_that_sends_only_invalid_data_raises_disconnected(plug_in):
    terminal = plug_in(SimpleNamespace(receive=lambda data: b"\xfe\x00$GPGGA,,\r\n" * 20))
    with pytest.raises(Disconnected, match=r"does not answer.*`baud`"):
        open_board(create_serial_rig(terminal.rig.link.port))


@pytest.mark.parametrize("ending", ["", "1 / 0", "signal.raise_signal(signal.SIGINT)"])
def test_a_script_that_never_closes_the_board_clears_the_leds(plug_in, clock, ending):
    firmware = FirmwareEmulator(clock_s=clock)  # so that the watchdog plays no part
    rig = plug_in(firmware).rig
    script = f"""
import signal
from fpmscope.devices.open import open_board
from fpmscope.rig import Rig
signal.signal(signal.SIGINT, signal.default_int_handler)
open_board(Rig.model_validate_json({rig.model_dump_json()!r})).light([(1, 1)])
print(flush=True)
input()
{ending}
"""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as child:
        child.stdout.readline()
        assert list(firmware.lit) == [21]
        child.communicate(b"\n")
    assert child.returncode in ((1, -signal.SIGINT) if ending else (0,))
    assert firmware.lit == {}


def test_a_board_on_a_network_socket():
    firmware = FirmwareEmulator()

    def serve_connection():
        with server.accept()[0] as connection:
            while data := connection.recv(4096):
                connection.sendall(firmware.receive(data))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve_connection, daemon=True).start()
        url = f"socket://127.0.0.1:{server.getsockname()[1]}"
        with open_board(create_serial_rig(url, reply_timeout_s=10)) as board:
            board.light([(0, 7)])
            assert list(firmware.lit) == [7]
    assert firmware.lit == {}


def test_a_missing_port_is_named(tmp_path):
    with expect_error(ErrorCode.DEVICE_NOT_FOUND, "ttyNONE"):
        open_board(create_serial_rig(str(tmp_path / "ttyNONE")))


def test_usb_port_is_selected_only_if_it_is_the_only_one(monkeypatch):
    def patch_ports(*names):
        port_infos = [serial_line.SerialPortInfo(name, "a device", "USB" in name) for name in names]
        monkeypatch.setattr(serial_line, "list_serial_ports", lambda: port_infos)

    patch_ports("built-in", "USB1")
    assert serial_line.choose_port(LinkSettings()) == "USB1"
    assert serial_line.choose_port(LinkSettings(port=" other ")) == "other"
    patch_ports("built-in")
    with expect_error(ErrorCode.DEVICE_NOT_FOUND):
        serial_line.choose_port(LinkSettings())
    patch_ports("USB1", "USB2")
    with expect_error(
        ErrorCode.DEVICE_AMBIGUOUS, r"several USB serial ports: USB1 \(a device\), USB2"
    ):
        serial_line.choose_port(LinkSettings())
