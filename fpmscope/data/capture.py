"""The solver's input: the frames of one time point and position, in memory or on disk."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError

from fpmscope.data.limits import check_stack_shape
from fpmscope.data.patterns import Patterns
from fpmscope.errors import DataError, ErrorCode, RigError
from fpmscope.optics.geometry import locate_plane_wave_leds
from fpmscope.region import Region
from fpmscope.rig import Colour, Rig
from fpmscope.rig.file import parse_rig
from fpmscope.rig.plan import MIN_SIDE_PX, RoiSettings
from fpmscope.rig.validation import validate_arguments


class Frames(Protocol):
    """An (N, h, w) array that may be on disk, with NumPy indexing."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, key: Any, /) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Stack:
    """The N frames of one colour, in any order, and the L LEDs that illuminate them."""

    colour: Colour
    wavelength_um: float
    frames: Frames
    led_xyz_mm: NDArray[np.float64]  # (L, 3), from the sample at the centre of the frame
    patterns: Patterns  # (N, L)
    exposure: NDArray[np.float64]  # (N,), any unit
    stored: NDArray[np.bool_]  # (N,), false for a frame that was not acquired
    leds: NDArray[np.int64] | None = None  # (L, 2) row and column, where the board is a grid
    darks: Frames | None = None  # (D, h, w), acquired with all LEDs off
    dark_exposure: tuple[float, ...] = ()
    timestamps: NDArray[np.float64] | None = None  # (N,) Unix time in s of stored frames, if known


