"""Device selection, with torch's GPU functions mocked, and worker counts."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from fpmscope.cancellation import CancelToken
from fpmscope.errors import Cancelled, ReconstructionError
from fpmscope.reconstruction import compute


def patch_gpus(monkeypatch, gpu_count, supported_devices):
    def create_ones(size, device):
        if device not in supported_devices:
            raise RuntimeError("CUDA error: no kernel image is available\nCompile with ...")
        return torch.zeros(size)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(torch, "ones", create_ones)


def test_auto_selects_supported_gpu(monkeypatch):
    patch_gpus(monkeypatch, 1, {"cuda"})
    assert compute.resolve_local_device("auto") == torch.device("cuda")


@pytest.mark.parametrize(("gpu_count", "expected"), [(1, "cpu"), (2, "cuda:1")])
def test_auto_skips_gpu_without_kernels(monkeypatch, gpu_count, expected):
    patch_gpus(monkeypatch, gpu_count, {"cuda:1"})
    with pytest.warns(UserWarning, match="no kernel image"):
        assert compute.resolve_local_device("auto") == torch.device(expected)
    with pytest.raises(ReconstructionError, match=r"'cuda'.*no kernel image"):
        compute.resolve_local_device("cuda")


def test_device_is_resolved_on_worker(monkeypatch):
    patch_gpus(monkeypatch, 0, {"cuda"})
    client_thread = threading.current_thread()
    monkeypatch.setattr(
        torch.cuda, "device_count", lambda: int(threading.current_thread() is not client_thread)
    )
    with ThreadPoolExecutor(1) as executor:
        assert compute.resolve_device("auto", executor, CancelToken()).type == "cuda"
    assert compute.resolve_device("auto", None, CancelToken()).type == "cpu"


def test_wait_for_busy_executor_warns_and_can_be_cancelled(monkeypatch, caplog):
    monkeypatch.setattr(compute, "WORKER_WARNING_DELAY_S", 0)
    cancel, release = CancelToken(), threading.Event()
    monkeypatch.setattr(caplog.handler, "emit", lambda record: cancel.cancel())
    with ThreadPoolExecutor(1) as executor:
        executor.submit(release.wait, 10)
        with pytest.raises(Cancelled):
            compute.resolve_device("cpu", executor, cancel)
        release.set()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs sched_setaffinity")
def test_cpu_count_follows_affinity():
    original_mask = os.sched_getaffinity(0)
    assert compute.count_usable_cpus() == len(original_mask)
    os.sched_setaffinity(os.getpid(), {min(original_mask)})
    try:
        assert compute.count_usable_cpus() == 1
    finally:
        os.sched_setaffinity(os.getpid(), original_mask)


@pytest.mark.parametrize(("platform", "expected"), [("win32", 61), ("linux", 128)])
def test_process_count_limit(monkeypatch, platform, expected):
    monkeypatch.setattr(sys, "platform", platform)
    assert compute.limit_process_count(128) == expected
