import threading

import psutil
import pytest

from fpmscope import open_capture, open_result
from fpmscope.gui.job_queue import JobState
from fpmscope.gui.session import DeviceState
from fpmscope.viewmodels.capture_preview import CaptureTracker
from fpmscope.viewmodels.store_views import ImageKind


def list_captures(tmp_path):
    return sorted(path for path in (tmp_path / "data").glob("*.zarr") if "result" not in path.name)


def test_from_the_live_view_to_a_colour_result(user, window, live, tmp_path):
    page = window.acquire
    user.click_widget(live.acquire_button)
    user.type_text(page.name, "<b>liver</b> 1/2: CON")
    page.notes.setPlainText("H&E, 4 µm")
    for colour in ("red", "blue"):
        user.click_widget(page.plan.colours[colour])
    assert page.estimate.text().startswith("147 frames")
    user.click_widget(page.start)
    user.wait_until(lambda: window.view.results.display_mode)

    assert window.page is window.view and window.view.results.view.image.data.shape[2] == 3
    assert window.reconstruct.pupil.image and window.reconstruct.error_plot.listDataItems()
    assert not window.session.simulation.board.lit and not user.message
    (path,) = list_captures(tmp_path)
    capture = open_capture(path)
    assert path.name.endswith("_b-liver-b-1-2-CON.ome.zarr") and capture.complete
    assert (capture.name, capture.notes) == ("<b>liver</b> 1/2: CON", "H&E, 4 µm")

    user.click_widget(window.view.results.frames)
    user.wait_until(lambda: window.view.captures.view.image)
    assert window.view.captures.title.text() == capture.name


def test_invalid_plan_shows_the_cause(user, window, live):
    page = window.acquire
    window.show_page(page)
    user.click_widget(page.plan.colours["green"])
    assert "colour" in page.estimate.text() and not page.start.isEnabled()
    user.click_widget(page.plan.colours["green"])
    user.type_text(page.plan.window_leds, "1")
    assert "One LED" in page.estimate.text() and not page.start.isEnabled()


@pytest.fixture
def page(window, live):
    """The Acquire page, without a reconstruction after each capture."""
    window.show_page(window.acquire)
    window.acquire.auto_reconstruct.setChecked(False)
    return window.acquire


@pytest.fixture
def pause_after(user, page, monkeypatch):
    """Clicks a button, and Pause some frames later. The capture waits for that second click."""
    on_frame, clicked, frames_left = CaptureTracker.on_frame, threading.Event(), [-1]

    def count_frame(tracker, frame):
        on_frame(tracker, frame)
        frames_left[0] -= 1
        if frames_left[0] == 0:
            clicked.wait(60)

    def pause_after_frames(button, frames):
        clicked.clear()
        frames_left[0] = frames
        user.click_widget(button)
        user.wait_until(lambda: frames_left[0] <= 0 and page.monitor.map.lit)
        user.click_widget(page.pause)
        clicked.set()
        user.wait_until(lambda: page.monitor.progress.stage.text() == "Paused")

    monkeypatch.setattr(CaptureTracker, "on_frame", count_frame)
    return pause_after_frames


def test_preview_updates_and_cancelled_capture_resumes_after_restart(
    user, window, page, pause_after, window_factory, tmp_path
):
    page.plan.window_leds.setValue(9)
    pause_after(page.start, 9)
    assert not window.session.simulation.board.lit
    user.wait_until(lambda: page.monitor.preview.image)
    first = page.monitor.preview.image
    assert first.size == pytest.approx((64 * window.session.rig.pixel_um,) * 2)
    pause_after(page.pause, 25)
    user.wait_until(lambda: page.monitor.preview.image.name != first.name)
    user.click_widget(page.cancel)
    user.wait_until(page.resume_notice.isVisible)
    (path,) = list_captures(tmp_path)
    assert not open_capture(path).complete
    assert window.close()

    user.window = reopened = window_factory()
    reopened.show_page(reopened.acquire)
    user.click_widget(reopened.acquire.resume_notice.hint_button)
    user.wait_until(lambda: "Saved" in user.message)
    assert open_capture(path).complete and len(reopened.acquire.monitor.map.lit) == 81
    assert reopened.badge.isVisible() and not reopened.acquire.resume_notice.isVisible()


def test_board_disconnect_during_capture_loses_no_frames(user, window, page, pause_after, tmp_path):
    board = window.session.simulation.board
    pause_after(page.start, 3)
    board.unplug()
    user.click_widget(page.pause)
    user.wait_until(lambda: user.message)
    assert "frames are safe" in user.message
    assert window.session.device_states["LED board"] is DeviceState.CONNECTION_LOST

    board.plug_in()
    user.click_widget(page.resume_notice.hint_button)
    user.wait_until(lambda: "Saved" in user.message)
    assert open_capture(*list_captures(tmp_path)).complete


