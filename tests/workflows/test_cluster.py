"""A real Dask cluster of two worker processes, on loopback."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from distributed import LocalCluster

from fpmscope import (
    CancelToken,
    Plan,
    Rig,
    acquire,
    connect,
    open_capture,
    open_result,
    reconstruct,
    reconstruct_many,
)
from fpmscope.errors import Cancelled, ReconstructionError
from fpmscope.reconstruction import tile_job
from fpmscope.workflows import cluster as cluster_module


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """Long enough for several tiles."""
    path = tmp_path_factory.mktemp("cluster") / "c.ome.zarr"
    with connect(Rig(plan=Plan(window=7, roi="1400x64")), mock=True) as microscope:
        acquire(microscope, path)
    return path


def start_local_cluster(directory, worker_count):
    return LocalCluster(
        host="127.0.0.1",
        n_workers=worker_count,
        threads_per_worker=1,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=directory,
    )


def call_when_worker_busy(cluster, action):
    def poll_workers():
        while not (busy := [w for w in list(cluster.scheduler.workers.values()) if w.processing]):
            time.sleep(0.005)
        action(busy[0])

    thread = threading.Thread(target=poll_workers, daemon=True)
    thread.start()
    return thread


def test_the_result_is_that_of_one_process_even_when_a_worker_is_killed(tmp_path, capture):
    reconstruct_many([capture], tmp_path / "alone", "inn-iwf")
    local = open_result(tmp_path / "alone")
    assert len(local.report.colours[0].tile_residual[0]) > 2
    killed = []

    def kill_worker(worker):
        killed.append(psutil.Process(worker.pid))
        killed[0].kill()

    with start_local_cluster(tmp_path, 2) as cluster:
        call_when_worker_busy(cluster, kill_worker)
        (outcome,) = reconstruct_many(
            [capture], tmp_path / "shared", "inn-iwf", scheduler=cluster.scheduler_address
        )
    assert outcome.state == "done", outcome.message
    assert not killed[0].is_running()
    distributed = open_result(tmp_path / "shared")
    np.testing.assert_allclose(distributed.amplitude, local.amplitude, atol=1e-5)
    np.testing.assert_allclose(distributed.phase, local.phase, atol=1e-4)


def test_an_unresponsive_scheduler_is_named(tmp_path, capture, monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as unresponsive:
        unresponsive.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unresponsive.getsockname()[1]}"
        with pytest.raises(ReconstructionError, match=address):
            reconstruct_many([capture], tmp_path / "r", scheduler=address)
    assert not any(tmp_path.iterdir())


def test_cluster_without_workers_warns(tmp_path, capture, monkeypatch, caplog):
    monkeypatch.setattr(cluster_module, "WORKER_POLL_INTERVAL_S", 0.05)
    cancel = CancelToken()

    def cancel_after_warning(stage, fraction):
        if "has no workers" in caplog.text:
            cancel.cancel()

    with start_local_cluster(tmp_path, 0) as cluster, pytest.raises(Cancelled):
        reconstruct_many(
            [capture],
            tmp_path / "result",
            scheduler=cluster.scheduler_address,
            progress=cancel_after_warning,
            cancel=cancel,
        )


def test_each_tile_resolves_the_requested_device(capture, monkeypatch):
    resolve_spy = Mock(wraps=tile_job.resolve_local_device)
    monkeypatch.setattr(tile_job, "resolve_local_device", resolve_spy)
    with ThreadPoolExecutor(1) as executor:
        reconstruct(open_capture(capture), "gs", region=(0, 0, 32, 32), executor=executor)
    resolve_spy.assert_called_once_with("auto")
