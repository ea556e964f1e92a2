"""The CPU backend's loops, compiled by Numba. Each makes one pass over memory, without the GIL.

Complex arrays are viewed as float32 pairs, and loops start at 0, so that LLVM vectorises them.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from fpmscope.optics import formulas

Formula = Callable[..., np.float32]
Reals = NDArray[np.float32]
Pairs = NDArray[np.float32]
"""(..., y, 2 * x): real and imaginary parts in turn."""

# NaN and infinity keep their meaning, so that a diverging solver is detected.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}
compile_kernel = numba.njit(fastmath=_FAST_MATH, nogil=True, error_model="numpy", cache=True)
_compute_relative_error: Formula = compile_kernel(formulas.compute_relative_error)
_compute_power: Formula = compile_kernel(formulas.compute_power)
_compute_squared_error: Formula = compile_kernel(formulas.compute_squared_error)


@compile_kernel
def _multiply_pairs(a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """(a + ib)(c + id)"""
    return a * c - b * d, a * d + b * c


@compile_kernel
def gather_window(
    spectrum: Pairs, top: int, left: int, pupil: Pairs, factor: Pairs, filtered: Pairs
) -> None:
    """The top left of `filtered` becomes the window times `pupil` times `factor`."""
    for y in range(len(pupil)):
        window, p, f, out = spectrum[top + y, 2 * left :], pupil[y], factor[y], filtered[y]
        for x in range(len(p) // 2):
            re, im = _multiply_pairs(p[2 * x], p[2 * x + 1], f[2 * x], f[2 * x + 1])
            out[2 * x], out[2 * x + 1] = _multiply_pairs(window[2 * x], window[2 * x + 1], re, im)


@compile_kernel
def scatter_window(
    spectrum: Pairs, top: int, left: int, pupil: Pairs, factor: Pairs, error: Pairs, scale: float
) -> None:
    """The adjoint of `gather_window`, times `scale`, added to `spectrum`."""
    gain = np.float32(scale)
    for y in range(len(pupil)):
        window, p, f, e = spectrum[top + y, 2 * left :], pupil[y], factor[y], error[y]
        for x in range(len(p) // 2):
            re, im = _multiply_pairs(p[2 * x], p[2 * x + 1], f[2 * x], f[2 * x + 1])
            re, im = _multiply_pairs(e[2 * x], e[2 * x + 1], re, -im)
            window[2 * x] += gain * re
            window[2 * x + 1] += gain * im


@compile_kernel
def add_pupil_gradient(gradient: Pairs, error: Pairs, filtered: Pairs, scale: float) -> None:
    gain = np.float32(scale)
    for y in range(len(gradient)):
        out, e, f = gradient[y], error[y], filtered[y]
        for x in range(len(out) // 2):
            re, im = _multiply_pairs(e[2 * x], e[2 * x + 1], f[2 * x], -f[2 * x + 1])
            out[2 * x] += gain * re
            out[2 * x + 1] += gain * im


@compile_kernel
def store_intensity(intensity: Reals, field: Pairs) -> None:
    for y in range(len(intensity)):
        out, row = intensity[y], field[y]
        for x in range(len(out)):
            out[x] = row[2 * x] * row[2 * x] + row[2 * x + 1] * row[2 * x + 1]


@compile_kernel
def subtract_background(counts: NDArray[Any], background: float, dark: Reals, out: Reals) -> float:
    """`dark` is empty if there is none. Returns the maximum count."""
    level, peak = np.float32(background), counts[0, 0]
    for y in range(len(counts)):
        row = counts[y]
        for x in range(len(row)):
            peak = row[x] if row[x] > peak else peak
        if len(dark):
            for x in range(len(row)):
                out[y, x] = np.float32(row[x]) - level - dark[y, x]
        else:
            for x in range(len(row)):
                out[y, x] = np.float32(row[x]) - level
    return float(peak)


@compile_kernel
def store_amplitude(image: Reals, scale: float, floor: float, mask: Reals, out: Reals) -> None:
    gain, offset = np.float32(scale), np.float32(floor)
    for y in range(len(out)):
        row, inside = out[y], mask[y]
        for x in range(len(row)):  # apart, because a strided loop is not vectorised
            row[x] = image[y, x]
        for x in range(len(row)):
            power = _compute_power(row[x], gain, offset)
            row[x] = inside[x] * np.sqrt(max(power, np.float32(0)))


@compile_kernel
def project_fields(
    fields: Pairs,
    weights: Reals,
    amplitude: Reals,
    mask: Reals,
    saturated: Reals,
    floor: float,
    outputs: Reals,
) -> tuple[float, float]:
    """Replace the (LED, y, x) fields of one frame by the gradients of its loss.

    `saturated` is empty if no pixel is. `outputs` is (2, y or 1, x), and receives the power and the
    relative error. Returns the means of the loss and of the relative error.
    """
    height, width = amplitude.shape
    binning, one = fields.shape[1] // height, np.float32(1)
    loss, error_sum = 0.0, 0.0
    for y in range(height):
        power, error = outputs[0, y % outputs.shape[1]], outputs[1, y % outputs.shape[1]]
        power[:] = floor
        for led in range(len(weights)):
            weight = weights[led] / np.float32(binning * binning)
            for sample_row in range(y * binning, (y + 1) * binning):
                row = fields[led, sample_row]
                if binning == 1:
                    for x in range(width):
                        power[x] += weight * (row[2 * x] ** 2 + row[2 * x + 1] ** 2)
                else:
                    for x in range(width):
                        for k in range(2 * binning):
                            power[x] += weight * row[2 * binning * x + k] ** 2

        measured, inside = amplitude[y], mask[y]
        for x in range(width):
            power[x] = max(power[x], np.float32(formulas.MIN_POWER))
            error[x] = _compute_relative_error(inside[x], measured[x], one / np.sqrt(power[x]))
        if len(saturated):  # a saturated pixel is only a lower bound
            for x in range(width):
                error[x] = min(error[x], one - saturated[y, x])
        row_loss, row_error = np.float32(0), np.float32(0)
        for x in range(width):
            row_loss += _compute_squared_error(error[x], power[x])
            row_error += error[x]
        loss, error_sum = loss + float(row_loss), error_sum + float(row_error)

        for led in range(len(weights)):
            weight = weights[led]
            for sample_row in range(y * binning, (y + 1) * binning):
                row = fields[led, sample_row]
                if binning == 1:
                    for x in range(width):
                        row[2 * x] *= weight * error[x]
                        row[2 * x + 1] *= weight * error[x]
                else:
                    for x in range(width):
                        for k in range(2 * binning):
                            row[2 * binning * x + k] *= weight * error[x]
    return loss / amplitude.size, error_sum / amplitude.size
