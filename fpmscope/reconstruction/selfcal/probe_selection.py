"""Choose the probes: patches with detail, spread over the field."""

from itertools import pairwise, product

import numpy as np
from scipy import ndimage

from fpmscope.data.capture import Stack
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.selfcal.settings import (
    DEFAULT_SELFCAL,
    PROBE_MARGIN_PX,
    SelectionSettings,
)
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.reconstruction.tiling import find_fft_size
from fpmscope.region import Region

BLOCK_PX = 16


def select_probes(
    stack: Stack,
    system: SystemModel,
    region: Region,
    settings: SelectionSettings = DEFAULT_SELFCAL.selection,
) -> list[Region]:
    """The first is for the main fit. A large region gets up to nine more, one in each cell."""
    _, height, width = stack.frames.shape
    side = compute_probe_side_px(system.cutoff_per_px, settings)
    size = min(side, height), min(side, width)
    area = expand_region(region, size, (height, width))
    detail = _score_detail(stack, system, area, size)

    def select_best(rows: slice, columns: slice, preference: Floats) -> Region:
        scores = (detail * preference)[rows, columns]
        row, column = np.unravel_index(np.argmax(scores), scores.shape)
        top, left = (rows.start + int(row)) * BLOCK_PX, (columns.start + int(column)) * BLOCK_PX
        return Region(area.top + top, area.left + left, *size)

    y, x = (np.linspace(-1, 1, count) for count in detail.shape)
    outward = np.hypot(y[:, None], x)
    first = select_best(slice(0, None), slice(0, None), 1 - 0.4 * outward)
    counts = np.rint(np.array(area.shape) / side / settings.cell_sides).clip(1, settings.max_cells)
    edges = (np.linspace(0, detail.shape[n], int(counts[n]) + 1).astype(int) for n in (0, 1))
    cells = list(product(*([slice(*pair) for pair in pairwise(axis.tolist())] for axis in edges)))
    probes = [first]
    tops, lefts = (area[n] + BLOCK_PX * np.arange(detail.shape[n]) for n in (0, 1))
    apart = np.ones(detail.shape, bool)
    for rows, columns in cells if len(cells) > 1 else []:
        near_rows = abs(tops - probes[-1].top) < size[0]
        near_columns = abs(lefts - probes[-1].left) < size[1]
        apart &= ~np.outer(near_rows, near_columns)
        if apart[rows, columns].any():
            probes.append(select_best(rows, columns, apart * (1 + 0.3 * outward)))
    return probes


def compute_probe_side_px(
    cutoff_per_px: float, settings: SelectionSettings = DEFAULT_SELFCAL.selection
) -> int:
    """The largest side whose pupil fits into `settings.box_samples`."""
    limit = (settings.box_samples - 1) / (2 * settings.box_radii * cutoff_per_px)
    low, high = settings.domain_range_px
    sizes = (size for size in range(low, high + 1) if size <= limit and size == find_fft_size(size))
    return max(sizes, default=low) - 2 * PROBE_MARGIN_PX


def expand_region(region: Region, size: tuple[int, int], frame: tuple[int, int]) -> Region:
    lengths = np.maximum(region[2:], size)
    starts = np.clip(np.array(region[:2]) - (lengths - region[2:]) // 2, 0, frame - lengths)
    return Region(*starts.tolist(), *lengths.tolist())


def _score_detail(stack: Stack, system: SystemModel, area: Region, size: tuple[int, int]) -> Floats:
    """A score for every probe's corner, in blocks. From dark field, where phase shows too."""
    distance = np.where(system.used, np.abs(system.compute_frame_radii() - 1.5), np.inf)
    frame = stack.frames[int(distance.argmin()), area.rows, area.columns].astype(np.float32)
    rows, columns = area.height // BLOCK_PX, area.width // BLOCK_PX
    frame = np.nan_to_num(frame[: rows * BLOCK_PX, : columns * BLOCK_PX])
    blocks = frame.reshape(rows, BLOCK_PX, columns, BLOCK_PX)
    # The square root favours detail that fills a probe over one bright speck of dust.
    spread = np.sqrt(blocks.std(axis=(1, 3), dtype=float)) + 1e-20
    span = [side // BLOCK_PX for side in size]
    means = ndimage.uniform_filter(spread, span, origin=[-(count // 2) for count in span])
    corners = [(length - side) // BLOCK_PX + 1 for length, side in zip(area[2:], size, strict=True)]
    return np.asarray(means[: corners[0], : corners[1]])
