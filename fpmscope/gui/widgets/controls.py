"""Labels, buttons, fields and layouts in the window's style."""

import html
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from PyQt6.QtCore import QSignalBlocker, Qt, pyqtSignal
from PyQt6.QtGui import QWheelEvent
from PyQt6.QtWidgets import (
    QBoxLayout,
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QFrame,
    QLabel,
    QLayout,
    QLineEdit,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSlider,
    QWidget,
)

LayoutItem = QWidget | QLayout | None
"""An item of a row or column; None inserts a stretch."""

SIDEBAR_WIDTH = 316


def restyle_widget(widget: QWidget, **properties: str) -> None:
    """Change the properties that style.qss selects on."""
    for name, value in properties.items():
        widget.setProperty(name, value)
    if style := widget.style():
        style.unpolish(widget)
        style.polish(widget)


def make_label(text: str = "", role: str = "", *, wrap: bool = False) -> QLabel:
    """Always plain text, so that user input is never parsed as markup."""
    widget = QLabel(text)
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setProperty("role", role)
    widget.setWordWrap(wrap)
    if wrap:
        widget.setMinimumWidth(1)  # a long path must not widen its column
    return widget


def escape_mnemonics(text: str) -> str:
    """Escape &, which buttons and menus interpret as a mnemonic marker."""
    return text.replace("&", "&&")


def set_plain_tooltip(widget: QWidget, text: str) -> None:
    """For text that includes user input. Qt has no plain-text mode for tooltips, so escape it."""
    widget.setToolTip(f'<p style="white-space: pre">{html.escape(text)}</p>')


make_note = partial(make_label, role="muted", wrap=True)


def make_heading(text: str) -> QLabel:
    widget = make_label(text.upper(), "heading")
    widget.setIndent(0)
    return widget


def make_button(
    text: str, tip: str, action: Callable[[], object] | None = None, role: str = ""
) -> QPushButton:
    widget = QPushButton(text)
    widget.setToolTip(tip)
    widget.setProperty("role", role)
    widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    if role == "path":  # the width must not depend on the text
        widget.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    if action:
        widget.clicked.connect(lambda: action())
    return widget


def make_toggle(
    text: str, tip: str, action: Callable[[bool], object], role: str = ""
) -> QPushButton:
    widget = make_button(text, tip, role=role)
    widget.setCheckable(True)
    widget.toggled.connect(action)
    return widget


def make_check_box(text: str, tip: str, checked: bool = False) -> QCheckBox:
    widget = QCheckBox(text)
    widget.setToolTip(tip)
    widget.setChecked(checked)
    return widget


def make_text_field(tip: str, placeholder: str = "") -> QLineEdit:
    widget = QLineEdit()
    widget.setToolTip(tip)
    widget.setPlaceholderText(placeholder)
    return widget


class NumberField(QDoubleSpinBox):
    """A spin box with a unit. It emits `valueChanged` only when editing is finished."""

    def __init__(
        self, low: float, high: float, tip: str, unit: str = "", decimals: int = 0, step: float = 1
    ) -> None:
        super().__init__()
        self.setDecimals(decimals)
        self.setRange(low, high)
        self.setSingleStep(step)
        self.setSuffix(f" {unit}" if unit else "")
        self.setToolTip(tip)
        self.setKeyboardTracking(False)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.setMinimumWidth(64)

    def textFromValue(self, v: float) -> str:
        point = self.locale().decimalPoint()
        text = super().textFromValue(v)
        return text.rstrip("0").rstrip(point) if point in text else text

    def wheelEvent(self, e: QWheelEvent | None) -> None:
        # Scrolling past a field must not change it.
        if self.hasFocus():
            super().wheelEvent(e)
        elif e:
            e.ignore()


class Slider(QWidget):
    """An integer slider linked to a spin box."""

    changed = pyqtSignal()

    def __init__(self, low: int, high: int, tip: str, unit: str = "") -> None:
        super().__init__()
        self.setToolTip(tip)
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.field = NumberField(low, high, tip, unit)
        self.value, self.setValue = self.slider.value, self.slider.setValue
        self.slider.setRange(low, high)
        self.field.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self.field.setFixedWidth(84 if unit else 64)
        self.slider.valueChanged.connect(self.field.setValue)
        self.slider.valueChanged.connect(self.changed)
        self.field.valueChanged.connect(lambda value: self.setValue(round(value)))
        self.setLayout(make_row(self.slider, self.field))

    def setRange(self, low: int, high: int) -> None:
        self.slider.setRange(low, high)
        self.field.setRange(low, high)