def test_solver_crash_affects_neither_window_nor_capture(
    user, window, page, pause_after, worker, tmp_path
):
    page.plan.window_leds.setValue(5)
    user.click_widget(page.start)
    user.wait_until(lambda: "Saved" in user.message)
    pause_after(page.start, 1)
    window.queue.progressed.connect(
        kill := lambda _, done: done and psutil.Process(worker.pid).kill()
    )
    user.trigger_action("Reconstruct")
    user.wait_until(lambda: "The solver process died" in user.message)
    window.queue.progressed.disconnect(kill)
    assert sorted((tmp_path / "data").iterdir()) == list_captures(tmp_path)

    user.click_widget(window.notice.hint_button)
    page.pause.click()
    user.wait_until(lambda: page.task is None and not window.queue.unfinished_jobs)
    assert [job.state for job in window.queue.jobs] == [JobState.FAILED, JobState.DONE]
    assert [open_capture(path).complete for path in list_captures(tmp_path)] == [True, True]


def test_jobs_queue_cancel_and_take_a_region_of_a_time_lapse(user, window, page, tmp_path):
    page.plan.window_leds.setValue(5)
    page.plan.time_points.setValue(2)
    user.click_widget(page.start)
    user.wait_until(lambda: "Saved" in user.message)
    page, jobs = window.reconstruct, window.queue.jobs
    window.show_page(page)
    user.wait_until(lambda: page.canvas.image)
    user.click_widget(page.advanced.header)
    for method in ("gs", "gs", "epry"):  # the repeated request is ignored
        page.method.setValue(method)
        user.click_widget(page.start)
    page.method.setValue("inn-iwf")
    user.click_widget(page.region)
    page.box.setValue((8, 16, 48, 40))
    user.click_widget(page.start)
    for row in (1, 0):
        page.list.setCurrentRow(row)
        user.click_widget(page.cancel)
    user.wait_until(lambda: window.view.results.display_mode)

    assert [job.state for job in jobs] == [JobState.CANCELLED, JobState.CANCELLED, JobState.DONE]
    assert list((tmp_path / "data").glob("*result*")) == [jobs[2].output]
    assert open_result(jobs[2].output, 1).report.region_px == (8, 16, 48, 40)
    window.view.results.time.setValue(2)
    user.wait_until(lambda: window.view.results.result.time == 1)


def test_a_transparent_sample_is_shown_by_its_phase(user, window, live):
    live.simulation.sample.setValue("cells")
    window.session.set_roi(None)
    user.trigger_action("Acquire")
    user.wait_until(lambda: window.view.results.display_mode)
    assert window.reconstruct.canvas.image.name.startswith("Phase")
    assert window.view.results.display_mode.kind is ImageKind.PHASE


def test_corrupt_weights_are_reported_and_remain_visible(
    user, window, page, window_factory, tmp_path
):
    user.click_widget(page.start)
    user.wait_until(lambda: "Saved" in user.message)
    user.file = tmp_path / "mine.safetensors"
    user.file.write_bytes(b"not weights")
    window.show_page(window.reconstruct)
    user.click_widget(window.reconstruct.advanced.header)
    window.reconstruct.method.setValue("full")
    user.click_widget(window.reconstruct.weights.browse_button)
    user.click_widget(window.reconstruct.start)
    user.wait_until(lambda: "mine.safetensors" in user.message)
    assert not list((tmp_path / "data").glob("*result*"))
    assert window_factory().reconstruct.advanced.header.isChecked()


def test_illumination_shows_its_patterns_and_dpc_gives_a_result(user, window, live):
    page, monitor = window.acquire, window.acquire.monitor
    window.show_page(page)
    assert not monitor.pattern.isVisible()
    page.plan.illumination.setValue("multiplexed")
    assert page.estimate.text().startswith("29 frames")
    assert page.plan.illumination.currentText().endswith(" s")
    assert monitor.pattern.isVisible() and len(monitor.map.planned) == 49
    monitor.pattern.setValue(29)
    assert len(monitor.map.lit) == 6

    page.plan.illumination.setValue("dpc")
    user.click_widget(page.start)
    user.wait_until(lambda: window.view.results.display_mode)
    assert window.view.results.result.report.method == "dpc" and not user.message
    assert len(monitor.map.lit) == 20
