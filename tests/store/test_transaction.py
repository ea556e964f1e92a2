"""A result survives a refused rename, or the death of its writer, at every step."""

import json
import os
import shutil
from itertools import count

import numpy as np
import pytest

from fpmscope import open_capture, open_result
from fpmscope.data.result import ResultLayout
from fpmscope.errors import StoreError
from fpmscope.store.result_format import list_finished_time_points
from fpmscope.store.result_store import create_result, remove_abandoned_drafts, replace_result
from fpmscope.store.transaction import JOURNAL
from tests.samples import make_layers, make_report, start_result, write_capture, write_result

SHAPE = (4, 520)  # two pyramid levels


def write_series(path, seeds, shape=SHAPE):
    for time, seed in seeds.items():
        write_result(path, make_layers(shape=shape, seed=seed), time)
    return path


def read_series(path):
    return {
        time: [level["phase"][:].tobytes() for level in open_result(path, time).levels]
        for time in list_finished_time_points(path)
    }


def start_writer(path, capture_id, time=0, overwrite=False):
    layers = {name: image[0] for name, image in make_layers(shape=SHAPE).items()}
    layout = ResultLayout(("green",), SHAPE, 0.5, tuple(layers), time=time, capture_id=capture_id)
    writer = create_result(path, layout, overwrite=overwrite)
    writer.write(0, 0, layers)
    return writer


def replace_series(path):
    draft = write_series(path.with_suffix(".draft"), {0: 7, 1: 8, 2: 9}, (4, 20))
    replace_result(path, draft)


def write_time_point(path, time):
    writer, _ = start_result(path, make_layers(shape=SHAPE, seed=9), time)
    try:
        writer.commit(make_report())
    finally:
        writer.discard_output()


SCENARIOS = {
    "single": ({0: 0}, lambda path: write_time_point(path, 0)),
    "time_point": ({0: 0, 1: 1}, lambda path: write_time_point(path, 0)),
    "append": ({0: 0}, lambda path: write_time_point(path, 1)),
    "series": ({0: 0, 1: 1}, replace_series),
}


@pytest.fixture(autouse=True)
def skip_retry_delays(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)


@pytest.fixture
def rename_hooks(monkeypatch):
    """Callbacks that run, with the target path, before each rename."""
    hooks, original = [], os.replace

    def replace_path(source, target):
        for hook in hooks:
            hook(target)
        original(source, target)

    monkeypatch.setattr(os, "replace", replace_path)
    monkeypatch.setattr(os, "rename", replace_path)
    return hooks


def create_failure_hook(directory, is_failing):
    indices = count()

    def check_rename(target):
        if directory in target.parents and is_failing(next(indices)):
            raise PermissionError(13, "Access is denied")

    return check_rename


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_interruption_at_any_rename_keeps_the_old_result(tmp_path, rename_hooks, scenario):
    seeds, update = SCENARIOS[scenario]
    path = write_series(tmp_path / "result", seeds)
    old, snapshots = read_series(path), []

    def take_snapshot(target):  # the files that a kill at this moment would leave
        if path in target.parents:
            snapshots.append(shutil.copytree(path, tmp_path / str(len(snapshots))))

    rename_hooks.append(take_snapshot)
    update(path)
    assert read_series(path) != old
    assert len(snapshots) > 4

    # The rollback is interrupted too.
    path = snapshots[-1]
    assert all(read_series(snapshot) == old for snapshot in snapshots)


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("failure_count", [10, 1000], ids=["rollback", "deferred_rollback"])
def test_persistent_refusal_keeps_the_old_result(tmp_path, rename_hooks, scenario, failure_count):
    seeds, update = SCENARIOS[scenario]
    original = write_series(tmp_path / "original", seeds)
    old = read_series(original)
    for first in count():
        path = shutil.copytree(original, tmp_path / str(first))
        failing = range(first, first + failure_count)
        rename_hooks[:] = [create_failure_hook(path, failing.__contains__)]
        try:
            update(path)
            break
        except StoreError as error:
            assert "Access is denied" in str(error)
        rename_hooks.clear()
        assert failure_count > 10 or not (path / JOURNAL).exists()
        assert read_series(path) == old
    assert first > 4
    assert read_series(path) != old


def test_transient_refusal_of_every_rename_is_retried(tmp_path, rename_hooks):
    rename_hooks.append(create_failure_hook(tmp_path, lambda index: index % 3 < 2))
    assert open_capture(write_capture(tmp_path / "capture")).complete
    write_result(tmp_path / "result")
    result = write_result(tmp_path / "result", make_layers(seed=1))
    np.testing.assert_array_equal(result.phase, make_layers(seed=1)["phase"])


def test_journal_cannot_name_files_outside_the_store(tmp_path):
    path = write_series(tmp_path / "result", {0: 0})
    (tmp_path / "notes.txt").touch()
    (path / JOURNAL).parent.mkdir()
    (path / JOURNAL).write_text(json.dumps({"../notes.txt": False}))
    with pytest.raises(StoreError, match="outside the store"):
        open_result(path)
    assert (tmp_path / "notes.txt").exists()


def test_second_of_two_racing_captures_is_refused_unless_it_overwrites(tmp_path):
    first, second = start_writer(tmp_path / "r", "a"), start_writer(tmp_path / "r", "b", time=1)
    first.commit(make_report())
    with pytest.raises(StoreError, match="another capture"):
        second.commit(make_report())
    second.discard_output()
    assert list_finished_time_points(tmp_path / "r") == [0]
    start_writer(tmp_path / "r", "b", time=1, overwrite=True).commit(make_report())
    assert list_finished_time_points(tmp_path / "r") == [1]
    start_writer(tmp_path / "r", "b", time=0, overwrite=True).commit(make_report())
    assert list_finished_time_points(tmp_path / "r") == [0, 1]


def test_format_1_records_without_capture_id_use_their_recipe(tmp_path):
    path = write_series(tmp_path / "result", {0: 0, 1: 1})
    with pytest.raises(StoreError, match="no readable capture id"):
        start_writer(path, "a")
    header = path / "zarr.json"
    header.write_text(header.read_text().replace('"version": 2', '"version": 1'))
    for time, capture_id in enumerate("ab"):
        record_path = path / f"reports/{time}.json"
        record = json.loads(record_path.read_text()) | {"recipe": {"capture": capture_id}}
        del record["capture_id"]
        record_path.write_text(json.dumps(record))
    with pytest.raises(StoreError, match="mixes two captures"):
        open_result(path, 1)
    with pytest.raises(StoreError, match="is the result of another capture"):
        start_writer(path, "b")


def test_cleanup_removes_only_drafts_without_a_running_writer(tmp_path):
    writer = start_writer(tmp_path / "running", "a")
    shutil.copytree(tmp_path / "running", tmp_path / "killed")
    remove_abandoned_drafts(tmp_path / "killed")
    remove_abandoned_drafts(tmp_path / "running")
    assert list(tmp_path.iterdir()) == [tmp_path / "running"]
    assert writer.commit(make_report()).shape == SHAPE


@pytest.mark.skipif(os.name == "nt", reason="Windows paths are not bytes")
@pytest.mark.parametrize("name", [b"sample-\xe9.zarr", b"sample-\xe9/a.zarr"])
@pytest.mark.parametrize("write_store", [write_capture, write_result])
def test_non_utf8_path_is_refused(tmp_path, write_store, name):
    with pytest.raises(StoreError, match=r"sample-\\xe9.* is not valid UTF-8"):
        write_store(tmp_path / os.fsdecode(name))
    assert not list(tmp_path.iterdir())
