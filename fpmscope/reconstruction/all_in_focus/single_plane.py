"""Solve one plane of a thick sample from the frames."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from fpmscope.cancellation import CancelToken
from fpmscope.data.capture import Stack
from fpmscope.data.result import Image
from fpmscope.reconstruction import compute
from fpmscope.reconstruction.all_in_focus.depth import add_defocus
from fpmscope.reconstruction.all_in_focus.planes import disable_pupil_update
from fpmscope.reconstruction.mosaic.blend import Mosaic
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.system_model import SystemModel
from fpmscope.reconstruction.tile_job import TileJob
from fpmscope.reconstruction.tile_queue import solve_colours
from fpmscope.reconstruction.tiling import split_region
from fpmscope.region import Region


def solve_plane(
    colours: Sequence[tuple[Stack, SystemModel]],
    region: Region,
    distance_um: float,
    upsampling: int,
    settings: SolverSettings,
    weights: Path | None,
    cancel: CancelToken,
) -> list[tuple[Image, Image]]:
    """Each colour's amplitude and phase of `region`, under a further defocus of `distance_um`."""
    systems = [add_defocus(system, distance_um) for _, system in colours]
    rows = split_region(region, systems, settings.tiling)
    options = (
        disable_pupil_update(settings),
        (),
        upsampling,
        compute.resolve_local_device("auto"),
        None,
        weights,
    )
    jobs = [
        TileJob(stack, system, *options)
        for (stack, _), system in zip(colours, systems, strict=True)
    ]
    images = []
    with (
        compute.open_thread_pool() as pool,
        closing(solve_colours(jobs, rows, pool, None, cancel, lambda *_: None)) as solved,
    ):
        for tiles in solved:
            mosaic = Mosaic(tiles, region, systems[0].pixel_um, upsampling, settings)
            amplitudes, phases = mosaic.blend_strip(0, mosaic.height)
            images.append((amplitudes[-1], phases[-1]))
    return images
