"""The header and the frame logs of a capture. docs/formats.md is the specification."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from uuid import uuid4

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    TypeAdapter,
    field_serializer,
    model_validator,
)

from fpmscope.data import limits
from fpmscope.rig import COLOURS, Colour, Rig
from fpmscope.rig.file import parse_rig, serialise_rig
from fpmscope.store import metadata
from fpmscope.store.array_format import check_array

if TYPE_CHECKING:
    from fpmscope.data.patterns import Patterns

FRAMES_ARRAY, DARKS_ARRAY, LOG_DIRECTORY = "0", "darks", "log"
ARCHIVE_DIRECTORY = "interrupted"
MAX_DARKS = 1024  # per time point and position
Pattern = dict[NonNegativeInt, PositiveFloat]  # the weight of each lit LED, by its index


class _FrozenRecord(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class PlannedStack(_FrozenRecord):
    """The LEDs and frames of one channel."""

    colour: Colour
    led_xyz_mm: list[tuple[float, float, Annotated[float, Field(gt=0)]]]
    leds: list[tuple[int, int]] | None = None  # (row, column), if the board is a grid
    patterns: list[Pattern] | None = None  # one per frame; None is the identity

    @property
    def frame_count(self) -> int:
        return len(self.led_xyz_mm if self.patterns is None else self.patterns)

    def build_patterns(self) -> "Patterns":
        from fpmscope.data.patterns import Patterns  # imports NumPy, which `info` does not need

        if self.patterns is None:
            return Patterns.create_identity(self.frame_count)
        return Patterns.from_rows(self.patterns, len(self.led_xyz_mm))

    def get_led(self, index: int) -> tuple[int, int] | None:
        """(row, column) of the LED that illuminates frame `index`, if there is exactly one."""
        led, *others = [index] if self.patterns is None else self.patterns[index]
        return self.leds[led] if self.leds and not others else None


class StagePosition(_FrozenRecord):
    """The planned position of a field on the sample, along the image's axes."""

    x_um: float
    y_um: float
    z_um: float | None = None
    name: str = ""  # such as a well


