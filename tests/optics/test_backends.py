"""The fused CPU backend against the torch backend, which GPUs use, on random batches of tiles."""

import numpy as np
import pytest
import torch

from fpmscope.optics.backends import cpu, eager
from fpmscope.optics.backends.interface import FrameData, FrameGroup, TileOptics

TILE_COUNT, FRAME_COUNT, BOX = 2, 5, (10, 12)
SINGLE_LEDS = [FrameGroup(slice(n, n + 1), slice(n, n + 1), lattice=n % 2) for n in range(4)]
PATTERN = FrameGroup(slice(4, 5), slice(4, 7), torch.tensor([[0.5, 1.0, 2.0]]), step=0.7)


@pytest.fixture(params=[(BOX, 1), ((15, 17), 1), ((6, 7), 2)], ids=["cropped", "aliased", "binned"])
def inputs(request):
    shape, binning = request.param
    torch.manual_seed(0)
    mask = (torch.rand((2, *shape)) > 0.1).float()
    amplitude = 10 * torch.rand((2, TILE_COUNT, FRAME_COUNT, *shape)) * mask[:, None, None]
    floor = torch.rand((TILE_COUNT, FRAME_COUNT, 1, 1))
    saturated = {1: (torch.rand((2, TILE_COUNT, *shape)) > 0.7).float()}
    field_shape = shape[0] * binning, shape[1] * binning
    data = FrameData(amplitude, mask, floor, saturated, field_shape, binning)
    shifts = np.random.default_rng(0).integers(-8, 9, (TILE_COUNT, 7, 2))
    pupils = 0.5 * torch.randn((TILE_COUNT, 3, *BOX), dtype=torch.complex64)
    factors = torch.randn((2, TILE_COUNT, 1, *BOX), dtype=torch.complex64).sgn()
    spectra = torch.randn((TILE_COUNT, 32, 36), dtype=torch.complex64)
    return data, TileOptics(shifts, pupils, factors), spectra


def assert_backends_agree(name, *arguments):
    actual, expected = (getattr(backend, name)(*arguments) for backend in (cpu, eager))
    for fused, reference in zip(actual, expected, strict=True):
        assert reference.norm() > 0 and (fused - reference).norm() < 1e-4 * reference.norm()


@pytest.mark.parametrize("wirtinger_step", [0, 2])
def test_iterations_agree(inputs, wirtinger_step):
    groups = [SINGLE_LEDS[0]._replace(wirtinger_step=wirtinger_step), *SINGLE_LEDS[1:], PATTERN]
    assert_backends_agree("run_iteration", *inputs, groups, 0.8, torch.rand((TILE_COUNT, 2)), 3)


def test_gradients_agree(inputs):
    groups = [FrameGroup(slice(0, 2), slice(0, 2)), FrameGroup(slice(2, 4), slice(2, 4), lattice=1)]
    assert_backends_agree("compute_gradients", *inputs, groups, torch.rand((TILE_COUNT, 4)))


@pytest.mark.parametrize("group", [SINGLE_LEDS[1], PATTERN])
def test_errors_agree(inputs, group):
    assert_backends_agree("compute_errors", *inputs, group)


@pytest.mark.parametrize("backend", [cpu, eager])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_counts_become_amplitudes(backend, dtype):
    counts = np.random.default_rng(0).integers(0, 250, (3, 8, 10)).astype(dtype)
    darks, background, light = torch.rand((3, 8, 10)), np.array([5.0, 0, 90]), torch.empty(3, 8, 10)
    peaks = backend.subtract_background(counts, background, list(darks), light)
    assert peaks == counts.max((1, 2)).tolist()
    assert np.allclose(light, counts - background[:, None, None] - darks.numpy(), atol=1e-4)

    lattices, mask = [light[:, ::2, ::2], light[:, 1::2, 1::2]], torch.rand((2, 4, 5)).round()
    scale, floor, out = torch.rand((3, 1, 1)), torch.rand((3, 1, 1)), torch.empty((2, 3, 4, 5))
    backend.store_amplitudes(lattices, scale, floor, mask, out)
    expected = (torch.stack(lattices) * scale + floor).clamp(min=0).sqrt() * mask[:, None]
    assert torch.allclose(out, expected, atol=1e-4)
