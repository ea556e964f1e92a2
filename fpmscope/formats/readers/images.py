"""TIFF, PNG and BMP: a file for each frame, or all frames in one TIFF."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import tifffile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.PngImagePlugin import PngImageFile

from fpmscope.data.limits import check_frame_shape
from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers.source import (
    Frame,
    FrameSource,
    SourceMetadata,
    translate_decode_errors,
)

TIFF_SUFFIXES = (".tif", ".tiff", ".btf")
SUFFIXES = (*TIFF_SUFFIXES, ".png", ".bmp")

# tifffile logs every non-standard tag. Real damage gives a wrong frame count or an exception.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def is_stack(path: Path) -> bool:
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return False
    with translate_decode_errors(path), tifffile.TiffFile(path) as tiff:
        if (tiff.imagej_metadata or {}).get("images", 1) > 1:
            return True
        later_pages = (tiff.pages.get(index) for index in range(1, min(len(tiff.pages), 3)))
        return any(page.shape == tiff.pages.first.shape for page in later_pages)


def read_image(path: Path) -> Frame:
    with translate_decode_errors(path):
        if path.suffix.lower() in TIFF_SUFFIXES:
            with tifffile.TiffFile(path) as tiff:
                return _read_page(tiff.pages.first, path)
        is_png = path.suffix.lower() == ".png"
        with (PngImageFile if is_png else BmpImageFile)(path) as image:
            check_frame_shape(image.height, image.width, path)
            if is_png:  # Pillow would truncate 16-bit colour to 8 bits
                return _drop_alpha(imagecodecs.png_decode(path.read_bytes()))
            return np.asarray(image if image.mode == "L" else image.convert("RGB"))


def open_image_files(
    paths: Sequence[Path], label: str, read_frame: Callable[[Path], Frame] = read_image
) -> FrameSource:
    """One frame from each file, in the order given."""
    first = read_frame(paths[0])

    def iter_frames() -> Iterator[Frame]:
        for path in paths:
            yield _require_same_format(read_frame(path), str(path), first, paths[0].name)

    source_path, shape = paths[0].parent if len(paths) > 1 else paths[0], (len(paths), *first.shape)
    return FrameSource(source_path, label, shape, first.dtype, iter_frames)


def open_tiff(path: Path, led_count: int) -> list[FrameSource]:
    """A multi-page TIFF. One with channels, from OME or ImageJ, gives a source for each."""
    with translate_decode_errors(path), tifffile.TiffFile(path) as tiff:
        # ImageJ lists only the first page of a stack larger than 4 GB.
        is_truncated = tiff.is_imagej and len(tiff.pages) == 1 and tiff.series[0].is_truncated
        count = (
            tiff.series[0].size // tiff.pages.first.size if is_truncated else len(_list_pages(tiff))
        )
        first = _read_page(tiff.pages.first, path)
        exported = _read_export_metadata(tiff.ome_metadata or "")
        channels = _list_channels(tiff, count) or [(next(iter(exported), path.stem), range(count))]

    def iter_frames(indices: Sequence[int]) -> Iterator[Frame]:
        with translate_decode_errors(path), tifffile.TiffFile(path) as tiff:
            pages = None if is_truncated else _list_pages(tiff)
            for index in indices:
                frame = _read_page(pages[index], path) if pages else _read_raw_frame(tiff, index)
                yield _require_same_format(frame, f"Page {index + 1} of {path}", first, "page 1")

    return [
        FrameSource(
            path,
            name,
            (len(pages), *first.shape),
            first.dtype,
            partial(iter_frames, pages),
            exported.get(name, SourceMetadata()),
        )
        for name, pages in channels
    ]


def _read_export_metadata(xml: str) -> dict[str, SourceMetadata]:
    """The illumination, optics and exposures of each channel of a capture exported by fpmscope."""
    if "fpmscope" not in xml:
        return {}
    root, metadata = ElementTree.fromstring(xml), {}
    annotations = {entry.get("K"): entry.text or "" for entry in root.iterfind(".//{*}M")}
    planes = root.findall(".//{*}Plane[@ExposureTime]")
    for index, channel in enumerate(root.iterfind(".//{*}Channel")):
        name = channel.get("Name", "")
        if text := annotations.get(f"illumination {name}"):
            illumination = json.loads(text)
            optics = json.loads(annotations.get(f"optics {name}", "{}"))
            exposures = [p.get("ExposureTime") for p in planes if p.get("TheC") == str(index)]
            rows = [{int(n): float(row[n]) for n in row} for row in illumination["patterns"]]
            metadata[name] = SourceMetadata(
                led_xyz_mm=np.array(illumination["led_xyz_mm"], float).reshape(-1, 3),
                patterns=rows,
                exposure_ms=np.array(exposures, float) if exposures else None,
                **optics,
            )
    return metadata


def _read_page(page: Any, path: Path) -> Frame:
    if page is None:
        raise DataError(f"{path} lacks listed pages. Copy it again.", ErrorCode.FILE_DAMAGED)
    check_frame_shape(page.keyframe.imagelength, page.keyframe.imagewidth, path)
    pixels = page.asarray()
    return _drop_alpha(np.moveaxis(pixels, 0, -1) if page.keyframe.axes == "SYX" else pixels)


def _drop_alpha(pixels: Frame) -> Frame:
    if pixels.ndim == 2:
        return pixels
    return pixels[..., :3] if pixels.shape[-1] > 2 else pixels[..., 0]


def _require_same_format(frame: Frame, name: str, first: Frame, first_name: str) -> Frame:
    actual, expected = (
        f"{image.shape[1]} x {image.shape[0]} {image.dtype.name}{' RGB' * (image.ndim == 3)}"
        for image in (frame, first)
    )
    if actual != expected:
        raise DataError(f"{name} is {actual}, but {first_name} is {expected}. Frames must match.")
    return frame


def _read_raw_frame(tiff: tifffile.TiffFile, index: int) -> Frame:
    first, dtype = tiff.pages.first, tiff.series[0].dtype  # parsing moves the file position
    tiff.filehandle.seek(first.dataoffsets[0] + index * first.nbytes)
    values = tiff.filehandle.read_array(tiff.byteorder + dtype.char, first.size)
    return values.reshape(first.shape)


def _list_pages(tiff: tifffile.TiffFile) -> list[Any]:
    if tiff.is_ome and len(tiff.series) == 1 and not tiff.series[0].is_multifile:
        return list(tiff.series[0])  # its XML, not the file, gives the order of the planes
    pages: list[Any] = list(tiff.pages)
    return [page for page in pages if not page.keyframe.is_reduced]


def _list_channels(tiff: tifffile.TiffFile, count: int) -> list[tuple[str, Sequence[int]]]:
    """Each channel's name and pages, where the channels are colours and not the LEDs themselves."""
    if not (tiff.is_ome or tiff.is_imagej):
        return []
    sizes = zip(tiff.series[0].axes, tiff.series[0].shape, strict=True)
    axes = {axis: size for axis, size in sizes if axis not in "YXS"}
    if axes.get("C") not in (2, 3) or np.prod(list(axes.values())) != count:
        return []
    pages = np.arange(count).reshape(list(axes.values()))
    channels = np.moveaxis(pages, list(axes).index("C"), 0).reshape(axes["C"], -1)
    names = [""] * len(channels)
    if tiff.ome_metadata:
        image = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        names = [str(channel.get("Name", "")) for channel in image["Pixels"]["Channel"]]
    return list(zip(names, channels.tolist(), strict=True))
