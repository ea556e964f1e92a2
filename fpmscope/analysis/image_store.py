"""The measured phase and its labels, as an OME-Zarr image with a label image."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpmscope.data.result import Image, Result
from fpmscope.store.array_format import create_array
from fpmscope.store.arrays import StoredPlanes, open_array, write_pixels
from fpmscope.store.metadata import build_ome_attributes, create_group

PHASE_ARRAY, LABEL_ARRAY = "0", "labels/cells/0"
SHARD_PX = (4096, 4096)


@dataclass(frozen=True)
class CellImages:
    """Frame n is row n of `CellTable.fields`. A label is its cell's track_id."""

    path: Path
    shape: tuple[int, ...]  # frames, height, width
    pixel_um: float
    display_range_rad: tuple[float, float]  # for all frames

    def read_frame(self, frame: int) -> tuple[Image, NDArray[np.int32]]:
        phase, labels = (
            StoredPlanes(self.path / name, (slice(None), 0, 0), self.shape, dtype, "frame {}")[
                frame
            ]
            for name, dtype in ((PHASE_ARRAY, np.dtype("f4")), (LABEL_ARRAY, np.dtype("i4")))
        )
        return phase, labels


class CellImageWriter:
    def __init__(self, path: Path, frame_count: int) -> None:
        self._images = CellImages(path, (frame_count,), 1, (-0.1, 0.1))

    def write_frame(self, frame: int, phase: Image, labels: NDArray[Any], pixel_um: float) -> None:
        images, path = self._images, self._images.path
        for name, pixels in ((PHASE_ARRAY, phase), (LABEL_ARRAY, labels)):
            if frame == 0:
                shape = images.shape[0], 1, 1, *pixels.shape
                create_array(path / name, shape, pixels.dtype.name, SHARD_PX)
            write_pixels(open_array(path / name), (frame, 0, 0), pixels, path)
        values = phase[::3, ::3][labels[::3, ::3] > 0]
        high = max(images.display_range_rad[1], np.percentile(values, 99.5) if values.size else 0)
        shape, limits = (images.shape[0], *phase.shape), (-0.1 * float(high), float(high))
        self._images = replace(images, shape=shape, pixel_um=pixel_um, display_range_rad=limits)

    def commit(self, name: str, first: Result, time_h: NDArray[np.float64]) -> CellImages:
        images = self._images
        x_um, y_um = (um + (images.pixel_um - first.pixel_um) / 2 for um in first.offset_xy_um)
        interval_s = float(np.median(np.diff(time_h))) * 3600 if len(time_h) > 1 else math.nan
        channel = "phase", "grey", *images.display_range_rad
        ome = build_ome_attributes(
            name, images.pixel_um, [channel], (x_um, y_um), interval_s if interval_s > 0 else 0
        )["ome"]
        ome["omero"]["channels"][0]["active"] = True
        version = {"version": ome["version"]}
        label_image = {
            "multiscales": [ome["multiscales"][0] | {"name": "cells"}],
            "image-label": {"source": {"image": "../../"}},
        }
        create_group(images.path, {"ome": ome})
        create_group(images.path / "labels", {"ome": version | {"labels": ["cells"]}})
        create_group(images.path / "labels" / "cells", {"ome": version | label_image})
        return images
