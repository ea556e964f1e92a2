"""Patches of captures, ready for the solver's estimators, with positions relative to the axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import torch

from fpmscope.calibration.context import MAIN_REGION_SCALE, SignalArray
from fpmscope.calibration.job import JobControl
from fpmscope.calibration.relabel import relabel_capture
from fpmscope.calibration.step_result import get_main_colour
from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import Capture, Stack
from fpmscope.data.events import EventEmitter, StageCode
from fpmscope.errors import CalibrationError, ErrorCode
from fpmscope.optics.geometry import Field, Floats
from fpmscope.optics.pupil import compute_defocus_rad_per_um
from fpmscope.reconstruction import compute
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.selfcal import field
from fpmscope.reconstruction.selfcal.joint import FreeParameters
from fpmscope.reconstruction.selfcal.levels import find_bright_frames, measure_levels
from fpmscope.reconstruction.selfcal.nominal import build_nominal_system, compute_frame_offset_um
from fpmscope.reconstruction.selfcal.probe import fit_first_probe, fit_further_probe
from fpmscope.reconstruction.selfcal.probe_selection import expand_region, select_probes
from fpmscope.reconstruction.selfcal.settings import DEFAULT_SELFCAL, JointFitSettings
from fpmscope.reconstruction.selfcal.trial import ProbeFit, Trial
from fpmscope.reconstruction.settings import DEFAULT_SOLVER
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.reconstruction.tile_job import TileJob, solve_tiles
from fpmscope.reconstruction.tiling import choose_upsampling
from fpmscope.reconstruction.verdict import FAILED_RESIDUAL
from fpmscope.region import Region
from fpmscope.rig import Colour, Rig

MIN_PROBES, MAX_PROBES = 3, 7
MIN_PROBE_PX = 64
SATURATED_FRACTION = 0.2
REFINEMENT_LEDS, REFINEMENT_ROUNDS = 100, 3
REFINEMENT_FIT = JointFitSettings(max_evaluations=36)

NO_DETAIL_MESSAGE = "The frames show no detail. Focus on a thin, stained sample such as tissue."


@dataclass(frozen=True)
class Probe:
    raw: RawTile
    system: SystemModel  # as the rig describes it, with its levels measured here
    stack: Stack

    @classmethod
    def from_capture(cls, capture: Capture, stack: Stack, region: Region) -> Self:
        offset_um = compute_frame_offset_um(capture)
        stack = replace(stack, led_xyz_mm=stack.led_xyz_mm + np.append(offset_um[::-1] / 1e3, 0))
        raw = RawTile.read(stack, region, capture.pixel_um)
        raw.centre_um = raw.centre_um + offset_um
        nominal = build_nominal_system(replace(capture, corner_px=None), stack)
        black_level = capture.rig.camera.black_level
        return cls(raw, measure_levels(raw, nominal, stack.exposure, black_level), stack)

    @classmethod
    def from_frames(cls, signal: SignalArray, led_xyz_mm: Floats, rig: Rig, colour: Colour) -> Self:
        """From frames of one exposure, at the sensor's centre."""
        capture = Capture.from_arrays(
            signal,
            wavelength_um=rig.board.wavelength_um[colour],
            pixel_um=rig.pixel_um,
            na=rig.objective.na,
            led_xyz_mm=led_xyz_mm,
            black_level=0,
        )
        return cls.from_capture(capture, capture.stacks[0], Region(0, 0, *capture.shape))

    def fit_all_parameters(self, cancel: CancelToken, thorough: bool = False) -> ProbeFit:
        return fit_first_probe(self.raw, self.system, DEFAULT_SELFCAL, cancel, thorough)

    def fit_pose(self, cancel: CancelToken) -> ProbeFit:
        """Iterates longer than a reconstruction, because the height converges last."""
        fit = self.fit_all_parameters(cancel)
        return self._refine_fit(fit, FreeParameters(), REFINEMENT_ROUNDS, cancel)

    def fit_shift(self, cancel: CancelToken) -> ProbeFit:
        """The board's rotation and height must be known."""
        return self._refine_fit(
            self.fit_pupil(cancel), FreeParameters(rigid=False, aperture=False), 1, cancel
        )

    def fit_pupil(self, cancel: CancelToken) -> ProbeFit:
        """Also fits the illumination tilt. The pose and the LED brightness must be known."""
        return fit_further_probe(self.raw, self.system, DEFAULT_SELFCAL, cancel)

    def _refine_fit(
        self, fit: ProbeFit, free: FreeParameters, rounds: int, cancel: CancelToken
    ) -> ProbeFit:
        if not fit.has_detail:
            return fit
        trial = Trial(self.raw, fit.system, REFINEMENT_LEDS)
        for _ in range(rounds):
            trial, _ = trial.refine_system(free, REFINEMENT_FIT, cancel)
        return trial.to_fit()

    def require_unsaturated(self) -> None:
        if self.system.white_level is not None:
            bright = self.raw.frames[find_bright_frames(self.raw, self.system)]
            fraction = np.median(np.mean(bright >= 0.998 * self.system.white_level, axis=(1, 2)))
            if fraction > SATURATED_FRACTION:
                message = f"{fraction:.0%} of each bright frame is saturated. Reduce the exposure."
                raise CalibrationError(message, ErrorCode.SATURATED, fraction=fraction)

    def require_detail(self) -> None:
        """All frames must be bright field."""
        contrast = np.median(self.raw.frames.std(axis=(1, 2)) / (self.system.noise + 1e-9))
        if contrast < 1.5:
            raise CalibrationError(NO_DETAIL_MESSAGE, ErrorCode.NO_DETAIL)


