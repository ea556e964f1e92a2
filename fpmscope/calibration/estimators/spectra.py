"""Bright-field frames' spectra, in which the pupil shows as two circles."""

from itertools import combinations, permutations, product

import numpy as np
from scipy import fft, ndimage

from fpmscope.calibration.charts import CircleMarker, ImageChart
from fpmscope.calibration.context import SignalArray
from fpmscope.calibration.estimators.probes import Probe
from fpmscope.errors import CalibrationError
from fpmscope.optics.geometry import Floats
from fpmscope.reconstruction.selfcal.trial import ProbeFit
from fpmscope.rig import COLOURS, Colour, Rig

PLOT_POSITIONS = (0.75, 0.7j)  # of the LEDs, in pupil radii
PLOT_RADII = 2.2
MIN_COLOUR_MARGIN = 0.1


def compute_log_spectra(signal: SignalArray) -> Floats:
    window = np.outer(*map(np.hanning, signal.shape[1:]))
    power = np.abs(fft.fft2((signal - signal.mean((1, 2), keepdims=True)) * window)) ** 2
    return np.asarray(np.log(ndimage.gaussian_filter(power, (0, 0.7, 0.7), mode="wrap") + 1e-30))


def plot_pupil_circles(probe: Probe, fit: ProbeFit) -> list[ImageChart]:
    """Solid as fitted, and dashed as in the nominal rig."""
    fitted = fit.system
    side = min(probe.raw.frames.shape[1:])
    per_sine = side * fitted.pixel_um / fitted.wavelength_um
    radius_px = min(round(PLOT_RADII * fitted.na * per_sine), (side - 1) // 2)
    crop = slice(side // 2 - radius_px, side // 2 + radius_px + 1)
    positions = fitted.compute_sines(fit.at_um) @ np.array([1j, 1]) / fitted.na
    images = []
    for target in PLOT_POSITIONS:
        led = int(np.where(fitted.used, np.abs(positions - target), np.inf).argmin())
        frame = np.nan_to_num(probe.raw.frames[led : led + 1, :side, :side].astype(np.float32))
        circles = tuple(
            CircleMarker(radius_px + sign * y, radius_px + sign * x, model.na * per_sine, colour)
            for model, colour in ((probe.system, "nominal"), (fitted, "measured"))
            for y, x in [model.compute_sines(fit.at_um)[led] * per_sine]
            for sign in (1, -1)
        )
        spectrum = fft.fftshift(compute_log_spectra(frame)[0])[crop, crop]
        images.append(ImageChart("Fitted circles; dashed: nominal", spectrum, circles=circles))
    return images


def identify_colours(frames: dict[Colour, SignalArray], rig: Rig) -> dict[Colour, Colour]:
    """For each actual colour, the requested colour that produces it.

    The circles in a frame's spectrum shrink in proportion to the wavelength. So under the right
    wavelengths the three channels' circles coincide, whatever the geometry and the magnification.
    """
    if len(frames) < len(COLOURS):
        return {colour: colour for colour in frames}
    circles = {requested: _extract_pupil_edges(signal) for requested, signal in frames.items()}
    max_sine = min(1.9 * rig.objective.na, min(rig.board.wavelength_um.values()) / rig.pixel_um / 2)
    sines = np.mgrid[-1:1:81j, -1:1:81j] * max_sine
    sines = sines[:, (np.hypot(*sines) < max_sine) & (np.hypot(*sines) > 0.15 * max_sine)]

    def sample_circles(requested: Colour, actual: Colour) -> Floats:
        shape = np.array(circles[requested].shape[1:])[:, None]
        points = sines * rig.pixel_um / rig.board.wavelength_um[actual] * shape
        spectra = circles[requested]
        values = np.ravel(
            [ndimage.map_coordinates(edges, points, order=1, mode="grid-wrap") for edges in spectra]
        )
        return np.asarray(values / (np.linalg.norm(values) + 1e-30))

    samples = {pair: sample_circles(*pair) for pair in product(COLOURS, COLOURS)}
    scores = {}
    for order in permutations(COLOURS):
        pairs = combinations(zip(order, COLOURS, strict=True), 2)
        scores[order] = np.mean([samples[a] @ samples[b] for a, b in pairs])
    best, second = sorted(scores, key=lambda order: -scores[order])[:2]
    if scores[best] < scores[second] + MIN_COLOUR_MARGIN * abs(scores[best]):
        raise CalibrationError(
            "The three colours cannot be distinguished. Use a sample with fine detail, and check "
            "board.wavelength_um. If the board has one colour, list only that one."
        )
    return dict(zip(COLOURS, best, strict=True))


def _extract_pupil_edges(signal: SignalArray) -> Floats:
    """The outlines in each frame's spectrum, without the sample's own, which all frames share."""
    logs = compute_log_spectra(signal)
    logs -= logs.mean(0)
    fine, coarse = (ndimage.gaussian_filter(logs, (0, px, px), mode="wrap") for px in (1, 4))
    return np.asarray(fine - coarse)
