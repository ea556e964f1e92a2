"""Reconstruction time and memory, as a ratio to the FFTs of a plain solver's 30 passes.

    python -m tests.benchmarks.speed [--shape 2048 2448] [--device cpu] [--in-memory] [METHOD ...]

The yardstick is only the two full-size transforms per frame and pass that a textbook solver does,
on all cores, so it is far quicker than any such solver. Captures come from the mock microscope.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch

import fpmscope
from tests.scenes import Scene, create_led_grid

BASELINE_ITERATIONS = 30


def measure_baseline_seconds(shape, frames=225):
    torch.set_num_threads(1)
    tile, best = torch.ones((4, 256, 256), dtype=torch.complex64), np.inf
    for _ in range(30):
        start = time.perf_counter()
        torch.fft.fft2(torch.fft.ifft2(tile))
        best = min(best, time.perf_counter() - start)
    return best / tile.numel() * np.prod(shape) * frames * BASELINE_ITERATIONS / os.cpu_count()


def measure_command(*arguments):
    """Wall seconds and peak gigabytes of a whole process."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "fpmscope", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"fpmscope {arguments[0]} failed with status {process.returncode}")
    return time.perf_counter() - start, peak / 1e9


def measure_in_memory(shape, methods, device):
    """Plane waves over a repeated patch, which needs no store and no minutes of simulation."""
    scene = Scene((256, 256), leds=create_led_grid(15, 4e3, 1e5), defocus_um=20)
    frames = np.pad(scene.frames, [(0, 0), *((0, max(0, n - 256)) for n in shape)], mode="wrap")
    capture = scene.create_capture(frames=frames[:, : shape[0], : shape[1]])
    fpmscope.reconstruct(scene.create_capture(), device=device)  # loads the libraries
    for method in methods:
        yield method, fpmscope.reconstruct(capture, method, device=device).report.seconds, None


def measure_on_disk(shape, methods, device):
    with tempfile.TemporaryDirectory() as name:
        capture = Path(name, "capture.ome.zarr")
        measure_command("acquire", "--mock", "--roi", f"{shape[1]}x{shape[0]}", "-o", capture)
        for method in methods:
            output = Path(name, f"{method}.ome.zarr")
            yield (
                method,
                *measure_command(
                    "reconstruct", capture, "--method", method, "--device", device, "-o", output
                ),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=["rlmn", "inn-iwf", "full"])
    parser.add_argument("--shape", type=int, nargs=2, default=[2048, 2448])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--in-memory", action="store_true")
    options = parser.parse_args()
    baseline_seconds = measure_baseline_seconds(options.shape)
    print(f"A plain solver's FFTs alone: {baseline_seconds:.1f} s")
    run = measure_in_memory if options.in_memory else measure_on_disk
    for method, seconds, memory in run(options.shape, options.methods, options.device):
        peak = f", {memory:.2f} GB" if memory else ""
        print(
            f"{method}: {seconds:.1f} s, {baseline_seconds / seconds:.1f} times faster{peak}",
            flush=True,
        )


if __name__ == "__main__":
    main()
