"""The wizard's calibration. Its methods block, and a lock serialises their device access."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from fpmscope.acquisition.microscope import Microscope
from fpmscope.calibration.charts import ImageChart
from fpmscope.calibration.context import Pixels
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.procedure import CalibrationProcedure
from fpmscope.calibration.step_result import StepResult, get_colours, get_main_colour
from fpmscope.calibration.step_table import CalibrationStep, analyse_step
from fpmscope.cancellation import CancelToken
from fpmscope.devices.mock.microscope import MockMicroscope
from fpmscope.errors import CalibrationError, DeviceError
from fpmscope.rig import Rig
from fpmscope.rig.plan import RoiSettings
from fpmscope.viewmodels.display_image import DisplayImage
from fpmscope.viewmodels.live_view import LiveLoop, LiveSettings
from fpmscope.viewmodels.worker import JobContext, Worker
from fpmscope.workflows.calibrate import SimulatedOperator
from fpmscope.workflows.connect import connect

LIVE_SIDE_PX = 768
FOCUS_INTERVAL_S = 0.1
ReadingCallback = Callable[[StepResult | CalibrationError], None]


class InteractiveCalibration:
    """It opens the devices when it first needs them, and again after they have failed."""

    def __init__(self, rig: Rig, mock: bool | MockMicroscope, worker: Worker) -> None:
        self.mock = MockMicroscope(rig) if mock is True else mock or None
        self.simulated_operator = SimulatedOperator(self.mock) if self.mock else None
        self.procedure = CalibrationProcedure(rig, self._analyse_frames)
        self._initial_sample = self.mock.sample if self.mock else None
        self._worker, self._live = worker, LiveLoop(worker)
        self._microscope: Microscope | None = None
        self._latest_image: DisplayImage | None = None
        self._device_lock = threading.Lock()

    @property
    def image(self) -> DisplayImage | None:
        """The camera's latest image. Thread-safe."""
        view = self._live.latest_view
        return view.image if view else self._latest_image

    def restart_procedure(self, rig: Rig) -> None:
        """Start from another nominal rig, and discard all measurements."""
        with self._device_lock:
            self._disconnect_devices()
            self.procedure = CalibrationProcedure(rig, self._analyse_frames)

    def run_preview(
        self, step: CalibrationStep, on_reading: ReadingCallback, cancel: CancelToken
    ) -> None:
        """Update `image` until cancelled. The focus step also reports each reading or failure."""
        with self._acquire_devices(step, cancel) as microscope:
            while step.name == "focus":
                try:
                    reading = self.procedure.run(step, microscope, cancel=cancel)
                except CalibrationError as error:
                    on_reading(error)
                else:
                    self._show_overlay(reading)
                    on_reading(reading)
                cancel.sleep(FOCUS_INTERVAL_S)
            rig = microscope.rig
            height, width = (min(LIVE_SIDE_PX, n) for n in microscope.camera.limits.sensor_shape)
            self._live.settings = LiveSettings(
                colour=get_main_colour(get_colours(rig)),
                gain_db=rig.plan.gain_db,
                roi=RoiSettings(width_px=width, height_px=height),
            )
            try:
                self._live.run(microscope, cancel)
            finally:
                self._latest_image, self._live.latest_view = self.image, None

    def run(self, step: CalibrationStep, cancel: CancelToken, **options: Any) -> StepResult:
        """`options` are passed to `CalibrationProcedure.run`."""
        with self._acquire_devices(step, cancel) as microscope:
            return self.procedure.run(
                step, microscope, cancel=cancel, on_pixels=self._show_frame, **options
            )

    def rotate_board_180(self) -> None:
        with self._device_lock:
            self.procedure.rotate_board_180()

    def close(self) -> None:
        with self._device_lock:
            self._disconnect_devices()
            if self.mock and self._initial_sample:
                self.mock.sample = self._initial_sample

    @contextmanager
    def _acquire_devices(self, step: CalibrationStep, cancel: CancelToken) -> Iterator[Microscope]:
        with self._device_lock:
            cancel.check()
            rig = self.procedure.rig
            if self.simulated_operator:
                self.simulated_operator.load_slide(step)
            self._microscope = self._microscope or connect(rig, self.mock or False)
            self._microscope.board.layout = rig.board
            try:
                board = self._microscope.board.layout
                yield replace(self._microscope, rig=rig.changed(board=board))
            except DeviceError:
                self._disconnect_devices()
                raise

    def _disconnect_devices(self) -> None:
        microscope, self._microscope = self._microscope, None
        if microscope:
            microscope.close()

    def _show_frame(self, pixels: Pixels) -> None:
        self._latest_image = DisplayImage(pixels, self.procedure.rig.pixel_um, value_unit="counts")

    def _show_overlay(self, reading: StepResult) -> None:
        overlay = reading.charts[0]
        assert isinstance(overlay, ImageChart)
        rgb, pixel_um = (255 * overlay.values).astype(np.uint8), reading.rig.pixel_um
        self._latest_image = DisplayImage(rgb, pixel_um, name=overlay.title, limits=(0, 255))

    def _analyse_frames(
        self, step: CalibrationStep, frames: Any, rig: Rig, job: JobControl
    ) -> StepResult:
        return self._worker.call(
            _run_analysis, step, frames, rig, progress=job.progress, cancel=job.cancel
        )


def _run_analysis(context: JobContext, step: CalibrationStep, frames: Any, rig: Rig) -> StepResult:
    return analyse_step(step, frames, rig, JobControl(context.progress, context.cancel))
