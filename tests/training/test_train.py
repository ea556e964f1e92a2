import shutil

import pytest
import torch
from typer.testing import CliRunner

from fpmscope.cancellation import CancelToken
from fpmscope.cli.app import app
from fpmscope.data.events import NO_LISTENERS
from fpmscope.errors import Cancelled, DataError, ErrorCode, RigError, StoreError
from fpmscope.rig import Board, Plan, Rig
from fpmscope.rlmn.fit import NetworkTrainer, TrainingPairs, TrainingSchedule
from fpmscope.rlmn.network import Architecture
from fpmscope.rlmn.weights import load_network, load_tensors
from fpmscope.training.pairs import PairSource, make_pairs
from fpmscope.training.recipe import Recipe
from fpmscope.training.run import CHECKPOINT, create_network, train_network

RIG = Rig(plan=Plan(window=7))
RECIPE = Recipe(
    pairs=4,
    rig=RIG,
    architecture=Architecture(groups=1, channels=16, inner_channels=16),
    schedule=TrainingSchedule(steps=4, batch=2),
)


def test_a_stopped_run_resumes_to_the_same_weights(tmp_path):
    uninterrupted = train_network(tmp_path / "uninterrupted", RECIPE, device="cpu", workers=1)
    assert uninterrupted.plot.stat().st_size > 10_000 and len(uninterrupted.scores) == 5

    cancel, directory = CancelToken(), tmp_path / "stopped"

    def stop_halfway(stage, fraction):
        if stage == "Training" and fraction > 0.6:
            cancel.cancel()

    with pytest.raises(Cancelled):
        train_network(
            directory, RECIPE, device="cpu", workers=1, progress=stop_halfway, cancel=cancel
        )
    assert load_tensors(directory / CHECKPOINT)[1]["step"] == 2
    with pytest.raises(StoreError) as caught:
        train_network(directory, RECIPE)
    assert caught.value.code == ErrorCode.TRAINING_RUN_EXISTS
    shutil.rmtree(directory / "pairs" / "held-out")
    resumed = train_network(directory, None, device="cpu", workers=1)
    assert resumed.scores == uninterrupted.scores
    assert resumed.weights.read_bytes() == uninterrupted.weights.read_bytes()

    (directory / CHECKPOINT).write_bytes(b"half a file")
    with pytest.raises(DataError, match=r"Cannot resume.*damaged"):
        train_network(directory, None, device="cpu", workers=1)


def test_the_network_learns_to_denoise(tmp_path):
    noise = torch.randn((4, 2, 128, 128), generator=torch.Generator().manual_seed(0))
    planes = torch.hstack([noise, -0.01 * noise, 0 * noise[:, :1]])
    conditions = torch.zeros(4, create_network(RECIPE).hints[0].in_features)
    network = create_network(RECIPE.changed(architecture=RECIPE.architecture.changed(fold=2)))
    fit = NetworkTrainer(
        network, TrainingSchedule(steps=50, batch=1, learning_rate=0.01), 0, tmp_path / "c"
    )
    training, validation = (
        TrainingPairs(planes[:3], conditions[:3]),
        TrainingPairs(planes[3:], conditions[3:]),
    )
    scores = list(fit.run((training, validation), NO_LISTENERS, CancelToken()))
    assert scores[0].amplitude_gain_db == 0 and scores[-1].amplitude_gain_db > 6


def test_processes_make_the_same_pairs_as_one_thread(tmp_path, monkeypatch):
    monkeypatch.setattr("fpmscope.training.pairs.CAPTURES_PER_FILE", 1)
    serial, parallel = (
        make_pairs(
            PairSource(tmp_path / str(n), 8, (0,), RIG, ()),
            n,
            NO_LISTENERS,
            CancelToken(),
        )
        for n in (1, 2)
    )
    assert torch.allclose(serial.planes[:, :4], parallel.planes[:, :4], atol=0.02)


def test_the_command_fine_tunes_for_a_rig_and_leaves_the_built_in_weights_alone(tmp_path):
    (rig := tmp_path / "rig.toml").write_text("[objective]\nna = 0.13\n[plan]\nwindow = 7\n")
    before = load_network().shallow.weight.clone()
    arguments = "train --fine-tune --pairs 4 --steps 2 --batch 2 --workers 1 --device cpu"
    result = CliRunner().invoke(
        app,
        [*arguments.split(), "--rig", str(rig), "-o", str(tmp_path / "run")],
        catch_exceptions=False,
    )
    assert result.exit_code == 0 and "weights.safetensors" in result.output
    tuned = load_tensors(tmp_path / "run" / CHECKPOINT)[0]["shallow.weight"]
    assert 0 < (tuned - before).abs().max() < 0.01
    assert torch.equal(load_network().shallow.weight, before)
    assert load_network(tmp_path / "run" / "weights.safetensors")


def test_an_invalid_recipe_is_refused_before_a_directory_is_created(tmp_path):
    directory = tmp_path / "run"
    for recipe, expected_code in [
        (None, ErrorCode.TRAINING_RUN_MISSING),
        (RECIPE.changed(start=tmp_path / "none.safetensors"), ErrorCode.INVALID_WEIGHTS),
    ]:
        with pytest.raises(DataError) as caught:
            train_network(directory, recipe)
        assert caught.value.code == expected_code
    with pytest.raises(RigError, match="overlap"):
        train_network(directory, RECIPE.changed(rig=Rig(board=Board(pitch_mm=20))))
    assert not directory.exists()


def test_recipe_keys_are_those_of_released_runs():
    stored = RECIPE.model_dump()
    assert set(stored) == {"pairs", "seed", "pictures", "rig", "start", "architecture", "schedule"}
    assert set(stored["schedule"]) == {"steps", "batch", "learning_rate", "optimiser"}
