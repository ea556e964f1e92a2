"""A result's amplitude as a tiled, pyramidal, 8-bit RGB TIFF, for pathology software.

OpenSlide looks for pyramid levels among the pages, and Bio-Formats among the first page's sub-IFDs.
So each level is written once, as a sub-IFD, and is then also linked into the chain of pages.
"""

import math
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile

from fpmscope.data.result import Image, Result
from fpmscope.formats.writers.job import ExportJob, format_warnings
from fpmscope.formats.writers.ome_tiff import CLASSIC_TIFF_BYTES
from fpmscope.formats.writers.tiles import TILE_PX, iter_tiles
from fpmscope.rendering import images

CLEAR_LEVEL = 245  # of 255, as from a slide scanner; it leaves room for noise and halos


def write_files(job: ExportJob) -> None:
    (result,), (path,) = job.open_results(max_count=1), job.create_drafts(job.output)
    levels = [level["amplitude"] for level in result.levels]
    gains = _measure_white_balance(images.make_thumbnail(result, "amplitude", 1024))
    sizes = [math.prod(planes.shape[1:]) for planes in levels]

    def iter_level(level: int) -> Iterator[images.Uint8Image]:
        return iter_tiles(
            levels[level].shape[1:],
            lambda *where: images.to_rgb(levels[level][:, *where] * gains, result.colours),
            lambda done: job.report_progress(
                (sum(sizes[:level]) + done * sizes[level]) / sum(sizes)
            ),
        )

    is_big, sub_count = 3.1 * sum(sizes) > CLASSIC_TIFF_BYTES, len(levels) - 1
    with tifffile.TiffWriter(path, bigtiff=is_big, ome=False) as tiff:
        for level, planes in enumerate(levels):
            tiff.write(
                iter_level(level),
                shape=(*planes.shape[1:], 3),
                dtype=np.uint8,
                photometric="rgb",
                tile=(TILE_PX, TILE_PX),
                compression="zlib",
                compressionargs={"level": 1},
                predictor=True,
                resolution=(1e4 / (result.pixel_um * 2**level),) * 2,
                resolutionunit="CENTIMETER",
                subfiletype=1 if level else 0,
                description=None if level else _build_ome_xml(result),
                metadata=None,
                buffersize=2**24,
                subifds=None if level else sub_count or None,
            )
    if sub_count:
        _link_pages(path)


def _measure_white_balance(amplitude: Image) -> Image:
    """(colour, 1, 1) gains that bring the pixels that are clear in every colour to CLEAR_LEVEL."""
    darkest = amplitude.min(axis=0)
    is_clear = darkest >= 0.95 * np.quantile(darkest, 0.99)
    clear = np.median(amplitude[:, is_clear], axis=1)
    # Without clear slide, the result's own normalisation is the better estimate.
    clear = clear if clear.min() > 0.9 else np.ones_like(clear)
    return np.asarray(images.WHITE_AMPLITUDE * CLEAR_LEVEL / 255 / clear[:, None, None], np.float32)


def _build_ome_xml(result: Result) -> bytes:
    xml, shape = tifffile.OmeXml(), (*result.shape, 3)
    metadata = dict.fromkeys(["PhysicalSizeX", "PhysicalSizeY"], result.pixel_um)  # µm by default
    note = {"Description": text} if (text := format_warnings([result])) else {}
    xml.addimage(np.uint8, shape, (1, 1, 1, *shape), axes="YXS", **metadata, **note)
    return xml.tostring(declaration=True).encode()


def _link_pages(path: Path) -> None:
    with tifffile.TiffFile(path) as tiff:
        sub_ifds = tiff.pages.first.subifds or ()
    for offset in sub_ifds:
        with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
            file.seek(tiff.pages.next_page_offset or 0)
            file.write(struct.pack(tiff.tiff.offsetformat, offset))
