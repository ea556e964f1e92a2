"""Before each field of a scan: move the stage, detect an empty field, and focus."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from fpmscope.acquisition import parallax
from fpmscope.acquisition.frame_acquirer import FrameAcquirer
from fpmscope.acquisition.frame_specs import PatternRow, list_pattern_rows
from fpmscope.acquisition.parallax import Signal
from fpmscope.acquisition.scan_plan import require_stage
from fpmscope.devices.errors import StageTimeout
from fpmscope.devices.stage import StagePoint
from fpmscope.errors import DeviceError, ErrorCode
from fpmscope.rig.scan import Scan
from fpmscope.store.capture_format import FieldVisit
from fpmscope.store.capture_store import open_capture
from fpmscope.store.capture_writer import CaptureWriter

MAX_MOVE_ATTEMPTS = 3
MAX_FOCUS_MOVES = 4
FOCUS_TOLERANCE = 0.05  # of wavelength / NA², so 2.7 µm at NA 0.1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FieldVisited:
    """The event for a field whose frames are acquired next, unless `visit.skipped`."""

    time: int
    position: int
    visit: FieldVisit
    pixels: Signal | None  # a bright-field frame, if focusing or skipping needed one


class Scanner:
    def __init__(self, acquirer: FrameAcquirer, writer: CaptureWriter, scan: Scan) -> None:
        self._acquirer, self._writer, self._scan = acquirer, writer, scan
        self._header, self._rig = writer.header, writer.header.rig
        self._stage = require_stage(acquirer.microscope.stage, scan)
        colours = self._rig.plan.colours
        self._colour = "green" if "green" in colours else colours[0]
        self._wavelength_um = self._rig.board.wavelength_um[self._colour]
        self._period_px = self._wavelength_um / self._rig.objective.na / self._rig.pixel_um
        self._autofocus = scan.autofocus and self._stage.has_focus_axis
        needs_pair = self._autofocus or scan.skip_empty
        self._pair = parallax.select_led_pair(self._rig, self._colour) if needs_pair else []

    def visit_field(self, time: int, position: int) -> FieldVisited:
        """A field's frames must come from one visit, because no stage returns exactly."""
        if self._writer.get_log(time, position).frames:
            self._writer.archive_field(time, position)
        previous_um = self._writer.get_log(time - 1, position).visit.focus_um if time else None
        z_um = self._header.positions[position].z_um if previous_um is None else previous_um
        self._move_stage(*self._locate_field(position), z_um)
        signals = [self._acquire_signal(row) for row in self._pair]
        is_empty = bool(signals) and all(
            parallax.measure_contrast(signal, self._period_px)
            < parallax.DEFAULT_SETTINGS.min_contrast
            for signal in signals
        )
        focus_um = self._find_focus_um(signals) if self._autofocus and not is_empty else None
        if self._autofocus and not is_empty and focus_um is None:
            log.warning("Field %d could not be focused, and keeps the last focus.", position + 1)
        visit = FieldVisit(
            skipped=is_empty and self._scan.skip_empty,
            focus_um=focus_um,
            stage_xy_um=self._rig.stage.convert_to_slide(*self._stage.get_position()[:2]),
        )
        self._writer.write_visit(time, position, visit)
        return FieldVisited(time, position, visit, signals[0] if signals else None)

    def restore_start_position(self) -> None:
        """A failure here must not fail a complete scan."""
        try:
            self._move_stage(*self._header.source["stage"]["start_um"][: 2 + self._autofocus])
        except DeviceError as error:
            log.warning("The stage did not return to its start. %s", error)

    def restore_origin(self) -> None:
        """After a reconnection, give a stage without homing the coordinates of this scan.

        It is at the last visited field or, because a controller completes its move, at the next.
        Each hypothesis is tested by comparing a new frame with a stored one.
        """
        stage, source = self._stage, self._header.source["stage"]
        if stage.origin_id == source["origin_id"]:
            return
        visited = list(self._iter_visited_fields())
        last = visited[-1][1] if visited else -1
        candidates = [self._locate_field(last) if visited else tuple(source["start_um"][:2])]
        candidates.append(self._locate_field((last + 1) % self._header.position_count))
        focus_values = (self._writer.get_log(*key).visit.focus_um for key in reversed(visited))
        z_um = next((um for um in focus_values if um is not None), source["start_um"][2])
        reference = next((key for key in visited[::-1] if self._writer.get_log(*key).frames), None)
        for x_um, y_um in candidates:
            stage.define_position(StagePoint(x_um, y_um, z_um), stage.origin_id)
            if error_um := self._measure_position_error(*reference) if reference else (0, 0):
                x_um, y_um, z_um = stage.get_position()
                corrected = StagePoint(x_um + error_um[0], y_um + error_um[1], z_um)
                stage.define_position(corrected, source["origin_id"])
                return
            self._move_stage(x_um, y_um)
        raise DeviceError(
            "The stage's controller has restarted, and the image matches no stored frame. Move "
            f"the slide to field {last + 1}, the last that was visited, or start a new scan.",
            ErrorCode.STAGE_POSITION_LOST,
        )

    def _iter_visited_fields(self) -> Iterator[tuple[int, int]]:
        for time in range(self._header.time_points):
            for position in range(self._header.position_count):
                if self._writer.get_log(time, position).visit.stage_xy_um is None:
                    return
                yield time, position

    def _measure_position_error(self, time: int, position: int) -> tuple[float, float] | None:
        """Move to a stored field, and return the actual minus the reported stage position."""
        stack = open_capture(self._writer.path, time, position).stacks[0]
        rows = list_pattern_rows(self._rig, self._header.stacks[0])
        # Oblique bright field shows transparent samples too.
        max_na = parallax.DEFAULT_SETTINGS.max_led_radius * self._rig.objective.na
        stored = np.flatnonzero(stack.stored).tolist()
        index = max(stored, key=lambda index: rows[index].na * (rows[index].na < max_na))
        self._move_stage(*self._locate_field(position))
        reference = np.float32(stack.frames[index]) - np.float32(self._acquirer.black_level)
        signals = np.asarray(reference), self._acquire_signal(rows[index])
        if (shift_px := parallax.measure_shift_px(*signals, self._period_px)) is None:
            return None
        return self._rig.stage.convert_to_stage(*(shift_px[::-1] * self._rig.pixel_um).tolist())

    def _locate_field(self, position: int) -> tuple[float, float]:
        planned = self._header.positions[position]
        return self._rig.stage.convert_to_stage(planned.x_um, planned.y_um)

    def _move_stage(self, *coordinates_um: float | None) -> None:
        self._acquirer.microscope.board.clear_leds()
        for attempt in Retrying(
            retry=retry_if_exception_type(StageTimeout),
            stop=stop_after_attempt(MAX_MOVE_ATTEMPTS),
            before_sleep=lambda state: log.warning("The stage missed its target; trying again."),
            reraise=True,
        ):
            with attempt:
                self._stage.move_to(*coordinates_um, cancel=self._acquirer.cancel)

    def _acquire_signal(self, row: PatternRow) -> Signal:
        frame, exposure_ms = self._acquirer.acquire_metered_frame(row)
        dark = self._acquirer.acquire_frame((), row.colour, exposure_ms)
        return frame.pixels.astype(np.float32) - dark.pixels.astype(np.float32)

    def _measure_defocus_um(self, signals: list[Signal]) -> float | None:
        rig, (top, left), shape = self._rig, self._header.corner_px or (0, 0), self._header.shape
        x_px, y_px = (
            left + (shape[1] - rig.camera.width_px) / 2,
            top + (shape[0] - rig.camera.height_px) / 2,
        )
        led_xyz_mm = np.array([rig.board.get_position_mm(r.leds[0], r.colour) for r in self._pair])
        led_xyz_mm -= np.array([x_px, y_px, 0]) * rig.pixel_um / 1e3
        return parallax.measure_defocus_um(signals, led_xyz_mm, rig, self._colour)

    def _find_focus_um(self, signals: list[Signal]) -> float | None:
        """The z that is in focus. If none is found, the stage returns to where it was."""
        stage, initial_um = self._stage, self._stage.get_position().z_um
        tolerance_um = FOCUS_TOLERANCE * self._wavelength_um / self._rig.objective.na**2
        low_um, high_um = stage.settings.z_range_um or (initial_um, initial_um)
        z_um, defocus_um = initial_um, self._measure_defocus_um(signals)
        for _ in range(MAX_FOCUS_MOVES):
            if defocus_um is None or abs(defocus_um) <= tolerance_um:
                break
            z_um = min(max(z_um - defocus_um / (stage.settings.focus_scale or 1), low_um), high_um)
            self._move_stage(None, None, z_um)
            previous_um = defocus_um
            defocus_um = self._measure_defocus_um([self._acquire_signal(r) for r in self._pair])
            if defocus_um is not None and abs(defocus_um) > abs(previous_um):
                break  # a wrong sign of focus_scale must not drive the slide into the objective
        if defocus_um is not None and abs(defocus_um) <= 4 * tolerance_um:
            return z_um
        if z_um != initial_um:
            self._move_stage(None, None, initial_um)
        return None
