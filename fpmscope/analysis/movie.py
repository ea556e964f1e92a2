"""MP4 and GIF movies of the measured phase. One pixel of the image is one pixel of the movie."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from fpmscope.analysis.overlay import TRACK_COLOURS, compute_track_lines, find_outlines, format_time
from fpmscope.analysis.table import CellTable
from fpmscope.cancellation import CancelToken
from fpmscope.rendering.images import Uint8Image, choose_scale_bar, to_grey

FRAMES_PER_S = 5
MIN_WIDTH_PX = 300  # for the caption
GREY_COUNT = 256 - len(TRACK_COLOURS)  # a GIF has 256 colours
PALETTE = np.vstack([np.linspace([0] * 3, 255, GREY_COUNT).round(), TRACK_COLOURS]).astype(np.uint8)


def save_movie(table: CellTable, cancel: CancelToken, path: Path) -> None:
    """The suffix of `path` is .mp4 or .gif."""
    import av  # slow to import

    is_gif = path.suffix == ".gif"
    with av.open(str(path), "w") as container:
        codec, options = ("gif", {}) if is_gif else ("libx264", {"crf": "16", "preset": "fast"})
        stream: Any = container.add_stream(codec, FRAMES_PER_S, options)
        for frame in range(len(table.time_points["time_index"])):
            cancel.check()
            indices = render_frame(table, frame)
            if frame == 0:
                stream.cctx.height, stream.cctx.width = indices.shape
                stream.cctx.pix_fmt = "pal8" if is_gif else "yuv420p"
            argb = np.insert(PALETTE, 0, 255, axis=1)
            pixels: Any = (indices, argb) if is_gif else PALETTE[indices]
            image = av.VideoFrame.from_ndarray(pixels, "pal8" if is_gif else "rgb24")
            container.mux(stream.encode(image))
        container.mux(stream.encode())


def render_frame(table: CellTable, frame: int) -> Uint8Image:
    """Indices into PALETTE: the image with its outlines and tracks, above a caption."""
    from matplotlib import get_data_path

    images = table.images
    assert images is not None
    phase, labels = images.read_frame(frame)
    grey = to_grey(phase, *images.display_range_rad).astype(np.uint16) * (GREY_COUNT - 1) // 255
    outlines = find_outlines(labels)
    is_drawn = (outlines > 0) & ~np.isin(outlines, list(table.excluded_tracks))
    grey[is_drawn] = GREY_COUNT + outlines[is_drawn] % len(TRACK_COLOURS)
    image = Pillow.fromarray(grey.astype(np.uint8))
    draw = ImageDraw.Draw(image)
    for colour, line in enumerate(compute_track_lines(table, frame), GREY_COUNT):
        for track in np.split(line / images.pixel_um, np.flatnonzero(np.isnan(line[:, 0]))):
            if len(points := track[np.isfinite(track[:, 0])]) > 1:
                draw.line(points.ravel().tolist(), colour)

    # H.264 needs even sides. The canvas is padded, because scaling would falsify the scale bar.
    width = max(image.width + image.width % 2, MIN_WIDTH_PX)
    size = max(11, width // 50)
    font = ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
    note = "Phase, {:.2f} to {:.2f} rad. ".format(*images.display_range_rad) + table.warning_text
    notes, line_px = textwrap.wrap(note, int(width / font.getlength("n"))), size * 3 // 2
    height = image.height + (len(notes) + 1) * line_px + size
    canvas = Pillow.new("L", (width, height + height % 2))
    canvas.paste(image)
    draw, white = ImageDraw.Draw(canvas), GREY_COUNT - 1
    first_y = image.height + size * 5 // 4
    length_um, label = choose_scale_bar(image.width * images.pixel_um)
    bar_px = max(1, round(length_um / images.pixel_um))
    draw.rectangle((size, first_y - size // 5, size + bar_px - 1, first_y + size // 5), white)
    draw.text((bar_px + size * 3 // 2, first_y), label, white, font, anchor="lm")
    draw.text((width - size, first_y), format_time(table, frame), white, font, anchor="rm")
    for index, text in enumerate(notes):
        draw.text((size, first_y + (index + 1) * line_px), text, white, font, anchor="lm")
    return np.asarray(canvas)
