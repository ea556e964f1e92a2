"""Detect phase that is too steep for the synthetic aperture, as at the rim of a bead.

Light that a slope refracts beyond the aperture is in no frame. The model then fits perfectly, but
the image has a false dark rim, and the unwrapped phase lacks whole cycles.
"""

import numpy as np
from scipy import ndimage

from fpmscope.optics import forward
from fpmscope.reconstruction.settings import ValidationSettings
from fpmscope.reconstruction.solver.problem import SolverState, TileProblem

MIN_SLOPED_SAMPLES = 200


def measure_steep_fraction(
    problem: TileProblem, state: SolverState, settings: ValidationSettings
) -> list[float]:
    """For each tile: of the transparent area with a phase slope, the fraction that is steep."""
    grid, system = problem.grid, problem.system
    synthetic_na = np.abs(problem.illumination.sines).max() + system.na
    shape = np.array(state.spectra.shape[1:])
    fields = forward.to_field(state.spectra)
    fields *= grid.patch.compute_curvature(tuple(shape), -system.curvature_per_mm, problem.device)
    top, left = np.array(grid.corner) * shape // grid.domain
    height, width = np.array(grid.data) * shape // grid.domain
    fractions = []
    for field in fields[:, top : top + height, left : left + width].cpu().numpy():
        centre, intensity = field[1:, 1:], np.abs(field[1:, 1:]) ** 2
        steps_rad = (np.angle(centre * other.conj()) for other in (field[:-1, 1:], field[1:, :-1]))
        sines = map(np.multiply, steps_rad, shape * grid.patch.sine_step / (2 * np.pi))
        # The phase of dark pixels is noise, and so is a step to one, as at an opaque edge.
        neighbours = np.minimum(np.abs(field[:-1, 1:]), np.abs(field[1:, :-1])) ** 2
        clear = np.quantile(ndimage.uniform_filter(intensity, 9)[::3, ::3], 0.995)
        slopes = np.hypot(*sines)[(intensity > clear / 2) & (neighbours > clear / 4)] / synthetic_na
        sloped, steep = (np.sum(slopes > limit) for limit in settings.slope_range)
        fractions.append(float(steep / max(sloped, MIN_SLOPED_SAMPLES)))
    return fractions
