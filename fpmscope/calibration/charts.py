"""The charts of a step, as plain data that the wizard and the report both draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fpmscope.rig import Board, Led

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LED_MAP_SIDE_PX = 256  # for boards that are not grids
PLOT_COLOURS = {
    "red": "#e5484d",
    "green": "#2aa862",
    "blue": "#3f83ee",
    "measured": "#f0a500",
    "nominal": "#38bdf8",
    "plain": "#8891a0",
}


@dataclass(frozen=True)
class CircleMarker:
    """In the image's pixels."""

    y: float
    x: float
    radius: float
    colour: str = "measured"


@dataclass(frozen=True)
class ImageChart:
    title: str
    values: NDArray[Any]
    width_um: float | None = None  # for a scale bar
    colour_map: str = "gray"
    limits: tuple[float, float] | None = None
    unit: str | None = None  # for a colour bar
    circles: Sequence[CircleMarker] = ()

    def draw_chart(self, axes: "Axes") -> None:
        from matplotlib.patches import Circle

        from fpmscope.rendering import images, plots

        low, high = self.limits or images.compute_display_range(self.values)
        style: dict[str, Any] = {"cmap": self.colour_map, "vmin": low, "vmax": high}
        height, width = self.values.shape[:2]
        scale = (self.width_um or width) / width
        if self.width_um:
            artist = plots.draw_image(axes, self.values, self.width_um, self.title, **style)
        else:
            artist = axes.imshow(self.values, extent=(0, width, height, 0), **style)
            axes.set(title=self.title, xticks=[], yticks=[])
        if self.unit is not None:
            plots.add_colour_bar(axes, artist, self.unit)
        for circle in self.circles:
            centre = (circle.x + 0.5) * scale, (circle.y + 0.5) * scale
            outline = Circle(centre, circle.radius * scale, fill=False, lw=1.3)
            line_style = "--" if circle.colour == "nominal" else "-"
            outline.set(ec=PLOT_COLOURS[circle.colour], ls=line_style)
            axes.add_artist(outline)


def render_led_map(
    title: str,
    board: Board,
    values: Mapping[Led, float],
    markers: Sequence[tuple[Led, float, str]] = (),
    **style: Any,
) -> ImageChart:
    """Draw one value per LED at its position. A marker is (LED, radius in pitches, colour)."""
    layout = board.layout
    scale = 1 if layout.is_grid else max(1, round(LED_MAP_SIDE_PX / max(layout.map_shape)))
    side, margin = max(1, round(0.7 * scale)), 0 if layout.is_grid else scale // 2
    corners = {
        led: (round(y * scale) + margin, round(x * scale) + margin)
        for led, (y, x) in layout.map_positions.items()
    }
    pixels = np.full(np.max(list(corners.values()), axis=0) + side + margin, np.nan)
    for led, value in values.items():
        top, left = corners[led]
        pixels[top : top + side, left : left + side] = value
    centres = {led: (y + (side - 1) / 2, x + (side - 1) / 2) for led, (y, x) in corners.items()}
    circles = [CircleMarker(*centres[led], size * scale, colour) for led, size, colour in markers]
    return ImageChart(title, pixels, colour_map="cividis", circles=circles, **style)


@dataclass(frozen=True)
class ChartSeries:
    x: ArrayLike
    y: ArrayLike
    colour: str = "measured"
    style: Literal["line", "dots", "steps"] = "line"


@dataclass(frozen=True)
class LineChart:
    title: str
    x_label: str
    y_label: str
    series: Sequence[ChartSeries]
    logarithmic: bool = False

    def draw_chart(self, axes: "Axes") -> None:
        for series in self.series:
            marker = "o" if series.style == "dots" else "-"
            (line,) = axes.plot(series.x, series.y, marker, markersize=3.5, linewidth=1.2)
            line.set(color=PLOT_COLOURS[series.colour])
            line.set_drawstyle("steps-pre" if series.style == "steps" else "default")
        axes.set(title=self.title, xlabel=self.x_label, ylabel=self.y_label)
        axes.set(yscale="log" if self.logarithmic else "linear", box_aspect=0.8)
        axes.spines[["top", "right"]].set_visible(False)


Chart = ImageChart | LineChart


def plot_fit(
    title: str, labels: tuple[str, str], x: ArrayLike, y: ArrayLike, fit: ArrayLike
) -> Chart:
    """Measured points with the line that was fitted to them. `labels` are those of x and y."""
    series = ChartSeries(x, fit, "plain"), ChartSeries(x, y, style="dots")
    return LineChart(title, *labels, series)
