"""The wizard's widgets. Every step uses the same page, and shows the controls that it needs."""

from PyQt6.QtCore import QSize, Qt
from PyQt6.QtGui import QColor, QIcon, QPainter, QPen, QPixmap
from PyQt6.QtWidgets import QListWidget, QPushButton, QStackedWidget, QWidget

from fpmscope.calibration.step_table import CHECK_STEP, STEPS, CalibrationStep
from fpmscope.gui import theme
from fpmscope.gui.widgets import controls as ui
from fpmscope.gui.widgets.canvas import Canvas
from fpmscope.gui.widgets.progress import ProgressView
from fpmscope.gui.widgets.rig_form import RigForm
from fpmscope.gui.wizard.charts import ChartView
from fpmscope.gui.wizard.step_result_view import StepResultView

PAGES = (*STEPS.values(), CHECK_STEP)
PARAMETERS, LIVE, PLOTS = "Parameters", "Live image", "Plots"
LIST_WIDTH, SIDEBAR_WIDTH, ICON_PX = 190, 350, 16
FOCUS_RANGE_UM = 300


class WizardPage(QWidget):
    def __init__(self, simulated: bool) -> None:
        super().__init__()
        self._simulated = simulated
        self.title, self.purpose = (
            ui.make_label(role="title"),
            ui.make_label(role="muted", wrap=True),
        )
        badge = ui.make_label("SIMULATED", "simulated")
        badge.setVisible(simulated)
        header = ui.make_row(self.title, None, badge)
        main = ui.make_column(header, self.purpose, *self._build_views(), margin=14)
        main.setStretch(3, 1)
        body = ui.make_row(self._build_step_list(), main, self._build_sidebar(), spacing=0)
        body.setStretch(1, 1)
        self.setLayout(ui.make_column(body, self._build_footer(), spacing=0))
        for button in self.findChildren(QPushButton):
            button.setAutoDefault(False)  # or Enter in any field would click one

    def _build_step_list(self) -> QWidget:
        self.steps = QListWidget()
        self.steps.setIconSize(QSize(ICON_PX, ICON_PX))
        self.steps.setStyleSheet("QListWidget { border: none; background: transparent; }")
        self.steps.setSpacing(2)
        self.steps.addItems(step.title for step in PAGES)
        panel = ui.make_group(ui.make_heading("Steps"), self.steps, margin=10, role="sidebar")
        panel.setFixedWidth(LIST_WIDTH)
        return panel

    def _build_views(self) -> tuple[QWidget, QWidget]:
        self.form, self.live, self.charts = RigForm(), Canvas("Connecting…"), ChartView()
        self.view = ui.ButtonSelector(
            {PARAMETERS: "Nominal parameters", LIVE: "Camera image", PLOTS: "This step's charts"}
        )
        stack = QStackedWidget()
        views: dict[str, QWidget] = {
            PARAMETERS: ui.make_scroll_area(ui.make_card(self.form, None)),
            LIVE: self.live,
            PLOTS: self.charts,
        }
        for widget in views.values():
            stack.addWidget(widget)
        self.view.changed.connect(lambda: stack.setCurrentWidget(views[self.view.value()]))
        return ui.make_group(ui.make_row(self.view, None)), stack

    def _build_sidebar(self) -> QWidget:
        self.instruction, self.result_view = ui.make_label(wrap=True), StepResultView()
        self.division = ui.NumberField(0.1, 1000, "The micrometer's mark spacing", "µm", 2)
        self.division.setValue(10)
        targets = {"Stage micrometer": "micrometer", "USAF 1951": "usaf"}
        self.target = ui.Dropdown("Simulated target", targets)
        self.focus_offset = ui.Slider(
            -FOCUS_RANGE_UM, FOCUS_RANGE_UM, "Simulated focus offset", "µm"
        )
        self.rotate_button = ui.make_button(
            "The reading has the wrong sign",
            "It must rise as the slide moves away from the objective. If it falls, this rotates "
            "the board by 180° in the rig.",
        )
        target_row = {"Target": self.target} if self._simulated else {}
        focus_row = {"Focus": self.focus_offset} if self._simulated else {}
        self._options = {
            "pixel_size": ui.make_group(ui.make_form({"Division": self.division, **target_row})),
            "focus": ui.make_group(ui.make_form(focus_row), self.rotate_button),
        }
        setup = ui.make_heading("On the stage"), self.instruction, *self._options.values()
        panel = ui.make_sidebar(*setup, ui.make_heading("Result"), self.result_view)
        panel.setFixedWidth(SIDEBAR_WIDTH)
        return panel

    def _build_footer(self) -> QWidget:
        self.progress = ProgressView()
        self.back = ui.make_button("Back", "Go to the previous step")
        self.measure = ui.make_button("", "Run this step")
        self.forward = ui.make_button("", "")
        self.run_all = ui.make_button("Run all", "Run this step and the following ones")
        buttons = self.run_all, self.back, self.measure, self.forward
        for widget in buttons:
            widget.setMinimumSize(120, 32)
        row = ui.make_row(self.progress, None, *buttons, spacing=10)
        row.setStretch(0, 3)
        return ui.make_group(row, margin=10, role="bar")

    def show_step(self, step: CalibrationStep) -> None:
        self.title.setText(step.title)
        self.purpose.setText(step.description)
        simulation_note = "\nThe simulation has done so." if self._simulated and step.slide else ""
        self.instruction.setText(step.instruction + simulation_note)
        for name, controls in self._options.items():
            controls.setVisible(name == step.name)
        self.view.buttons[PARAMETERS].setVisible(step.name == "devices")

    def set_step_status(self, step: CalibrationStep, tone: str | None) -> None:
        """A dot in a colour of the theme, or an empty ring for a step that has not been run."""
        colours = theme.get_theme()
        dot = QPixmap(2 * ICON_PX, 2 * ICON_PX)
        dot.fill(Qt.GlobalColor.transparent)
        colour = QColor(getattr(colours, tone or "faint"))
        with QPainter(dot) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(colour, 3))
            if tone:
                painter.setBrush(colour)
            painter.drawEllipse(dot.rect().adjusted(7, 7, -7, -7))
        icon = QIcon(dot)
        icon.addPixmap(dot, QIcon.Mode.Selected)
        if item := self.steps.item(PAGES.index(step)):
            item.setIcon(icon)
            tooltips = {"good": "Done", "warning": "Done, with warnings", "bad": "Failed"}
            item.setToolTip(tooltips.get(tone or "", "Not measured"))
