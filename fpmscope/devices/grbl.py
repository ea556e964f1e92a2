"""A stage on a GRBL 1.1 controller.

Every move is a jog in machine coordinates. Unlike G-code, a jog can be cancelled without losing
the position, and it neither reads nor changes the parser's modes and work offsets.
"""

import re
import time
from contextlib import suppress
from uuid import uuid4

from fpmscope.cancellation import CancelToken
from fpmscope.devices.errors import Disconnected, StageTimeout, UnsupportedError
from fpmscope.devices.serial_line import SerialLine
from fpmscope.devices.stage import AXIS_NAMES, FIXED_ORIGIN, AxisTargets, Stage, StagePoint
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig.link import LinkSettings
from fpmscope.rig.stage import StageSettings

STARTUP_S = 4.0  # opening the port restarts an Arduino
REPLY_TIMEOUT_S = 1.0
HOMING_TIMEOUT_S = 300.0
MAX_STATUS_QUERIES = 3  # GRBL does not guarantee a reply to each
MAX_REPORTS_WITHOUT_OFFSET = 30
JOG_CANCEL, SOFT_RESET = b"\x85", b"\x18"
REPORT_INCHES, HOMING_ENABLED, X_MAX_RATE = 13, 22, 110  # setting numbers
SOFT_LIMIT_REPLY = "error:15"

_LINE_END = re.compile(rb"\n")
_BANNER = re.compile(r"Grbl\w* (\d+)\.(\d+)\w*")
_SETTING = re.compile(r"\$(\d+)=(\d+(?:\.\d+)?)")
_VECTOR = r"(-?\d+\.\d+),(-?\d+\.\d+),(-?\d+\.\d+)"
_STATUS = re.compile(rf"<([A-Za-z]+)[:\d]*\|([MW])Pos:{_VECTOR}.*>")
_WORK_OFFSET = re.compile(rf"\|WCO:{_VECTOR}")
_ACKNOWLEDGEMENT = re.compile(r"ok|error:.*")


