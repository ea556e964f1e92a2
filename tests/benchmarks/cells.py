"""CPU time of a full frame with 3,000 cells, and peak memory against the number of time points.

python -m tests.benchmarks.cells {frame,memory}
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from fpmscope import measure_cells
from tests.analysis.cultures import CELLS, draw_phase, find_rows, make_result


def measure_frame():
    rng, pixel_um = np.random.default_rng(0), 0.43125
    xy_um = (np.indices((60, 50)).reshape(2, -1).T + 0.5) * 35.1 + rng.uniform(-5, 5, (3000, 2))
    radii_um = rng.uniform(9, 14, 3000)
    cells = np.column_stack([xy_um, radii_um**2 * rng.uniform(1, 3, 3000), radii_um])
    result = make_result(draw_phase(cells, (4096, 4896), 0, pixel_um), pixel_um=pixel_um)
    start_s = time.process_time()
    table = measure_cells(result)
    elapsed_s = time.process_time() - start_s
    errors = np.abs(table["dry_mass_pg"][find_rows(table, cells)] / cells[:, 2] - 1)
    print(f"{len(table)} cells in {elapsed_s:.1f} s, median mass error {np.median(errors):.2%}")


def measure_memory():
    phase, sizes_mb = draw_phase(CELLS, (512, 512)), []

    def record_memory(stage, fraction):
        sizes_mb.append(psutil.Process().memory_info().rss / 1e6)

    with tempfile.TemporaryDirectory() as directory:
        for index in range(100):
            make_result(phase, index, path := Path(directory, "result.ome.zarr"))
        measure_cells(path, output=Path(directory, "cells"), progress=record_memory)
    print({count: f"{max(sizes_mb[:count]):.0f} MB" for count in (10, 50, 100)})


if __name__ == "__main__":
    {"frame": measure_frame, "memory": measure_memory}[sys.argv[1]]()
