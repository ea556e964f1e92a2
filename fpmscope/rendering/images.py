"""Convert arrays to 8-bit images, identically for exports, plots and the window."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpmscope.data.binning import halve_image
from fpmscope.data.capture import Capture, Frames
from fpmscope.data.report import Layer
from fpmscope.data.result import Image, Result
from fpmscope.files import replace_file_atomically, translate_write_errors
from fpmscope.optics import zernike
from fpmscope.optics.geometry import Floats, compute_sines
from fpmscope.region import Region
from fpmscope.rig import COLOURS, Colour

Uint8Image = NDArray[np.uint8]
"""(y, x) grey or (y, x, 3) RGB."""

WHITE_AMPLITUDE = 1.1
"""The amplitude shown as white: a little above clear slide, so that halos keep their shape."""

PHASE_COLORMAP = "viridis"
PUPIL_COLORMAP = "RdBu_r"
RANGE_SAMPLES = 250_000
MAX_TRANSPARENT_CONTRAST = 0.08


class LayerStyle(NamedTuple):
    label: str
    unit: str = ""
    colormap: str = "gray"


LAYER_STYLES = {
    "phase": LayerStyle("Phase (rad)", "rad", PHASE_COLORMAP),
    "depth": LayerStyle("Depth (µm)", "µm", "turbo"),
}


def get_layer_style(layer: Layer) -> LayerStyle:
    name = layer.removeprefix("physics_")
    return LAYER_STYLES.get(name, LayerStyle(name.capitalize()))


def merge_ranges(ranges: Sequence[tuple[float, float]]) -> tuple[float, float]:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def compute_display_range(image: NDArray[Any]) -> tuple[float, float]:
    """The values to display as black and as white, excluding outliers."""
    step = max(1, math.isqrt(image.shape[-2] * image.shape[-1] // RANGE_SAMPLES))
    sample = image[..., ::step, ::step]
    sample = sample[np.isfinite(sample)]
    low, high = map(float, np.percentile(sample, [0.2, 99.8])) if sample.size else (0.0, 1.0)
    return (low, high) if high > low else (low - 0.5, high + 0.5)


def to_grey(image: NDArray[Any], low: float, high: float) -> Uint8Image:
    scaled = np.subtract(image, low, dtype=np.float32)
    scaled *= 255 / (high - low)
    np.fmax(scaled, 0, out=scaled)  # which also maps NaN to black
    np.fmin(scaled, 255, out=scaled)
    return np.asarray(np.rint(scaled, out=scaled), np.uint8)


def to_rgb(amplitude: Frames, colours: Sequence[Colour]) -> Uint8Image:
    """A bright-field image from (colour, y, x) amplitudes. A single colour gives grey.

    A screen roughly squares its input, so amplitude needs no further gamma.
    """
    planes = {name: to_grey(amplitude[n], 0, WHITE_AMPLITUDE) for n, name in enumerate(colours)}
    return merge_channels(planes)


def merge_channels(planes: Mapping[Colour, Uint8Image]) -> Uint8Image:
    """RGB from one plane per colour. A missing colour is the mean of the others."""
    if len(planes) < len(COLOURS):
        first, last = (list(planes.values())[index] for index in (0, -1))
        interpolated = ((first.astype(np.uint16) + last + 1) // 2).astype(np.uint8)
        planes = {**dict.fromkeys(COLOURS, interpolated), **planes}
    return np.stack([planes[colour] for colour in COLOURS], axis=-1)


def apply_colormap(
    image: NDArray[Any], low: float, high: float, colormap: str = PHASE_COLORMAP
) -> Uint8Image:
    from matplotlib import colormaps

    table = colormaps[colormap](np.arange(256), bytes=True)[:, :3]
    return np.take(np.asarray(table, np.uint8), to_grey(image, low, high), axis=0)


def get_main_colour_index(colours: Sequence[Colour]) -> int:
    """The default for a single colour: green, for which objectives are best corrected."""
    return colours.index("green") if "green" in colours else 0


def is_transparent(amplitude: NDArray[Any], phase: NDArray[Any]) -> bool:
    """Whether phase contrast dominates amplitude contrast, as for unstained cells."""
    contrast = float(amplitude.std() / max(amplitude.mean(), 1e-12))
    return contrast < MAX_TRANSPARENT_CONTRAST and 3 * contrast < float(phase.std())


def choose_default_layer(result: Result) -> Layer:
    colour, level = get_main_colour_index(result.colours), result.levels[-1]
    transparent = is_transparent(level["amplitude"][colour], level["phase"][colour])
    return "phase" if transparent else "amplitude"


def make_thumbnail(result: Result, layer: Layer, max_side_px: int) -> Image:
    """(colour, y, x), halved to at most `max_side_px`, from the nearest pyramid level."""
    levels = [level[layer] for level in result.levels]
    image = next((level for level in levels if max(level.shape) <= max_side_px), levels[-1])[:]
    while max(image.shape) > max_side_px and min(image.shape[1:]) > 1:
        image = halve_image(image)
    return image


def read_raw_amplitude(capture: Capture, region: Region) -> Image:
    """(colour, y, x) under the LED nearest the axis, white-balanced as a result's amplitude is."""
    planes = []
    for stack in capture.stacks:
        frames, leds = stack.patterns.frame_indices, stack.patterns.led_indices
        led_nas = np.hypot(*compute_sines(stack.led_xyz_mm[leds]).T)
        tilt = np.where(stack.stored, np.bincount(frames, led_nas) / np.bincount(frames), np.inf)
        counts = stack.frames[int(tilt.argmin()), region.rows, region.columns]
        intensity: Image = counts - np.float32(capture.rig.camera.black_level or 0)
        amplitude: Image = np.sqrt(np.fmax(intensity, 0))
        white = float(np.percentile(amplitude[::4, ::4], 95))
        planes.append(amplitude / max(white, 1e-12))
    return np.array(planes, np.float32)


