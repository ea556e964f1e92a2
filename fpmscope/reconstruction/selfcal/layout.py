"""Detect and correct a wrong orientation of the board, or a wrong order of its rows."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.selfcal import coarse
from fpmscope.reconstruction.selfcal.levels import find_bright_frames
from fpmscope.reconstruction.selfcal.settings import DEFAULT_SELFCAL, SelfcalSettings
from fpmscope.reconstruction.selfcal.trial import Trial
from fpmscope.reconstruction.system_model import SystemModel


@dataclass(frozen=True)
class LayoutCorrection:
    """Applied to the nominal LED positions in the order of the fields."""

    snake: bool = False  # reverse every second row
    transposed: bool = False
    mirrored: bool = False  # negate x
    rotated_180: bool = False

    def correct_positions(self, led_xyz_mm: Floats) -> Floats:
        leds = led_xyz_mm[find_snake_order(led_xyz_mm)] if self.snake else led_xyz_mm
        sign = -1 if self.rotated_180 else 1
        signs = (-sign if self.mirrored else sign, sign, 1)
        return np.asarray((leds[:, [1, 0, 2]] if self.transposed else leds) * signs)

    def correct_system(self, system: SystemModel) -> SystemModel:
        return replace(system, led_xyz_mm=self.correct_positions(system.led_xyz_mm))


NOMINAL_LAYOUT = LayoutCorrection()


def list_corrections(led_xyz_mm: Floats) -> list[LayoutCorrection]:
    """Those that one probe distinguishes, the identity first. Each is ambiguous by 180°."""
    has_rows = np.any(find_snake_order(led_xyz_mm) != np.arange(len(led_xyz_mm)))
    both = (False, True)
    return [LayoutCorrection(*flags) for flags in product(both[: 1 + int(has_rows)], both, both)]


def find_snake_order(led_xyz_mm: Floats) -> NDArray[np.int64]:
    """Indices that reverse every second row. The identity if the LEDs are not listed by rows."""
    order = np.arange(len(led_xyz_mm))
    positions = led_xyz_mm[:, :2] @ np.array([1, 1j]) / led_xyz_mm[:, 2]
    steps = np.diff(positions)
    pitch = np.median(np.abs(steps))
    # Rows may run either way, so their direction is the median of the doubled angle.
    doubled = np.exp(2j * np.angle(steps))
    direction = np.sqrt(np.median(doubled.real) + 1j * np.median(doubled.imag))
    across = (steps * np.exp(-1j * np.angle(direction))).imag
    breaks = np.flatnonzero(np.abs(across) > pitch / 2)
    if len(breaks) < 2 or np.ptp(np.sign(across[breaks])):
        return order
    rows = np.split(order, breaks + 1)
    return np.concatenate([row[:: -1 if index % 2 else 1] for index, row in enumerate(rows)])


def rank_corrections(
    probe: RawTile, system: SystemModel, settings: SelfcalSettings = DEFAULT_SELFCAL
) -> list[LayoutCorrection]:
    """The best few of those that fit better than the layout of `system`, before any joint fit."""
    bright = find_bright_frames(probe, system, settings.levels)
    if len(bright) < coarse.MIN_FRAMES:
        return []
    corrections, led_count = list_corrections(system.led_xyz_mm), settings.probe.first_led_count
    fit = coarse.BrightFieldFit(probe, system, bright, settings.coarse)
    (uncorrected, limit), *estimates = (
        fit.estimate_system(correction.correct_system(system)) for correction in corrections
    )
    # A few bright-field frames of a focused sample may tie, so trials with dark field decide.
    trials = {
        correction: Trial(probe, estimate, led_count, settings)
        for correction, (estimate, residual) in zip(corrections[1:], estimates, strict=True)
        if residual < settings.search.max_coarse_ratio * limit
    }
    if not trials:
        return []
    baseline = Trial(probe, uncorrected, led_count, settings)
    ratios = {correction: baseline.compute_loss_ratio(trials[correction]) for correction in trials}
    better = [correction for correction in ratios if ratios[correction] < 1]
    return sorted(better, key=ratios.__getitem__)[: settings.search.max_layouts]


def is_misordered(
    probe: RawTile, system: SystemModel, settings: SelfcalSettings = DEFAULT_SELFCAL
) -> bool:
    """Whether the bright frames are scattered over the board, as when their order is wrong."""
    bright = find_bright_frames(probe, system, settings.levels)
    positions = system.compute_sines(probe.centre_um)[system.first_leds[bright]] / system.na
    distances = np.linalg.norm(positions - np.median(positions, axis=0), axis=1)
    return bool(np.mean(distances > 1.3) > 0.15)
