"""One layer of a result as an 8-bit image at full resolution."""

import math

from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.writers.job import ExportJob, format_warnings
from fpmscope.rendering import images

MAX_PIXELS = 400_000_000  # a PNG is assembled in memory


def write_files(job: ExportJob) -> None:
    """Without a colour: amplitude in all the result's colours, or phase in its main one."""
    (result,), (path,) = job.open_results(max_count=1), job.create_drafts(job.output)
    if math.prod(result.shape) > MAX_PIXELS:
        message = f"{job.source} exceeds {MAX_PIXELS // 10**6} megapixels. Export it as .rgb.tif."
        raise DataError(message, ErrorCode.LIMIT_EXCEEDED, path=job.source)
    layer = job.layer or images.choose_default_layer(result)
    colours, phase_range, note = result.colours, None, format_warnings([result])
    planes = result.layers[layer]
    index = colours.index(job.colour) if job.colour else images.get_main_colour_index(colours)
    if layer.endswith("phase"):
        phase_range = images.compute_display_range(phase := planes[index])
        pixels = images.apply_colormap(phase, *phase_range)
    elif not layer.endswith("amplitude"):
        low, high = images.compute_display_range(values := planes[index])
        pixels = images.to_grey(values, low, high)
        note += f" {layer.capitalize()}: black is {low:.3g}, white is {high:.3g}."
    elif job.colour or len(colours) == 1:
        pixels = images.to_grey(planes[index], 0, images.WHITE_AMPLITUDE)
    else:
        pixels = images.to_rgb(planes, colours)
    images.save_png(pixels, path, result.pixel_um, note.strip(), phase_range)
