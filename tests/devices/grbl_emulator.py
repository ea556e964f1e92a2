"""The part of GRBL 1.1's serial interface that a stage uses, as firmware for EmulatedBoard."""

import re

from fpmscope.devices.mock.stage import StageMechanics

BANNER = "\r\nGrbl 1.1h ['$' for help]\r\n"
JOG = re.compile(r"\$J=G21G90G53((?:[XYZ]-?\d+\.?\d*)+)F\d+\.?\d*")
WORK_OFFSET_MM = (1.5, -2.0, 0.25)
MOVE_REPORT_COUNT = 2  # a move lasts for this many status reports
OFFSET_REPORT_INTERVAL = 10


class GrblEmulator:
    """A restart zeroes the machine position wherever the slide is."""

    def __init__(self, mechanics=None, settings=None, banner=BANNER):
        self.mechanics, self.banner = mechanics or StageMechanics(0), banner
        self.settings = {10: 1, 13: 0, 20: 0, 22: 0, 110: 500, 130: 8} | (settings or {})
        self.commands = []
        self._pending_targets = None

    def restart_controller(self):
        self._finish_move()  # a jog completes without its host
        self._origin_um = list(self.mechanics.reported_um)
        self._line, self._output, self._report_count = "", "", 0
        self._is_locked, self._is_halted = bool(self.settings[22]), False
        return (self.banner + "[MSG:'$H'|'$X' to unlock]\r\n" * self._is_locked).encode()

    @property
    def is_moving(self):
        return self._pending_targets is not None or self.mechanics.is_moving

    def trigger_limit_switch(self):
        """A critical alarm: only a reset is answered afterwards."""
        self._pending_targets, self._is_halted = None, True
        self._output += "ALARM:1\r\n[MSG:Reset to continue]\r\n"

    def receive(self, data):
        for character in data.decode("latin-1"):
            if character == "\x18":
                self._pending_targets = None
                self._output = self.restart_controller().decode()
            elif self._is_halted:
                continue
            elif character == "\x85":
                self._pending_targets, self.mechanics.is_moving = None, False
            elif character == "?":
                self._output += self._format_status()
            elif character in "\r\n":
                line, self._line = self._line, ""
                self._output += self._execute_line(line) + "\r\n"
            else:
                self._line += character
        output, self._output = self._output, ""
        return output.encode()

    def _finish_move(self):
        if self._pending_targets:
            self.mechanics.start_move(self._pending_targets)
        self._pending_targets = None

    def _execute_line(self, line):
        self.commands.append(line)
        if line == "$$":
            lines = "".join(f"${key}={value}\r\n" for key, value in self.settings.items())
            return "error:8" if self.is_moving else lines + "ok"
        if line == "$H" and self.settings[22]:
            self.mechanics.start_move(dict.fromkeys(range(3), 0.0))
            self._origin_um, self._is_locked = [0.0] * 3, False
            return "ok"
        if not (match := JOG.fullmatch(line)):
            return "error:3"
        if self._is_locked:
            return "error:8"
        words = {"XYZ".index(a): float(mm) for a, mm in re.findall(r"(\w)(-?[\d.]+)", match[1])}
        if self.settings[20] and abs(words.get(0, 0)) > self.settings[130]:
            return "error:15"
        self._pending_targets = {i: 1e3 * mm + self._origin_um[i] for i, mm in words.items()}
        self._remaining_reports = MOVE_REPORT_COUNT
        return "ok"

    def _format_status(self):
        if self._pending_targets:
            self._remaining_reports -= 1
            if not self._remaining_reports:
                self._finish_move()
        state = "Alarm" if self._is_locked else "Jog" if self.is_moving else "Idle"
        name, offset_mm = ("MPos", (0, 0, 0)) if self.settings[10] & 1 else ("WPos", WORK_OFFSET_MM)
        axes = zip(self.mechanics.reported_um, self._origin_um, offset_mm, strict=True)
        position = self._format_vector((um - origin) / 1e3 - mm for um, origin, mm in axes)
        self._report_count += 1
        has_offset = self._report_count % OFFSET_REPORT_INTERVAL == 0
        offset = f"|WCO:{self._format_vector(WORK_OFFSET_MM)}" * has_offset
        return f"<{state}|{name}:{position}|FS:0,0{offset}>\r\n"

    def _format_vector(self, values_mm):
        return ",".join(
            f"{mm / 25.4:.4f}" if self.settings[13] else f"{mm:.3f}" for mm in values_mm
        )