class GrblStage(Stage):
    poll_interval_s = 0.1  # GRBL's documentation advises against more than 10 reports a second

    def __init__(self, settings: StageSettings) -> None:
        link = LinkSettings(port=settings.port, baud=settings.baud)
        self._line = SerialLine(link, device="stage", table="stage")
        self._parameters: dict[int, float] = {}  # the controller's settings, by number
        self._work_offset: list[float] | None = None
        self._position_lost = False
        try:
            banner = self._wait_for_line(_BANNER, STARTUP_S)  # some boards do not restart
            if banner and (int(banner[1]), int(banner[2])) < (1, 1):
                raise UnsupportedError(f"The stage runs {banner[0]}. Update it to GRBL 1.1.")
            self._position_lost = False
            self._stop_motion()  # a killed program may have left it moving
            self._send_command("$$")
        except BaseException:
            self._line.close()
            raise
        super().__init__(settings, f"{banner[0] if banner else 'GRBL'} on {self._line.name}")
        self.can_home = bool(self._parameters.get(HOMING_ENABLED))
        self._position_lost = self.can_home and banner is not None
        self.origin_id = FIXED_ORIGIN if self.can_home else uuid4().hex

    def home(self, cancel: CancelToken | None = None) -> None:
        if not self.can_home:
            raise UnsupportedError("Homing is disabled in the controller ($22=0).")
        with self._lock_device():
            self._reset_controller()  # after a limit alarm, it accepts nothing else
            try:
                self._send_command("$H", HOMING_TIMEOUT_S, cancel)
            except BaseException:
                with suppress(DeviceError):
                    self._reset_controller()  # the only way to stop a homing cycle
                raise
            self._position_lost = False
            self._read_position()  # raises if the cycle ended in an alarm

    def _read_position(self) -> StagePoint:
        for _ in range(MAX_REPORTS_WITHOUT_OFFSET + 1):
            status = self._query_valid_status()
            if offset := [0.0] * 3 if status[2] == "M" else self._work_offset:
                um_per_unit = 25_400 if self._parameters.get(REPORT_INCHES) else 1000
                pairs = zip(map(float, status.groups()[2:]), offset, strict=True)
                return StagePoint(*(um_per_unit * sum(pair) for pair in pairs))
        raise UnsupportedError("The stage reports no machine position. Set $10=1 in GRBL.")

    def _get_speed_mm_per_s(self, targets: AxisTargets) -> float:
        max_rates = (self._parameters.get(X_MAX_RATE + axis) or 1e9 for axis in targets)
        return min(super()._get_speed_mm_per_s(targets), min(max_rates) / 60)

    def _start_move(self, targets: AxisTargets) -> None:
        words = "".join(f"{AXIS_NAMES[i].upper()}{um / 1e3:.4f}" for i, um in targets.items())
        self._send_command(f"$J=G21G90G53{words}F{60 * self._get_speed_mm_per_s(targets):.3f}")

    def _is_moving(self) -> bool:
        return self._query_valid_status()[1] != "Idle"

    def _stop_motion(self) -> None:
        self._line.send(JOG_CANCEL)
        deadline = time.monotonic() + STARTUP_S
        while self._query_status()[1] == "Jog" and time.monotonic() < deadline:  # it decelerates
            time.sleep(self.poll_interval_s)

    def _release_device(self) -> None:
        self._line.close()

    def _reset_controller(self) -> None:
        self._position_lost = True
        self._line.send(SOFT_RESET)
        self._wait_for_line(_BANNER, STARTUP_S)

    def _query_status(self) -> re.Match[str]:
        for _ in range(MAX_STATUS_QUERIES):
            self._discard_replies()
            self._line.send(b"?")
            if status := self._wait_for_line(_STATUS, REPLY_TIMEOUT_S):
                return status
        self._require_position()  # it is silent after a limit alarm
        raise Disconnected(
            f"The stage on {self._line.name} does not answer as GRBL 1.1 does. Check its power, "
            "and `port` and `baud` under [stage]."
        )

    def _query_valid_status(self) -> re.Match[str]:
        self._require_position()
        status = self._query_status()
        self._position_lost |= status[1] == "Alarm"
        self._require_position()
        return status

    def _require_position(self) -> None:
        if self._position_lost:
            raise DeviceError(
                "The stage's position is unknown after a restart or an alarm of its controller. "
                + ("Home the stage." if self.can_home else "Check its switches, and reconnect."),
                ErrorCode.STAGE_NOT_HOMED if self.can_home else ErrorCode.STAGE_POSITION_LOST,
            )

    def _send_command(
        self, command: str, timeout_s: float = REPLY_TIMEOUT_S, cancel: CancelToken | None = None
    ) -> None:
        """Wait for `ok`, which for a jog means only that it has started."""
        self._discard_replies()
        self._line.send(f"{command}\n".encode())
        if not (reply := self._wait_for_line(_ACKNOWLEDGEMENT, timeout_s, cancel)):
            raise StageTimeout(f"The stage did not acknowledge {command}. Check its cable.")
        if reply[0] == SOFT_LIMIT_REPLY:
            raise DeviceError(
                f"{command} exceeds the controller's soft limits ($130 to $132). Set the travel "
                "limits under [stage] within them; GRBL's machine coordinates are often negative.",
                ErrorCode.STAGE_LIMIT,
            )
        if reply[0] != "ok":
            raise DeviceError(f"The stage rejected {command} with GRBL's {reply[0]}. Reconnect it.")

    def _discard_replies(self) -> None:
        """A late reply must not be matched to the next command."""
        while self._read_line(0) is not None:
            pass

    def _wait_for_line(
        self, pattern: re.Pattern[str], timeout_s: float, cancel: CancelToken | None = None
    ) -> re.Match[str] | None:
        deadline = time.monotonic() + timeout_s
        while (remaining_s := deadline - time.monotonic()) > 0:
            if cancel:
                cancel.check()
            if match := pattern.match(self._read_line(min(remaining_s, 0.1)) or ""):
                return match
        return None

    def _read_line(self, timeout_s: float) -> str | None:
        """Also records the messages that the controller sends unrequested."""
        if (data := self._line.receive(_LINE_END, timeout_s)) is None:
            return None
        line = data.decode("ascii", "ignore").strip()
        self._position_lost |= bool(line.startswith("ALARM") or _BANNER.search(line))
        if setting := _SETTING.match(line):
            self._parameters[int(setting[1])] = float(setting[2])
        if offset := _WORK_OFFSET.search(line):
            self._work_offset = list(map(float, offset.groups()))
        return line
