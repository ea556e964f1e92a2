"""The unit of work: read a few tiles, solve them, and store their images temporarily.

A job can be pickled, so the same function runs in a thread and on a cluster's worker.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import Stack
from fpmscope.files import translate_write_errors
from fpmscope.optics.geometry import Field, Floats
from fpmscope.reconstruction.compute import resolve_local_device
from fpmscope.reconstruction.enhance import enhance_spectra
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.solver.measurements import load_measurements
from fpmscope.reconstruction.solver.problem import TileProblem
from fpmscope.reconstruction.solver.residuals import Residuals, compute_residuals
from fpmscope.reconstruction.solver.schedule import solve_problem
from fpmscope.reconstruction.system_model import SystemModel, compute_field_terms
from fpmscope.reconstruction.tiling import Grid
from fpmscope.reconstruction.validation.cross_validation import (
    CrossValidation,
    run_cross_validation,
)
from fpmscope.reconstruction.validation.trust_map import compute_local_residuals
from fpmscope.region import Region

THUMBNAIL_STEP_PX = 4


@dataclass(frozen=True)
class TileJob:
    stack: Stack
    system: SystemModel
    settings: SolverSettings
    tiles: tuple[Region, ...]  # all of one size
    upsampling: int
    device: torch.device
    scratch: Path | None = None  # directory for the images; None keeps them in memory
    weights: Path | None = None
    device_name: str | None = None  # resolved again by each worker, whose GPUs may differ
    validated: tuple[Region, ...] = ()  # the tiles to cross-validate, if they are in `tiles`


@dataclass(frozen=True)
class SolvedTile:
    region: Region
    centre_um: Floats
    images: Field | Path  # (1 or 2, y, x): the physics-only sample, then the network's
    thumbnail: Field  # the first of them, at every camera pixel that is a multiple of the step
    residuals: Residuals
    saturated_fraction: float
    zernike_rad: Floats
    pupil: Field
    error_curve: Floats
    local_residuals: Floats
    validation: CrossValidation | None
    network_used: float | None = None
    depth_um: Floats | None = None  # on the pixels of the thumbnail; only if all in focus

    def load(self) -> Field:
        if isinstance(self.images, Path):
            return np.load(self.images, mmap_mode="c")  # type: ignore[no-any-return]
        return self.images

    def release_images(self) -> None:
        """Free the disk space and page cache for the result."""
        if isinstance(self.images, Path):
            with suppress(OSError):  # it is deleted with the scratch directory in any case
                self.images.unlink()


def solve_tiles(job: TileJob, cancel: CancelToken | None = None) -> list[SolvedTile]:
    try:
        return _solve_batch(job, cancel or CancelToken())
    except torch.OutOfMemoryError:
        if len(job.tiles) == 1:
            raise
    half = len(job.tiles) // 2
    halves = replace(job, tiles=job.tiles[:half]), replace(job, tiles=job.tiles[half:])
    return [tile for part in halves for tile in solve_tiles(part, cancel)]


@torch.inference_mode()
def _solve_batch(job: TileJob, cancel: CancelToken) -> list[SolvedTile]:
    cancel.check()
    system, settings = job.system, job.settings
    device = resolve_local_device(job.device_name) if job.device_name else job.device
    raw = [RawTile.open(job.stack, tile, system.pixel_um, settings.raw) for tile in job.tiles]
    grid = Grid.from_system(job.tiles[0].shape, system, settings.tiling)
    data = load_measurements(raw, system, grid, settings, device, cancel, reuse_buffer=True)
    problem = TileProblem(data, system)
    state = solve_problem(problem, settings, cancel)
    residuals = compute_residuals(problem, state.losses, settings)
    local_residuals = compute_local_residuals(problem, state, settings)
    validations = None
    if not set(job.validated).isdisjoint(job.tiles):
        validations = run_cross_validation(problem, state, settings)

    displacements_um = compute_field_terms(data.centres_um) @ system.displacement_map
    spectra, network_used = state.spectra[:, None], None
    if settings.network:
        spectra, network_used = enhance_spectra(problem, state, settings, job.weights)
    outputs = state.tilt, state.zernike_rad, torch.stack(state.error_curve, dim=1)
    tilts, zernike_rad, error_curves = (values.double().cpu().numpy() for values in outputs)
    curvature = system.curvature_per_mm
    images = grid.extract_sample(spectra, curvature, job.upsampling, tilts, displacements_um)
    return [
        SolvedTile(
            tile,
            data.centres_um[t],
            store_images(image, tile, job),
            extract_thumbnail(image[0], tile, job.upsampling),
            residuals[t],
            float(data.saturated_fraction[t].max()),
            zernike_rad[t],
            state.pupil[t].cpu().numpy(),
            error_curves[t],
            local_residuals[t],
            validations[t] if validations and tile in job.validated else None,
            network_used[t] if network_used else None,
        )
        for t, (tile, image) in enumerate(zip(job.tiles, images.cpu().numpy(), strict=True))
    ]


def extract_thumbnail(image: Field, tile: Region, upsampling: int) -> Field:
    y, x = (-start % THUMBNAIL_STEP_PX * upsampling for start in tile[:2])
    step = THUMBNAIL_STEP_PX * upsampling
    return image[y::step, x::step].copy()


def store_images(images: Field, tile: Region, job: TileJob) -> Field | Path:
    if job.scratch is None:
        return images
    path = job.scratch / f"{job.stack.colour}-{tile.top}-{tile.left}.npy"
    with translate_write_errors(job.scratch):
        np.save(path, np.ascontiguousarray(images))
    return path
