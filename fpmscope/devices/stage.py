"""The base class of stages: travel limits, backlash, settling, timeouts and stopping."""

import atexit
import math
import time
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from fpmscope.cancellation import CancelToken
from fpmscope.devices.device import Device
from fpmscope.devices.errors import StageTimeout, UnsupportedError
from fpmscope.errors import Cancelled, DeviceError, ErrorCode
from fpmscope.rig.stage import StageSettings
from fpmscope.rig.validation import validate_arguments

AXIS_NAMES = "xyz"
FIXED_ORIGIN = "fixed"
AxisTargets = Mapping[int, float]  # µm, by index into AXIS_NAMES


class StagePoint(NamedTuple):
    x_um: float
    y_um: float
    z_um: float = 0.0


class Stage(Device):
    """An XY stage with an optional focus axis. Opening it moves nothing.

    It stops when a move fails or is cancelled, on `close`, and at interpreter exit. A driver
    implements the abstract methods, and calls `super().__init__` once the device is open.
    """

    poll_interval_s = 0.01
    can_home = False

    def __init__(self, settings: StageSettings, description: str) -> None:
        super().__init__("The stage")
        self.settings, self.description = settings, description
        self.origin_id = FIXED_ORIGIN  # differs between connections that do not share an origin
        self._offset_um = [0.0, 0.0, 0.0]  # from the device's coordinates to the reported ones
        self._stop_count = 0
        atexit.register(self.close)

    @property
    def has_focus_axis(self) -> bool:
        return self.settings.z_range_um is not None

    def get_position(self) -> StagePoint:
        with self._lock_device():
            return StagePoint(*map(sum, zip(self._read_position(), self._offset_um, strict=True)))

    def define_position(self, position: StagePoint, origin_id: str) -> None:
        """Shift the coordinates and the travel limits, so that the stage is now at `position`."""
        with self._lock_device():
            pairs = zip(position, self._read_position(), strict=True)
            self._offset_um, self.origin_id = [new - raw for new, raw in pairs], origin_id

    def check_target(self, *coordinates_um: float | None) -> None:
        """Raise if x, y or z is outside the travel limits."""
        for axis, value_um in enumerate(coordinates_um):
            name, limits = AXIS_NAMES[axis], self._get_limits(axis)
            if value_um is None:
                continue
            if limits is None:
                raise UnsupportedError(f"To move {name}, set `{name}_range_um` under [stage].")
            if not limits[0] <= value_um <= limits[1]:
                raise DeviceError(
                    f"{name} = {value_um:.0f} µm is outside the stage's travel limits, "
                    f"{name}_range_um = [{limits[0]:g}, {limits[1]:g}] under [stage]. Choose a "
                    "smaller or another area.",
                    ErrorCode.STAGE_LIMIT,
                    axis=name,
                )

    @validate_arguments
    def move_to(
        self,
        x_um: float | None = None,
        y_um: float | None = None,
        z_um: float | None = None,
        *,
        backlash_um: float | None = None,
        cancel: CancelToken | None = None,
    ) -> None:
        """Move x and y, then z, and return when the stage has settled. None leaves an axis."""
        self.check_target(x_um, y_um, z_um)
        cancel, stop_count = cancel or CancelToken(), self._stop_count
        backlash_um = self.settings.backlash_um if backlash_um is None else backlash_um
        start = self.get_position()
        lateral = {axis: value for axis, value in enumerate((x_um, y_um)) if value is not None}
        approach = {
            axis: max(value - backlash_um, (self._get_limits(axis) or (value,))[0])
            for axis, value in lateral.items()
            if backlash_um and value - backlash_um < start[axis]
        }
        try:
            for targets in filter(None, (approach, lateral, {} if z_um is None else {2: z_um})):
                self._run_move(targets, cancel, stop_count)
        except BaseException:
            self._try_stop()
            raise
        cancel.sleep(self.settings.settle_ms / 1e3)

    def stop(self) -> None:
        """Stop all axes, from any thread. A `move_to` that is running raises Cancelled."""
        with self._lock_device():
            self._stop_count += 1
            self._stop_motion()

    def home(self, cancel: CancelToken | None = None) -> None:
        """Drive to the limit switches, which define the origin."""
        raise UnsupportedError(f"{self.description} cannot be homed from fpmscope.")

    def _get_limits(self, axis: int) -> tuple[float, float] | None:
        settings = self.settings
        return (settings.x_range_um, settings.y_range_um, settings.z_range_um)[axis]

    def _get_speed_mm_per_s(self, targets: AxisTargets) -> float:
        return self.settings.focus_speed_mm_per_s if 2 in targets else self.settings.speed_mm_per_s

    def _measure_distance_um(self, targets: AxisTargets) -> float:
        position = self.get_position()
        return math.hypot(*(value - position[axis] for axis, value in targets.items()))

    def _run_move(self, targets: AxisTargets, cancel: CancelToken, stop_count: int) -> None:
        travel_s = self._measure_distance_um(targets) / 1e3 / self._get_speed_mm_per_s(targets)
        timeout_s = travel_s + self.settings.timeout_s
        deadline, is_started = time.monotonic() + timeout_s, False
        while True:
            cancel.check()
            with self._lock_device():  # released between polls, for `stop` and `close`
                if stop_count != self._stop_count:
                    raise Cancelled("The stage was stopped.")
                if not is_started:
                    self._start_move({i: um - self._offset_um[i] for i, um in targets.items()})
                    is_started = True
                if not (is_moving := self._is_moving()) or time.monotonic() > deadline:
                    break
            cancel.sleep(self.poll_interval_s)
        distance_um = self._measure_distance_um(targets)
        if is_moving or distance_um > self.settings.tolerance_um:
            target = ", ".join(f"{AXIS_NAMES[axis]} = {um:.0f}" for axis, um in targets.items())
            state = f"was still moving after {timeout_s:.1f} s," if is_moving else "stopped"
            raise StageTimeout(
                f"The stage {state} {distance_um:.0f} µm from {target} µm. Check it for "
                "obstructions, and `speed_mm_per_s`, `timeout_s` and `tolerance_um` under [stage]."
            )

    def _try_stop(self) -> None:
        with suppress(DeviceError), self._lock_device():
            self._stop_motion()

    def _close_device(self) -> None:
        atexit.unregister(self.close)
        try:
            with suppress(DeviceError):
                self._stop_motion()
        finally:
            self._release_device()

    @abstractmethod
    def _read_position(self) -> StagePoint:
        """In the device's own coordinates."""

    @abstractmethod
    def _start_move(self, targets: AxisTargets) -> None:
        """Start a move of either x and y, or z."""

    @abstractmethod
    def _is_moving(self) -> bool: ...

    @abstractmethod
    def _stop_motion(self) -> None: ...

    def _release_device(self) -> None:
        """Close the port or the library."""
