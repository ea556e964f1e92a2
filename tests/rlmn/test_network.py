import pytest
import torch

from fpmscope.rlmn.blocks import GaussianDiffusion
from fpmscope.rlmn.conditions import CONDITION_COUNT
from fpmscope.rlmn.network import Architecture, Rlmn
from fpmscope.rlmn.weights import load_network

CONDITION = torch.zeros(1, CONDITION_COUNT)


def make_noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("shape", [(1, 1), (17, 250), (131, 127)])
@pytest.mark.parametrize("parts", [{}, {"diffusion": False}, {"attention": False, "fold": 3}])
def test_an_untrained_network_outputs_zero_at_any_size(shape, parts):
    change = Rlmn(Architecture(groups=1, **parts))(make_noise(1, 2, *shape), CONDITION)
    assert change.shape == (1, 2, *shape) and not change.any()


def test_diffusion_adds_noise_in_training_only():
    block, features = GaussianDiffusion(8), make_noise(32, 8, 9, 9)
    assert not torch.equal(block(features), block(features))
    block.eval()
    assert torch.equal(block(features), block(features))


@torch.no_grad()
def test_the_receptive_field_is_local():
    images = make_noise(1, 2, 120, 960)
    altered = images.clone()
    altered[..., 720:] *= 5
    first, second = (load_network()(batch, CONDITION) for batch in (images, altered))
    assert torch.allclose(first[..., :240], second[..., :240], atol=1e-5)
    assert not torch.allclose(first[..., 720:], second[..., 720:], atol=1e-3)