@dataclass(frozen=True)
class Capture:
    """One time point and position. `rig.camera` has the black and white level of the frames."""

    rig: Rig
    stacks: tuple[Stack, ...]  # red, green, blue, as far as present
    corner_px: tuple[int, int] | None = None  # (y, x) of the frames on the sensor; None: centred
    simulated: bool = False
    path: Path | None = None
    time: int = 0
    time_points: int = 1
    name: str = ""
    notes: str = ""
    id: str | None = None  # from the stored header; None for arrays
    position: int = 0
    position_count: int = 1
    stage_xy_um: tuple[float, float] | None = None  # along the image's axes; None without a stage
    focus_um: float | None = None  # as measured by a scan
    skipped: bool = False  # by a scan, because the field is empty

    @property
    def shape(self) -> tuple[int, int]:
        _, height, width = self.stacks[0].frames.shape
        return height, width

    @property
    def colours(self) -> tuple[Colour, ...]:
        return tuple(stack.colour for stack in self.stacks)

    @property
    def complete(self) -> bool:
        return all(stack.stored.all() for stack in self.stacks)

    @property
    def pixel_um(self) -> float:
        return self.rig.pixel_um

    @property
    def na(self) -> float:
        return self.rig.objective.na

    @property
    def interval_s(self) -> float:
        """The planned time between time points, or 0."""
        return self.rig.plan.interval_s

    @property
    def timestamp_s(self) -> float | None:
        """The Unix time of the first frame."""
        times = (s.timestamps[s.stored] for s in self.stacks if s.timestamps is not None)
        return min((float(values.min()) for values in times if values.size), default=None)

    @property
    def offset_xy_um(self) -> tuple[float, float]:
        return compute_offset_xy_um(self.stage_xy_um, self.corner_px, self.pixel_um)

    def compute_id(self) -> str:
        """`id`, or for arrays the SHA-256 of the middle row of every frame."""
        rows = (stack.frames[:, self.shape[0] // 2].tobytes() for stack in self.stacks)
        return self.id or hashlib.sha256(b"".join(rows)).hexdigest()

    @validate_arguments
    def resolve_region(self, region: str | None) -> Region:
        """Parse "512x512" (centred) or "512x512+LEFT+TOP". None is the whole frame."""
        height, width = self.shape
        if region is None:
            return Region(0, 0, height, width)
        try:
            roi = RoiSettings.model_validate(region)
        except ValidationError as error:
            raise _make_parameter_error(
                "region",
                f"must be WIDTHxHEIGHT or WIDTHxHEIGHT+LEFT+TOP, such as 512x512, with at least "
                f"{MIN_SIDE_PX} pixels per side, not {region!r}",
            ) from error
        resolved = roi.resolve_region(self.shape)
        if not resolved.is_inside(self.shape):
            problem = f"{region} does not fit in frames of {width}x{height}"
            raise _make_parameter_error("region", problem)
        return resolved

    @classmethod
    @validate_arguments
    def from_arrays(
        cls,
        frames: ArrayLike,
        *,
        wavelength_um: float,
        pixel_um: float,
        na: float,
        led_xyz_mm: ArrayLike | None = None,
        illumination_na: ArrayLike | None = None,
        patterns: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        black_level: float | None = None,
        white_level: float | None = None,
    ) -> Self:
        """A one-colour capture from (N, h, w) intensities, which are not copied.

        `pixel_um` is on the sample. Give either `led_xyz_mm` (L, 3) or, for plane waves,
        `illumination_na` (L, 2) as (y, x) sines. `patterns` (N, L) is the relative brightness of
        each LED in each frame; by default, LED n illuminates frame n.
        """
        frames_array = _validate_frames(frames)
        count = frames_array.shape[0]
        matrix = Patterns.create_identity(count)
        if patterns is not None:
            matrix = Patterns.from_matrix(_validate_array(patterns, "patterns", (count, None)))
        leds = _resolve_led_positions(led_xyz_mm, illumination_na, matrix.shape[1])
        exposure = np.ones(count) if exposure is None else exposure
        exposure = _validate_array(exposure, "exposure", (count,))
        if exposure.min() <= 0:
            problem = f"must be positive, but exposure[{exposure.argmin()}] is {exposure.min():g}"
            raise _make_parameter_error("exposure", problem)
        wavelength_um = float(_validate_array(wavelength_um, "wavelength_um", ()))
        colour = classify_wavelength(wavelength_um)
        camera = {"pixel_um": pixel_um, "black_level": black_level, "white_level": white_level}
        table = {
            "objective": {"na": na, "magnification": 1},
            "camera": camera,
            "board": {"wavelength_um": {colour: wavelength_um}},
        }
        try:
            rig = parse_rig(table, "These optics")
        except RigError as error:
            raise DataError(str(error), ErrorCode.INVALID_PARAMETER) from error
        if black_level is not None and white_level is not None and black_level >= white_level:
            problem = f"{black_level} must be below white_level {white_level}"
            raise _make_parameter_error("black_level", problem)
        stored = np.ones(count, bool)
        stack = Stack(colour, wavelength_um, frames_array, leds, matrix, exposure, stored)
        return cls(rig, (stack,))


def compute_offset_xy_um(
    origin_xy_um: tuple[float, float] | None, corner_px: tuple[int, int] | None, pixel_um: float
) -> tuple[float, float]:
    """The position on the sample of the pixel at (top, left) from an origin. None counts as 0."""
    (x_um, y_um), (top, left) = origin_xy_um or (0, 0), corner_px or (0, 0)
    return x_um + left * pixel_um, y_um + top * pixel_um


def classify_wavelength(wavelength_um: float) -> Colour:
    return "red" if wavelength_um > 0.59 else "green" if wavelength_um > 0.5 else "blue"


def _make_parameter_error(parameter: str, problem: str) -> DataError:
    return DataError(f"{parameter} {problem}.", ErrorCode.INVALID_PARAMETER, parameter=parameter)


def _validate_frames(frames: Any) -> Frames:
    # Memory maps, and the chunked arrays of Zarr and HDF5, stay on disk.
    if not isinstance(frames, np.ndarray) and not hasattr(frames, "chunks"):
        try:
            frames = np.asarray(frames)
        except (ValueError, TypeError, RuntimeError) as error:
            raise DataError("frames must be an (N, h, w) array, or frames of one size.") from error
    check_stack_shape(tuple(frames.shape), "frames")
    if frames.dtype.kind not in "uif":
        raise DataError(f"frames must hold real intensities, not {frames.dtype}.")
    checked: Frames = frames
    return checked


def _resolve_led_positions(
    led_xyz_mm: ArrayLike | None, illumination_na: ArrayLike | None, led_count: int
) -> NDArray[np.float64]:
    if (led_xyz_mm is None) == (illumination_na is None):
        message = "Give exactly one of led_xyz_mm and illumination_na."
        names = "led_xyz_mm", "illumination_na"
        raise DataError(message, ErrorCode.CONFLICTING_PARAMETERS, parameters=names)
    if illumination_na is None:
        leds = _validate_array(led_xyz_mm, "led_xyz_mm", (led_count, 3))
        if leds[:, 2].min() <= 0:
            raise _make_parameter_error("led_xyz_mm", "needs a positive z, the LED's distance")
        return leds
    sines = _validate_array(illumination_na, "illumination_na", (led_count, 2))
    if np.hypot(*sines.T).max() >= 1:
        raise _make_parameter_error("illumination_na", "holds sines: each norm must be below 1")
    return locate_plane_wave_leds(sines)


def _validate_array(values: Any, name: str, shape: tuple[int | None, ...]) -> NDArray[np.float64]:
    """None in `shape` is any length."""
    expected = str(shape).replace("None", "L")
    try:
        array = np.asarray(values, float).copy()
    except (ValueError, TypeError) as error:
        raise _make_parameter_error(name, f"must be numbers of the shape {expected}") from error
    if array.ndim != len(shape) or any(
        size not in (None, actual) for size, actual in zip(shape, array.shape, strict=True)
    ):
        raise _make_parameter_error(name, f"has the shape {array.shape}, and should be {expected}")
    if not np.isfinite(array).all():
        raise _make_parameter_error(name, "holds NaN or infinity")
    return array
