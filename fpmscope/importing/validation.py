"""Validate the declared LED order, exposures and pixel format against the frames."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import Capture, Stack
from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers.orders import GRID_ORDERS, LedOrder, list_leds_in_order
from fpmscope.formats.readers.source import Frame, extract_pixel_subset
from fpmscope.importing.request import ImportChannel
from fpmscope.optics.geometry import Floats, compute_sines
from fpmscope.region import Region

CROP_PX = 192
BRIGHT_FRACTION = 0.35  # of the brightest frame
INNER_RADIUS, OUTER_RADIUS = 0.75, 1.6  # in pupil radii; between them misalignment dominates
MIN_AGREEMENT = 0.7
RING_WIDTH, JUMP_RATIO, JUMP_FLOOR = 0.25, 2.0, 0.005
MIN_CORRELATION = 0.15  # below it, frames have no common structure
MIN_CORRELATION_GAIN, MIN_GAIN_Z_SCORE = 0.005, 4.0  # in correlation, and in its standard errors
MIN_NOISY_FRACTION = 0.02  # of adjacent pixels that differ; blank frames may be equal by chance
MAX_ROUGHNESS_RATIO = 0.5  # of another pixel format's over the stated one's


class ImportIssue(str):
    """A warning's message, with a `code` and `values` as an FpmError has them."""

    code: ErrorCode
    values: dict[str, Any]

    def __new__(cls, message: str, code: ErrorCode = ErrorCode.UNEXPECTED, **values: Any) -> Self:
        issue = super().__new__(cls, message)
        issue.code, issue.values = code, values
        return issue


def check_import(
    capture: Capture, channels: Sequence[ImportChannel], cancel: CancelToken
) -> list[ImportIssue]:
    """Warnings about the first time point. Raises DataError if another order clearly fits."""
    warnings = []
    for stack, channel in zip(capture.stacks, channels, strict=True):
        cancel.check()
        warnings += _check_order(capture, stack, channel)
    return warnings


class DuplicateDetector:
    """Finds the repeated frames of a frozen camera. With sensor noise, no two frames are equal."""

    def __init__(self, channel: ImportChannel) -> None:
        self._channel = channel
        self._numbers: dict[bytes, int] = {}  # of the latest two time points, by digest
        self._duplicates: dict[int, int] = {}

    def add_frame(self, number: int, frame: Frame) -> None:
        sample = extract_pixel_subset(frame, 128)
        if np.mean(sample[:, 1:] != sample[:, :-1]) < MIN_NOISY_FRACTION:
            return
        original = self._numbers.setdefault(hashlib.sha256(sample.tobytes()).digest(), number)
        if original != number:
            self._duplicates[number] = original
        if len(self._numbers) > 2 * self._channel.stack.frame_count:
            del self._numbers[next(iter(self._numbers))]

    def list_warnings(self) -> list[ImportIssue]:
        if not self._duplicates:
            return []
        copies, originals = list(self._duplicates), sorted(set(self._duplicates.values()))
        message = (
            f"In {self._channel.sources[0].path}, frames {_format_frame_numbers(copies)} are exact "
            f"copies of frames {_format_frame_numbers(originals)}, as from a camera that froze. "
            "They do not show their LEDs: acquire them again, or remove them and give a leds table."
        )
        return [ImportIssue(message, ErrorCode.FRAME_LOST, parameter="leds", frames=copies)]


def check_raw_format(stack: Stack) -> None:
    """Adjacent rows are similar only with the right width and byte order."""

    def measure_roughness(image: Frame) -> float:
        values = np.nan_to_num(image.astype(np.float64), posinf=0, neginf=0)
        return float(np.diff(values, axis=0).std() / (values.std() or np.inf))

    for index in np.unique(np.linspace(0, len(stack.stored) - 1, 9).astype(int)):
        frame = stack.frames[index]
        limit = MAX_ROUGHNESS_RATIO * measure_roughness(frame)
        for parameter, fault, alternative in (
            ("raw_shape", "width and height", frame.reshape(frame.shape[::-1])),
            ("raw_dtype", "bytes", frame.byteswap() if frame.dtype == np.uint16 else frame),
        ):
            if measure_roughness(alternative) < limit:
                message = (
                    f"The frames are far smoother with the {fault} swapped. Check {parameter}."
                )
                raise DataError(message, parameter=parameter, parameters=("check",))


