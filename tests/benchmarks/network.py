"""The RLMN paper's Tables 3 to 5: the network against the solver's presets.

    python -m tests.benchmarks.network pictures     Table 3: three samples at one noise
    python -m tests.benchmarks.network noise        Table 4: one sample at three
    python -m tests.benchmarks.network time         Table 5, on CAPTURE if one is named

As in the paper, amplitude and phase are two unrelated images. None of them was trained on.
"""

import argparse
import time

import numpy as np
from scipy import ndimage
from skimage import color, data, util

from fpmscope import open_capture, reconstruct
from tests.scenes import Scene, create_led_grid

METHODS = ("as", "gs", "jiang", "innm", "inn-iwf", "rlmn", "full")
SAMPLES = (("astronaut", "moon"), ("coins", "astronaut"), ("text", "brick"))
IMAGE_PIXEL_UM = 0.7


def sample_image(name, y_um, x_um):
    pixels = util.img_as_float(getattr(data, name)())
    pixels = color.rgb2gray(pixels) if pixels.ndim == 3 else pixels
    rows = y_um / IMAGE_PIXEL_UM + pixels.shape[0] / 3
    columns = x_um / IMAGE_PIXEL_UM + pixels.shape[1] / 2
    values = ndimage.map_coordinates(pixels, np.broadcast_arrays(rows, columns), mode="mirror")
    return (values - values.min()) / np.ptp(values)


def make_scene(amplitude, phase, noise=3e-4):
    def compute_field(y, x):
        return (0.2 + 0.8 * sample_image(amplitude, y, x)) * np.exp(
            1.5j * sample_image(phase, y, x)
        )

    return Scene((160, 160), compute_field, leds=create_led_grid(15), gaussian_noise=noise)


def format_score(score):
    return [
        f"{score.amplitude_db:.1f} / {score.amplitude_ssim:.3f}",
        f"{score.phase_db:.1f} / {score.phase_ssim:.3f}",
    ]


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")


def print_quality_table(scenes):
    rows = []
    for name, scene in scenes.items():
        columns = [
            format_score(scene.score_result(reconstruct(scene.capture(), method)))
            for method in METHODS
        ]
        amplitude, phase = zip(*columns, strict=True)
        rows += [[name, "amplitude", *amplitude], ["", "phase", *phase]]
    print_table(["", "", *(f"`{method}`" for method in METHODS)], rows)


def print_timing_table(capture):
    reconstruct(capture, "rlmn")  # to load the weights and warm the caches
    seconds = {}
    for method in METHODS:
        start = time.perf_counter()
        reconstruct(capture, method)
        seconds[method] = time.perf_counter() - start
    rows = [[name, f"{s:.2f}", f"{s / seconds['rlmn']:.1f}"] for name, s in seconds.items()]
    print_table(["Method", "Seconds", "Times that of rlmn"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["pictures", "noise", "time"])
    parser.add_argument("capture", nargs="?")
    options = parser.parse_args()
    if options.table == "pictures":
        print_quality_table({", ".join(names): make_scene(*names) for names in SAMPLES})
    elif options.table == "noise":
        print_quality_table({f"{n}e-4": make_scene(*SAMPLES[0], n * 1e-4) for n in (1, 2, 3)})
    else:
        print_timing_table(
            open_capture(options.capture) if options.capture else make_scene(*SAMPLES[0]).capture()
        )


if __name__ == "__main__":
    main()
