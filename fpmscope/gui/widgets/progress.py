"""A progress bar with the stage and an estimate of the remaining time."""

import time

from PyQt6.QtWidgets import QProgressBar, QSizePolicy, QWidget

from fpmscope.gui.widgets.controls import make_column, make_label, make_row

BAR_STEP_COUNT = 1000


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class ProgressView(QWidget):
    """Call `start_progress`, then connect a task's `progressed` to `update_progress`."""

    def __init__(self) -> None:
        super().__init__()
        self.stage, self.remaining = make_label(), make_label(role="muted")
        self.stage.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.bar = QProgressBar()
        self.bar.setRange(0, BAR_STEP_COUNT)
        self.bar.setTextVisible(False)
        text_row = make_row(self.stage, self.remaining, stretch=(1,))
        self.setLayout(make_column(text_row, self.bar, spacing=4))
        self._rate_origin: tuple[float, float] | None = None

    def start_progress(self, stage: str) -> None:
        self.update_progress(stage, 0)
        self.reset_rate()

    def reset_rate(self) -> None:
        """Restart the estimate of the remaining time, as after a pause."""
        self._rate_origin = None

    def finish_progress(self, status: str) -> None:
        self.stage.setText(status)
        self.bar.setMaximum(BAR_STEP_COUNT)
        self.remaining.clear()

    def update_progress(self, stage: str, fraction: float) -> None:
        now = time.monotonic()
        start_time, start_fraction = self._rate_origin = self._rate_origin or (now, fraction)
        self.stage.setText(stage)
        self.bar.setMaximum(BAR_STEP_COUNT if fraction else 0)  # 0 animates it: extent unknown
        self.bar.setValue(round(fraction * BAR_STEP_COUNT))
        self.remaining.clear()
        if now - start_time > 1 and start_fraction < fraction < 1:
            remaining_s = (now - start_time) * (1 - fraction) / (fraction - start_fraction)
            self.remaining.setText(f"{format_duration(remaining_s)} left")