class Dropdown(QComboBox):
    """A combo box that maps labels to values."""

    def __init__(self, tip: str, options: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.setToolTip(tip)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.set_options(options or {})

    def set_options(self, options: Mapping[str, Any], selected: Any = None) -> None:
        """Replace the options and the selection without emitting a signal."""
        with QSignalBlocker(self):
            self._values = list(options.values())
            self.clear()
            self.addItems(options)
            self.setValue(selected)

    def value(self) -> Any:
        return self._values[self.currentIndex()] if self._values else None

    def setValue(self, value: Any) -> None:
        if value in self._values:
            self.setCurrentIndex(self._values.index(value))

    def wheelEvent(self, e: QWheelEvent | None) -> None:
        if e:
            e.ignore()


class ButtonSelector(QWidget):
    """Exclusive buttons. `options` maps each value, whose `str` is the label, to a tooltip."""

    changed = pyqtSignal()

    def __init__(self, options: Mapping[Any, str], role: str = "choice") -> None:
        super().__init__()
        self.buttons = {
            value: make_toggle(str(value), tip, lambda on: self.changed.emit() if on else 0, role)
            for value, tip in options.items()
        }
        for button in self.buttons.values():
            button.setAutoExclusive(True)
        self.setLayout(make_row(*self.buttons.values(), spacing=3))
        self.setValue(next(iter(options)))

    def value(self) -> Any:
        return next(value for value, button in self.buttons.items() if button.isChecked())

    def setValue(self, value: Any) -> None:
        self.buttons[value].setChecked(True)


class CollapsibleSection(QWidget):
    """A header button that shows or hides `items`."""

    def __init__(self, title: str, *items: LayoutItem) -> None:
        super().__init__()
        body = make_group(*items)
        body.hide()
        self.header = make_toggle(title.upper(), f"Show or hide: {title}", body.setVisible, "fold")
        self.setLayout(make_column(self.header, body))


def _make_box(
    direction: QBoxLayout.Direction,
    *items: LayoutItem,
    margin: int = 0,
    spacing: int = 6,
    stretch: tuple[int, ...] = (),
) -> QBoxLayout:
    """`stretch` has the stretch factors of the leading items."""
    layout = QBoxLayout(direction)
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(spacing)
    for item in items:
        if item is None:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item)
    for index, factor in enumerate(stretch):
        layout.setStretch(index, factor)
    return layout


make_row = partial(_make_box, QBoxLayout.Direction.LeftToRight)
make_column = partial(_make_box, QBoxLayout.Direction.TopToBottom)


def make_form(rows: Mapping[str, Any], label_width: int = 78) -> QFormLayout:
    """`rows` maps each label to a widget or a layout."""
    layout = QFormLayout()
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(5)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for text, field in rows.items():
        name = make_label(text)
        name.setMinimumWidth(label_width)
        if isinstance(field, QWidget):
            name.setToolTip(field.toolTip())
        layout.addRow(name, field)
    return layout


def make_group(*items: LayoutItem, margin: int = 0, role: str = "") -> QFrame:
    """A column as one widget, so that it can be hidden or disabled as one."""
    widget = QFrame()
    widget.setProperty("role", role)
    widget.setLayout(make_column(*items, margin=margin))
    return widget


make_card = partial(make_group, margin=16, role="card")


def make_scroll_area(widget: QWidget) -> QScrollArea:
    area = QScrollArea()
    area.setWidgetResizable(True)
    area.setWidget(widget)
    return area


def make_sidebar(*items: LayoutItem, footer: tuple[LayoutItem, ...] = ()) -> QWidget:
    """Scrollable `items` above a fixed `footer`."""
    area = make_scroll_area(make_group(*items, None, margin=12, role="sidebar"))
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    fixed = make_column(*footer, margin=12 if footer else 0)
    widget = make_group(make_column(area, fixed, spacing=0, stretch=(1,)), role="sidebar")
    widget.setFixedWidth(SIDEBAR_WIDTH)
    return widget
