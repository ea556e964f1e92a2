"""Capture time, reconstruction time and image quality of each illumination, on the mock.

    python -m tests.benchmarks.illumination [IMAGE.png]

The capture time is the mock's clock: exposure and readout of every frame, including metering,
retakes and dark frames. Targets: `multiplexed` takes at most a quarter of the sequential capture
time and twice its reconstruction time, and has the smaller error on moving cells.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from fpmscope import Plan, acquire, connect, reconstruct
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.devices.mock.samples import SampleGrid, get_renderer
from tests.scenes import compute_score

ILLUMINATIONS = ("sequential", "multiplexed", "sparse", "dpc")
TIME_SCALE = 120  # the culture's cells then move at about 0.2 µm/s


def measure_illumination(illumination, sample, side_px, time_scale=1):
    """Returns the capture's and the reconstruction's seconds, the score, and both phases."""
    mock = MockMicroscope(sample=sample)
    mock.time_scale = time_scale
    plan = Plan(roi=f"{side_px}x{side_px}", illumination=illumination)
    with tempfile.TemporaryDirectory() as directory, connect(mock=mock) as microscope:
        capture = acquire(microscope, Path(directory, "c.ome.zarr"), plan)
        durations_s = []
        for _ in range(2):  # the first run of a process also loads the solver
            start_s = time.process_time()
            result = reconstruct(capture)
            durations_s.append(time.process_time() - start_s)
    stack, pixel_um = capture.stacks[0], capture.pixel_um
    # The bright-field frames determine where a moving cell appears.
    time_s = np.median(stack.timestamps[:21]) - mock.epoch_s
    grid = SampleGrid((-(side_px - 1) / 2 * pixel_um,) * 2, (2 * side_px,) * 2, pixel_um / 2)
    truth = get_renderer(sample, time_s)(grid, stack.wavelength_um, mock.seed).numpy()
    score = compute_score(result.amplitude[0] * np.exp(1j * result.phase[0]), truth, 2)
    return mock.time_s / time_scale, min(durations_s), score, result.phase[0], np.angle(truth)


def run_benchmark(image_path=None):
    times_s, errors_rad, images = {}, {}, []
    for name in ILLUMINATIONS:
        capture_s, cpu_s, score, *_ = measure_illumination(name, "tissue", 256)
        times_s[name] = np.array([capture_s, cpu_s])
        quality = f"{score.amplitude_db:.1f} dB, {score.phase_rad:.3f} rad"
        print(f"tissue, {name}: capture {capture_s:.1f} s, CPU {cpu_s:.1f} s, {quality}")
    for name in ILLUMINATIONS[:2]:
        capture_s, _, score, phase, truth = measure_illumination(name, "culture", 96, TIME_SCALE)
        errors_rad[name] = score.phase_rad
        images.append(phase)
        print(f"moving cells, {name}: capture {capture_s:.1f} s, {score.phase_rad:.3f} rad")
    if image_path:
        pixels = np.hstack([*images, truth]) * 80 + 30
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(image_path)
    is_fast = all(times_s["multiplexed"] <= times_s["sequential"] * [0.25, 2])
    return is_fast and errors_rad["multiplexed"] < errors_rad["sequential"]


if __name__ == "__main__":
    sys.exit(0 if run_benchmark(*sys.argv[1:]) else 1)
