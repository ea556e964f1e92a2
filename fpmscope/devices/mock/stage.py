"""A simulated stage, whose slide does not arrive exactly where the controller reports."""

from dataclasses import dataclass, field

import numpy as np

from fpmscope.devices.stage import AxisTargets, Stage, StagePoint
from fpmscope.rig.stage import IDENTITY_AXES, StageSettings

BACKLASH_UM = 4.0
REPEATABILITY_UM = (1.0, 1.0, 0.3)  # the standard deviation of each move, in x, y and z
DEFAULT_SETTINGS = {
    "x_range_um": (-110_000, 110_000),  # a well plate fits, with A1 at the origin
    "y_range_um": (-75_000, 75_000),
    "z_range_um": (-2000, 2000),
    "axes": IDENTITY_AXES,
    "focus_scale": 1.0,
}


@dataclass
class StageMechanics:
    """The stage's state, which persists across connections. Moves take no time."""

    seed: int
    reported_um: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    actual_um: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    move_count: int = 0
    moves_to_stall: int = 0  # each of the next moves stays halfway until it is stopped
    is_moving: bool = False

    def start_move(self, targets: AxisTargets) -> None:
        self.move_count += 1
        self.is_moving = self.moves_to_stall > 0
        self.moves_to_stall -= self.is_moving
        errors_um = np.random.default_rng([self.seed, 3, self.move_count]).normal(
            0, REPEATABILITY_UM
        )
        for axis, target_um in targets.items():
            if distance_um := (target_um - self.reported_um[axis]) / (1 + self.is_moving):
                self.reported_um[axis] += distance_um
                lag_um = BACKLASH_UM if distance_um < 0 and axis < 2 else 0
                self.actual_um[axis] = self.reported_um[axis] + lag_um + float(errors_um[axis])


class MockStage(Stage):
    """Keys that `settings` lacks have the values of `DEFAULT_SETTINGS`."""

    def __init__(self, mechanics: StageMechanics, settings: StageSettings) -> None:
        super().__init__(apply_default_settings(settings), "simulated stage")
        self._mechanics = mechanics

    def _read_position(self) -> StagePoint:
        return StagePoint(*self._mechanics.reported_um)

    def _start_move(self, targets: AxisTargets) -> None:
        self._mechanics.start_move(targets)

    def _is_moving(self) -> bool:
        return self._mechanics.is_moving

    def _stop_motion(self) -> None:
        self._mechanics.is_moving = False


def apply_default_settings(settings: StageSettings) -> StageSettings:
    return StageSettings(
        **DEFAULT_SETTINGS | settings.model_dump(exclude_none=True) | {"settle_ms": 0}
    )
