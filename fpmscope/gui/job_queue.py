"""A queue of reconstructions, which run sequentially in the solver process."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path

from PyQt6.QtCore import QObject, pyqtSignal

from fpmscope.files import get_store_name
from fpmscope.gui.preferences import Preferences
from fpmscope.gui.tasks import Task
from fpmscope.gui.widgets.notice import HintAction
from fpmscope.store.capture_store import open_capture
from fpmscope.store.result_store import remove_abandoned_drafts
from fpmscope.viewmodels import jobs
from fpmscope.viewmodels.output_paths import make_result_path
from fpmscope.viewmodels.tile_mosaic import MosaicPreview
from fpmscope.viewmodels.worker import Worker

log = logging.getLogger(__name__)
ErrorHandler = Callable[[Exception, HintAction], None]


class JobState(Enum):
    WAITING = "Waiting"
    RUNNING = "Running"
    DONE = "Done"
    FAILED = "Failed"
    CANCELLED = "Cancelled"


@dataclass(eq=False)
class QueuedJob:
    request: jobs.ReconstructionRequest
    state: JobState = JobState.WAITING
    output: Path | None = None
    viewed_path: Path | None = None  # once it is done: a scan's stitched slide, or else `output`

    @cached_property
    def name(self) -> str:
        return get_store_name(self.request.capture)


class JobQueue(QObject):
    changed = pyqtSignal()
    progressed = pyqtSignal(str, float)
    preview_updated = pyqtSignal(MosaicPreview)
    job_completed = pyqtSignal(Path, Path)  # the job's `output` and `viewed_path`

    def __init__(self, parent: QObject, preferences: Preferences, on_error: ErrorHandler) -> None:
        super().__init__(parent)
        self._preferences, self._on_error = preferences, on_error
        self.worker = Worker(jobs.warm_up_solver)
        self.jobs: list[QueuedJob] = []
        self._task: Task | None = None

    @property
    def unfinished_jobs(self) -> list[QueuedJob]:
        return [job for job in self.jobs if job.state in (JobState.WAITING, JobState.RUNNING)]

    def add_request(self, request: jobs.ReconstructionRequest, output: Path | None = None) -> None:
        """Without `output`, the result gets a new name. With it, finished fields are kept."""
        self.jobs.append(QueuedJob(request, output=output))
        self._start_next_job()

    def add_new_requests(self, requests: list[jobs.ReconstructionRequest]) -> None:
        """A request that is already waiting or running, as after a double click, is skipped."""
        queued = {job.request for job in self.unfinished_jobs}
        self.jobs += [QueuedJob(request) for request in requests if request not in queued]
        self._start_next_job()

    def cancel_job(self, *selected_jobs: QueuedJob) -> None:
        for job in selected_jobs:
            if job.state is JobState.WAITING:
                job.state = JobState.CANCELLED
            elif job.state is JobState.RUNNING and self._task:
                self._task.cancel.cancel()
        self.changed.emit()

    def _start_next_job(self) -> None:
        if self._task is None and self.unfinished_jobs:
            self._start_job(self.unfinished_jobs[0])
        self.changed.emit()

    def _start_job(self, job: QueuedJob) -> None:
        request = job.request
        directory = self._preferences.get_directory("captures")
        output = job.output or make_result_path(request.capture, directory)
        job.state, job.output = JobState.RUNNING, output

        def run_job(task: Task) -> None:
            mosaic = MosaicPreview(open_capture(request.capture))
            task.send_item(mosaic)

            def receive_tile(tile: jobs.DisplayTile) -> None:
                mosaic.add_tile(tile)
                task.send_item(mosaic)

            try:
                job.viewed_path = task.call_worker(
                    self.worker, jobs.run_reconstruction, request, output, on_item=receive_tile
                )
            finally:
                remove_abandoned_drafts(output)  # a killed solver cannot clean up

        def finish_job(state: JobState) -> None:
            log.info("Reconstruction of %s: %s", request.capture.name, state.value)
            job.state, self._task = state, None
            self._start_next_job()

        self._task = task = Task(self, run_job)
        task.progressed.connect(self.progressed)
        task.item_sent.connect(self.preview_updated)
        task.succeeded.connect(lambda: finish_job(JobState.DONE))
        task.succeeded.connect(lambda: self.job_completed.emit(output, job.viewed_path))
        task.cancelled.connect(lambda: finish_job(JobState.CANCELLED))
        task.failed.connect(lambda: finish_job(JobState.FAILED))
        retry = "Try again", lambda: self.add_request(request)
        task.failed.connect(lambda error: self._on_error(error, retry))
        self.progressed.emit("Starting the solver", 0)
        task.start()
