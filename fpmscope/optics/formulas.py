"""Pointwise arithmetic of the loss, in operators that both scalars and tensors support.

`power` is the predicted intensity plus the noise floor. `mask` is 1 on measured pixels, else 0.
"""

from torch import Tensor

MIN_POWER = 1e-9


def compute_power[V: (float, Tensor)](counts: V, scale: V, floor: V) -> V:
    """Of a measurement, from its counts above the background."""
    return counts * scale + floor


def compute_relative_error[V: (float, Tensor)](mask: V, amplitude: V, rsqrt_power: V) -> V:
    """1 - measured / predicted amplitude. Times the field, it is the gradient of half the loss."""
    return mask - amplitude * rsqrt_power


def compute_squared_error[V: (float, Tensor)](relative_error: V, power: V) -> V:
    """The loss: (predicted - measured amplitude)²."""
    return relative_error * relative_error * power


def compute_intensity_error[V: (float, Tensor)](relative_error: V, power: V) -> V:
    """Predicted - measured intensity."""
    return power * relative_error * (2 - relative_error)
