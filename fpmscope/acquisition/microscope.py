"""A rig with its devices open."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from fpmscope.devices.board import LedBoard
from fpmscope.devices.camera import Camera
from fpmscope.devices.stage import Stage
from fpmscope.errors import DeviceError
from fpmscope.rig import Rig

if TYPE_CHECKING:
    from fpmscope.devices.mock.microscope import MockMicroscope


@dataclass(frozen=True)
class Microscope:
    """Open devices. Closing it, or leaving its `with` block, stops the stage and the LEDs."""

    rig: Rig
    camera: Camera
    board: LedBoard
    mock: MockMicroscope | None = None  # the simulation behind the devices, if there is one
    stage: Stage | None = None

    def __post_init__(self) -> None:
        board = self.rig.board.replace_positions(self.board.layout.positions_mm)
        if board is not self.rig.board:  # the device reported its LED positions
            object.__setattr__(self, "rig", self.rig.changed(board=board))

    @contextmanager
    def preserve_settings(self, gain_db: float) -> Iterator[None]:
        """Apply `gain_db`. On exit the LEDs are off, and the camera's settings are restored."""
        camera = self.camera
        roi, previous_db, exposure_ms = camera.roi, camera.gain_db, camera.exposure_ms
        try:
            camera.set_gain_db(gain_db)
            yield
        finally:
            with suppress(DeviceError):
                self.board.clear_leds()
            with suppress(DeviceError):
                camera.set_roi(roi)
                camera.set_gain_db(previous_db or 0)
                camera.set_exposure_ms(exposure_ms or 0)

    def close(self) -> None:
        with self.camera, self.board, self.stage or nullcontext():
            pass  # each is closed, the stage first, even if closing another is interrupted

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
