"""CPU time of tensorstore and zarr-python on the same array: python -m tests.benchmarks.pixel_io"""

import tempfile
import time
from pathlib import Path

import numpy as np
import zarr

from fpmscope.store.array_format import create_array
from fpmscope.store.arrays import open_array

FRAME_COUNT, SHAPE = 12, (2048, 2448)


def measure_cpu_ms(function, *arguments):
    start_s = time.process_time()
    function(*arguments)
    return 1e3 * (time.process_time() - start_s)


def measure_library(path, open_pixels, frame):
    create_array(path, (1, 1, FRAME_COUNT, *SHAPE), "uint16", SHAPE)
    array = open_pixels(path)
    keys = [(0, 0, index) for index in range(FRAME_COUNT)]
    tiles = [np.s_[0, 0, :, top : top + 256, 300:556] for top in range(100, 1700, 200)]

    def read_pixels(key):
        np.asarray(array[key])

    return {
        "write a frame": [measure_cpu_ms(array.__setitem__, key, frame) for key in keys],
        "read a frame": [measure_cpu_ms(read_pixels, key) for key in keys],
        "read a tile of all frames": [measure_cpu_ms(read_pixels, key) for key in tiles],
    }


if __name__ == "__main__":
    frame = np.random.default_rng(0).poisson(300, SHAPE).astype(np.uint16)
    with tempfile.TemporaryDirectory() as directory:
        for name, open_pixels in {"tensorstore": open_array, "zarr": zarr.open_array}.items():
            for task, times_ms in measure_library(
                Path(directory, name), open_pixels, frame
            ).items():
                print(f"{name}, {task}: {np.median(times_ms):.1f} ms")
