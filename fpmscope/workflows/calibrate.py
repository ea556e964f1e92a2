"""A whole calibration without a window: on open devices, or from a stored capture."""

import math
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from fpmscope.acquisition.microscope import Microscope
from fpmscope.calibration.procedure import CalibrationProcedure
from fpmscope.calibration.profile import SavedProfile, check_destination
from fpmscope.calibration.relabel import get_capture_rig
from fpmscope.calibration.step_result import FocusResult, StepResult
from fpmscope.calibration.step_table import CAPTURE_STEPS, CHECK_STEP, STEPS, CalibrationStep
from fpmscope.calibration.warning import StepWarning, WarningCode
from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import Capture
from fpmscope.data.events import Progress
from fpmscope.devices.mock.microscope import MockMicroscope, SampleName
from fpmscope.errors import CalibrationError, Cancelled, ErrorCode, FpmError
from fpmscope.rig import Rig
from fpmscope.rig.validation import validate_arguments
from fpmscope.store.capture_format import read_capture_header

MAX_FOCUS_ADJUSTMENTS = 4
OPTIONAL_STEPS = ("leds", "aberration")
"""A stored capture's slide cannot be changed, and its pose is worth saving without these."""


@dataclass
class Operator:
    """The user's side of a calibration. This default is unattended, with a sample on the stage."""

    progress: Progress = None
    cancel: CancelToken | None = None

    def ready_for(self, step: CalibrationStep) -> bool:
        """Load the step's slide. Return False to skip the step."""
        return step.slide in (None, "sample")

    def watching(
        self, step: CalibrationStep
    ) -> AbstractContextManager[tuple[Progress, CancelToken | None]]:
        return nullcontext((self.progress, self.cancel))

    def refocus(self, reading: FocusResult) -> bool:
        """Whether to take another reading."""
        return False

    def note(self, step: CalibrationStep, outcome: StepResult) -> None:
        """Called with the result of each step."""

    def after_failure(self, step: CalibrationStep, error: FpmError) -> Literal["again", "skip"]:
        raise error


@dataclass
class SimulatedOperator:
    """Change the simulated microscope's slide and focus, as a user would."""

    mock: MockMicroscope
    sample: SampleName = "tissue"
    target: SampleName = "micrometer"
    adjustment_count: int = 0

    def load_slide(self, step: CalibrationStep) -> None:
        if step.slide:
            slides: dict[str, SampleName] = {"target": self.target, "sample": self.sample}
            self.mock.sample = slides.get(step.slide, "blank")

    def refocus(self, reading: FocusResult) -> bool:
        is_focused = abs(reading.defocus_um) < reading.tolerance_um / 4
        if is_focused or self.adjustment_count >= MAX_FOCUS_ADJUSTMENTS:
            return False
        self.mock.focus_um -= reading.defocus_um
        self.adjustment_count += 1
        return True


@validate_arguments
def calibrate(
    source: Microscope | Capture,
    output: str | Path,
    *,
    rig: Rig | None = None,
    skip: Collection[str] = (),
    division_um: float = 10.0,
    operator: Operator | None = None,
) -> SavedProfile:
    """Run the steps, verify the measured rig, and save it as the rig file `output`.

    `rig` replaces the source's own as the starting point. `skip` holds names from `STEPS`.
    Nothing is written unless the calibration passes the verify step.
    """
    operator, output = operator or Operator(), Path(output)
    if unknown := set(skip) - (STEPS.keys() - {"verify"}):
        message = f"There is no step {min(unknown)!r} to skip. Steps: {', '.join([*STEPS][:-1])}."
        raise CalibrationError(message, ErrorCode.INVALID_PARAMETER, parameter="skip")
    if not 0 < division_um < math.inf:
        message = f"division_um must be finite and positive, not {division_um}."
        raise CalibrationError(message, ErrorCode.INVALID_PARAMETER, parameter="division_um")
    check_destination(output)
    procedure, simulated_operator = CalibrationProcedure(_choose_initial_rig(source, rig)), None
    if isinstance(source, Microscope) and source.mock:
        simulated_operator = SimulatedOperator(source.mock, source.mock.sample)

    def try_step(step: CalibrationStep) -> bool:
        """Returns False if the step must be repeated."""
        options: dict[str, Any] = {"division_um": division_um} if step.name == "pixel_size" else {}
        try:
            with operator.watching(step) as (progress, cancel):
                result = procedure.run(step, source, progress=progress, cancel=cancel, **options)
        except Cancelled as error:
            message = "Cancelled. No calibration was saved."
            raise Cancelled(message, error.code, **error.values) from error
        except FpmError as error:
            if not (isinstance(source, Capture) and step.name in OPTIONAL_STEPS):
                return operator.after_failure(step, error) == "skip"
            warning = StepWarning(WarningCode.STEP_FAILED, {"error": error})
            result = StepResult(procedure.rig, "Not measured.", warnings=[warning])
        if isinstance(result, FocusResult) and (simulated_operator or operator).refocus(result):
            return False
        operator.note(step, result)
        return True

    for step in CAPTURE_STEPS if isinstance(source, Capture) else STEPS.values():
        if step.name in skip:
            continue
        if simulated_operator:
            simulated_operator.load_slide(step)
        elif isinstance(source, Microscope) and not operator.ready_for(step):
            continue
        while not try_step(step):
            pass
    return procedure.save(output)


def check_calibration(
    source: Microscope | Capture,
    *,
    rig: Rig | None = None,
    progress: Progress = None,
    cancel: CancelToken | None = None,
) -> StepResult:
    """The result `is_ok` if the rig still describes the microscope. Needs a sample."""
    procedure = CalibrationProcedure(_choose_initial_rig(source, rig))
    return procedure.run(CHECK_STEP, source, progress=progress, cancel=cancel)


def _choose_initial_rig(source: Microscope | Capture, rig: Rig | None) -> Rig:
    if isinstance(source, Microscope):
        return rig or source.rig
    capture_rig = _derive_rig_profile(source)
    if rig is None:
        return capture_rig
    if source.stacks[0].leds is None:
        return get_capture_rig(replace(source, rig=rig))
    rig = rig.changed(board=rig.board.replace_positions(capture_rig.board.positions_mm))
    if rig.board.layout.shape != capture_rig.board.layout.shape:
        raise CalibrationError(
            f"The capture was taken with {capture_rig.board.format_size()}, and the rig has "
            f"{rig.board.format_size()}. Omit `rig`: a capture embeds its own.",
            ErrorCode.CONFLICTING_PARAMETERS,
            parameter="rig",
        )
    return rig


def _derive_rig_profile(capture: Capture) -> Rig:
    """The capture's rig, without the settings that apply to that capture alone."""
    rig = get_capture_rig(capture)
    camera = rig.camera
    if capture.path and read_capture_header(capture.path).source.get("amplitude"):
        black, white = (level and level**0.5 for level in (camera.black_level, camera.white_level))
        camera = camera.changed(black_level=black, white_level=white)  # as the files have them
    return rig.changed(camera=camera, plan=rig.plan.changed(roi=None, time_points=1, scan=None))
