"""The protocol-independent base class of LED board drivers."""

import atexit
import math
import threading
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

from fpmscope.devices.device import Device
from fpmscope.devices.errors import LightLost, UnsupportedError
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig import COLOURS, Board, Colour, Led
from fpmscope.rig.board import PositionTable
from fpmscope.rig.link import LinkSettings
from fpmscope.rig.validation import validate_arguments

LedColour = Colour | Literal["white"]
MAX_LEVEL = 255
KEEP_ALIVE_S = 1.0  # the reference firmware's watchdog timeout is 5 s
LIGHT_LOST_MESSAGE = (
    "The LED board restarted, switched off or sent a corrupt reply during a frame. "
    "If this repeats, check its power supply and its cable."
)


class LedPattern(NamedTuple):
    """LEDs that are on simultaneously."""

    leds: tuple[Led, ...]
    colour: LedColour
    level: int  # 1 to 255


class LedBoard(Device):
    """LEDs, addressed by (row, column) in `layout`.

    All LEDs are off after opening, after closing, after a failed command and at interpreter exit.
    """

    supports_patterns = True  # whether several LEDs can be on simultaneously

    def __init__(self, layout: Board, link: LinkSettings) -> None:
        super().__init__("The LED board")
        self._reported_positions_mm: PositionTable | None = None
        self.layout, self.link = layout, link
        self.current_limit_ma = link.current_limit_ma
        self.description = ""  # display text: the firmware and the port
        self.lit: LedPattern | None = None
        self._pending_error: DeviceError | None = None  # the first since the last `light`
        self._stop_event = threading.Event()
        self._last_command_s = time.monotonic()

    @property
    def layout(self) -> Board:
        """The rig's board, with the LED positions that the device reports."""
        return self._layout

    @layout.setter
    def layout(self, board: Board) -> None:
        self._layout = board.replace_positions(self._reported_positions_mm)

    @validate_arguments
    def light(
        self, leds: Iterable[Led], colour: LedColour = "green", brightness: float = 1.0
    ) -> None:
        """Switch on only `leds`, and return after `link.settle_ms`.

        `brightness` is from 0 to 1. Below 1 most LEDs use PWM, so prefer a shorter exposure.
        A pattern over the current limit is rejected, never dimmed: see `get_max_brightness`.
        """
        pattern = self.build_pattern(leds, colour, brightness)
        with self._lock_device():
            self.lit, self._pending_error = None, None
            try:
                if pattern:
                    self._draw_pattern(pattern)
                else:
                    self._send_clear()
            except BaseException:
                self._try_clear()
                raise
            self.lit = pattern
        time.sleep(self.link.settle_ms / 1000)

    def clear_leds(self) -> None:
        self.light(())

    def confirm(self) -> None:
        """Raise LightLost if the pattern was interrupted since `light`. Call it after each grab."""
        with self._lock_device():
            self._pending_error = self._pending_error or self._poll_status()
            if self._pending_error:
                raise self._pending_error

    def pulse(self) -> None:
        """Pulse the board's trigger output once. Pass this method to `Camera.grab`."""
        with self._lock_device():
            self._send_pulse()

    def get_max_brightness(self, leds: Iterable[Led], colour: LedColour = "green") -> float:
        """The highest brightness at which `leds` stay within the current limit."""
        full_ma = self._compute_current_ma(len(set(leds)), colour, MAX_LEVEL)
        return math.floor(MAX_LEVEL * min(1, self.current_limit_ma / (full_ma or 1e-9))) / MAX_LEVEL

    def _close_device(self) -> None:
        self._stop_event.set()
        try:
            self._try_clear()
        finally:
            self.lit = None
            atexit.unregister(self.close)
            self._close_port()

    def _initialise_board(self) -> None:
        """A driver calls this once its port is open."""
        try:
            self._run_handshake()
            self._send_clear()
        except BaseException:
            self._close_port()
            raise
        atexit.register(self.close)
        threading.Thread(target=self._run_keep_alive, name="LED keep-alive", daemon=True).start()

    def _get_channel_mask(self, colour: LedColour) -> tuple[bool, ...]:
        """Which of the board's three channels are on for `colour`."""
        return tuple(colour == "white" or colour[0] == name for name in self.layout.colour_order)

    def _get_colour_name(self, colour: LedColour) -> str:
        """The name of `colour` for firmware that assumes the channel order RGB."""
        return colour if colour == "white" else COLOURS[self._get_channel_mask(colour).index(True)]

    def _require_fixed_colour(self, colour: LedColour) -> None:
        """Prevent a single-colour board's frames from being labelled with another colour."""
        colours = list(self.layout.wavelength_um)
        fixed_colour = colours[0] if len(colours) == 1 else "green"
        if colour not in (fixed_colour, "white"):
            raise UnsupportedError(
                f"This board cannot change colour, and the rig specifies {fixed_colour}, not "
                f"{colour}. List only its colour in `wavelength_um` under [board] and in the plan."
            )

    def build_pattern(
        self, leds: Iterable[Led], colour: LedColour, brightness: float = 1.0
    ) -> LedPattern | None:
        """What `light` would send, or None for no light. Raises if the board cannot light it."""
        unique_leds = tuple(dict.fromkeys((int(row), int(column)) for row, column in leds))
        layout = self.layout.layout
        for row, column in unique_leds:
            if (row, column) not in layout.numbers:
                raise DeviceError(
                    f"There is no LED at row {row}, column {column}: the board has rows 0 to "
                    f"{layout.shape[0] - 1} and columns 0 to {layout.shape[1] - 1}."
                    + ("" if layout.is_grid else " It is not a grid, so use (0, LED number)."),
                    ErrorCode.INVALID_PARAMETER,
                    led=(row, column),
                )
        if not 0 <= brightness <= 1:
            message = f"brightness = {brightness} must be from 0 to 1."
            raise DeviceError(message, ErrorCode.INVALID_PARAMETER, parameter="brightness")
        if not unique_leds or brightness == 0:
            return None
        if len(unique_leds) > 1 and not self.supports_patterns:
            message = "This board supports one LED at a time, and no patterns."
            raise UnsupportedError(message, parameter="illumination", suggestion="sequential")
        level = max(1, round(brightness * MAX_LEVEL))
        current_ma = self._compute_current_ma(len(unique_leds), colour, level)
        if current_ma > self.current_limit_ma + 1e-6:
            raise DeviceError(
                f"{len(unique_leds)} {colour} LEDs would draw {current_ma:.0f} mA, over the limit "
                f"of {self.current_limit_ma:.0f} mA. Use fewer or dimmer LEDs, or set "
                "`current_limit_ma` under [link] to what the supply and the firmware allow: a "
                "capture's patterns are planned within it.",
                ErrorCode.CURRENT_LIMIT,
                current_ma=current_ma,
            )
        return LedPattern(unique_leds, colour, level)

    def _compute_current_ma(self, led_count: int, colour: LedColour, level: int) -> float:
        channel_count = led_count * sum(self._get_channel_mask(colour))
        return channel_count * self.link.channel_ma * level / MAX_LEVEL

    def _try_clear(self) -> None:
        with suppress(DeviceError):
            self._send_clear()

    def _poll_status(self) -> DeviceError | None:
        """The error for `confirm` to raise, if the pattern was interrupted."""
        try:
            return None if self._is_pattern_unchanged() else LightLost(LIGHT_LOST_MESSAGE)
        except DeviceError as error:
            return error

    def _run_keep_alive(self) -> None:
        while not self._stop_event.wait(KEEP_ALIVE_S / 2):
            with self._lock:
                if self.lit and time.monotonic() - self._last_command_s >= KEEP_ALIVE_S:
                    self._refresh_pattern(self.lit)

    def _refresh_pattern(self, pattern: LedPattern) -> None:
        """Reset the firmware's watchdog, and redraw `pattern` if it was interrupted."""
        if error := self._poll_status():
            self._pending_error = self._pending_error or error
            with suppress(DeviceError):
                self._draw_pattern(pattern)
        self._last_command_s = time.monotonic()

    @contextmanager
    def _lock_device(self) -> Iterator[None]:
        with super()._lock_device():
            yield
            self._last_command_s = time.monotonic()

    @abstractmethod
    def _run_handshake(self) -> None:
        """Wait until the board is ready for commands."""

    @abstractmethod
    def _draw_pattern(self, pattern: LedPattern) -> None: ...

    @abstractmethod
    def _send_clear(self) -> None: ...

    @abstractmethod
    def _send_pulse(self) -> None: ...

    @abstractmethod
    def _is_pattern_unchanged(self) -> bool:
        """Whether the board still displays `lit`, as far as its protocol can report that."""

    @abstractmethod
    def _close_port(self) -> None: ...
