import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fpmscope.optics.geometry import locate_plane_wave_leds
from fpmscope.reconstruction.settings import DEFAULT_SOLVER
from fpmscope.reconstruction.solver.downsampling import Downsampler, locate_samples
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.reconstruction.tiling import Grid

WAVELENGTH_UM, NA = 0.5, 0.1


def create_grid(shape, pixel_um):
    one = np.ones(1)
    leds = locate_plane_wave_leds(np.zeros((1, 2)))
    return Grid.from_system(
        shape, SystemModel(WAVELENGTH_UM, pixel_um, NA, leds, one, one, one, one > 0)
    )


def locate_grid_samples(grid):
    axes = zip(grid.image, grid.domain, grid.corner, grid.data, strict=True)
    (y, rows), (x, columns) = (locate_samples(*axis) for axis in axes)
    return y.numpy(), x.numpy(), torch.outer(rows, columns).numpy()


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(32, 200), st.integers(32, 200), st.floats(0.15, 1.0), st.integers(0, 99))
def test_a_frame_keeps_its_light_up_to_its_edges(height, width, pixel_um, seed):
    grid, rng = create_grid((height, width), pixel_um), np.random.default_rng(seed)
    assume(grid.cropped)
    radii = np.sqrt(rng.random(40)) * NA * pixel_um / WAVELENGTH_UM
    waves = 2 * np.pi * radii * np.exp(2j * np.pi * rng.random(40))
    weights = np.exp(2j * np.pi * rng.random(40)) / np.sqrt(40)

    def compute_speckle(y, x):
        rows, columns = np.exp(1j * np.outer(y, waves.real)), np.exp(1j * np.outer(waves.imag, x))
        return np.abs(rows * weights @ columns) ** 2

    downsampler = Downsampler(grid, 2, torch.device("cpu"), DEFAULT_SOLVER.downsampling)
    downsampler.frames[1] = torch.from_numpy(compute_speckle(np.arange(height), np.arange(width)))
    dark, image = downsampler.downsample_frames().numpy()
    y, x, inside = locate_grid_samples(grid)
    error = image - compute_speckle(y, x)
    away_from_edges = np.outer((y > 3) & (y < height - 4), (x > 3) & (x < width - 4))
    assert error[away_from_edges].std() < 0.01 and error[inside].std() < 0.03
    assert not dark.any() and not image[~inside].any()


@pytest.mark.parametrize("pixel_um", [0.3, 0.8, 2.0])
def test_noise_falls_by_the_reported_gain_and_nearly_as_far_as_it_can(pixel_um):
    grid = create_grid((150, 170), pixel_um)
    downsampler = Downsampler(grid, 8, torch.device("cpu"), DEFAULT_SOLVER.downsampling)
    downsampler.frames.normal_(generator=torch.Generator().manual_seed(0))
    noise = downsampler.downsample_frames().numpy()[:, locate_grid_samples(grid)[2]].std()
    assert noise == pytest.approx(downsampler.noise_gain, rel=0.03)
    assert noise < 1.2 * np.sqrt(np.prod(grid.image) / np.prod(grid.domain))
