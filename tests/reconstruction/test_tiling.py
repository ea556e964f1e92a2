from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fpmscope.reconstruction import tiling
from fpmscope.reconstruction.mosaic.blend import Mosaic
from fpmscope.reconstruction.settings import DEFAULT_SOLVER, IlluminationSettings
from fpmscope.reconstruction.solver.illumination import plan_illumination
from fpmscope.reconstruction.solver.residuals import Residuals
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.reconstruction.tile_job import SolvedTile, extract_thumbnail
from tests.scenes import create_led_grid

seeded = settings(derandomize=True, deadline=None, max_examples=60)


def create_system(pixel_um=0.8625, side=15, shift_mm=0.0):
    leds, ones = create_led_grid(side) + np.array([shift_mm, 0, 0]), np.ones(side * side)
    return SystemModel(0.532, pixel_um, 0.1, leds, ones, 0 * ones, 0 * ones, ones > 0)


@seeded
@given(st.integers(32, 6000), st.integers(192, 600))
def test_pieces_cover_a_length_and_overlap_only_their_neighbours(length, max_size):
    size, starts = tiling.split_length(length, max_size, 48)
    assert size <= max_size and starts[0] == 0 and starts[-1] + size == length
    assert all(first + size - second >= 48 for first, second in pairwise(starts))
    assert all(first + size <= third for first, third in zip(starts, starts[2:], strict=False))


@seeded
@given(st.integers(32, 560), st.integers(32, 560), st.floats(0.2, 5))
def test_a_grid_holds_its_data_and_its_pupil(height, width, pixel_um):
    system = create_system(pixel_um)
    tile = tiling.Grid.from_system((height, width), system)
    assert min(tile.corner) >= min(DEFAULT_SOLVER.tiling.margins_px)
    assert all(np.array(tile.box) / 2 * tile.patch.sine_step > system.na)
    assert all(np.greater_equal(tile.field, tile.box))
    shifts, remainders = tile.patch.quantise_sines(system.compute_sines())
    assert np.all(
        2 * np.abs(shifts) + tile.box <= tile.compute_spectrum_shape(system.compute_sines())
    )
    assert np.all(np.abs(remainders) <= tile.patch.sine_step / 2 + 1e-12)


@seeded
@given(st.integers(2, 20), st.floats(-6, 6))
def test_every_led_is_visited_once_and_no_group_overlaps(side, shift_mm):
    illumination = plan_illumination(
        create_system(side=side, shift_mm=shift_mm), np.zeros((1, 2)), IlluminationSettings()
    )
    assert sorted(illumination.frame_order) == list(range(side * side))
    assert [group.frames.start for group in illumination.groups[1:]] == [
        group.frames.stop for group in illumination.groups[:-1]
    ]
    for group in illumination.groups:
        positions = illumination.sines[0, group.leds]
        apart = np.linalg.norm(positions[:, None] - positions, axis=-1) + np.eye(len(positions))
        assert apart.min() > 0.19


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.integers(32, 500), st.integers(32, 500), st.integers(0, 7), st.integers(0, 99))
def test_tiles_with_any_phase_offsets_join_into_the_image_they_were_cut_from(
    height, width, corner, seed
):
    rng, region = np.random.default_rng(seed), tiling.Region(corner, 2 * corner, height, width)
    y, x = np.indices((height, width))
    image = ((0.9 + 0.1 * np.sin(y / 3)) * np.exp(0.3j * np.sin(x / 2) * np.cos(y / 2))).astype(
        "c8"
    )
    (rows, tops), (columns, lefts) = (
        tiling.split_length(height, 192, 48),
        tiling.split_length(width, 192, 48),
    )
    residuals = Residuals(*np.ones((3, 1)), np.ones(1, bool))

    def create_tile(top, left):
        tile = tiling.Region(region.top + top, region.left + left, rows, columns)
        part = image[top : top + rows, left : left + columns] * np.exp(
            1j * rng.uniform(-4, 4)
        ).astype("c8")
        nothing = np.zeros(1)
        return SolvedTile(
            tile,
            nothing,
            part[None],
            extract_thumbnail(part, tile, 1),
            residuals,
            0,
            nothing,
            nothing,
            nothing,
            nothing,
            None,
        )

    mosaic = Mosaic(
        [[create_tile(top, left) for left in lefts] for top in tops], region, 1.0, 1, DEFAULT_SOLVER
    )
    with torch.no_grad():
        strips = [mosaic.blend_strip(top, min(top + 70, height)) for top in range(0, height, 70)]
    amplitude, phase = np.concatenate(strips, axis=2)[:, 0]
    assert amplitude / np.abs(image) == pytest.approx(
        np.median(amplitude / np.abs(image)), rel=1e-4
    )
    error = phase - np.angle(image)
    assert np.abs(error).max() < 0.2
    assert max(np.abs(np.diff(error, axis=axis)).max() for axis in (0, 1)) < 0.01
