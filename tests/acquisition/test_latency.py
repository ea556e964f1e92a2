"""A camera that delivers each frame some triggers late must not mislabel any."""

from dataclasses import replace

import pytest

from fpmscope import CancelToken, Rig, acquire, connect, resume
from fpmscope.acquisition.latency import measure_latency
from fpmscope.calibration.context import CalibrationContext
from fpmscope.data.events import NO_LISTENERS
from fpmscope.devices.mock.flaws import Flaws
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.errors import Cancelled, DeviceError, ErrorCode
from fpmscope.rig import Camera
from fpmscope.workflows.diagnostics import doctor
from tests.acquisition.barcode_camera import SMALL_PLAN, open_barcode_microscope, verify_frames


@pytest.fixture
def path(tmp_path):
    return tmp_path / "capture.ome.zarr"


@pytest.mark.parametrize("trigger", ["software", "hardware"])
@pytest.mark.parametrize("latency_frames", [0, 1, 2])
def test_latency_is_measured_and_corrected(path, trigger, latency_frames):
    with open_barcode_microscope(
        Rig(plan=SMALL_PLAN, camera=Camera(trigger=trigger))
    ) as microscope:
        microscope.mock.latency_frames = latency_frames
        acquire(microscope, path)
        assert microscope.camera.latency_frames == latency_frames
    assert len(verify_frames(path)) == 9


@pytest.mark.parametrize("latency_frames", range(3, 13))
def test_excessive_latency_stops_before_anything_is_stored(path, latency_frames):
    with open_barcode_microscope() as microscope:
        microscope.mock.latency_frames = latency_frames
        with pytest.raises(DeviceError, match="trigger latency"):
            acquire(microscope, path)
        assert not path.exists() and microscope.mock.board.lit == {}


def test_resume_measures_latency_again(path):
    cancel = CancelToken()
    with open_barcode_microscope(Rig(plan=SMALL_PLAN.changed(window=5))) as microscope:
        with pytest.raises(Cancelled):
            acquire(microscope, path, cancel=cancel, on_frame=lambda frame: cancel.cancel())
        microscope.mock.latency_frames = 1
        resume(microscope, path)
    assert len(verify_frames(path)) == 25


def test_camera_without_exposure_setting_is_measured(path):
    with open_barcode_microscope() as microscope:
        camera, microscope.mock.latency_frames = microscope.camera, 1
        camera.limits = replace(camera.limits, exposure_ms=None)
        camera.info = replace(camera.info, simulated=False)
        acquire(microscope, path)
        assert camera.latency_frames == 1


@pytest.mark.parametrize(
    "levels", [[0, 0.4, 0.2, 0, 0], [0.6, 0, 0, 0, 0], [0, 0, 0, 0, 0.6], [0, 0.005, 0, 0, 0]]
)
def test_ambiguous_response_is_rejected(levels):
    remaining = iter(levels)
    with (
        open_barcode_microscope() as microscope,
        pytest.raises(DeviceError, check=lambda e: e.code is ErrorCode.TRIGGER_LATENCY),
    ):
        measure_latency(microscope.camera, lambda lit: next(remaining))


def test_calibration_finds_the_same_bright_field_leds(tmp_path):
    def find_bright_leds(latency_frames):
        with open_barcode_microscope() as microscope:
            microscope.mock.latency_frames = latency_frames
            context = CalibrationContext(
                microscope, microscope.rig, tmp_path, NO_LISTENERS, CancelToken(), id
            )
            return context.find_bright_leds()

    assert find_bright_leds(1) == find_bright_leds(0) == [(9, 9)]


@pytest.mark.parametrize(
    ("latency_frames", "status"), [(1, "warning"), (2, "warning"), (3, "failed"), (6, "failed")]
)
def test_doctor_reports_latency(monkeypatch, latency_frames, status):
    rig = Rig(camera=Camera(width_px=64, height_px=64))
    simulation = MockMicroscope(sample="blank", flaws=Flaws(rig))
    simulation.latency_frames = latency_frames
    monkeypatch.setattr(doctor, "connect", lambda rig, mock: connect(rig, simulation))
    check = doctor.run_diagnostics(rig, mock=True).checks[-1]
    assert check.status == status and "trigger latency" in check.message
