"""The overview figure, and the panels that it shares with the PDF report."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from numpy.typing import NDArray

from fpmscope.data.capture import Capture
from fpmscope.data.report import ColourReport
from fpmscope.data.result import Result
from fpmscope.files import replace_file_atomically, translate_write_errors
from fpmscope.region import Region
from fpmscope.rendering import images

PANEL_PX = 1300


def save_overview(capture: Capture, result: Result, path: Path) -> None:
    """A raw frame, the amplitude, the phase and the pupil, and enlarged central crops."""
    figure = Figure(figsize=(15, 8), dpi=100, layout="constrained")
    panels = figure.subplots(2, 4, width_ratios=[1, 1, 1, 0.7])
    region = result.report.region_px
    raw = images.to_rgb(images.read_raw_amplitude(capture, region), capture.colours)
    draw_image(panels[0, 0], raw, result.shape[1] * result.pixel_um, "One raw frame")
    draw_amplitude(panels[0, 1], result)
    phase_range = draw_phase(panels[0, 2], result).get_clim()

    side = min(128, min(region.shape) // 3 + 1)  # camera pixels
    crop, zoom = Region(0, 0, *region.shape).crop_centre(side), result.shape[1] / region.width
    coarse = crop.rows, crop.columns
    fine = tuple(slice(round(part.start * zoom), round(part.stop * zoom)) for part in coarse)
    colour, side_um = images.get_main_colour_index(result.colours), side * capture.pixel_um
    amplitude = images.to_rgb(result.layers["amplitude"][:, *fine], result.colours)
    phase = images.apply_colormap(result.layers["phase"][colour, *fine], *phase_range)
    for axes, image in zip(panels[1], (raw[coarse], amplitude, phase), strict=False):
        draw_image(axes, image, side_um, "Centre, enlarged")

    entry = result.report.colours[colour]
    draw_pupil(panels[0, 3], entry)
    verdict = result.verdict
    summary_lines = [
        *(["Simulated data"] if result.report.simulated else []),
        f"Method: {result.report.method}",
        f"Resolution: {entry.resolution_um:.2f} µm",
        f"One frame: {entry.wavelength_um / entry.na:.2f} µm",
        f"Defocus: {entry.defocus_um:+.1f} µm",
        "",
        textwrap.fill(f"Verdict: {verdict.status}. {verdict.summary}", 32),
    ]
    panels[1, 3].set_axis_off()
    text = "\n".join(summary_lines)
    panels[1, 3].text(0, 1, text, va="top", size=11, linespacing=1.5, parse_math=False)
    save_figure(figure, path)


def save_figure(figure: Figure, path: Path) -> None:
    with translate_write_errors(path), replace_file_atomically(path) as temporary_path:
        figure.savefig(temporary_path)


def draw_image(
    axes: Axes, image: NDArray[Any], width_um: float, title: str, **style: Any
) -> AxesImage:
    """An image with its scale bar."""
    height_um = width_um * image.shape[0] / image.shape[1]
    artist = axes.imshow(image, extent=(0, width_um, height_um, 0), **style)
    axes.set(title=title, xticks=[], yticks=[])
    length_um, label = images.choose_scale_bar(width_um)
    bar = AnchoredSizeBar(
        axes.transData, length_um, label, "lower right", pad=0.3, borderpad=0.4, sep=3,
        size_vertical=width_um / 120,
    )  # fmt: skip
    bar.patch.set(alpha=0.8, linewidth=0)
    axes.add_artist(bar)
    return artist


def draw_amplitude(axes: Axes, result: Result) -> None:
    image = images.to_rgb(images.make_thumbnail(result, "amplitude", PANEL_PX), result.colours)
    draw_image(axes, image, result.shape[1] * result.pixel_um, "Amplitude")


def draw_phase(axes: Axes, result: Result) -> AxesImage:
    colour = images.get_main_colour_index(result.colours)
    phase = images.make_thumbnail(result, "phase", PANEL_PX)[colour]
    width_um, title = result.shape[1] * result.pixel_um, f"Phase, {result.colours[colour]}"
    artist = draw_image(axes, phase, width_um, title, cmap=images.PHASE_COLORMAP)
    artist.set_clim(images.compute_display_range(phase))
    add_colour_bar(axes, artist, "rad")
    return artist


def draw_pupil(axes: Axes, entry: ColourReport) -> None:
    phase = images.compute_pupil_phase(entry.zernike_rad, 257)
    limit = max(0.1, float(np.nanmax(np.abs(phase))))
    artist = axes.imshow(phase, cmap=images.PUPIL_COLORMAP, vmin=-limit, vmax=limit)
    axes.set_title(f"Pupil phase, {entry.colour}")
    axes.set_axis_off()
    add_colour_bar(axes, artist, "rad")


def add_colour_bar(axes: Axes, artist: Any, unit: str) -> None:
    axes.figure.colorbar(artist, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=unit)
