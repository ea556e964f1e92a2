"""The fused kernels of self-calibration, against the torch formulas and autograd."""

import numpy as np
import pytest
import torch

from fpmscope.optics import forward
from fpmscope.optics.backends import series
from fpmscope.optics.backends.contrast_fit import compute_explained_power
from fpmscope.optics.pupil import compute_aperture
from fpmscope.reconstruction.weak_object import invert_contrast


def test_the_series_match_the_exact_functions():
    radii, phases = (np.linspace(*ends, 400, dtype=np.float32) for ends in ((0, 2), (-60, 60)))
    apertures = [series.compute_aperture(radius, np.float32(40)) for radius in radii]
    assert apertures == pytest.approx(compute_aperture(torch.tensor(radii), 0.05).numpy(), abs=1e-5)
    phasors = [complex(*series.compute_phasor(phase)) for phase in phases]
    assert phasors == pytest.approx(np.exp(1j * phases), abs=5e-5)


def test_the_explained_contrast_and_its_gradients_match_autograd():
    rng = np.random.default_rng(0)
    shapes = (6, 2, 50), (2, 50), (2, 50), (6, 2)
    arrays = [rng.uniform(-0.8, 0.8, shape).astype(np.float32) for shape in shapes]
    actual = compute_explained_power(*arrays, 1.1, 0.2, 0.3, True)

    contrast, frequencies, slopes, positions = (torch.tensor(a, requires_grad=True) for a in arrays)
    log_radius = torch.tensor(np.log(1.1), requires_grad=True)
    aligned = torch.complex(*contrast.unbind(1)) * forward.compute_phasor(-positions @ slopes)
    radii = [(positions[..., None] + sign * frequencies).norm(dim=1) for sign in (1, -1)]
    gains = [compute_aperture(radius / log_radius.exp(), 0.2)[:, None] + 0j for radius in radii]
    explained = invert_contrast(aligned[:, None], *gains, 0.3)[1].sum()
    gradients = torch.autograd.grad(explained, (slopes, positions, log_radius))
    for value, expected in zip(actual, (explained.detach(), *gradients), strict=True):
        assert value == pytest.approx(expected.numpy(), rel=2e-3, abs=2e-3)
