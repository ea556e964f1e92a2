"""Previews of a reconstruction."""

from dataclasses import replace

import numpy as np
import torch

from fpmscope.data.capture import Capture
from fpmscope.data.tile_event import TileSolved
from fpmscope.reconstruction.dpc import is_dpc_stack
from fpmscope.reconstruction.dpc_pipeline import compute_dpc_preview
from fpmscope.reconstruction.methods import METHODS
from fpmscope.reconstruction.raw import RawTile
from fpmscope.reconstruction.selfcal import coarse
from fpmscope.reconstruction.selfcal.levels import find_bright_frames, measure_levels
from fpmscope.reconstruction.selfcal.nominal import build_nominal_system
from fpmscope.reconstruction.tile_job import SolvedTile, TileJob, solve_tiles
from fpmscope.reconstruction.tiling import choose_upsampling, validate_region
from fpmscope.region import Region

PREVIEW_SIDE_PX, PROBE_SIDE_PX = 256, 160


def create_tile_event(tile: SolvedTile, colour: int) -> TileSolved:
    field, curve = tile.load()[-1], tile.error_curve.tolist()
    phase = np.angle(field * np.exp(-1j * np.angle(tile.thumbnail.sum())).astype(np.complex64))
    return TileSolved(colour, tile.region, np.abs(field), phase, tile.pupil, curve)


def compute_preview(capture: Capture, region: Region | None = None, colour: int = 0) -> TileSolved:
    """One pass over the frames stored so far, as one tile; by default of the frame's middle."""
    region = region or Region(0, 0, *capture.shape).crop_centre(PREVIEW_SIDE_PX)
    tile = validate_region(region, capture.shape)
    stack = capture.stacks[colour]
    if is_dpc_stack(stack, capture.na):
        return compute_dpc_preview(capture, tile, colour)
    raw = RawTile.read(stack, tile.crop_centre(PROBE_SIDE_PX), capture.pixel_um)
    nominal = build_nominal_system(capture, stack)
    system = measure_levels(raw, nominal, stack.exposure, capture.rig.camera.black_level)
    if len(bright := find_bright_frames(raw, system)) >= coarse.MIN_FRAMES:
        system, _ = coarse.estimate_system(raw, system, bright)
    method = replace(METHODS["rlmn"], network=False)
    job = TileJob(stack, system, method, (tile,), choose_upsampling([nominal]), torch.device("cpu"))
    return create_tile_event(solve_tiles(job)[0], colour)
