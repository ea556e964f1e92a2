import shutil
from datetime import datetime

import pytest
from PyQt6.QtCore import QPointF, Qt

from fpmscope import open_capture
from fpmscope.gui.job_queue import JobQueue
from fpmscope.viewmodels import jobs
from tests.gui.stores import make_ramp, write_field
from tests.samples import write_capture

NOTES = "<b>Dr Müller's</b> (10%)"


@pytest.fixture
def browser(user, window, tmp_path):
    """Two captures, two results of the older one, a damaged store and another program's."""
    directory = tmp_path / "data"
    created = datetime(2026, 3, 4, 5, 6).astimezone()
    old = write_capture(directory / "old.ome.zarr", name="liver", notes=NOTES, created=created)
    write_capture(directory / "day2" / "new.ome.zarr", name="HeLa", time_points=2)
    for name, status in (("r1", "good"), ("r2", "doubtful")):
        write_field(directory / name, make_ramp(), status, capture_id=open_capture(old).id)
    for name, text in (("broken.ome.zarr", '{"attri'), ("other.zarr", "{}")):
        (directory / name).mkdir()
        (directory / name / "zarr.json").write_text(text)
    window.show_page(window.browser)
    user.wait_until(lambda: window.browser.task is None)
    return window.browser


def read_rows(browser):
    model = browser.table.rows
    rows = [[model.index(r, c).data() for c in range(7)] for r in range(model.rowCount())]
    return {row[0]: row[1:] for row in rows}


def select_rows(user, browser, *names):
    table = browser.table
    table.clearSelection()
    for name in names:
        centre = table.visualRect(
            table.rows.index(list(read_rows(browser)).index(name), 1)
        ).center()
        user.click_widget(table.viewport(), QPointF(centre), Qt.KeyboardModifier.ControlModifier)
    user.wait_until(lambda: f"{len(names)} selected" in browser.status.text())


def test_rows_search_and_thumbnails(user, browser, tmp_path):
    rows = read_rows(browser)
    assert len(rows) == 5 and rows["broken.ome.zarr"][4] == "Damaged"
    assert rows["old.ome.zarr"][:5] == ["liver", "2026-03-04 05:06", "Capture", NOTES, "Good"]
    assert rows["r1"][:5] == ["liver", "2026-03-04 05:06", "Result (inn-iwf)", NOTES, "Good"]
    assert rows["day2/new.ome.zarr"][2] == "Capture\n2 time points"
    assert list(rows).index("day2/new.ome.zarr") < list(rows).index("old.ome.zarr")
    files = [path for path in (tmp_path / "data" / "r1").rglob("*") if path.is_file()]
    assert rows["r1"][5] == f"{sum(path.stat().st_size for path in files) / 1000:.1f} kB"

    user.type_text(browser.search, "(10% GOOD liv result")
    assert list(read_rows(browser)) == ["r1"]

    def has_phase_thumbnail():
        icon = browser.table.rows.index(0, 0).data(Qt.ItemDataRole.DecorationRole)
        return icon.pixmap(56).toImage().pixelColor(55, 28).red() > 200  # the end of viridis

    user.wait_until(has_phase_thumbnail)
    browser.search.setText("MÜLLER")
    assert len(read_rows(browser)) == 3
    shutil.rmtree(tmp_path / "data" / "r1")
    browser.refresh_entries()
    user.wait_until(lambda: browser.task is None)
    assert {name: row[4] for name, row in read_rows(browser).items()} == {
        "r2": "Doubtful",
        "old.ome.zarr": "Doubtful",
    }


def test_selection_is_queued_with_the_chosen_device(user, window, browser, monkeypatch):
    monkeypatch.setattr(JobQueue, "_start_job", lambda *_: None)
    window.reconstruct.device.setValue("cpu")
    window.reconstruct.all_in_focus.setChecked(True)
    select_rows(user, browser, "old.ome.zarr", "r1", "day2/new.ome.zarr")
    assert not browser.compare.isEnabled() and not browser.open.isEnabled()
    user.click_widget(browser.reconstruct)
    directory, page = window.preferences.get_directory("captures"), window.reconstruct
    assert [job.request for job in window.queue.jobs] == [
        jobs.ReconstructionRequest(directory / name, "full", device="cpu", all_in_focus=True)
        for name in ("day2/new.ome.zarr", "old.ome.zarr")
    ]
    window.queue.progressed.emit("Calibrating", 0.25)
    assert window.solver_status.text() == "new (+1 waiting): Calibrating, 25%"
    page.list.selectAll()
    user.click_widget(page.cancel)
    assert not window.queue.unfinished_jobs


def test_batch_export_continues_after_a_failure_and_replaces_nothing(user, browser, tmp_path):
    user.file = tmp_path / "exports"
    user.file.mkdir()
    (user.file / "r1.ome.tif").write_text("kept")
    shutil.rmtree(tmp_path / "data" / "r2" / "0" / "c")
    select_rows(user, browser, "old.ome.zarr", "r1", "r2")
    user.click_widget(browser.export)
    user.click_widget(user.dialog.submit_button)
    user.wait_until(lambda: user.message)
    assert "Failed: 1" in user.message and "r2" in user.message
    assert {p.name for p in user.file.iterdir()} == {"old.ome.tif", "r1.ome.tif", "r1-2.ome.tif"}
    assert (user.file / "r1.ome.tif").read_text() == "kept"


def test_drag_drop_and_compare(user, window, browser, tmp_path):
    directory = tmp_path / "data"
    select_rows(user, browser, "r1", "r2")
    dragged = {url.toLocalFile() for url in browser.table.create_mime_data().urls()}
    assert dragged == {(directory / name).as_posix() for name in ("r1", "r2")}
    user.click_widget(browser.compare)
    viewer = window.view.results
    user.wait_until(lambda: viewer.display_mode and viewer.display_mode.comparison)

    user.drop_paths(directory / "day2")
    user.wait_until(lambda: list(read_rows(browser)) == ["new.ome.zarr"])
    user.drop_paths(directory / "old.ome.zarr", directory / "r1")
    user.wait_until(lambda: "2 selected" in browser.status.text())
    assert window.page is browser and browser.reconstruct.isEnabled()
