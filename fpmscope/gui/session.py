"""The state that all pages share: the rig, its devices and the reconstruction queue."""

import logging
import threading
from collections.abc import Callable
from enum import Enum, StrEnum
from pathlib import Path
from typing import Any

from PyQt6.QtCore import QObject, pyqtSignal

from fpmscope.acquisition.microscope import Microscope
from fpmscope.data.events import DeviceOpened, EventEmitter, create_emitter
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.errors import DeviceError, ErrorCode, FpmError
from fpmscope.gui.job_queue import JobQueue
from fpmscope.gui.preferences import Preferences
from fpmscope.gui.tasks import Task, describe_error
from fpmscope.gui.widgets.notice import HintAction
from fpmscope.rig import COLOURS, Plan, Rig, load_rig, save_rig
from fpmscope.rig.plan import RoiSettings
from fpmscope.store.capture_format import read_capture_header
from fpmscope.viewmodels import jobs
from fpmscope.viewmodels.preload import load_simulation
from fpmscope.viewmodels.worker import Worker
from fpmscope.workflows.connect import connect, reconnect_for_capture
from fpmscope.workflows.diagnostics.device_check import BOARD, CAMERA, find_disconnected_devices

log = logging.getLogger(__name__)

DEFAULT_RIG = Rig(plan=Plan(colours=COLOURS))
SIMULATED_ROI = RoiSettings(width_px=512, height_px=512)  # a first image in under a minute


class DeviceState(Enum):
    NOT_CONNECTED = "not connected"
    CONNECTING = "connecting…"
    CONNECTED = "connected"
    NOT_FOUND = "not found"
    CONNECTION_LOST = "connection lost"


class Activity(StrEnum):
    """An operation with exclusive use of the devices. The live view is not one."""

    CONNECTING = "Connecting"
    DISCONNECTING = "Disconnecting"
    CAPTURING = "Capturing"
    SCANNING = "Scanning"
    MOVING = "Moving the stage"
    CALIBRATING = "Calibrating"


