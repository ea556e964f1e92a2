"""Save a stored result, or two side by side, as a publication figure."""

import math
from pathlib import Path

from fpmscope.data.report import Layer
from fpmscope.data.result import Result
from fpmscope.errors import ArgumentError, ErrorCode, StoreError
from fpmscope.files import get_store_name, replace_file_atomically, translate_write_errors
from fpmscope.formats.writers.job import format_warnings
from fpmscope.rendering import images, regions
from fpmscope.rendering.figure import FORMAT_BY_SUFFIX, FigureLayout, Panel, render_figure
from fpmscope.rendering.regions import Bounds, Viewport
from fpmscope.rig import Colour
from fpmscope.rig.plan import MIN_SIDE_PX, RoiSettings
from fpmscope.rig.validation import validate_arguments
from fpmscope.store.metadata import check_outside_store
from fpmscope.store.result_store import open_result


@validate_arguments
def export_figure(
    source: str | Path,
    output: str | Path,
    *,
    layer: Layer | None = None,
    colour: Colour | None = None,
    time: int = 0,
    position: int = 0,
    region: str | None = None,
    compare: str | Path | None = None,
    display_range: tuple[float, float] | None = None,
    colormap: str | None = None,
    width_mm: float = FigureLayout.width_mm,
    dpi: int = FigureLayout.dpi,
    scale_bar: bool = True,
    colour_bar: bool = True,
    overwrite: bool = False,
) -> Path:
    """Write a .png, .tif, .pdf or .svg of `width_mm`, and return its path.

    `region` is WIDTHxHEIGHT, centred, or WIDTHxHEIGHT+LEFT+TOP, in the result's pixels. The result
    `compare` is drawn to the right, with the same region and display range. By default, a
    transparent sample shows its phase, and any other its amplitude in all its colours.
    """
    from matplotlib import colormaps

    output = Path(output)
    file_format = check_figure_path(output, overwrite)
    if colormap is not None and colormap not in colormaps:
        message = f"colormap {colormap!r} is not one of matplotlib's, such as gray or viridis."
        raise ArgumentError(message, parameter="colormap")
    if display_range and not -math.inf < display_range[0] < display_range[1] < math.inf:
        message = f"display_range must be finite and ascending, not {display_range}."
        raise ArgumentError(message, parameter="display_range")
    results = [open_result(path, time, position) for path in (source, compare) if path]
    layer, crop = layer or images.choose_default_layer(results[0]), _parse_crop(results[0], region)
    layout = FigureLayout(crop, width_mm, dpi, scale_bar, colour_bar, note=format_warnings(results))
    panels = [_read_panel(result, results[0], layer, colour, layout) for result in results]
    if len({panel.data.ndim for panel in panels}) > 1:
        message = "Only one of the two results has several colours. Select a colour."
        raise ArgumentError(message, parameter="colour")
    limits = display_range or images.merge_ranges([panel.limits for panel in panels])
    if display_range and panels[0].data.ndim == 3:  # from amplitude to the composite's bytes
        limits = limits[0] * 255 / images.WHITE_AMPLITUDE, limits[1] * 255 / images.WHITE_AMPLITUDE
    panels = [
        panel._replace(limits=limits, colormap=colormap or panel.colormap, name=name)
        for panel, name in zip(
            panels, map(_format_caption, results) if compare else [""], strict=True
        )
    ]
    write_figure(render_figure(panels, layout, file_format), output)
    return output


def check_figure_path(path: Path, overwrite: bool) -> str:
    """Returns the file format that the suffix selects."""
    check_outside_store(path)
    if path.suffix.lower() not in FORMAT_BY_SUFFIX:
        message = f"A figure cannot be saved as {path.name}. Use {', '.join(FORMAT_BY_SUFFIX)}."
        raise StoreError(message, ErrorCode.INVALID_OUTPUT_PATH, path=path)
    if path.is_dir() or (path.exists() and not overwrite):
        message = f"{path} already exists. Choose another name, or set overwrite."
        raise StoreError(message, ErrorCode.OUTPUT_EXISTS, parameter="overwrite", path=path)
    return FORMAT_BY_SUFFIX[path.suffix.lower()]


def write_figure(content: bytes, path: Path) -> None:
    with translate_write_errors(path), replace_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def _format_caption(result: Result) -> str:
    return get_store_name(result.path or Path()) + " (failed)" * (result.verdict.status == "failed")


def _parse_crop(result: Result, region: str | None) -> Bounds:
    if region is None:
        return regions.get_result_bounds(result)
    try:
        crop = RoiSettings.model_validate(region).resolve_region(result.shape)
    except ValueError:
        crop = None
    if crop is None or not crop.is_inside(result.shape):
        raise ArgumentError(
            f"region must be WIDTHxHEIGHT or WIDTHxHEIGHT+LEFT+TOP, from {MIN_SIDE_PX} pixels per "
            f"side and within the result's {result.shape[1]}x{result.shape[0]}, not {region!r}.",
            parameter="region",
        )
    return Bounds(*(length_px * result.pixel_um for length_px in crop))


def _read_panel(
    result: Result, reference: Result, layer: Layer, colour: Colour | None, layout: FigureLayout
) -> Panel:
    for name, value, choices in ("layer", layer, result.layers), ("colour", colour, result.colours):
        if value not in (None, *choices):
            message = f"{result.path} has no {name} {value!r}, only {', '.join(choices)}."
            raise ArgumentError(message, parameter=name)
    colours = result.colours
    indices = [colours.index(colour) if colour else images.get_main_colour_index(colours)]
    if is_composite := layer.endswith("amplitude") and colour is None and len(colours) > 1:
        indices = list(range(len(colours)))
    y_um, x_um = regions.compute_offset_um(result, reference)
    viewport = Viewport(layout.crop.add_offset(-y_um, -x_um), layout.crop.width / layout.width_px)
    planes, pixel_um, corner = regions.read_region(result, layer, indices, viewport)
    if not planes.size:
        raise ArgumentError(f"{result.path} does not cover the region.", parameter="region")
    height, width = planes.shape[1:]
    bounds = Bounds(*corner, height * pixel_um, width * pixel_um).add_offset(y_um, x_um)
    if is_composite:
        return Panel(images.to_rgb(planes, colours), bounds, (0, 255))
    style = images.get_layer_style(layer)
    limits = images.compute_display_range(planes[0])
    return Panel(planes[0], bounds, limits, style.colormap, style.label)
