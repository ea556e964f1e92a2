import numpy as np
import pytest
import tifffile
from PyQt6.QtCore import Qt

from fpmscope.gui.session import DeviceState
from fpmscope.viewmodels.live_view import LiveMode


def wait_until_settled(user, live, **settings):
    def is_settled():
        view = live.displayed
        return view and view.exposure_settled and view.settings == live.loop.settings

    user.wait_until(is_settled)
    assert {key: getattr(live.displayed.settings, key) for key in settings} == settings
    return live.displayed


def test_light_modes_and_the_map_drive_the_board(user, window, live):
    board, get_led_number = (
        window.session.simulation.board,
        window.session.rig.board.get_chain_index,
    )
    bright = wait_until_settled(user, live, mode=LiveMode.BRIGHT)
    assert len(board.lit) == len(live.light.map.lit) == 21 and bright.saturated_fraction < 0.001

    user.click_widget(live.light.mode.buttons["Dark"])
    dark = wait_until_settled(user, live, mode=LiveMode.DARK)
    assert not set(dark.lit_leds) & set(bright.lit_leds)
    assert dark.frame.exposure_ms > 5 * bright.frame.exposure_ms

    user.click_widget(live.light.map, live.light.map.get_led_centre((9, 10)))
    user.click_widget(
        live.light.map, live.light.map.get_led_centre((3, 4)), Qt.KeyboardModifier.ControlModifier
    )
    wait_until_settled(user, live, mode=LiveMode.SELECTED, selected_leds=((3, 4), (9, 10)))
    user.wait_until(lambda: set(board.lit) == {get_led_number((3, 4)), get_led_number((9, 10))})

    user.trigger_action("Freeze the live view")
    user.wait_until(lambda: not board.lit)
    user.click_widget(live.freeze_button)
    user.wait_until(lambda: board.lit)
    window.show_page(window.view)
    user.wait_until(lambda: not board.lit)


def test_dpc_shows_phase_in_radians(user, live):
    user.click_widget(live.light.mode.buttons["DPC"])
    image = wait_until_settled(user, live, mode=LiveMode.DPC).image
    assert image.value_unit == "rad" and 0.02 < image.data.std() < 2


def test_saturation_is_marked_and_the_readout_follows_the_pointer(user, live):
    user.type_text(live.camera.exposure, "50")
    image = wait_until_settled(user, live, exposure_ms=50).image
    centre = np.add(image.corner, np.divide(image.size, 2))
    assert "saturated" in live.camera.status.text()
    assert user.get_pixel_colour(live.view.canvas, *centre) == (255, 40, 40)
    user.click_widget(live.camera.saturation)
    assert user.get_pixel_colour(live.view.canvas, *centre) != (255, 40, 40)
    user.send_mouse_event(live.view.canvas, *centre)
    assert live.view.readout.text().startswith("4095 counts")


def test_colour_view_shows_the_stain_and_marks_saturation(user, live, tmp_path):
    live.light.colour.setCurrentText("RGB")
    view = wait_until_settled(user, live, colour=None)
    red, green, blue = view.image.data.mean(axis=(0, 1))
    assert min(red, blue) > green + 10 and view.image.data.max() < 255  # eosin absorbs green
    user.click_widget(live.snapshot)
    user.wait_until(live.snapshot.isEnabled)
    counts = tifffile.imread(next((tmp_path / "data").glob("*.tif")))
    assert counts.shape == (3, 64, 64) and counts.max() > 1000

    user.type_text(live.camera.exposure, "50")
    image = wait_until_settled(user, live, exposure_ms=50).image
    centre = np.add(image.corner, np.divide(image.size, 2))
    assert user.get_pixel_colour(live.view.canvas, *centre) == (255, 40, 40)


def test_focus_meter_decreases_with_defocus(user, live):
    user.wait_until(lambda: live.meter.bar.value() > 90)
    live.simulation.focus.setValue(140)
    user.wait_until(lambda: live.meter.bar.value() < 70)
    live.simulation.sample.setValue("usaf")
    assert live._session.simulation.sample == "usaf"


def test_a_dragged_region_crops_the_view_and_the_plan(user, window, live):
    pixel_um = window.session.rig.pixel_um
    user.click_widget(live.draw_roi)
    assert wait_until_settled(user, live).frame.pixels.shape == (128, 160)
    assert live.box.value() == (32, 48, 64, 64)
    user.drag_mouse(
        live.view.canvas, (64 * pixel_um, 80 * pixel_um), (44 * pixel_um, 110 * pixel_um)
    )
    user.click_widget(live.draw_roi)
    view, roi = wait_until_settled(user, live), window.acquire.plan.value().roi
    assert (roi.top_px, roi.left_px) == pytest.approx((12, 78), abs=1)
    assert view.frame.pixels.shape == (64, 64)
    assert view.image.corner == pytest.approx((12 * pixel_um, 78 * pixel_um), abs=2)


def test_snapshots_keep_the_counts_and_never_collide(user, live, tmp_path):
    user.click_widget(live.freeze_button)
    user.wait_until(lambda: not live.light.map.lit)
    for _ in range(2):
        user.click_widget(live.snapshot)
        user.wait_until(live.snapshot.isEnabled)
    snapshots = list((tmp_path / "data").glob("*.tif"))
    assert len(snapshots) == len(list((tmp_path / "data").glob("*.png"))) == 2
    np.testing.assert_array_equal(tifffile.imread(snapshots[0]), live.displayed.frame.pixels)


def test_disconnected_camera_is_reported_and_reconnects(user, window, live):
    simulation = window.session.simulation
    simulation.camera_plugged_in = False
    user.wait_until(lambda: user.message)
    assert (
        window.session.device_states["Camera"] is DeviceState.CONNECTION_LOST
        and not simulation.board.lit
    )
    assert live.view.image is None

    simulation.camera_plugged_in = True
    user.click_widget(window.notice.hint_button)
    user.wait_until(lambda: live.displayed)
    assert (
        set(window.session.device_states.values()) == {DeviceState.CONNECTED} and not user.message
    )


def test_board_is_polled_while_illumination_is_constant(user, window, live):
    board = window.session.simulation.board
    user.type_text(live.camera.exposure, "0.2")
    wait_until_settled(user, live, exposure_ms=0.2)
    board.reboot()
    user.wait_until(lambda: board.lit)
    board.unplug()
    user.wait_until(
        lambda: window.session.device_states["LED board"] is DeviceState.CONNECTION_LOST
    )
