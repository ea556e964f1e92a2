"""A reconstruction's fitted parameters, metrics and verdict, which are stored with its result."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from pydantic import BaseModel

from fpmscope.region import Region
from fpmscope.rig import Colour

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

Layer = str  # amplitude, phase, physics_amplitude, physics_phase, or another such as depth
Status = Literal["good", "doubtful", "failed"]

MIN_TRUST = 0.5
"""The image is unreliable where `ColourReport.trust_map` is lower."""


class DiagnosticCode(StrEnum):
    FRAMES_MISORDERED = auto()
    BOARD_MIRRORED = auto()
    BOARD_TRANSPOSED = auto()
    BOARD_ROTATED_90 = auto()
    BOARD_ROTATED_180 = auto()
    BOARD_MOVED = auto()
    NO_DETAIL = auto()
    POOR_FIT = auto()
    NOT_CALIBRATED = auto()
    POOR_REGIONS = auto()
    THICK_SAMPLE = auto()
    PHASE_TOO_STEEP = auto()
    CONVEX_PHASE_REMOVED = auto()
    BACKGROUND_FLATTENED = auto()
    TONE_CURVE_CORRECTED = auto()
    BAYER_CORRECTED = auto()
    EXPOSURE_CORRECTED = auto()
    STRAY_LIGHT_CORRECTED = auto()
    FRAMES_MISSING = auto()
    COLOURS_MISSING = auto()
    DARK_FRAMES = auto()
    SATURATED = auto()
    NOISE_ONLY = auto()
    LED_ORDER_CORRECTED = auto()
    PHASE_SIGN_AMBIGUOUS = auto()
    SCALE_AMBIGUOUS = auto()
    NA_CORRECTED = auto()
    ANGLES_CORRECTED = auto()
    FIELDS_MISSING = auto()
    FIELDS_UNREGISTERED = auto()
    POOR_FIELDS = auto()
    DPC = auto()


_ORIENTATION_HINT = (
    " relative to the rig file. That was corrected, and the calibration wizard would store it."
)
SENTENCES: dict[str, str] = {  # by status and by diagnostic code
    "good": "The model fits the frames. They support detail down to {resolution_um:.2f} µm{scope}.",
    "doubtful": "Treat this image with care.",
    "failed": "The fit failed. Do not trust this image.",
    DiagnosticCode.FRAMES_MISORDERED: "The bright frames are not those of the LEDs near the axis, "
    "so the frame order is probably wrong. Import in another order, or check the board's wiring.",
    DiagnosticCode.BOARD_MIRRORED: "The board is mirrored" + _ORIENTATION_HINT,
    DiagnosticCode.BOARD_TRANSPOSED: "The board is transposed" + _ORIENTATION_HINT,
    DiagnosticCode.BOARD_ROTATED_90: "The board is rotated by 90°" + _ORIENTATION_HINT,
    DiagnosticCode.BOARD_ROTATED_180: "The board is rotated by 180°" + _ORIENTATION_HINT,
    DiagnosticCode.BOARD_MOVED: "The board's position differs from the rig file's. That was "
    "corrected, and the calibration wizard would store it.",
    DiagnosticCode.NO_DETAIL: "The frames show no detail above their noise. Is there a sample on "
    "the stage?",
    DiagnosticCode.POOR_FIT: "The model leaves {residual:.0%} of the inner frames' variance "
    "unexplained, and {dark_field:.0%} in dark field. Check the magnification, NA, wavelength and "
    "LED positions, that the camera does not sharpen or denoise, and that the sample is thin and "
    "did not move.",
    DiagnosticCode.NOT_CALIBRATED: "The model leaves {residual:.0%} of the inner frames' variance "
    "unexplained, and {dark_field:.0%} in dark field. This method corrects neither the rig's "
    "geometry nor the tone curve: use the method full.",
    DiagnosticCode.POOR_REGIONS: "{fraction:.0%} of the image fits poorly: see the trust map. The "
    "sample may be thick or folded there, or have moved.",
    DiagnosticCode.THICK_SAMPLE: "The sample is at least {thickness_um} µm thick, so its layers "
    "are blurred and their phase is not quantitative. Use a thinner section, or an objective of "
    "lower NA.",
    DiagnosticCode.PHASE_TOO_STEEP: "Some edges refract light beyond the outermost LED. Their dark "
    "rims are false, and the phase inside may lack multiples of 2π. Use a mounting medium nearer "
    "the sample's refractive index, or LEDs at larger angles.",
    DiagnosticCode.CONVEX_PHASE_REMOVED: "A convex phase across the whole image was taken for the "
    "illumination's. If one object fills the image, its phase is too low: capture a larger field, "
    "with empty slide around it.",
    DiagnosticCode.BACKGROUND_FLATTENED: "The empty slide's phase was uneven, and was flattened. "
    "Phase that varies over more than a third of the image was removed with it.",
    DiagnosticCode.TONE_CURVE_CORRECTED: "The intensity is the stored value to the power "
    "{exponent}. That was corrected. Linear frames are more accurate: switch off the camera's "
    "gamma, or save raw frames.",
    DiagnosticCode.BAYER_CORRECTED: "The frames are a raw Bayer mosaic. That was corrected.",
    DiagnosticCode.EXPOSURE_CORRECTED: "{count} frames were exposed {factor:g} times longer than "
    "stated. That was corrected, and importing with the exposure times is more accurate.",
    DiagnosticCode.STRAY_LIGHT_CORRECTED: "A fixed pattern of stray light or dark current was "
    "subtracted. Its noise remains: shield the microscope from room light.",
    DiagnosticCode.FRAMES_MISSING: "{count} of {total} frames are missing. Resume the capture.",
    DiagnosticCode.COLOURS_MISSING: "There are too few frames in {colours}. Resume the capture.",
    DiagnosticCode.DARK_FRAMES: "These frames are dark, and were excluded: {frame_numbers}. Check "
    "their LEDs.",
    DiagnosticCode.SATURATED: "Up to {fraction:.0%} of a frame is saturated in a tile. Reduce the "
    "exposure.",
    DiagnosticCode.NOISE_ONLY: "{fraction:.0%} of the dark-field frames hold only noise: expose "
    "them longer for finer detail.",
    DiagnosticCode.LED_ORDER_CORRECTED: "The frames fit the LEDs only in another order (alternate "
    "rows or columns reversed). That was corrected. Import in snake order, or check "
    "board.serpentine.",
    DiagnosticCode.PHASE_SIGN_AMBIGUOUS: "The frames cannot distinguish the corrected board from "
    "one that is rotated by 180°, which would negate the phase and the defocus. Check the sign on "
    "a known object, or run the calibration wizard.",
    DiagnosticCode.SCALE_AMBIGUOUS: "The aperture and the LED angles are both {factor:.2f} times "
    "their stated values. Either the magnification or the wavelength is wrong, and then so are all "
    "lengths or optical thicknesses, or the NA and the board's height both are. Measure the pixel "
    "size with a stage micrometer.",
    DiagnosticCode.NA_CORRECTED: "The frames show an NA of {na:.3f}, not the stated "
    "{nominal_na:.3f}. That was corrected.",
    DiagnosticCode.ANGLES_CORRECTED: "The illumination angles are {factor:.2f} times the stated "
    "ones. That was corrected.",
    DiagnosticCode.DPC: "This is a DPC image. Its phase is too low where it exceeds about 1 rad or "
    "varies over more than about {period_um} µm, so it does not give the dry mass of cells.",
    DiagnosticCode.FIELDS_MISSING: "{count} of {total} fields have no result, and are filled with "
    "clear slide. Resume the scan and reconstruct it again.",
    DiagnosticCode.FIELDS_UNREGISTERED: "{count} of {total} fields match no neighbour, and lie at "
    "their stage positions. Their overlaps may be empty or too narrow.",
    DiagnosticCode.POOR_FIELDS: "These fields have a doubtful or failed verdict: {positions}. See "
    "their own reports.",
}


class Diagnostic(BaseModel):
    code: DiagnosticCode
    severity: Status
    colours: list[Colour] = []
    values: dict[str, int | float | list[int]] = {}

    def format_advice(self, result_colours: Sequence[Colour]) -> str:
        colours = " and ".join(self.colours)
        fields: dict[str, object] = {"colours": colours, **self.values}
        for name, value in self.values.items():
            if isinstance(value, list):
                fields[name] = ", ".join(map(str, value[:8])) + " and more" * (len(value) > 8)
        prefix = f"In {colours}: " if set(self.colours) < set(result_colours) else ""
        return prefix + SENTENCES[self.code].format_map(fields)


class Verdict(BaseModel):
    """The sentences are stored too, because a format 1 report has no diagnostics."""

    status: Status
    summary: str
    advice: list[str] = []
    diagnostics: list[Diagnostic] = []

    @classmethod
    def from_diagnostics(
        cls, diagnostics: list[Diagnostic], colours: Sequence[Colour], resolution_um: float
    ) -> Self:
        status = max((d.severity for d in diagnostics), key=get_args(Status).index, default="good")
        scope = " in every colour" * (len(colours) > 1)
        summary = SENTENCES[status].format(resolution_um=resolution_um, scope=scope)
        advice = [diagnostic.format_advice(colours) for diagnostic in diagnostics]
        return cls(status=status, summary=summary, advice=advice, diagnostics=diagnostics)


class PoseCorrection(BaseModel):
    """Rotate the nominal LED positions about the axis, then shift them and change their height."""

    shift_mm: tuple[float, float] = (0.0, 0.0)
    rotation_deg: float = 0.0
    height_change_mm: float = 0.0


class ColourReport(BaseModel):
    """Residuals are the fraction of the frames' variance that the model leaves unexplained."""

    colour: Colour
    wavelength_um: float
    defocus_um: float  # at the centre of the field
    zernike_rad: dict[int, float]  # by Noll index, at the centre of the field; defocus included
    na: float  # effective
    pose: PoseCorrection | None  # None for plane waves
    curvature_per_mm: float
    black_level: float
    noise: float  # standard deviation in dark field, as a fraction of the clear slide's intensity
    resolution_um: float  # the finest full period that the data support
    # These three have one entry for each LED of each frame, in the order of `Stack.patterns`.
    illumination_na: list[tuple[float, float]]  # fitted (y, x) sines
    led_brightness: list[float]
    led_residual: list[float | None]  # None for a frame that was not used
    residual: float
    tile_residual: list[list[float]]  # rows of tiles
    error_curve: list[float]
    network_used: list[list[float]] | None = None  # per tile: the fraction taken from the network
    # These are None in a format 1 report.
    held_out_residual: tuple[float, float] | None = None  # bright field, dark field
    tone_exponent: float | None = None  # intensity is the stored value to this power
    trust_map: list[list[float]] | None = None  # 0 to 1; rows of equal blocks that cover the image

    def sample_trust(self, y: "ArrayLike", x: "ArrayLike") -> "NDArray[Any]":
        """At positions that are fractions of the image's height and width. 1 without a map."""
        import numpy as np  # `fpmscope info` reads reports without it

        values = np.array(self.trust_map or [[1.0]])
        rows, columns = (
            np.clip(np.multiply(fraction, count).astype(int), 0, count - 1)
            for fraction, count in zip((y, x), values.shape, strict=True)
        )
        return np.asarray(values[rows, columns])


class Report(BaseModel):
    method: str
    verdict: Verdict
    colours: list[ColourReport]
    region_px: Region  # in the capture's frames
    settings: dict[str, Any] = {}
    versions: dict[str, str] = {}
    seconds: float = 0.0
    simulated: bool = False
    capture: str | None = None  # the capture's path
