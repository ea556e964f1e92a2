"""The reference firmware, compiled and run in simavr, with LEDs that decode what it sends them."""

import ctypes
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np

FIRMWARE_SOURCE = Path(__file__).parents[2] / "firmware_protocol" / "led_board" / "led_board.ino"
ARDUINO = Path("/usr/share/arduino/hardware/arduino/avr")
SIMAVR_HEADERS = Path("/usr/include/simavr")
LED_COUNT = 400
CYCLES_PER_US = 16

UART, SPI, DATA_PIN, TRIGGER_PIN = range(4)
EVENT = np.dtype([("cycle", "i8"), ("source", "u4"), ("value", "u4")])
CONTROLLERS = {  # the chip, its pin table, and the ports of Arduino pins 6 and 2
    "uno": ("atmega328p", "standard", (b"D", 6, b"D", 2)),
    "mega": ("atmega2560", "mega", (b"H", 3, b"E", 4)),
}


def is_installed():
    tools = shutil.which("avr-g++") and shutil.which("gcc")
    return bool(tools) and ARDUINO.is_dir() and SIMAVR_HEADERS.is_dir()


def _run_command(*command, directory):
    process = subprocess.run(list(map(str, command)), cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def build_bridge(directory):
    source = Path(__file__).with_name("simavr_bridge.c")
    options = ["-O2", "-shared", "-fPIC", f"-I{SIMAVR_HEADERS}", "-o", "bridge.so"]
    _run_command("gcc", source, *options, "-lsimavr", directory=directory)
    bridge = ctypes.CDLL(str(directory / "bridge.so"))
    pointer, integer, text, letter = ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p, ctypes.c_char
    bridge.chip_open.argtypes = [text, text, letter, integer, letter, integer]
    bridge.chip_run.argtypes = [pointer, text, integer, integer]
    bridge.chip_events.argtypes = bridge.chip_close.argtypes = [pointer]
    bridge.chip_open.restype = bridge.chip_events.restype = pointer
    return bridge


def build_firmware(directory, controller, led_type):
    chip, variant, _ = CONTROLLERS[controller]
    core, spi = ARDUINO / "cores" / "arduino", ARDUINO / "libraries" / "SPI" / "src"
    common_flags = [
        f"-mmcu={chip}",
        "-Os",
        "-DF_CPU=16000000L",
        "-ffunction-sections",
        "-fdata-sections",
    ]
    common_flags += ["-DDECIMAL_DIG=__DECIMAL_DIG__"]  # Debian's core does not compile without it
    common_flags += [f"-I{path}" for path in (core, spi, ARDUINO / "variants" / variant)]
    cpp = ["avr-g++", *common_flags, "-std=gnu++11", "-fno-exceptions", "-fno-threadsafe-statics"]
    c_sources = [core / f"{name}.c" for name in ("wiring", "wiring_digital", "hooks")]
    cpp_sources = [core / f"{name}.cpp" for name in ("main", "abi", "Print", "HardwareSerial")]
    _run_command("avr-gcc", *common_flags, "-std=gnu11", "-c", *c_sources, directory=directory)
    _run_command(
        *cpp, "-c", *cpp_sources, core / "HardwareSerial0.cpp", spi / "SPI.cpp", directory=directory
    )
    firmware_flags = [
        "-Wall",
        "-Werror",
        f"-DLED_TYPE={led_type}",
        "-include",
        "Arduino.h",
        "-x",
        "c++",
    ]
    _run_command(
        *cpp, *firmware_flags, "-c", FIRMWARE_SOURCE, "-o", "sketch.o", directory=directory
    )
    _run_command(
        *cpp, "-Wl,--gc-sections", *directory.glob("*.o"), "-o", "board.elf", directory=directory
    )
    return directory / "board.elf"


class CompiledFirmware:
    """A replacement for FirmwareEmulator. `lit` is decoded from the LED chain's signals.

    Every draw is checked for the LEDs' timing, and for a reply that comes only after the latch.
    """

    def __init__(self, bridge, elf, controller, clock_s=time.monotonic):
        self._bridge, self._elf, self._controller, self._clock_s = bridge, elf, controller, clock_s
        self._chip = None
        self._lit = {}
        self._output_buffer = b""
        self.pulse_count = 0
        self.restart_controller()

    def restart_controller(self):
        self.close()
        chip, _, pins = CONTROLLERS[self._controller]
        self._chip = self._bridge.chip_open(bytes(self._elf), chip.encode(), *pins)
        assert self._chip
        self._now_s = self._clock_s()
        return self.receive(b"")

    def close(self):
        if self._chip:
            self._bridge.chip_close(self._chip)
            self._chip = None

    @property
    def lit(self):
        self._advance_clock()
        return self._lit

    def receive(self, data):
        self._advance_clock()
        self._run_simulation(data, 0)
        reply, self._output_buffer = self._output_buffer, b""
        return reply

    def _advance_clock(self):
        previous_s, self._now_s = self._now_s, self._clock_s()
        if self._now_s > previous_s:
            self._run_simulation(b"", round((self._now_s - previous_s) * 1000))

    def _run_simulation(self, data, ms):
        count = self._bridge.chip_run(self._chip, data, len(data), ms)
        assert count >= 0, "the firmware crashed or hangs"
        raw = ctypes.string_at(self._bridge.chip_events(self._chip), count * EVENT.itemsize)
        events = np.frombuffer(raw, EVENT)
        uart, spi, data_pin, trigger = (events[events["source"] == source] for source in range(4))
        self._output_buffer += uart["value"].astype(np.uint8).tobytes()
        starts, widths = _find_pulses(trigger)
        assert np.all(widths >= 50 * CYCLES_PER_US)
        self.pulse_count += len(starts)

        if len(spi):
            pixels, latched = _decode_apa102(spi["value"]), spi["cycle"][-1]
        elif data_pin["value"].any():
            pixels, latched = _decode_ws2812(data_pin), data_pin["cycle"][-1] + 280 * CYCLES_PER_US
        else:
            return
        self._lit = {int(led): tuple(pixels[led].tolist()) for led in np.flatnonzero(pixels.any(1))}
        if len(uart) and data.count(b"\n") <= 1:
            assert uart["cycle"][0] > latched, "the reply came before the LEDs had latched"


def _find_pulses(edges):
    """When each high phase of a pin began, and how long it lasted, in cycles."""
    changes = edges["cycle"][np.diff(edges["value"].astype(int), prepend=0) != 0]
    return changes[::2], changes[1::2] - changes[::2]


def _decode_apa102(stream):
    """The last frame's (red, green, blue) of every LED."""
    end = 4 + LED_COUNT // 16  # 32 bits for an SK9822, and half a bit for each LED
    frame = stream.reshape(-1, 4 + 4 * LED_COUNT + end)[-1]
    assert not frame[:4].any() and not frame[-end:].any()
    leds = frame[4:-end].reshape(LED_COUNT, 4)
    assert np.all(leds[:, 0] == 0xFF), "the 5-bit dimmer must stay at 31"
    return leds[:, [3, 2, 1]]


def _decode_ws2812(edges):
    starts, widths = (cycles.reshape(-1, 24 * LED_COUNT)[-1] for cycles in _find_pulses(edges))
    high_us, period_us = widths / CYCLES_PER_US, np.diff(starts) / CYCLES_PER_US
    ones = high_us > 0.5
    assert np.all(np.where(ones, abs(high_us - 0.7) <= 0.05, abs(high_us - 0.315) <= 0.065))
    assert period_us.min() >= 1.2 and period_us.max() < 5, "a longer pause may latch early"
    return np.packbits(ones).reshape(LED_COUNT, 3)[:, [1, 0, 2]]
