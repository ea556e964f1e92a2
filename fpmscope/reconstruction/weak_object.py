"""Bright-field frames of a weak sample are linear in it, so they invert in closed form.

With the sample exp(psi), a frame's relative contrast has the spectrum
gain(f) * psi(f) + conj(gain(-f)) * conj(psi(-f)), where gain(f) = conj(P(s)) * P(s + f).
"""

import torch
from torch import Tensor

from fpmscope.optics.forward import compute_intensity


def invert_contrast(
    contrast: Tensor, gain: Tensor, mirrored: Tensor, damping: float
) -> tuple[Tensor, Tensor]:
    """Least squares over the frames, which lie along the third axis from the end.

    `mirrored` is conj(gain(-f)). Returns psi(f), and the power of `contrast` that it explains.
    """
    first, second = (compute_intensity(part).sum(-3) + damping for part in (gain, mirrored))
    cross = (gain.conj() * mirrored).sum(-3)
    onto_first, onto_second = ((part.conj() * contrast).sum(-3) for part in (gain, mirrored))
    determinant = first * second - compute_intensity(cross)
    psi = (second * onto_first - cross * onto_second) / determinant
    twin = (first * onto_second - cross.conj() * onto_first) / determinant
    return psi, (onto_first.conj() * psi + onto_second.conj() * twin).real


def mirror_gain(gain: Tensor) -> Tensor:
    """conj(gain(-f)) for a centred spectrum."""
    rolls = [1 - side % 2 for side in gain.shape[-2:]]
    return torch.roll(gain.flip(-2, -1), rolls, (-2, -1)).conj()
