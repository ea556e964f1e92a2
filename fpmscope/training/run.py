"""A training run and its directory: recipe.json, pairs/, checkpoint, weights and plot."""

import copy
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from pydantic import ValidationError

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import EventEmitter, Progress, create_emitter
from fpmscope.errors import DataError, ErrorCode, StoreError
from fpmscope.files import replace_file_atomically, translate_write_errors
from fpmscope.reconstruction.compute import count_usable_cpus, resolve_local_device
from fpmscope.rig.design import require_feasible_design
from fpmscope.rlmn.fit import NetworkTrainer, TrainingPairs, ValidationScore
from fpmscope.rlmn.network import Rlmn
from fpmscope.rlmn.weights import load_network, save_network
from fpmscope.store.lock import acquire_lock
from fpmscope.store.metadata import read_bytes
from fpmscope.training.images import find_images
from fpmscope.training.pairs import PAIR_BYTES, PairSource, make_pairs
from fpmscope.training.plot import save_loss_plot
from fpmscope.training.recipe import Recipe

RECIPE, CHECKPOINT = "recipe.json", "checkpoint.safetensors"
WEIGHTS, PLOT = "weights.safetensors", "loss.png"
PAIRS_PROGRESS = 0.25
WORKER_BYTES = 10**9


@dataclass(frozen=True)
class TrainingResult:
    weights: Path  # with the lowest validation loss
    plot: Path
    scores: list[ValidationScore]  # the first is for step 0

    @property
    def best(self) -> ValidationScore:
        return min(self.scores, key=lambda score: score.validation_loss)


def train_network(
    directory: str | Path,
    recipe: Recipe | None,
    *,
    device: str = "auto",
    workers: int | None = None,
    progress: Progress = None,
    cancel: CancelToken | None = None,
) -> TrainingResult:
    """Train into a new directory; or, without a recipe, resume the run in it.

    More than one worker starts processes, so a script needs `if __name__ == "__main__":`.
    """
    directory, progress, cancel = Path(directory), create_emitter(progress), cancel or CancelToken()
    torch_device = resolve_local_device(device)
    with translate_write_errors(directory), ExitStack() as cleanup:
        if recipe is None:
            recipe = _load_recipe(directory)
        elif directory.exists() and any(directory.iterdir()):
            message = f"{directory} is not empty. Choose a new directory, or resume its run."
            raise StoreError(message, ErrorCode.TRAINING_RUN_EXISTS, path=directory)
        _validate_recipe(recipe)
        network = create_network(recipe).to(torch_device)
        sources = create_pair_sources(recipe, directory / "pairs", cancel)
        directory.mkdir(parents=True, exist_ok=True)
        cleanup.callback(acquire_lock(directory / ".lock", directory).release)
        with replace_file_atomically(directory / RECIPE) as draft:
            draft.write_text(recipe.model_dump_json(indent=2), encoding="utf-8")
        pairs = generate_pairs(sources, workers, progress.limit_range(0, PAIRS_PROGRESS), cancel)
        fit_progress = progress.limit_range(PAIRS_PROGRESS, 1)
        return fit_network(directory, network, recipe, pairs, fit_progress, cancel)


def create_network(recipe: Recipe) -> Rlmn:
    if recipe.start is not None:
        return copy.deepcopy(load_network(recipe.start))
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        return Rlmn(recipe.architecture)


def create_pair_sources(recipe: Recipe, directory: Path, cancel: CancelToken) -> list[PairSource]:
    """For training and for validation, with disjoint images and seeds."""
    images = find_images(recipe.pictures, cancel) if recipe.pictures else [(), ()]
    return [
        PairSource(directory / name, count, (recipe.seed, part), recipe.rig, images[part])
        for part, (name, count) in enumerate(recipe.pair_counts.items())
    ]


def generate_pairs(
    sources: list[PairSource], workers: int | None, progress: EventEmitter, cancel: CancelToken
) -> list[TrainingPairs]:
    workers = workers or min(count_usable_cpus(), psutil.virtual_memory().available // WORKER_BYTES)
    split = sources[0].count / sum(source.count for source in sources)
    parts = zip(sources, ((0, split), (split, 1)), strict=True)
    return [make_pairs(item, workers, progress.limit_range(*span), cancel) for item, span in parts]


def fit_network(
    directory: Path,
    network: Rlmn,
    recipe: Recipe,
    pairs: list[TrainingPairs],
    progress: EventEmitter,
    cancel: CancelToken,
) -> TrainingResult:
    trainer = NetworkTrainer(network, recipe.schedule, recipe.seed, directory / CHECKPOINT)
    trained = TrainingResult(directory / WEIGHTS, directory / PLOT, trainer.scores)
    # Weights are distributed, so the record excludes local paths.
    record = recipe.model_dump(mode="json", include={"pairs", "seed", "schedule"})
    for score in trainer.run(pairs, progress, cancel):
        if score is trained.best:
            save_network(network, trained.weights, {**record, "score": score.model_dump()})
        save_loss_plot({"RLMN": trainer.scores}, trained.plot)
    return trained


def _load_recipe(directory: Path) -> Recipe:
    try:
        return Recipe.model_validate_json(read_bytes(directory / RECIPE))
    except (FileNotFoundError, NotADirectoryError):
        message = f"{directory} contains no training run to resume. Check the path."
        raise DataError(message, ErrorCode.TRAINING_RUN_MISSING, path=directory) from None
    except ValidationError as error:
        message = f"{directory / RECIPE} is damaged. Restart training in a new directory."
        raise DataError(message, ErrorCode.FILE_DAMAGED, path=directory / RECIPE) from error


def _validate_recipe(recipe: Recipe) -> None:
    if recipe.rig is not None:
        for colour in recipe.rig.plan.colours:
            require_feasible_design(recipe.rig, colour)
    size_bytes = sum(recipe.pair_counts.values()) * PAIR_BYTES
    if size_bytes > 0.7 * psutil.virtual_memory().total:
        message = f"pairs={recipe.pairs} needs {size_bytes / 1e9:.1f} GB, over 70% of the memory."
        raise DataError(f"{message} Reduce it.", ErrorCode.LIMIT_EXCEEDED, parameter="pairs")
