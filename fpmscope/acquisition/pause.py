"""Suspend a capture between two frames."""


class Pause:
    """Set from any thread. A paused capture turns its LEDs off, and can still be cancelled."""

    paused = False

    def pause(self) -> None:
        self.paused = True

    def resume(self) -> None:
        self.paused = False
