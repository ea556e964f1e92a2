import csv

import pytest
from PyQt6.QtCore import Qt
from PyQt6.QtGui import QMouseEvent

from fpmscope.gui.pages.cells import CellsPage
from tests.analysis.cultures import write_time_lapse


def test_cells_are_measured_inspected_excluded_and_saved(user, window, tmp_path):
    page = window.get_page(CellsPage)
    viewer, model = page.viewer, page.viewer.table_view.model()
    window.open_paths(write_time_lapse(tmp_path / "dish.ome.zarr"))
    user.wait_until(lambda: window.view.results.view.image)
    user.click_widget(window.view.results.measure)
    user.wait_until(lambda: viewer.frame and not page.task)
    assert window.page is page and model.rowCount() == 6 and window.badge.isVisible()

    viewer.table_view.sortByColumn(1, Qt.SortOrder.DescendingOrder)
    assert float(model.index(0, 1).data()) == pytest.approx(420, rel=0.02)
    canvas = viewer.view.canvas
    for event_type in (QMouseEvent.Type.MouseButtonPress, QMouseEvent.Type.MouseButtonRelease):
        user.send_mouse_event(canvas, 75, 80, event_type)  # the lightest cell
    assert viewer.table_view.currentIndex().row() == 5
    red, _, blue = user.get_pixel_colour(canvas, 75, 80)
    assert red > blue + 30
    assert viewer.plots.selected_curve.yData == pytest.approx([150, 155.3, 160.8], rel=0.02)

    user.click_widget(viewer.region)
    viewer.region_item.setPos((12, 12))
    viewer.region_item.setSize((36, 36))
    assert float(viewer.region_text.text().split()[0]) == pytest.approx(300, rel=0.02)

    user.click_widget(viewer.exclude)
    assert "Cells: 5 to 5" in page.summary.text() and page.get_close_warning()
    limits = viewer.view.histogram.limits
    user.click_widget(viewer.selector.play)
    user.wait_until(lambda: viewer.selector.elapsed.text() == "2:00:00")
    assert viewer.view.histogram.limits == limits
    assert model.index(viewer.table_view.currentIndex().row(), 3).data() == "excluded"
    user.click_widget(viewer.selector.play)

    user.file = tmp_path
    user.click_widget(page.save)
    user.wait_until(lambda: not page.task)
    with (tmp_path / "dish_cells" / "tracks.csv").open() as file:
        excluded = [row["track_id"] for row in csv.DictReader(file) if row["excluded"] == "1"]
    assert excluded == [str(viewer.selected_id)] and not page.get_close_warning()
