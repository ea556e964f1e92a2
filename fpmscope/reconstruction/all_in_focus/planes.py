"""Solve a tile in each plane that its sample occupies, and take every point from its own plane."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch.nn import functional

from fpmscope.cancellation import CancelToken
from fpmscope.optics.geometry import Field, Floats
from fpmscope.optics.pupil import compute_defocus_rad_per_um
from fpmscope.reconstruction import tile_job
from fpmscope.reconstruction.all_in_focus import depth
from fpmscope.reconstruction.all_in_focus.settings import DEFAULT_FOCUS, FocusSettings
from fpmscope.reconstruction.compute import resolve_local_device
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.solver.measurements import load_measurements
from fpmscope.reconstruction.tile_job import SolvedTile, TileJob
from fpmscope.reconstruction.tiling import Grid


def disable_pupil_update(
    settings: SolverSettings, focus: FocusSettings = DEFAULT_FOCUS
) -> SolverSettings:
    """Without a pupil update, which would move the plane back to the sample's main one."""
    schedule = replace(settings.schedule, max_iterations=focus.max_iterations)
    return replace(settings, pupil="fixed", schedule=schedule)


def solve_tiles_in_focus(
    job: TileJob, cancel: CancelToken | None = None, settings: FocusSettings = DEFAULT_FOCUS
) -> list[SolvedTile]:
    """One tile at a time, because each has its own planes."""
    cancel = cancel or CancelToken()
    return [_solve_tile(replace(job, tiles=(tile,)), cancel, settings) for tile in job.tiles]


def _solve_tile(job: TileJob, cancel: CancelToken, settings: FocusSettings) -> SolvedTile:
    (region,), system = job.tiles, job.system
    defocus_um, confidence = _estimate_tile_defocus(job, cancel, settings)
    step_um = settings.fine_step * depth.get_depth_of_field_um(system)
    planes = _iter_planes(defocus_um, confidence, step_um, settings.min_plane_fraction)
    sigma_px = settings.phase_sigma * system.wavelength_um / system.na / system.pixel_um
    solver, main = disable_pupil_update(job.settings, settings), None
    for distance_um, weights in planes:
        plane = replace(job, system=depth.add_defocus(system, distance_um), settings=solver)
        (tile,) = tile_job.solve_tiles(replace(plane, scratch=None), cancel)
        if main is None:
            main, images = tile, np.zeros_like(tile.load())
        phasor = _match_phase(tile.thumbnail, main.thumbnail, sigma_px / tile_job.THUMBNAIL_STEP_PX)
        factor = resize_map(phasor, images.shape[1:])
        images += tile.load() * (factor * (resize_map(weights, images.shape[1:]) / np.abs(factor)))
    assert main is not None
    thumbnail = tile_job.extract_thumbnail(images[0], region, job.upsampling)
    rad_per_um = compute_defocus_rad_per_um(system.na, system.wavelength_um)
    # A sample nearer the objective needs less defocus.
    depth_um = -defocus_um - system.compute_zernike_rad(main.centre_um)[0] / rad_per_um
    stored = tile_job.store_images(images, region, job)
    return replace(
        main, images=stored, thumbnail=thumbnail, depth_um=resize_map(depth_um, thumbnail.shape)
    )


@torch.inference_mode()
def _estimate_tile_defocus(
    job: TileJob, cancel: CancelToken, settings: FocusSettings
) -> tuple[Floats, Floats]:
    (region,), system, solver = job.tiles, job.system, job.settings
    device = resolve_local_device(job.device_name) if job.device_name else job.device
    raw = RawTile.open(job.stack, region, system.pixel_um, solver.raw)
    grid = Grid.from_system(region.shape, system, solver.tiling)
    data = load_measurements([raw], system, grid, solver, device, cancel, reuse_buffer=True)
    return depth.estimate_defocus(data, system, solver, settings, cancel)


def _iter_planes(
    defocus_um: Floats, confidence: Floats, step_um: float, min_fraction: float
) -> Iterator[tuple[float, Floats]]:
    """Each plane's defocus and weight map, the main plane first. The maps add up to 1.

    Linear interpolation between two planes cancels their focus errors to first order.
    """
    inverse = np.unique(np.rint(defocus_um / step_um).ravel(), return_inverse=True)[1]
    totals = np.bincount(inverse, confidence.ravel())
    # Each plane lies at the mean depth of its points, so a flat sample needs only one.
    planes_um = np.bincount(inverse, (confidence * defocus_um).ravel()) / totals
    is_used = totals >= min_fraction * totals.sum()
    planes_um, totals = planes_um[is_used], totals[is_used]
    for index in np.argsort(-totals):
        yield planes_um[index], np.interp(defocus_um, planes_um, np.eye(len(planes_um))[index])


def _match_phase(thumbnail: Field, reference: Field, sigma: float) -> Field:
    """The smooth factor that gives `thumbnail` the low-frequency phase of `reference`."""
    return np.asarray(ndimage.gaussian_filter(reference * thumbnail.conj(), sigma) + 1e-12)


def resize_map(values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Bilinear, over the same area, in single precision."""
    if np.iscomplexobj(values):
        return np.asarray(resize_map(values.real, shape) + 1j * resize_map(values.imag, shape))
    tensor = torch.tensor(values, dtype=torch.float32)[None, None]
    return np.asarray(functional.interpolate(tensor, shape, mode="bilinear")[0, 0].numpy())
