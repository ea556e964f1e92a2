"""Tracks a running capture for display, with minimal work on the acquisition thread."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from fpmscope.data.events import FrameStored
from fpmscope.rig import Colour, Led
from fpmscope.store.capture_format import list_started_time_points, read_capture_header
from fpmscope.store.capture_store import open_capture
from fpmscope.viewmodels.store_views import list_lit_leds

StackKey = tuple[int, int, Colour]  # time point, position, colour


class CaptureTracker:
    """Pass `on_frame` to the capture. The other members may be read from any thread."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.latest_frame: FrameStored | None = None
        self._patterns: dict[StackKey, list[Sequence[Led]]] = defaultdict(list)

    def load_stored_frames(self) -> None:
        """Before a resume, count the frames of the incomplete time points."""
        header = read_capture_header(self.path)
        for position in range(header.position_count):
            for time in reversed(list_started_time_points(self.path, header, position)):
                if (capture := open_capture(self.path, time, position)).complete:
                    break
                for stack in capture.stacks:
                    patterns = [list_lit_leds(stack, int(n)) for n in stack.stored.nonzero()[0]]
                    self._patterns[time, position, stack.colour] += patterns

    def on_frame(self, frame: FrameStored) -> None:
        self._get_patterns(frame).append(frame.leds)
        self.latest_frame = frame

    def count_stored_frames(self, frame: FrameStored) -> int:
        """The number of frames with the time point, position and colour of `frame`."""
        return len(self._get_patterns(frame))

    def get_stored_leds(self, frame: FrameStored) -> list[Led]:
        return [led for leds in self._get_patterns(frame) for led in leds]

    def _get_patterns(self, frame: FrameStored) -> list[Sequence[Led]]:
        return self._patterns[frame.time, frame.position, frame.colour]
