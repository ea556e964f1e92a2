"""The result of a step, and accessors for the calibration in a rig."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fpmscope.calibration.charts import Chart
from fpmscope.calibration.warning import StepWarning
from fpmscope.rig import COLOURS, Colour, Rig
from fpmscope.rig.calibration import Calibration, ColourCalibration


@dataclass(frozen=True)
class StepResult:
    rig: Rig  # with the measured parameters
    summary: str
    metrics: dict[str, str] = field(default_factory=dict)
    charts: Sequence[Chart] = ()
    warnings: Sequence[StepWarning] = ()

    @property
    def is_ok(self) -> bool:
        return not self.warnings


@dataclass(frozen=True)
class FocusResult(StepResult):
    defocus_um: float = 0.0  # positive: the slide is too far from the objective
    tolerance_um: float = 0.0


def get_colours(rig: Rig) -> tuple[Colour, ...]:
    return tuple(colour for colour in COLOURS if colour in rig.board.wavelength_um)


def get_main_colour(colours: tuple[Colour, ...]) -> Colour:
    """The colour in which the board's pose and the focus are measured."""
    return "green" if "green" in colours else colours[0]


def get_calibration(rig: Rig) -> Calibration:
    return rig.calibration or Calibration()


def update_calibration(rig: Rig, **changes: Any) -> Rig:
    return rig.changed(calibration=get_calibration(rig).changed(**changes))


def get_curvature_per_mm(rig: Rig) -> float:
    return 1 / rig.board.height_mm + get_calibration(rig).extra_curvature_per_mm


def get_colour_calibration(rig: Rig, colour: Colour) -> ColourCalibration:
    return get_calibration(rig).colours.get(colour, ColourCalibration())


def update_colour_calibration(rig: Rig, colour: Colour, **changes: Any) -> Rig:
    updated = get_colour_calibration(rig, colour).changed(**changes)
    return update_calibration(rig, colours=get_calibration(rig).colours | {colour: updated})
