"""L-BFGS for a batch of independent problems, with one evaluation per step.

The torch and SciPy optimisers take one problem at a time, and spend evaluations on line searches.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor


class Evaluation(NamedTuple):
    """All are (batch, ...). Points are scaled so that steps are near 1."""

    point: Tensor
    value: Tensor  # (batch, 1)
    gradient: Tensor
    losses: Tensor  # the data terms of the value, for the caller


def iterate_lbfgs(
    objective: Callable[[Tensor], Evaluation], start: Tensor, history_size: int
) -> Iterator[Evaluation]:
    """Yield each problem's best evaluation after every step, without end."""
    best = objective(start)
    history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=history_size)
    length, scale = torch.ones_like(best.value), torch.ones_like(best.value)
    while True:
        yield best
        step = _compute_direction(best.gradient, history, scale).mul_(-length)
        trial = objective(best.point + step)
        change = (trial.gradient - best.gradient).nan_to_num_(0, 0, 0)
        curvature = _compute_dot(step, change)
        history.append((step, change, torch.where(curvature > 0, 1 / curvature, 0)))
        scale = torch.where(curvature > 0, curvature / _compute_dot(change, change), scale)
        improved = trial.value < best.value
        # The length recovers gradually, or every other step would overshoot again.
        length = torch.where(improved, (1.5 * length).clamp(max=1), length / 3)
        merged = (torch.where(improved, new, old) for new, old in zip(trial, best, strict=True))
        best = trial if improved.all() else Evaluation(*merged)


def _compute_direction(
    gradient: Tensor, history: deque[tuple[Tensor, Tensor, Tensor]], scale: Tensor
) -> Tensor:
    direction, alphas = gradient.clone(), []
    for step, change, rho in reversed(history):
        alphas.append(rho * _compute_dot(step, direction))
        direction.addcmul_(change, alphas[-1], value=-1)
    direction *= scale
    for (step, change, rho), alpha in zip(history, reversed(alphas), strict=True):
        direction.addcmul_(step, alpha - rho * _compute_dot(change, direction))
    return direction


def _compute_dot(first: Tensor, second: Tensor) -> Tensor:
    return torch.linalg.vecdot(first, second)[:, None]  # type: ignore[no-any-return]
