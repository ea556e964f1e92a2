"""The result viewer with several results, time points and positions, and with a pyramid."""

import numpy as np
import pytest
import tifffile

from fpmscope.viewmodels import result_images
from tests import samples
from tests.gui.stores import PIXEL_UM, make_ramp, write_field


@pytest.fixture
def viewer(window):
    return window.view.results


def wait_until_loaded(user, viewer, condition=lambda: True):
    user.wait_until(lambda: viewer.display_mode and not viewer.loader.busy and condition())


def read_value(user, view, canvas, y, x):
    user.send_mouse_event(canvas, y, x)
    return float(view.readout.text().split()[0])


def test_two_results_have_one_zoom_and_display_range(user, window, viewer, tmp_path):
    first = write_field(tmp_path / "first", make_ramp(1))
    user.file = write_field(tmp_path / "second", make_ramp(2), "failed").path
    user.drop_paths(first.path)
    wait_until_loaded(user, viewer)
    viewer.comparison.dropdown.setCurrentText("Another result…")
    wait_until_loaded(user, viewer, lambda: viewer.display_mode.comparison)
    view, canvas, side = viewer.view, viewer.view.canvas, viewer.view.side_canvas
    assert view.histogram.limits == canvas.comparison_item.limits == pytest.approx((0, 2), abs=0.01)
    assert (canvas.comparison_item.display_image.name, view.image.name) == (
        "second (failed)",
        "first",
    )
    assert "failed" in viewer.comparison.verdict.text() and "failed" in viewer.warning_text
    assert viewer.report.verdict.message.text().startswith("Good")

    user.click_widget(viewer.comparison.arrangement.buttons["Side by side"])
    user.wait_until(lambda: side.isVisible() and abs(side.width() - canvas.width()) < 2)
    side.zoom_view(2)
    before = canvas.visible_bounds
    user.drag_mouse(side, (20, 25), (20, 20))
    assert canvas.visible_bounds.left > before.left + 4
    assert side.visible_bounds == pytest.approx(canvas.visible_bounds, abs=0.1)
    side.fit_view()
    assert read_value(user, view, side, 20, 25.2) == pytest.approx(1.01, abs=0.02)
    assert read_value(user, view, canvas, 20, 25.2) == pytest.approx(0.505, abs=0.01)
    view.colormap.setValue("gray")
    assert user.get_pixel_colour(side, 20, 25.2)[0] == pytest.approx(128, abs=4)
    assert user.get_pixel_colour(canvas, 20, 25.2)[0] == pytest.approx(64, abs=4)


def test_a_region_is_registered_to_the_whole_field(user, viewer, tmp_path):
    whole = write_field(tmp_path / "whole", make_ramp(), capture_id="a", offset_xy_um=(7, 3))
    part = write_field(
        tmp_path / "part", make_ramp()[10:50, 20:60], capture_id="a", offset_xy_um=(17, 8)
    )
    user.drop_paths(whole.path, part.path)
    wait_until_loaded(user, viewer, lambda: viewer.display_mode.comparison)
    assert viewer.view.canvas.comparison_item.display_image.corner == (5, 10)


def test_time_lapse_plays_with_one_range_and_compares_time_points(user, viewer, tmp_path):
    path = tmp_path / "series"
    for time, status in ((0, "good"), (1, "doubtful"), (3, "good")):
        write_field(path, make_ramp(1 + time), status, time=time, timestamp_s=1e9 + 2000 * time)
    user.drop_paths(path)
    wait_until_loaded(user, viewer)
    assert viewer.view.histogram.limits == pytest.approx((0, 4), abs=0.02)
    user.trigger_action("Next frame or time point")
    wait_until_loaded(user, viewer, lambda: viewer.result.time == 1)
    assert viewer.report.verdict.message.text().startswith("Doubtful")

    user.click_widget(viewer.field.play)
    user.wait_until(lambda: viewer.result.time == 3)
    assert (viewer.time.value(), viewer.field.elapsed.text()) == (4, "1:40:00")
    user.wait_until(lambda: viewer.result.time == 0)
    user.click_widget(viewer.field.play)
    assert viewer.view.histogram.limits == pytest.approx((0, 4), abs=0.02)

    viewer.time.setValue(1)
    viewer.comparison.dropdown.setCurrentText("Another time or position")
    wait_until_loaded(user, viewer, lambda: viewer.display_mode.comparison)
    other = viewer.view.canvas.comparison_item.display_image
    assert (other.name, other.data.max()) == ("Time point 4", 4)
    assert viewer.view.image.name == "Time point 1"


