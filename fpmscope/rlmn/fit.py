"""The training loop, its loss and its validation."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import EventEmitter, StageCode
from fpmscope.errors import DataError, ErrorCode
from fpmscope.rig.base import RigBaseModel
from fpmscope.rlmn.network import Rlmn
from fpmscope.rlmn.weights import load_tensors, save_tensors

CROP_PX = 120
VALIDATION_COUNT = 25
MIN_ERROR = 1e-6
"""60 dB. A floor that keeps negligible errors from dominating the relative loss."""
PHASE_WEIGHT = 0.4


class TrainingPairs(NamedTuple):
    planes: Tensor  # (pair, 5, y, x): 2 of input, 2 of target correction, 1 of true phase
    conditions: Tensor  # (pair, CONDITION_COUNT)

    def to_device(self, device: torch.device) -> "TrainingPairs":
        return TrainingPairs(*(part.to(device) for part in self))


class TrainingSchedule(RigBaseModel):
    steps: int = Field(20_000, ge=1, le=10**8)
    batch: int = Field(64, ge=1, le=1024)
    learning_rate: float = Field(2e-3, gt=0, le=1)
    optimiser: Literal["AdamW", "Adamax", "Adagrad"] = "AdamW"


class ValidationScore(BaseModel):
    """Losses are relative to the error of the solver's image, so 1 is no gain."""

    step: int
    training_loss: float | None  # since the last score
    validation_loss: float
    amplitude_gain_db: float
    phase_gain_db: float


def compute_error_ratios(network: Rlmn, pairs: TrainingPairs) -> Tensor:
    """(pair, 2): the squared error along the true field and in quadrature, over the input's.

    Relative, so that a clean pair weighs as much as a noisy one and is not degraded.
    """
    images, target, phase = torch.split(pairs.planes.float(), 2, dim=1)
    real, imaginary = torch.stack([network(images, pairs.conditions) - target, target]).chunk(2, 2)
    cosine, sine = phase.cos(), phase.sin()
    components = real * cosine + imaginary * sine, imaginary * cosine - real * sine
    output_error, input_error = torch.cat(components, dim=2).square().mean((3, 4)) + MIN_ERROR
    return torch.div(output_error, input_error)


def _compute_loss(ratios: Tensor) -> Tensor:
    amplitude, phase = ratios.mean(0)
    return torch.lerp(amplitude, phase, PHASE_WEIGHT)


@torch.no_grad()
def validate_network(network: Rlmn, pairs: TrainingPairs) -> Tensor:
    """(pair, 2) error ratios."""
    device = next(network.eval().parameters()).device
    batches = zip(*(torch.split(part, 32) for part in pairs), strict=True)
    moved = (TrainingPairs(*batch).to_device(device) for batch in batches)
    return torch.cat([compute_error_ratios(network, batch) for batch in moved])


