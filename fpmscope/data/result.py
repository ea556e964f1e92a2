"""A reconstructed image, in memory or on disk."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from fpmscope.data.capture import Capture, Frames, compute_offset_xy_um
from fpmscope.data.report import Layer, Report, Verdict
from fpmscope.region import Region
from fpmscope.rig import Colour

Image = NDArray[np.float32]


@dataclass(frozen=True, kw_only=True)
class ResultMetadata:
    """When, where and how an image was made."""

    time: int = 0
    position: int = 0
    position_count: int = 1
    offset_xy_um: tuple[float, float] = (0, 0)  # of pixel (0, 0): stage + sensor offset + region
    timestamp_s: float | None = None  # Unix time of the first frame
    interval_s: float = 0  # planned, between time points; 0 if there is none
    capture_id: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)  # equal throughout a stored result

    def get_metadata(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(ResultMetadata)}


@dataclass(frozen=True)
class Result(ResultMetadata):
    """Images are (colour, y, x). Pixel (0, 0) is centred on the region's first camera pixel."""

    layers: Mapping[Layer, Frames]  # stored layers are read when they are indexed
    pixel_um: float
    report: Report
    path: Path | None = None
    coarse_levels: tuple[Mapping[Layer, Frames], ...] = ()  # a stored result's pyramid

    @property
    def levels(self) -> tuple[Mapping[Layer, Frames], ...]:
        """`layers`, then each 2 x 2 downsampling. An odd last row or column is dropped."""
        return (self.layers, *self.coarse_levels)

    @property
    def shape(self) -> tuple[int, int]:
        _, height, width = self.layers["amplitude"].shape
        return height, width

    @cached_property
    def amplitude(self) -> Image:
        """About 1 where the slide is clear."""
        return self.layers["amplitude"][:]

    @cached_property
    def phase(self) -> Image:
        """In radians."""
        return self.layers["phase"][:]

    @cached_property
    def physics_amplitude(self) -> Image:
        """The amplitude before the network; the same as `amplitude` where none ran."""
        return self.layers.get("physics_amplitude", self.layers["amplitude"])[:]

    @cached_property
    def physics_phase(self) -> Image:
        return self.layers.get("physics_phase", self.layers["phase"])[:]

    @property
    def colours(self) -> tuple[Colour, ...]:
        return tuple(entry.colour for entry in self.report.colours)

    @property
    def defocus_um(self) -> tuple[float, ...]:
        """Per colour, at the centre of the field."""
        return tuple(entry.defocus_um for entry in self.report.colours)

    @property
    def verdict(self) -> Verdict:
        return self.report.verdict


@dataclass(frozen=True)
class ResultLayout(ResultMetadata):
    colours: tuple[Colour, ...]
    shape: tuple[int, int]
    pixel_um: float
    layers: tuple[Layer, ...]

    @classmethod
    def from_capture(
        cls,
        capture: Capture,
        region: Region,
        upsampling: int,
        layers: tuple[Layer, ...],
        parameters: dict[str, Any],
    ) -> Self:
        """`parameters` are the JSON values, besides `region`, that affect the reconstruction."""
        return cls(
            capture.colours,
            (region.height * upsampling, region.width * upsampling),
            capture.pixel_um / upsampling,
            layers,
            time=capture.time,
            position=capture.position,
            position_count=capture.position_count,
            offset_xy_um=compute_offset_xy_um(capture.offset_xy_um, region[:2], capture.pixel_um),
            timestamp_s=capture.timestamp_s,
            interval_s=capture.interval_s,
            capture_id=capture.compute_id(),
            parameters={**parameters, "region": list(map(int, region))},
        )


class ResultWriter(Protocol):
    """Accepts each colour as strips of any height, from the top down.

    Strips have the full width, or that of a band of columns starting at `left`. Bands are written
    from left to right, and start at multiples of `result_format.SHARD_COLUMNS`.
    """

    scratch: Path | None
    """A directory for temporary files, deleted with the writer; None keeps them in memory."""

    def write(
        self, colour: int, top: int, strips: Mapping[Layer, Image], left: int = 0
    ) -> None: ...

    def commit(self, report: Report) -> Result: ...

    def discard_output(self) -> None:
        """Delete what was written, after a failure or a cancellation."""


class MemoryResultWriter:
    scratch: Path | None = None

    def __init__(self, layout: ResultLayout) -> None:
        self._layout = layout
        shape = (len(layout.colours), *layout.shape)
        self._layers = {layer: np.empty(shape, np.float32) for layer in layout.layers}

    def write(self, colour: int, top: int, strips: Mapping[Layer, Image], left: int = 0) -> None:
        for layer, strip in strips.items():
            region = Region(top, left, *strip.shape)
            self._layers[layer][colour, region.rows, region.columns] = strip

    def commit(self, report: Report) -> Result:
        return Result(self._layers, self._layout.pixel_um, report, **self._layout.get_metadata())

    def discard_output(self) -> None:
        self._layers.clear()
