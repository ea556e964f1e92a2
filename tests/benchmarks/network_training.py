"""The RLMN paper's Tables 1 and 2: its optimisers, and its network with a block removed.

    python -m tests.benchmarks.network_training optimisers -o DIRECTORY [--pictures DIRECTORY]
    python -m tests.benchmarks.network_training ablation -o DIRECTORY [--pictures DIRECTORY]

Every variant gets the same pairs, seed and steps. The budget is small enough for a CPU;
`--pairs`, `--steps` and `--batch` raise it. Both tables reuse the runs in one directory.
"""

import argparse
from pathlib import Path

from fpmscope import reconstruct
from fpmscope.cancellation import CancelToken
from fpmscope.data.events import NO_LISTENERS
from fpmscope.reconstruction.compute import resolve_local_device
from fpmscope.rlmn.fit import TrainingSchedule
from fpmscope.training import run
from fpmscope.training.plot import save_loss_plot
from fpmscope.training.recipe import Recipe
from tests.benchmarks.network import SAMPLES, format_score, make_scene, print_table

# Changes to the architecture, and to the schedule.
TABLES = {
    "optimisers": {
        "Adagrad": ({}, {"optimiser": "Adagrad"}),
        "Adamax": ({}, {"optimiser": "Adamax"}),
        "AdamW": ({}, {}),
    },
    "ablation": {
        "RLDN": ({"attention": False}, {}),
        "RLMAN": ({"diffusion": False}, {}),
        "RLMN": ({}, {}),
    },
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--pictures", type=Path)
    parser.add_argument("--pairs", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--batch", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    cancel, schedule = CancelToken(), TrainingSchedule(steps=options.steps, batch=options.batch)
    base = Recipe(pairs=options.pairs, seed=options.seed, pictures=options.pictures)
    sources = run.create_pair_sources(base, options.output / f"pairs-{options.seed}", cancel)
    pairs = run.generate_pairs(sources, None, NO_LISTENERS, cancel)
    runs, rows, scene = {}, [], make_scene(*SAMPLES[0])
    for name, (architecture_changes, schedule_changes) in TABLES[options.table].items():
        recipe = base.changed(
            architecture=base.architecture.changed(**architecture_changes),
            schedule=schedule.changed(**schedule_changes),
        )
        network = run.create_network(recipe).to(resolve_local_device("auto"))
        budget = f"{options.pairs}-{options.steps}-{options.batch}-{options.seed}"
        directory = (
            options.output
            / f"{name if architecture_changes or schedule_changes else 'RLMN'}-{budget}"
        )
        trained = run.fit_network(directory, network, recipe, pairs, NO_LISTENERS, cancel)
        runs[name], best = trained.scores, trained.best
        gains = f"{best.amplitude_gain_db:z.2f}, {best.phase_gain_db:z.2f}"
        score = scene.score_result(reconstruct(scene.capture(), "rlmn", weights=trained.weights))
        rows.append([name, f"{best.validation_loss:.3f}", gains, *format_score(score)])
    print_table(["", "Held-out loss", "Held-out gains, dB", "Amplitude", "Phase"], rows)
    save_loss_plot(runs, options.output / f"{options.table}.png")


if __name__ == "__main__":
    main()
