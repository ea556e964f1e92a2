"""Background tasks that report to the GUI thread through signals."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from PyQt6.QtCore import QObject, pyqtSignal

from fpmscope.cancellation import CancelToken
from fpmscope.errors import Cancelled, FpmError
from fpmscope.gui.error_hints import PAGE_CONTROLS, format_hint
from fpmscope.viewmodels.worker import Worker

log = logging.getLogger(__name__)
PROGRESS_INTERVAL_S = 0.05


class Task(QObject):
    """Runs `work(task)` once, on a thread of its own. Connect to its signals, then `start` it.

    `work` should poll `task.cancel`, and may call `report_progress` and `send_item`. Exactly
    one of `succeeded`, `failed` and `cancelled` is emitted, followed by `finished`.
    """

    progressed = pyqtSignal(str, float)
    item_sent = pyqtSignal(object)
    succeeded = pyqtSignal(object)
    failed = pyqtSignal(Exception)
    cancelled = pyqtSignal()
    finished = pyqtSignal()
    _work_ended = pyqtSignal(object, object)

    def __init__(self, parent: QObject, work: Callable[[Task], Any]) -> None:
        super().__init__(parent)
        self.cancel, self.send_item = CancelToken(), self.item_sent.emit
        self._thread = threading.Thread(target=self._run_work, args=(work,), daemon=True)
        self._current_stage, self._reported_at = "", 0.0
        self._work_ended.connect(self._emit_result)

    def start(self) -> Task:
        self._thread.start()
        return self

    def wait(self, timeout_s: float) -> None:
        """Block until the work has ended. Only for shutting down."""
        if self._thread.is_alive():
            self._thread.join(timeout_s)

    def report_progress(self, stage: str, fraction: float) -> None:
        now = time.monotonic()
        if stage != self._current_stage or now - self._reported_at > PROGRESS_INTERVAL_S:
            self._current_stage, self._reported_at = stage, now
            self.progressed.emit(stage, fraction)

    def call_worker[T](self, worker: Worker, job: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Run `job` in the worker process, with this task's progress and cancel token."""
        return worker.call(job, *args, progress=self.report_progress, cancel=self.cancel, **kwargs)

    def _run_work(self, work: Callable[[Task], Any]) -> None:
        outcome: tuple[object, Exception | None]
        try:
            outcome = work(self), None
        except Exception as error:
            outcome = None, error
        with suppress(RuntimeError):  # the parent, such as a dialog, was deleted meanwhile
            self._work_ended.emit(*outcome)

    def _emit_result(self, value: object, error: Exception | None) -> None:
        if error is None:
            self.succeeded.emit(value)
        elif isinstance(error, Cancelled):
            self.cancelled.emit()
        else:
            self.failed.emit(error)
        self.finished.emit()
        self.deleteLater()


class LatestRequestRunner(QObject):
    """Runs one request at a time, and keeps only the latest of those submitted meanwhile."""

    busy_changed = pyqtSignal(bool)

    def __init__(
        self,
        parent: QObject,
        on_result: Callable[[Any], None],
        on_error: Callable[[Exception], object],
    ) -> None:
        super().__init__(parent)
        self._on_result, self._on_error = on_result, on_error
        self._task: Task | None = None
        self._pending_work: Callable[[], Any] | None = None
        self._result_expected = False

    @property
    def busy(self) -> bool:
        return self._task is not None

    def submit_request(self, work: Callable[[], Any]) -> None:
        self._pending_work = work
        if self._task is None:
            self._start_pending()

    def discard_requests(self) -> None:
        """Discard the running request's result and the pending request."""
        self._pending_work, self._result_expected = None, False

    def _start_pending(self) -> None:
        work, self._pending_work, self._task = self._pending_work, None, None
        if work is not None:
            self._result_expected = True
            self._task = task = Task(self, lambda task: work())
            task.succeeded.connect(lambda value: self._result_expected and self._on_result(value))
            task.failed.connect(lambda error: self._result_expected and self._on_error(error))
            task.finished.connect(self._start_pending)
            task.start()
        self.busy_changed.emit(self.busy)


def describe_error(error: BaseException, controls: Mapping[str, str] = PAGE_CONTROLS) -> str:
    """Log `error`, with a traceback if it is unexpected, and return the message to display."""
    if isinstance(error, FpmError):
        message = f"{error}\n{format_hint(error.code, error.values, controls)}".strip()
    elif isinstance(error, OSError):
        location = f": {error.filename}" if error.filename else ""
        message = (
            f"{error.strerror or error}{location}. Check that the directory exists, is writable "
            "and has free space, or choose another."
        )
    elif isinstance(error, MemoryError):
        message = "The computer ran out of memory. Close other programs, or use a smaller region."
    else:
        log.error("Unexpected error", exc_info=error)
        return (
            f"Unexpected error ({type(error).__name__}: {error}). Try again; "
            "if it happens again, report it with the text under View > Log."
        )
    log.error(message)
    return message
