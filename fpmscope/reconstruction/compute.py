"""Select the compute device, and size thread pools and batches."""

import logging
import math
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import psutil
import torch

from fpmscope.cancellation import CancelToken
from fpmscope.errors import ErrorCode, ReconstructionError

MAX_THREADS = 8
"""Beyond this, threads mostly wait for the interpreter, and each holds a tile in memory."""
GPU_BATCH_SIZE = 16
MAX_WINDOWS_PROCESSES = 61  # the limit of ProcessPoolExecutor
WORKER_WARNING_DELAY_S = 30

_thread_local = threading.local()


def resolve_local_device(name: str) -> torch.device:
    """The device in this process. "auto" is the first GPU that runs a kernel, or else the CPU."""
    name = name.lower()
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if name != "cpu" else []
    if name == "auto":
        for gpu in ["cuda", *gpus[1:]] if gpus else []:
            try:
                return resolve_local_device(gpu)
            except ReconstructionError as error:
                warnings.warn(f"device='auto' skips a GPU. {error}", stacklevel=1)
        name = "cpu"
    choices = ["cpu", *(["cuda"] if gpus else []), *gpus]
    if name not in choices:
        raise ReconstructionError(
            f"There is no device {name!r} here. Choose one of: auto, {', '.join(choices)}. "
            "A GPU needs an NVIDIA driver and a CUDA build of torch.",
            ErrorCode.COMPUTE_UNAVAILABLE,
            parameter="device",
        )
    if name != "cpu":
        _require_kernels(name)
    return torch.device(name)


def _require_kernels(name: str) -> None:
    """torch also lists the GPUs whose architecture its build has no kernels for."""
    try:
        torch.ones(1, device=name).item()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise ReconstructionError(
            f"torch {torch.__version__} cannot run on the device {name!r} ({reason}). "
            "Install a build of torch that supports this GPU, or choose the device 'cpu'.",
            ErrorCode.COMPUTE_UNAVAILABLE,
            parameter="device",
        ) from error


def resolve_device(name: str, executor: Executor | None, cancel: CancelToken) -> torch.device:
    """The device on one of the executor's workers, or in this process if there is no executor."""
    if executor is None:
        return resolve_local_device(name)
    future = executor.submit(resolve_local_device, name)
    warning_time = time.monotonic() + WORKER_WARNING_DELAY_S
    try:
        while not wait([future], timeout=0.1).done:
            cancel.check()
            if time.monotonic() > warning_time:
                warning_time = math.inf
                logging.getLogger(__name__).warning("Waiting for a free worker of the executor.")
        return future.result()
    finally:
        future.cancel()


def count_usable_cpus() -> int:
    """The CPUs in this process's affinity mask, which a job scheduler or `taskset` may restrict."""
    process = psutil.Process()
    # macOS has no affinity mask, and Python 3.12 has no os.process_cpu_count.
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def limit_process_count(count: int) -> int:
    """The largest process pool, up to `count`, that this platform allows."""
    return min(count, MAX_WINDOWS_PROCESSES) if sys.platform == "win32" else count


def choose_batch_size(device: torch.device, tile_count: int) -> int:
    """A CPU is fastest with one tile a core, which stays in its cache."""
    batch_count = tile_count if device.type == "cpu" else math.ceil(tile_count / GPU_BATCH_SIZE)
    return math.ceil(tile_count / batch_count)


def get_thread_buffer(shape: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """A buffer that is valid until this thread's next call. Page faults would add 10% to a job."""
    if device.type != "cpu":
        return torch.empty(shape, device=device)
    size = math.prod(shape)
    if len(getattr(_thread_local, "memory", ())) < size:
        _thread_local.memory = np.empty(size, np.float32)  # NumPy asks for huge pages
    return torch.from_numpy(_thread_local.memory[:size]).view(shape)


@contextmanager
def open_thread_pool() -> Iterator[ThreadPoolExecutor]:
    """One thread a core, and none of torch's own, which spin when another program is busy."""
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(
        min(count_usable_cpus(), MAX_THREADS), "fpmscope", torch.set_num_threads, (1,)
    )
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(previous_thread_count)
