"""Draw images as a publication figure of an exact size, with a scale bar and a colour bar."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from fpmscope.errors import ArgumentError, ErrorCode
from fpmscope.rendering.images import choose_scale_bar, to_grey
from fpmscope.rendering.regions import Bounds

if TYPE_CHECKING:  # matplotlib is slow to import, and the window starts without it
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MM_PER_INCH = 25.4
MM_PER_POINT = MM_PER_INCH / 72
FONT_SIZE_PT = 7  # within the limits of most journals
GAP_MM, COLOUR_BAR_MM, COLOUR_LABELS_MM = 1.5, 2.5, 12.0
MIN_WIDTH_MM, MAX_WIDTH_MM = 40, 1200
MIN_DPI, MAX_DPI = 50, 2400
MAX_PIXEL_COUNT = 50_000_000
FORMAT_BY_SUFFIX = {".png": "png", ".tif": "tiff", ".tiff": "tiff", ".pdf": "pdf", ".svg": "svg"}
LABEL_BOX = {"facecolor": "black", "alpha": 0.65, "linewidth": 0}


class Panel(NamedTuple):
    data: NDArray[Any]  # (h, w) values, or (h, w, 3) bytes
    bounds: Bounds  # of `data`, which may extend beyond the figure's crop
    limits: tuple[float, float]
    colormap: str = "gray"
    value_label: str = ""
    name: str = ""


@dataclass(frozen=True)
class FigureLayout:
    crop: Bounds  # of every panel
    width_mm: float = 89.0  # of the whole figure; one journal column
    dpi: int = 300
    scale_bar: bool = True
    colour_bar: bool = True
    split_fraction: float | None = None  # the first of two panels covers this part of the second
    unit: str = "µm"  # of `crop`; empty for no scale bar
    note: str = ""  # printed below the panels

    def __post_init__(self) -> None:
        for name, low, high in (
            ("width_mm", MIN_WIDTH_MM, MAX_WIDTH_MM),
            ("dpi", MIN_DPI, MAX_DPI),
        ):
            if not low <= (value := getattr(self, name)) <= high:
                message = f"{name} must be from {low} to {high}, not {value:g}."
                raise ArgumentError(message, parameter=name)
        if min(self.crop.height, self.crop.width) <= 0:
            raise ArgumentError("The crop is empty.", parameter="region")
        if self.width_px**2 * self.crop.height / self.crop.width > MAX_PIXEL_COUNT:
            raise ArgumentError(
                f"At {self.width_px} pixels wide, the figure exceeds the limit of "
                f"{MAX_PIXEL_COUNT // 10**6} million pixels. Reduce its width or its DPI.",
                ErrorCode.LIMIT_EXCEEDED,
                parameters=("width_mm", "dpi"),
            )

    @property
    def width_px(self) -> int:
        return round(self.width_mm / MM_PER_INCH * self.dpi)


def render_figure(panels: Sequence[Panel], layout: FigureLayout, file_format: str) -> bytes:
    """The file's content. In PDF and SVG, text stays editable and pixels are not resampled."""
    from matplotlib import rc_context

    is_vector = file_format in ("pdf", "svg")
    options = {"pil_kwargs": {"compression": "tiff_lzw"}} if file_format == "tiff" else {}
    style: Any = {"font.size": FONT_SIZE_PT, "pdf.fonttype": 42, "svg.fonttype": "none"}
    with rc_context(style | {"text.parse_math": False}), io.BytesIO() as file:
        figure = _draw_figure(panels, layout, "none" if is_vector else "auto")
        figure.savefig(file, format=file_format, **options)  # type: ignore[arg-type]
        return file.getvalue()


