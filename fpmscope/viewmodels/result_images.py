"""Loads what the result viewer displays: an overview, and the visible part in more detail."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpmscope.data.report import Layer
from fpmscope.data.result import Result
from fpmscope.errors import DataError, ErrorCode
from fpmscope.files import get_store_name
from fpmscope.region import Region
from fpmscope.rendering import images, regions
from fpmscope.rendering.regions import Viewport
from fpmscope.store.capture_store import open_capture
from fpmscope.store.result_format import iter_finished_fields
from fpmscope.store.result_store import open_result
from fpmscope.store.source_capture import find_source_capture
from fpmscope.viewmodels import jobs
from fpmscope.viewmodels.display_image import DisplayImage
from fpmscope.viewmodels.store_views import ImageKind, make_pupil_image
from fpmscope.viewmodels.worker import Worker

CACHE_SIZE = 4
OVERVIEW_SIDE_PX = 2048
SPECTRUM_SIDE_PX = 1024
REFOCUS_SIDE_PX = 1024
TRUST_SIDE_PX = 1024
RANGE_TIME_POINTS = 5  # sampled evenly, for the display range of a whole time-lapse
Variant = Literal["result", "physics", "raw"]


class ImageSource(NamedTuple):
    path: Path
    time: int
    position: int
    variant: Variant = "result"


@dataclass(frozen=True)
class DisplayOptions:
    source: ImageSource
    kind: ImageKind
    colour: int = 0
    comparison: ImageSource | None = None
    refocus_um: float = 0.0
    refocus_region: Region | None = None  # in the result's pixels; set with `refocus_um`


@dataclass(frozen=True)
class OpenedResult:
    """A store's first finished field, and what the viewer needs before it loads an image."""

    path: Path
    result: Result
    times: dict[int, list[int]]  # the finished time points of each stage position
    default_kind: ImageKind
    capture_path: Path | None


class LoadedImages(NamedTuple):
    options: DisplayOptions
    results: tuple[Result, ...]  # of the image, then of the comparison if there is one
    image: DisplayImage
    comparison: DisplayImage | None


def inspect_result(path: Path) -> OpenedResult:
    times = _list_times(path)
    position = next(iter(times), 0)
    result = open_result(path, times.get(position, [0])[0], position)
    kind = ImageKind.COLOUR if len(result.colours) > 1 else ImageKind.AMPLITUDE
    if images.choose_default_layer(result) == "phase":
        kind = ImageKind.PHASE
    return OpenedResult(path, result, times, kind, find_source_capture(result))


def list_kinds(result: Result) -> set[ImageKind]:
    is_available = {
        ImageKind.COLOUR: len(result.colours) > 1,
        ImageKind.DEPTH: "depth" in result.layers,
        ImageKind.TRUST: any(entry.trust_map for entry in result.report.colours),
    }
    return {kind for kind in ImageKind if is_available.get(kind, True)}


def compute_elapsed_s(result: Result, first: Result) -> float | None:
    """From the timestamps, or else from the planned interval; None if neither is known."""
    if result.timestamp_s is not None and first.timestamp_s is not None:
        return max(0.0, result.timestamp_s - first.timestamp_s)
    return max(0, result.time - first.time) * result.interval_s if result.interval_s else None


def choose_refocus_region(result: Result, centre_um: tuple[float, float] | None) -> Region:
    """A region of at most REFOCUS_SIDE_PX around (y, x) `centre_um`, or the image's centre."""
    y_um, x_um = centre_um or (side * result.pixel_um / 2 for side in result.shape)
    height, width = (min(side, REFOCUS_SIDE_PX) for side in result.shape)
    top, left = (
        min(max(round(centre / result.pixel_um - size / 2), 0), full_size - size)
        for centre, size, full_size in zip((y_um, x_um), (height, width), result.shape, strict=True)
    )
    return Region(top, left, height, width)


