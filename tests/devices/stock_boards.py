"""An emulator of the Illuminate firmware, and synthetic layouts in the style of its boards."""

import json
import math


def sort_outward(positions):
    """Stock boards number their LEDs from the centre outward, in hundredths of a millimetre."""
    rounded = [tuple(round(value, 2) + 0.0 for value in point) for point in positions]
    return tuple(sorted(rounded, key=lambda point: round(math.hypot(*point[:2]), 1)))


def build_matrix(side=20, pitch_mm=4.0):
    offsets = [(index - (side - 1) // 2) * pitch_mm for index in range(side)]
    return sort_outward((x, y, 50) for x in offsets for y in offsets)


def build_rings(ring_count=6, pitch_mm=4.0, sag_per_mm=0.0):
    """Concentric rings of 1, 8, 16, ... LEDs. With `sag_per_mm`, they curve towards the sample."""
    return sort_outward(
        (radius * math.cos(angle), radius * math.sin(angle), 50 - sag_per_mm * radius**2)
        for ring in range(ring_count)
        for radius in [ring * pitch_mm]
        for angle in [math.tau * step / (8 * ring) for step in range(8 * ring)] or [0]
    )


LAYOUTS = {"matrix": build_matrix(), "ring": build_rings(), "dome": build_rings(sag_per_mm=0.03)}


class Illuminate:
    """Acknowledges without confirming, starts with verbose replies, and has no watchdog."""

    def __init__(self, version, channels=3, positions=None):
        self.positions = positions  # None: a build without `pledpos`
        self.version, self.channels = version, channels
        self.failing_commands = ()
        self.pulse_count = 0
        self.restart_controller()

    def restart_controller(self):
        self.lit, self.colour, self.brightness = {}, (0, 1, 0), 10
        self.machine, self.auto_clear = False, True
        rule = "=" * 100
        return f"{rule}\n  Illuminate r{self.version} | Serial Number: 0001\n{rule}\n".encode()

    def receive(self, data):
        assert data.count(b"\n") == 1, "input that arrives during a command is thrown away"
        assert len(data) < 64 and b"\r" not in data
        command, *arguments = data.decode().strip().split(".")
        old = self.version == "1.32"
        if command in self.failing_commands or (command == "sc" and self.channels == 1):
            return b"Error (LedArray): failed\n-==-\n" if old else b"ERROR[9]: Not supported.\n"
        text = self.execute_command(command, arguments)
        if text is None:
            return b"Command not implemented yet.\n-==-\n" if old else b"ERROR[16]: Invalid.\n"
        return f"{text}-==-\n".encode()

    def execute_command(self, command, arguments):
        if command == "l":
            levels = tuple(self.brightness * on for on in self.colour)
            drawn = dict.fromkeys(map(int, arguments), levels)
            self.lit = drawn if self.auto_clear else self.lit | drawn
        elif command == "x":
            self.lit = {}
        elif command == "tr":
            self.pulse_count += 1
        elif command == "machine":
            self.machine = True
        elif command == "version":
            return f"{self.version}\n"
        elif command == ("pp" if self.version == "1.32" else "pprops"):
            properties = {
                "led_count": len(self.positions or range(400)),
                "color_channel_count": self.channels,
            }
            return json.dumps(properties, indent=4, separators=(",", " : "))  # no line end
        elif command == "pledpos" and self.positions:
            lines = ",\n".join(
                '        "{}" : [{:.2f}, {:.2f}, {:.2f}]'.format(number, *self.positions[number])
                for number in range(*map(int, arguments))  # the range is not checked
            )
            end = "" if self.version == "1.32" else "\n"
            return f'{{\n    "led_position_list_cartesian" : {{\n{lines}\n    }}\n}}{end}'
        elif command == "sc":
            self.colour = tuple(
                arguments[0] in (name, "white") for name in ("red", "green", "blue")
            )
            return self.format_reply("CO." + ".".join(str(255 * on) for on in self.colour))
        elif command == "sb":
            self.brightness = int(arguments[0]) % 256
            return self.format_reply(f"SB.{self.brightness}")
        elif command == "ac":
            self.auto_clear = arguments == ["1"]
            return self.format_reply(f"AC.{self.auto_clear:d}")
        else:
            return None
        return ""

    def format_reply(self, short):
        return f"{short}\n" if self.machine else "The value has been set."
