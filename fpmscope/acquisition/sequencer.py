"""The acquisition loop. Frames are written by a thread pool while it runs."""

import logging
import time as clock
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from itertools import groupby, takewhile

from fpmscope.acquisition.frame_acquirer import FrameAcquirer
from fpmscope.acquisition.frame_specs import FrameSpec, iter_frame_specs
from fpmscope.acquisition.pause import Pause
from fpmscope.acquisition.scanner import Scanner
from fpmscope.acquisition.sleep_inhibitor import suppress_system_sleep
from fpmscope.data.events import EventEmitter, FrameStored, StageCode
from fpmscope.errors import DeviceError
from fpmscope.store.capture_writer import CaptureWriter

WRITER_THREADS = 2
MAX_QUEUED_FRAMES = 8  # acquisition blocks while this many frames are unwritten
PAUSE_POLL_INTERVAL_S = 0.05


class Sequencer:
    """Acquires a capture's missing frames. Listeners are called in order, on the calling thread."""

    def __init__(self, acquirer: FrameAcquirer, writer: CaptureWriter, progress: EventEmitter):
        self._acquirer, self._writer, self._progress = acquirer, writer, progress
        self._header, self._board = writer.header, acquirer.microscope.board
        self._finished_count = count_finished_frames(writer)
        self._pool = ThreadPoolExecutor(WRITER_THREADS, "capture writer")
        self._queue: deque[tuple[Future[None], FrameStored]] = deque()

    def run(self, pause: Pause | None) -> None:
        header, scan = self._header, self._header.rig.plan.scan
        scanner = Scanner(self._acquirer, self._writer, scan) if scan else None
        fields = groupby(iter_frame_specs(header), lambda spec: (spec.time, spec.position))
        start_s = 0.0  # of the current time point, since the epoch
        with (
            suppress_system_sleep() if header.time_points > 1 or scan else nullcontext(),
            self._pool,
        ):
            try:
                if scanner:
                    scanner.restore_origin()
                for (time, position), specs in fields:
                    if position == 0:
                        start_s = self._start_time_point(time, start_s)
                    self._acquire_field(time, position, specs, scanner, pause)
            finally:
                with suppress(DeviceError):  # the board may be disconnected
                    self._board.clear_leds()
                self._drain_queue(0)
            if scanner:
                scanner.restore_start_position()

    def _acquire_field(
        self,
        time: int,
        position: int,
        specs: Iterable[FrameSpec],
        scanner: Scanner | None,
        pause: Pause | None,
    ) -> None:
        header, log = self._header, self._writer.get_log(time, position)
        if log.visit.skipped or len(log.frames) == header.frames_per_time_point:
            return
        if scanner:
            self._wait_while_paused(pause)
            self._enter_idle_state(
                StageCode.VISITING_FIELD, number=position + 1, count=header.position_count
            )
            self._finished_count -= len(log.frames)  # an interrupted field is retaken
            event = scanner.visit_field(time, position)
            self._finished_count += event.visit.skipped * header.frames_per_time_point
            self._notify_listeners(StageCode.CAPTURING, event, colour=header.stacks[0].colour)
            if event.visit.skipped:
                return
        for spec in specs:
            if scanner or (spec.channel, spec.frame_index) not in log.frames:
                self._wait_while_paused(pause)
                self._acquire_frame(spec)

    def _wait_while_paused(self, pause: Pause | None) -> None:
        if pause and pause.paused:
            self._enter_idle_state(StageCode.PAUSED)
            while pause.paused:
                self._acquirer.cancel.sleep(PAUSE_POLL_INTERVAL_S)

    def _acquire_frame(self, spec: FrameSpec) -> None:
        time, position, channel, index, row = spec
        frame, requested_ms = self._acquirer.acquire_metered_frame(row)
        writer, exposure_ms = self._writer, frame.exposure_ms or requested_ms
        if all(entry.exposure_ms != exposure_ms for entry in writer.get_log(time, position).darks):
            # Stored first, so that no crash leaves a frame without its dark frame.
            dark = self._acquirer.acquire_dark_frame(requested_ms)
            writer.write_dark(time, dark.pixels, exposure_ms, dark.time_s, position)
        future = self._pool.submit(
            writer.write, time, channel, index, frame.pixels, exposure_ms, frame.time_s, position
        )
        event = FrameStored(frame.pixels, row.leds, row.colour, time, exposure_ms, position)
        self._queue.append((future, event))
        self._drain_queue(MAX_QUEUED_FRAMES - 1)

    def _start_time_point(self, time: int, previous_start_s: float) -> float:
        """Wait until it is due. Return the scheduled start, so that a time-lapse does not drift."""
        header, mock = self._header, self._acquirer.microscope.mock
        interval_s = header.rig.plan.interval_s
        logs = (self._writer.get_log(time, position) for position in range(header.position_count))
        log = next((log for log in logs if not log.visit.skipped), None)
        if log is None or log.frames:
            times_s = [entry.unix_time_s for entry in log.frames.values()] if log else []
            start_s = min(times_s, default=previous_start_s + interval_s)
            if mock:
                mock.advance_clock(max(times_s, default=start_s))
            return start_s
        get_time_s = mock.get_unix_time_s if mock and mock.has_simulated_clock else clock.time
        now_s = get_time_s()
        # `min`, because the clock may have been set back since the previous start.
        due_s = min(previous_start_s, now_s) + interval_s
        if due_s > now_s:
            count = header.time_points
            self._enter_idle_state(StageCode.WAITING_FOR_TIME_POINT, number=time + 1, count=count)
            if mock:
                mock.advance_clock(due_s)
            self._acquirer.cancel.sleep(due_s - get_time_s())
        return max(due_s, now_s)

    def _enter_idle_state(self, stage: StageCode, **values: object) -> None:
        self._board.clear_leds()
        self._drain_queue(0)
        self._notify_listeners(stage, None, **values)

    def _drain_queue(self, max_length: int) -> None:
        """Report the stored frames, and wait until at most `max_length` are unwritten."""
        while self._queue and (len(self._queue) > max_length or self._queue[0][0].done()):
            future, event = self._queue.popleft()
            future.result()
            self._finished_count += 1
            self._notify_listeners(StageCode.CAPTURING, event, colour=event.colour)

    def _notify_listeners(self, stage: StageCode, event: object, **values: object) -> None:
        try:
            fraction = self._finished_count / self._header.frames_planned
            self._progress.report_progress(stage, fraction, **values)
            if event:
                self._progress.emit(event)
        except Exception:
            logging.getLogger(__name__).exception("A listener failed; the capture continues.")


def count_finished_frames(writer: CaptureWriter) -> int:
    """The stored frames, and those that skipped fields do not need."""
    header = writer.header

    def count_time_point(time: int) -> int:
        logs = (writer.get_log(time, position) for position in range(header.position_count))
        return sum(
            len(log.frames) + log.visit.skipped * header.frames_per_time_point for log in logs
        )

    return sum(takewhile(bool, map(count_time_point, range(header.time_points))))
