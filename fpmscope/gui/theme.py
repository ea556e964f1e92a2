"""The light and dark themes. Custom widgets call `get_theme` on every paint."""

from dataclasses import asdict, dataclass
from pathlib import Path
from string import Template

from PyQt6.QtGui import QColor, QPalette
from PyQt6.QtWidgets import QApplication

ICON_DIRECTORY = Path(__file__).with_name("icons")
LED_COLOURS = {"red": "#f4564e", "green": "#2fbf6b", "blue": "#4b8ff7"}
MARKER_COLOUR = "#ffc940"  # handles and outlines over an image, in either theme


@dataclass(frozen=True)
class Theme:
    window: str
    panel: str
    canvas: str
    field: str
    control: str
    border: str
    text: str
    muted: str
    faint: str
    accent: str
    selection: str
    good: str
    warning: str
    bad: str


THEMES = {
    "dark": Theme(
        window="#1b1d22",
        panel="#24272e",
        canvas="#101114",
        field="#191b20",
        control="#30343d",
        border="#3a3f4a",
        text="#e6e8ec",
        muted="#a0a7b4",
        faint="#626977",
        accent="#3478e0",
        selection="#27436e",
        good="#57c988",
        warning="#f2b134",
        bad="#ff7b72",
    ),
    "light": Theme(
        window="#eef0f3",
        panel="#fafbfc",
        canvas="#d9dce2",
        field="#ffffff",
        control="#eceef2",
        border="#cfd3db",
        text="#1d2128",
        muted="#5b6371",
        faint="#a2a8b4",
        accent="#2468d6",
        selection="#d3e2fb",
        good="#177d45",
        warning="#9a6200",
        bad="#c62f28",
    ),
}
_current_theme = THEMES["dark"]


def get_theme() -> Theme:
    return _current_theme


def apply_theme(name: str) -> None:
    """Restyle the whole application."""
    global _current_theme
    _current_theme = theme = THEMES[name]
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    template = Template(Path(__file__).with_name("style.qss").read_text(encoding="utf-8"))
    style_sheet = template.substitute(asdict(theme), icons=ICON_DIRECTORY.as_posix())
    if style_sheet == application.styleSheet():
        return
    if not application.styleSheet():
        application.setStyle("Fusion")
    role = QPalette.ColorRole
    palette = QPalette(QColor(theme.control), QColor(theme.window))
    for colour_role, colour in {
        role.Base: theme.field,
        role.AlternateBase: theme.panel,
        role.Highlight: theme.accent,
        role.HighlightedText: "white",
        role.PlaceholderText: theme.faint,
        role.Link: theme.accent,
    }.items():
        palette.setColor(colour_role, QColor(colour))
    for colour_role in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(colour_role, QColor(theme.text))
        palette.setColor(QPalette.ColorGroup.Disabled, colour_role, QColor(theme.faint))
    application.setPalette(palette)
    application.setStyleSheet(style_sheet)