ProbeFits = list[tuple[Probe, ProbeFit]]
ProbeFitter = Callable[[Probe, CancelToken], ProbeFit]


def create_probes(captures: Sequence[Capture], rig: Rig, colour: Colour) -> list[Probe]:
    """The first is the largest, because a probe's boundary biases the height."""
    captures = [relabel_capture(capture, rig) for capture in captures if colour in capture.colours]
    regions = [(capture, region) for capture in captures for region in _select_regions(capture)]
    capture, first = regions[0]
    if len(regions) < MIN_PROBES and min(first[2:]) >= 2 * MIN_PROBE_PX:
        # Too few to estimate a scatter, so its quarters are fitted too.
        height, width = first.height // 2, first.width // 2
        corners = product((first.top, first.top + height), (first.left, first.left + width))
        regions += [(capture, Region(*corner, height, width)) for corner in corners]
    return [
        Probe.from_capture(capture, get_stack(capture, colour), region)
        for capture, region in regions
    ]


def get_stack(capture: Capture, colour: Colour) -> Stack:
    return capture.stacks[capture.colours.index(colour)]


def _select_regions(capture: Capture) -> list[Region]:
    stack = get_stack(capture, get_main_colour(capture.colours))
    frame = Region(0, 0, *capture.shape)
    first, *further = select_probes(stack, build_nominal_system(capture, stack), frame)
    height, width = np.minimum(np.rint(MAIN_REGION_SCALE * np.array(first.shape)), capture.shape)
    first = expand_region(first, (int(height), int(width)), capture.shape)
    return [first, *(further[::2] if len(further) >= MAX_PROBES else further)]


def fit_probes(
    probes: Sequence[Probe], fit: ProbeFitter, stage: StageCode, job: JobControl
) -> ProbeFits:
    """Independent fits, of which the reliable ones are returned, the best first."""
    probes[0].require_unsaturated()
    fits = map_parallel(lambda probe: fit(probe, job.cancel), probes, stage, job.progress)
    usable = sorted((fit for fit in fits if fit.has_detail), key=lambda fit: fit.residual)
    if not usable:
        raise CalibrationError(NO_DETAIL_MESSAGE, ErrorCode.NO_DETAIL)
    if usable[0].residual > FAILED_RESIDUAL:
        raise CalibrationError(
            f"The best fit has a residual of {usable[0].residual:.0%}. Check the wiring, NA, "
            "magnification, LED pitch and focus, and use a thin sample that does not move.",
            residual=usable[0].residual,
        )
    probes_by_fit = {id(fit): probe for fit, probe in zip(fits, probes, strict=True)}
    return [(probes_by_fit[id(fit)], fit) for fit in field.select_reliable(usable)]


def solve_nominal(
    capture: Capture, region: Region, defocus_um: float, cancel: CancelToken
) -> tuple[Field, float | None]:
    """Without self-calibration, which would hide the difference. Only the slide's focus is given.

    Returns the complex field and its residual, or None for that if the frames show no detail.
    """
    stack = capture.stacks[0]
    raw = RawTile.read(stack, region, capture.pixel_um)
    nominal = build_nominal_system(capture, stack)
    system = measure_levels(raw, nominal, stack.exposure, capture.rig.camera.black_level)
    defocus_rad = defocus_um * compute_defocus_rad_per_um(system.na, system.wavelength_um)
    system = system.add_zernike(defocus_rad - system.compute_zernike_rad()[:1])
    cpu = torch.device("cpu")
    job = TileJob(stack, system, DEFAULT_SOLVER, (region,), choose_upsampling([nominal]), cpu)
    (tile,) = solve_tiles(job, cancel)
    return tile.load()[0], tile.residuals.median if tile.residuals.has_detail else None


def map_parallel[Item, T](
    work: Callable[[Item], T], items: Sequence[Item], stage: StageCode, progress: EventEmitter
) -> list[T]:
    done: list[T] = []
    progress.report_progress(stage, 0)
    with compute.open_thread_pool() as pool:
        for result in pool.map(work, items):
            done.append(result)
            progress.report_progress(stage, len(done) / len(items))
    return done
