"""The arguments of an import, and the plan for one of its colours."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from pathlib import Path

from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers.orders import LedOrder
from fpmscope.formats.readers.source import Frame, FrameSource
from fpmscope.optics.geometry import Floats
from fpmscope.rig import Colour, Rig
from fpmscope.store.capture_format import PlannedStack


def parse_number_list(text: str, parameter: str) -> list[float]:
    """Typed numbers, such as "1, 4, 16"."""
    try:
        return [float(item) for item in re.findall(r"[^,;\s]+", text)]
    except ValueError as error:
        message = f"{parameter} must be numbers separated by commas, not {text!r}."
        raise DataError(message, ErrorCode.INVALID_PARAMETER, parameter=parameter) from error


@dataclass(frozen=True)
class ImportRequest:
    """The arguments of `import_capture`."""

    sources: Sequence[str | Path]
    rig: Rig | None = None
    order: LedOrder | None = None
    disc_radius: float | None = None
    leds: str | Path | None = None
    patterns: str | Path | None = None
    exposures: str | Path | None = None
    brackets: Sequence[float] = ()
    amplitude: bool | None = None
    colours: Sequence[Colour] = ()
    time_lapse: bool = False
    raw_shape: str | None = None
    raw_dtype: str | None = None
    na: float | None = None
    magnification: float | None = None
    pixel_um: float | None = None
    wavelength_nm: Sequence[float] = ()
    pitch_mm: float | None = None
    height_mm: float | None = None
    grid: str | None = None
    check: bool = True

    @property
    def bracket_count(self) -> int:
        return len(self.brackets) or 1


@dataclass(frozen=True)
class ImportChannel:
    """One colour. Its sources are concatenated, over all time points."""

    sources: list[FrameSource]
    rgb_index: int  # the channel to take from RGB frames
    bracket_count: int
    stack: PlannedStack
    order: LedOrder | None  # None if the LEDs were listed explicitly
    led_origin: str  # where the LEDs' positions come from, for messages
    exposure_ms: Floats  # of one time point, or of all
    amplitude: bool

    @property
    def time_points(self) -> int:
        frame_count = sum(source.frame_count for source in self.sources)
        return frame_count // (self.stack.frame_count * self.bracket_count)

    def iter_brackets(self) -> Iterator[tuple[Frame, ...]]:
        """The exposures of each frame: consecutive images, or one from each whole stack."""
        stacks = [self._iter_images(source) for source in self.sources]
        if [s.frame_count for s in self.sources] == [self.stack.frame_count] * self.bracket_count:
            return zip(*stacks, strict=True)
        return batched(chain(*stacks), self.bracket_count, strict=True)

    def _iter_images(self, source: FrameSource) -> Iterator[Frame]:
        for image in source.iter_frames():
            yield image[..., self.rgb_index] if image.ndim == 3 else image
