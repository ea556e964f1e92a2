"""A subprocess for jobs that use torch, so that a crash fails one job and not the window."""

import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, cast

import psutil

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import NO_LISTENERS, Progress, ProgressUpdated, create_emitter
from fpmscope.errors import Cancelled, ErrorCode, FpmError, ReconstructionError

type RequestQueue = queue.SimpleQueue[tuple[JobContext, Callable[..., Any], tuple[Any, ...]]]
POLL_INTERVAL_S = 0.05
CANCEL_GRACE_S = 3.0  # a job that has not stopped by then is killed


class JobContext:
    """A job's link to its caller, for progress, items and cancellation."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock, self.cancel = connection, threading.Lock(), CancelToken()
        send_event = partial(self.post_message, "event")
        self.progress = NO_LISTENERS.add_listener(ProgressUpdated, send_event)
        self.send_item = partial(self.post_message, "item")

    def post_message(self, kind: str, value: object) -> None:
        with self._lock:
            self._connection.send((kind, value))


class Worker:
    """Runs one job at a time, below normal priority. A job is a function of a JobContext.

    `warm_up` runs in each new process, to import and exercise what the jobs will need.
    """

    def __init__(self, warm_up: Callable[[], None]) -> None:
        self._warm_up = warm_up
        self._child: tuple[BaseProcess, Connection] | None = None
        self._job_lock = threading.Lock()
        self._process_lock = threading.Lock()
        self._closed = False

    @property
    def pid(self) -> int | None:
        return self._child[0].pid if self._child else None

    def start(self) -> Connection:
        """Start the process ahead of its first job, unless it is running."""
        with self._process_lock:
            if self._closed:
                raise Cancelled("Cancelled.")
            if self._child is None or not self._child[0].is_alive():
                spawn = multiprocessing.get_context("spawn")
                parent_connection, child_connection = spawn.Pipe()
                serve = partial(_serve_requests, child_connection, self._warm_up)
                process = spawn.Process(target=serve, daemon=True)
                process.start()
                child_connection.close()
                self._child = process, parent_connection
            return self._child[1]

    def call[T](
        self,
        job: Callable[..., T],
        *arguments: Any,
        progress: Progress = None,
        cancel: CancelToken | None = None,
        on_item: Callable[[Any], None] = lambda item: None,
    ) -> T:
        """Wait until the worker is idle, then return the job's value or raise its exception."""
        cancel = cancel or CancelToken()
        handlers = {"event": create_emitter(progress).emit, "item": on_item}
        cancel.check()
        while not self._job_lock.acquire(timeout=POLL_INTERVAL_S):
            cancel.check()
        try:
            kind, value = self._send_request((job, arguments), handlers, cancel)
        except Exception as error:
            self._kill_process()  # otherwise the next call could receive this job's result
            self.start()
            if not isinstance(error, EOFError | ConnectionError):
                raise
            cancel.check()
            raise ReconstructionError(
                "The solver process died, most likely from lack of memory. The frames are intact. "
                "Close other programs or use a smaller region, and try again.",
                ErrorCode.WORKER_DIED,
            ) from error
        finally:
            self._job_lock.release()
        if kind == "error":
            raise value
        return cast(T, value)

    def close(self) -> None:
        self._closed = True
        self._kill_process()

    def _send_request(
        self, request: object, handlers: Mapping[str, Callable[..., None]], cancel: CancelToken
    ) -> tuple[str, Any]:
        connection = self.start()
        connection.send(request)
        deadline = None
        while True:
            if cancel.cancelled and deadline is None:
                connection.send(None)
                deadline = time.monotonic() + CANCEL_GRACE_S
            if deadline and time.monotonic() > deadline:
                raise EOFError
            if connection.poll(POLL_INTERVAL_S):
                kind, value = connection.recv()
                if kind not in handlers:
                    return kind, value
                handlers[kind](value)

    def _kill_process(self) -> None:
        with self._process_lock:
            if self._child:
                self._child[0].kill()
                self._child[0].join()
                self._child = None


def _serve_requests(connection: Connection, warm_up: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process handles Ctrl-C
    if sys.platform == "win32":
        psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
    else:
        os.nice(10)
    requests: RequestQueue = queue.SimpleQueue()
    threading.Thread(target=_receive_requests, args=(connection, requests), daemon=True).start()
    with suppress(Exception):  # the first job raises the same error, and reports it
        warm_up()
    while True:
        _run_job(*requests.get())


def _receive_requests(connection: Connection, requests: RequestQueue) -> None:
    context = JobContext(connection)
    try:
        while True:
            if (request := connection.recv()) is None:
                context.cancel.cancel()
            else:
                context = JobContext(connection)
                requests.put((context, request[0], request[1]))
    finally:
        os._exit(0)  # the parent process has exited


def _run_job(context: JobContext, job: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    try:
        context.cancel.check()
        context.post_message("value", job(context, *arguments))
    except (FpmError, OSError) as error:
        context.post_message("error", error)
    except Exception as error:
        # Rebuilt from text, because unpickling the original could import torch into the window.
        error_type = MemoryError if isinstance(error, MemoryError) else RuntimeError
        failure = error_type(f"{type(error).__name__}: {error}")
        failure.add_note(traceback.format_exc())
        context.post_message("error", failure)