def compute_pupil_phase(zernike_rad: Mapping[int, float], side_px: int = 129) -> Floats:
    """The pupil's phase in radians from its Noll terms, with NaN outside the aperture."""
    x = np.linspace(-1, 1, side_px)
    y = x[:, None]
    phase = sum(rms * zernike.evaluate_mode(index, y, x) for index, rms in zernike_rad.items())
    return np.where(y * y + x * x <= 1, phase, np.nan)


def choose_scale_bar(width_um: float) -> tuple[float, str]:
    """The length in µm, and the label, of a bar of up to a quarter of `width_um`."""
    decade = 10.0 ** math.floor(math.log10(width_um / 4))
    length_um = max(step * decade for step in (1, 2, 5) if step * decade <= width_um / 4 * 1.001)
    return length_um, f"{length_um / 1000:g} mm" if length_um >= 1000 else f"{length_um:g} µm"


def save_png(
    pixels: Uint8Image,
    path: Path,
    pixel_um: float,
    note: str = "",
    phase_range: tuple[float, float] | None = None,
) -> None:
    """Write `pixels` unchanged, above a margin with the scale bar, colour bar and `note`."""
    from matplotlib import get_data_path
    from PIL import Image as Pillow
    from PIL import ImageDraw, ImageFont

    height, width = pixels.shape[:2]
    font_size = max(11, width // 50)
    font = ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), font_size)
    length_um, label = choose_scale_bar(width * pixel_um)
    bar_px = max(1, round(length_um / pixel_um))
    rows = [(np.zeros((font_size // 3, bar_px, 3), np.uint8), label)]
    if phase_range:
        ramp = apply_colormap(np.tile(np.linspace(0, 1, bar_px), (font_size, 1)), 0, 1)
        rows.append((ramp, "{:.2f} to {:.2f} rad".format(*phase_range)))
    lines = textwrap.wrap(note, max(8, int((width - 2 * font_size) / font.getlength("n"))))
    line_height = font_size * 3 // 2
    image = Pillow.fromarray(pixels)
    size = (width, height + (len(rows) + len(lines)) * line_height + font_size // 2)
    canvas = Pillow.new(image.mode, size, "white")
    canvas.paste(image)
    draw = ImageDraw.Draw(canvas)
    line_centres = count(height + font_size, line_height)
    for (bar, text), centre_y in zip(rows, line_centres, strict=False):
        canvas.paste(Pillow.fromarray(bar), (font_size, centre_y - len(bar) // 2))
        draw.text((bar_px + line_height, centre_y), text, "black", font, anchor="lm")
    for line, centre_y in zip(lines, line_centres, strict=False):
        draw.text((font_size, centre_y), line, "black", font, anchor="lm")
    with translate_write_errors(path), replace_file_atomically(path) as temporary_path:
        canvas.save(temporary_path, "PNG", compress_level=1)