class ResultImageLoader:
    """Caches recent images. Memory depends on neither a result's size nor its time points."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._open_result = lru_cache(CACHE_SIZE)(open_result)
        self._get_overview = lru_cache(CACHE_SIZE)(self._load_overview)
        self._get_range = lru_cache(4 * CACHE_SIZE)(self._compute_range)
        self._get_refocused = lru_cache(1)(self._load_refocused)

    def load_images(self, options: DisplayOptions, viewport: Viewport | None) -> LoadedImages:
        """With a `viewport` that is finer than the overview, the images have a `detail`."""
        source, other_source, kind = options.source, options.comparison, options.kind
        result = self._open_result(*source[:3])
        if options.refocus_um:
            image = self._get_refocused(replace(options, comparison=None))
        else:
            image = self._load_image(source, kind, options.colour, viewport)
        if other_source is None:
            return LoadedImages(options, (result,), image, None)

        other = self._open_result(*other_source[:3])
        if kind not in list_kinds(other) | {ImageKind.COLOUR}:
            message = f"{get_store_name(other_source.path)} has no {kind.lower()} map."
            raise DataError(message, ErrorCode.INVALID_PARAMETER)
        name, colour = result.colours[options.colour], images.get_main_colour_index(other.colours)
        colour = other.colours.index(name) if name in other.colours else colour
        y_um, x_um = regions.compute_offset_um(other, result) if image.is_spatial else (0, 0)
        viewport = viewport and viewport._replace(bounds=viewport.bounds.add_offset(-y_um, -x_um))
        comparison = self._load_image(other_source, kind, colour, viewport).add_offset(y_um, x_um)
        label = _format_label(other_source, source) + _format_failure(other, result)
        if kind is not ImageKind.COLOUR and other.colours[colour] != name:
            label += f", {other.colours[colour]}"
        if not options.refocus_um:
            caption = _format_label(source, other_source) + _format_failure(result, other)
            image = replace(image, name=caption)
        return LoadedImages(options, (result, other), image, replace(comparison, name=label))

    def _load_image(
        self, source: ImageSource, kind: ImageKind, colour: int, viewport: Viewport | None
    ) -> DisplayImage:
        overview = self._get_overview(source, kind, colour)
        if viewport is None or overview.native_pixel_size is None:
            return overview
        result = self._open_result(*source[:3])
        if result.pixel_um * 2 ** regions.choose_level(result, viewport.pixel_size) >= (
            overview.pixel_size
        ):
            return overview
        return replace(overview, detail=_read_image(result, source.variant, kind, colour, viewport))

    def _load_overview(self, source: ImageSource, kind: ImageKind, colour: int) -> DisplayImage:
        result = self._open_result(*source[:3])
        if kind is ImageKind.SPECTRUM:
            return _compute_spectrum_image(result, colour)
        if kind is ImageKind.PUPIL:
            terms = result.report.colours[colour].zernike_rad
            return make_pupil_image(images.compute_pupil_phase(terms, 513), "Pupil phase")
        if kind is ImageKind.TRUST:
            return _make_trust_image(result, colour)
        if source.variant == "raw":
            return _load_raw_image(result, kind, colour)
        bounds = regions.get_result_bounds(result)
        viewport = Viewport(bounds, 1.999 * max(bounds) / OVERVIEW_SIDE_PX)
        image = _read_image(result, source.variant, kind, colour, viewport)
        limits = image.limits or self._get_range(source._replace(time=0), kind, colour)
        return replace(image, limits=limits, native_pixel_size=result.pixel_um).build_pyramid()

    def _compute_range(
        self, source: ImageSource, kind: ImageKind, colour: int
    ) -> tuple[float, float] | None:
        """One display range for all time points; None if there is only one."""
        times = _list_times(source.path).get(source.position, [])
        if len(times) < 2:
            return None
        indices = set(np.linspace(0, len(times) - 1, RANGE_TIME_POINTS, dtype=int))
        results = (open_result(source.path, times[index], source.position) for index in indices)
        planes = (result.levels[-1][_get_layer(source.variant, kind)][colour] for result in results)
        return images.merge_ranges([images.compute_display_range(plane) for plane in planes])

    def _load_refocused(self, options: DisplayOptions) -> DisplayImage:
        result, kind = self._open_result(*options.source[:3]), options.kind
        region = options.refocus_region or Region(0, 0, *result.shape)
        colours = _list_colours(result, kind, options.colour)
        capture_path = find_source_capture(result)
        amplitude, phase = self._worker.call(
            jobs.refocus_result, result, capture_path, colours, region, options.refocus_um
        )
        image = _make_image(phase if kind is ImageKind.PHASE else amplitude, result, kind)
        corner = region.top * result.pixel_um, region.left * result.pixel_um
        caveat = "" if capture_path else " (without raw frames: for a thin sample only)"
        name = f"Refocused by {options.refocus_um:+g} µm{caveat}"
        return replace(image, corner=corner, name=name)


def _list_times(path: Path) -> dict[int, list[int]]:
    times: dict[int, list[int]] = {}
    for time, position in sorted(iter_finished_fields(path), key=lambda field: field[::-1]):
        times.setdefault(position, []).append(time)
    return times


def _format_label(source: ImageSource, other: ImageSource) -> str:
    """What distinguishes `source` from `other`."""
    own_names = {"raw": "raw frame", "physics": "physics only"}
    other_names = {"raw": "reconstructed", "physics": "with the network"}
    parts = [
        own_names.get(source.variant) or other_names.get(other.variant, ""),
        f"time point {source.time + 1}" * (source.time != other.time),
        f"position {source.position + 1}" * (source.position != other.position),
    ]
    text = ", ".join(filter(None, parts))
    if source.path == other.path:
        return text[:1].upper() + text[1:]
    name = get_store_name(source.path)
    if name == get_store_name(other.path):
        name = f"{source.path.parent.name}/{name}"
    return f"{name}, {text}" if text else name


def _format_failure(result: Result, other: Result) -> str:
    return " (failed)" * (result.verdict.status == "failed" != other.verdict.status)


def _list_colours(result: Result, kind: ImageKind, colour: int) -> list[int]:
    return list(range(len(result.colours))) if kind is ImageKind.COLOUR else [colour]


def _get_layer(variant: Variant, kind: ImageKind) -> Layer:
    return f"physics_{kind.layer}" if variant == "physics" else f"{kind.layer}"


def _make_image(planes: NDArray[Any], result: Result, kind: ImageKind) -> DisplayImage:
    if kind is ImageKind.COLOUR:
        return DisplayImage(images.to_rgb(planes, result.colours), result.pixel_um, limits=(0, 255))
    style = images.get_layer_style(f"{kind.layer}")
    return DisplayImage(planes[0], result.pixel_um, value_unit=style.unit, colormap=style.colormap)


def _read_image(
    result: Result, variant: Variant, kind: ImageKind, colour: int, viewport: Viewport
) -> DisplayImage:
    layer, colours = _get_layer(variant, kind), _list_colours(result, kind, colour)
    planes, pixel_um, corner = regions.read_region(result, layer, colours, viewport)
    return replace(_make_image(planes, result, kind), pixel_size=pixel_um, corner=corner)


def _make_trust_image(result: Result, colour: int) -> DisplayImage:
    step = max(1, max(result.shape) // TRUST_SIDE_PX)
    y, x = ((np.arange(side // step) + 0.5) * step / side for side in result.shape)
    trust = np.asarray(result.report.colours[colour].sample_trust(y[:, None], x), np.float32)
    name = "1 where the model predicts the frames, 0 where it does not"
    return DisplayImage(trust, step * result.pixel_um, name=name, colormap="cividis", limits=(0, 1))


def _load_raw_image(result: Result, kind: ImageKind, colour: int) -> DisplayImage:
    source = find_source_capture(result) or Path(result.report.capture or "")
    capture = open_capture(source, result.time, result.position)
    planes = images.read_raw_amplitude(capture, result.report.region_px)
    indices = [
        capture.colours.index(result.colours[n]) for n in _list_colours(result, kind, colour)
    ]
    image = _make_image(
        planes[indices], result, kind if kind is ImageKind.COLOUR else ImageKind.AMPLITUDE
    )
    offset = (result.pixel_um - capture.pixel_um) / 2  # the first pixels share their centre
    return replace(image, pixel_size=capture.pixel_um, corner=(offset, offset)).build_pyramid()


def _compute_spectrum_image(result: Result, colour: int) -> DisplayImage:
    side = min(SPECTRUM_SIDE_PX, *result.shape)
    window = [slice((full_size - side) // 2, (full_size + side) // 2) for full_size in result.shape]
    amplitude, phase = (result.layers[name][colour, *window] for name in ("amplitude", "phase"))
    taper = np.hanning(side)  # suppresses the cross artefact of the image's edges
    field = amplitude * np.exp(1j * phase) * taper[:, None] * taper
    power = np.abs(np.fft.fftshift(np.fft.fft2(field))) ** 2
    decibels = (10 * np.log10(power / max(power.max(), 1e-30) + 1e-14)).astype(np.float32)
    step = result.report.colours[colour].wavelength_um / (side * result.pixel_um)
    corner = -(side // 2 + 0.5) * step
    name = "Spectrum of the image centre"
    return DisplayImage(decibels, step, (corner, corner), "NA", name, "dB", "magma", (-105, -35))
