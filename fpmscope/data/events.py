"""The events that long work emits, and the emitter that delivers them to listeners."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal, Self

if TYPE_CHECKING:  # `fpmscope --help` imports this module
    from numpy.typing import NDArray

    from fpmscope.rig import Colour, Led


class StageCode(Enum):
    """A stage of long work. The value is its display text, with the event's values as fields."""

    PAUSED = "Paused"
    WAITING_FOR_TIME_POINT = "Waiting for time point {number} of {count}"
    CAPTURING = "Capturing in {colour}"
    VISITING_FIELD = "Moving to field {number} of {count}"
    MEASURING_STAGE = "Moving the stage"
    FINDING_EXPOSURE = "Finding the exposure"
    DETECTING_LIGHT = "Looking for the light"
    IMAGING_TARGET = "Imaging the target"
    ACQUIRING_DARK_FRAMES = "Acquiring dark frames"
    STEPPING_EXPOSURES = "Stepping through exposures"
    SCANNING_LEDS = "Lighting every LED"
    SCANNING_FAINT_LEDS = "Lighting the faint LEDs for longer"
    COMPARING_COLOURS = "Comparing the colours"
    COMPARING_FIELD_SIDES = "Comparing the sides of the field"
    IMAGING_CLEAR_FIELD = "Imaging the clear field in {colour}"
    FITTING_PUPIL = "Fitting the {colour} pupil"
    MEASURING_SENSOR = "Measuring the sensor"
    FITTING_BOARD = "Fitting the board"
    FITTING_FLAT_FIELD = "Fitting the flat field"
    FITTING_LEDS = "Fitting the {colour} LEDs"
    MEASURING_TARGET = "Measuring the target"
    TESTING_ORIENTATION = "Testing each orientation"
    VERIFYING = "Comparing before and after"
    WRITING = "Writing {name}"
    DONE = "Done"
    READING_FILES = "Reading the files"
    CHECKING_FRAMES = "Checking the frames against the rig"
    COPYING_FRAMES = "Copying frames"
    RECONSTRUCTING = "Reconstructing"
    STITCHING = "Stitching"
    CALIBRATING = "Calibrating"
    MEASURING_CELLS = "Measuring cells"
    TRAINING = "Training"
    MAKING_PAIRS = "Making pairs"
    WAITING_FOR_WORKER = "Waiting for the cluster's first worker"
    OPENING_CAMERA = "Opening the camera"
    OPENING_STAGE = "Opening the stage"
    OPENING_LED_BOARD = "Opening the LED board"
    DRAWING_OVERVIEW = "Drawing the overview"
    CHECKING_COMPUTER = "Checking the computer"
    CHECKING_CAMERA = "Checking the camera"
    CHECKING_LED_BOARD = "Checking the LED board"
    CHECKING_LIGHT = "Checking the light"


@dataclass(frozen=True)
class ProgressUpdated:
    stage: StageCode
    fraction: float  # of the whole job
    values: Mapping[str, object] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """For display only."""
        prefix = "{job_number} of {job_count}: " * ("job_number" in self.values)
        return (prefix + self.stage.value).format_map(self.values)


@dataclass(frozen=True)
class DeviceOpened:
    device: Literal["camera", "stage", "board"]


@dataclass(frozen=True)
class FrameStored:
    pixels: "NDArray[Any]"
    leds: "tuple[Led, ...]"  # the frame's pattern
    colour: "Colour"
    time: int
    exposure_ms: float
    position: int = 0

    @property
    def led(self) -> "Led | None":
        """None for a pattern of several LEDs."""
        return self.leds[0] if len(self.leds) == 1 else None


ProgressCallback = Callable[[str, float], object]
"""Called with the stage's display text and the finished fraction of the job, from any thread."""


@dataclass(frozen=True)
class EventEmitter:
    """Calls the listeners of each event's type, on the emitting thread."""

    listeners: tuple[tuple[type, Callable[[Any], object]], ...] = ()
    start: float = 0.0  # the part of the whole job that fractions from 0 to 1 refer to
    stop: float = 1.0
    values: Mapping[str, object] = field(default_factory=dict)  # added to every ProgressUpdated

    def add_listener[E](self, event_type: type[E], listener: Callable[[E], object] | None) -> Self:
        if listener is None:
            return self
        return replace(self, listeners=(*self.listeners, (event_type, listener)))

    def has_listener(self, event_type: type) -> bool:
        return any(subscribed is event_type for subscribed, _ in self.listeners)

    def emit(self, event: object) -> None:
        if isinstance(event, ProgressUpdated):
            fraction, values = self._scale_fraction(event.fraction), {**self.values, **event.values}
            event = ProgressUpdated(event.stage, fraction, values)
        for event_type, listener in self.listeners:
            if isinstance(event, event_type):
                listener(event)

    def report_progress(self, stage: StageCode, fraction: float, **values: object) -> None:
        self.emit(ProgressUpdated(stage, fraction, values))

    def bind_values(self, **values: object) -> Self:
        return replace(self, values={**self.values, **values})

    def limit_range(self, start: float, stop: float) -> Self:
        """The emitter for a step that makes up `start` to `stop` of this one's work."""
        return replace(self, start=self._scale_fraction(start), stop=self._scale_fraction(stop))

    def _scale_fraction(self, fraction: float) -> float:
        return self.start + (self.stop - self.start) * fraction


NO_LISTENERS = EventEmitter()
Progress = ProgressCallback | EventEmitter | None
"""The `progress` argument of public functions."""


def create_emitter(progress: Progress) -> EventEmitter:
    if progress is None or isinstance(progress, EventEmitter):
        return progress or NO_LISTENERS
    return NO_LISTENERS.add_listener(
        ProgressUpdated, lambda event: progress(event.text, event.fraction)
    )
