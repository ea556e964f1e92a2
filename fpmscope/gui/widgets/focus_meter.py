"""The live view's sharpness, relative to its peak."""

from PyQt6.QtWidgets import QProgressBar, QWidget

from fpmscope.gui.widgets.controls import make_button, make_label, make_row


class FocusMeter(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.bar, self.text = QProgressBar(), make_label(role="muted")
        self.bar.setTextVisible(False)
        self.text.setFixedWidth(self.fontMetrics().horizontalAdvance("100% of peak") + 2)
        self.setToolTip(
            "Sharpness at the centre of the frame. Move the focus past the peak, then back. "
            "A transparent sample has minimum bright-field contrast in focus: use dark field."
        )
        reset = make_button("Reset", "Reset the peak sharpness", self.reset, "flat")
        self.setLayout(make_row(self.bar, self.text, reset))
        self.reset()

    def reset(self) -> None:
        self._peak_sharpness = 0.0

    def show_sharpness(self, sharpness: float) -> None:
        self._peak_sharpness = max(self._peak_sharpness, sharpness)
        percent = round(100 * sharpness / self._peak_sharpness) if self._peak_sharpness else 0
        self.bar.setValue(percent)
        self.text.setText(f"{percent}% of peak")