class NetworkTrainer:
    """A training run that can stop at any step, and resumes from its checkpoint."""

    def __init__(
        self, network: Rlmn, schedule: TrainingSchedule, seed: int, checkpoint: Path
    ) -> None:
        self.network, self.step = network, 0
        self.scores: list[ValidationScore] = []
        self._schedule, self._seed, self._checkpoint = schedule, seed, checkpoint
        self._device = next(network.parameters()).device
        self._optimiser = getattr(torch.optim, schedule.optimiser)(network.parameters())
        if checkpoint.exists():
            self._restore_checkpoint()

    def run(
        self, pairs: Sequence[TrainingPairs], progress: EventEmitter, cancel: CancelToken
    ) -> Iterator[ValidationScore]:
        """Yields each score while the network has the weights that were scored."""
        (training, validation), steps, device = pairs, self._schedule.steps, self._device
        losses: list[Tensor] = []
        free_bytes = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
        if 2 * training.planes.nbytes < free_bytes:
            training = training.to_device(device)
        while True:
            is_due = self.step % math.ceil(steps / VALIDATION_COUNT) == 0 or self.step == steps
            if is_due and (not self.scores or self.scores[-1].step < self.step):
                self.scores.append(self._compute_score(validation, losses))
                yield self.scores[-1]
                losses.clear()
                self._save_checkpoint()
            if self.step >= steps:
                return
            if cancel.cancelled:
                self._save_checkpoint()
            cancel.check()
            losses.append(self._train_step(training))
            progress.report_progress(StageCode.TRAINING, self.step / steps)

    def _train_step(self, pairs: TrainingPairs) -> Tensor:
        schedule, device = self._schedule, self._device
        warm_up = min(1, (self.step + 1) / (0.02 * schedule.steps))
        decay = min(1, (1 - self.step / schedule.steps) / 0.6)
        self._optimiser.param_groups[0]["lr"] = schedule.learning_rate * (warm_up * decay)

        # Each step is seeded separately, so a resumed run equals an uninterrupted one.
        rng = np.random.default_rng([self._seed, self.step])
        batch = _sample_batch(pairs, schedule.batch, rng).to_device(device)
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(rng.integers(2**63))
            loss = _compute_loss(compute_error_ratios(self.network.train(), batch))
        self._optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 0.5)
        self._optimiser.step()
        self.step += 1
        return loss.detach()

    def _compute_score(self, validation: TrainingPairs, losses: list[Tensor]) -> ValidationScore:
        ratios = validate_network(self.network, validation)
        if not ratios.isfinite().all():
            message = "Training diverged. Restart with a lower learning_rate."
            raise DataError(message, ErrorCode.TRAINING_DIVERGED)
        amplitude_db, phase_db = (-10 * ratios.log10().mean(0)).tolist()
        return ValidationScore(
            step=self.step,
            training_loss=float(torch.stack(losses).mean()) if losses else None,
            validation_loss=float(_compute_loss(ratios)),
            amplitude_gain_db=amplitude_db,
            phase_gain_db=phase_db,
        )

    def _save_checkpoint(self) -> None:
        tensors = dict(self.network.state_dict())
        for index, state in self._optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in state.items()}
        metadata = {"step": self.step, "scores": [score.model_dump() for score in self.scores]}
        save_tensors(self._checkpoint, tensors, metadata)

    def _restore_checkpoint(self) -> None:
        try:
            tensors, metadata = load_tensors(self._checkpoint)
            state = self._optimiser.state_dict()
            for key in [key for key in tensors if "/" in key]:
                index, name = key.split("/")
                state["state"].setdefault(int(index), {})[name] = tensors.pop(key)
            self.network.load_state_dict(tensors)
            self._optimiser.load_state_dict(state)
            self.step = metadata["step"]
            self.scores = [ValidationScore(**score) for score in metadata["scores"]]
        except (ValueError, KeyError, RuntimeError) as error:
            reason = error if type(error) is ValueError else "it belongs to another training run"
            message = f"Cannot resume from {self._checkpoint}: {reason}. Delete it to restart."
            raise DataError(message, ErrorCode.FILE_DAMAGED, path=self._checkpoint) from error


def _sample_batch(pairs: TrainingPairs, batch_size: int, rng: np.random.Generator) -> TrainingPairs:
    """Augmented by shifts, rotations, flips and conjugation: symmetries of the optics."""
    indices = torch.from_numpy(rng.integers(len(pairs.planes), size=batch_size))
    indices = indices.to(pairs.planes.device, non_blocking=True)
    top, left = rng.integers(pairs.planes.shape[-1] - CROP_PX + 1, size=2)
    planes = pairs.planes[indices, :, top : top + CROP_PX, left : left + CROP_PX].float()
    planes = planes.rot90(int(rng.integers(4)), (2, 3))
    if rng.integers(2):
        planes = planes.flip(3)
    planes[::2, 1].neg_()
    planes[::2, 3:].neg_()
    return TrainingPairs(planes, pairs.conditions[indices])
