"""Make the background of a whole image flat: amplitude 1 and phase 0 where the slide is clear."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from fpmscope.optics.geometry import Field, Floats
from fpmscope.reconstruction.settings import BackgroundSettings
from fpmscope.reconstruction.system_model import compute_field_terms

HIGHER_POWERS = np.array([(n, order - n) for order in (3, 4, 5, 6) for n in range(order + 1)]).T
"""Of y and of x, in the terms that follow those of `compute_field_terms`."""


@dataclass(frozen=True)
class Background:
    amplitude: float
    phase_map: Floats  # weights of `compute_field_terms`
    is_empty_slide: bool  # the phase was fitted to empty slide around the sample
    higher_orders: Floats | None = None  # weights of `HIGHER_POWERS`, in millimetres

    def compute_curvature_per_mm(self, wavelength_um: float) -> float:
        """Of the illumination that would give the quadratic term of `phase_map`."""
        *_, yy, _, xx = self.phase_map
        return float((yy + xx) / 2 * wavelength_um / (np.pi * 1e3))

    def compute_phase_factors(self, y_um: Floats, x_um: Floats) -> tuple[Floats, Floats]:
        """`first @ second.T` is the phase on the grid of these rows and columns.

        Terms of y alone can be added to column 0 of the first, and of x to column 1 of the second.
        """
        flat, along_y, along_x, yy, xy, xx = self.phase_map
        y, x = y_um / 1e3, x_um / 1e3
        rows = [flat + along_y * y + yy * y * y, np.ones_like(y), xy * y]
        columns = [np.ones_like(x), along_x * x + xx * x * x, x]
        if self.higher_orders is not None:
            rows.append(y[:, None] ** HIGHER_POWERS[0] * self.higher_orders)
            columns.append(x[:, None] ** HIGHER_POWERS[1])
        return np.column_stack(rows), np.column_stack(columns)


def find_background(
    thumbnail: Field, y_um: Floats, x_um: Floats, well_explained: bool, settings: BackgroundSettings
) -> Background:
    """From a thumbnail of the image, with coordinates measured from its centre.

    The frames determine neither the phase's offset nor its tilt, nor whether a quadratic term is
    the sample's or the illumination's. Empty slide around the sample settles all three. Without it,
    the quadratic term is removed only if it exceeds the other orders. Higher orders are removed
    only where the fit is imperfect, because an imperfect model is what produces them.
    """
    skip = max(1, max(thumbnail.shape) // settings.max_side_points)
    field = ndimage.uniform_filter(thumbnail, max(2, skip))[::skip, ::skip]
    amplitude = np.abs(ndimage.uniform_filter(np.abs(thumbnail), 2)[::skip, ::skip]).ravel()
    clear = amplitude >= 0.92 * np.quantile(amplitude, 0.99)
    level = max(float(np.median(amplitude[clear])), 1e-6)

    points = np.stack(np.meshgrid(y_um[::skip], x_um[::skip], indexing="ij"), axis=-1)
    grid_terms = compute_field_terms(points)
    terms, values = grid_terms.reshape(-1, 6), field.ravel()
    weights = _fit_offset(terms, values, _fit_slopes(grid_terms, field, [0.3]))
    weights = _fit_phase(terms, values, weights, slice(0, 6), 0.7)
    if not well_explained:
        higher = np.prod((points[..., None] / 1e3) ** HIGHER_POWERS, axis=-2)
        grid_terms = np.concatenate([grid_terms, higher], axis=-1)
    tolerance_rad = settings.empty_tolerance_rad[well_explained]
    if len(fitted := _fit_empty_slide(grid_terms, field / level, weights, tolerance_rad, settings)):
        return Background(level, fitted[:6], True, fitted[6:] if len(fitted) > 6 else None)

    min_rad = settings.sample_rms_rad[well_explained]
    weights = _shrink_quadratic_terms(terms, values, weights, min_rad, settings.significance)
    weights = _fit_phase(terms, values, weights, slice(0, 3), 0.3)
    weights = _fit_phase(terms[clear], values[clear], weights, slice(0, 1), 0.2)
    return Background(level, weights, False)


def _fit_empty_slide(
    terms: Floats, field: Field, overall: Floats, tolerance_rad: float, settings: BackgroundSettings
) -> Floats:
    """Weights of all `terms`: the surface that the empty slide follows. Empty if there is none.

    The candidates start from a plane; from `overall`, the quadratic fit to all points, which a
    large object biases; and from a fit of all terms, which must explain much more than these.
    """
    border, depth = np.ones(field.shape, bool), max(1, min(field.shape) // 12)
    border[depth:-depth, depth:-depth] = False

    def refine_surface(weights: Floats) -> tuple[Floats, float, float]:
        """Also returns the fractions of the border and of the image that are empty."""
        basis = terms[..., : len(weights)]
        for width_rad in tolerance_rad * np.array([3, 2, 1.5, 1]):
            errors = np.angle(field * np.exp(-1j * basis @ weights))
            smooth = ndimage.morphological_gradient(errors, 2) < tolerance_rad
            empty = smooth & (np.abs(errors) < width_rad) & (np.abs(field) > 0.7)
            if empty.mean() < settings.min_empty_area:
                return weights, 0, 0
            weights = _fit_phase(basis[empty], field[empty], weights, slice(None), width_rad / 2)
        return weights, empty[border].mean(), empty.mean()

    plane = _fit_offset(terms[border, :6], field[border], np.append(overall[:3], np.zeros(3)))
    plane = _fit_phase(terms[border, :6], field[border], plane, slice(0, 3), 2 * tolerance_rad)
    best, empty_border, _ = max(map(refine_surface, (plane, overall)), key=lambda fit: fit[1])
    if terms.shape[-1] > 6 and empty_border < 1 - settings.min_higher_order_gain:
        start = _fit_slopes(terms, field, (0.3, tolerance_rad / 3))
        weights, fraction, area = refine_surface(_fit_offset(terms[border], field[border], start))
        gain = fraction - empty_border
        if gain > settings.min_higher_order_gain and area > settings.min_higher_order_area:
            return weights
    return best if empty_border > settings.min_empty_border else np.zeros(0)


def _fit_slopes(terms: Floats, field: Field, widths_rad: Sequence[float]) -> Floats:
    """Differences between neighbours do not wrap, so they are fitted before the phase itself."""
    pairs = field[1:] * field[:-1].conj(), field[:, 1:] * field[:, :-1].conj()
    steps, weights = np.concatenate(pairs, axis=None), np.zeros(terms.shape[-1])
    step_terms = np.concatenate([np.diff(terms, axis=n).reshape(-1, len(weights)) for n in (0, 1)])
    for width_rad in widths_rad:
        weights = _fit_phase(step_terms, steps, weights, slice(1, None), width_rad)
    return weights


def _fit_offset(terms: Floats, values: Field, weights: Floats) -> Floats:
    offset = np.angle(np.sum(values * np.exp(-1j * terms[:, 1:] @ weights[1:])))
    return np.append(offset, weights[1:])


def _shrink_quadratic_terms(
    terms: Floats, values: Field, weights: Floats, min_rad: float, significance: float
) -> Floats:
    """Shrink the quadratic terms unless they are large compared with the higher orders."""
    flat, y, x = terms[:, 0], *(terms[:, n] / np.abs(terms[:, n]).max() for n in (1, 2))
    quadratic_term = terms[:, 3] + terms[:, 5]
    quadratic = [flat, y, x, quadratic_term, terms[:, 4], terms[:, 3] - terms[:, 5]]
    others = [y**3, y * y * x, y * x * x, x**3, (y * y + x * x) ** 2]
    shapes = np.linalg.qr(np.column_stack(quadratic + others))[0] * np.sqrt(len(flat))
    rms = _fit_phase(shapes, values, shapes.T @ (terms @ weights) / len(flat), slice(None), 0.7)
    threshold = significance * max(np.sqrt(np.mean(rms[6:] ** 2)), min_rad)
    rms[3:6] *= rms[3:6] ** 6 / (rms[3:6] ** 6 + threshold**6)
    return np.asarray(np.linalg.lstsq(terms, shapes[:, :6] @ rms[:6])[0])


def _fit_phase(
    terms: Floats, values: Field, start: Floats, free: slice, width_rad: float
) -> Floats:
    """Fit the phase of `values`, with low weights on errors above `width_rad`."""
    weights, power = start.copy(), np.abs(values) ** 2
    scale = np.abs(terms[:, free]).max(axis=0) + 1e-20
    scaled = terms[:, free] / scale
    for _ in range(8):
        errors = np.angle(values * np.exp(-1j * terms @ weights))
        weighted = scaled.T * (power / (1 + (errors / width_rad) ** 2))
        weights[free] += np.linalg.lstsq(weighted @ scaled, weighted @ errors)[0] / scale
    return weights
