"""Results whose cells have known positions and masses, made without a reconstruction."""

import math

import numpy as np
from scipy import ndimage

from fpmscope.data.result import ResultLayout
from fpmscope.store.result_store import create_result
from tests.samples import make_report

PIXEL_UM, SHAPE = 0.8, (181, 203)
PATH_UM_PER_RAD = make_report().colours[0].wavelength_um / math.tau
CELLS = np.array(  # x_um, y_um, dry_mass_pg, radius_um
    [
        (30, 30, 300, 12), (80, 28, 180, 10), (125, 35, 420, 14), (35, 100, 250, 11),
        (80, 75, 150, 9), (120, 110, 350, 13),
    ],
    float,
)  # fmt: skip


def draw_phase(cells, shape=SHAPE, seed=0, pixel_um=PIXEL_UM):
    """Paraboloids on an uneven, noisy background; wrapped."""
    rng = np.random.default_rng(seed)
    y_um, x_um = ((np.arange(side) + 0.5) * pixel_um for side in shape)
    phase = 0.2 * np.sin(y_um[:, None] / 45 + seed) * np.cos(x_um / 60)
    phase += 0.03 * ndimage.gaussian_filter(rng.standard_normal(shape), 1)
    for x, y, mass_pg, radius_um in cells:
        rows, columns = (np.flatnonzero(abs(d) < radius_um) for d in (y_um - y, x_um - x))
        dome = 1 - ((y_um[rows, None] - y) ** 2 + (x_um[columns] - x) ** 2) / radius_um**2
        peak_rad = 2 * 0.18 * mass_pg / (math.pi * radius_um**2) / PATH_UM_PER_RAD
        phase[np.ix_(rows, columns)] += peak_rad * dome.clip(min=0)
    return np.float32((phase + math.pi) % math.tau - math.pi)


def make_result(phase, time=0, path=None, report=None, pixel_um=PIXEL_UM, **metadata):
    """Time points are an hour apart. The network's layer is wrong, and must not be measured."""
    layers = {"amplitude": 1 + 0 * phase, "phase": 0 * phase, "physics_phase": phase}
    metadata = {"time": time, "timestamp_s": 1e9 + 3600 * time} | metadata
    layout = ResultLayout(("green",), phase.shape, pixel_um, tuple(layers), **metadata)
    writer = create_result(path, layout)
    writer.write(0, 0, layers)
    return writer.commit(report or make_report(simulated=True))


def make_series(frames, path=None):
    return [make_result(draw_phase(cells, seed=t), t, path) for t, cells in enumerate(frames)]


def write_time_lapse(path, count=3):
    """CELLS, which move 2 µm/h in different directions and double in 20 h."""
    frames = [CELLS * [1, 1, 2 ** (time / 20), 1] for time in range(count)]
    for time, cells in enumerate(frames):
        cells[:, :2] += 2 * time * np.column_stack([f(np.arange(6.0)) for f in (np.cos, np.sin)])
    make_series(frames, path)
    return path


def find_rows(table, cells, time_index=0):
    """The table's row nearest to each of `cells`."""
    rows = np.flatnonzero(table["time_index"] == time_index)
    offsets = np.column_stack([table["x_um"], table["y_um"]])[rows] - np.array(cells)[:, None, :2]
    return rows[np.linalg.norm(offsets, axis=-1).argmin(axis=1)]
