"""Render one block of a mosaic from the fields that cover it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fpmscope.data.report import Layer
from fpmscope.data.result import Image
from fpmscope.optics.geometry import Floats
from fpmscope.region import Region
from fpmscope.stitching.fields import ScanField, intersect_regions, shift_image, to_complex
from fpmscope.stitching.settings import StitchSettings


@dataclass(frozen=True)
class PlacedField:
    field: ScanField
    corner_px: Floats  # fitted (y, x), in the mosaic
    gains: Floats  # (colour,)
    phase_terms: Floats  # (colour, term): weights of `compute_terms`

    @property
    def region(self) -> Region:
        top, left = np.rint(self.corner_px).astype(int).tolist()
        return Region(top, left, *self.field.shape)


def render_block(
    fields: Sequence[PlacedField],
    block: Region,
    colour: int,
    layers: Sequence[Layer],
    feather_px: float,
    is_unwrapped: bool,
    settings: StitchSettings,
) -> dict[Layer, Image]:
    """Pixels that no field covers are clear slide: amplitude 1, and 0 in every other layer."""
    prefixes = [name.removesuffix("amplitude") for name in layers if name.endswith("amplitude")]
    sums = {layer: np.zeros(block.shape, np.float32) for layer in layers}
    phasors = {prefix: np.zeros(block.shape, np.complex64) for prefix in prefixes}
    total = np.zeros(block.shape, np.float32)
    radius = settings.lanczos_radius_px
    for placed in fields:
        field, region = placed.field, placed.region
        part = intersect_regions(block, region)
        target = Region(part.top - block.top, part.left - block.left, *part.shape)
        source = Region(part.top - region.top, part.left - region.left, *part.shape)
        padded = Region(*(n - radius for n in source[:2]), *(n + 2 * radius for n in part.shape))
        where, remaining = (target.rows, target.columns), set(layers)
        weights = _compute_weights(source, field.shape, feather_px)
        total[where] += weights
        correction = _evaluate_correction(placed.phase_terms[colour], padded, field.shape)
        for prefix in prefixes:
            names = f"{prefix}amplitude", f"{prefix}phase"
            amplitude, phase = (field.read_layer(name, colour, padded) for name in names)
            phase += correction
            image = to_complex(amplitude, phase)
            image = shift_image(image, placed.corner_px - region[:2], radius)
            image *= weights * np.float32(placed.gains[colour])
            # Amplitudes are blended separately: fields of unequal phase would add to a dark seam.
            sums[names[0]][where] += np.abs(image)
            sums[names[1]][where] += weights * phase[radius:-radius, radius:-radius]
            phasors[prefix][where] += image
            remaining -= {*names}
        for layer in remaining:
            sums[layer][where] += weights * field.read_layer(layer, colour, source)

    is_empty = total == 0
    total[is_empty] = 1
    for values in sums.values():
        values /= total
    for prefix, phasor in phasors.items():
        sums[f"{prefix}amplitude"][is_empty] = 1
        phase = np.angle(phasor)
        if is_unwrapped:
            phase += math.tau * np.rint((sums[f"{prefix}phase"] - phase) / math.tau)
        sums[f"{prefix}phase"] = phase
    return sums


def _compute_weights(region: Region, shape: tuple[int, int], feather_px: float) -> Image:
    """They rise smoothly from the field's edges, where its image is least accurate."""
    y, x = np.ogrid[region.rows, region.columns]
    rows, columns = (
        np.sin(np.minimum((np.minimum(index, side - 1 - index) + 0.5) / feather_px, 1) * np.pi / 2)
        for index, side in zip((y, x), shape, strict=True)
    )
    return np.asarray(np.float32(rows**2) * np.float32(columns**2))


def _evaluate_correction(terms: Floats, region: Region, shape: tuple[int, int]) -> Image:
    """`compute_terms` times `terms`, without an array of all terms for every pixel."""
    rows, columns = np.ogrid[region.rows, region.columns]
    y, x = np.float32(2 * rows / shape[0] - 1), np.float32(2 * columns / shape[1] - 1)
    offset, along_y, along_x, yy, xy, xx = terms.tolist()
    by_row = offset + along_y * y + yy * (y * y - 1 / 3)
    return np.asarray(by_row + (along_x * x + xx * (x * x - 1 / 3)) + xy * y * x)