@dataclass(frozen=True)
class _OrderScore:
    """How well one assignment of LEDs to frames explains them."""

    inside_fraction: float  # of the LEDs well inside the aperture, those whose frames are bright
    outside_fraction: float  # of the bright frames, those whose LEDs lie far outside it
    similarity: Floats  # each frame's mean correlation with the frames of its LED's neighbours

    @property
    def is_consistent(self) -> bool:
        return self.inside_fraction >= MIN_AGREEMENT and self.outside_fraction <= 1 - MIN_AGREEMENT

    def is_more_similar_than(self, other: _OrderScore) -> bool:
        gain = self.similarity - other.similarity
        threshold = max(MIN_CORRELATION_GAIN, MIN_GAIN_Z_SCORE * gain.std() / len(gain) ** 0.5)
        return bool(self.similarity.mean() > MIN_CORRELATION and gain.mean() > threshold)


def _check_order(capture: Capture, stack: Stack, channel: ImportChannel) -> list[ImportIssue]:
    crop = Region(0, 0, *capture.shape).crop_centre(CROP_PX)
    frames = stack.frames[:, crop.rows, crop.columns].astype(np.float32)
    frames = np.nan_to_num(frames, posinf=0, neginf=0)
    means = frames.mean(axis=(1, 2))
    # The darkest frame estimates the black level, unless it is itself nearly the brightest.
    rig_black = capture.rig.camera.black_level or np.inf
    black = min(float(means.min()), BRIGHT_FRACTION * float(means.max()), rig_black)
    led_radii = np.hypot(*compute_sines(stack.led_xyz_mm).T) / capture.na
    radii, weights = _reduce_patterns(stack, led_radii)
    levels = (means - black) / (stack.exposure * weights)
    if not levels.max() > 0:
        return [
            ImportIssue(f"Every {stack.colour} frame is black at its centre.", ErrorCode.NO_LIGHT)
        ]
    bright = levels >= BRIGHT_FRACTION * levels.max()
    textures = _compute_textures(frames)
    # Other orders can be compared only if each LED of the grid has its own frame.
    is_comparable = channel.order in GRID_ORDERS and channel.stack.patterns is None

    def score_order(order: LedOrder | None) -> _OrderScore:
        if order is None or stack.leds is None or not is_comparable:
            return _OrderScore(*_compute_agreement(radii, bright), np.zeros(len(radii)))
        index_by_led = {(row, column): n for n, (row, column) in enumerate(stack.leds.tolist())}
        leds = list_leds_in_order(order, *capture.rig.board.layout.shape)
        grid = np.empty(capture.rig.board.layout.shape, int)
        grid[*np.transpose(leds)] = np.arange(len(leds))
        agreement = _compute_agreement(radii[[index_by_led[led] for led in leds]], bright)
        return _OrderScore(*agreement, _compute_similarity(textures, grid))

    nominal = score_order(channel.order)
    scores = {o: score_order(o) for o in GRID_ORDERS if is_comparable and o != channel.order}
    for order, score in sorted(scores.items(), key=lambda item: -item[1].similarity.mean()):
        # A centred board has the same bright frames in row and snake order: compare similarity.
        is_as_bright = score.inside_fraction >= min(nominal.inside_fraction, MIN_AGREEMENT)
        is_more_similar = is_as_bright and score.is_more_similar_than(nominal)
        if is_more_similar or (score.is_consistent and not nominal.is_consistent):
            symptom = "the wrong frames are bright"
            if nominal.is_consistent:
                symptom = "the frames of adjacent LEDs are poorly correlated"
            message = f"With order={channel.order!r}, {symptom} in {channel.sources[0].path}."
            message += f" They fit order={order!r}."
            values = {"parameter": "order", "suggestion": order, "parameters": ("check",)}
            raise DataError(message, ErrorCode.FRAME_ORDER_MISMATCH, **values)
    is_centre_bright = nominal.inside_fraction >= MIN_AGREEMENT
    if is_centre_bright and _has_brightness_jump(radii, levels):
        hint = "They were probably exposed longer: give an exposures table."
        if np.ptp(stack.exposure):
            hint = "Check that the exposures are in frame order, and in one unit."
        message = f"In {stack.colour}, outer dark-field frames are brighter than inner ones. {hint}"
        return [ImportIssue(message, ErrorCode.EXPOSURE_MISMATCH, parameter="exposures")]
    if nominal.is_consistent:
        return []
    hint = "Check board.centre_led and the file order, or give a leds table."
    if is_centre_bright:
        hint = "Check exposures, amplitude, objective.na, board.pitch_mm and board.height_mm."
    elif channel.stack.patterns:
        hint = (
            "Check that the patterns are in frame order, and number the LEDs as order or leds do."
        )
    elif channel.order is None:
        hint = "Check that the table lists the LEDs in frame order, and in millimetres."
    actual, expected = (_format_frame_numbers(np.flatnonzero(mask)) for mask in (bright, radii < 1))
    message = f"In {stack.colour}, frames {actual} are bright, but should be {expected}. {hint}"
    parameters = ("exposures", "amplitude") if is_centre_bright else ("leds",)
    return [ImportIssue(message, ErrorCode.BRIGHTNESS_MISMATCH, parameters=parameters)]


