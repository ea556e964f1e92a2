import pytest

from fpmscope import Plan, Rig, open_capture, save_rig
from fpmscope.gui.pages.scan import ScanPage
from fpmscope.gui.pages.scan_form import POSITIONS, WELLS


@pytest.fixture
def page(user, window, tmp_path):
    rig = Rig(board={"rows": 5, "columns": 5}, plan=Plan(window=3, roi="96x96"))
    save_rig(rig, tmp_path / "rig.toml")
    window.start_session(tmp_path / "rig.toml", mock=True)
    user.wait_until(lambda: window.session.ready)
    window.show_page(page := window.get_page(ScanPage))
    user.wait_until(page.start.isEnabled)
    return page


def test_the_area_is_chosen_on_the_map_and_in_the_form(user, page):
    assert "3 × 3 fields" in page.estimate.text()
    user.drag_mouse(page.map, (20, 20), (20, 50))
    assert page.form.centre_um == pytest.approx((30, 0), abs=3)
    user.click_widget(page.form.mode.buttons[WELLS])
    user.type_text(page.form.wells, "A1-Z9")
    assert not page.start.isEnabled() and "H12" in page.estimate.text()
    user.type_text(page.form.wells, "a1-b2")
    assert page.start.isEnabled() and "4 wells" in page.estimate.text()
    user.click_widget(page.form.mode.buttons[POSITIONS])
    for x_um in (0, 900, 2000, 910):  # the last click removes the second
        page.map.clicked.emit(x_um, 0)
    assert [site.x_um for site in page.form.sites] == [0, 2000]
    user.click_widget(page.overview)
    user.wait_until(lambda: page.task is None and page.stage_controls.position.x_um == 2000)
    assert list(page.map.thumbnails) == [(0, 0), (2000, 0)]


def test_a_cancelled_scan_resumes_and_is_queued_for_reconstruction(user, window, page, monkeypatch):
    monkeypatch.setattr(window.queue, "_start_job", lambda job: None)
    page.form.set_area(None, (0.12, 0))
    window.session.simulation.stage.moves_to_stall = 1
    user.click_widget(page.start)
    user.wait_until(lambda: window.session.simulation.stage.is_moving)
    user.click_widget(page.cancel)
    user.wait_until(page.resume_notice.isVisible)
    assert not window.session.simulation.stage.is_moving
    user.click_widget(page.resume_notice.hint_button)
    user.wait_until(lambda: window.queue.jobs)
    (job,) = window.queue.jobs
    assert open_capture(job.request.capture, position=1).complete and len(page.map.thumbnails) == 2
    user.click_widget(page.cancel)
    assert page.resume_notice.isVisible() and not window.queue.unfinished_jobs
