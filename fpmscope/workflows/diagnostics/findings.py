"""The results of the diagnostic checks, each with a code and its values."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from enum import Enum
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from fpmscope.errors import Cancelled, ErrorCode, FpmError

CheckStatus = Literal["ok", "warning", "failed", "skipped"]


class FindingCode(Enum):
    """The value is the display text, with the finding's values as fields."""

    COMPUTER = "{system}, {cpu_count} cores, PyTorch {torch_version}, {gpu}."
    TORCH_MISSING = (
        "{system}. PyTorch does not load ({reason}). Reinstall it; on Windows it needs "
        "Microsoft's Visual C++ Redistributable."
    )
    RIG_DESIGN = (
        "{leds} LEDs overlap by {overlap:.0%}, for a resolution of {resolution_um:.2f} µm in "
        "{colour}."
    )
    RIG_LIMITATION = "{description}"
    PRODUCERS = "{paths}"
    OTHER_CAMERA = "{camera} is not the rig's."
    SERIAL_NUMBER_REQUIRED = "Set `serial_number` under [camera] to one of {serials}."
    FRAME_RECEIVED = "{camera} delivered {width} x {height} pixels in {pixel_format}."
    SENSOR_MISMATCH = (
        "The sensor's size differs from the rig's. Under [camera], set width_px = {width} and "
        "height_px = {height}, and check pixel_um."
    )
    LOW_BIT_DEPTH = "With 8 bits, faint detail is lost. If it offers more, set `pixel_format`."
    NO_EXPOSURE_CONTROL = "It has no exposure setting, which dark field needs. Use another camera."
    NO_SOFTWARE_TRIGGER = "It has no software trigger, so every frame restarts it, which is slow."
    BOARD_ACKNOWLEDGED = "Using {board}, which acknowledged {colour} at {led}."
    BOARD_UNCONFIRMED = "Using {board}. Commands are unconfirmed. If it replies, set `reply`."
    STAGE_POSITION = "Using {stage}, at x = {x_um:.0f}, y = {y_um:.0f}, z = {z_um:.0f} µm."
    STAGE_UNCALIBRATED = "Its axes are unknown. Run the calibration's stage step before a scan."
    LIGHT_DETECTED = (
        "The axial {colour} LED gives {signal:.0%} of full scale in {exposure_ms:.3g} ms, by "
        "{trigger} trigger, and the signal is proportional to the exposure."
    )
    LATENCY_CORRECTED = (
        "The camera has a trigger latency of {latency_frames} frame(s). Captures and calibration "
        "discard that many stale frames for each frame."
    )
    LIGHT_UNTESTED = "This needs the LED board and one camera with an exposure setting."


@dataclass(frozen=True)
class DiagnosticCheck:
    part: str
    status: CheckStatus
    code: FindingCode | ErrorCode
    values: dict[str, Any]
    message: str  # for display only


@dataclass
class Diagnosis:
    checks: list[DiagnosticCheck] = field(default_factory=list)
    cameras: list[dict[str, Any]] = field(default_factory=list)  # `frame` is None if none arrived

    @property
    def ok(self) -> bool:
        return all(check.status != "failed" for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        checks = [asdict(check) | {"code": check.code.name.lower()} for check in self.checks]
        report: dict[str, Any] = to_jsonable_python(
            {"ok": self.ok, "checks": checks, "cameras": self.cameras}, fallback=str
        )
        return report

    def add(self, part: str, status: CheckStatus, code: FindingCode, **values: Any) -> None:
        self.checks.append(DiagnosticCheck(part, status, code, values, code.value.format(**values)))

    @contextmanager
    def record_errors(self, part: str, status: CheckStatus = "failed") -> Iterator[None]:
        """Record a failure, and continue with the next part."""
        try:
            yield
        except Cancelled:
            raise
        except FpmError as error:
            self.checks.append(DiagnosticCheck(part, status, error.code, error.values, str(error)))
