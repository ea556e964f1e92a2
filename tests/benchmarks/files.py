"""What --help, info, import and export cost, beside the bare libraries moving the same bytes.

    python -m tests.benchmarks.files [--side 15] [--shape 2048 2448] [--time-points 1]

Targets: --help and info within 0.5 s; import (without its fit) and export within twice the bare
libraries, in bounded memory. Each row is a whole process. Each time point of the default size
needs 9 GB in the temporary directory.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import tifffile

from fpmscope import Rig, save_rig
from fpmscope.rig import Board
from tests.samples import write_result

BASELINE_IMPORT = """
import tifffile, zarr
with tifffile.TiffFile("frames.tif") as tiff:
    page = tiff.pages[0]
    array = zarr.create_array(
        "out", shape=(len(tiff.pages), *page.shape), dtype=page.dtype, chunks=(1, *page.shape),
        compressors=zarr.codecs.BloscCodec(cname="lz4", clevel=3, shuffle="bitshuffle"),
        config={"write_empty_chunks": True},
    )
    for index, page in enumerate(tiff.pages):
        array[index] = page.asarray()
"""
BASELINE_TIFF = """
import numpy, tifffile, zarr
array = zarr.open_array("{}/0")
planes = (array[index] for index in numpy.ndindex(array.shape[:3]))
tifffile.imwrite("out", planes, shape=array.shape, dtype=array.dtype, bigtiff=True,
                 photometric="minisblack")
"""
BASELINE_HDF5 = """
import h5py, zarr
array = zarr.open_array("capture/0")
with h5py.File("out", "w") as file:
    frames = file.create_dataset("ptychogram", array.shape[2:], "f4")
    for index in range(len(frames)):
        frames[index] = array[0, 0, index].astype("f4")
"""
BASELINE_PNG = """
import PIL.Image, zarr
amplitude = zarr.open_array("result/0")[0, :3, 0].transpose(1, 2, 0)
PIL.Image.fromarray((amplitude * 200).astype("u1")).save("out", "PNG", compress_level=1)
"""


def measure_process(directory, *arguments):
    """Wall seconds, CPU seconds and peak MB. What the command wrote to out* is removed."""
    start, peak, cpu = time.perf_counter(), 0, 0.0
    process = psutil.Popen([sys.executable, *arguments], cwd=directory, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak, cpu = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
        time.sleep(0.01)
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"failed: {' '.join(arguments)}")
    for path in directory.glob("out*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return seconds, cpu, peak / 1e6


def make_inputs(directory, side, shape, time_points):
    rng = np.random.default_rng(0)
    noise = rng.poisson(300, shape).astype(np.uint16)
    count = side * side * time_points
    frames = (noise + np.uint16(index % 50) for index in range(count))
    tifffile.imwrite(
        directory / "frames.tif", frames, shape=(count, *shape), dtype="u2", bigtiff=True
    )
    save_rig(Rig(board=Board(rows=side, columns=side)), directory / "rig.toml")
    image = 0.8 + 0.02 * rng.standard_normal((3, 2 * shape[0], 2 * shape[1]), np.float32)
    for point in range(time_points):
        write_result(directory / "result", {"amplitude": image, "phase": image}, point)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=15, help="LEDs along the board")
    parser.add_argument("--shape", type=int, nargs=2, default=(2048, 2448))
    parser.add_argument("--time-points", type=int, default=1)
    options = parser.parse_args()
    jobs = {
        "import frames.tif --rig rig.toml --time-lapse --no-check -o capture": BASELINE_IMPORT,
        "--help": None,
        "info capture": None,
        "info result": None,
        "export capture -o out.ome.tif": BASELINE_TIFF.format("capture"),
        "export capture -o out.hdf5": BASELINE_HDF5,
        "export result -o out.ome.tif": BASELINE_TIFF.format("result"),
        "export result -o out.png": BASELINE_PNG,
        "export result -o out.pdf": None,
        "export result -o out.csv": None,
    }
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        make_inputs(directory, options.side, tuple(options.shape), options.time_points)
        print(f"{'fpmscope':32} wall s  CPU s  peak MB  against the bare libraries: wall, CPU")
        for command, baseline in jobs.items():
            seconds, cpu, peak = measure_process(directory, "-m", "fpmscope", *command.split())
            line = f"{command.partition(' --rig')[0]:32} {seconds:6.2f} {cpu:6.2f} {peak:8.0f}"
            if baseline:
                baseline_seconds, baseline_cpu, _ = measure_process(directory, "-c", baseline)
                line += f"  {seconds / baseline_seconds:.2f}, {cpu / baseline_cpu:.2f}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
