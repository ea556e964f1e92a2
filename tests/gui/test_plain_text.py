"""User text is never rendered as rich text."""

import sys

import pytest
from PyQt6.QtCore import Qt
from PyQt6.QtGui import QTextDocumentFragment
from PyQt6.QtWidgets import QLabel

from tests import samples


@pytest.mark.skipif(sys.platform == "win32", reason="Windows paths cannot contain < or >")
def test_path_with_markup_is_shown_verbatim(user, window, tmp_path):
    directory = tmp_path / "<b>a  &amp; b"
    directory.mkdir()
    samples.write_capture(directory / "c.ome.zarr")
    samples.write_result(directory / "r.ome.zarr", samples.make_layers(1))
    for name, viewer in (("c", window.view.captures), ("r", window.view.results)):
        path = directory / f"{name}.ome.zarr"
        user.drop_paths(path)
        user.wait_until(viewer.title.toolTip)
        rendered_text = QTextDocumentFragment.fromHtml(viewer.title.toolTip()).toPlainText()
        assert rendered_text == f"Stored in {path}"
    assert {label.textFormat() for label in window.findChildren(QLabel)} == {
        Qt.TextFormat.PlainText
    }