class Session(QObject):
    """Device access is serialised and runs off the GUI thread: see `create_device_task`.

    A rig that is changed during a simulation is never written to the user's rig file.
    """

    changed = pyqtSignal()  # `microscope`, `device_states` or `activity`
    rig_changed = pyqtSignal()
    roi_changed = pyqtSignal()
    connected = pyqtSignal()
    notified = pyqtSignal(str, str, object)  # text, tone, and a HintAction or None

    def __init__(self, parent: QObject, preferences: Preferences) -> None:
        super().__init__(parent)
        self.preferences = preferences
        self.rig, self.roi = DEFAULT_RIG, DEFAULT_RIG.plan.roi
        self.rig_path: Path | None = None
        self.has_unsaved_rig = False  # the user's rig differs from its file
        self.microscope: Microscope | None = None
        self.simulation: MockMicroscope | None = None
        self.device_states = dict.fromkeys((CAMERA, BOARD), DeviceState.NOT_CONNECTED)
        self.activity: Activity | None = None
        self.queue = JobQueue(self, preferences, self.report_error)
        self.preview_worker = Worker(jobs.warm_up_preview)
        self._user_rig = DEFAULT_RIG  # restored after a simulation
        self._lock = threading.Lock()
        self._monitor_task: Task | None = None

    @property
    def ready(self) -> bool:
        return self.microscope is not None and not self.activity

    @property
    def simulated(self) -> bool:
        microscope = self.microscope
        return bool(self.simulation or (microscope and microscope.camera.info.simulated))

    def show_message(self, text: str, tone: str = "good", hint: HintAction | None = None) -> None:
        log.info(text)
        self.notified.emit(text, tone, hint)

    def report_error(self, error: Exception, hint: HintAction | None = None) -> None:
        if hint is None and isinstance(error, DeviceError) and self.microscope is None:
            hint = "Reconnect", self.reconnect_devices
        self.notified.emit(describe_error(error), "bad", hint)

    def open_rig(self, path: Path) -> bool:
        try:
            rig = load_rig(path)
        except FpmError as error:
            self.report_error(error)
            return False
        self.activate_rig(rig, path)
        return True

    def apply_rig(self, rig: Rig, save_as: Path | None = None) -> None:
        """Activate an edited rig, and save it unless it belongs to a simulation."""
        default_path = self.preferences.config_directory / "rig.toml"
        path = save_as or (None if self.simulation else self.rig_path or default_path)
        try:
            if path:
                save_rig(rig, path)
        except FpmError as error:
            self.report_error(error)
        else:
            self.activate_rig(rig, None if self.simulation else path, rig == self.rig)

    def activate_unsaved_rig(self, rig: Rig) -> None:
        if not self.simulation:
            self._user_rig, self.has_unsaved_rig = rig, True
        self.activate_rig(rig, None)

    def activate_rig(self, rig: Rig, path: Path | None, same_microscope: bool = False) -> None:
        """A `path` makes it the user's rig. A simulation is rebuilt unless `same_microscope`."""
        if path:
            self._user_rig, self.rig_path, self.has_unsaved_rig = rig, path.absolute(), False
            self.preferences.set_value("rig", self.rig_path)
        self._set_rig(rig)
        if (previous := self.simulation) and not same_microscope:
            self.simulation = MockMicroscope(rig, sample=previous.sample)
        if self.microscope:
            self.reconnect_devices()

    def set_roi(self, roi: RoiSettings | None) -> None:
        self.roi = roi
        self.roi_changed.emit()

    def connect_hardware(self) -> Task:
        if self.simulation:
            self.simulation = None
            self._set_rig(self._user_rig)
        return self.reconnect_devices()

    def start_simulation(self, keep_rig: bool = False) -> Task:
        """Unless `keep_rig`, use a small ROI and discard the hardware's calibration."""
        if self.simulation is None:
            rig, roi = self.rig, SIMULATED_ROI
            if not keep_rig:
                fits = min(rig.camera.width_px, rig.camera.height_px) > roi.width_px
                plan = rig.plan.changed(roi=rig.plan.roi or (roi if fits else None))
                self._set_rig(rig.changed(plan=plan, calibration=None))
            self.simulation = MockMicroscope(self.rig)
        return self.reconnect_devices()

    def restore_simulation(self, capture: Path) -> Task:
        """Recreate the simulated microscope on which `capture` was started."""
        return self._connect_devices(lambda _: reconnect_for_capture(capture), simulated=True)

    def connect_for_capture(self, capture: Path, on_ready: Callable[[], object]) -> None:
        """Call `on_ready` once the microscope on which `capture` was started is connected."""
        simulated = "simulation" in read_capture_header(capture).source
        if self.activity:
            self.show_message(f"{self.activity} is in progress. Resume later.", "warning")
        elif simulated and not self.simulation:
            self.restore_simulation(capture).succeeded.connect(lambda: on_ready())
        elif self.simulation and not simulated:
            self.connect_hardware().succeeded.connect(lambda: on_ready())
        elif self.microscope is None:
            self.reconnect_devices().succeeded.connect(lambda: on_ready())
        else:
            on_ready()

    def reconnect_devices(self) -> Task:
        rig, simulation = self.rig, self.simulation
        return self._connect_devices(
            lambda progress: connect(rig, simulation or False, progress), simulation is not None
        )

    def _connect_devices(
        self, open_devices: Callable[[EventEmitter], Microscope], simulated: bool
    ) -> Task:
        def handle_opened(event: DeviceOpened) -> None:
            self.device_states[CAMERA] = DeviceState.CONNECTED
            if event.device == "stage":  # the board is opened next
                self.device_states[BOARD] = DeviceState.CONNECTING

        def run_connection(task: Task) -> None:
            events = create_emitter(task.report_progress)
            self._close_devices()
            self.device_states[CAMERA] = DeviceState.CONNECTING
            try:
                if simulated:
                    load_simulation()
                self.microscope = open_devices(events.add_listener(DeviceOpened, handle_opened))
            except Exception:
                states = self.device_states
                failed = [name for name in states if states[name] is DeviceState.CONNECTING]
                self._set_device_states(DeviceState.NOT_CONNECTED)
                self.device_states |= dict.fromkeys(failed, DeviceState.NOT_FOUND)
                raise
            self._set_device_states(DeviceState.CONNECTED)

        self.notified.emit("", "", None)
        task = self._create_locked_task(Activity.CONNECTING, run_connection)
        task.progressed.connect(self.changed)
        task.succeeded.connect(self._handle_connected)
        task.failed.connect(self.report_error)
        return task.start()

    def disconnect_devices(self) -> None:
        self.preferences.set_value("connect_at_start", False)
        self.simulation = None
        self._set_rig(self._user_rig)
        self._create_locked_task(Activity.DISCONNECTING, lambda _: self._close_devices()).start()

    def create_device_task(
        self, activity: Activity | None, work: Callable[[Microscope, Task], Any]
    ) -> Task:
        """An unstarted task with exclusive access. Without `activity`, the next task cancels it."""

        def run_checked(task: Task) -> Any:
            if (microscope := self.microscope) is None:
                raise DeviceError("Connect the microscope first.", ErrorCode.DEVICE_DISCONNECTED)
            try:
                return work(microscope, task)
            except DeviceError:
                if lost := find_disconnected_devices(microscope):
                    self._close_devices()
                    self.device_states |= dict.fromkeys(
                        self.device_states.keys() & lost, DeviceState.CONNECTION_LOST
                    )
                raise

        return self._create_locked_task(activity, run_checked)

    def release_devices(self, activity: Activity, prepare: Callable[[], object]) -> Task:
        """Close the devices until `restore_devices`, for a dialog that opens them itself."""

        def close_and_prepare(task: Task) -> None:
            self._close_devices()
            prepare()

        task = self._create_locked_task(activity, close_and_prepare)
        task.succeeded.connect(lambda: self._set_activity(activity))
        task.failed.connect(self.report_error)
        return task.start()

    def restore_devices(self, reconnect: bool) -> None:
        self._set_activity(None)
        if reconnect:
            self.reconnect_devices()

    def close(self) -> None:
        """Call after all tasks have ended."""
        self._close_devices()
        self.preview_worker.close()
        self.queue.worker.close()

    def _set_device_states(self, state: DeviceState) -> None:
        self.device_states = dict.fromkeys(self.device_states, state)

    def _set_rig(self, rig: Rig) -> None:
        new, old = ((r.plan.roi, r.camera.width_px, r.camera.height_px) for r in (rig, self.rig))
        self.rig = rig
        if new != old:
            self.set_roi(rig.plan.roi)
        self.rig_changed.emit()

    def _set_activity(self, activity: Activity | None) -> None:
        self.activity = activity
        self.changed.emit()

    def _create_locked_task(self, activity: Activity | None, work: Callable[[Task], Any]) -> Task:
        def run_locked(task: Task) -> Any:
            with self._lock:
                task.cancel.check()
                return work(task)

        if self._monitor_task:
            self._monitor_task.cancel.cancel()
        task = Task(self, run_locked)
        if activity:
            self._monitor_task = None
            for signal in (task.succeeded, task.failed, task.cancelled):
                signal.connect(lambda: self._set_activity(None))
            self._set_activity(activity)
        else:
            self._monitor_task = task
            task.finished.connect(self.changed)
        return task

    def _handle_connected(self) -> None:
        if microscope := self.microscope:
            log.info("Connected to %s and %s", microscope.camera.info, microscope.board.description)
            self.simulation = microscope.mock
            if microscope.rig != self.rig:
                self._set_rig(microscope.rig)
            self.preferences.set_value("connect_at_start", self.simulation is None)
            self.changed.emit()
            self.connected.emit()

    def _close_devices(self) -> None:
        microscope, self.microscope = self.microscope, None
        self._set_device_states(DeviceState.NOT_CONNECTED)
        if microscope:
            microscope.close()
