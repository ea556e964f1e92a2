"""Typed diagnostics: findings that make a step's result doubtful without failing it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum


class WarningCode(Enum):
    """The value is the display text, with the warning's values as fields."""

    MARGINAL_DESIGN = "{caution}"
    STEP_FAILED = "{error}"
    MAGNIFICATION_MISMATCH = (
        "The magnification is {change:+.0%} off nominal. Check the division and camera.pixel_um."
    )
    ROOM_LIGHT = (
        "With all LEDs off, {dark_ms:g} ms fill {room_light:.0%} of the camera's range. "
        "Cover the microscope, or darken the room."
    )
    FLICKER = (
        "The intensity varies by {flicker:.1%} from frame to frame. Run the LEDs at full "
        "brightness, check their supply, or add a neutral-density filter and expose for longer."
    )
    NONLINEAR = "The sensor's nonlinearity is {nonlinearity:.1%}. Set the camera's gamma to 1."
    BLACK_CLIPPED = "The dark frames are clipped at zero. Raise the camera's black level."
    ROTATED_180 = (
        "The illumination shows the board rotated by 180°, and the rig was corrected. A strongly "
        "non-telecentric objective inverts this test, so check the sign of the focus reading."
    )
    ROTATION_AMBIGUOUS = (
        "A 180° rotation of the board, which inverts the phase, cannot be excluded. Run the wiring "
        "and geometry steps on the microscope with a sample that fills the field, or check that "
        "the focus reading rises as the slide moves away from the objective."
    )
    OUT_OF_FOCUS = "Move the slide {distance_um:.0f} µm {direction} the objective."
    HIGH_RESIDUAL = "The residual is {residual:.0%}. Calibrate on a thinner sample, well focused."
    POSE_UNCERTAIN = (
        "The position is uncertain. Fit the geometry to fine detail all over the field."
    )
    DUST = "The flat field is uneven. Clean the slide, the objective and the sensor's window."
    BRIGHTNESS_SPREAD = (
        "The LEDs' brightness varies by {spread:.0%}. If the board looks uniform, repeat this "
        "step on a thinner sample with more fine detail."
    )
    STRONG_ABERRATION = (
        "The on-axis aberration is {rms_rad:.1f} rad. It is corrected, but check that the "
        "objective is clean, fully seated, and designed for this tube length and cover glass."
    )
    FIELD_NOT_COVERED = (
        "The sample does not reach the field's corners, so one aberration is stored for the whole "
        "field. Repeat this step with a larger sample."
    )
    STAGE_SCALE = (
        "The stage does not move by the commanded distance. Scans correct for it, but check the "
        "controller's steps per millimetre and the pixel size."
    )
    STAGE_SKEW = "The stage's axes are not perpendicular. Check it for play and missed steps."
    ORIENTATION_CHANGED = "The board or the camera has been rotated or mirrored."
    BOARD_SHIFTED = "The board has shifted."
    BOARD_ROTATED = "The board has rotated."
    HEIGHT_CHANGED = "The board's height has changed."
    APERTURE_CHANGED = "The NA or the magnification has changed."


@dataclass(frozen=True)
class StepWarning:
    code: WarningCode
    values: Mapping[str, object] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.code.value.format_map(self.values)


def select_warnings(conditions: Mapping[WarningCode, bool], **values: object) -> list[StepWarning]:
    """A warning with `values` for each code whose condition holds."""
    return [StepWarning(code, values) for code, applies in conditions.items() if applies]
