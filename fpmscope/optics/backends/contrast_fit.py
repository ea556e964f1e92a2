"""The power of bright-field spectra that a weak object explains, with its gradient, on the CPU.

This is `weak_object.invert_contrast` for real gains. Lengths are in pupil radii.
"""

import numpy as np

from fpmscope.optics.backends import series
from fpmscope.optics.backends.kernels import Reals, compile_kernel


def compute_explained_power(
    contrast: Reals,
    frequencies: Reals,
    slopes: Reals,
    positions: Reals,
    radius: float,
    edge_width: float,
    damping: float,
    with_gradient: bool,
) -> tuple[float, Reals, Reals, float]:
    """The explained power, and its gradients for `slopes`, `positions` and the log of `radius`.

    `contrast` is (frame, 2, frequency), real and imaginary. `frequencies` is (2, frequency) and
    `positions` (frame, 2), both as (y, x). `slopes` is the parallax phase per unit of position.
    """
    aligned, gains, radii = np.empty((3, *contrast.shape), np.float32)
    geometry = frequencies, slopes, positions, np.float32(1 / radius), np.float32(2 / edge_width)
    # Per frequency, the normal equations of the sample and its twin: the matrix, then the sums.
    normal, sums = np.zeros((2, 2, 2, contrast.shape[2]), np.float32)
    _compute_gains(*geometry, contrast, aligned, gains, radii)
    _add_products(normal, gains, gains)
    _add_products(sums, gains, aligned)
    first, mixed, second = normal[0, 0] + damping, normal[0, 1], normal[1, 1] + damping
    psi = (second * sums[0] - mixed * sums[1]) / (first * second - mixed * mixed)
    solution = np.stack([psi, (sums[1] - mixed * psi) / second])
    explained, for_radius = float(np.vdot(sums, solution)), 0.0
    for_slopes, for_positions = np.zeros_like(slopes), np.zeros_like(positions)
    if with_gradient:  # the solution is optimal, so its own change does not enter
        errors = aligned - np.einsum("nsf,spf->npf", gains, solution)
        for_phase = 2 * (aligned[:, 0] * errors[:, 1] - aligned[:, 1] * errors[:, 0])
        for_inward = np.einsum("npf,spf->nsf", errors, solution)
        for_inward *= gains * (1 - gains) * (4 / edge_width)
        for_radius, for_slopes = float(np.vdot(for_inward, radii)), positions.T @ for_phase
        for_inward *= radius**-2 / radii  # a trial radius may overflow float32 when squared
        for_positions = for_phase @ slopes.T - for_inward.sum((1, 2))[:, None] * positions
        for_positions -= (for_inward[:, 0] - for_inward[:, 1]) @ frequencies.T
    return explained, for_slopes, for_positions, for_radius


@compile_kernel
def _compute_gains(
    frequencies: Reals,
    slopes: Reals,
    positions: Reals,
    per_radius: np.float32,
    steepness: np.float32,
    contrast: Reals,
    aligned: Reals,
    gains: Reals,
    radii: Reals,
) -> None:
    """Fill in the contrast without its parallax, and both side bands' gains and radii."""
    for frame in range(len(contrast)):
        at_y, at_x = positions[frame, 0], positions[frame, 1]
        for n in range(contrast.shape[2]):
            cos, sin = series.compute_phasor(at_y * slopes[0, n] + at_x * slopes[1, n])
            real, imag = contrast[frame, 0, n], contrast[frame, 1, n]
            aligned[frame, 0, n] = real * cos + imag * sin
            aligned[frame, 1, n] = imag * cos - real * sin
        for side in range(2):
            sign = np.float32(1 - 2 * side)
            for n in range(contrast.shape[2]):
                y, x = at_y + sign * frequencies[0, n], at_x + sign * frequencies[1, n]
                radius = np.sqrt(y * y + x * x + np.float32(1e-12)) * per_radius
                radii[frame, side, n] = radius
                gains[frame, side, n] = series.compute_aperture(radius, steepness)


@compile_kernel
def _add_products(total: Reals, left: Reals, right: Reals) -> None:
    """Sum the outer products along the middle axis over the frames."""
    for frame in range(len(left)):
        for index in range(4):
            row, column = index // 2, index % 2
            out, first, second = total[row, column], left[frame, row], right[frame, column]
            for n in range(len(out)):
                out[n] += first[n] * second[n]
