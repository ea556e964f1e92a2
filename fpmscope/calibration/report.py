"""The one-page report: every step's metrics, warnings and charts."""

import textwrap
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure, SubFigure

from fpmscope import __version__
from fpmscope.calibration.step_result import StepResult
from fpmscope.calibration.step_table import STEPS
from fpmscope.rendering.plots import save_figure
from fpmscope.rig import Rig

A4_INCHES = (8.27, 11.69)
TEXT_COLUMNS, LINE_CHARACTERS, MIN_LINE_COUNT = 3, 54, 27
CHART_ROWS, CHART_COLUMNS = 5, 4
STATUS_COLOURS = {"good": "#1b6e2d", "doubtful": "#a15c00"}
UNPLOTTED_STEPS = ("devices", "focus")
StyledLine = tuple[str, dict[str, str]]


def save_report(rig: Rig, results: dict[str, StepResult], path: Path) -> None:
    """The suffix chooses the format."""
    with rc_context({"font.size": 6, "axes.titlesize": 6.5}):
        figure = Figure(figsize=A4_INCHES, dpi=200, layout="constrained")
        figure.get_layout_engine().set(rect=(0.04, 0.02, 0.92, 0.96))  # type: ignore[union-attr,call-arg]
        areas = figure.add_gridspec(3, height_ratios=[0.5, 3.1, 7.6])
        heading, text_area, plots = (figure.add_subfigure(areas[row]) for row in range(3))
        _draw_heading(heading, rig)
        _draw_results(text_area, results)
        plotted = [name for name in STEPS if name in results and name not in UNPLOTTED_STEPS]
        charts = [chart for name in plotted for chart in results[name].charts]
        grid = plots.add_gridspec(CHART_ROWS, CHART_COLUMNS, hspace=0.04, wspace=0.04)
        # The verification images come last, in a separate row.
        verify_count = len(results["verify"].charts)
        last_row = -(-(len(charts) - verify_count) // CHART_COLUMNS) * CHART_COLUMNS
        cells = [*range(len(charts) - verify_count), *range(last_row, last_row + verify_count)]
        for cell, chart in zip(cells, charts, strict=True):
            chart.draw_chart(plots.add_subplot(grid[cell]))
        save_figure(figure, path)


def _draw_heading(area: SubFigure, rig: Rig) -> None:
    assert rig.calibration and rig.calibration.date
    title = textwrap.shorten(f"Calibration of {rig.name or 'the microscope'}", 70)
    note = f"{rig.calibration.date:%Y-%m-%d %H:%M}, fpmscope {__version__}"
    if rig.calibration.simulated:
        note += ". SIMULATED: these parameters describe no real microscope."
    area.text(0.005, 0.95, title, size=14, va="top", parse_math=False)
    area.text(0.005, 0.4, note, size=8, va="top")


def _draw_results(area: SubFigure, results: dict[str, StepResult]) -> None:
    blocks = [_format_step_result(step.title, results.get(name)) for name, step in STEPS.items()]
    lengths = [len(block) for block in blocks]
    line_count = max(MIN_LINE_COUNT, sum(lengths) // TEXT_COLUMNS + max(lengths) // 2)
    column = row = 0
    for block in blocks:
        if row + len(block) > line_count + 1 and column < TEXT_COLUMNS - 1:
            column, row = column + 1, 0
        for text, style in block:
            position = 0.005 + column / TEXT_COLUMNS, 1 - row / (line_count + 2)
            area.text(*position, text, va="top", parse_math=False, **style)  # type: ignore[arg-type]
            row += 1


def _format_step_result(title: str, result: StepResult | None) -> list[StyledLine]:
    if result is None:
        return [(f"{title}: not measured", {"weight": "bold", "color": "0.5"}), ("", {})]
    status = "good" if result.is_ok else "doubtful"
    style = {"color": STATUS_COLOURS[status]}
    metrics = [f"{name}: {value}" for name, value in result.metrics.items()] or [result.summary]
    return [
        (f"{title}: {status}", {"weight": "bold", **style}),
        *((line, {}) for metric in metrics for line in _wrap_text(metric)),
        *((line, style) for warning in result.warnings for line in _wrap_text(str(warning))),
        ("", {}),
    ]


def _wrap_text(text: str) -> list[str]:
    return textwrap.wrap(text, LINE_CHARACTERS, subsequent_indent="   ", max_lines=4)