def test_position_selector_skips_empty_fields_and_reaches_the_export(user, viewer, tmp_path):
    path = tmp_path / "scan"
    for position in (1, 4):
        write_field(path, make_ramp(position), position=position, position_count=5)
    user.drop_paths(path)
    wait_until_loaded(user, viewer)
    assert viewer.field.position_slider.value() == 2 and not viewer.field.play.isVisible()
    user.type_text(viewer.field.position_slider.field, "4")
    wait_until_loaded(user, viewer, lambda: viewer.view.image.data.max() == 4)
    assert viewer.field.position_slider.value() == 5

    user.click_widget(viewer.export)
    dialog, user.file = user.dialog, tmp_path / "out.ome.tif"
    user.click_widget(dialog.submit_button)
    user.wait_until(lambda: "Saved" in user.message)
    assert tifffile.imread(user.file).max() == 4


def test_large_result_loads_only_the_visible_detail(user, viewer, tmp_path, monkeypatch):
    monkeypatch.setattr(result_images, "OVERVIEW_SIDE_PX", 600)
    phase = make_ramp(1, (600, 4200))
    phase[300, 3000] = 50
    user.drop_paths(write_field(tmp_path / "slide", phase).path)
    wait_until_loaded(user, viewer)
    view, (y, x) = viewer.view, np.multiply((300.5, 3000.5), PIXEL_UM)
    assert view.image.data.shape == (75, 525)
    view.canvas.view_box.setRange(xRange=(x - 20, x + 20), yRange=(y - 10, y + 10))
    user.wait_until(lambda: view.image.detail and view.image.detail.pixel_size == PIXEL_UM)
    assert view.image.detail.data.size < 120 * 120
    assert read_value(user, view, view.canvas, y, x) == 50
    peak, neighbour = (user.get_pixel_colour(view.canvas, y, x + dx) for dx in (0, PIXEL_UM))
    assert peak[0] > 240 > 150 > neighbour[0]


def test_verdict_and_badge_are_those_of_the_displayed_result(user, window, viewer, tmp_path):
    simulated = write_field(tmp_path / "a", make_ramp(), "good", {"simulated": True})
    for time in (0, 1):
        real = write_field(tmp_path / "b", make_ramp(), "failed", time=time)
    user.drop_paths(simulated.path)
    wait_until_loaded(user, viewer)
    assert window.badge.isVisible()
    states = []
    window.view.opened.connect(lambda: states.append(viewer.report.verdict.message.text()))
    user.drop_paths(real.path)
    wait_until_loaded(user, viewer, lambda: states)
    assert states[0].startswith("Failed") and not window.badge.isVisible()

    (real.path / "reports" / "1.json").write_text("{")
    viewer.time.setValue(2)
    user.wait_until(lambda: "damaged" in user.message)
    assert viewer.view.image is None and not viewer.report.isVisible()


def test_trust_and_depth_views_show_where_a_result_has_them(user, viewer, tmp_path):
    layers = samples.make_layers(layers=("amplitude", "phase", "depth"))
    writer, _ = samples.start_result(tmp_path / "r", layers)
    report = samples.make_report()
    report.colours[0].trust_map = [[1.0, 0.25], [1.0, 1.0]]
    user.drop_paths(writer.commit(report).path)
    wait_until_loaded(user, viewer)
    user.click_widget(viewer.kind.buttons["Trust"])
    wait_until_loaded(user, viewer)
    values = [read_value(user, viewer.view, viewer.view.canvas, 2, x) for x in (2, 39)]
    assert values == [1, 0.25]
    user.click_widget(viewer.kind.buttons["Depth"])
    wait_until_loaded(user, viewer)
    np.testing.assert_array_equal(viewer.view.image.data, layers["depth"][0])

    user.drop_paths(write_field(tmp_path / "plain", make_ramp()).path)
    wait_until_loaded(user, viewer, lambda: viewer.path.name == "plain")
    assert not any(viewer.kind.buttons[kind].isVisible() for kind in ("Trust", "Depth"))
