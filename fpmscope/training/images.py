"""A directory of micrographs to train on."""

import os
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fpmscope.cancellation import CancelToken
from fpmscope.errors import DataError, ErrorCode
from fpmscope.formats.readers import images as reader
from fpmscope.formats.readers.source import translate_decode_errors

SUFFIXES = (*reader.SUFFIXES, ".jpg", ".jpeg")
MIN_SIDE_PX = 64
HELD_OUT_EVERY = 8

ImageSet = Sequence[Sequence[Path]]
"""Files grouped by directory. Directories are sampled uniformly, whatever their size."""


def draw_image(images: ImageSet, rng: np.random.Generator) -> Tensor:
    """A random blend of one image's colours, of any scale."""
    directory = images[int(rng.integers(len(images)))]
    pixels = _read_image(directory[int(rng.integers(len(directory)))])
    return pixels @ torch.from_numpy(rng.dirichlet(np.ones(pixels.shape[2]))).float()


def find_images(directory: Path, cancel: CancelToken) -> list[ImageSet]:
    """The training set and the held-out validation set."""
    paths = [
        path
        for path in sorted(directory.rglob("*"), key=lambda path: (path.parent, path.name))
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    ]
    if len(paths) < 2:
        message = f"{directory} needs at least two TIFF, PNG, JPEG or BMP images: one is held out."
        raise DataError(message, ErrorCode.INVALID_PARAMETER, parameter="pictures")
    _read_image.cache_clear()
    for path in paths:  # fail before the run starts
        cancel.check()
        _read_image(path)
    held_out = paths[1::HELD_OUT_EVERY]
    del paths[1::HELD_OUT_EVERY]
    return [[[*group] for _, group in groupby(part, os.path.dirname)] for part in (paths, held_out)]


@lru_cache(maxsize=4)
def _read_image(path: Path) -> Tensor:
    """(y, x, colour)"""
    if path.suffix.lower() in reader.SUFFIXES:
        pixels = next(iter(reader.open_image_files([path], path.name).iter_frames()))
    else:
        with translate_decode_errors(path), Image.open(path, formats=["JPEG", "PNG"]) as image:
            pixels = np.asarray(image.convert("RGB"))
    if min(pixels.shape[:2]) < MIN_SIDE_PX:
        raise DataError(f"{path} is too small: the minimum side is {MIN_SIDE_PX} px. Remove it.")
    return torch.from_numpy(np.atleast_3d(pixels).astype(np.float32)).nan_to_num_(0, 0, 0)
