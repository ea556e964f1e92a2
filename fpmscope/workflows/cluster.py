"""Solve tiles on a Dask cluster whose workers share this computer's storage."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import EventEmitter, StageCode
from fpmscope.errors import ErrorCode, ReconstructionError

CONNECT_TIMEOUT_S = 10
WORKER_POLL_INTERVAL_S = 5
_make_cluster_error = partial(ReconstructionError, code=ErrorCode.CLUSTER_FAILED)


@contextmanager
def connect_cluster(scheduler: str, progress: EventEmitter, cancel: CancelToken) -> Iterator[Any]:
    """A Dask client, once it has a worker. `scheduler` is an address or a JSON scheduler file."""
    try:
        from distributed import Client
    except ImportError as error:
        message = 'scheduler requires Dask. Install it with: pip install "fpmscope[cluster]"'
        raise ReconstructionError(message, ErrorCode.DEPENDENCY_MISSING) from error
    is_file = scheduler.lower().endswith(".json")
    if is_file and not Path(scheduler).is_file():
        raise _make_cluster_error(f"The scheduler file {scheduler} does not exist yet.")
    address_options = {"scheduler_file" if is_file else "address": scheduler}
    logging.getLogger("distributed").setLevel(logging.ERROR)
    try:
        client = Client(**address_options, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise _make_cluster_error(
            f"Cannot connect to a Dask scheduler at {scheduler}. Check that it is running, and "
            "that the address has the form tcp://HOST:8786."
        ) from error
    stop = threading.Event()
    with client:
        threading.Thread(target=_monitor_workers, args=(client, stop), daemon=True).start()
        try:
            while not client.nthreads():
                progress.report_progress(StageCode.WAITING_FOR_WORKER, 0)
                cancel.sleep(0.5)
            yield client
        finally:
            stop.set()


@contextmanager
def open_executor(client: Any, *shared_paths: Path) -> Iterator[Executor]:
    """The executor for one job. Every worker must have access to `shared_paths`."""
    from distributed import KilledWorker

    try:
        for path in map(Path.resolve, shared_paths):
            for worker, exists in client.run(Path.exists, path, on_error="ignore").items():
                if not exists:
                    raise _make_cluster_error(
                        f"The worker {worker} cannot access {path}. Keep captures and results on "
                        "storage that has the same path on every machine."
                    )
        yield client.get_executor(pure=False)  # a tile writes a file, so it must not be cached
    except KilledWorker as error:
        message = (
            "One tile or field killed every worker that ran it. Check their logs and memory limits."
        )
        raise ReconstructionError(message, ErrorCode.WORKER_DIED) from error
    except (CancelledError, OSError, RuntimeError) as error:
        if not isinstance(error, CancelledError) and client.status == "running":
            raise
        raise _make_cluster_error(
            "The connection to the Dask scheduler was lost. Restart it and repeat the batch; "
            "finished results are skipped."
        ) from error


def _monitor_workers(client: Any, stop: threading.Event) -> None:
    """Warn whenever the worker count falls to zero. No timeout: a job queue can take hours."""
    had_workers = True
    warning = "The Dask scheduler at %s has no workers. Waiting: run `dask worker`, or cancel."
    with suppress(CancelledError, OSError, RuntimeError):  # open_executor reports a lost connection
        while not stop.wait(WORKER_POLL_INTERVAL_S):
            has_workers = bool(client.nthreads())
            if had_workers and not has_workers:
                logging.getLogger(__name__).warning(warning, client.scheduler.address)
            had_workers = has_workers
