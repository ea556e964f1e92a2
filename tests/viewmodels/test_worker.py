import os
import time

import pytest

from fpmscope.cancellation import CancelToken
from fpmscope.errors import Cancelled, DataError, ErrorCode, ReconstructionError
from fpmscope.viewmodels import worker as module
from fpmscope.viewmodels.worker import Worker
from tests.viewmodels import worker_jobs as jobs


@pytest.fixture(scope="module")
def worker():
    worker = Worker(int)
    yield worker
    worker.close()


def test_a_job_runs_in_a_subprocess_and_reports_progress(worker):
    received = []
    pid = worker.call(
        jobs.send_messages,
        "tile",
        progress=lambda *arguments: received.append(arguments),
        on_item=received.append,
    )
    assert received == [("Reconstructing", 0.5), "tile"] and pid == worker.pid != os.getpid()


def test_errors_propagate_and_leave_the_process_running(worker):
    with pytest.raises(DataError, match="too dim") as caught:
        worker.call(jobs.raise_error, DataError("too dim", ErrorCode.NO_LIGHT, parameter="gain_db"))
    assert (caught.value.code, caught.value.values) == (
        ErrorCode.NO_LIGHT,
        {"parameter": "gain_db"},
    )
    pid = worker.pid
    with pytest.raises(RuntimeError, match="KeyError"):
        worker.call(jobs.raise_error, KeyError("bug"))
    with pytest.raises(MemoryError):
        worker.call(jobs.raise_error, MemoryError())
    assert worker.call(jobs.send_messages, None) == pid


@pytest.mark.parametrize("cooperative", [True, False])
def test_a_job_is_cancelled_whether_cooperative_or_not(worker, cooperative, monkeypatch):
    monkeypatch.setattr(module, "CANCEL_GRACE_S", 60 if cooperative else 0.1)
    pid, cancel, started = worker.call(jobs.send_messages, None), CancelToken(), time.monotonic()
    with pytest.raises(Cancelled):
        worker.call(
            jobs.sleep_until_timeout,
            cooperative,
            progress=lambda *_: cancel.cancel(),
            cancel=cancel,
        )
    assert time.monotonic() - started < jobs.SLEEP_S
    assert (worker.call(jobs.send_messages, None) == pid) == cooperative


def test_a_crash_fails_only_the_current_job(worker):
    with pytest.raises(ReconstructionError, match="memory") as caught:
        worker.call(jobs.kill_process)
    assert caught.value.code == ErrorCode.WORKER_DIED
    assert worker.call(jobs.send_messages, None) == worker.pid


def test_a_callback_error_leaks_no_result_to_the_next_job(worker):
    with pytest.raises(ZeroDivisionError):
        worker.call(jobs.send_messages, 0, on_item=lambda item: 1 / item)
    with pytest.raises(DataError):
        worker.call(jobs.raise_error, DataError("the second job's"))
