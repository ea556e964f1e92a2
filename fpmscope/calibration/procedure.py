"""One calibration, from the nominal rig to the measured rig."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fpmscope.acquisition.microscope import Microscope
from fpmscope.calibration.context import CalibrationContext, Pixels
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.profile import SavedProfile, save_profile
from fpmscope.calibration.relabel import format_orientation, rotate_board_180
from fpmscope.calibration.step_result import StepResult, get_curvature_per_mm, update_calibration
from fpmscope.calibration.step_table import CHECK_STEP, STEPS, CalibrationStep, analyse_step
from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import Capture
from fpmscope.data.events import Progress, create_emitter
from fpmscope.rig import Rig

StepAnalyser = Callable[[CalibrationStep, Any, Rig, JobControl], StepResult]
ACQUISITION_FRACTION = 0.5


@dataclass
class CalibrationProcedure:
    """Steps may be reordered, repeated or skipped. A failed step changes no parameter."""

    nominal_rig: Rig
    analyser: StepAnalyser = analyse_step
    results: dict[str, StepResult] = field(default_factory=dict, init=False)  # by step
    _oriented_by_curvature: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self.rig = self.nominal_rig
        self.simulated = bool(self.rig.calibration and self.rig.calibration.simulated)

    @property
    def verified(self) -> bool:
        """Whether the rig, in its current state, has passed the verify step."""
        return "verify" in self.results

    def run(
        self,
        step: CalibrationStep,
        source: Microscope | Capture,
        *,
        progress: Progress = None,
        cancel: CancelToken | None = None,
        on_pixels: Callable[[Pixels], None] = lambda pixels: None,
        **options: Any,
    ) -> StepResult:
        """On open devices, or on a stored capture if the step is one of `CAPTURE_STEPS`."""
        job = JobControl(create_emitter(progress), cancel or CancelToken())
        if step.name == "verify":
            self.results.pop("verify", None)
        with TemporaryDirectory(prefix="fpmscope-", ignore_cleanup_errors=True) as directory:
            frames: Any
            if isinstance(source, Capture):
                frames, simulated = [source], source.simulated
            else:
                board = self.rig.board.replace_positions(source.board.layout.positions_mm)
                self.rig = self.rig.changed(board=board)
                progress = job.progress.limit_range(0, ACQUISITION_FRACTION)
                context = CalibrationContext(
                    source, self.rig, Path(directory), progress, job.cancel, on_pixels
                )
                with context.configure_devices():
                    frames = step.load_module().acquire_frames(context, **options)
                simulated = source.camera.info.simulated
                job = job.limit_range(ACQUISITION_FRACTION, 1)
            if step.name == "verify":
                board = self.nominal_rig.board.replace_positions(self.rig.board.positions_mm)
                frames = frames, self.nominal_rig.changed(board=board)
            result = self.analyser(step, frames, self.rig, job)
        job.cancel.check()
        self.simulated |= simulated
        if step.name == "geometry" or (step.name == "wiring" and result.is_ok):
            self._oriented_by_curvature = True
        if step is not CHECK_STEP:
            self._record_result(step, result)
        return result

    def save(self, path: Path) -> SavedProfile:
        """Refuses unless the rig is `verified`."""
        return save_profile(self.rig, self.results, self.simulated, path)

    def rotate_board_180(self) -> None:
        """The manual override for a focus reading of the wrong sign."""
        board = rotate_board_180(self.rig.board)
        rig = update_calibration(self.rig.changed(board=board), colours={})
        if self._oriented_by_curvature:
            # Invert the curvature too, so that no later step reverts the rotation.
            extra_per_mm = -get_curvature_per_mm(rig) - 1 / board.height_mm
            rig = update_calibration(rig, extra_curvature_per_mm=extra_per_mm)
        metrics = {"Orientation": format_orientation(board)}
        result = StepResult(rig, "The board was rotated by 180°.", metrics)
        self._record_result(STEPS["wiring"], result)

    def _record_result(self, step: CalibrationStep, result: StepResult) -> None:
        if result.rig != self.rig:
            for name in (*step.invalidates, "verify"):
                self.results.pop(name, None)
        self.rig, self.results[step.name] = result.rig, result
