"""Selects a time point and a stage position, and plays a time-lapse."""

from collections.abc import Callable, Mapping, Sequence

from PyQt6.QtCore import QSignalBlocker, QTimer, pyqtSignal
from PyQt6.QtGui import QHideEvent
from PyQt6.QtWidgets import QWidget

from fpmscope.gui.widgets import controls as ui

PLAYBACK_INTERVAL_MS = 100


class FieldSelector(QWidget):
    """The sliders count from 1. `time` and `position` are the indices, from 0."""

    changed = pyqtSignal()

    def __init__(self, is_loading: Callable[[], bool]) -> None:
        super().__init__()
        self._is_loading = is_loading
        self._times: Mapping[int, Sequence[int]] = {0: [0]}
        self.time_slider = ui.Slider(
            1, 1, "The time point (Page Up and Page Down step through them)"
        )
        self.position_slider = ui.Slider(1, 1, "The stage position")
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._advance_playback)
        self.play = ui.make_toggle("Play", "Play the time-lapse", self._set_playing, "flat")
        self.play.setFixedWidth(52)
        self.elapsed = ui.make_label(role="muted")
        self.elapsed.setToolTip("Since the first time point, as hours:minutes:seconds")
        self.elapsed.setMinimumWidth(self.fontMetrics().horizontalAdvance("00:00:00"))
        time_row = ui.make_label("Time point"), self.time_slider, self.elapsed, self.play
        self._time_group = ui.make_group(ui.make_row(*time_row, stretch=(0, 1)))
        position_row = ui.make_label("Position"), self.position_slider
        self._position_group = ui.make_group(ui.make_row(*position_row, stretch=(0, 1)))
        self.setLayout(ui.make_row(self._time_group, self._position_group, spacing=16))
        self.time_slider.changed.connect(self.changed)
        self.position_slider.changed.connect(self.changed)

    @property
    def position(self) -> int:
        """The nearest position that has a finished time point."""
        requested = self.position_slider.value() - 1
        return min(self._times, key=lambda position: abs(position - requested))

    @property
    def time(self) -> int:
        """The nearest finished time point."""
        requested = self.time_slider.value() - 1
        return min(self._times[self.position], key=lambda time: abs(time - requested))

    @property
    def has_choice(self) -> bool:
        return len(self._times) > 1 or len(self._times[self.position]) > 1

    def set_fields(self, times: Mapping[int, Sequence[int]]) -> None:
        """`times` has the sorted, finished time points of each position. Selects the first."""
        self._times = times
        self.play.setChecked(False)
        ends = [time for series in times.values() for time in (series[0], series[-1])]
        for slider, group, indices in (
            (self.time_slider, self._time_group, ends),
            (self.position_slider, self._position_group, list(times)),
        ):
            with QSignalBlocker(self):
                slider.setRange(min(indices) + 1, max(indices) + 1)
                slider.setValue(min(indices) + 1)
            group.setVisible(min(indices) < max(indices))

    def show_loaded_field(self, time: int, position: int, elapsed_s: float | None) -> None:
        """Move the sliders off an unfinished field, so that they name the displayed one."""
        if (time, position) == (self.time, self.position) and not self.play.isChecked():
            with QSignalBlocker(self):
                for slider, index in (self.time_slider, time), (self.position_slider, position):
                    if not slider.slider.isSliderDown():
                        slider.setValue(index + 1)
        minutes, seconds = divmod(round(elapsed_s or 0), 60)
        text = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        self.elapsed.setText("" if elapsed_s is None else text)

    def step_time(self, offset: int) -> None:
        """Move by `offset` finished time points, wrapping around."""
        times = self._times[self.position]
        self.time_slider.setValue(times[(times.index(self.time) + offset) % len(times)] + 1)

    def hideEvent(self, event: QHideEvent | None) -> None:
        self.play.setChecked(False)

    def _set_playing(self, playing: bool) -> None:
        self.play.setText("Stop" if playing else "Play")
        if playing:
            self._timer.start(PLAYBACK_INTERVAL_MS)
        else:
            self._timer.stop()

    def _advance_playback(self) -> None:
        if not self._is_loading():  # a slow disk lowers the rate, and skips no time point
            self.step_time(1)
