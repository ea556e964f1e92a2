"""Training pairs: the solver's estimate of a simulated capture, and its target correction."""

import math
import multiprocessing
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import EventEmitter, StageCode
from fpmscope.errors import DataError, ErrorCode
from fpmscope.optics import forward
from fpmscope.reconstruction.compute import limit_process_count
from fpmscope.reconstruction.enhance import prepare_inputs
from fpmscope.reconstruction.methods import METHODS
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.solver.measurements import load_measurements
from fpmscope.reconstruction.solver.problem import SolverState, TileProblem
from fpmscope.reconstruction.solver.schedule import solve_problem
from fpmscope.rig import Rig
from fpmscope.rlmn.conditions import CONDITION_COUNT
from fpmscope.rlmn.fit import TrainingPairs
from fpmscope.rlmn.framing import FieldEncoder
from fpmscope.rlmn.weights import load_tensors, save_tensors
from fpmscope.training.images import ImageSet
from fpmscope.training.simulation import Simulation, simulate_capture

PAIR_PX = 128
PAIR_BYTES = 5 * 2 * PAIR_PX**2
EDGE_PX = 10
"""Excluded, because a tile's edge is inaccurate and is replaced by its neighbour in the mosaic."""
PAIRS_PER_CAPTURE = 4
CAPTURES_PER_FILE = 5
CONVERGED_PROBABILITY = 0.6


@dataclass(frozen=True)
class PairSource:
    """A sequence of `count` pairs. Each depends only on the seed and its index."""

    directory: Path
    count: int
    seed: tuple[int, ...]
    rig: Rig | None
    images: ImageSet

    def get_path(self, captures: range) -> Path:
        return self.directory / f"{captures.start:06}-{captures.stop - 1:06}.safetensors"

    def write(self, captures: range) -> None:
        parts = [self._generate_pairs(np.random.default_rng([*self.seed, n])) for n in captures]
        joined = TrainingPairs(*map(torch.cat, zip(*parts, strict=True)))
        save_tensors(self.get_path(captures), joined._asdict(), {})

    @torch.inference_mode()
    def _generate_pairs(self, rng: np.random.Generator) -> TrainingPairs:
        method = METHODS["full" if rng.random() < CONVERGED_PROBABILITY else "rlmn"]
        simulation = simulate_capture(rng, 2 * (PAIR_PX + EDGE_PX), self.rig, self.images)
        problem, state = solve_simulation(simulation, method)
        encoder, conditions = prepare_inputs(problem, state, method)
        change, truth = compute_target_change(encoder, state.spectra, simulation.truth)
        real, imaginary = encoder.encode_field(truth).chunk(2, dim=1)
        planes = [encoder.images, encoder.encode_field(change), torch.atan2(imaginary, real)]
        stacked = torch.hstack(planes).half()
        ends = slice(EDGE_PX, EDGE_PX + PAIR_PX), slice(-EDGE_PX - PAIR_PX, -EDGE_PX)
        corners = [stacked[..., rows, columns] for rows in ends for columns in ends]
        return TrainingPairs(torch.cat(corners), conditions.expand(len(corners), -1))


def solve_simulation(
    simulation: Simulation, method: SolverSettings
) -> tuple[TileProblem, SolverState]:
    system, grid = simulation.system, simulation.grid
    problem = TileProblem(load_measurements([simulation.raw], system, grid, method), system)
    return problem, solve_problem(problem, method, CancelToken())


def compute_target_change(
    encoder: FieldEncoder, spectra: Tensor, truth: Tensor
) -> tuple[Tensor, Tensor]:
    """Both as fields. The truth is given the estimate's scale and low-frequency phase."""
    estimate, true = (
        encoder.to_field(forward.resize_spectrum(s, encoder.shape)) for s in (spectra, truth[None])
    )
    overlap = estimate * true.conj()
    true = true * encoder.apply_low_pass(overlap).sgn() * (overlap.abs().sum() / true.norm() ** 2)
    return true - estimate - encoder.apply_low_pass(true - estimate), true


def make_pairs(
    source: PairSource, workers: int, progress: EventEmitter, cancel: CancelToken
) -> TrainingPairs:
    """Existing files are reused."""
    captures = range(math.ceil(source.count / PAIRS_PER_CAPTURE))
    files = [captures[n : n + CAPTURES_PER_FILE] for n in captures[::CAPTURES_PER_FILE]]
    missing = [file for file in files if not source.get_path(file).exists()]
    cancel.check()
    with ExitStack() as cleanup:
        written: Iterator[None] = map(source.write, missing)
        if (process_count := min(workers, len(missing))) > 1:
            # Processes, because these small arrays would leave threads waiting for the GIL.
            spawn = multiprocessing.get_context("spawn")
            pool = ProcessPoolExecutor(limit_process_count(process_count), spawn, _start_worker)
            cleanup.callback(pool.shutdown, cancel_futures=True)
            written = pool.map(source.write, missing)
        for done_count, _ in enumerate(written, len(files) - len(missing) + 1):
            progress.report_progress(StageCode.MAKING_PAIRS, done_count / len(files))
            cancel.check()

    total = len(captures) * PAIRS_PER_CAPTURE
    planes = torch.empty((total, 5, PAIR_PX, PAIR_PX), dtype=torch.float16)
    pairs = TrainingPairs(planes, torch.empty((total, CONDITION_COUNT)))
    for file in files:
        cancel.check()
        try:
            tensors, _ = load_tensors(path := source.get_path(file))
        except ValueError as error:
            message = f"Cannot use {path}: {error}. Delete it to regenerate it."
            raise DataError(message, ErrorCode.FILE_DAMAGED, path=path) from error
        for name, tensor in pairs._asdict().items():
            tensor[file.start * PAIRS_PER_CAPTURE : file.stop * PAIRS_PER_CAPTURE] = tensors[name]
    return TrainingPairs(*(part[: source.count] for part in pairs))


def _start_worker() -> None:
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process handles Ctrl-C
