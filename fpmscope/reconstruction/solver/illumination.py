"""The LEDs that light a batch of tiles, and the order in which the solver visits the frames."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from fpmscope.optics.backends.interface import FrameGroup
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.settings import IlluminationSettings
from fpmscope.reconstruction.system_model import SystemModel

BRIGHT_RADIUS, DARK_RADIUS = 0.95, 1.08
"""Between these, in pupil radii, direct light reaches part of a frame."""


@dataclass(frozen=True)
class Illumination:
    """The LED axis lists each frame's LEDs in turn. Inner frames come first, with one LED each."""

    frame_order: NDArray[np.int64]  # indices into the stack's frames, from the centre outward
    led_frames: NDArray[np.int64]  # (LED,) indices into `frame_order`
    sines: Floats  # (tile, LED, 2)
    radii: Floats  # (LED,): the maximum over the tiles, in pupil radii
    inner_count: int
    edge_weights: Floats  # (tile, inner LED), 0 to 1
    frames: tuple[FrameGroup, ...]  # one for each frame
    groups: tuple[FrameGroup, ...]  # the frames of one group have disjoint windows

    @property
    def bright_count(self) -> int:
        """The number of leading LEDs that are bright field in every tile."""
        return int(np.argmin(np.append(self.radii[: self.inner_count] < BRIGHT_RADIUS, False)))


def plan_illumination(
    system: SystemModel,
    centres_um: Floats,
    settings: IlluminationSettings,
    device: torch.device | None = None,
) -> Illumination:
    sines, single = system.compute_sines(centres_um), system.single_led
    positions = sines.mean(axis=0) / system.na
    frame_positions = positions[system.first_leds]
    distances = np.linalg.norm(frame_positions, axis=1)
    outward = np.argsort(distances, kind="stable").tolist()
    singles = [frame for frame in outward if single[frame]]
    inner_count = int(np.sum(distances[singles] < settings.inner_radius))
    inner_count = min(len(singles), max(settings.min_inner_count, inner_count))
    batches = [[frame] for frame in singles[:inner_count]]
    batches += _group_disjoint_leds(singles[inner_count:], frame_positions, settings)
    batches += [[frame] for frame in outward if system.used[frame] and not single[frame]]
    order = np.concatenate(batches)

    frames: list[FrameGroup] = []
    leds: list[int] = []
    for index, frame in enumerate(order):
        row = system.patterns.get_row(frame)
        group = FrameGroup(slice(index, index + 1), slice(len(leds), len(leds) + len(row)))
        if len(row) > 1:
            weights = np.array([*row.values()], np.float32)
            step = min(1.0, settings.max_overlap / _compute_overlap(positions[[*row]], weights))
            group = group._replace(patterns=torch.tensor(weights[None], device=device), step=step)
        frames.append(group)
        leds += row
    starts = [*(frame.leds.start for frame in frames), len(leds)]
    groups = tuple(
        frames[a]._replace(frames=slice(a, b), leds=slice(starts[a], starts[b]))
        for a, b in pairwise(np.cumsum([0, *map(len, batches)]).tolist())
    )
    led_frames = np.repeat(np.arange(len(order)), np.diff(starts))
    radii = system.compute_radii(centres_um)[:, leds]
    edge_weights = _compute_edge_weights(radii[:, :inner_count], *settings.edge_distances)
    geometry = order, led_frames, sines[:, leds], radii.max(axis=0)
    return Illumination(*geometry, inner_count, edge_weights, tuple(frames), groups)


def _compute_overlap(positions: Floats, weights: NDArray[np.float32]) -> float:
    """The largest weight of windows on one frequency, which bounds the stable step of a frame."""
    axes = np.linspace(positions.min(axis=0), positions.max(axis=0), 48)
    y, x = (axes[:, n, None] - positions[:, n] for n in (0, 1))
    return max(1.0, float(((np.hypot(y[:, None], x) < 1) @ weights).max()))


def _compute_edge_weights(radii: Floats, near: float, far: float) -> Floats:
    """Direct light at the aperture's edge spreads much further than a tile's margin.

    Such LEDs get less weight, unless they are the majority of the bright field.
    """
    weights = np.clip((np.abs(radii - 1) - near) / (far - near), 0, 1) ** 2
    lit = radii < DARK_RADIUS
    enough = np.sum(weights * lit, axis=1, keepdims=True) > 0.4 * np.sum(lit, axis=1, keepdims=True)
    return np.where(enough, weights, 1)


def _group_disjoint_leds(
    leds: list[int], positions: Floats, settings: IlluminationSettings
) -> list[list[int]]:
    """Group LEDs, roughly in order, so that a simultaneous update equals a sequential one."""
    disjoint = (np.linalg.norm(positions[:, None] - positions, axis=-1) > 1.9).tolist()
    pending, groups = list(leds), []
    while pending:
        group: list[int] = []
        for led in pending[: settings.group_lookahead]:
            if len(group) < settings.max_group_size and all(disjoint[led][n] for n in group):
                group.append(led)
                pending.remove(led)
        groups.append(group)
    return groups