def _reduce_patterns(stack: Stack, led_radii: Floats) -> tuple[Floats, Floats]:
    """Each frame's innermost LED radius, and the total weight of the LEDs that dominate it."""
    patterns, radii = stack.patterns, np.full(len(stack.patterns), np.inf)
    entry_radii = led_radii[patterns.led_indices]
    np.minimum.at(radii, patterns.frame_indices, entry_radii)
    is_dominant = (entry_radii < 1) | (radii[patterns.frame_indices] >= 1)
    return radii, np.bincount(patterns.frame_indices, patterns.weights * is_dominant).astype(float)


def _compute_agreement(radii: Floats, bright: NDArray[np.bool_]) -> tuple[float, float]:
    inside = radii <= max(INNER_RADIUS, radii.min())
    return float(bright[inside].mean()), float((radii[bright] > OUTER_RADIUS).mean())


def _has_brightness_jump(radii: Floats, levels: Floats) -> bool:
    """A sample scatters less light into wider angles, so a jump up is a change of exposure."""
    rings = np.floor((radii - 1) / RING_WIDTH)
    dark = [levels[rings == ring] for ring in np.unique(rings[radii > 1])]
    # Each median against the inner upper quartiles, since a grating scatters in few directions.
    medians = np.array([np.median(ring) for ring in dark if len(ring) >= 4])
    upper_quartiles = np.array([np.quantile(ring, 0.75) for ring in dark if len(ring) >= 4])
    limits = JUMP_RATIO * np.minimum.accumulate(upper_quartiles) + JUMP_FLOOR * levels.max()
    return bool(np.any(medians > limits))


def _compute_textures(frames: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each frame in blocks of 4 x 4 pixels, as a vector of zero mean and unit length."""
    count, height, width = frames.shape
    blocks = frames[:, : height // 4 * 4, : width // 4 * 4].reshape(count, -1, 4, width // 4, 4)
    vectors = blocks.mean(axis=(2, 4)).reshape(count, -1)
    vectors -= vectors.mean(axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30))


def _compute_similarity(textures: NDArray[np.float32], grid: NDArray[np.int64]) -> Floats:
    first = np.concatenate([grid[1:].ravel(), grid[:, 1:].ravel()])
    second = np.concatenate([grid[:-1].ravel(), grid[:, :-1].ravel()])
    correlations = np.einsum("ij,ij->i", textures[first], textures[second])
    ends = np.concatenate([first, second])
    totals = np.bincount(ends, np.tile(correlations, 2), len(textures))
    return np.asarray(totals / np.maximum(np.bincount(ends, minlength=len(textures)), 1))


def _format_frame_numbers(indices: ArrayLike) -> str:
    numbers = np.add(indices, 1)
    more = f", ... ({len(numbers)} in all)" if len(numbers) > 6 else ""
    return ", ".join(map(str, numbers[:6])) + more
