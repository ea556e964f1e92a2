"""The settings that determine a training run."""

from pathlib import Path

from pydantic import Field

from fpmscope.rig import Rig
from fpmscope.rig.base import RigBaseModel
from fpmscope.rlmn.fit import TrainingSchedule
from fpmscope.rlmn.network import Architecture

PAIRS_PER_VALIDATION_PAIR = 15


class Recipe(RigBaseModel):
    pairs: int = Field(15_000, ge=4, le=200_000)
    seed: int = Field(0, ge=0)
    pictures: Path | None = None  # without a directory, all slides are generated
    rig: Rig | None = None  # without one, every capture has a random rig
    start: Path | None = None  # weights to fine-tune, which bring their own architecture
    architecture: Architecture = Architecture()
    schedule: TrainingSchedule = TrainingSchedule()

    @property
    def pair_counts(self) -> dict[str, int]:
        held_out = max(self.pairs // PAIRS_PER_VALIDATION_PAIR, min(self.pairs, 100))
        return {"training": self.pairs, "held-out": held_out}


FINE_TUNING = Recipe(
    pairs=1000, schedule=TrainingSchedule(steps=1000, batch=16, learning_rate=2e-4)
)
