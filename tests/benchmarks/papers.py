"""The INN_IWF paper's Tables 1 and 2, on our scenes: PSNR in dB / SSIM, without noise.

python -m tests.benchmarks.papers [--side 128] [--seeds 1]
"""

import argparse

import numpy as np

from fpmscope import reconstruct
from tests.scenes import Scene, create_led_grid

TABLE_1 = ("epry", "innm", "inn-iwf-paper", "inn-iwf")
TABLE_2 = ("gs", "as", "jiang", *TABLE_1)


def print_rows(methods, defocus_um, side, seeds):
    scenes = [
        Scene(
            (side, side),
            seed=seed,
            leds=create_led_grid(15),
            gaussian_noise=0,
            defocus_um=defocus_um,
        )
        for seed in range(seeds)
    ]
    scores = [
        [scene.score_result(reconstruct(scene.create_capture(), name)) for scene in scenes]
        for name in methods
    ]
    for layer in ("amplitude", "phase"):
        means = np.mean(
            [
                [(getattr(s, f"{layer}_db"), getattr(s, f"{layer}_ssim")) for s in method_scores]
                for method_scores in scores
            ],
            axis=1,
        )
        cells = " | ".join(f"{db:.1f} / {ssim:.3f}" for db, ssim in means)
        print(f"| {defocus_um} µm, {layer} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=128)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    for methods, distances in ((TABLE_1, (25, 50, 75)), (TABLE_2, (50,))):
        print(f"\n| Defocus | {' | '.join(methods)} |\n|{' --- |' * (len(methods) + 1)}")
        for defocus_um in distances:
            print_rows(methods, defocus_um, options.side, options.seeds)


if __name__ == "__main__":
    main()
