"""The steps of a calibration, in order."""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any, Literal

from fpmscope.calibration.job import JobControl
from fpmscope.calibration.step_result import StepResult
from fpmscope.rig import Rig

Slide = Literal["target", "sample", "clear"]

SLIDE_INSTRUCTIONS: dict[Slide | None, str] = {
    None: "Leave the stage empty, or as it is.",
    "target": "Put a stage micrometer or a USAF 1951 target on the stage, centre it, and focus.",
    "sample": "Put a thin, stained sample on the stage, with detail all over the field.",
    "clear": "Move to a clear part of the slide, or put a blank slide on the stage.",
}


@dataclass(frozen=True)
class CalibrationStep:
    name: str  # also that of its module in `steps`
    title: str
    description: str
    slide: Slide | None  # None: anything that transmits light
    invalidates: tuple[str, ...] = ()  # the steps whose results depend on this one's

    @property
    def instruction(self) -> str:
        return SLIDE_INSTRUCTIONS[self.slide]

    def load_module(self) -> ModuleType:
        """Deferred, so that listing the steps imports none of their dependencies."""
        return import_module(f"fpmscope.calibration.steps.{self.name}")


_FIT_STEPS = ("geometry", "leds", "aberration")
STEPS = {
    step.name: step
    for step in (
        CalibrationStep(
            "devices", "Devices and optics", "Checks that the camera detects the LEDs.", None
        ),
        CalibrationStep(
            "pixel_size",
            "Pixel size",
            "Measures the magnification.",
            "target",
            (*_FIT_STEPS, "stage"),
        ),
        CalibrationStep(
            "camera", "Camera", "Measures the sensor's response, room light and flicker.", None
        ),
        CalibrationStep(
            "wiring",
            "Wiring",
            "Finds the LED order, the colour order, the board's orientation and dead LEDs.",
            "sample",
            (*_FIT_STEPS, "focus", "flat_field", "stage"),
        ),
        CalibrationStep("focus", "Focus", "Measures the defocus by parallax.", "sample"),
        CalibrationStep(
            "geometry",
            "Geometry",
            "Fits the board's position, the colour offsets and the NA.",
            "sample",
        ),
        CalibrationStep(
            "flat_field", "Flat field", "Measures vignetting and white balance.", "clear"
        ),
        CalibrationStep(
            "leds",
            "LED brightness",
            "Fits each LED's brightness and each ring's exposure.",
            "sample",
        ),
        CalibrationStep(
            "aberration",
            "Aberration",
            "Fits the Zernike terms over the field, per colour.",
            "sample",
        ),
        CalibrationStep(
            "stage",
            "Stage",
            "Moves a motorised stage by up to one field, and measures its axes.",
            "sample",
        ),
        CalibrationStep(
            "verify", "Verify and save", "Compares reconstructions before and after.", "sample"
        ),
    )
}
CAPTURE_STEPS = tuple(STEPS[name] for name in (*_FIT_STEPS, "verify"))
"""The steps that a stored capture has the frames for."""

CHECK_STEP = CalibrationStep("check", "Quick check", "Tests if the calibration is valid.", "sample")


def analyse_step(step: CalibrationStep, frames: Any, rig: Rig, job: JobControl) -> StepResult:
    """`step`, `frames`, `rig` and the result can be pickled, for a worker process."""
    result: StepResult = step.load_module().analyse_frames(frames, rig, job)
    return result
