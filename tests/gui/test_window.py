import inspect

import pytest
from PyQt6.QtGui import QKeySequence

from fpmscope import import_capture
from fpmscope.errors import DataError, ErrorCode
from fpmscope.gui.error_hints import IMPORT_CONTROLS, PAGE_CONTROLS
from fpmscope.gui.menus import Menu, MenuAction
from fpmscope.gui.pages.page import Page
from fpmscope.gui.pages.table import PAGES
from fpmscope.gui.tasks import describe_error


class ExtraPage(Page):
    def list_menu_actions(self):
        return {Menu.FILE: [MenuAction("Rename", lambda: self.setObjectName("renamed"))]}

    def get_close_warning(self):
        return "Unsaved measurements."


@pytest.fixture
def extra_page_row(monkeypatch):
    monkeypatch.setitem(PAGES, "Extra", ExtraPage)


def test_table_row_adds_a_tab_actions_and_a_close_warning(extra_page_row, user, window):
    label = f"{len(PAGES)} Extra"
    assert user.find_action(label).shortcut() == QKeySequence(f"Ctrl+{len(PAGES)}")
    user.trigger_action(label)
    user.trigger_action("Rename")
    assert window.page.isVisible() and window.get_page(ExtraPage).objectName() == "renamed"
    assert not window.close() and "Unsaved measurements." in user.questions[0]


def test_zoom_in_has_both_shortcuts(user):
    expected = [QKeySequence("Ctrl++"), QKeySequence("Ctrl+=")]
    assert user.find_action("Zoom in").shortcuts() == expected


def test_import_controls_are_parameters_of_import_capture():
    assert set(IMPORT_CONTROLS) <= set(inspect.signature(import_capture).parameters)


def test_hint_is_appended_and_the_message_is_unchanged():
    message = "a --order b.tif"
    error = DataError(message, ErrorCode.CONFLICTING_PARAMETERS, parameters=("order", "leds"))
    first_line, hint = describe_error(error, IMPORT_CONTROLS).splitlines()
    assert first_line == message and "“LED order”" in hint and "“LEDs”" in hint
    assert describe_error(error, PAGE_CONTROLS) == message
    assert "Resume" in describe_error(DataError(message, ErrorCode.CAPTURE_INCOMPLETE))
