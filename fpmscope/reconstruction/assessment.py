"""One colour's report: the fitted parameters and the fit's metrics."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from fpmscope.data.capture import Stack
from fpmscope.data.report import ColourReport
from fpmscope.optics.pupil import compute_defocus_rad_per_um
from fpmscope.optics.zernike import DEFOCUS
from fpmscope.reconstruction.mosaic.blend import Mosaic
from fpmscope.reconstruction.selfcal.run import SelfCalibration
from fpmscope.reconstruction.settings import SolverSettings
from fpmscope.reconstruction.tile_job import SolvedTile
from fpmscope.reconstruction.tiling import compute_centre_um
from fpmscope.reconstruction.validation.trust_map import join_local_residuals
from fpmscope.region import Region
from fpmscope.rig.design import compute_isotropic_na


class Assessment:
    def __init__(
        self,
        stack: Stack,
        calibration: SelfCalibration,
        rows: Sequence[Sequence[SolvedTile]],
        mosaic: Mosaic,
        settings: SolverSettings,
    ) -> None:
        self.stack, self.calibration, self.background = stack, calibration, mosaic.background
        system, tiles = calibration.system, [tile for row in rows for tile in row]
        self.residuals = residuals = reduce(add, (tile.residuals for tile in tiles))
        self.saturated_fraction = max(tile.saturated_fraction for tile in tiles)

        # Tiles refine the probes' map, and the most central tile's correction is reported.
        central = min(tiles, key=lambda tile: float(np.linalg.norm(tile.centre_um)))
        zernike = system.compute_zernike_rad() + central.zernike_rad
        zernike -= system.compute_zernike_rad(central.centre_um)
        iterations = min(len(tile.error_curve) for tile in tiles)
        fractions = [[t.network_used for t in row if t.network_used is not None] for row in rows]
        frames, leds = system.patterns.frame_indices, system.patterns.led_indices
        sines, used = system.compute_sines()[leds], residuals.used[frames]
        radii = system.compute_frame_radii()

        validated = [tile for tile in tiles if tile.validation]
        validated = [tile for tile in validated if tile.residuals.has_detail] or validated
        validations = [tile.validation for tile in validated if tile.validation]
        held_out = reduce(add, (item.held_out for item in validations))
        # The outer frames are mostly noise, and multiplexed ones determine each other too weakly.
        max_radius = settings.validation.max_dark_field_radius
        dark_field = system.single_led & (radii > 1) & (radii < max_radius)
        self.held_out_residual = tuple(map(held_out.compute_median, (radii <= 1, dark_field)))
        self.depth_spread_um = float(np.median([item.depth_spread_um for item in validations]))
        self.steep_fraction = float(np.median([item.steep_fraction for item in validations]))
        synthetic_na = compute_isotropic_na((sines[used] @ [1j, 1]).tolist()) + system.na
        na = min(synthetic_na, system.na * np.median([item.cutoff_radii for item in validations]))
        self.side_um = system.pixel_um * max(
            tiles[-1].region[n] + tiles[-1].region.shape[n] - tiles[0].region[n] for n in (0, 1)
        )
        blocks = [(tile.region, tile.local_residuals) for tile in tiles]
        local_residuals = join_local_residuals(blocks, settings.validation.block_px)
        trust = 1 / (1 + (local_residuals / settings.verdict.doubtful_residual) ** 2)
        outer = system.used & (radii >= np.median(radii[system.used]))
        self.report = ColourReport(
            colour=stack.colour,
            wavelength_um=stack.wavelength_um,
            defocus_um=zernike[0] / compute_defocus_rad_per_um(system.na, system.wavelength_um),
            zernike_rad=dict(enumerate(zernike.tolist(), DEFOCUS)),
            na=system.na,
            pose=calibration.pose,
            curvature_per_mm=system.curvature_per_mm,
            black_level=np.median(system.background[outer]),
            noise=np.median((system.noise / system.dose)[outer]),
            resolution_um=system.wavelength_um / na,
            illumination_na=sines.tolist(),
            led_brightness=(system.dose / calibration.nominal.dose)[frames].tolist(),
            led_residual=np.ma.array(residuals.per_frame[frames], mask=~used).tolist(),
            residual=residuals.median,
            tile_residual=[[tile.residuals.median for tile in row] for row in rows],
            error_curve=np.mean([tile.error_curve[:iterations] for tile in tiles], axis=0).tolist(),
            network_used=fractions if fractions[0] else None,
            held_out_residual=self.held_out_residual,
            tone_exponent=system.camera.tone_exponent,
            trust_map=trust.round(2).tolist(),
        )


def select_validated_tiles(
    stack: Stack,
    calibration: SelfCalibration,
    rows: Sequence[Sequence[Region]],
    settings: SolverSettings,
) -> tuple[Region, ...]:
    """Those nearest the probes, which have detail. Without probes, all tiles."""
    tiles, (_, height, width) = [tile for row in rows for tile in row], stack.frames.shape
    if not calibration.probes:
        return tuple(tiles)
    pixel_um = calibration.system.pixel_um
    centres_um = np.array([compute_centre_um(tile, (height, width), pixel_um) for tile in tiles])
    distances = (np.linalg.norm(centres_um - fit.at_um, axis=1) for fit in calibration.probes)
    first, *others = [tiles[values.argmin()] for values in distances]
    # The probes are in reading order, so those at its two ends are far apart.
    picks = np.linspace(0, len(others) - 1, min(len(others), settings.validation.tile_count - 1))
    return first, *(others[round(index)] for index in picks)
