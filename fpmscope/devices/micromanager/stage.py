"""The default XY stage and focus device of a Micro-Manager configuration."""

from contextlib import ExitStack

from fpmscope.devices.micromanager.core import acquire_core, release_core, translate_errors
from fpmscope.devices.stage import AxisTargets, Stage, StagePoint
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig.stage import MicroManagerSettings, StageSettings


class MicroManagerStage(Stage):
    """It polls `deviceBusy`, because `waitForDevice` cannot be cancelled and fails after 5 s."""

    def __init__(self, settings: StageSettings, installation: MicroManagerSettings) -> None:
        self._installation, self._core = installation, acquire_core(installation, self)
        self._xy_label = self._core.getXYStageDevice()
        self._labels = [self._xy_label] + [self._core.getFocusDevice()] * bool(settings.z_range_um)
        if not all(self._labels):
            self._release_device()
            missing = "focus device, which `z_range_um` needs" if self._xy_label else "XY stage"
            message = f"{installation.config} has no default {missing}. Add one in Micro-Manager."
            raise DeviceError(message, ErrorCode.DEVICE_NOT_FOUND)
        super().__init__(settings, f"{' and '.join(self._labels)} through Micro-Manager")

    def _read_position(self) -> StagePoint:
        with translate_errors("read the stage's position"):
            focus_um = map(self._core.getPosition, self._labels[1:])
            return StagePoint(*self._core.getXYPosition(self._xy_label), *focus_um)

    def _start_move(self, targets: AxisTargets) -> None:
        x_um, y_um, z_um = (float(targets.get(i, um)) for i, um in enumerate(self._read_position()))
        with translate_errors("move the stage"):
            if 2 in targets:
                self._core.setPosition(self._labels[1], z_um)
            else:
                self._core.setXYPosition(self._xy_label, x_um, y_um)

    def _is_moving(self) -> bool:
        with translate_errors("query the stage"):
            return any(map(self._core.deviceBusy, self._labels))

    def _stop_motion(self) -> None:
        # Each device is stopped even if another's adapter does not support that.
        with translate_errors("stop the stage"), ExitStack() as calls:
            for label in self._labels:
                calls.callback(self._stop_device, label)

    def _stop_device(self, label: str) -> None:
        if label == self._xy_label or self._core.deviceBusy(label):
            self._core.stop(label)

    def _release_device(self) -> None:
        release_core(self._installation, self)
