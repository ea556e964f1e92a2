"""fpmscope train"""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from fpmscope.cli.console import monitor_job, print_message, print_summary, print_warning
from fpmscope.cli.options import DeviceOption, drop_none_values
from fpmscope.errors import Cancelled

IMAGES_HELP = "A directory of micrographs. Without it, all slides are generated."


def run_train_command(
    output: Annotated[Path, Option("--output", "-o", help="A new directory for the run.")],
    pictures: Annotated[
        Path | None, Option(help=IMAGES_HELP, exists=True, file_okay=False, resolve_path=True)
    ] = None,
    rig: Annotated[Path | None, Option(help="Train for this rig file only.")] = None,
    fine_tune: Annotated[bool, Option("--fine-tune", help="Tune the built-in weights.")] = False,
    weights: Annotated[Path | None, Option(help="Tune these weights.", resolve_path=True)] = None,
    pairs: Annotated[int | None, Option(min=4, max=200_000, help="15000; 1000 to tune.")] = None,
    steps: Annotated[int | None, Option(min=1, max=10**8, help="20000; 1000 to tune.")] = None,
    batch: Annotated[int | None, Option(min=1, max=1024, help="Size: 64; 16 to tune.")] = None,
    learning_rate: Annotated[float | None, Option(help="Peak: 0.002; 0.0002 to tune.")] = None,
    seed: Annotated[int | None, Option(min=0, help="The random seed.")] = None,
    resume: Annotated[bool, Option("--resume", help="Resume the run in the directory.")] = False,
    device: DeviceOption = "auto",
    workers: Annotated[
        int | None, Option(min=1, max=61, help="Processes that generate pairs; one per core.")
    ] = None,
) -> None:
    """Train the network, or fine-tune it for your rig and samples. Ctrl-C saves a checkpoint."""
    if learning_rate is not None and not 0 < learning_rate <= 1:
        raise BadParameter("--learning-rate must be above 0 and at most 1.")

    from fpmscope.rig import load_rig
    from fpmscope.rlmn.weights import BUILTIN_WEIGHTS_PATH
    from fpmscope.training.recipe import FINE_TUNING, Recipe
    from fpmscope.training.run import RECIPE, train_network

    start = weights or (BUILTIN_WEIGHTS_PATH if fine_tune else None)
    options = drop_none_values(
        pictures=pictures, rig=rig and load_rig(rig), start=start, pairs=pairs, seed=seed
    )
    schedule_options = drop_none_values(steps=steps, batch=batch, learning_rate=learning_rate)
    if resume and (options or schedule_options):
        print_warning("A run is resumed with its stored recipe; other options are ignored.")
    base = FINE_TUNING if start else Recipe()
    schedule = base.schedule.changed(**schedule_options)
    recipe = None if resume else base.changed(**options, schedule=schedule)
    try:
        with monitor_job() as (progress, cancel):
            trained = train_network(
                output, recipe, device=device, workers=workers, progress=progress, cancel=cancel
            )
    except Cancelled:
        if not (output / RECIPE).exists():
            raise
        raise Cancelled(f"Stopped. To resume: fpmscope train --resume -o {output}") from None

    first, best = trained.scores[0], trained.best
    gains = {
        "Gain": f"{best.amplitude_gain_db:z.2f} dB in amplitude and "
        f"{best.phase_gain_db:z.2f} dB in phase detail, on held-out pairs, at step {best.step}",
        "At step 0": f"{first.amplitude_gain_db:z.2f} and {first.phase_gain_db:z.2f} dB",
    }
    print_summary(gains | {"Loss plot": trained.plot, "Weights": trained.weights})
    if best is first:
        print_warning("No step improved on step 0, so these are the initial weights.")
    print_message(f"Use them with: fpmscope reconstruct --weights {trained.weights} ...")
