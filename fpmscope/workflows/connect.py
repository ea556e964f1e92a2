"""Open a microscope's camera, stage and LED board together."""

from contextlib import ExitStack
from pathlib import Path

from fpmscope.acquisition.microscope import Microscope
from fpmscope.data.events import DeviceOpened, Progress, StageCode, create_emitter
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.devices.mock.stage import MockStage
from fpmscope.devices.open import open_board, open_camera, open_stage
from fpmscope.rig import Rig
from fpmscope.rig.validation import validate_arguments
from fpmscope.store.capture_format import read_capture_header


@validate_arguments
def connect(
    rig: Rig | None = None, mock: bool | MockMicroscope = False, progress: Progress = None
) -> Microscope:
    """The rig's real devices or, only with `mock`, simulated ones.

    Pass an earlier connection's `mock` to reconnect to the same simulation.
    """
    rig, progress = rig or Rig(), create_emitter(progress)
    simulation = MockMicroscope(rig) if mock is True else mock or None
    with ExitStack() as cleanup:
        progress.report_progress(StageCode.OPENING_CAMERA, 0)
        if simulation:
            from fpmscope.devices.mock.camera import MockCamera  # loads torch
        camera = MockCamera(simulation, rig.camera) if simulation else open_camera(rig)
        cleanup.enter_context(camera)
        progress.emit(DeviceOpened("camera"))
        progress.report_progress(StageCode.OPENING_STAGE, 0.3)
        # Before the board, whose automatic port selection must not reach a motion controller.
        if stage := MockStage(simulation.stage, rig.stage) if simulation else open_stage(rig):
            cleanup.enter_context(stage)
        progress.emit(DeviceOpened("stage"))
        progress.report_progress(StageCode.OPENING_LED_BOARD, 0.5)
        board = open_board(rig.changed(link=simulation.link) if simulation else rig)
        progress.emit(DeviceOpened("board"))
        cleanup.pop_all()
    return Microscope(rig, camera, board, simulation, stage)


def reconnect_for_capture(capture: str | Path, rig: Rig | None = None) -> Microscope:
    """The microscope on which a capture was started, so that it can be resumed.

    Pass `rig` if the connection settings have changed, such as the port.
    """
    header = read_capture_header(Path(capture))
    if not (simulation := header.source.get("simulation")):
        return connect(rig or header.rig)
    # A scan stores the stage's effective settings, which would hide the mock's axis errors.
    axes = header.source.get("simulated_stage_axes")
    nominal_rig = header.rig.changed(stage=header.rig.stage.changed(axes=axes))
    mock = MockMicroscope(nominal_rig, seed=simulation["seed"], sample=simulation["sample"])
    mock.epoch_s = header.source.get("simulated_epoch_s", mock.epoch_s)
    mock.focus_um = simulation["focus_um"]
    return connect(rig or header.rig, mock)
