"""The user at a terminal, during a calibration."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

import typer

from fpmscope.calibration.step_result import FocusResult, StepResult
from fpmscope.calibration.step_table import CalibrationStep
from fpmscope.cancellation import CancelToken
from fpmscope.cli.console import (
    VERDICT_STYLES,
    monitor_job,
    print_error,
    print_message,
    print_summary,
)
from fpmscope.data.events import ProgressCallback
from fpmscope.errors import Cancelled, FpmError
from fpmscope.workflows.calibrate import Operator

FOCUS_TIMEOUT_S = 90
STABLE_READING_COUNT = 3


@dataclass
class TerminalOperator(Operator):
    interactive: bool = True
    _current_slide: str | None = None
    _in_focus_count: int = 0
    _focus_start_time: float | None = None

    def ready_for(self, step: CalibrationStep) -> bool:
        if not self.interactive:
            return super().ready_for(step)
        if step.slide in (None, self._current_slide):
            return True
        print_message(f"\n{step.title}: {step.instruction}", "bold")
        if self._prompt_user("Press Enter when ready, or s to skip the step") == "s":
            return False
        self._current_slide = step.slide
        return True

    def watching(
        self, step: CalibrationStep
    ) -> AbstractContextManager[tuple[ProgressCallback, CancelToken]]:
        return monitor_job()

    def refocus(self, reading: FocusResult) -> bool:
        """Continues until `STABLE_READING_COUNT` readings are in focus, or the timeout."""
        if not self.interactive:
            return False
        text = reading.warnings[0] if reading.warnings else reading.summary
        print_message(f"{reading.defocus_um:+7.1f} µm  {text}")
        self._in_focus_count = self._in_focus_count + 1 if reading.is_ok else 0
        self._focus_start_time = self._focus_start_time or time.monotonic()
        within_timeout = time.monotonic() - self._focus_start_time < FOCUS_TIMEOUT_S
        return self._in_focus_count < STABLE_READING_COUNT and within_timeout

    def note(self, step: CalibrationStep, outcome: StepResult) -> None:
        style = VERDICT_STYLES["good" if outcome.is_ok else "doubtful"]
        print_message(f"\n{step.title}: {outcome.summary}", style)
        if outcome.metrics:
            print_summary({f"  {name}": value for name, value in outcome.metrics.items()})
        for warning in outcome.warnings:
            print_message(f"  - {warning}", style)

    def after_failure(self, step: CalibrationStep, error: FpmError) -> Literal["again", "skip"]:
        if not self.interactive:
            error.args = (f"{step.title}: {error}\nNo calibration was saved.",)
            raise error  # the same object, so it keeps its code and values
        print_error(f"{step.title}: {error}")
        answer = self._prompt_user("Press Enter to try again, or s to skip")
        return "skip" if answer == "s" else "again"

    def _prompt_user(self, question: str) -> str:
        try:
            answer: str = typer.prompt(question, default="", show_default=False)
        except typer.Abort as error:
            message = "Cancelled. No calibration was saved. To run without prompts, add --yes."
            raise Cancelled(message) from error
        return answer.strip().lower()[:1]
