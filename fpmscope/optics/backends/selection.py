"""The backend for a device."""

import torch

from fpmscope.optics.backends import cpu, eager
from fpmscope.optics.backends.interface import Backend


def select_backend(device: torch.device) -> Backend:
    return cpu if device.type == "cpu" else eager