def _draw_figure(panels: Sequence[Panel], layout: FigureLayout, interpolation: str) -> "Figure":
    from matplotlib.figure import Figure

    crop, is_split = layout.crop, layout.split_fraction is not None and len(panels) == 2
    column_count = 1 if is_split else len(panels)
    has_colour_bar = layout.colour_bar and panels[-1].data.ndim == 2
    images_mm = layout.width_mm - has_colour_bar * (GAP_MM + COLOUR_BAR_MM + COLOUR_LABELS_MM)
    panel_width_mm = (images_mm - GAP_MM * (column_count - 1)) / column_count
    panel_height_mm = panel_width_mm * crop.height / crop.width
    line_mm = 1.5 * FONT_SIZE_PT * MM_PER_POINT
    note_lines = textwrap.wrap(layout.note, int(layout.width_mm / (0.4 * line_mm)))
    note_mm = len(note_lines) * line_mm
    px_per_mm = layout.width_px / layout.width_mm
    height_px = max(1, round((panel_height_mm + note_mm) * px_per_mm))
    # The margin keeps rounding from dropping a pixel.
    size_inches = (layout.width_px + 1e-6) / layout.dpi, (height_px + 1e-6) / layout.dpi
    figure = Figure(size_inches, layout.dpi)
    height_mm = panel_height_mm + note_mm

    def add_axes(left_mm: float, width_mm: float, inset_mm: float = 0) -> "Axes":
        bottom, height = note_mm + inset_mm, panel_height_mm - 2 * inset_mm
        left, width = left_mm / layout.width_mm, width_mm / layout.width_mm
        return figure.add_axes((left, bottom / height_mm, width, height / height_mm))

    if is_split and layout.split_fraction is not None:
        edge = layout.split_fraction
        spans = [(0.0, 0.0, edge), (0.0, edge, 1.0)]
    else:
        spans = [(index * (panel_width_mm + GAP_MM), 0, 1) for index in range(len(panels))]
    for panel, (left_mm, start, stop) in zip(panels, spans, strict=True):
        axes = add_axes(left_mm + start * panel_width_mm, (stop - start) * panel_width_mm)
        visible = crop.add_offset(0, start * crop.width)._replace(width=(stop - start) * crop.width)
        _draw_panel(axes, panel, visible, interpolation)
        if start:
            axes.axvline(visible.left, color="white", linewidth=1, clip_on=False)
    if layout.scale_bar and layout.unit:
        _draw_scale_bar(axes, crop.width, 0.6 / panel_width_mm * crop.width, layout.unit)
    if has_colour_bar:
        # The inset keeps the first and last tick labels on the page.
        bar_axes = add_axes(images_mm + GAP_MM, COLOUR_BAR_MM, min(1.5, panel_height_mm / 4))
        figure.colorbar(axes.images[0], bar_axes).set_label(panels[-1].value_label, labelpad=2)
        bar_axes.tick_params(length=2, pad=1.5)
        bar_axes.ticklabel_format(axis="y", useOffset=False, style="plain")
    figure.text(0.003, (note_mm - 0.8) / height_mm, "\n".join(note_lines), va="top")
    return figure


def _draw_panel(axes: "Axes", panel: Panel, visible: Bounds, interpolation: str) -> None:
    top, left, height, width = panel.bounds
    style: dict[str, Any] = {"interpolation": interpolation, "aspect": "auto"}
    style["extent"] = left, left + width, top + height, top
    if panel.data.ndim == 3:
        axes.imshow(to_grey(panel.data, *panel.limits), **style)
    else:
        axes.imshow(panel.data, panel.colormap, clim=panel.limits, **style)
    axes.set_xlim(visible.left, visible.left + visible.width)
    axes.set_ylim(visible.top + visible.height, visible.top)
    axes.set_axis_off()
    if panel.name:
        position: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
        box = LABEL_BOX | {"pad": 2}
        axes.annotate(panel.name, (0, 1), (5, -5), va="top", color="white", bbox=box, **position)


def _draw_scale_bar(axes: "Axes", width: float, thickness: float, unit: str) -> None:
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    length, label = choose_scale_bar(width)
    bar = AnchoredSizeBar(
        axes.transData, length, label if unit == "µm" else f"{length:g} {unit}", "lower right",
        pad=0.35, borderpad=0.5, sep=2, size_vertical=thickness, color="white", label_top=True,
    )  # fmt: skip
    bar.size_bar.get_children()[0].set_linewidth(0)  # an outline would lengthen the bar
    bar.patch.set(**LABEL_BOX)
    axes.add_artist(bar)