class CaptureHeader(_FrozenRecord):
    """Everything that is known before the first frame. It is never modified."""

    rig: Rig  # with the plan, the calibration, and the levels of the stored counts
    shape: tuple[int, int]
    dtype: Literal["uint8", "uint16", "float32"] = "uint16"
    stacks: list[PlannedStack] = Field(min_length=1)
    time_points: int = Field(1, ge=1, le=limits.MAX_TIME_POINTS)
    positions: list[StagePosition] = Field([], max_length=limits.MAX_POSITIONS)  # empty: no stage
    corner_px: tuple[int, int] | None = None  # (y, x) of the frames on the sensor; None: centred
    simulated: bool = False
    name: str = ""
    notes: str = ""
    source: dict[str, Any] = {}  # the devices, or the imported files
    created: datetime = Field(default_factory=lambda: datetime.now().astimezone())
    id: str = Field(default_factory=lambda: uuid4().hex)

    @field_serializer("rig")
    def _serialise_rig(self, rig: Rig) -> dict[str, Any]:
        return serialise_rig(rig)

    @model_validator(mode="after")
    def _validate_stacks(self) -> Self:
        colours = [stack.colour for stack in self.stacks]
        if colours != [colour for colour in COLOURS if colour in colours]:
            raise ValueError("colours must be in the order red, green, blue, each at most once")
        for stack in self.stacks:
            limits.check_stack_shape((stack.frame_count, *self.shape), "the capture")
            if not all(row and max(row) < len(stack.led_xyz_mm) for row in stack.patterns or ()):
                raise ValueError("each pattern must have at least one LED, all in led_xyz_mm")
            if stack.colour not in self.rig.board.wavelength_um:
                raise ValueError(f"the rig has no wavelength for {stack.colour}")
            if stack.leds is not None and len(stack.leds) != len(stack.led_xyz_mm):
                raise ValueError("leds and led_xyz_mm differ in length")
        return self

    @property
    def position_count(self) -> int:
        return len(self.positions) or 1

    @property
    def frames_per_time_point(self) -> int:
        """At one position."""
        return sum(stack.frame_count for stack in self.stacks)

    @property
    def frames_planned(self) -> int:
        return self.time_points * self.position_count * self.frames_per_time_point

    def get_stage_xy_um(self, position: int) -> tuple[float, float] | None:
        planned = self.positions[position] if self.positions else None
        return (planned.x_um, planned.y_um) if planned else None

    def get_directory(self, store: Path, position: int) -> Path:
        return metadata.get_image_directory(store, position, self.position_count)

    def get_array_specs(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and dtype of each array of a position, by name."""
        times, frame_count = self.time_points, max(stack.frame_count for stack in self.stacks)
        return {
            FRAMES_ARRAY: ((times, len(self.stacks), frame_count, *self.shape), self.dtype),
            DARKS_ARRAY: ((times, 1, MAX_DARKS, *self.shape), "float32"),
        }


class LogEntry(_FrozenRecord):
    """A log line for a frame whose file is complete."""

    colour: int | None = Field(ge=0)  # the channel; None for a dark frame
    index: int = Field(ge=0)
    led: tuple[int, int] | None = None
    exposure_ms: float = Field(gt=0)  # as reported by the camera
    unix_time_s: float
    bytes: int  # the file's size, to detect a truncated copy


class FieldVisit(_FrozenRecord):
    """A log line for what a scan measured at one time point and position. The last one counts."""

    model_config = ConfigDict(extra="forbid")  # so that an invalid LogEntry is not read as this

    skipped: bool = False  # the field is empty, and needs no frames
    focus_um: float | None = None
    stage_xy_um: tuple[float, float] | None = None


_LOG_LINE = TypeAdapter[LogEntry | FieldVisit](LogEntry | FieldVisit)


@dataclass
class FrameLog:
    """What is stored of one time point and position."""

    frames: dict[tuple[int, int], LogEntry] = field(default_factory=dict)  # by (channel, index)
    darks: list[LogEntry] = field(default_factory=list)
    visit: FieldVisit = field(default_factory=FieldVisit)
    size_bytes: int = 0  # without a last line that a crash truncated

    def add(self, entry: LogEntry | FieldVisit) -> None:
        if isinstance(entry, FieldVisit):
            self.visit = entry
        elif entry.colour is None:
            self.darks.append(entry)
        else:
            self.frames[entry.colour, entry.index] = entry


def get_frame_key(time: int, channel: int | None, index: int) -> str:
    """The path of a frame's file, relative to its position's directory."""
    return f"{DARKS_ARRAY if channel is None else FRAMES_ARRAY}/c/{time}/{channel or 0}/{index}/0/0"


def get_log_path(directory: Path, time: int) -> Path:
    return directory / LOG_DIRECTORY / f"{time}.jsonl"


def read_capture_header(store: Path) -> CaptureHeader:
    fields = metadata.read_header(store, "capture")
    with metadata.translate_read_errors(store, "its header"):
        fields["rig"] = parse_rig(fields["rig"], f"The rig stored in {store}")
        header = CaptureHeader.model_validate(fields)
    check_arrays(header.get_directory(store, 0), header)
    return header


def check_arrays(directory: Path, header: CaptureHeader) -> None:
    for name, (shape, dtype) in header.get_array_specs().items():
        check_array(directory / name, shape, dtype)


def list_started_time_points(store: Path, header: CaptureHeader, position: int = 0) -> list[int]:
    logs = (header.get_directory(store, position) / LOG_DIRECTORY).glob("*.jsonl")
    times = {int(path.stem) for path in logs if path.stem.isdecimal()}
    return sorted(time for time in times if time < header.time_points)


def read_log(store: Path, header: CaptureHeader, time: int, position: int = 0) -> FrameLog:
    """Read a log and verify its frames' file sizes. Safe while a writer is running."""
    metadata.check_index(store, "time", time, header.time_points)
    metadata.check_index(store, "position", position, header.position_count)
    directory = header.get_directory(store, position)
    log, path = FrameLog(), get_log_path(directory, time)
    if (time or position) and not path.exists():
        return log
    with metadata.translate_read_errors(directory, f"{LOG_DIRECTORY}/{path.name}"):
        text = metadata.read_bytes(path)
        log.size_bytes = text.rfind(b"\n") + 1
        for entry in map(_LOG_LINE.validate_json, text[: log.size_bytes].splitlines()):
            if isinstance(entry, LogEntry):
                channel, index = entry.colour, entry.index
                if channel is None and index != len(log.darks):
                    raise IndexError("a dark frame is out of order")
                if channel is not None and index >= header.stacks[channel].frame_count:
                    raise IndexError("a frame is not in the header")
                file = directory / (key := get_frame_key(time, channel, index))
                if not file.is_file() or file.stat().st_size != entry.bytes:
                    reason = f"the frame in {key} is missing or truncated"
                    raise metadata.make_corruption_error(directory, reason)
            log.add(entry)
    return log
