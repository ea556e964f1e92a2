"""A reconstruction's report: the verdict, the metrics and the Zernike coefficients."""

from collections.abc import Mapping

from PyQt6.QtCore import QRectF, Qt
from PyQt6.QtGui import QColor, QPainter, QPaintEvent
from PyQt6.QtWidgets import QWidget

from fpmscope.data.report import Report
from fpmscope.gui import theme
from fpmscope.gui.widgets.controls import make_column, make_form, make_heading, make_label
from fpmscope.gui.widgets.notice import Notice
from fpmscope.optics.zernike import NAMES

VERDICT_TONES = {"good": "good", "doubtful": "warning", "failed": "bad"}


class ReportView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.verdict, self.terms = Notice(), ZernikeBars()
        tips = {
            "Resolution": "The finest period on which two halves of the LEDs agree, in µm",
            "Defocus": "At the centre of the field, in µm. It has been corrected.",
            "Residual": "The fraction of the frames' structure that the model does not fit",
            "Held-out": "The same for bright-field and dark-field frames that the fit had not seen",
            "Image": "The image size, and the pixel size on the sample",
            "Method": "The reconstruction method and its run time",
            "Device": "The processor that ran the solver",
        }
        self.metrics = {name: make_label(wrap=True) for name in tips}
        for name, tip in tips.items():
            self.metrics[name].setToolTip(tip)
        self._terms_heading = make_heading("")
        form = make_form(self.metrics)
        self.setLayout(make_column(self.verdict, form, self._terms_heading, self.terms))

    def show_report(self, report: Report, colour: int, size_text: str) -> None:
        entry, verdict = report.colours[colour], report.verdict
        lines = [f"{verdict.status.title()}. {verdict.summary}", *verdict.advice]
        self.verdict.show_message("\n\n".join(lines), VERDICT_TONES[verdict.status])
        texts = (
            f"{entry.resolution_um:.2f} µm (raw: {entry.wavelength_um / entry.na:.2f} µm)",
            f"{entry.defocus_um:+.1f} µm",
            f"{entry.residual:.1%}",
            " / ".join(f"{value:.1%}" for value in entry.held_out_residual or ()) or "not tested",
            size_text,
            f"{report.method}, {report.seconds:.0f} s",
            str(report.settings.get("device", "unknown")),
        )
        for widget, text in zip(self.metrics.values(), texts, strict=True):
            widget.setText(text)
        self._terms_heading.setText(f"ABERRATION IN {entry.colour.upper()} (RAD RMS)")
        self.terms.show_terms(entry.zernike_rad)


class ZernikeBars(QWidget):
    """One line for each term: its name, a signed bar and its value."""

    def __init__(self) -> None:
        super().__init__()
        self.setToolTip("Zernike terms of the pupil at the centre of the field, by Noll index")
        self._terms: Mapping[int, float] = {}

    def show_terms(self, terms: Mapping[int, float]) -> None:
        self._terms = terms
        self.setFixedHeight(len(terms) * (self.fontMetrics().height() + 2))
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        colours, painter, metrics = theme.get_theme(), QPainter(self), self.fontMetrics()
        height, value_width = metrics.height() + 2, metrics.horizontalAdvance("−00.00")
        max_bar_px = 32
        zero_x = self.width() - value_width - max_bar_px
        largest = max([0.2, *map(abs, self._terms.values())])
        for line, (index, weight) in enumerate(sorted(self._terms.items())):
            row_rect = QRectF(0, line * height, self.width(), height)
            name = f"{index:\u2007>2}  {NAMES.get(index, '')}"
            painter.setPen(QColor(colours.muted))
            name = metrics.elidedText(name, Qt.TextElideMode.ElideRight, zero_x - max_bar_px)
            painter.drawText(row_rect, 0, name)
            painter.setPen(QColor(colours.text))
            painter.drawText(row_rect, Qt.AlignmentFlag.AlignRight, f"{weight:+z.2f}")
            bar = QRectF(zero_x, row_rect.top() + 4, weight / largest * max_bar_px, height - 9)
            painter.fillRect(QRectF(zero_x, row_rect.top(), 1, height), QColor(colours.border))
            painter.fillRect(bar.normalized(), QColor(colours.accent))
