"""Fit every field's position, phase correction and gain to all overlaps at once."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components
from scipy.sparse.linalg import spsolve

from fpmscope.optics.geometry import Floats
from fpmscope.stitching.fields import TERM_COUNT, compute_terms
from fpmscope.stitching.registration import OverlapMatch
from fpmscope.stitching.settings import StitchSettings

Pairs = NDArray[np.intp]  # (pair, 2) indices of fields


def fit_corners(
    nominal_px: Floats, pairs: Pairs, matches: Sequence[OverlapMatch], settings: StitchSettings
) -> Floats:
    """(field, 2). The mean of the stage's errors is assumed to be zero."""
    design = _build_design(pairs, np.ones((len(pairs), 2, 1, 1)), len(nominal_px))
    errors_px = np.reshape([match.shift_px for match in matches], (-1, 2)) - design @ nominal_px
    confidence = np.array([match.correlation**2 for match in matches])
    weights, prior = confidence, np.full(len(nominal_px), settings.stage_weight**2)
    # An unmatched overlap keeps its nominal shift, as far as the matched ones allow.
    floor = settings.stage_weight * (confidence == 0)
    for scale_px in settings.outlier_px * np.array([16, 8, 4, 2, 1, 1, 1]):
        changes_px = _solve_least_squares(design, errors_px, weights + floor, prior)
        residuals_px = np.linalg.norm(design @ changes_px - errors_px, axis=1)
        weights = confidence / (1 + (residuals_px / scale_px) ** 2)
    return np.asarray(nominal_px + changes_px - changes_px.mean(axis=0))


def fit_corrections(
    field_count: int,
    pairs: Pairs,
    matches: Sequence[OverlapMatch],
    colour: int,
    is_unwrapped: bool,
    settings: StitchSettings,
) -> tuple[Floats, Floats]:
    """Each field's gain, and the (field, term) weights of the phase to add to it."""
    if not matches:
        return np.ones(field_count), np.zeros((field_count, TERM_COUNT))
    terms = compute_terms(*np.moveaxis(np.array([match.points for match in matches]), -1, 0))
    phase_rad, log_gain, weights = (
        np.array([getattr(match, name)[colour] for match in matches])
        for name in ("phase_rad", "log_gain", "weights")
    )
    weights += 1e-9
    design = _build_design(pairs, terms[..., :1], field_count)
    gain_prior = np.full(field_count, settings.gain_prior)
    gains = _solve_least_squares(design, log_gain.ravel(), weights.ravel(), gain_prior)

    prior = np.full(field_count * TERM_COUNT, settings.offset_prior)
    design = _build_design(pairs, terms, field_count)
    if not is_unwrapped:
        # Offsets wrap, so the other terms are fitted first, to each overlap without its mean.
        fractions = weights / weights.sum(axis=1, keepdims=True)
        means = np.einsum("pc,pfct->pft", fractions, terms)[:, :, None]
        centred = _build_design(pairs, terms - means, field_count)
        slopes_only = _solve_least_squares(centred, phase_rad.ravel(), weights.ravel(), prior)
        residuals = phase_rad - (design @ slopes_only).reshape(phase_rad.shape)
        cycles = _count_cycles(field_count, pairs, np.sum(fractions * residuals, axis=1))
        phase_rad -= math.tau * cycles[:, None]
    phases = _fit_phases(design, phase_rad.ravel(), weights.ravel(), settings)

    # A field without clear slide was normalised too bright, and to an arbitrary phase. The fields
    # that need the highest gain therefore define amplitude 1 and phase 0.
    is_clear = gains >= np.quantile(gains, 0.9) - settings.clear_gain_range
    phases[:, 0] -= np.angle(np.exp(1j * phases[is_clear, 0]).sum())
    return np.exp(gains - np.median(gains[is_clear])), phases


def _fit_phases(
    design: sparse.csr_array, phase_rad: Floats, weights: Floats, settings: StitchSettings
) -> Floats:
    """(field, term). The better the overlaps can be matched, the less the priors count."""
    prior = np.full((design.shape[1] // TERM_COUNT, TERM_COUNT), settings.offset_prior)
    residuals = design @ _solve_least_squares(design, phase_rad, weights, prior.ravel()) - phase_rad
    variance = settings.correlated_cells * np.average(residuals**2, weights=weights) + 1e-6
    usual_rad = np.repeat([settings.tilt_rad, settings.curvature_rad], [2, 3])
    phases = np.zeros_like(prior)
    for _ in range(4):
        prior[:, 1:] = variance / (usual_rad**2 + phases[:, 1:] ** 2)
        phases.flat = _solve_least_squares(design, phase_rad, weights, prior.ravel())
    return phases


def find_components(field_count: int, pairs: Pairs) -> NDArray[np.int32]:
    """The index of the connected group that each field belongs to."""
    return np.asarray(connected_components(_build_graph(field_count, pairs), directed=False)[1])


def _count_cycles(field_count: int, pairs: Pairs, differences_rad: Floats) -> Floats:
    """The whole cycles by which each pair's difference exceeds that of its fields' offsets."""
    graph, offsets_rad = _build_graph(field_count, pairs), np.zeros(field_count)
    phasors = sparse.csr_array((np.exp(1j * differences_rad), pairs.T), graph.shape)
    phasors = (phasors.T + phasors.conj()).tocsr()
    estimates = np.zeros(field_count, complex)  # zero until the field is visited
    for root in np.unique(find_components(field_count, pairs), return_index=True)[1]:
        for field in breadth_first_order(graph, root, directed=False)[0]:
            row = slice(*phasors.indptr[field : field + 2])
            offsets_rad[field] = np.angle(phasors.data[row] @ estimates[phasors.indices[row]])
            estimates[field] = np.exp(1j * offsets_rad[field])
    expected_rad = offsets_rad[pairs[:, 1]] - offsets_rad[pairs[:, 0]]
    return np.asarray(np.rint((differences_rad - expected_rad) / math.tau))


def _build_graph(field_count: int, pairs: Pairs) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(pairs)), pairs.T), (field_count, field_count))


def _build_design(pairs: Pairs, terms: Floats, field_count: int) -> sparse.csr_array:
    """From (pair, field, cell, term) values. A row is the second field's minus the first's."""
    pair_count, _, cell_count, term_count = terms.shape
    rows = np.arange(pair_count * cell_count).reshape(pair_count, 1, cell_count, 1)
    columns = pairs[..., None, None] * term_count + np.arange(term_count)
    values = terms * np.reshape([-1, 1], (2, 1, 1))
    indices = tuple(index.ravel() for index in np.broadcast_arrays(rows, columns))
    return sparse.csr_array((values.ravel(), indices), (rows.size, field_count * term_count))


def _solve_least_squares(
    design: sparse.csr_array, targets: Floats, weights: Floats, prior: Floats
) -> Floats:
    weighted = design.T * weights
    normal = (weighted @ design + sparse.diags_array(prior)).tocsc()
    return np.reshape(spsolve(normal, weighted @ targets), (-1, *targets.shape[1:]))
