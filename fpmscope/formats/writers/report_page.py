"""A result on one A4 page, for a lab book."""

import textwrap
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from fpmscope.data.report import ColourReport, Report
from fpmscope.data.result import Result
from fpmscope.files import get_store_name
from fpmscope.formats.writers.job import ExportJob
from fpmscope.rendering import plots
from fpmscope.rendering.images import get_main_colour_index

STATUS_COLOURS = {"good": "#1b6e2d", "doubtful": "#a15c00", "failed": "#c01818"}
LINE_WIDTH, MAX_LINES = 108, 12
RESIDUAL_SCALE: dict[str, Any] = {"vmin": 0, "vmax": 50, "cmap": "magma_r"}  # per cent
METRICS: dict[str, Callable[[ColourReport], str]] = {
    "Wavelength": lambda entry: f"{entry.wavelength_um * 1000:.0f} nm",
    "Resolution": lambda entry: f"{entry.resolution_um:.2f} µm",
    "Defocus": lambda entry: f"{entry.defocus_um:+.1f} µm",
    "Effective NA": lambda entry: f"{entry.na:.3f}",
    "Residual": lambda entry: f"{entry.residual:.1%}",
    "Board shift": lambda entry: _format_pose(entry, "{shift_mm[0]:+.2f}, {shift_mm[1]:+.2f} mm"),
    "Board rotation": lambda entry: _format_pose(entry, "{rotation_deg:+.2f}°"),
    "Board height": lambda entry: _format_pose(entry, "{height_change_mm:+.1f} mm"),
}


def _format_pose(entry: ColourReport, template: str) -> str:
    return template.format_map(entry.pose.model_dump()) if entry.pose else "no board"


def write_files(job: ExportJob) -> None:
    (result,), (path,) = job.open_results(max_count=1), job.create_drafts(job.output)
    report, title = result.report, get_store_name(job.source)
    entry = report.colours[get_main_colour_index(result.colours)]
    margins = ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.08, rect=(0.05, 0.035, 0.9, 0.93))
    page = Figure(figsize=(8.27, 11.69), dpi=200, layout=margins)
    bands = page.add_gridspec(5, height_ratios=[2.0, 3.6, 2.1, 2.1, 1.7])
    header, images, pupil, fit, footer = (page.add_subfigure(bands[band]) for band in range(5))
    _draw_heading(header.subplots(), result, title)
    amplitude, phase = images.subplots(1, 2)
    plots.draw_amplitude(amplitude, result)
    plots.draw_phase(phase, result)
    pupil_axes, terms = pupil.subplots(1, 2, width_ratios=[1, 2])
    plots.draw_pupil(pupil_axes, entry)
    _draw_zernike_terms(terms, report)
    leds, tiles, curve = fit.subplots(1, 3)
    _draw_led_residuals(leds, entry)
    _draw_tile_residuals(tiles, entry)
    _draw_error_curves(curve, report)
    _draw_metrics_table(footer.subplots(), report)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # missing glyphs
        page.savefig(path, format="pdf", metadata={"Title": title})


def _draw_heading(axes: Axes, result: Result, title: str) -> None:
    report, (height, width) = result.report, result.shape
    axes.set_axis_off()

    def draw_text(y: float, text: str, size: float, **style: Any) -> None:
        style |= {"va": "top", "linespacing": 1.3, "parse_math": False, "in_layout": False}
        axes.text(0, y, text, size=size, **style)

    draw_text(1, title[:50] + (" (simulated)" if report.simulated else ""), 15, weight="bold")
    position = f"position {result.position}, " * (result.position_count > 1)
    size = f"{width} × {height} pixels of {result.pixel_um:.4g} µm"
    method = f"method {report.method}, fpmscope {report.versions.get('fpmscope', '')}"
    draw_text(0.84, f"Time point {result.time}, {position}{size}, {method}", 8.5)
    verdict, colour = report.verdict, STATUS_COLOURS[report.verdict.status]
    draw_text(0.71, f"Verdict: {verdict.status}", 11, color=colour, weight="bold")
    lines = textwrap.wrap(verdict.summary, LINE_WIDTH)
    for advice in verdict.advice:
        lines += textwrap.wrap(advice, LINE_WIDTH, initial_indent="• ", subsequent_indent="   ")
    if len(lines) > MAX_LINES:
        lines[MAX_LINES - 1 :] = ["(Truncated: the result's report has the rest.)"]
    draw_text(0.59, "\n".join(lines), min(8.5, 64 / len(lines or [""])))


def _draw_zernike_terms(axes: Axes, report: Report) -> None:
    step = 0.8 / len(report.colours)
    for index, entry in enumerate(report.colours):
        positions = np.array(list(entry.zernike_rad)) + step * (index + 0.5) - 0.4
        axes.bar(positions, list(entry.zernike_rad.values()), step, color=f"tab:{entry.colour}")
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set(title="Zernike terms", xlabel="Noll index (4 is defocus)", ylabel="RMS, rad")
    axes.set_xticks(list(report.colours[0].zernike_rad))


def _draw_led_residuals(axes: Axes, entry: ColourReport) -> None:
    y, x = np.transpose(entry.illumination_na)
    area, percentages = min(40, 5000 / len(x)), 100 * np.array(entry.led_residual, float)
    artist = axes.scatter(x, y, area, percentages, edgecolors="grey", lw=0.2, **RESIDUAL_SCALE)
    axes.add_patch(Circle((0, 0), entry.na, fill=False, linewidth=0.7))
    axes.set(title="Residual by LED", xlabel="illumination NA", aspect="equal")
    axes.invert_yaxis()
    plots.add_colour_bar(axes, artist, "%")


def _draw_tile_residuals(axes: Axes, entry: ColourReport) -> None:
    artist = axes.imshow(100 * np.array(entry.tile_residual), **RESIDUAL_SCALE)
    axes.set(title="Residual by tile", xticks=[], yticks=[])
    plots.add_colour_bar(axes, artist, "%")


def _draw_error_curves(axes: Axes, report: Report) -> None:
    for entry in report.colours:
        iterations = range(1, len(entry.error_curve) + 1)
        axes.plot(iterations, entry.error_curve, ".-", color=f"tab:{entry.colour}")
    axes.set(title="Error", xlabel="iteration", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def _draw_metrics_table(axes: Axes, report: Report) -> None:
    axes.set_axis_off()
    rows = [[name, *map(format_metric, report.colours)] for name, format_metric in METRICS.items()]
    labels = ["", *(entry.colour for entry in report.colours)]
    table = axes.table(rows, colLabels=labels, cellLoc="left", colLoc="left", bbox=Bbox.unit())
    table.auto_set_font_size(False)
    table.set_fontsize(8.5)
    for cell in table.get_celld().values():
        cell.set(linewidth=0.3, edgecolor="grey")
        cell.visible_edges = "horizontal"
